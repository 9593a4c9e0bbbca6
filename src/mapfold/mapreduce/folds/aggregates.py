"""Named aggregates: a fold with a column for each of several sums, extremes, means and counts.

Those over numbers and times share one row of states for each key, which a rank combines and sends once. `distinct`
first folds the pairs of a key and a value, and then counts those. Any other, such as the least of texts, is reduced
within each batch and then folded as objects. Those two kinds are joined to the rest within each partition.
"""

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.frames import plain_column
from mapfold.data.types.numbers import is_text
from mapfold.jit.hashing import BYTES
from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import (
    Column,
    from_arrow,
    from_objects,
    is_numbers,
    is_objects,
    is_valid,
    objects,
    take,
    to_arrow,
    to_objects,
    unzipped,
    with_gaps,
    zipped,
)
from mapfold.mapreduce.columns.naming import Naming, find
from mapfold.mapreduce.columns.numbering import numbering_for
from mapfold.mapreduce.columns.structs import struct_of
from mapfold.mapreduce.export import as_array
from mapfold.mapreduce.folds.accumulators import COUNT, ONCE, no_values
from mapfold.mapreduce.folds.fold import fold_groups
from mapfold.mapreduce.folds.object_folds import BUILT_IN, Combine
from mapfold.mapreduce.folds.rank_totals import RankTotals, Totals
from mapfold.mapreduce.folds.slots import Slot, Slots, as_slot_input
from mapfold.mapreduce.joins.hash_join import Roles, joined_partition
from mapfold.mapreduce.partitioning import ByKey, PairShuffle, Partitioner
from mapfold.mapreduce.plan import Plan, Unordered
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.splits import Splits

#: Each way to aggregate, with the fold that it needs.
_FOLDS = {"sum": "sum", "min": "min", "max": "max", "mean": "sum", "count": "count", "distinct": "distinct"}
_ROWS = Slot(-1, "rows")

#: A column's place among those that are used, and a fold.
_Need = tuple[int, str]


@dataclass(frozen=True)
class Aggregate:
    name: str
    column: str | None  # None counts the pairs
    how: str

    @staticmethod
    def all_of(given: Mapping[Any, Any]) -> "list[Aggregate]":
        if not given:
            raise InputError('fold needs at least one aggregate, as in {"total": ("amount", "sum")}')
        found = []
        for name, spec in given.items():
            is_pair = isinstance(spec, tuple | list) and len(spec) == 2 and all(isinstance(part, str) for part in spec)
            if not isinstance(name, str) or not (is_pair or spec == "count"):
                raise InputError(
                    f"fold got {name!r}: {reprlib.repr(spec)}; give each aggregate a name and (column, how), "
                    'such as "total": ("amount", "sum"), or else "count"'
                )
            found.append(Aggregate(name, *spec) if is_pair else Aggregate(name, None, spec))
            check_choice(f"the aggregate {name!r}", found[-1].how, _FOLDS)
        return found


def columns_used(aggregates: list[Aggregate]) -> list[str]:
    return list(dict.fromkeys(one.column for one in aggregates if one.column is not None))


def aggregated(
    plan: Plan[Stream], aggregates: list[Aggregate], naming: Naming, partitioner: Partitioner, partition_by: Any
) -> Plan[Stream]:
    """A pair for each key, by partition, with a dict of the aggregates. Collective."""
    folds = _Folds(aggregates, naming, partitioner)
    plan.run(folds.add_split, partition_by)
    with statistics.phase("collate"):
        slots, totals = folds.totals()
        others = folds.others(partition_by)

    def finished(stream: Stream) -> Stream:
        return Stream(batches=(folds.finished(batch, slots, list(others)) for batch in stream.batches()))

    splits = reduce(_left_join, others.values(), totals.in_key_order()).then(finished)
    unordered = None if others else Unordered(totals.in_any_order().then(finished))
    return Plan(splits, "reduce", origin=plan.following("fold", aggregates, naming), unordered=unordered)


