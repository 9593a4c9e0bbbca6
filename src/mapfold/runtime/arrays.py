"""The array type that every layer passes, and the few array idioms that several of them need."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
#: An integer in a kernel, where it may be of any width.
Index: TypeAlias = int | np.integer[Any]


def plain(array: Any, dtype: npt.DTypeLike | None = None) -> Array:
    """Contiguous and writable, copied only if need be. Numba would compile a kernel again for any other kind."""
    whole = np.asarray(array, dtype, "C")
    return whole if whole.flags.behaved else whole.copy()


def run_starts(*columns: Array) -> Array:
    """Where each run of equal rows starts, and then where the last one ends."""
    starts = np.zeros(len(columns[0]) + 1, bool)
    starts[0] = starts[-1] = True
    for column in columns:
        starts[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(starts)


def stable_order(keys: Array) -> Array:
    """A stable argsort of integers. NumPy's vectorised sort is several times faster than its stable one."""
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys))
    low, bits = int(keys.min()), (len(keys) - 1).bit_length()
    if (spread := (int(keys.max()) - low).bit_length()) <= 8:  # NumPy sorts bytes by counting
        return np.argsort((keys - keys.dtype.type(low)).astype(np.uint8), kind="stable")
    excess = max(0, spread + bits - 64)
    packed = (keys.astype(np.int64) - np.int64(low)).view(np.uint64)
    packed >>= np.uint64(excess)
    packed <<= np.uint64(bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order: Array = (packed & np.uint64((1 << bits) - 1)).view(np.int64)
    if excess:  # sorted but for the lowest bits, and the stable sort is quick on such input
        order = order[np.argsort(keys[order], kind="stable")]
    return order


def inverse(order: Array) -> Array:
    """The position of each element of a permutation."""
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order), dtype=np.int32)
    return positions


def positions_by_label(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each integer label that occurs, in rising order, with the positions that hold it."""
    order = stable_order(labels)
    for start, stop in pairwise(run_starts(labels[order]).tolist()):
        yield int(labels[order[start]]), order[start:stop]


@dataclass(frozen=True)
class Classes:
    """Positions that are grouped by a label, which is less than their count."""

    labels: Array

    @cached_property
    def members(self) -> Array:
        """By label, and then rising."""
        return stable_order(self.labels).astype(np.int32)

    @cached_property
    def sizes(self) -> Array:
        """By label."""
        return np.bincount(self.labels, minlength=len(self.labels)).astype(np.int32)

    @cached_property
    def ends(self) -> Array:
        return np.cumsum(self.sizes, dtype=np.int32)

    def runs(self, starts: Array, counts: Array) -> tuple[Array, Array]:
        """The members in these runs of `members`, each with the number of its run."""
        runs = np.repeat(np.arange(len(counts)), counts)
        return self.members.take(np.arange(len(runs)) + (starts - np.cumsum(counts) + counts).take(runs)), runs

    def of(self, labels: Array) -> tuple[Array, Array]:
        """As `runs`, for the members of these classes."""
        sizes = self.sizes.take(labels)
        return self.runs(self.ends.take(labels) - sizes, sizes)


def read_only(array: Array, dtype: npt.DTypeLike | None = None) -> Array:
    """As `plain`, for input that may not be ours to write: a read-only view costs no copy."""
    view = np.asarray(array, dtype, "C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def as_type(column: Any, kind: Any) -> Any:
    """Of an Arrow array. A cast to the same type would take ten microseconds."""
    return column if column.type == kind else column.cast(kind)


def strided(matrix: Array) -> tuple[Array, int, int]:
    """Its cells as float64, and the steps to the next row and column. So one kernel serves both orders, uncopied."""
    if matrix.strides[0] == matrix.itemsize and not matrix.flags.c_contiguous:
        return read_only(matrix.T, np.float64).reshape(-1), 1, len(matrix)
    return read_only(matrix, np.float64).reshape(-1), matrix.shape[1], 1


def grown(array: Array, rows: int, fill: Any = 0) -> Array:
    """The array if it has that many rows, or else a copy with room to spare."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill.any() if isinstance(fill, np.ndarray) else fill:
        larger[len(array) :] = fill
    return larger


def aligned(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """An empty array that starts on a cache line, since a vector load that crosses one costs two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
