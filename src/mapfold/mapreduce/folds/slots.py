"""Several folds side by side, over the columns of tuples. A key's states are one row of 64-bit words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns.column import Column, is_objects, is_valid, objects, zipped
from mapfold.mapreduce.columns.keys import as_words
from mapfold.mapreduce.columns.numbering import from_words
from mapfold.mapreduce.folds.accumulators import COUNT, Accumulator, accumulator
from mapfold.runtime.arrays import Array

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Slot(NamedTuple):
    place: int  # of the column
    fold: str  # "sum", "min" or "max"; or "present", "missing" or "rows", which count
    type: Any = None  # Arrow's, of the column


def as_slot_input(array: pa.Array, fold: str) -> pa.Array | None:
    """The column in the type that a slot takes, if one can fold it."""
    kind = array.type
    if pa.types.is_floating(kind):
        return array if kind == pa.float64() else array.cast(pa.float64())
    if pa.types.is_integer(kind) and (kind != pa.uint64() or as_words(array).min() >= 0):
        return array if kind == pa.int64() else array.cast(pa.int64())
    is_moment = pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind)
    return array if kind == pa.bool_() or pa.types.is_duration(kind) or (is_moment and fold != "sum") else None


@dataclass(frozen=True)
class Slots:
    """An accumulator, and its own name. Its totals are tuples with a column for each slot."""

    slots: tuple[Slot, ...]

    @staticmethod
    def of(slots: Iterable[Slot]) -> "Slots":
        return Slots(tuple(sorted(set(slots), key=lambda slot: (slot.place, slot.fold, str(slot.type)))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Slots, (self.slots,)

    @cached_property
    def _folds(self) -> list[Accumulator]:
        return list(map(_accumulator_of, self.slots))

    @cached_property
    def _spans(self) -> dict[Slot, slice]:
        widths = [how.empty(1).size for how in self._folds]
        ends = zip(self.slots, widths, accumulate(widths), strict=True)
        return {slot: slice(end - width, end) for slot, width, end in ends}

    @cached_property
    def start(self) -> Array:
        return np.concatenate([how.empty(1).view(np.int64).ravel() for how in self._folds])

    def empty(self, keys: int) -> Array:
        return np.tile(self.start, (keys, 1))

    def add(self, states: Array, numbers: Array, values: Column) -> None:
        columns, inputs = values.flatten() if isinstance(values, pa.Array) else [], dict[int, tuple[Array, Array]]()
        for slot, how, own in self._each(states):
            if slot.fold == "rows":
                how.add_elements(own, numbers, numbers)
            elif slot.fold == "missing":
                if columns[slot.place].null_count:
                    how.add_elements(own, numbers[~is_valid(columns[slot.place])], numbers)
            else:
                if slot.place not in inputs:
                    inputs[slot.place] = _present(numbers, columns[slot.place])
                how.add_elements(own, *inputs[slot.place])

    def merge(self, states: Array, numbers: Array, others: Array) -> None:
        for (_, how, own), (_, _, theirs) in zip(self._each(states), self._each(others), strict=True):
            how.merge_elements(own, numbers, np.ascontiguousarray(theirs))

    def finish(self, states: Array) -> Column:
        return zipped([_typed(how.totals(np.ascontiguousarray(own)), slot) for slot, how, own in self._each(states)])

    def widened(self, narrower: "Slots", states: Array) -> Array:
        """The states of some of these slots, as states of all."""
        if narrower == self:
            return states
        wide = self.empty(len(states))
        for slot, span in narrower._spans.items():
            wide[:, self._spans[slot]] = states[:, span]
        return wide

    def _each(self, states: Array) -> Iterator[tuple[Slot, Accumulator, Array]]:
        for (slot, span), how in zip(self._spans.items(), self._folds, strict=True):
            yield slot, how, states[:, span if how.words else span.start].view(how.start.dtype)


def _present(numbers: Array, column: pa.Array) -> tuple[Array, Array]:
    words = as_words(column).view(np.float64 if pa.types.is_floating(column.type) else np.int64)
    return (numbers[rows := is_valid(column)], words[rows]) if column.null_count else (numbers, words)


def _accumulator_of(slot: Slot) -> Accumulator:
    is_float = slot.type == pa.float64()
    if slot.fold == "sum":
        return accumulator(("sum", "float" if is_float else "integer", ()))
    return accumulator((slot.fold, "float64" if is_float else "int64", ()) if slot.fold in ("min", "max") else COUNT)


def _typed(totals: Array, slot: Slot) -> Column:
    if slot.fold not in ("sum", "min", "max") or slot.type in (pa.int64(), pa.float64()):
        return totals
    if slot.fold == "sum" and slot.type == pa.bool_():
        return totals
    if is_objects(totals):  # durations past 64 bits
        return objects([timedelta(microseconds=total * _NANOSECONDS[slot.type.unit] // 1000) for total in totals])
    limits = np.iinfo(np.int64)
    return from_words(np.where((totals == limits.min) | (totals == limits.max), 0, totals), slot.type)
