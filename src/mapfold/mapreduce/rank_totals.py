"""A rank's running totals for a built-in fold over numbers, and their merging after the shuffle."""

import threading
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from mapfold.mapreduce.accumulators import Accumulator, Kind, accumulator, kind_for
from mapfold.mapreduce.batch import BATCH_BYTES, Batch, Stream, recut
from mapfold.mapreduce.columns import Column, is_objects, kind_of
from mapfold.mapreduce.grouping import Grouped, grouped
from mapfold.mapreduce.numbering import numbering_for
from mapfold.mapreduce.shuffle import Partitioner, Shuffle
from mapfold.runtime.arrays import grown
from mapfold.runtime.memory import working_bytes
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits, spans

_ROWS_AT_ONCE = 1 << 15


class _Table:
    """One thread's states, for one kind of key and one kind of value."""

    def __init__(self, keys: Column, how: Accumulator) -> None:
        self.numbering, self.how, self.states = numbering_for(keys), how, how.empty(0)
        #: For each split, the first key number that it could have brought.
        self.marks: dict[int, int] = {}

    def absorb(self, batch: Batch, step: Callable[..., None]) -> None:
        for span in spans(len(batch), _ROWS_AT_ONCE):
            numbers = self.numbering.number(batch.keys[span])
            self.states = grown(self.states, self.numbering.count, self.how.start)
            step(self.states, numbers, batch.values[span])

    @property
    def nbytes(self) -> int:
        return self.numbering.nbytes + self.states.nbytes

    def batch(self) -> Batch:
        return Batch(self.numbering.keys(), self.states[: self.numbering.count])


class RankTotals:
    """A rank's states for a built-in fold. A table that outgrows its share of the budget is sent on early."""

    def __init__(self, fold: str, partitioner: Partitioner) -> None:
        self._fold, self._partitioner = fold, partitioner
        self._limit = 2 * working_bytes()
        self._tables: dict[tuple[Kind, str, int], _Table] = {}
        self._shuffles: dict[Kind, Shuffle] = {}
        self._sent = count()

    def add(self, split: int, batch: Batch) -> bool:
        """False if the values are not plain numbers."""
        if (kind := kind_for(self._fold, batch.values)) is None:
            return False
        batch = batch.checked()
        name = (kind, kind_of(batch.keys), threading.get_ident())
        if (table := self._tables.get(name)) is None:
            table = self._tables[name] = _Table(batch.keys, accumulator(kind))
        table.marks.setdefault(split, table.numbering.count)
        table.absorb(batch, table.how.add)
        if table.nbytes > self._limit:
            self._send(kind, self._tables.pop(name))
        return True

    def finish(self) -> list[Splits[Stream]]:
        """The totals, for each kind of value that any rank saw. Collective."""
        firsts: dict[tuple[Kind, str], _Table] = {}
        while self._tables:
            (kind, keys, _), table = self._tables.popitem()
            if keys == "object":
                self._send(kind, table)
            elif (first := firsts.setdefault((kind, keys), table)) is not table:
                first.absorb(table.batch(), first.how.merge)
        while firsts:
            (kind, _), table = firsts.popitem()
            self._send(kind, table)
        kinds = sorted(world().union(set(self._shuffles)))
        return [self._totals(kind) for kind in kinds]

    def _send(self, kind: Kind, table: _Table) -> None:
        """Of equal keys such as 1 and 1.0 the first names the group, so objects are placed by their first split."""
        shuffle = self._shuffles.setdefault(kind, Shuffle(self._partitioner))
        batch = table.batch()
        marks = table.marks if is_objects(batch.keys) else {0: 0}
        for (split, start), stop in zip(marks.items(), [*list(marks.values())[1:], len(batch)], strict=True):
            if start < stop:
                shuffle.add((kind_of(batch.keys), split, next(self._sent)), batch[start:stop])

    def _totals(self, kind: Kind) -> Splits[Stream]:
        how = accumulator(kind)
        rows = max(1, BATCH_BYTES // how.empty(1).nbytes)

        def finished(stream: Stream) -> Stream:
            merged = recut(_merged_states(stream, how), rows)
            return Stream(
                batches=(Batch(batch.keys, how.finish(np.ascontiguousarray(batch.values))) for batch in merged)
            )

        return self._shuffles.setdefault(kind, Shuffle(self._partitioner)).finish().then(finished)


def _merged_states(stream: Stream, how: Accumulator) -> Iterator[Batch]:
    for groups in grouped(stream.batches()):
        if isinstance(groups, Grouped) and len(groups.keys) == len(groups.values):
            yield Batch(groups.keys, groups.values)
            continue
        states = how.empty(len(groups.keys))
        if isinstance(groups, Grouped):
            how.merge(states, np.repeat(np.arange(len(states)), np.diff(groups.offsets)), groups.values)
        else:
            for column in groups.values.columns():
                how.merge(states, np.zeros(len(column), np.int64), column)
        yield Batch(groups.keys, states)
