"""`communities`: the Leiden method."""