class _Folds:
    def __init__(self, aggregates: list[Aggregate], naming: Naming, partitioner: Partitioner) -> None:
        self._aggregates, self._naming, self._partitioner = aggregates, naming, partitioner
        self._names = columns_used(aggregates)
        self._needs = sorted({self._need(one) for one in aggregates if one.column is not None})
        distinct = [need for need in self._needs if need[1] == "distinct"]
        self._totals = RankTotals(partitioner, 1 + len(distinct))
        self._once = {need: RankTotals(ByKey(partitioner.count), 1 + len(distinct)) for need in distinct}
        self._objects = {need: PairShuffle(partitioner) for need in self._needs if need[1] in ("sum", "min", "max")}

    def _need(self, one: Aggregate) -> _Need:
        return self._names.index(one.column or ""), _FOLDS[one.how]

    def add_split(self, index: int, stream: Stream) -> None:
        for number, batch in enumerate(coalesced(stream.batches())):
            named = self._naming.columns(batch) if self._names else {}
            columns = [named[find(named, name, "fold")] for name in self._names]
            keys, inputs, slots = batch.checked().keys, [pa.nulls(len(batch))] * len(columns), [_ROWS]
            for place, fold in self._needs:
                if fold == "distinct":
                    self._once[place, fold].add(index, ONCE, _beside_keys(keys, columns[place]))
                    continue
                slots.append(Slot(place, "missing"))
                if fold == "count":  # which comes first of a column's folds, and needs only its gaps
                    inputs[place] = _gaps(columns[place])
                    continue
                array = as_array(columns[place], self._names[place])
                if (words := as_slot_input(array, fold)) is not None:
                    inputs[place] = words
                    slots += [Slot(place, own, words.type) for own in ([fold] if fold == "sum" else [fold, "present"])]
                elif array.type != pa.null():
                    totals = _reduced(keys, columns[place], array, fold, self._names[place])
                    self._objects[place, fold].add((index, number), totals)
                    inputs[place] = _gaps(array)
            self._totals.add(index, Slots.of(slots), Batch(keys, struct_of(inputs) if inputs else no_values(len(keys))))

    def totals(self) -> tuple[Slots, Totals]:
        """With one set of slots, although a column may have had several types. Collective."""
        kinds: dict[Any, Totals] = self._totals.finish() or self._totals.finish(Slots.of([_ROWS]))
        slots, first = Slots.of(slot for kind in kinds for slot in kind.slots), next(iter(kinds.values()))

        def batches(partition: int) -> Iterator[Batch]:
            for kind, own in kinds.items():
                for batch in own.states.load(partition).batches():
                    yield Batch(batch.keys, slots.widened(kind, batch.values))

        states = Splits(first.states.owners, lambda partition: Stream(batches=batches(partition)))
        return slots, Totals(states, slots, first.are_merged)

    def others(self, partition_by: Any) -> dict[_Need, Splits[Stream]]:
        """The totals that are not among the slots. Collective."""
        found = {need: self._counted(once, partition_by) for need, once in self._once.items()}
        for need, shuffle in self._objects.items():
            if world().any(shuffle.used):
                name = self._names[need[0]]
                found[need] = shuffle.finish().then(partial(fold_groups, combine=_of_one_type(need[1], name)))
        return found

    def _counted(self, once: RankTotals, partition_by: Any) -> Splits[Stream]:
        counts = RankTotals(self._partitioner)

        def count_keys(index: int, stream: Stream) -> None:
            for batch in stream.batches():
                counts.add(index, COUNT, Batch(unzipped(batch.keys)[0], batch.values).checked())

        Plan(once.finish(ONCE)[ONCE].in_any_order(), "collate").run(count_keys, partition_by)
        return counts.finish(COUNT)[COUNT].in_key_order()

    def finished(self, batch: Batch, slots: Slots, others: list[_Need]) -> Batch:
        values, joined = batch.values, dict[_Need, list[Column]]()
        for need in reversed(others):
            values, own = unzipped(values)
            joined[need] = [own]
        totals = dict(zip(slots.slots, unzipped(values), strict=True))

        def column(one: Aggregate) -> Column:
            if one.column is None:
                return totals[_ROWS]
            place, fold = need = self._need(one)
            if fold == "distinct":
                return pc.fill_null(pc.cast(to_arrow(joined[need][0]), pa.int64()), 0)
            present = totals[_ROWS] - totals[Slot(place, "missing")]
            if fold == "count":
                return present
            own = (slot for slot in totals if slot[:2] == need)
            parts = [with_gaps(totals[slot], totals.get(slot._replace(fold="present"), present) == 0) for slot in own]
            total = _combined([*parts, *joined.get(need, [])], one, len(batch))
            return _mean(total, present) if one.how == "mean" else total

        return Batch(batch.keys, zipped(list(map(column, self._aggregates)), [one.name for one in self._aggregates]))


