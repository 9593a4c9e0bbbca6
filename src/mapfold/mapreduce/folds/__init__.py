"""Folds, which combine the values of each key before the shuffle."""
