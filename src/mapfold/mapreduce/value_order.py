"""Orders pairs by their values: within each group, or to find the largest of all."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from mapfold.mapreduce.batch import Batch, Stream, coalesced, recut
from mapfold.mapreduce.columns import (
    Column,
    column_bytes,
    compacted,
    from_objects,
    is_numbers,
    is_objects,
    take,
    to_objects,
)
from mapfold.mapreduce.grouping import Grouped, LargeGroup, SpilledValues
from mapfold.mapreduce.keys import canonical
from mapfold.mapreduce.plan import Plan
from mapfold.mapreduce.sorting import sort_batches
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.store import Store
from mapfold.runtime.splits import spans

SortKey = Callable[[Any], Any] | None

_LOT = 1 << 12


def with_sorted_values(groups: Grouped | LargeGroup, by: SortKey, reverse: bool) -> Grouped | LargeGroup:
    """Stable, as Python's sort is."""
    if isinstance(groups, LargeGroup):
        return LargeGroup(groups.keys, _sorted_stream(groups.values, by, reverse))
    if by is None and is_numbers(groups.values):
        order = _order(groups.values, None, reverse)
        order = order[np.argsort(np.repeat(np.arange(len(groups.keys)), np.diff(groups.offsets))[order], kind="stable")]
    else:
        keys = _sort_keys(groups.values, by)
        within = (
            sorted(range(*ends), key=keys.__getitem__, reverse=reverse) for ends in pairwise(groups.offsets.tolist())
        )
        order = np.fromiter(chain.from_iterable(within), np.int64, len(keys))
    return Grouped(groups.keys, groups.offsets, take(groups.values, order))


def _sorted_stream(values: SpilledValues, by: SortKey, reverse: bool) -> SpilledValues:
    """Sorts pairs of (sort key, value). A stable falling order is the rising order of the reversed values, reversed."""

    def keyed(column: Column) -> Batch:
        keys = _checked(column) if by is None and is_numbers(column) else from_objects(_sort_keys(column, by))
        return Batch(keys if is_objects(keys) else canonical(keys), column)

    def turned(column: Column) -> Column:
        return take(column, np.arange(len(column))[::-1]) if reverse else compacted(column)

    whole = map(turned, values.columns(backwards=reverse))
    columns = (column[span] for column in whole for span in spans(len(column), _LOT))
    store, chunks, lengths = Store(), [], []
    for batch in recut(sort_batches(map(keyed, columns), keyed)[0], _LOT):
        chunks.append(store.put(column := turned(batch.values), column_bytes(column)))
        lengths.append(len(column))
    return SpilledValues(chunks[::-1], lengths[::-1]) if reverse else SpilledValues(chunks, lengths)


def largest(plan: Plan[Stream], count: int, by: SortKey) -> Batch | None:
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
    mine = plan.run(lambda _, stream: [store.put(b) for b in best_of(coalesced(stream.batches()))], by)
    best: list[Batch] = []
    for span in spans(len(plan.splits), 4 * world().size):  # a few at a time, since `count` may be large
        wave = {
            index: [held.get() for held in mine.pop(index)] for index in range(span.start, span.stop) if index in mine
        }
        arrived = {index: part for parts in world().gather(wave) for index, part in parts.items()}
        best = best_of([*best, *coalesced(in_split_order(arrived))])
    return next(iter(world().broadcast(best)), None)


def _order(values: Column, by: SortKey, reverse: bool) -> Array:
    if by is None and is_numbers(values):
        order = np.argsort(_checked(values[::-1] if reverse else values), kind="stable")
        return len(values) - 1 - order[::-1] if reverse else order
    keys = _sort_keys(values, by)
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), np.int64)


def _sort_keys(values: Column, by: SortKey) -> list[Any]:
    keys = to_objects(values) if by is None else list(map(by, to_objects(values)))
    _checked(np.array([key for key in keys if key is None or isinstance(key, float)], float))
    return keys


def _checked(numbers: Array) -> Array:
    if np.isnan(numbers).any():
        raise InputError("a value is None or NaN, which has no place in an order; filter those pairs out first")
    return numbers
