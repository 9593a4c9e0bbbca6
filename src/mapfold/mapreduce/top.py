"""The pairs with the largest values. Once a rank has enough, only those that reach its least are looked at further."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import Column, from_arrow, is_numbers
from mapfold.mapreduce.columns.structs import is_tuples
from mapfold.mapreduce.plan import Plan
from mapfold.mapreduce.value_order import SortKey, checked_numbers, refuse_nan, value_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.store import Store
from mapfold.runtime.splits import spans

_WAVE_BYTES = 1 << 24


def largest(plan: Plan[Stream], count: int, compared: Callable[[Batch], Column], by: SortKey) -> Batch | None:
    """By compared(batch), or by(each of those). Ties go to the earlier key. Every rank gets them. Collective."""
    bars: dict[Any, Any] = {}  # by type, a number that `count` pairs are known to reach

    def candidates(batch: Batch) -> Batch:
        # What is refused must not depend on the bar, which follows the order in which the splits happen to run.
        refuse_nan(leading := compared(batch := batch.checked()))
        leading = _least_for_none(leading.flatten()[0]) if is_tuples(leading) else leading
        if by is not None or not is_numbers(leading):
            return batch
        if (bar := bars.get(leading.dtype)) is not None:
            rows = np.flatnonzero(~(leading < bar))  # with any NaN, to be refused
            batch, leading = batch.take(rows), leading[rows]
        if len(batch) >= count:
            bars[leading.dtype] = bar = np.partition(checked_numbers(leading), len(batch) - count)[len(batch) - count]
            batch = batch.take(np.flatnonzero(leading >= bar))
        return batch

    def best_of(batches: Iterable[Batch]) -> list[Batch]:
        best: list[Batch] = []
        for batch in filter(len, map(candidates, batches)):
            ordered = Batch.join([*best, batch]).sorted()
            best = [ordered.take(value_order(compared(ordered), by, reverse=True)[:count])]
        return best

    def of_split(_: int, stream: Stream) -> list[Any]:
        passed = coalesced(filter(len, map(candidates, coalesced(stream.batches()))))
        first = list(islice(passed, 2))
        is_few = len(first) < 2 and sum(map(len, first)) <= count
        kept = first if is_few else best_of(chain(first, passed))
        return [store.put(batch.compacted()) for batch in kept]

    def in_split_order(parts: dict[int, list[Batch]]) -> Iterator[Batch]:
        return (batch for index in sorted(parts) for batch in parts[index])

    store = Store()
    mine = plan.run(of_split, by)
    best: list[Batch] = []
    split_bytes = world().allreduce(max((held.nbytes for own in mine.values() for held in own), default=1), max)
    for span in spans(len(plan.splits), max(_WAVE_BYTES // max(split_bytes, 1), world().size)):  # `count` may be large
        wave = {
            index: [held.get() for held in mine.pop(index)] for index in range(span.start, span.stop) if index in mine
        }
        arrived = {index: part for parts in world().gather(wave) for index, part in parts.items()}
        best = best_of([*best, *coalesced(in_split_order(arrived))])
    return next(iter(world().broadcast(best)), None)


def _least_for_none(column: pa.Array) -> Column:
    if column.null_count and column.type in (pa.int64(), pa.float64()):
        column = column.fill_null(-np.inf if column.type == pa.float64() else np.iinfo(np.int64).min)
    return from_arrow(column)
