"""From a table to binned training rows."""
