"""Shortest paths from some sources at a time, in a sparse graph that every node of the cluster holds."""
