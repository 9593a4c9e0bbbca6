"""A column of keys or values: a NumPy array of numbers (a value may be a row of it), an Arrow array, or objects."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mapfold.data.frames import plain_type
from mapfold.jit.hashing import BYTES, TEXT
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

Column: TypeAlias = Any  # Array | pa.Array; PyArrow has no types of its own

_OBJECT_BYTES = 56
_SAMPLE = 64


class Streamed(Sequence[Any]):
    """A sequence that stands for a list too large to hold."""


def objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def is_objects(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == object


def is_numbers(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"


def from_objects(items: Sequence[Any]) -> Column:
    """The most compact column that gives the same objects back."""
    kinds = set(map(type, items))
    if any(issubclass(kind, Streamed) for kind in kinds):  # what a reducer emits must not depend on the budget
        return objects([list(item) if isinstance(item, Streamed) else item for item in items])
    kind = kinds.pop() if len(kinds) == 1 else object
    with suppress(OverflowError, UnicodeError, pa.ArrowInvalid):
        if kind is int or kind is float:
            return np.fromiter(items, np.int64 if kind is int else np.float64, len(items))
        if kind is str or kind is bytes:
            return pa.array(items, TEXT if kind is str else BYTES)
    return objects(items)


def to_objects(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column.copy()) if column.ndim > 1 or column.dtype.kind in "mM" else column.tolist()
    if column.type in (TEXT, BYTES):
        return column.to_numpy(zero_copy_only=False).tolist()
    return column.to_pylist()


def as_objects(column: Column) -> Array:
    return column if is_objects(column) else objects(to_objects(column))


def as_column(source: Any, what: str) -> Column:
    """A user's NumPy, Arrow, pandas or Polars array, or list."""
    if isinstance(source, list | tuple):
        return from_objects(source)
    if isinstance(source, range):
        return np.arange(source.start, source.stop, source.step)
    if type(source).__module__.startswith("pandas") and isinstance(source.dtype, np.dtype):
        source = source.to_numpy()  # Arrow would turn its NaNs into nulls
    if isinstance(source, np.ndarray) and source.ndim:
        if np.ma.is_masked(source):
            return objects(source.tolist())
        if source.dtype.kind in "OUST":
            return from_objects(source.tolist())
        return np.asarray(source, source.dtype.newbyteorder("="))
    if hasattr(source, "__arrow_c_stream__"):
        source = pa.chunked_array(source).combine_chunks()
    if not isinstance(source, pa.Array):
        raise InputError(f"{what} must be an array or a list, not {type(source).__name__}")
    source = source if plain_type(source.type) == source.type else source.cast(plain_type(source.type))
    return _from_arrow(source.dictionary_decode() if pa.types.is_dictionary(source.type) else source)


def _from_arrow(array: pa.Array) -> Column:
    if array.type == pa.string():
        return array.cast(TEXT)
    if array.type == pa.binary():
        return array.cast(BYTES)
    is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)
    return array.to_numpy(zero_copy_only=False) if is_number and not array.null_count else array


def storage_kind(column: Column) -> Hashable:
    """Columns of one kind join without becoming objects."""
    return (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else column.type


def concatenate(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    if len(set(map(storage_kind, columns))) > 1:
        return np.concatenate([as_objects(column) for column in columns])
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def take(column: Column, positions: Array) -> Column:
    return column.take(positions, axis=0) if isinstance(column, np.ndarray) else column.take(positions)


def compacted(column: Column) -> Column:
    """A copy that does not keep alive the larger array that it may be a view of."""
    return column.copy() if isinstance(column, np.ndarray) else pa.concat_arrays([column])


def column_bytes(column: Column) -> int:
    """For objects, an estimate from a sample. It depends on the contents alone, so it may decide where to cut."""
    if is_objects(column):
        sample = column[:: max(1, len(column) // _SAMPLE)]
        return len(column) * sum(map(object_bytes, sample)) // max(len(sample), 1)
    if isinstance(column, pa.Array) and column.type in (TEXT, BYTES) and len(column):
        offsets = np.frombuffer(column.buffers()[1], np.int64)[column.offset :]
        return int(offsets[len(column)] - offsets[0]) + 8 * len(column)
    return int(column.nbytes)


def object_bytes(item: Any, depth: int = 0) -> int:
    if isinstance(item, int | float) or item is None:
        return 32
    if isinstance(item, str | bytes | bytearray):
        return _OBJECT_BYTES + len(item)
    if isinstance(size := getattr(item, "nbytes", None), int):
        return 2 * _OBJECT_BYTES + size
    if depth > 4:
        return _OBJECT_BYTES
    if isinstance(item, set | frozenset):  # in no fixed order, so a sample would differ between processes
        return _OBJECT_BYTES + sum(_OBJECT_BYTES + object_bytes(part, depth + 1) for part in item)
    if isinstance(item, tuple | list | dict):
        sample = list(islice(item.items(), 8) if isinstance(item, dict) else item[:: max(1, len(item) // 8)])
        return _OBJECT_BYTES + len(item) * sum(8 + object_bytes(part, depth + 1) for part in sample) // max(
            len(sample), 1
        )
    return _OBJECT_BYTES + object_bytes(getattr(item, "__dict__", None), depth + 1)
