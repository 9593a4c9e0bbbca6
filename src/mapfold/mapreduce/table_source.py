"""A table's rows as pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.layout import Expect
from mapfold.formats.read_options import ColumnName, read_options
from mapfold.formats.read_table import names_among, open_table
from mapfold.formats.typed import typed_rows
from mapfold.mapreduce.batch import Batch, Stream
from mapfold.mapreduce.columns import Column, as_column, objects, to_objects
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits, row_spans

Columns = ColumnName | Sequence[ColumnName] | None


def table_splits(source: Any, key: Columns, value: Columns, text: Columns, reading: dict[str, Any]) -> Splits[Stream]:
    """Collective."""
    table = open_table(
        source, read_options(reading), Expect([names_among([*_listed(key), *_listed(value), *_listed(text)])])
    )
    keys, values, texts = (
        [table.find(column, name) for column in _listed(given)]
        for name, given in (("key", key), ("value", value), ("text", text))
    )
    if value is None:
        values = [column for column in range(len(table.names)) if column not in keys]
        values = [column for column in values if column < table.width or table.names[column]]
    names = [table.names[column] for column in values]
    if len(set(names)) < len(names):
        raise InputError(f"{table.name} has two columns of one name; rename one, or choose among them with value=")

    def batches(split: tuple[int, list[pa.Array]]) -> Stream:
        first, columns = split
        rows, own, others = len(columns[0]), columns[: len(keys)], columns[len(keys) :]

        def key_column(span: slice) -> Column:
            if not keys:
                return np.arange(first + span.start, first + span.stop)
            parts = [as_column(column[span], "the key") for column in own]
            return parts[0] if _is_one(key) else objects(list(zip(*map(to_objects, parts), strict=True)))

        def value_column(span: slice) -> Column:
            if _is_one(value):
                return as_column(others[0][span], "the value")
            return pa.StructArray.from_arrays(others, names)[span] if others else pa.nulls(span.stop - span.start)

        cut = row_spans(rows, sum(column.nbytes for column in columns))  # a row group may be large
        return Stream(batches=(Batch(key_column(span), value_column(span)) for span in cut))

    return typed_rows(table, [*keys, *values], texts).then(batches)


def _is_one(columns: Columns) -> bool:
    return isinstance(columns, str | int)


def _listed(columns: Columns) -> list[ColumnName]:
    return [columns] if isinstance(columns, str | int) else list(columns or ())
