"""A column of keys or values: a NumPy array of numbers (a value may be a row of it), an Arrow array, or objects.

Tuples and dicts of plain values are Arrow's structs.
"""

import datetime
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice, repeat
from operator import setitem
from types import NoneType
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from mapfold.jit.gather import WORTH_A_KERNEL, taken
from mapfold.jit.hashing import BYTES, TEXT
from mapfold.mapreduce.columns.structs import (
    filled,
    filled_type,
    is_struct,
    is_tuples,
    names_of,
    struct_of,
    with_fields,
)
from mapfold.runtime.arrays import Array

T = TypeVar("T")

Column: TypeAlias = Any  # Array | pa.Array; PyArrow has no types of its own

PLAIN_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    str: TEXT,
    bytes: BYTES,
    bool: pa.bool_(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
    NoneType: pa.null(),
}
_LARGE = {pa.string(): TEXT, pa.binary(): BYTES}
_MOST_FIELDS, _DEEPEST = 32, 3
_OBJECT_BYTES = 56
_SAMPLE = 64


def _by_type(function: Callable[[pa.DataType], T]) -> Callable[[pa.DataType], T]:
    """Remembers the latest answers. Hashing a type would spell it out, which takes longer than comparing a few."""
    known: deque[tuple[pa.DataType, T]] = deque(maxlen=8)

    def remembered(kind: pa.DataType) -> T:
        for own, answer in tuple(known):
            if own.equals(kind):
                return answer
        known.appendleft((kind, answer := function(kind)))
        return answer

    return remembered


class Streamed(Sequence[Any]):
    """A sequence that stands for a list too large to hold."""


def objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def is_objects(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == object


def is_numbers(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"


def is_words(column: Column) -> bool:
    return is_numbers(column) and column.itemsize == 8


def from_objects(items: Sequence[Any]) -> Column:
    """The most compact column that gives the same objects back."""
    kinds = set(map(type, items))
    if any(issubclass(kind, Streamed) for kind in kinds):  # what a reducer emits must not depend on the budget
        return objects([list(item) if isinstance(item, Streamed) else item for item in items])
    kind = kinds.pop() if len(kinds) == 1 else object
    if kind is int or kind is float:
        with suppress(OverflowError):
            return np.fromiter(items, np.int64 if kind is int else np.float64, len(items))
    column = plain_array(items) if kind in (str, bytes, tuple, dict) else None
    return objects(items) if column is None else column


def plain_array(items: Sequence[Any], depth: int = 0) -> pa.Array | None:
    """The Arrow array that gives the same objects back, if there is one. None is a missing value."""
    kinds = set(map(type, items))
    kind = next(iter(kinds - {NoneType}), NoneType)
    if kinds <= {tuple} or kinds <= {dict}:
        return _plain_struct(items, depth) if items and depth < _DEEPEST else None
    if kind not in PLAIN_TYPES or not kinds <= {kind, NoneType}:
        return None
    if kind is datetime.datetime and any(item and (item.tzinfo or item.fold) for item in items):
        return None
    with suppress(OverflowError, UnicodeError, pa.ArrowInvalid):
        return pa.array(items, PLAIN_TYPES[kind])
    return None


def _plain_struct(items: Sequence[Any], depth: int) -> pa.StructArray | None:
    names = list(items[0]) if isinstance(items[0], dict) else None
    first = items[0].values() if names else items[0]
    if not 0 < len(first) <= _MOST_FIELDS or not {*PLAIN_TYPES, tuple, dict}.issuperset(map(type, first)):
        return None
    if names is None and len(set(map(len, items))) > 1:
        return None
    if names and (not all(map(_is_name, names)) or any(list(item) != names for item in items)):
        return None
    parts = zip(*(map(dict.values, items) if names else items), strict=True)
    fields = [plain_array(part, depth + 1) for part in parts]
    return None if any(field is None for field in fields) else struct_of(fields, names)


def _is_name(name: Any) -> bool:
    return type(name) is str and name.isprintable()


def to_objects(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column.copy()) if column.ndim > 1 or column.dtype.kind in "mM" else column.tolist()
    if is_struct(column) and column.type.num_fields:
        rows = _rows(list(map(to_objects, column.flatten())), names_of(column))
        return with_gaps(objects(rows), ~is_valid(column)).tolist() if column.null_count else rows
    if column.type in (TEXT, BYTES) or (_holds_numbers(column.type) and not column.null_count):
        return column.to_numpy(zero_copy_only=False).tolist()
    if column.type in (pa.date32(), pa.timestamp("us")) and not column.null_count:
        return column.to_numpy(zero_copy_only=False).tolist()
    items = column.to_pylist()
    return [item and unambiguous(item) for item in items] if getattr(column.type, "tz", None) else items


def each_object(column: Column) -> Iterable[Any]:
    """Tuples are made one at a time, since a list of them would keep the garbage collector busy."""
    if is_tuples(column) and not column.null_count:
        return zip(*map(each_object, column.flatten()), strict=True)
    return to_objects(column)


def unambiguous(moment: datetime.datetime) -> datetime.datetime:
    """Python takes the two moments of an hour that the clocks repeat for equal, unless they have fixed offsets."""
    if (offset := moment.utcoffset()) is None or offset == moment.replace(fold=1 - moment.fold).utcoffset():
        return moment
    return moment.replace(tzinfo=datetime.timezone(offset), fold=0)


def _rows(fields: list[list[Any]], names: Sequence[str] | None) -> list[Any]:
    if names is None:
        return list(zip(*fields, strict=True))
    # Filling copies of one dict takes a third of the time of making each from its pairs.
    rows = list(map(dict.copy, repeat(dict.fromkeys(names), len(fields[0]))))
    for name, field in zip(names, fields, strict=True):
        deque(map(setitem, rows, repeat(name), field), 0)
    return rows


def stacked(column: Column) -> Column:
    """Objects that are NumPy numbers, or arrays of one shape and type, become one array."""
    first = column[0] if is_objects(column) else None
    if not isinstance(first, np.ndarray | np.generic) or first.dtype.kind not in "biuf":
        return column
    is_alike = all(type(own) is type(first) and (own.shape, own.dtype) == (first.shape, first.dtype) for own in column)
    return np.array(column.tolist()) if is_alike else column


def as_objects(column: Column) -> Array:
    return column if is_objects(column) else objects(to_objects(column))


def is_valid(column: pa.Array) -> Array:
    return column.is_valid().to_numpy(zero_copy_only=False)


def with_gaps(column: Column, missing: Array) -> Column:
    """With None in those rows."""
    if not missing.any():
        return column
    if (array := None if is_objects(column) else to_arrow(column)) is not None:
        return array.take(pa.array(np.arange(len(array)), mask=missing))
    (column := as_objects(column).copy())[missing] = None
    return column


def from_arrow(array: pa.Array) -> Column:
    """Numbers go to NumPy, unless some are missing."""
    array = _uniform(array)
    return array.to_numpy(zero_copy_only=False) if _holds_numbers(array.type) and not array.null_count else array


def _uniform(array: pa.Array) -> pa.Array:
    """Without dictionaries, and with texts in the layout that the kernels read."""
    if is_struct(array):
        return array if _is_uniform(array.type) else with_fields(array, _uniform)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    return array.cast(_LARGE[array.type]) if array.type in _LARGE else array


@_by_type
def _is_uniform(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return all(field.nullable and _is_uniform(field.type) for field in kind)
    return kind not in _LARGE and not pa.types.is_dictionary(kind)


def _holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def to_arrow(column: Column) -> pa.Array | None:
    """The Arrow array that gives the same objects, if there is one. Numbers are not copied."""
    if isinstance(column, pa.Array):
        return column
    if is_objects(column):
        return plain_array(column.tolist())
    if not is_numbers(column) or column.dtype in (np.float16, np.longdouble):
        return None
    data = np.packbits(column, bitorder="little") if column.dtype == bool else np.ascontiguousarray(column)
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(data)])


def zipped(columns: Sequence[Column], names: Sequence[str] | None = None) -> Column:
    """A dict with these names for each row, or else a tuple."""
    fields = list(map(to_arrow, columns))
    if any(field is None for field in fields):
        return objects(_rows(list(map(to_objects, columns)), names))
    return struct_of(fields, names)


def unzipped(tuples: Column) -> list[Column]:
    """A column for each position."""
    if is_struct(tuples):
        return list(map(from_arrow, tuples.flatten()))
    return list(map(from_objects, zip(*tuples, strict=True)))


def storage_kind(column: Column) -> Hashable:
    return (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else column.type


def common_form(kinds: Iterable[Any], *, are_keys: bool = False) -> Callable[[Column], Column]:
    """A function that gives columns of these storage kinds one kind. Only if nothing else will do is that objects."""
    kinds = set(kinds)
    if len(kinds) < 2:
        return lambda column: column
    common = None
    for kind in kinds:
        if isinstance(kind, tuple):
            if kind[1] or kind[0].kind not in "biuf" or kind[0] in (np.float16, np.longdouble):
                return as_objects
            kind = pa.from_numpy_dtype(kind[0])
        if (common := kind if common is None else filled_type(common, kind, are_keys)) is None:
            return as_objects
    return lambda column: filled(to_arrow(column), common)


def concatenate(columns: Sequence[Column], *, are_keys: bool = False) -> Column:
    if len(columns) == 1:
        return columns[0]
    first, *kinds = map(storage_kind, columns)
    if any(type(kind) is not type(first) or kind != first for kind in kinds):
        columns = list(map(common_form([first, *kinds], are_keys=are_keys), columns))
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def take(column: Column, positions: Array) -> Column:
    """The positions must exist."""
    if len(positions) >= WORTH_A_KERNEL and is_struct(column) and column.type.num_fields and not column.null_count:
        return with_fields(column, lambda field: take(field, positions))
    return taken(column, positions)


def compacted(column: Column) -> Column:
    """A copy that does not keep alive the larger array that it may be a view of."""
    return column.copy() if isinstance(column, np.ndarray) else pa.concat_arrays([column])


def column_bytes(column: Column) -> int:
    """For objects, an estimate from a sample. It depends on the contents alone, so it may decide where to cut."""
    if is_objects(column):
        sample = column[:: max(1, len(column) // _SAMPLE)]
        return len(column) * sum(map(object_bytes, sample)) // max(len(sample), 1)
    if isinstance(column, np.ndarray) or not len(column):
        return int(column.nbytes) if len(column) else 0
    width, others = _layout(column.type)
    size = width * len(column)
    for path, is_text in others:
        leaf = reduce(pa.StructArray.field, path, column)
        offsets = memoryview(leaf.buffers()[1]).cast("B") if is_text else None
        size += leaf.nbytes if offsets is None else _at(offsets, leaf.offset + len(leaf)) - _at(offsets, leaf.offset)
    return int(size)


def _at(offsets: memoryview, position: int) -> int:
    return int.from_bytes(offsets[8 * position : 8 * position + 8], sys.byteorder)


@_by_type
def _layout(kind: pa.DataType) -> tuple[int, list[tuple[tuple[int, ...], bool]]]:
    """The bytes that every row has, and where the fields are that have more, with whether each is text."""
    if pa.types.is_struct(kind):
        fields = [_layout(field.type) for field in kind]
        others = [((at, *path), is_text) for at, (_, own) in enumerate(fields) for path, is_text in own]
        return sum(width for width, _ in fields), others
    if kind == pa.null() or pa.types.is_primitive(kind):
        return 1 if kind == pa.null() else -(-kind.bit_width // 8), []
    return 8, [((), kind in (TEXT, BYTES))]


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
