"""The ways to find the matches of rows."""
