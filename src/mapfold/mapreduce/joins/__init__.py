"""Joins: the plan for all ranks, and the hash join within a task."""
