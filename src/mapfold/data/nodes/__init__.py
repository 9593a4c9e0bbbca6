"""From the names of nodes to their numbers."""
