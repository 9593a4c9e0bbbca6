"""Large mapped files. Each page that was read would stay among the process's memory, as a scheduler counts it."""

import mmap
import threading
import weakref
from typing import Any

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.budget import budget

#: Of a file that several ranks read, each would come to hold all.
_SHARED_BYTES = 1 << 28

_large: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
_lock = threading.Lock()


def watch(array: Any) -> Any:
    """Returns the array, which NumPy has mapped for reading."""
    is_large = array.nbytes > budget() // 8 or (world().size > 1 and array.nbytes > _SHARED_BYTES)
    if is_large and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        with _lock:
            _large.add(array.base)
    return array


def drop_pages() -> None:
    """They stay in the system's cache, if it has room."""
    if not _large:
        return
    with _lock:
        for mapping in _large:
            mapping.madvise(mmap.MADV_DONTNEED)
