"""Moves rows: columns of words by a label, texts by position, and the marked cells of a matrix.

Results are in Arrow's memory, whose allocator keeps what is freed for a while. That saves a page fault for every 4 KB.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import BYTES, SPARE_BYTES, TEXT, copy_text, text_buffers, text_column
from mapfold.jit.intrinsics import prefetch
from mapfold.runtime.arrays import Array, read_only

WORTH_A_KERNEL = 1 << 13
_AHEAD = 16


def pooled(count: int, dtype: Any = np.int64) -> Array:
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def sorted_by_label(labels: Array, count: int, columns: Sequence[Array]) -> tuple[Array, list[int]]:
    """A counting sort of columns of 8-byte numbers. Returns them as rows of int64, and the bounds of each label."""
    bounds, moved = np.zeros(count + 2, np.int64), pooled(len(columns) * len(labels)).reshape(len(columns), -1)
    _scatter(labels, bounds, tuple(read_only(column).view(np.int64) for column in columns), moved)
    return moved, bounds[:-1].tolist()


@lean_kernel
def _scatter(labels: Array, bounds: Array, columns: tuple[Array, ...], moved: Array) -> None:
    """Each label's start is put one place late, so that filling leaves there where the next label starts."""
    for label in labels:
        bounds[np.uint64(label + 2)] += 1
    for label in range(2, len(bounds)):
        bounds[label] += bounds[label - 1]
    for row in range(len(labels)):
        place = np.uint64(labels[row] + 1)
        target = np.uint64(bounds[place])
        bounds[place] += 1
        for column in range(len(columns)):
            moved[column, target] = columns[column][row]


def marked_cells(cells: Array, top: int, is_marked: Array) -> tuple[Array, Array, Array]:
    """The row, counted from `top`, the column and the value of each."""
    count = int(np.count_nonzero(is_marked))
    rows, columns, values = (pooled(count + 1, kind) for kind in (np.int32, np.int32, np.float64))
    _pick(read_only(cells, np.float64), top, read_only(is_marked), rows, columns, values)
    return rows[:count], columns[:count], values[:count]


@lean_kernel
def _pick(cells: Array, top: int, is_marked: Array, rows: Array, columns: Array, values: Array) -> None:
    place = np.uint64(0)
    for row in range(len(cells)):
        for column in range(cells.shape[1]):
            rows[place], columns[place], values[place] = top + row, column, cells[row, column]
            place += np.uint64(is_marked[row, column])


def taken(values: Any, positions: Array) -> Any:
    """Of an array of NumPy or of Arrow. The positions must exist."""
    if isinstance(values, np.ndarray):
        return values.take(positions, axis=0)
    if len(positions) >= WORTH_A_KERNEL and values.type in (TEXT, BYTES) and not values.null_count:
        return take_texts(values, positions)
    places = pa.py_buffer(np.ascontiguousarray(positions, np.int64))
    return pc.take(values, pa.Array.from_buffers(pa.int64(), len(positions), [None, places]), boundscheck=False)


def take_texts(column: pa.Array, positions: Array) -> pa.Array:
    """Of large text or bytes, with none missing."""
    offsets, data = text_buffers(column)
    starts, ends = pooled(len(positions)), pooled(len(positions) + 1)
    _locate(offsets, read_only(positions, np.int64), starts, ends)
    _copy_texts(data, starts, ends, texts := pooled(ends[-1] + SPARE_BYTES, np.uint8))
    return text_column(column.type, ends, texts[: ends[-1]])


@lean_kernel
def _locate(offsets: Array, positions: Array, starts: Array, ends: Array) -> None:
    ends[0] = total = 0
    for row in range(len(positions)):
        starts[row] = offsets[np.uint64(positions[row])]
        total += offsets[np.uint64(positions[row] + 1)] - starts[row]
        ends[np.uint64(row + 1)] = total


@lean_kernel
def _copy_texts(data: Array, starts: Array, ends: Array, texts: Array) -> None:
    for row in range(len(starts)):
        prefetch(data, starts[np.uint64(min(row + _AHEAD, len(starts) - 1))])
        copy_text(data, starts[row], ends[np.uint64(row + 1)] - ends[row], texts, ends[row])
