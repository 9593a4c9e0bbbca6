"""Shortens the start and the end of a process, which are most of a small job's time."""

import atexit
import gc
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

#: Arrow and Numba import these if they are installed, which takes 0.3 s. No command uses pandas, and no kernel BLAS.
_UNUSED, _UNUSED_BY_NUMBA = ("pandas",), ("scipy", "scipy.linalg", "yaml")

_is_taken = False


def take_process() -> None:
    """For a command that runs none of a user's code."""
    global _is_taken
    _is_taken = True
    gc.disable()  # until the job has been imported
    atexit.register(gc.freeze)  # or the interpreter would sort through all objects, only to end
    sys.meta_path.insert(0, _Hiding)


@contextmanager
def loading() -> Iterator[None]:
    """Around imports, whose many objects are no garbage. Looking for it among them would add a fifth to the time."""
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if _is_taken and len(sys.modules) > modules:
            gc.freeze()
        if _is_taken or was_enabled:
            gc.enable()


class _Hiding:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _UNUSED or (name in _UNUSED_BY_NUMBA and _is_numba_asking()):
            raise ModuleNotFoundError(f"Mapfold's commands do without {name}", name=name)


def _is_numba_asking() -> bool:
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.partition(".")[0] == "numba" for module in callers)
