"""The ranks of a run, their collectives, and the shuffle."""
