"""Mapfold as a backend of NetworkX, which finds `info` and `dispatch` by the package's entry points."""
