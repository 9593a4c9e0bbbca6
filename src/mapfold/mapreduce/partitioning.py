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
from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import Column, from_objects, to_objects
from mapfold.mapreduce.columns.keys import canonical, hash_keys
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.errors import check_whole
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits

MOST_PARTITIONS = 1 << 22
_PART_OVERHEAD = 600  # the Python objects around a part's arrays


class Partitioner(Protocol):
    @property
    def count(self) -> int: ...

    @property
    def owners(self) -> list[int] | None:
        """The rank of each partition, if not the usual one."""

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """The pairs of each partition, in their order. Keys are canonical."""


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
    """Every split sends a part to every partition, so past 64 they grow only with the root of the splits."""
    return max(min(2 * splits, 64), 2 * math.isqrt(splits), 8)


class PairShuffle:
    """Cuts batches by a partitioner, on a rank's threads, for the shuffle."""

    def __init__(self, partitioner: Partitioner) -> None:
        self._partitioner = partitioner
        self._parts = Shuffle[Batch](partitioner.owners or [p % world().size for p in range(partitioner.count)])

    @property
    def used(self) -> bool:
        return bool(self._parts)

    def add(self, place: tuple[Any, ...], batch: Batch) -> None:
        """`place` orders the batch among all others. Keys are canonical."""
        for partition, part in self._partitioner.split(batch) if len(batch) else ():
            self.add_to(partition, place, part)

    def add_to(self, partition: int, place: tuple[Any, ...], part: Batch) -> None:
        """The part must own its memory."""
        if len(part):
            self._parts.add(partition, place, part, part.nbytes + _PART_OVERHEAD)

    def add_split(self, index: int, stream: Stream) -> None:
        for number, batch in enumerate(coalesced(stream.batches())):
            self.add((index, number), batch.checked())

    def finish(self) -> Splits[Stream]:
        """The partitions. Collective."""
        mine = self._parts.finish()
        return Splits(self._parts.owners, lambda partition: Stream(batches=coalesced(map(Stored.get, mine[partition]))))
