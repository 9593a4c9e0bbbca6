"""The distinct values of columns that are spread over the ranks, such as a graph's names or a vocabulary.

A column is int64 or large text. Its split may be spilled, so splits are loaded a few at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.hashing import hash_integers, hash_texts, text_buffers
from mapfold.runtime.memory import fits, working_bytes
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store, Stored

Columns = Splits[list[pa.Array]]

TEXT = pa.large_string()
#: Arrow's hash tables grow fourfold when they are half full, and their texts twofold.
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


def extent(columns: Columns, values: int, nbytes: int) -> Extent:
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
    hashes = np.empty(len(column), np.uint64)
    if column.type == pa.int64():
        hash_integers(read_only(column.to_numpy()), hashes)
        return hashes, np.full(len(column), 8)
    hash_texts(*(buffers := text_buffers(column)), hashes)
    return hashes, np.diff(buffers[0]) + 8


def _least_hashes(sample: tuple[Array, Array], more: tuple[Array, Array]) -> tuple[Array, Array]:
    wanted = more[0] < sample[0][-1] if len(sample[0]) == _SAMPLE else slice(None)
    hashes, firsts = np.unique(np.concatenate([sample[0], more[0][wanted]]), return_index=True)
    return hashes[:_SAMPLE], np.concatenate([sample[1], more[1][wanted]])[firsts[:_SAMPLE]]


def distinct(columns: Columns, kind: pa.DataType, size: Extent) -> pa.Array:
    """On every rank, in no fixed order. Collective."""

    def union(*parts: pa.Array) -> pa.Array:
        return pc.unique(pa.chunked_array([part.cast(kind) for part in parts], kind))

    found = union()
    for group in _groups(columns, size):
        found = union(found, *(column for split in group.values() for column in split))
    return world().allreduce(found, union)


def look_up(columns: Columns, values: pa.Array) -> dict[int, Stored[list[Array]]]:
    """For each of this rank's splits, the places of its columns' values in `values`."""
    store, found = Store(), dict[int, Stored[list[Array]]]()
    for group in _groups(columns, Extent(len(values), values.nbytes)):
        wanted = [column.cast(values.type) for split in group.values() for column in split if len(column)]
        places = pc.index_in(pa.chunked_array(wanted), values) if wanted else pa.array([], pa.int32())
        start = 0
        for index, split in group.items():
            own = [np.array(places[start : (start := start + len(column))].to_numpy(), np.int32) for column in split]
            found[index] = store.put(own, sum(part.nbytes for part in own))
    return found


def _groups(columns: Columns, size: Extent) -> Iterator[dict[int, list[pa.Array]]]:
    """This rank's splits, many at once, since each call of Arrow's builds a hash table of all the values."""
    group, held = dict[int, list[pa.Array]](), 0
    for index in (index for index, owner in enumerate(columns.owners) if owner == world().rank):
        group[index] = columns.load(index)
        held += sum(column.nbytes for column in group[index])
        if held > max(working_bytes(), size.table_bytes / 16):
            yield group
            group, held = {}, 0
    yield group
