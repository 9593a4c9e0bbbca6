"""Folds: each key's values become one, and are combined before the shuffle.

A built-in fold over numbers does not depend on order, so each rank keeps one running total per key and sends it once.
A user's function is only known to be associative: it runs within each split, and then over the splits in order.
"""

import threading
from collections.abc import Iterable, Iterator, Sized
from copy import copy
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns.batch import Batch, Record, Stream, Values, coalesced
from mapfold.mapreduce.columns.column import Column, from_arrow, is_numbers, is_objects, object_bytes, unzipped, zipped
from mapfold.mapreduce.columns.copies import checked_pair
from mapfold.mapreduce.columns.key_order import key_at
from mapfold.mapreduce.columns.keys import checked_key
from mapfold.mapreduce.columns.naming import Label
from mapfold.mapreduce.columns.structs import is_tuples
from mapfold.mapreduce.folds.accumulators import COUNT, ONCE, Kind, accumulator, kind_for, no_values
from mapfold.mapreduce.folds.combiner import folded_whole
from mapfold.mapreduce.folds.object_folds import BUILT_IN, Combine
from mapfold.mapreduce.folds.rank_totals import RankTotals
from mapfold.mapreduce.folds.slots import Slot, Slots, as_slot_input
from mapfold.mapreduce.grouping import grouped
from mapfold.mapreduce.partitioning import PairShuffle, Partitioner
from mapfold.mapreduce.plan import Plan, Unordered, shuffled
from mapfold.mapreduce.steps import blame
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits
from mapfold.runtime.threads import thread_count

_SPLIT_TOTALS_BYTES = 1 << 25
_LARGEST_LOT, _LEAST_WORTH_SHRINKING = 1 << 12, 1 << 13
_IMMUTABLE = frozenset((int, float, bool, str, bytes, tuple, frozenset, type(None)))


def folded(
    plan: Plan[Stream], how: str | Combine, partitioner: Partitioner, partition_by: Any, *, any_order: bool = False
) -> Plan[Stream]:
    """A pair for each key, by partition. `partition_by` is the function that the partitioner calls. Collective."""
    if isinstance(how, str):
        return replace(_built_in(plan, how, partitioner, partition_by), origin=plan.following("fold", how))
    if any_order:
        partial = _totals_in_any_order(plan.then(lambda stream: stream, how), how, partitioner, partition_by)
    else:
        plan = plan.then(lambda stream: _fold_split(stream, how), how)
        partial = shuffled(plan, partitioner, partition_by)
    return Plan(partial, "reduce", origin=plan.following("fold", any_order)).then(lambda s: fold_groups(s, how), how)


def distinct_pairs(plan: Plan[Stream], partitioner: Partitioner) -> Plan[Stream]:
    """Collective."""
    once, shapes = RankTotals(partitioner), set[tuple[str, ...]]()

    def add(index: int, stream: Stream) -> None:
        for batch in coalesced(stream.batches()):
            parts = Label().split(batch.values, "value") if isinstance(key_at(batch.values, 0), dict) else []
            shapes.add(tuple(name for name, _ in parts))
            values = zipped([part for _, part in parts]) if parts else batch.values  # a dict cannot be a key
            once.add(index, ONCE, Batch(zipped([batch.keys, values]), no_values(len(batch))).checked())

    plan.run(add)
    with statistics.phase("collate"):
        totals = once.finish(ONCE)[ONCE]
    names, *others = sorted(world().union(shapes)) or [()]
    if others:
        raise InputError(f"distinct takes dicts only if all values have the same names, not {names} and {others[0]}")

    def unpaired(batch: Batch) -> Batch:
        keys, values = unzipped(batch.keys)
        return Batch(keys, zipped(unzipped(values), names) if names else values)

    splits = totals.in_key_order().then(lambda stream: Stream(batches=map(unpaired, stream.batches())))
    unordered = Unordered(totals.in_any_order(), unpaired)
    return Plan(splits, "reduce", origin=plan.following("distinct"), unordered=unordered)


def _built_in(plan: Plan[Stream], fold: str, partitioner: Partitioner, partition_by: Any) -> Plan[Stream]:
    if settings().checkpoint and plan.seeds and not plan.threaded:
        plan = plan.then(lambda stream, fold=fold: Stream(batches=_shrunk(stream, fold)))  # type: ignore[misc]
        fold = "sum" if fold == "count" else fold
    totals, leftovers = RankTotals(partitioner), PairShuffle(partitioner)

    def combine(index: int, stream: Stream) -> None:
        def others() -> Iterator[Batch]:
            for batch in coalesced(stream.batches()):
                if (found := _as_numbers(fold, batch.values)) is None:
                    yield batch
                else:
                    totals.add(index, found[0], Batch(batch.keys, found[1]).checked())

        leftovers.add_split(index, Stream(records=_split_totals(Stream(batches=others()).records(), BUILT_IN[fold])))

    plan.run(combine, partition_by)
    with statistics.phase("collate"):
        kinds = list(totals.finish().values())
        parts = [own.in_key_order() for own in kinds]
        if world().any(leftovers.used) or not parts:
            parts.append(leftovers.finish())
        elif len(parts) == 1:
            return Plan(parts[0], "reduce", unordered=Unordered(kinds[0].in_any_order()))
    # One key may have a total of each type of value.
    mixed = Splits(parts[0].owners, lambda p: Stream(batches=(b for part in parts for b in part.load(p).batches())))
    return Plan(mixed.then(lambda stream: fold_groups(stream, BUILT_IN[fold])), "reduce")


