"""Jobs on text and HTML."""
