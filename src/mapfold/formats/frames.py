"""Tables in memory: NumPy, Arrow, pandas and Polars objects, and dicts of columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.numbers import is_numeric
from mapfold.formats.table import Rows, Table, boolean_columns, column_label, positions
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world
from mapfold.runtime.sameness import check_same
from mapfold.runtime.splits import Local, Splits, row_spans, unwrap


def is_frame(source: Any) -> bool:
    part = unwrap(source)[0]
    is_dict = isinstance(part, dict) and not hasattr(part, "tocoo")  # one of SciPy's sparse formats is a dict
    return is_dict or (hasattr(part, "__arrow_c_stream__") and type(part).__name__ != "Series")


def open_frame(source: Any) -> Table:
    """Collective."""
    part, as_splits = unwrap(source)
    data = _as_arrow(part) if is_frame(part) else as_numbers(part, "the table")
    if not isinstance(source, Local):
        check_same(data, "the table")
    names = data.column_names if isinstance(data, pa.Table) else None
    width = data.shape[1]
    if isinstance(source, Local) and len(set(world().allgather((width, tuple(names or ()))))) > 1:
        raise InputError("the ranks' parts of the table have different columns; make them alike")
    name = f"rank {world().rank}'s part of the table" if isinstance(source, Local) else "the table"
    spans = as_splits(row_spans(len(data), data.nbytes))

    def select(wanted: list[int]) -> Splits[Rows]:
        labels = [column_label(names, column) for column in wanted]

        def load(span: slice) -> Rows:
            if isinstance(data, pa.Table):
                columns: Any = [data.column(column)[span].combine_chunks() for column in wanted]
            else:
                columns = data[span] if wanted == list(range(width)) else data[span][:, wanted]
            return Rows(columns, labels, lambda row: f"{name}, row {span.start + row:,} (from 0)")

        return spans.then(load)

    numeric = [is_numeric(kind) for kind in data.schema.types] if isinstance(data, pa.Table) else [True] * width
    booleans = boolean_columns(data.schema) if isinstance(data, pa.Table) else []
    return Table("the table", names or positions(width), names is not None, numeric, select, booleans=booleans)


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


def _as_arrow(frame: Any) -> pa.Table:
    try:
        if type(frame).__module__.startswith("pandas"):
            return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the table cannot be read: {error}; give each column one type") from None
