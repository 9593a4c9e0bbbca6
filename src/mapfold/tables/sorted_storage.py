"""A table with keys of any kind. A partition is a column of keys in order and a column of values.

A barrier is a MapReduce step whose first input is the table itself: so updates are combined before they are sent, and
each key's value is folded with its updates in the order of the kernels, whichever ranks ran them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import Batch, Stream
from mapfold.mapreduce.columns.column import Column, is_objects, take, to_objects
from mapfold.mapreduce.columns.copies import own
from mapfold.mapreduce.columns.fields import as_column
from mapfold.mapreduce.columns.key_index import KeyIndex
from mapfold.mapreduce.columns.key_order import group_starts
from mapfold.mapreduce.columns.keys import canonical, checked_key
from mapfold.mapreduce.folds.fold import folded
from mapfold.mapreduce.folds.partition_check import two_partitions
from mapfold.mapreduce.partitioning import ByKey
from mapfold.mapreduce.plan import Plan, shuffled
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import is_users
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.tables.storage import Accumulate, Staged, Storage, Writes
from mapfold.tables.write_log import PUT, REMOVE, UPDATE, value_column

_COMPARED_KEYS = 64
_EMPTY = Batch(np.empty(0, np.int64), np.empty(0))


@dataclass
class _Part:
    batch: Batch

    @property
    def nbytes(self) -> int:
        return self.batch.nbytes

    @cached_property
    def rows(self) -> dict[Any, int]:
        return {key: row for row, key in enumerate(to_objects(self.batch.keys))}

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(canonical(self.batch.keys))

    @cached_property
    def values(self) -> list[Any]:
        return to_objects(self.batch.values)


class SortedStorage(Storage):
    def __init__(self, accumulate: Accumulate, partitions: int, partition_by: Callable[[Any], Any] | None) -> None:
        super().__init__(accumulate, partitions)
        self._by_key = ByKey(partitions, partition_by)

    def checked(self, keys: Any) -> Column:
        return canonical(as_column(keys, "the keys", copy=True))

    def partitions_of(self, keys: Column) -> Array:
        return self._by_key.numbers(keys)

    def find(self, partition: int, key: Any, absent: Any) -> Any:
        part = self.parts.get(partition)
        if part is None or (row := part.rows.get(checked_key(key))) is None:
            return absent
        return own(part.values[row])

    def find_many(self, partition: int, keys: Column) -> tuple[Array, Column]:
        part = self.parts.get(partition) or _Part(_EMPTY)
        held = part.batch.keys
        if len(held) and all(isinstance(k, np.ndarray) and k.dtype == np.int64 for k in (keys, held)):
            rows = np.minimum(np.searchsorted(held, keys), len(held) - 1)
            found = held[rows] == keys
        else:
            rows = part.index.find(keys) if len(held) else np.full(len(keys), -1)
            found = rows >= 0
        return found, take(part.batch.values, rows[found])

    def batch(self, partition: int) -> Batch:
        return self.parts[partition].batch if partition in self.parts else _EMPTY

    def fill(self, partition: int, batch: Batch) -> None:
        self.parts[partition] = _Part(batch)

    def stage(self, writes: Writes) -> Staged:
        return [(verb, self.hold(batch, batch.nbytes)) for verb, batch in writes]

    def commit(self, writes: Splits[Staged], owners: list[int]) -> None:
        verbs = world().union({verb for log in writes.mine() for verb, _ in log})
        by_key, function = replace(self._by_key, owners=owners), self._by_key.function
        contents = {p: self.batch(p) for p, owner in enumerate(owners) if owner == world().rank}

        def pairs(verb: str) -> Splits[Stream]:
            return writes.then(lambda log: Stream(batches=(held.get() for logged, held in log if logged == verb)))

        if PUT in verbs:
            latest = writes.then(lambda log: Stream(batches=_latest(held.get() for verb, held in log if verb == PUT)))
            puts = shuffled(Plan(latest, "update"), by_key, function)
            contents = Plan(puts, "update").run(lambda p, stream: _joined(_latest([contents[p], *stream.batches()])))
        if REMOVE in verbs:
            flags = writes.then(
                lambda log: Stream(batches=_latest(_flags(*entry) for entry in log if entry[0] != UPDATE))
            )
            removals = shuffled(Plan(flags, "update"), by_key, function)
            contents = Plan(removals, "update").run(lambda p, stream: _without(contents[p], _latest(stream.batches())))
        if UPDATE in verbs:
            stored = Splits(owners, lambda partition: Stream(batches=[contents[partition]]))
            totals = folded(Plan(Splits.chain([stored, pairs(UPDATE)]), "update"), self.accumulate, by_key, function)
            contents = replace(totals, phase="update").run(lambda _, s: _joined(list(s.batches())), saved=False)
        if is_users(function) and world().size > 1:
            self._compare_partitions(contents)
        self.parts = {partition: _Part(batch) for partition, batch in contents.items() if len(batch)}

    def _compare_partitions(self, contents: dict[int, Batch]) -> None:
        """The next rank must find the same partitions for a sample of this one's keys. Collective."""
        ranks, filled = world(), [(partition, batch) for partition, batch in contents.items() if len(batch)]
        step = -(-sum(len(batch) for _, batch in filled) // _COMPARED_KEYS)
        sample = {partition: take(batch.keys, np.arange(0, len(batch), step)) for partition, batch in filled}
        for theirs in [sample, *ranks.exchange({(ranks.rank + 1) % ranks.size: sample}).values()]:
            for partition, keys in theirs.items():
                if len(odd := np.flatnonzero(self.partitions_of(keys) != partition)):
                    raise two_partitions(to_objects(keys)[odd[0]])
        ranks.barrier("the end of a table's barrier")  # if any rank failed, none changes the table


def _latest(batches: Iterable[Batch]) -> list[Batch]:
    """Each key's last pair, in key order: one batch, or none."""
    if not (filled := list(filter(len, batches))):
        return []
    ordered = Batch.join(filled).sorted()
    starts = group_starts(ordered.keys)
    return [
        ordered
        if len(starts) > len(ordered)
        else Batch(take(ordered.keys, starts[:-1]), take(ordered.values, starts[1:] - 1))
    ]


def _joined(batches: list[Batch]) -> Batch:
    if not batches:
        return _EMPTY
    whole = Batch.join(batches).compacted()
    return Batch(whole.keys, value_column(whole.values.tolist())) if is_objects(whole.values) else whole


def _flags(verb: str, held: Stored[Batch]) -> Batch:
    return Batch(keys := held.get().keys, np.full(len(keys), verb == REMOVE))


def _without(contents: Batch, flags: list[Batch]) -> Batch:
    """Less the keys whose last write was a removal."""
    if not len(contents):
        return contents
    gone = [batch.take(np.flatnonzero(batch.values)) for batch in flags]
    (rows,) = _latest(
        [Batch(contents.keys, np.arange(len(contents))), *(Batch(b.keys, np.full(len(b), -1)) for b in gone)]
    )
    return contents.take(rows.values[rows.values >= 0])
