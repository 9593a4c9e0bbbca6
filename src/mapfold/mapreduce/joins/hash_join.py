"""Joins within one task. One side is held in a hash table, and the other streams past it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch, coalesced
from mapfold.mapreduce.columns.column import Column, as_objects, take, to_arrow, with_gaps, zipped
from mapfold.mapreduce.columns.key_index import KeyIndex
from mapfold.runtime.arrays import Array

#: The most that is held at once. It decides the order of the result, so it does not follow the budget.
HELD_BYTES = 1 << 25


@dataclass(frozen=True)
class Roles:
    holds_left: bool = False
    #: Whether the pairs of that side are kept if they have no match.
    keeps_held: bool = False
    keeps_streamed: bool = False

    def paired(self, keys: Column, streamed: Column, held: Column) -> Batch:
        return Batch(keys, zipped([held, streamed] if self.holds_left else [streamed, held]))

    def streamed_alone(self, batch: Batch) -> Batch:
        return self.paired(batch.keys, batch.values, pa.nulls(len(batch)))


class HeldSide:
    """Keys are canonical. Threads may join at once."""

    def __init__(self, batch: Batch, roles: Roles) -> None:
        self._keys, self._roles, self._index = batch.keys, roles, KeyIndex(batch.keys)
        self._values = as_objects(batch.values) if (array := to_arrow(batch.values)) is None else array
        self._row_bytes = batch.nbytes // len(batch)
        #: By the number of a key, and then one for the keys that are not here.
        self.is_matched = np.zeros(self._index.count + 1, bool)

    def find(self, keys: Column) -> Array:
        numbers = self._index.find(keys)
        if self._roles.keeps_held:
            self.is_matched[numbers] = True
        return numbers

    def joined(self, batch: Batch, numbers: Array, unmatched: Array | None) -> Iterator[Batch]:
        """In the order of the streamed pairs. Those that are flagged as `unmatched` get None."""
        most = max(2 * BATCH_BYTES // (self._row_bytes + batch.nbytes // len(batch) + 1), 1)
        for positions, rows in self._index.matches(numbers, unmatched, most):
            own = batch[positions] if isinstance(positions, slice) else batch.take(positions)
            yield self._roles.paired(own.keys, own.values, self._values_at(rows))

    def unmatched(self) -> Iterator[Batch]:
        rows = np.flatnonzero(~self.is_matched[self._index.numbers])
        if self._roles.keeps_held and len(rows):
            yield self._roles.paired(take(self._keys, rows), pa.nulls(len(rows)), take(self._values, rows))

    def _values_at(self, rows: Array) -> Column:
        return with_gaps(take(self._values, np.maximum(rows, 0)), rows < 0)


def joined_partition(
    held: Iterable[Batch], streamed: Callable[[], Iterable[Batch]], roles: Roles, matched_elsewhere: Column = None
) -> Iterator[Batch]:
    """If the held side is too large, the other streams past each block of it in turn. Keys are canonical."""
    blocks = coalesced(held, HELD_BYTES)
    if (block := next(blocks, None)) is None:
        yield from map(roles.streamed_alone, streamed() if roles.keeps_streamed else ())
    missed: dict[int, Array] = {}  # by streamed batch, as bits
    while block is not None:
        side, block = HeldSide(block, roles), next(blocks, None)
        for number, batch in enumerate(streamed()):
            numbers, unmatched = side.find(batch.keys), None
            if roles.keeps_streamed:
                unmatched = numbers < 0
                if number in missed:
                    unmatched &= np.unpackbits(missed.pop(number), count=len(batch)).view(bool)
                if block is not None:
                    missed[number], unmatched = np.packbits(unmatched), None
            yield from side.joined(batch, numbers, unmatched)
        if matched_elsewhere is not None:
            side.find(matched_elsewhere)
        yield from side.unmatched()
