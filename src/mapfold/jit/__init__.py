"""Compiling and caching kernels, and the kernels that several layers share. The only layer that knows Numba."""
