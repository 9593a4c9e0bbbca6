"""A rank's running totals for a built-in fold over numbers, and their merging after the shuffle."""

import threading
from collections.abc import Iterable, Iterator
from itertools import count, pairwise

import numpy as np

from mapfold.mapreduce.accumulators import Accumulator, Kind, accumulator, kind_for
from mapfold.mapreduce.batch import BATCH_BYTES, Batch, Stream, coalesced, recut
from mapfold.mapreduce.combiner import BUCKETS, Combiner, merged
from mapfold.mapreduce.grouping import Grouped, grouped
from mapfold.mapreduce.partitioning import PairShuffle, Partitioner
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.threads import parallel


class RankTotals:
    """A combiner that outgrows its share of the budget is sent on early. Otherwise a rank sends each key once."""

    def __init__(self, fold: str, partitioner: Partitioner) -> None:
        self._fold, self._partitioner = fold, partitioner
        self._limit = 3 * working_bytes()
        #: By kind of value, kind of key and thread; with the number of keys that it had as each split began.
        self._combiners: dict[tuple[Kind, str, int], tuple[Combiner, dict[int, int]]] = {}
        self._shuffles: dict[Kind, PairShuffle] = {}
        self._sent = count()

    def add(self, split: int, batch: Batch) -> bool:
        """False if the values are not plain numbers."""
        if (kind := kind_for(self._fold, batch.values)) is None:
            return False
        batch = batch.checked()
        if self._fold == "count":
            batch = Batch(batch.keys, np.empty((len(batch), 0)))  # the values need not wait with the keys
        name = (
            kind,
            str(batch.keys.dtype if isinstance(batch.keys, np.ndarray) else batch.keys.type),
            threading.get_ident(),
        )
        if name not in self._combiners:
            self._combiners[name] = Combiner(accumulator(kind), batch, self._limit), {}
        combiner, marks = self._combiners[name]
        marks.setdefault(split, len(combiner.table or ()))
        combiner.add(batch)
        if combiner.is_full:
            self._send(kind, name[1], [self._combiners.pop(name)])
        return True

    def finish(self) -> list[Splits[Stream]]:
        """The totals, for each kind of value that any rank saw. Collective."""
        for kind, keys in {name[:2] for name in self._combiners}:
            self._send(kind, keys, [self._combiners.pop(n) for n in list(self._combiners) if n[:2] == (kind, keys)])
        return [self._totals(kind) for kind in sorted(world().union(set(self._shuffles)))]

    def _send(self, kind: Kind, keys: str, entries: list[tuple[Combiner, dict[int, int]]]) -> None:
        shuffle, how = self._shuffles.setdefault(kind, PairShuffle(self._partitioner)), accumulator(kind)
        tables = [(combiner.table.batch(), marks) for combiner, marks in entries if combiner.table is not None]

        def send(batches: Iterable[Batch], split: int = 0) -> None:
            for batch in filter(len, batches):
                shuffle.add((keys, split, next(self._sent)), batch)

        if keys == "object":  # of equal keys such as 1 and 1.0, the first in the input names the group
            for batch, marks in tables:
                for split, ends in zip(marks, pairwise([*marks.values(), len(batch)]), strict=True):
                    send([batch[slice(*ends)]], split)
        elif len(tables) == len(entries):
            send(merged(how, [batch for batch, _ in tables], []))
        else:
            for combiner, _ in entries:
                combiner.use_buckets()
            for numbers in spans(BUCKETS, BUCKETS // 8):
                buckets = parallel(
                    lambda n: merged(
                        how, [states for combiner, _ in entries for states in combiner.take_bucket(n)], []
                    ),
                    range(numbers.start, numbers.stop),
                )
                send(coalesced(states for bucket in buckets for states in bucket))

    def _totals(self, kind: Kind) -> Splits[Stream]:
        how = accumulator(kind)
        rows = max(1, BATCH_BYTES // how.empty(1).nbytes)

        def finished(stream: Stream) -> Stream:
            merged = recut(_merged_states(stream, how), rows)
            return Stream(
                batches=(Batch(batch.keys, how.finish(np.ascontiguousarray(batch.values))) for batch in merged)
            )

        return self._shuffles.setdefault(kind, PairShuffle(self._partitioner)).finish().then(finished)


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
