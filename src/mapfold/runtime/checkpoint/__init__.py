"""Saved progress: the state of a loop, and the results of tasks."""
