"""Several columns, as users' batch functions take and return them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.frames import as_arrow as table_of
from mapfold.data.frames import is_frame, plain_column, plain_type
from mapfold.mapreduce.columns.column import (
    Column,
    compacted,
    from_arrow,
    from_objects,
    is_objects,
    is_valid,
    objects,
    take,
    to_arrow,
    to_objects,
    with_gaps,
    zipped,
)
from mapfold.mapreduce.columns.copies import own_column
from mapfold.mapreduce.columns.structs import is_struct, names_of
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError


class Fields:
    """The tuples or the dicts of a batch, in columns.

    `fields.columns` is a tuple of the columns, and `fields["name"]` gets or sets one of a dict's. It is also a sequence
    of the tuples or dicts: it has their number as its length, and takes a position, a slice, a mask or positions.
    Those rows are made on request, so to change the fields, change a column.
    """

    def __init__(self, columns: list[Any], names: list[str] | None, missing: Array | None = None) -> None:
        self.columns, self.names = tuple(columns), names
        self._missing = missing  # the rows that are None, as where a join found no match
        self._lent: list[tuple[list[Any], list[Any]]] = []  # dicts that were asked for, and copies of them

    def tolist(self) -> list[Any]:
        """The tuples or the dicts."""
        rows = to_objects(self._joined())
        if self.names:
            self._lent.append((rows.copy(), [row and row.copy() for row in rows]))
        return rows

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return objects(self.tolist())

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != other

    def __repr__(self) -> str:
        return f"<Fields of {len(self):,} rows: {', '.join(self.names or ['tuples'])}>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if self.names is None or index not in self.names:
                raise KeyError(f"{self!r} has no column {index!r}")
            return self.columns[self.names.index(index)]
        if isinstance(index, int | np.integer):
            row = range(len(self))[index]
            return self[row : row + 1].tolist()[0]
        rows: Any = index if isinstance(index, slice) else np.arange(len(self))[np.asarray(index)]
        is_taken = not isinstance(rows, slice)
        columns = [take(own, rows) if is_taken and isinstance(own, pa.Array) else own[rows] for own in self.columns]
        part = Fields(columns, self.names, None if self._missing is None else self._missing[rows])
        part._lent = self._lent
        return part

    def __setitem__(self, name: str, column: Any) -> None:
        if self.names is None or not isinstance(name, str):
            raise TypeError("only a named column can be set; for tuples, return a tuple of the new columns")
        named = {**dict(zip(self.names, self.columns, strict=True)), name: column}
        self.names, self.columns = list(named), tuple(named.values())

    def _as_column(self, copy: bool) -> Column:
        """Of those that a function has returned."""
        if any(rows != copies for rows, copies in self._lent):
            raise InputError(
                "a function changed a row of mf.Fields, which would be lost; "
                'set a column, as in values["name"] = ..., or return the changed rows in a list'
            )
        return self._joined(copy)

    def _joined(self, copy: bool = False) -> Column:
        column = _several(self.columns, self.names, "the fields", copy)
        return column if self._missing is None else with_gaps(column, self._missing)


def for_user(column: Column) -> Any:
    """A column that a user may change. Its form follows from its values, and not from the steps that it came by."""
    if is_struct(column) and column.type.num_fields:
        missing = ~is_valid(column) if column.null_count else None
        return Fields(list(map(_field_for_user, column.flatten())), names_of(column), missing)
    if is_objects(column) and (places := _places(present := [item for item in column if item is not None])):
        parts = ([None if item is None else item[place] for item in column] for place in places)
        missing = np.array([item is None for item in column]) if len(present) < len(column) else None
        names = list(places) if isinstance(present[0], dict) else None
        return Fields([_field_for_user(objects(part)) for part in parts], names, missing)
    return own_column(from_arrow(column) if isinstance(column, pa.Array) else column)


def _field_for_user(column: Column) -> Any:
    plain = to_arrow(column)
    return for_user(column if plain is None else plain)


def _places(items: list[Any]) -> Sequence[Any]:
    """The positions or the names that all of them have, if they are tuples or dicts."""
    kinds = set(map(type, items))
    if kinds == {tuple} and len(set(map(len, items))) == 1:
        return range(len(items[0]))
    is_alike = kinds == {dict} and all(item.keys() == items[0].keys() for item in items)
    return list(items[0]) if is_alike and all(isinstance(name, str) for name in items[0]) else ()


def as_column(source: Any, what: str, *, copy: bool = False) -> Column:
    """A user's NumPy, Arrow, pandas or Polars array, or list; or a tuple, a dict or a table of several."""
    if isinstance(source, Fields):
        return source._as_column(copy)
    if isinstance(source, Mapping):
        return _several(list(source.values()), list(map(str, source)), what, copy)
    if are_columns(source):
        return _several(source, None, what, copy)
    column = _one_column(source, what)
    if not copy:
        return column
    return compacted(column) if is_struct(column) else own_column(column)  # a frame may be made of NumPy's arrays


def _several(sources: Sequence[Any], names: list[str] | None, what: str, copy: bool) -> Column:
    columns = [as_column(source, what, copy=copy) for source in sources]
    if len(lengths := set(map(len, columns))) != 1:
        raise InputError(f"{what} must be columns of one length, not of {sorted(lengths) or 'none'}")
    return zipped(columns, names)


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
