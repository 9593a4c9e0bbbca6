"""Orders pairs by their values: within each group, or to find the largest of all."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from mapfold.mapreduce.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns import Column, column_bytes, from_objects, is_numbers, take, to_objects
from mapfold.mapreduce.grouping import Grouped, LargeGroup, SpilledValues
from mapfold.mapreduce.plan import Plan
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory import working_bytes
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import spans
from mapfold.runtime.store import Store

Rank = Callable[[Any], Any] | None

_MOST_RUNS = 32
_OBJECT_BYTES = 100


def with_sorted_values(groups: Grouped | LargeGroup, by: Rank, reverse: bool) -> Grouped | LargeGroup:
    """Stable, as Python's sort is."""
    if isinstance(groups, LargeGroup):
        return LargeGroup(groups.keys, _sorted_stream(groups.values, by, reverse))
    if by is None and is_numbers(groups.values):
        order = _order(groups.values, None, reverse)
        order = order[np.argsort(np.repeat(np.arange(len(groups.keys)), np.diff(groups.offsets))[order], kind="stable")]
    else:
        ranks = _ranks(groups.values, by)
        within = (
            sorted(range(*ends), key=ranks.__getitem__, reverse=reverse) for ends in pairwise(groups.offsets.tolist())
        )
        order = np.fromiter(chain.from_iterable(within), np.int64, len(ranks))
    return Grouped(groups.keys, groups.offsets, take(groups.values, order))


def _sorted_stream(values: SpilledValues, by: Rank, reverse: bool) -> SpilledValues:
    """Sorted runs that fit in memory, merged a few at a time."""
    run_length = max(2, working_bytes() // (_OBJECT_BYTES + values.nbytes // len(values)))
    chunk = max(1, run_length // _MOST_RUNS)

    sample = next(values.columns())

    def as_before(items: list[Any]) -> Column:
        return np.array(items, sample.dtype) if is_numbers(sample) else from_objects(items)

    def stored(ordered: Iterable[Any], store: Store) -> SpilledValues:
        rest = iter(ordered)
        held = [
            (store.put(c, column_bytes(c)), len(c)) for c in map(as_before, iter(lambda: list(islice(rest, chunk)), []))
        ]
        return SpilledValues([column for column, _ in held], [length for _, length in held])

    store, runs, rest = Store(), [], iter(values)
    while run := list(islice(rest, run_length)):
        column = from_objects(run)
        runs.append(stored(map(run.__getitem__, _order(column, by, reverse).tolist()), store))
    while len(runs) > 1:
        store = Store()
        runs = [stored(heapq.merge(*runs[s], key=by, reverse=reverse), store) for s in spans(len(runs), _MOST_RUNS)]
    return runs[0]


def largest(plan: Plan[Stream], count: int, by: Rank) -> Batch | None:
    """The pairs with the largest values, ties to the earlier key, on every rank. Collective."""

    def best_of(batches: Iterable[Batch]) -> list[Batch]:
        best: list[Batch] = []
        for batch in batches:
            if by is None and is_numbers(batch.values) and len(batch) > count:
                bar = np.partition(_checked(batch.values), len(batch) - count)[len(batch) - count]
                batch = batch.take(np.flatnonzero(batch.values >= bar))
            ordered = Batch.join([*best, batch.checked()]).sorted()
            best = [ordered.take(_order(ordered.values, by, True)[:count])]
        return best

    def in_split_order(parts: dict[int, list[Batch]]) -> Iterator[Batch]:
        return (batch for index in sorted(parts) for batch in parts[index])

    store = Store()
    mine = plan.run(lambda _, stream: [store.put(b, b.nbytes) for b in best_of(coalesced(stream.batches()))], by)
    best: list[Batch] = []
    for span in spans(len(plan.splits), 4 * world().size):  # a few at a time, since `count` may be large
        wave = {
            index: [held.get() for held in mine.pop(index)] for index in range(span.start, span.stop) if index in mine
        }
        arrived = {index: part for parts in world().gather(wave) for index, part in parts.items()}
        best = best_of([*best, *coalesced(in_split_order(arrived))])
    return next(iter(world().broadcast(best)), None)


def _order(values: Column, by: Rank, reverse: bool) -> Array:
    if by is None and is_numbers(values):
        order = np.argsort(_checked(values[::-1] if reverse else values), kind="stable")
        return len(values) - 1 - order[::-1] if reverse else order
    ranks = _ranks(values, by)
    return np.array(sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse), np.int64)


def _ranks(values: Column, by: Rank) -> list[Any]:
    ranks = to_objects(values) if by is None else list(map(by, to_objects(values)))
    _checked(np.array([rank for rank in ranks if rank is None or isinstance(rank, float)], float))
    return ranks


def _checked(numbers: Array) -> Array:
    if np.isnan(numbers).any():
        raise InputError("a value is None or NaN, which has no place in an order; filter those pairs out first")
    return numbers
