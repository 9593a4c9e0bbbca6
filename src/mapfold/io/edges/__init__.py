"""Graphs from tables: which columns hold an edge's ends and its weight."""
