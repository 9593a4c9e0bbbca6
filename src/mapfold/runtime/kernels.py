"""Compiles kernels with Numba: on first use, without the GIL, and cached on disk for this processor."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from mapfold.runtime import terminal
from mapfold.runtime.locks import in_turn
from mapfold.runtime.ranks import launch

F = TypeVar("F", bound=Callable[..., Any])

_state = threading.local()


def lean_kernel(function: F) -> F:
    """A kernel that makes no arrays. It counts no references either, which a helper in a hot loop would pay for."""
    return kernel(function, _nrt=False)


def inlined_kernel(function: F) -> F:
    """A lean kernel that others call often, and with many arrays: passing each would copy seven words."""
    return kernel(function, _nrt=False, forceinline=True)


def kernel(function: F, **flags: bool) -> F:
    dispatcher = numba.njit(error_model="numpy", **{"nogil": True, **flags})(function)
    load_or_compile = dispatcher.compile
    with suppress(RuntimeError):  # neither the package's folder nor the user's can be written
        dispatcher.enable_caching()
        # Numba's cache would not notice a change to a callee in another file.
        index = dispatcher._cache._cache_file
        index._source_stamp = (index._source_stamp, _callee_stamps(function.__module__))

    def compile_in_turn(signature: Any) -> Any:
        """Ranks take turns, so that one compiles and the rest load. Numba's cache index is not safe otherwise."""
        with global_compiler_lock:
            if getattr(_state, "stage", None):  # a kernel that another one calls
                return load_or_compile(signature)
            with suppress(_NotCached), _stage("load"):
                return load_or_compile(signature)
            _explain_wait()
            with in_turn(dispatcher.stats.cache_path), _stage("compile"):
                return load_or_compile(signature)

    dispatcher.compile = compile_in_turn
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """A function that only kernels call. It is compiled into them."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


@cache
def _callee_stamps(module: str) -> tuple[tuple[float, int], ...]:
    """The times and sizes of the files from which a module imports kernels, helpers or intrinsics, at any remove."""
    compiled = (value for value in vars(sys.modules[module]).values() if type(value).__module__.startswith("numba."))
    homes = sorted({home for value in compiled if (home := value.__module__).startswith("mapfold.")} - {module})
    files = [os.stat(sys.modules[home].__file__ or "") for home in homes]
    return (*((file.st_mtime, file.st_size) for file in files), *(s for home in homes for s in _callee_stamps(home)))


class _NotCached(BaseException):
    pass


class _StopAtCacheMiss(event.Listener):  # type: ignore[misc]
    def on_start(self, happening: Any) -> None:
        if getattr(_state, "stage", None) == "load":
            raise _NotCached

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _StopAtCacheMiss())


@contextmanager
def _stage(name: str) -> Iterator[None]:
    _state.stage = name
    try:
        yield
    finally:
        _state.stage = None


@cache
def _explain_wait() -> None:
    started = launch()
    if started is None or started.rank == 0:
        terminal.notice("Compiling kernels for this processor. It takes a few seconds, and only the first time.")
