"""`kmeans`: Lloyd's algorithm, from k-means‖."""
