"""A table's rows as pairs."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from mapfold.data.read_options import TABLE_INPUT, Columns, ReadOptions, TableReading, listed
from mapfold.data.types.typed_rows import typed_rows
from mapfold.io.csv.layout import Expect
from mapfold.io.read_table import names_among, open_table
from mapfold.mapreduce.batch import Batch, Stream
from mapfold.mapreduce.columns import Column, as_column, objects, to_objects
from mapfold.runtime.errors import InputError
from mapfold.runtime.options import Option
from mapfold.runtime.splits import Splits, row_spans


class FromTableOptions(TableReading):
    table: Annotated[Any, TABLE_INPUT]
    key: Annotated[Columns, Option("A column, or a list of them for a tuple. By default, the row's number from 0.")] = (
        None
    )
    value: Annotated[Columns, Option("A column, or a list of them for a dict. By default, all the others.")] = None
    _: KW_ONLY
    text: Annotated[Columns, Option("Columns that are not to be read as numbers.")] = None


def table_splits(options: FromTableOptions) -> Splits[Stream]:
    """Collective."""
    key, value, text = options.key, options.value, options.text
    expect = Expect([names_among([*listed(key), *listed(value), *listed(text)])])
    table = open_table(options.table, ReadOptions.of(options), expect)
    keys, values, texts = (
        [table.find(column, name) for column in listed(given)]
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
