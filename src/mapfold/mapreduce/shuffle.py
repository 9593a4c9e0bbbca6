"""Moves pairs to the partitions of their keys. Partition p belongs to rank p modulo the number of ranks.

Each piece carries its place in the input, so a partition reads in input order whichever ranks produced it.
"""

import math
import operator
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from mapfold.mapreduce.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns import to_objects
from mapfold.runtime import ledger
from mapfold.runtime.arrays import positions_by_label
from mapfold.runtime.errors import InputError, check_whole
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store, Stored, deliver

MOST_PARTITIONS = 1 << 22
_PIECE_OVERHEAD = 600  # the Python objects around a piece's arrays


class Partitioner(Protocol):
    @property
    def count(self) -> int: ...

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """The pairs of each partition, in their order. Keys are canonical."""


@dataclass(frozen=True)
class ByKey:
    count: int
    function: Callable[[Any], int] | None = None

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        if self.function is None:
            ordered, bounds = batch.by_hash(self.count)
            return ((p, ordered[a:b].compacted()) for p, (a, b) in enumerate(pairwise(bounds)) if a < b)
        numbers = np.array([self._number(self.function(key), key) for key in to_objects(batch.keys)], np.int64)
        return ((partition, batch.take(positions)) for partition, positions in positions_by_label(numbers))

    def _number(self, answer: Any, key: Any) -> int:
        if not hasattr(answer, "__index__"):
            raise InputError(
                f"partition_by must return an integer, but gave {reprlib.repr(answer)} for the key {key!r}"
            )
        return operator.index(answer) % self.count


def by_key(splits: int, partitions: int | None, partition_by: Callable[[Any], int] | None) -> ByKey:
    if partitions is not None:
        check_whole("partitions", partitions, 1, MOST_PARTITIONS)
    return ByKey(partitions or default_partitions(splits), partition_by)


def default_partitions(splits: int) -> int:
    """Every split sends a piece to every partition, so past 64 they grow only with the root of the splits."""
    return max(min(2 * splits, 64), 2 * math.isqrt(splits), 8)


class Shuffle:
    """Gathers pieces from a rank's threads, then delivers them."""

    def __init__(self, partitioner: Partitioner) -> None:
        self._partitioner = partitioner
        self._store = Store()
        self._pieces: list[tuple[int, tuple[Any, ...], Stored[Batch]]] = []

    @property
    def used(self) -> bool:
        return bool(self._pieces)

    def add(self, place: tuple[Any, ...], batch: Batch) -> None:
        """`place` orders the batch among all others. Keys are canonical."""
        for partition, piece in self._partitioner.split(batch):
            self._pieces.append((partition, place, self._store.put(piece, piece.nbytes + _PIECE_OVERHEAD)))

    def add_split(self, index: int, stream: Stream) -> None:
        for number, batch in enumerate(coalesced(stream.batches())):
            self.add((index, number), batch.checked())

    def finish(self) -> Splits[Stream]:
        """The partitions. Collective."""
        size, pieces = world().size, self._pieces
        parcels = (pieces.pop() for _ in range(len(pieces)))  # so that a piece is freed once it is sent
        with ledger.phase("collate"):
            arrived = deliver((partition % size, (partition, place), piece) for partition, place, piece in parcels)
        mine: dict[int, list[Stored[Batch]]] = defaultdict(list)
        for (partition, _), piece in sorted(arrived, key=operator.itemgetter(0)):
            mine[partition].append(piece)
        owners = [partition % size for partition in range(self._partitioner.count)]
        return Splits(owners, lambda partition: Stream(batches=coalesced(p.get() for p in mine.get(partition, ()))))
