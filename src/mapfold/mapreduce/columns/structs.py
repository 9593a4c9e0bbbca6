"""Tuples and dicts of plain values, as Arrow's struct columns. A tuple's fields have names that no table has."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

_POSITION = "\x1f"


def is_struct(column: Any) -> bool:
    return isinstance(column, pa.StructArray)


def is_tuple_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields and kind.field(0).name == f"{_POSITION}0")


def is_tuples(column: Any) -> bool:
    return is_struct(column) and is_tuple_type(column.type)


def struct_of(fields: Sequence[pa.Array], names: Sequence[str] | None = None) -> pa.StructArray:
    """Dicts with these names, or else tuples."""
    return pa.StructArray.from_arrays(fields, names or [f"{_POSITION}{at}" for at in range(len(fields))])


def names_of(column: pa.StructArray) -> list[str] | None:
    """None for tuples."""
    return None if is_tuples(column) else [field.name for field in column.type]


def with_fields(column: pa.StructArray, change: Callable[[pa.Array], pa.Array]) -> pa.StructArray:
    mask = column.is_null() if column.null_count else None
    return pa.StructArray.from_arrays(list(map(change, column.flatten())), [f.name for f in column.type], mask=mask)


def leaves(column: Any) -> list[Any]:
    """The columns within it that are no structs, in order."""
    return [leaf for field in column.flatten() for leaf in leaves(field)] if is_struct(column) else [column]


def from_leaves(kind: pa.DataType, columns: Iterator[pa.Array]) -> pa.Array:
    """A column of this type's shape."""
    if not pa.types.is_struct(kind):
        return next(columns)
    return struct_of([from_leaves(field.type, columns) for field in kind], [field.name for field in kind])


def filled_type(first: pa.DataType, second: pa.DataType, are_keys: bool) -> pa.DataType | None:
    """The type that both have, given that a column of nothing but None fits any. None if there is none.

    In canonical keys, a tuple is never missing, though its parts may be.
    """
    if first == second:
        return first
    if pa.null() in (first, second):
        other = second if first == pa.null() else first
        return None if are_keys and pa.types.is_struct(other) else other
    if not (pa.types.is_struct(first) and pa.types.is_struct(second)):
        return None
    if (names := [field.name for field in first]) != [field.name for field in second]:
        return None
    kinds = [filled_type(own.type, other.type, are_keys) for own, other in zip(first, second, strict=True)]
    return None if any(kind is None for kind in kinds) else pa.struct(zip(names, kinds, strict=True))


def filled(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """As the type that `filled_type` gave."""
    if column.type == kind:
        return column
    if column.type == pa.null():
        return pa.nulls(len(column), kind)
    kinds = (field.type for field in kind)
    return with_fields(column, lambda field: filled(field, next(kinds)))
