"""Graphs that list their nodes, and their edges with attributes: files that one rank parses whole, and objects."""
