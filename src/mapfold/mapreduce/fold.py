"""Folds: each key's values become one, and are combined before the shuffle.

A built-in fold over numbers does not depend on order, so each rank keeps one running total per key and sends it once.
A user's function is only known to be associative: it runs within each split, and then over the splits in order.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import count
from typing import Any

from mapfold.mapreduce.batch import Record, Stream, checked_pair, coalesced
from mapfold.mapreduce.columns import object_bytes
from mapfold.mapreduce.grouping import grouped
from mapfold.mapreduce.keys import checked_key
from mapfold.mapreduce.object_folds import BUILT_IN, Combine
from mapfold.mapreduce.rank_totals import RankTotals
from mapfold.mapreduce.shuffle import Partitioner, Shuffle
from mapfold.mapreduce.steps import blame
from mapfold.runtime import ledger
from mapfold.runtime.memory import working_bytes
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.threads import thread_count

#: Runs a function on each split of the input, as tasks.
Visit = Callable[[Callable[[int, Stream], None]], Any]

_SPLIT_TOTALS_BYTES = 1 << 25
_IMMUTABLE = frozenset((int, float, bool, str, bytes, tuple, frozenset, type(None)))


def fold_built_in(visit: Visit, fold: str, partitioner: Partitioner) -> Splits[Stream]:
    """Collective."""
    totals = RankTotals(fold, partitioner)
    leftovers = Shuffle(partitioner)

    def combine(index: int, stream: Stream) -> None:
        others = (batch for batch in coalesced(stream.batches()) if not totals.add(index, batch))
        leftovers.add_split(index, Stream(records=_split_totals(Stream(batches=others).records(), BUILT_IN[fold])))

    visit(combine)
    with ledger.phase("collate"):
        parts = totals.finish()
        if world().any(leftovers.used) or not parts:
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
        with lock:
            if totals.has_outgrown():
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
            key, value = record if type(record) is tuple and len(record) == 2 else checked_pair(record)
            try:
                total = totals.get(key, absent)
            except TypeError:
                checked_key(key)
                raise
            if total is absent:
                if not totals:
                    self._room = self._limit // (100 + object_bytes(record))
                totals[key] = _own(value)
                if len(totals) > self._room:
                    return True
                continue
            try:
                totals[key] = combine(total, value)
            except Exception as error:
                blame(error, "folding", key, value)
                raise
        return False

    def has_outgrown(self) -> bool:
        """Totals such as sets grow with what is added to them."""
        return object_bytes(self._totals) > self._limit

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
                total = _own(next(rest)) if len(values) > 1 else next(rest)
                for value in rest:
                    try:
                        total = combine(total, value)
                    except Exception as error:
                        blame(error, "folding", key, value)
                        raise
                yield key, total

    return Stream(records=records())


def _own(first: Any) -> Any:
    """A total starts as a copy, so that a fold may add to it in place."""
    return first if type(first) in _IMMUTABLE else copy(first)
