"""Tables in memory: NumPy, Arrow, pandas and Polars objects, dicts of columns, and single columns."""

import sys
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.table import Rows, TableData, TableSource, column_label, positions
from mapfold.data.types.numbers import NOT_COMMA, is_numeric, spelled_cell
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Local, Splits, row_spans, unwrap

_UNNAMED = "value"
_PLAIN_TYPES = {
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
    pa.float16().id: pa.float32(),
}


@dataclass(frozen=True)
class _Frame:
    data: pa.Table | Array
    index_width: int = 0
    has_mixed_column: bool = False


def is_pandas(source: Any) -> bool:
    return _is_of(source, "pandas", "DataFrame", "Series")


def is_frame(source: Any) -> bool:
    part = unwrap(source)[0]
    is_dict = isinstance(part, dict) and not hasattr(part, "tocoo")  # one of SciPy's sparse formats is a dict
    is_stream = hasattr(part, "__arrow_c_stream__") and not is_column(part)
    return (
        is_dict
        or is_stream
        or isinstance(part, TableSource)
        or _is_records(part)
        or _is_of(part, "pandas", "DataFrame")
        or _is_of(part, "polars", "LazyFrame")
    )


def is_column(source: Any) -> bool:
    """A Series, an Arrow array, or a list or an array of texts."""
    part = unwrap(source)[0]
    if isinstance(part, list | tuple) or (isinstance(part, np.ndarray) and part.ndim == 1):
        return isinstance(next((cell for cell in part if cell is not None), None), str)
    is_series = _is_of(part, "pandas", "Series", "Index") or _is_of(part, "polars", "Series")
    return is_series or isinstance(part, pa.Array | pa.ChunkedArray) or hasattr(part, "__arrow_array__")


def open_frame(source: Any, decimal: str | None = None) -> TableData:
    """Collective."""
    part, as_splits = unwrap(source)
    frame = (
        _converted(part, decimal, is_whole=not isinstance(source, Local))
        if is_frame(part) or is_column(part)
        else _Frame(as_numbers(part, "the table"))
    )
    data, width = frame.data, frame.data.shape[1]
    if not isinstance(source, Local):
        check_same(data, "the table")
    names = data.column_names if isinstance(data, pa.Table) else None
    types = data.schema.types if isinstance(data, pa.Table) else [pa.float64()] * width
    if isinstance(source, Local):
        types = _common_types(names, types, len(data))
    name = f"rank {world().rank}'s part of the table" if isinstance(source, Local) else "the table"
    size = sum(map(_bytes_of, data.columns)) if isinstance(data, pa.Table) else data.nbytes
    size = size if isinstance(source, Local) else world().broadcast(size)  # equal tables may differ in it
    spans = as_splits(row_spans(len(data), size))
    decimal = decimal or (NOT_COMMA if frame.has_mixed_column else None)

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(names, column) for column in wanted]

        def load(span: slice) -> Rows:
            if isinstance(data, pa.Table):
                columns: Any = [plain_column(data.column(column)[span]) for column in wanted]
            else:
                columns = data[span] if wanted == list(range(width)) else data[span][:, wanted]
            return Rows(columns, labels, lambda row: f"{name}, row {span.start + row:,} (from 0)", decimal)

        return spans.then(load)

    types, index = list(map(plain_type, types)), range(width - frame.index_width, width)
    return TableData("the table", names or positions(width), names is not None, select, types, index=index)


def spread_table(name: str, schema: pa.Schema, parts: Splits[pa.Table]) -> TableData:
    """Arrow tables of one schema, which stay on their ranks."""

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(schema.names, column) for column in wanted]

        def load(index: int) -> Rows:
            part = parts.load(index)
            columns = [plain_column(part.column(column)) for column in wanted]
            return Rows(columns, labels, lambda row: f"{name}, row {row:,} of part {index:,} (from 0)")

        return Splits(parts.owners, load)

    return TableData(name, schema.names, True, select, list(map(plain_type, schema.types)))


