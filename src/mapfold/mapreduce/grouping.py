"""Turns a split's pairs into groups: keys in order, and each key's values in input order."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise, starmap
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch
from mapfold.mapreduce.columns.column import Column, Streamed, column_bytes, compacted, concatenate, take, to_objects
from mapfold.mapreduce.columns.copies import own_objects
from mapfold.mapreduce.columns.key_order import group_starts, sort_key_at
from mapfold.mapreduce.sorting import sort_batches
from mapfold.runtime.arrays import Array
from mapfold.runtime.memory.reservations import require, working_bytes
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import spans

_MOST_VALUES, _VALUES_AT_ONCE = 1 << 17, 1 << 12
_LIST_BYTES_PER_VALUE = 40


@dataclass(frozen=True)
class Grouped:
    """Several groups. Key i has values[offsets[i]:offsets[i + 1]]."""

    keys: Column
    offsets: Array
    values: Column

    def records(self) -> Iterator[tuple[Any, Sequence[Any]]]:
        """Objects are made a few thousand at a time, so that they stay in the cache."""
        cuts = np.searchsorted(self.offsets, np.arange(0, self.offsets[-1], _VALUES_AT_ONCE))
        return chain.from_iterable(starmap(self._records, pairwise([*np.unique(cuts).tolist(), len(self.keys)])))

    def _records(self, first: int, last: int) -> Iterator[tuple[Any, Sequence[Any]]]:
        values = to_objects(self.values[self.offsets[first] : self.offsets[last]])
        ends = (self.offsets[first : last + 1] - self.offsets[first]).tolist()
        return zip(to_objects(self.keys[first:last]), map(values.__getitem__, map(slice, ends, ends[1:])), strict=True)

    def whole(self) -> "Grouped":
        return self

    def owned(self) -> "Grouped":
        """For a user's function, which may change the values."""
        return replace(self, values=own_objects(self.values))


class SpilledValues(Streamed):
    """The values of a group that is too large for a list. They are read from scratch each time they are used."""

    def __init__(self, chunks: list[Stored[Column]], lengths: list[int]) -> None:
        self._chunks, self._starts = chunks, [0, *accumulate(lengths)]
        self._open: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return f"<{len(self):,} values>"

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(to_objects, self.columns()))

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[each] for each in position]
        chunk = bisect_right(self._starts, position) - 1
        if self._open[0] != chunk:
            self._open = (chunk, to_objects(own_objects(self._chunks[chunk].get())))
        return self._open[1][position - self._starts[chunk]]

    def __reduce__(self) -> tuple[Any, ...]:
        """A reducer may emit its values as they are."""
        return list, (list(self),)

    @property
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self._chunks)

    def columns(self, *, backwards: bool = False) -> Iterator[Column]:
        return (own_objects(chunk.get()) for chunk in (reversed(self._chunks) if backwards else self._chunks))


@dataclass(frozen=True)
class LargeGroup:
    """One group with more values than a batch holds."""

    keys: Column
    values: SpilledValues

    def records(self) -> Iterator[tuple[Any, Sequence[Any]]]:
        fits = self.values.nbytes + _LIST_BYTES_PER_VALUE * len(self.values) <= working_bytes()
        yield to_objects(self.keys)[0], list(self.values) if fits else self.values

    def owned(self) -> "LargeGroup":
        return self  # its values are copied as they are read

    def whole(self) -> Grouped:
        what = f"the group of the key {to_objects(self.keys)[0]!r}, which reduce_batches takes as one array,"
        require(what, each=2 * self.values.nbytes, remedy="reduce or fold, which stream a large group")
        return Grouped(self.keys, np.array([0, len(self.values)]), concatenate(list(self.values.columns())))


def grouped(batches: Iterable[Batch]) -> Iterator[Grouped | LargeGroup]:
    """Keys are canonical. Each Grouped is as many whole groups as a batch holds, so the budget moves no cut."""
    ordered, pair_bytes = sort_batches(batches)
    limit = int(min(max(BATCH_BYTES // max(pair_bytes, 1), 1), _MOST_VALUES))
    pending: list[Batch] = []
    while True:
        held = sum(map(len, pending))
        while held <= limit and (batch := next(ordered, None)) is not None:
            pending.append(batch)
            held += len(batch)
        if not held:
            return
        rest = Batch.join([batch for batch in pending if len(batch)])
        starts = group_starts(rest.keys[: limit + 1])
        if held > limit:
            starts = starts[:-1]  # the last group may go on
        if len(starts) > 1:
            yield Grouped(take(rest.keys, starts[:-1]), starts, rest.values[: starts[-1]])
            pending = [rest[starts[-1] :]]
        else:
            group, pending = _large_group(rest, ordered, limit)
            yield group


def _large_group(first: Batch, later: Iterator[Batch], limit: int) -> tuple[LargeGroup, list[Batch]]:
    """The group that `first` starts with, and what was read beyond it."""
    key, store = sort_key_at(first.keys)(0), Store()
    chunks, lengths, rest = [], [], []
    for batch in chain([first], later):
        end = bisect_right(range(len(batch)), key, key=sort_key_at(batch.keys))
        for span in spans(end, limit):
            values = compacted(batch.values[span])
            chunks.append(store.put(values, column_bytes(values)))
            lengths.append(len(values))
        if end < len(batch):
            rest = [batch[end:]]
            break
    return LargeGroup(compacted(first.keys[:1]), SpilledValues(chunks, lengths)), rest
