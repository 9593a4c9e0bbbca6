"""Ranks, collectives, tasks, memory and statistics. The only layer that knows MPI."""
