"""Moves pairs to the partitions of their keys. As a rule, partition p belongs to rank p modulo the number of ranks.

Each part carries its place in the input, so a partition reads in input order whichever ranks produced it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from mapfold.jit.hashing import ranges_of
from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import Column, from_objects, to_objects
from mapfold.mapreduce.columns.keys import canonical, hash_keys
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.errors import check_whole
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks

MOST_PARTITIONS, _MOST_IN_ONE_STEP = 1 << 22, 128
_PART_OVERHEAD = 600  # the Python objects around a part's arrays


class Partitioner(Protocol):
    @property
    def count(self) -> int: ...

    @property
    def owners(self) -> list[int] | None:
        """The rank of each partition, if not the usual one."""

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """The pairs of each partition, in their order. Keys are canonical."""

    def numbers(self, keys: Column) -> Array:
        """The partition of each key."""


@dataclass(frozen=True)
class ByKey:
    count: int
    function: Callable[[Any], Any] | None = None
    owners: list[int] | None = None

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        if self.function is None:
            return cut_at(*batch.by_hash(self.count))
        return by_number(batch, self.numbers(batch.keys))

    def numbers(self, keys: Column) -> Array:
        """The function's answer is an integer, or another key to hash, such as a page's site."""
        if self.function is None:
            return self._hashed(keys)
        answers = list(map(self.function, to_objects(keys)))
        numbers = np.array([a % self.count if isinstance(a, int | np.integer) else -1 for a in answers], np.int64)
        if len(others := np.flatnonzero(numbers < 0)):
            numbers[others] = self._hashed(canonical(from_objects([answers[at] for at in others])))
        return numbers

    def _hashed(self, keys: Column) -> Array:
        return ranges_of(hash_keys(keys), self.count)


def cut_at(batch: Batch, bounds: list[int]) -> Iterator[tuple[int, Batch]]:
    return ((p, batch[start:stop].compacted()) for p, (start, stop) in enumerate(pairwise(bounds)) if start < stop)


def by_number(batch: Batch, partitions: Array) -> Iterator[tuple[int, Batch]]:
    return ((partition, batch.take(at)) for partition, at in positions_by_label(partitions))


def by_key(splits: int, partitions: int | None, partition_by: Callable[[Any], int] | None) -> ByKey:
    if partitions is not None:
        check_whole("partitions", partitions, 1, MOST_PARTITIONS)
    return ByKey(partitions or default_partitions(splits), partition_by)


def default_partitions(splits: int) -> int:
    """On a large input there is one for 16 splits, which is about 64 MB."""
    return min(max(min(2 * splits, 64), 2 * math.isqrt(splits), splits // 16, 8), MOST_PARTITIONS)


class PairShuffle:
    """Cuts batches by a partitioner, on a rank's threads, for the shuffle.

    A part for each split and partition would be too many parts on a large input. So with many partitions there are two
    steps: a batch is cut for √n groups of partitions, and a group's parts from √n neighbouring splits are joined and
    cut again. Each step makes √n parts a split.
    """

    def __init__(self, partitioner: Partitioner) -> None:
        self._partitioner, count = partitioner, partitioner.count
        self._parts = Shuffle[Batch](partitioner.owners or [p % world().size for p in range(count)])
        self._width = math.isqrt(count) if count > _MOST_IN_ONE_STEP else 0
        self._bundles = Shuffle[tuple[Batch, Array]]()

    @property
    def used(self) -> bool:
        return bool(self._parts or self._bundles)

    def add(self, place: tuple[Any, ...], batch: Batch) -> None:
        """`place` orders the batch among all others, and its first integer counts the splits. Keys are canonical."""
        if len(batch) and self._width:
            self._add_to_bundles(place, batch, self._partitioner.numbers(batch.keys))
        elif len(batch):
            for partition, part in self._partitioner.split(batch):
                self.add_to(partition, place, part)

    def add_to(self, partition: int, place: tuple[Any, ...], part: Batch) -> None:
        """The part must own its memory."""
        if len(part) and self._width:
            self._add_to_bundles(place, part, np.full(len(part), partition))
        elif len(part):
            self._parts.add(partition, place, part, part.nbytes + _PART_OVERHEAD)

    def add_split(self, index: int, stream: Stream) -> None:
        for number, batch in enumerate(coalesced(stream.batches())):
            self.add((index, number), batch.checked())

    def finish(self) -> Splits[Stream]:
        """The partitions. Collective."""
        if self._width:
            bundles = self._bundles.finish()
            tasks("collate", Splits.own(list(bundles)), lambda _, key: self._cut_again(key[0], bundles.pop(key)))
        mine = self._parts.finish()
        return Splits(self._parts.owners, lambda partition: Stream(batches=coalesced(map(Stored.get, mine[partition]))))

    def _add_to_bundles(self, place: tuple[Any, ...], batch: Batch, partitions: Array) -> None:
        at = next(at for at, step in enumerate(place) if isinstance(step, int))
        bundle = place[at] // self._width
        for group, rows in positions_by_label(partitions // self._width):
            part, own = batch.take(rows), partitions[rows].astype(np.int32)
            key, rank = ((*place[:at], bundle), group), (bundle * (self._width + 1) + group) % world().size
            self._bundles.add(key, place, (part, own), part.nbytes + own.nbytes + _PART_OVERHEAD, rank)

    def _cut_again(self, bundle: tuple[Any, ...], parts: list[Stored[tuple[Batch, Array]]]) -> None:
        pending, size = list[tuple[Batch, Array]](), 0
        for number, stored in enumerate(parts, 1):
            pending.append(stored.get())
            size += stored.nbytes
            if size >= BATCH_BYTES or number == len(parts):
                batches, partitions = zip(*pending, strict=True)
                for partition, part in by_number(Batch.join(list(batches)), np.concatenate(partitions)):
                    self._parts.add(partition, (*bundle, number), part, part.nbytes + _PART_OVERHEAD)
                pending, size = [], 0
