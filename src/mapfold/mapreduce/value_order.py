"""Orders values, as Python would."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.integer_order import integer_order
from mapfold.mapreduce.columns.batch import Batch, recut
from mapfold.mapreduce.columns.column import (
    Column,
    column_bytes,
    compacted,
    from_arrow,
    from_objects,
    is_numbers,
    is_objects,
    take,
    to_objects,
)
from mapfold.mapreduce.columns.key_order import key_order
from mapfold.mapreduce.columns.keys import canonical, canonical_column
from mapfold.mapreduce.columns.structs import leaves
from mapfold.mapreduce.grouping import Grouped, LargeGroup, SpilledValues
from mapfold.mapreduce.sorting import sort_batches
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.store import Store
from mapfold.runtime.splits import spans

SortKey = Callable[[Any], Any] | None

_LOT = 1 << 12


def with_sorted_values(groups: Grouped | LargeGroup, by: SortKey, reverse: bool) -> Grouped | LargeGroup:
    """Stable, as Python's sort is."""
    if isinstance(groups, LargeGroup):
        return LargeGroup(groups.keys, _sorted_stream(groups.values, by, reverse))
    if by is None and _as_keys(groups.values) is not None:
        order = value_order(groups.values, None, reverse)
        order = order[integer_order(np.repeat(np.arange(len(groups.keys)), np.diff(groups.offsets))[order])]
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
        keys = checked_numbers(column) if by is None and is_numbers(column) else from_objects(_sort_keys(column, by))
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


def value_order(values: Column, by: SortKey, reverse: bool) -> Array:
    """Stable."""
    if by is None and (keys := _as_keys(values)) is not None:
        order = key_order(take(keys, np.arange(len(keys))[::-1]) if reverse else keys)
        return len(values) - 1 - order[::-1] if reverse else order
    keys = _sort_keys(values, by)
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), np.int64)


def _as_keys(values: Column) -> Column | None:
    """Canonical keys that sort as Python sorts these values, if they are of a kind that needs no Python.

    None within a tuple comes first.
    """
    if is_numbers(values):
        return canonical(checked_numbers(values))
    if not isinstance(values, pa.Array) or values.null_count:
        return None
    refuse_nan(values)
    return canonical_column(values)


def refuse_nan(values: Column) -> None:
    for leaf in leaves(values) if isinstance(values, pa.Array) else ():
        if pa.types.is_floating(leaf.type):
            checked_numbers(from_arrow(leaf.drop_null()))


def _sort_keys(values: Column, by: SortKey) -> list[Any]:
    keys = to_objects(values) if by is None else list(map(by, to_objects(values)))
    checked_numbers(np.array([key for key in keys if key is None or isinstance(key, float)], float))
    return keys


def checked_numbers(numbers: Array) -> Array:
    if np.isnan(numbers).any():
        raise InputError("a value is None or NaN, which has no place in an order; filter those pairs out first")
    return numbers
