"""`structure`: degrees, triangles, clustering coefficients and core numbers."""
