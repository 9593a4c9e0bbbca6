"""The distinct values of columns that are spread over the ranks, such as a graph's names or a vocabulary.

A column is int64 or large text. Its split may be spilled, so splits are loaded a few at a time.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.hashing import hashes_of, text_buffers
from mapfold.jit.numbering import Texts, Words
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import fits
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks

SpreadColumns = Splits[list[pa.Array]]

#: For each value, with room for a table to double, and for the values to be sorted and compared.
_TABLE_BYTES, _COPIES = 200, 6
_SAMPLE = 1 << 13


@dataclass(frozen=True)
class Extent:
    """Of the distinct values."""

    count: float
    nbytes: float

    @property
    def table_bytes(self) -> float:
        """What it takes to find them, or to look them up."""
        return _TABLE_BYTES * self.count + _COPIES * self.nbytes


def extent(columns: SpreadColumns, values: int, nbytes: int) -> Extent:
    """`values` and `nbytes` count repeats too. They serve if they fit with ease; otherwise it estimates. Collective."""
    bound = Extent(values, nbytes)
    if not world().any(not fits(each=4 * bound.table_bytes)):
        return bound
    empty = np.empty(0, np.uint64), np.empty(0, np.int64)
    mine = reduce(_least_hashes, (_hashed(column) for split in columns.mine() for column in split), empty)
    hashes, sizes = world().allreduce(mine, _least_hashes)
    # If the k least of evenly spread hashes reach a share s of their range, there are about k / s in all.
    share = float(hashes[-1]) / 2**64 if len(hashes) == _SAMPLE else 1
    return Extent(min(len(hashes) / share, values), min(int(sizes.sum()) / share, nbytes))


def _hashed(column: pa.Array) -> tuple[Array, Array]:
    """Each value's hash and bytes."""
    if column.type == pa.int64():
        return hashes_of(column.to_numpy()), np.full(len(column), 8)
    return hashes_of(column), np.diff(text_buffers(column)[0]) + 8


def _least_hashes(sample: tuple[Array, Array], more: tuple[Array, Array]) -> tuple[Array, Array]:
    wanted = more[0] < sample[0][-1] if len(sample[0]) == _SAMPLE else slice(None)
    hashes, firsts = np.unique(np.concatenate([sample[0], more[0][wanted]]), return_index=True)
    return hashes[:_SAMPLE], np.concatenate([sample[1], more[1][wanted]])[firsts[:_SAMPLE]]


def distinct(columns: SpreadColumns, kind: pa.DataType) -> pa.Array:
    """On every rank, in no fixed order. Collective."""

    def union(parts: Iterable[pa.Array]) -> pa.Array:
        table = _Table(kind)
        for part in parts:
            table.number(part)
        return table.values()

    own = union(column for split in columns.mine() for column in split)
    return world().allreduce(own, lambda *parts: union(parts))


def look_up(columns: SpreadColumns, values: pa.Array, meanings: Array | None = None) -> dict[int, Stored[list[Array]]]:
    """For each of this rank's splits, the places of its columns' values in `values`, or the `meanings` of those."""
    store, table = Store(), _Table(values.type, len(values))
    table.number(values)
    meanings = np.arange(len(values), dtype=np.int32) if meanings is None else meanings

    def find(_: int, split: list[pa.Array]) -> Stored[list[Array]]:
        own = [meanings.take(table.number(column)) for column in split]
        return store.put(own, sum(part.nbytes for part in own))

    return tasks("read", columns, find, threaded=False)


class _Table:
    """Numbers values in the order of first sight."""

    def __init__(self, kind: pa.DataType, expected: int = 0) -> None:
        self._kind = kind
        self._numbering: Any = Words(1, expected) if kind == pa.int64() else Texts(kind, expected)

    def number(self, column: pa.Array) -> Array:
        if not len(column):
            return np.empty(0, np.int64)
        column = column.cast(self._kind)
        return self._numbering.number([column.to_numpy()] if self._kind == pa.int64() else column)

    def values(self) -> pa.Array:
        keys = self._numbering.keys()
        return pa.array(keys[:, 0].copy()) if self._kind == pa.int64() else keys
