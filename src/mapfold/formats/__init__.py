"""Files and objects in memory to batches, and batches to files."""
