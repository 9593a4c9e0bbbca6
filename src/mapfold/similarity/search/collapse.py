"""Identical rows become one class, which the first of them stands for and names.

Rows are shuffled by a hash of their content, and compared in full where they land. That sends the collection once, and
leaves it in partitions that are each a random sample of it.
"""

from collections.abc import Iterator

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.runtime.arrays import Array, positions_by_label, stable_order
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks
from mapfold.similarity.rows import SparseRows

_PARTITION_BYTES, _MOST_PARTITIONS = 1 << 16, 32
_LARGEST_PARTITION_BYTES = 1 << 24
_ODD = np.uint64(0x9E3779B97F4A7C15)


def collapse(batches: Splits[SparseRows], size: int) -> tuple[Splits[SparseRows], Entries]:
    """Partitions of the first rows, and this rank's pairs of (first row, copy). `size` is in bytes. Collective."""
    count = max(min(size // _PARTITION_BYTES, _MOST_PARTITIONS), size // _LARGEST_PARTITION_BYTES, 1)
    partitions, store = Splits.of(range(count)).dealt(), Store()

    def cut(rows: SparseRows) -> Iterator[tuple[int, SparseRows]]:
        return ((part, rows.take(at)) for part, at in positions_by_label((_hashes(rows) >> 24) % count))

    arrived = shuffle("collate", batches, cut, partitions.owners)

    def merge(part: int, _: int) -> tuple[Stored[SparseRows], Array]:
        rows = SparseRows.join([piece.get() for piece in arrived.pop(part, [])])
        order = stable_order(hashes := _hashes(rows))
        _mark_firsts(rows.offsets, rows.features, rows.values, order, is_first := np.ones(rows.size, bool))
        is_first[1:] |= np.diff(hashes[order]) != 0  # 0.0 equals -0.0, but such rows may be out of their order
        if len(rows.blocks):
            is_first[1:] |= np.diff(rows.blocks[order]) != 0
        ids, kept = rows.ids[order], rows.take(order[is_first])
        return store.put(kept), np.array([ids, kept.ids[np.cumsum(is_first) - 1]])[:, ~is_first]

    merged = tasks("reduce", partitions, merge)
    copies, firsts = np.concatenate([np.empty((2, 0), np.int32), *(pairs for _, pairs in merged.values())], axis=1)
    return Splits(partitions.owners, lambda part: merged[part][0].get()), Entries(firsts, copies)


def _hashes(rows: SparseRows) -> Array:
    words, hashes = rows.values.view(np.uint32), np.empty(rows.size, np.int64)
    if len(rows.features) or not rows.size:
        _hash(rows.offsets, rows.features, words.reshape(len(rows.values), rows.values.itemsize // 4), hashes)
    else:
        words = words.reshape(rows.size, -1)
        _hash_dense(words, np.empty(words.shape[1], np.uint32), hashes)
    return hashes ^ rows.blocks if len(rows.blocks) else hashes


@lean_kernel
def _hash(offsets: Array, features: Array, words: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(offsets[row], offsets[row + 1]):
            term = np.uint64(features[entry]) + _ODD
            if len(words):
                term = term * _ODD + (np.uint64(words[entry, 0]) << np.uint64(29) ^ np.uint64(words[entry, -1]))
            term *= _ODD
            total += (term ^ term >> np.uint64(32)) * _ODD ^ term >> np.uint64(23)
        hashes[row] = total * _ODD >> np.uint64(18)


@lean_kernel
def _hash_dense(words: Array, factors: Array, hashes: Array) -> None:
    for column in range(len(factors)):
        factors[column] = mixed(column, 0) | np.uint64(1)
    for row in range(len(hashes)):
        total, own = np.uint64(0), words[row]
        for column in range(len(own)):
            total += np.uint64(own[column]) * np.uint64(factors[column])
        hashes[row] = mixed(total, 0) >> np.uint64(18)


@lean_kernel
def _mark_firsts(offsets: Array, features: Array, values: Array, order: Array, is_first: Array) -> None:
    """A chance collision of hashes can only leave equal rows apart, and then they are compared as any others are."""
    for place in range(1, len(order)):
        own, other = offsets[order[place]], offsets[order[place - 1]]
        length, entry = offsets[order[place] + 1] - own, 0
        if length == offsets[order[place - 1] + 1] - other:
            while (
                entry < length
                and (not len(features) or features[own + entry] == features[other + entry])
                and (not len(values) or values[own + entry] == values[other + entry])
            ):
                entry += 1
        is_first[place] = entry < length
