"""Jobs on graphs."""