def _as_numbers(fold: str, values: Column) -> tuple[Kind | Slots, Column] | None:
    """What folds these values in any order, and the form in which it takes them. None if nothing does."""
    if fold == "count":
        return COUNT, no_values(len(values))  # they need not wait with the keys
    values = from_arrow(values) if isinstance(values, pa.Array) else values
    if fold == "sum" and is_tuples(values) and all(is_numbers(from_arrow(part)) for part in values.flatten()):
        parts = [as_slot_input(part, fold) for part in values.flatten()]
        if all(part is not None for part in parts):
            return Slots.of(Slot(at, fold, part.type) for at, part in enumerate(parts)), zipped(parts)  # type: ignore[union-attr]
    return None if (kind := kind_for(fold, values)) is None else (kind, values)


def _shrunk(stream: Stream, fold: str) -> Iterator[Batch]:
    """Batches with a total for each key, where that is exact, so that a checkpoint has less to save."""
    pays = True
    for batch in coalesced(stream.batches()):
        if fold == "count":
            batch = Batch(batch.keys, np.ones(len(batch), np.int64))
        kind = kind_for("sum" if fold == "count" else fold, batch.values)
        if pays and kind and kind[1] != "float" and len(batch) >= _LEAST_WORTH_SHRINKING:
            (states,) = folded_whole(how := accumulator(kind), [], [batch.checked()])
            pays, totals = 2 * len(states) < len(batch), how.finish(states.values)
            batch = batch if is_objects(totals) else Batch(states.keys, totals)
        yield batch


def _totals_in_any_order(
    plan: Plan[Stream], combine: Combine, partitioner: Partitioner, partition_by: Any
) -> Splits[Stream]:
    """A rank's threads share one total per key."""
    shuffle, lock, numbers = PairShuffle(partitioner), threading.Lock(), count()
    totals = _Totals(combine, working_bytes() * thread_count())

    def send() -> None:
        shuffle.add_split(next(numbers), Stream(records=totals.drain()))

    def add(_: int, stream: Stream) -> None:
        for record in stream.records():
            with lock:
                if totals.fill(iter([record])):
                    send()

    plan.run(add, partition_by)
    send()
    return shuffle.finish()


class _Totals:
    """Running totals in a dict, with room for about `limit` bytes, going by a sample of the pairs."""

    def __init__(self, combine: Combine, limit: int) -> None:
        self._combine, self._limit = combine, limit
        self._totals: dict[Any, Any] = {}
        self._room = self._growth = 0
        self._lot = self._left_in_lot = 1

    def fill(self, records: Iterator[Record]) -> bool:
        """Takes records until they end, or until it is full, which it then says."""
        totals, combine, absent = self._totals, self._combine, object()
        left = self._left_in_lot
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
            left -= 1
            if not left:
                if self._has_outgrown(totals[key], value):
                    return True
                left = self._lot
        self._left_in_lot = left
        return False

    def _has_outgrown(self, total: Any, value: Any) -> bool:
        """Totals such as lists grow with what is added to them. This pair stands for the lot that it ends."""
        size = object_bytes(value)
        are_sized = isinstance(total, Sized) and isinstance(value, Sized) and not isinstance(total, np.ndarray)
        if len(total) > len(value) if are_sized else object_bytes(total) > size:
            self._growth += self._lot * size
        self._lot = self._left_in_lot = max(1, min(2 * self._lot, _LARGEST_LOT, self._limit // (16 * size)))
        return self._growth > self._limit

    def drain(self) -> Iterable[Record]:
        totals, self._totals, self._growth = self._totals, {}, 0
        return totals.items()


def _fold_split(stream: Stream, combine: Combine) -> Stream:
    """Sorting columns is quicker than making an object of each key for a dict."""

    def records() -> Iterator[Record]:
        batches = stream.batches()
        for first in batches:
            whole = Stream(batches=chain([first], batches))
            if is_objects(first.keys) or is_objects(first.values):
                return _split_totals(whole.records(), combine)
            return fold_groups(whole, combine).records()
        return iter(())

    return Stream(
        records=_split_totals(stream.records(), combine) if stream.has_records else records(), values=Values.OWN
    )


def _split_totals(records: Iterator[Record], combine: Combine) -> Iterator[Record]:
    """The limit is fixed, since where it cuts decides how a float sum rounds."""
    totals = _Totals(combine, _SPLIT_TOTALS_BYTES)
    while totals.fill(records):
        yield from totals.drain()
    yield from totals.drain()


def fold_groups(stream: Stream, combine: Combine) -> Stream:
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