def as_arrow(columns: Any) -> pa.Table:
    """Not collective."""
    return _converted(columns, None, is_whole=True).data


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Not every version of Arrow computes with views or half floats."""
    if is_of_pandas(kind):
        return pa.large_string()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), plain_type(kind.value_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = kind.value_field.with_type(plain_type(kind.value_type))
        return pa.list_(inner) if pa.types.is_list(kind) else pa.large_list(inner)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain_type(field.type)) for field in kind])
    return _PLAIN_TYPES.get(kind.id, kind)


def plain_column(column: pa.ChunkedArray) -> pa.Array:
    kind = plain_type(column.type)
    if is_of_pandas(getattr(column.type, "value_type", column.type)) and not pa.types.is_nested(column.type):
        text = pandas_text(column.combine_chunks())
        return text.dictionary_encode() if pa.types.is_dictionary(kind) else text
    column = column if kind == column.type else column.cast(kind)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_of_pandas(kind: pa.DataType) -> bool:
    """A period or an interval, which is stored as counts that mean nothing by themselves."""
    return getattr(kind, "extension_name", "").startswith("pandas.")


def pandas_text(column: pa.Array) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    is_missing = column.is_null().to_numpy(zero_copy_only=False)
    return pa.array(list(map(str, pa.table({"": column}).to_pandas()[""])), pa.large_string(), mask=is_missing)


def as_numbers(source: Any, name: str) -> Array:
    """A two-dimensional array of real numbers, not copied if it is one. Masked cells become NaN."""
    try:
        array = np.ma.filled(source.astype(np.float64), np.nan) if np.ma.isMaskedArray(source) else np.asarray(source)
        if array.dtype == object and array.ndim == 2:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        found = f"an array of {array.dtype} with shape {array.shape}" if array.ndim else type(source).__name__
        raise InputError(f"{name} must be a path, a data frame or a two-dimensional array of real numbers, not {found}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def index_names(levels: list[Any], columns: list[str], rows: int) -> list[str]:
    """Of the columns that stand for a pandas index. One unnamed level matters only as the labels of a matrix."""
    if levels == [None]:
        return [""] if rows == len(columns) and "" not in columns else []
    names = [f"level_{number}" if level is None else str(level) for number, level in enumerate(levels)]
    return [f"{name} (index)" if name in columns else name for name in names]


def _bytes_of(column: pa.ChunkedArray) -> int:
    """Not every version of Arrow can measure a slice of views."""
    is_flat = pa.types.is_primitive(column.type)
    return int(column.nbytes if is_flat or "_view" not in str(column.type) else column.get_total_buffer_size())


def _is_records(source: Any) -> bool:
    return isinstance(source, list) and bool(source) and all(isinstance(record, dict) for record in source)


def _is_of(source: Any, package: str, *classes: str) -> bool:
    module = sys.modules.get(package)
    return module is not None and isinstance(source, tuple(getattr(module, name) for name in classes))


def _common_types(names: list[str] | None, types: list[pa.DataType], rows: int) -> list[pa.DataType]:
    """Collective. An empty part may have made its types up."""
    parts = world().allgather((names, len(types), types if rows else None))
    if any(part[:2] != parts[0][:2] for part in parts):
        raise InputError("the ranks' parts of the table have different columns; make them alike")
    by_column = zip(*(part[2] for part in parts if part[2]), strict=True)
    chosen = [next((kind for kind in kinds if not is_numeric(kind)), kinds[0]) for kinds in by_column]
    return chosen or [pa.null()] * len(types)


def _converted(source: Any, decimal: str | None, *, is_whole: bool) -> _Frame:
    if _is_records(source):
        source = {key: [record.get(key) for record in source] for key in dict.fromkeys(chain.from_iterable(source))}
    if _is_of(source, "polars", "LazyFrame"):
        source = source.collect()
    if is_column(source):
        name = getattr(source, "name", None) or _UNNAMED
        source = source.to_frame(name) if _is_of(source, "pandas", "Series") else {name: source}
    try:
        if not (is_pandas(source) or isinstance(source, dict)):
            return _Frame(pa.table(source))
        names, values = [str(name) for name in source], [column for _, column in source.items()]
        index = (
            index_names(list(source.index.names), names, len(source) if is_whole else -1) if is_pandas(source) else []
        )
        values += [source.index.get_level_values(level) for level in range(len(index))]
        columns = [_typed(column) for column in values]
        is_mixed = any(column is None for column in columns)
        columns = [
            _spelled(own, decimal) if column is None else column for column, own in zip(columns, values, strict=True)
        ]
        return _Frame(pa.table(columns, [*names, *index]), len(index), is_mixed)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"the table cannot be read: {error}; give it columns of one length") from None


def _typed(values: Any) -> pa.Array | pa.ChunkedArray | None:
    """None if they have no one type."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        if _is_of(values, "pandas", "Series") and isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            numbers = values.to_numpy()  # which Arrow takes several times sooner
            return pa.array(numbers, from_pandas=numbers.dtype.kind == "f" and np.isnan(numbers).any())
        return values.to_arrow() if _is_of(values, "polars", "Series") else pa.array(values)
    except (pa.ArrowException, TypeError, OverflowError):
        return None


def _spelled(values: Any, decimal: str | None) -> pa.Array:
    """As their CSV would hold them."""
    cells = values.astype(object).where(values.notna(), None) if hasattr(values, "notna") else values
    return pa.array([spelled_cell(cell, decimal) or None for cell in cells], pa.large_string())
