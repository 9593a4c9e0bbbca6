"""Updates to a dense table, as a state for each of some keys, in which order cannot matter."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.mapreduce.folds.accumulators import Accumulator, accumulator, kind_for
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError

_LOCKS = 8


class Overflows:
    """Sums of int64 run in 64 bits, since the total must fit that. On the way, one may wrap and wrap back."""

    def __init__(self) -> None:
        self._net, self._lock = Counter[tuple[int, int]](), threading.Lock()

    def __bool__(self) -> bool:
        """Whether any has wrapped on this rank."""
        return any(self._net.values())

    def add(self, keys: Sequence[int] | None, width: int, sums: Array, elements: Array, values: Array) -> None:
        """`keys` has the key of each state, if that is not its place. A state has `width` elements."""
        values, row = read_only(values), 0
        while (row := _add_until_wrap(sums, elements, values, row)) < len(elements):
            place, element = divmod(int(elements[row]), width)
            with self._lock:
                self._net[place if keys is None else int(keys[place]), element] += 1 if values[row] > 0 else -1
            row += 1

    def settle(self) -> None:
        """Refuses a sum that has not wrapped back, on the ranks together. Collective."""
        own, self._net = self._net, Counter()
        if world().any(any(own.values())):
            net = Counter[tuple[int, int]]()
            for part in world().allgather(own):
                net.update(part)
            if any(net.values()):
                raise overflow("int64")

    def discard(self) -> None:
        self._net.clear()


def dense_accumulator(
    how: str, shape: tuple[int, ...], dtype: np.dtype[Any], overflows: Overflows, keys: Any = None
) -> Accumulator | None:
    """None for "replace", whose updates are puts."""
    if how == "sum" and dtype == np.int64:
        add = partial(overflows.add, keys, math.prod(shape))
        return Accumulator(shape, (), np.int64(0), add, add, np.asarray)
    kind = None if how == "replace" else kind_for(how, np.empty((1, *shape), dtype))
    return accumulator(kind) if kind else None


def overflow(dtype: Any) -> InputError:
    return InputError(f"a sum in the table does not fit its type, {dtype}; use a wider one, or no size")


@lean_kernel
def _add_until_wrap(sums: Array, keys: Array, values: Array, first: int) -> int:
    """The row whose sum wrapped, or the end. In unsigned numbers, since the compiler assumes that signed never do."""
    for row in range(np.uint64(first), np.uint64(len(keys))):
        old, value = np.uint64(sums[np.uint64(keys[row])]), np.uint64(values[row])
        sums[np.uint64(keys[row])] = total = old + value
        if ((old ^ total) & (value ^ total)) >> np.uint64(63):
            return int(np.int64(row))
    return len(keys)


@lean_kernel
def _touch(touched: Array, keys: Array) -> None:
    for key in keys:
        touched[np.uint64(key)] = True


class Updates:
    """The states of the keys below a size. Threads whose keys are in order share it by stretches."""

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
