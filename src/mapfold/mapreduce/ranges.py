"""A global sort, by ranges of keys. The bounds come from an even sample, and so from the input alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from mapfold.jit.integer_order import count_not_above
from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch, Stream, recut
from mapfold.mapreduce.columns.column import Column, concatenate, stacked, storage_kind, take, unzipped, zipped
from mapfold.mapreduce.columns.key_order import group_starts, key_order, ordered_words
from mapfold.mapreduce.columns.keys import canonical
from mapfold.mapreduce.partitioning import cut_at, default_partitions
from mapfold.mapreduce.plan import Kept, Plan, kept, shuffled
from mapfold.mapreduce.sorting import sort_batches
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.memory.store import Store
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_SAMPLES_PER_PARTITION, _MOST_SORTED_WHOLE = 32, 1 << 22


def in_key_order(plan: Plan[Stream], *, reverse: bool = False) -> Plan[Stream]:
    """Stable. Collective."""
    splits = sorted_ranges(kept(plan), reverse=reverse)
    return Plan(splits, "sort", checked=True, origin=plan.following("sort", reverse), is_sorted=True)


def sorted_ranges(held: Kept, *, reverse: bool = False) -> Splits[Stream]:
    """A falling order is the rising order of the reversed pairs, reversed. Collective."""
    plan, bounds = Plan(_reversed(held.splits) if reverse else held.splits, "sort"), _even_ranges(held)
    is_small = world().size == 1 and 0 < held.nbytes <= min(_MOST_SORTED_WHOLE, working_bytes())
    ranges = (_sorted_whole(plan, bounds) if is_small else None) or shuffled(plan, bounds).then(_sorted)
    return _reversed(ranges) if reverse else ranges


def _sorted_whole(plan: Plan[Stream], bounds: "_ByRange") -> Splits[Stream] | None:
    """The same ranges, without a part for each split and range. None if joining the batches would change a type."""
    parts = plan.run(lambda _, stream: list(map(Batch.checked, stream.batches())))
    batches = [batch for part in parts.values() for batch in part]
    if len({(storage_kind(batch.keys), storage_kind(batch.values)) for batch in batches}) != 1:
        return None
    whole, ends = Batch.join(batches).sorted(), [0, sum(map(len, batches))]
    if bounds.count > 1:
        ends = np.searchsorted(bounds.numbers(whole.keys), np.arange(bounds.count + 1)).tolist()
    return Splits([0] * bounds.count, lambda number: Stream(batches=[whole[ends[number] : ends[number + 1]]]))


def in_order_of(plan: Plan[Stream], order: Callable[[Batch], Column], function: Any, *, reverse: bool) -> Plan[Stream]:
    """order(batch) gives what to sort by, and calls the user's `function` if there is one. Collective."""

    def keyed(stream: Stream) -> Stream:
        return Stream(batches=(Batch(order(own), zipped([own.keys, own.values])) for own in stream.batches()))

    def unkeyed(stream: Stream) -> Stream:
        pairs = (unzipped(own.values) for own in stream.batches())
        return Stream(batches=(Batch(keys, stacked(values)) for keys, values in pairs))

    return replace(in_key_order(plan.then(keyed, function), reverse=reverse).then(unkeyed), is_sorted=True)


@dataclass(frozen=True)
class _ByRange:
    bounds: Column  # the key that opens each partition but the first
    owners: None = None

    @property
    def count(self) -> int:
        return len(self.bounds) + 1

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        if not len(self.bounds):
            return cut_at(batch, [0, len(batch)])
        return cut_at(*batch.by_label(self.numbers(batch.keys), self.count))

    def numbers(self, keys: Column) -> Array:
        bounds = self.bounds
        if isinstance(keys, np.ndarray) and keys.dtype != object and storage_kind(keys) == storage_kind(bounds):
            return count_not_above(ordered_words(bounds), ordered_words(keys))
        order = key_order(concatenate([bounds, keys], are_keys=True))  # a bound comes before the keys that equal it
        is_key = order >= len(bounds)
        partitions = np.empty(len(keys), np.int64)
        partitions[order[is_key] - len(bounds)] = np.cumsum(~is_key)[is_key]
        return partitions


def _even_ranges(held: Kept) -> _ByRange:
    """Collective."""
    partitions = default_partitions(len(held.splits))
    stride = max(1, sum(held.lengths) // (partitions * _SAMPLES_PER_PARTITION))
    firsts = [0, *accumulate(held.lengths)]

    def sample(index: int, stream: Stream) -> list[Column]:
        keys, position = [], firsts[index]
        for batch in stream.batches():
            if len(chosen := np.arange(-position % stride, len(batch), stride)):
                keys.append(canonical(take(batch.keys, chosen)))
            position += len(batch)
        return keys

    if not (samples := [keys for part in all_tasks("sort", held.splits, sample) for keys in part]):
        return _ByRange(np.empty(0))
    keys = concatenate(samples, are_keys=True)
    step = max(_SAMPLES_PER_PARTITION, -(-len(keys) // partitions))
    bounds = take(keys, key_order(keys)[step::step])
    return _ByRange(take(bounds, group_starts(bounds)[:-1]) if len(bounds) else bounds)


def _sorted(stream: Stream) -> Stream:
    def batches() -> Iterator[Batch]:
        ordered, pair_bytes = sort_batches(stream.batches())
        yield from recut(ordered, max(1, int(BATCH_BYTES // max(pair_bytes, 1))))

    return Stream(batches=batches())


def _reversed(splits: Splits[Stream]) -> Splits[Stream]:
    def batches(index: int) -> Iterator[Batch]:
        store = Store()
        turned = (own.take(np.arange(len(own))[::-1]) for own in splits.load(len(splits) - 1 - index).batches())
        held = [store.put(batch, batch.nbytes) for batch in turned]
        while held:
            yield held.pop().get()

    return Splits(splits.owners[::-1], lambda index: Stream(batches=batches(index)))
