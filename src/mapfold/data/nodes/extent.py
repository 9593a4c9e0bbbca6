"""How many distinct values there are among columns of int64 or large text, and how much room they need."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfold.jit.hashing import hashes_of, text_buffers
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import fits
from mapfold.runtime.splits import Splits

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
        """What it takes to find them, and to put them in order."""
        return _TABLE_BYTES * self.count + _COPIES * self.nbytes


class Sketch:
    """If the k least of evenly spread hashes reach a share s of their range, there are about k / s in all."""

    def __init__(self) -> None:
        self._hashes: Array = np.empty(0, np.uint64)
        self._sizes: Array = np.empty(0, np.int64)

    def add(self, column: pa.Array) -> None:
        if column.type == pa.int64():
            hashes, sizes = hashes_of(column.to_numpy()), np.full(len(column), 8)
        else:
            hashes, sizes = hashes_of(column), np.diff(text_buffers(column)[0]) + 8
        self._keep_least(hashes_of(hashes.view(np.int64)), sizes)  # again, since a rank may have only a range of them

    def merge(self, other: "Sketch") -> "Sketch":
        self._keep_least(other._hashes, other._sizes)
        return self

    def extent(self) -> Extent:
        share = float(self._hashes[-1]) / 2**64 if len(self._hashes) == _SAMPLE else 1
        return Extent(len(self._hashes) / share, int(self._sizes.sum()) / share)

    def _keep_least(self, hashes: Array, sizes: Array) -> None:
        wanted = hashes < self._hashes[-1] if len(self._hashes) == _SAMPLE else slice(None)
        hashes, firsts = np.unique(np.concatenate([self._hashes, hashes[wanted]]), return_index=True)
        self._hashes, self._sizes = hashes[:_SAMPLE], np.concatenate([self._sizes, sizes[wanted]])[firsts[:_SAMPLE]]


def extent(columns: Splits[list[pa.Array]], values: int, nbytes: int) -> Extent:
    """`values` and `nbytes` count repeats too. They serve if they fit with ease; otherwise it estimates. Collective."""
    bound = Extent(values, nbytes)
    if not world().any(not fits(each=4 * bound.table_bytes / world().size)):
        return bound
    sketch = Sketch()
    for column in (column for split in columns.mine() for column in split):
        sketch.add(column)
    found = world().allreduce(sketch, Sketch.merge).extent()
    return Extent(min(found.count, values), min(found.nbytes, nbytes))
