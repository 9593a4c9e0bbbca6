"""A rank's updates to a dense table since the last barrier: a state for every key, in which order cannot matter."""

import threading
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.mapreduce.accumulators import Accumulator, accumulator, kind_for
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.errors import InputError
from mapfold.runtime.kernels import lean_kernel

_LOCKS = 8


def dense_accumulator(how: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Accumulator | None:
    """None for "replace", whose updates are puts."""
    if how == "sum" and dtype == np.int64:  # the total must fit 64 bits anyway, so the states need no more
        return Accumulator(shape, (), np.int64(0), _add_checked, _add_checked, np.asarray)
    kind = None if how == "replace" else kind_for(how, np.empty((1, *shape), dtype))
    return accumulator(kind) if kind else None


def overflow(dtype: Any) -> InputError:
    return InputError(f"a sum in the table does not fit its type, {dtype}; use a wider one, or no size")


def _add_checked(sums: Array, keys: Array, values: Array) -> None:
    if _add_or_wrap(sums, keys, read_only(values)):
        raise overflow("int64")


@lean_kernel
def _add_or_wrap(sums: Array, keys: Array, values: Array) -> bool:
    """Whether any sum wrapped. In unsigned numbers, since the compiler assumes that signed ones never do."""
    wrapped = np.uint64(0)
    for row in range(len(keys)):
        old, value = np.uint64(sums[np.uint64(keys[row])]), np.uint64(values[row])
        sums[np.uint64(keys[row])] = total = old + value
        wrapped |= (old ^ total) & (value ^ total)
    return bool(wrapped >> np.uint64(63))


@lean_kernel
def _touch(touched: Array, keys: Array) -> None:
    for key in keys:
        touched[np.uint64(key)] = True


class Updates:
    """The states of all keys. Threads whose keys are in order share it by stretches."""

    def __init__(self, how: Accumulator, size: int) -> None:
        self.how, self.states, self.touched = how, how.empty(size), np.zeros(size, bool)
        self._bounds = np.linspace(0, size, _LOCKS + 1).astype(np.int64)
        self._locks = [threading.Lock() for _ in range(_LOCKS)]

    def add(self, keys: Array, values: Array) -> None:
        if not (keys[1:] >= keys[:-1]).all():
            with ExitStack() as held:
                for lock in self._locks:
                    held.enter_context(lock)
                self._add(keys, values)
            return
        for lock, (start, stop) in zip(self._locks, pairwise(np.searchsorted(keys, self._bounds)), strict=True):
            if start < stop:
                with lock:
                    self._add(keys[start:stop], values[start:stop])

    def _add(self, keys: Array, values: Array) -> None:
        self.how.add(self.states, keys, values)
        _touch(self.touched, keys)

    def reset(self, span: slice) -> None:
        self.states[span], self.touched[span] = self.how.start, False
