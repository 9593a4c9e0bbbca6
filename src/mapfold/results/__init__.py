"""What jobs return, how it is written, and the forecast of a dry run."""
