"""MapReduce on MPI for Python, and the jobs built on it.

`__init__.pyi` lists the public names. They load on first use, so that an import costs no NumPy, Numba or MPI.
"""

from importlib import import_module

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if import_module("mapfold.runtime.comm.launches").take_place():
    import_module("mapfold.runtime.supervision.exits").watch_exits()
