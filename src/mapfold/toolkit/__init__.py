"""The names that a job is built from. They load on first use, so that declaring options costs no NumPy or Numba."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
