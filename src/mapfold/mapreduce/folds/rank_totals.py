"""A rank's running totals for a built-in fold over numbers, and their merging after the shuffle."""

import threading
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch, Stream, coalesced, recut
from mapfold.mapreduce.columns.numbering import like
from mapfold.mapreduce.folds.accumulators import ONCE, Folding, Kind, Once, accumulator
from mapfold.mapreduce.folds.combiner import BUCKETS, Combiner, folded_whole, merged
from mapfold.mapreduce.folds.slots import Slots
from mapfold.mapreduce.grouping import Grouped, grouped
from mapfold.mapreduce.partitioning import PairShuffle, Partitioner
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.threads import parallel

_LEAST_ROW_BYTES = 16
_OBJECTS = (np.dtype(object), ())


@dataclass(frozen=True)
class Totals:
    """States that have been shuffled, by partition."""

    states: Splits[Stream]
    how: Folding
    are_merged: bool = False  # whether each key is known to have only one

    def in_key_order(self) -> Splits[Stream]:
        rows = max(1, BATCH_BYTES // max(self.how.empty(1).nbytes, _LEAST_ROW_BYTES))
        return self.states.then(lambda stream: self._finished(recut(self._by_sorting(stream.batches()), rows)))

    def in_any_order(self) -> Splits[Stream]:
        """Quicker, but the order and the cuts follow the ranks and the budget."""
        if self.are_merged:
            return self.states.then(lambda stream: self._finished(stream.batches()))
        return self.states.then(lambda stream: self._finished(self._by_hashing(stream.batches())))

    def _finished(self, states: Iterable[Batch]) -> Stream:
        return Stream(batches=(Batch(own.keys, self.how.finish(np.ascontiguousarray(own.values))) for own in states))

    def _by_hashing(self, batches: Iterator[Batch]) -> Iterable[Batch]:
        held, room = [], working_bytes()
        for batch in batches:
            held.append(batch)
            if (room := room - batch.nbytes) < 0:
                return self._by_sorting(chain(held, batches))
        return folded_whole(self.how, held, [])

    def _by_sorting(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for groups in grouped(batches):
            if isinstance(groups, Grouped) and len(groups.keys) == len(groups.values):
                yield Batch(groups.keys, groups.values)
                continue
            states = self.how.empty(len(groups.keys))
            if isinstance(groups, Grouped):
                self.how.merge(states, np.repeat(np.arange(len(states)), np.diff(groups.offsets)), groups.values)
            else:
                for column in groups.values.columns():
                    self.how.merge(states, np.zeros(len(column), np.int64), column)
            yield Batch(groups.keys, states)


class RankTotals:
    """A combiner that outgrows its share of the budget is sent on early. Otherwise a rank sends each key once."""

    def __init__(self, partitioner: Partitioner, shares: int = 1) -> None:
        """`shares` is the number of these that are filled at once."""
        self._partitioner = partitioner
        self._limit = 3 * working_bytes() // shares
        #: By kind of value, kind of key and thread; with the number of keys that it had as each split began.
        self._combiners: dict[tuple[Kind | Slots, Hashable, int], tuple[Combiner, dict[int, int]]] = {}
        self._shuffles: dict[Kind | Slots, PairShuffle] = {}
        self._sent, self._sendings = count(), count()

    def add(self, split: int, kind: Kind | Slots, batch: Batch) -> None:
        """Keys are canonical."""
        if not len(batch):
            return
        name = (kind, like(batch.keys), threading.get_ident())
        if name not in self._combiners:
            self._combiners[name] = Combiner(_folding(kind), batch, self._limit), {}
        combiner, marks = self._combiners[name]
        marks.setdefault(split, len(combiner.table or ()))
        combiner.add(batch)
        if combiner.is_full:
            self._send(kind, name[1], [self._combiners.pop(name)])

    def finish(self, *expected: Kind | Slots) -> dict[Kind | Slots, Totals]:
        """For these kinds of value, and each that any rank saw. Collective."""
        for kind, keys in {name[:2] for name in self._combiners}:
            self._send(kind, keys, [self._combiners.pop(n) for n in list(self._combiners) if n[:2] == (kind, keys)])
        reports = world().allgather((list(self._shuffles), next(self._sendings)))
        kinds = sorted({*expected, *(kind for own, _ in reports for kind in own)}, key=str)
        are_merged = sum(sendings for _, sendings in reports) <= 1
        return {kind: Totals(self._shuffle(kind).finish(), _folding(kind), are_merged) for kind in kinds}

    def _shuffle(self, kind: Kind | Slots) -> PairShuffle:
        return self._shuffles.get(kind) or self._shuffles.setdefault(kind, PairShuffle(self._partitioner))

    def _send(self, kind: Kind | Slots, keys: Any, entries: list[tuple[Combiner, dict[int, int]]]) -> None:
        shuffle, how = self._shuffle(kind), _folding(kind)
        tables = [(combiner.table.batch(), marks) for combiner, marks in entries if combiner.table is not None]
        next(self._sendings)

        def send(batches: Iterable[Batch], split: int = 0) -> None:
            for batch in filter(len, batches):
                shuffle.add((_name_of(keys[0]), split, next(self._sent)), batch)

        if isinstance(keys[0], tuple) and keys[0] == _OBJECTS:
            next(self._sendings)  # since the threads' tables are not merged
            for batch, marks in tables:  # of equal keys such as 1 and 1.0, the first in the input names the group
                for split, ends in zip(marks, pairwise([*marks.values(), len(batch)]), strict=True):
                    send([batch[slice(*ends)]], split)
        elif len(tables) == len(entries):
            send(merged(how, [batch for batch, _ in tables]))
        else:
            for combiner, _ in entries:
                combiner.use_buckets()
            for numbers in spans(BUCKETS, BUCKETS // 8):
                buckets = parallel(
                    lambda n: merged(how, [states for combiner, _ in entries for states in combiner.take_bucket(n)]),
                    range(numbers.start, numbers.stop),
                )
                send(coalesced((states for bucket in buckets for states in bucket), 4 * BATCH_BYTES))


def _folding(kind: Kind | Slots) -> Folding:
    return kind if isinstance(kind, Slots) else Once() if kind == ONCE else accumulator(kind)


def _name_of(keys: Hashable) -> str:
    return str(keys[0] if isinstance(keys, tuple) else keys)
