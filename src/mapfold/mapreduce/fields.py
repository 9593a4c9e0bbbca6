"""Several columns, as users' batch functions take and return them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.frames import as_arrow as table_of
from mapfold.data.frames import is_frame, plain_column, plain_type
from mapfold.mapreduce.columns import (
    Column,
    as_objects,
    compacted,
    from_arrow,
    from_objects,
    is_objects,
    objects,
    take,
    to_objects,
    zipped,
)
from mapfold.mapreduce.copies import own_column
from mapfold.mapreduce.structs import is_struct, names_of
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError


class Fields:
    """The tuples or the dicts of a batch, in columns.

    `fields.columns` has all the columns, and `fields["name"]` gives one of a dict's. It is also a sequence of the
    tuples or dicts: it has their number as its length, and takes a position, a slice, a mask or an array of positions.
    """

    def __init__(self, column: pa.StructArray) -> None:
        self._column = column

    @property
    def names(self) -> list[str] | None:
        """The dicts' names. None for tuples."""
        return names_of(self._column)

    @property
    def columns(self) -> tuple[Any, ...]:
        """Copies of the columns, each in the form in which a batch function would get it alone."""
        return tuple(for_user(from_arrow(field)) for field in self._column.flatten())

    def tolist(self) -> list[Any]:
        """The tuples or the dicts."""
        return to_objects(self._column)

    def __len__(self) -> int:
        return len(self._column)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return as_objects(self._column)

    def __repr__(self) -> str:
        return f"<Fields of {len(self):,} rows: {', '.join(self.names or ['tuples'])}>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if index not in (names := self.names or []):
                raise KeyError(f"{self!r} has no column {index!r}")
            return for_user(from_arrow(self._column.flatten()[names.index(index)]))
        if isinstance(index, int | np.integer):
            return to_objects(self._column.slice(range(len(self))[index], 1))[0]
        if isinstance(index, slice):
            return Fields(self._column[index])
        return Fields(take(self._column, np.arange(len(self))[np.asarray(index)]))


def for_user(column: Column) -> Any:
    """A column that a user may change. Its form follows from its values, and not from the steps that it came by."""
    if is_objects(column) and len(column) and type(column[0]) in (tuple, dict):
        column = from_objects(column.tolist())
    if is_struct(column):
        return Fields(column)
    return own_column(from_arrow(column) if isinstance(column, pa.Array) else column)


def as_column(source: Any, what: str, *, copy: bool = False) -> Column:
    """A user's NumPy, Arrow, pandas or Polars array, or list; or a tuple, a dict or a table of several."""
    if isinstance(source, Fields):
        return source._column
    if isinstance(source, Mapping) or are_columns(source):
        parts = [as_column(part, what) for part in (source.values() if isinstance(source, Mapping) else source)]
        if len(lengths := set(map(len, parts))) != 1:
            raise InputError(f"{what} must be columns of one length, not of {sorted(lengths) or 'none'}")
        column = zipped(parts, list(map(str, source)) if isinstance(source, Mapping) else None)
    else:
        column = _one_column(source, what)
    if not copy:
        return column
    return compacted(column) if is_struct(column) else own_column(column)  # a struct may be made of NumPy's arrays


def are_columns(source: Any) -> bool:
    """Whether it is a tuple of arrays."""
    parts = source if isinstance(source, tuple) else ()
    is_array = (isinstance(p, np.ndarray | Fields | pa.Array) or hasattr(p, "__arrow_c_stream__") for p in parts)
    return bool(parts) and all(is_array)


def _one_column(source: Any, what: str) -> Column:
    if isinstance(source, list | tuple):
        return from_objects(source)
    if isinstance(source, range):
        return np.arange(source.start, source.stop, source.step)
    if is_frame(source):
        table = table_of(source)
        return zipped([from_arrow(plain_column(column)) for column in table.columns], table.column_names)
    if type(source).__module__.startswith("pandas") and isinstance(source.dtype, np.dtype):
        source = source.to_numpy()  # Arrow would turn its NaNs into nulls
    if isinstance(source, np.ndarray) and source.ndim:
        if np.ma.is_masked(source):
            return objects(source.tolist())
        if source.dtype.kind in "OUST":
            return from_objects(source.tolist())
        return np.asarray(source, source.dtype.newbyteorder("="))
    if hasattr(source, "__arrow_c_stream__"):
        source = plain_column(pa.chunked_array(source))
    if not isinstance(source, pa.Array):
        raise InputError(f"{what} must be an array or a list, not {type(source).__name__}")
    return from_arrow(source if plain_type(source.type) == source.type else source.cast(plain_type(source.type)))
