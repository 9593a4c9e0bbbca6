"""A fitted model, and what is done with it."""