def _gaps(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return pc.if_else(column.is_valid(), True, None) if column.null_count else to_arrow(np.ones(len(column), bool))
    is_missing = np.array([item is None for item in column]) if is_objects(column) else None
    return pa.array(np.ones(len(column), bool), mask=is_missing)


def _beside_keys(keys: Column, values: Column) -> Batch:
    """Each (key, value) whose value is not missing, as a key. None then stands for NaN, which counts as one value."""
    if (gaps := _gaps(values)).null_count:
        rows = np.flatnonzero(is_valid(gaps))
        keys, values = take(keys, rows), take(values, rows)
    values = from_arrow(values) if isinstance(values, pa.Array) else values
    if is_objects(values):
        values = objects([None if isinstance(item, float) and item != item else item for item in values])
    elif is_numbers(values) and values.dtype.kind == "f":
        values = pa.array(values, from_pandas=True)
    return Batch(zipped([keys, values]), no_values(len(keys))).checked()


def _reduced(keys: Column, column: Column, array: pa.Array, fold: str, name: str) -> Batch:
    """A total for each key that has a value. `array` is the column as Arrow holds it."""
    if array.type == BYTES and is_objects(column) and any(isinstance(item, str) for item in column):
        raise _mixed(name, "bytes and str")  # Arrow has made them all bytes
    array = array.cast(pa.decimal128(38)) if array.type == pa.uint64() else array  # Arrow's sum would wrap
    numbers = (numbering := numbering_for(keys)).number(keys)
    try:
        groups = pa.table({"key": numbers, "value": array}).group_by("key", use_threads=False)
        totals = groups.aggregate([("value", fold)]).drop_null()
    except pa.ArrowNotImplementedError:
        raise InputError(f"fold cannot take the {fold} of the column {name!r}, which holds {_example(array)}") from None
    values = plain_column(totals[f"value_{fold}"])
    if pa.types.is_decimal(array.type) and not any(isinstance(item, Decimal) for item in _first_present(column)):
        values = from_objects(list(map(int, to_objects(values))))  # they were integers too large for int64
    return Batch(take(numbering.keys(), totals["key"].to_numpy()), values)


def _example(array: pa.Array) -> str:
    """A cell that shows why a column is not one of numbers."""
    if not is_text(array.type):
        return str(array.type)
    words = array.filter(pc.invert(pc.match_substring_regex(array, r"^[-+0-9.,]*$")))
    return f"text, such as {reprlib.repr(to_objects(words[:1] or array[:1])[0])}; correct those cells"


def _first_present(column: Column) -> list[Any]:
    return to_objects(take(column, np.flatnonzero(is_valid(_gaps(column)))[:1]))


def _left_join(left: Splits[Stream], right: Splits[Stream]) -> Splits[Stream]:
    def batches(partition: int) -> Iterator[Batch]:
        held = map(Batch.checked, right.load(partition).batches())
        return joined_partition(held, lambda: left.load(partition).batches(), Roles(keeps_streamed=True))

    return Splits(left.owners, lambda partition: Stream(batches=batches(partition)))


def _combined(parts: list[Column], one: Aggregate, rows: int) -> Column:
    """A column that had several types has a total for each."""
    if len(parts) < 2:
        return parts[0] if parts else pa.nulls(rows)
    present = ([total for total in row if total is not None] for row in zip(*map(to_objects, parts), strict=True))
    combine = _of_one_type(_FOLDS[one.how], one.column or "")
    return from_objects([reduce(combine, row) if row else None for row in present])


def _of_one_type(fold: str, name: str) -> Combine:
    def combine(left: Any, right: Any) -> Any:
        try:
            return BUILT_IN[fold](left, right)
        except TypeError:
            raise _mixed(name, " and ".join(sorted(type(item).__name__ for item in (left, right)))) from None

    return combine


def _mixed(name: str, kinds: str) -> InputError:
    return InputError(f"the column {name!r} mixes types ({kinds}); map them to one first")


def _mean(totals: Column, counts: Array) -> Column:
    array = to_arrow(totals) if not is_objects(totals) else None
    if array is not None and array.type in (pa.int64(), pa.float64()):
        return pc.divide(array.cast(pa.float64(), safe=False), np.maximum(counts, 1).astype(np.float64))
    if array is not None and pa.types.is_duration(array.type):
        finer = pa.duration("ns" if array.type.unit == "ns" else "us")
        return pc.divide(array.cast(finer), np.maximum(counts, 1))
    means = (
        None if total is None else total / count
        for total, count in zip(to_objects(totals), counts.tolist(), strict=True)
    )
    return from_objects([float(mean) if isinstance(mean, Decimal) else mean for mean in means])
