"""All-pairs similarity search."""
