"""Compiles kernels with Numba: on first use, without the GIL, and cached on disk for this processor.

Caching and lean kernels need private parts of Numba. A version that lacks them compiles plainly, in every run.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch
from mapfold.runtime.locks import in_turn
from mapfold.runtime.startup import loading

F = TypeVar("F", bound=Callable[..., Any])

#: In a kernel, `int` keeps a narrow or unsigned type, and a literal would compile what it is passed to again.
signed = cast(Callable[[Any], int], np.int64)

_state = threading.local()


def lean_kernel(function: F) -> F:
    """A kernel that makes no arrays. It counts no references either, which a helper in a hot loop would pay for."""
    return kernel(function, lean=True)


def inlined_kernel(function: F) -> F:
    """A lean kernel that others call often, and with many arrays: passing each would copy seven words."""
    return kernel(function, lean=True, forceinline=True)


def bounding_kernel(function: F) -> F:
    """A lean kernel whose sums may be taken in any order, and so on vectors. Their last digits must decide nothing."""
    return kernel(function, lean=True, fastmath={"reassoc", "nsz"})


def kernel(function: F, *, lean: bool = False, **flags: Any) -> F:
    private = {"_nrt": False} if lean and _can_be_lean() else {}
    dispatcher = numba.njit(error_model="numpy", **{"nogil": True, **private, **flags})(function)
    with suppress(ImportError, AttributeError, TypeError, OSError, KeyError):  # the last two if it has no file
        _cache(dispatcher, function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """A function that only kernels call. It is compiled into them."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def kernel_folder() -> str | None:
    """Within which new kernels are kept, if they can be."""
    with suppress(RuntimeError):
        path = Path(numba.njit(cache=True)(helper).stats.cache_path)
        return str(path.parents[1] if path.name == "__pycache__" else path.parent)
    return None


@cache
def _can_be_lean() -> bool:
    with suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        return hasattr(CPUTargetOptions, "_nrt")
    return False


def _cache(dispatcher: Any, function: Callable[..., Any]) -> None:
    from numba.core.compiler_lock import global_compiler_lock

    from mapfold.jit.cache import KernelCache, source_digest

    _stop_at_cache_misses()
    source_digest(function.__module__)
    load_or_compile = dispatcher.compile

    @cache
    def folder() -> str | None:
        """Found at the first call, since a job calls few of the kernels that it imports."""
        with suppress(AttributeError, TypeError, RuntimeError, OSError):  # the last two if no folder can be written
            dispatcher._cache = KernelCache(function)
            return dispatcher._cache.cache_path
        return None

    def compile_in_turn(signature: Any) -> Any:
        """Ranks take turns, so that one compiles and the rest load."""
        with global_compiler_lock:
            if not folder() or getattr(_state, "stage", None):  # a kernel that another one calls
                return load_or_compile(signature)
            with suppress(_NotCached), _stage("load"), loading():
                return load_or_compile(signature)
            _explain_wait()
            with in_turn(folder()), _stage("compile"):
                return load_or_compile(signature)

    dispatcher.compile = compile_in_turn


class _NotCached(BaseException):
    pass


@cache
def _stop_at_cache_misses() -> None:
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, happening: Any) -> None:
            if getattr(_state, "stage", None) == "load":
                raise _NotCached

        def on_end(self, happening: Any) -> None:
            pass

    event.register("numba:compile", Listener())


@contextmanager
def _stage(name: str) -> Iterator[None]:
    _state.stage = name
    try:
        yield
    finally:
        _state.stage = None


@cache
def _explain_wait() -> None:
    started = detect_launch()
    if started is None or started.rank == 0:
        terminal.notice("Compiling kernels for this processor. It takes a few seconds, and only the first time.")
