"""Starting ranks, watching them, and cleaning up when they end."""
