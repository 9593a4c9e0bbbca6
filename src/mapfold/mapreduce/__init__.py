"""The MapReduce programming model: Pairs and Groups."""
