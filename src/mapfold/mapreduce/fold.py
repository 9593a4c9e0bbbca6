"""Folds: each key's values become one, and are combined before the shuffle.

A built-in fold over numbers does not depend on order, so each rank keeps one running total per key and sends it once.
A user's function is only known to be associative: it runs within each split, and then over the splits in order.
"""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from mapfold.mapreduce.accumulators import Accumulator, Kind, accumulator, kind_for
from mapfold.mapreduce.batch import BATCH_BYTES, Batch, Record, Stream, not_a_pair, recut
from mapfold.mapreduce.columns import Column, is_objects, kind_of, object_bytes
from mapfold.mapreduce.grouping import Grouped, grouped
from mapfold.mapreduce.keys import checked_key
from mapfold.mapreduce.numbering import numbering_for
from mapfold.mapreduce.shuffle import Partitioner, Shuffle
from mapfold.mapreduce.steps import blame
from mapfold.runtime import ledger
from mapfold.runtime.arrays import grown
from mapfold.runtime.memory import working_bytes
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.threads import thread_count

Combine = Callable[[Any, Any], Any]
#: Runs a function on each split of the input, as tasks.
Visit = Callable[[Callable[[int, Stream], None]], Any]

_SPLIT_TOTALS_BYTES = 1 << 25
_ROWS_AT_ONCE = 1 << 15


def _extreme(of_arrays: Combine, of_objects: Combine) -> Combine:
    def combine(left: Any, right: Any) -> Any:
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            return of_arrays(left, right)
        return right if right != right else of_objects(left, right)  # NaN wins, as it does in arrays

    return combine


def _add(left: Any, right: Any) -> Any:
    """NumPy's integers would wrap."""
    if isinstance(left, np.ndarray | np.generic) and np.result_type(left, np.asarray(right)).kind in "biu":
        exact = np.asarray(left).astype(object) + np.asarray(right).astype(object)
        fits = isinstance(exact, np.ndarray) and all(-(2**63) <= total < 2**63 for total in exact.flat)
        return exact.astype(np.int64) if fits else exact
    return left + (right.item() if isinstance(right, np.integer | np.bool_) else right)


#: What each built-in fold does with values that are not plain numbers.
BUILT_IN: dict[str, Combine] = {
    "sum": _add,
    "min": _extreme(np.minimum, min),
    "max": _extreme(np.maximum, max),
    "count": operator.add,
}


def fold_built_in(visit: Visit, fold: str, partitioner: Partitioner) -> Splits[Stream]:
    """Collective."""
    totals = _RankTotals(fold, partitioner)
    leftovers = Shuffle(partitioner)

    def combine(index: int, stream: Stream) -> None:
        others = (batch for batch in stream.batches() if not totals.add(index, batch))
        leftovers.add_split(index, Stream(records=_split_totals(Stream(batches=others).records(), BUILT_IN[fold])))

    visit(combine)
    with ledger.phase("collate"):
        parts = totals.finish()
        if world().allreduce(leftovers.used, max) or not parts:
            parts.append(leftovers.finish())
        elif len(parts) == 1:
            return parts[0]
    # One key may have a total of each type of value.
    mixed = Splits(parts[0].owners, lambda p: Stream(batches=(b for part in parts for b in part.load(p).batches())))
    return mixed.then(lambda stream: _fold_groups(stream, BUILT_IN[fold]))


def fold_in_order(visit: Visit, combine: Combine, partitioner: Partitioner) -> Splits[Stream]:
    """Collective."""
    shuffle = Shuffle(partitioner)
    visit(lambda index, stream: shuffle.add_split(index, Stream(records=_split_totals(stream.records(), combine))))
    return shuffle.finish().then(lambda stream: _fold_groups(stream, combine))


def fold_in_any_order(visit: Visit, combine: Combine, partitioner: Partitioner) -> Splits[Stream]:
    """Collective. A rank's threads share one total per key."""
    shuffle, lock, numbers = Shuffle(partitioner), threading.Lock(), count()
    totals = _Totals(combine, working_bytes() * thread_count())

    def send() -> None:
        shuffle.add_split(next(numbers), Stream(records=totals.drain()))

    def add(_: int, stream: Stream) -> None:
        for record in stream.records():
            with lock:
                if totals.fill(iter([record])):
                    send()

    visit(add)
    send()
    return shuffle.finish().then(lambda stream: _fold_groups(stream, combine))


class _Totals:
    """Running totals in a dict, with room for about `limit` bytes, going by the first pair."""

    def __init__(self, combine: Combine, limit: int) -> None:
        self._combine, self._limit = combine, limit
        self._totals: dict[Any, Any] = {}
        self._room = 0

    def fill(self, records: Iterator[Record]) -> bool:
        """Takes records until they end, or until it is full, which it then says."""
        totals, combine, absent = self._totals, self._combine, object()
        for record in records:
            if not isinstance(record, tuple | list) or len(record) != 2:
                raise not_a_pair(record)
            key, value = record
            try:
                total = totals.get(key, absent)
            except TypeError:
                checked_key(key)
                raise
            if total is absent:
                if not totals:
                    self._room = self._limit // (100 + object_bytes(record))
                totals[key] = value
                if len(totals) > self._room:
                    return True
                continue
            try:
                totals[key] = combine(total, value)
            except Exception as error:
                blame(error, "folding", key, value)
                raise
        return False

    def drain(self) -> Iterable[Record]:
        totals, self._totals = self._totals, {}
        return totals.items()


def _split_totals(records: Iterator[Record], combine: Combine) -> Iterator[Record]:
    """The limit is fixed, since where it cuts decides how a float sum rounds."""
    totals = _Totals(combine, _SPLIT_TOTALS_BYTES)
    while totals.fill(records):
        yield from totals.drain()
    yield from totals.drain()


def _fold_groups(stream: Stream, combine: Combine) -> Stream:
    def records() -> Iterator[Record]:
        for groups in grouped(batch.checked() for batch in stream.batches()):
            for key, values in groups.records():
                rest = iter(values)
                total = next(rest)
                for value in rest:
                    try:
                        total = combine(total, value)
                    except Exception as error:
                        blame(error, "folding", key, value)
                        raise
                yield key, total

    return Stream(records=records())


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


class _RankTotals:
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
