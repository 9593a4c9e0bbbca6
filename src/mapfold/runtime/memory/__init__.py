"""A rank's memory budget, and the spilling of what does not fit."""
