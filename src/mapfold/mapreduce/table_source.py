"""A table's rows as pairs."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from mapfold.data.read_options import TABLE_INPUT, Columns, ReadOptions, TableReading, listed
from mapfold.data.table import fold_name
from mapfold.data.types.typed_rows import TypedRows
from mapfold.io.csv.layout import Expect
from mapfold.io.read_table import names_among, open_table
from mapfold.mapreduce.columns.batch import BATCH_BYTES, Batch, Stream
from mapfold.mapreduce.columns.column import from_arrow, zipped
from mapfold.mapreduce.columns.naming import Label, Naming, Wanted, unused
from mapfold.runtime.errors import InputError
from mapfold.runtime.options import Option
from mapfold.runtime.splits import Splits, spans


class FromTableOptions(TableReading):
    table: Annotated[Any, TABLE_INPUT]
    key: Annotated[Columns, Option("A column, or a list of them for a tuple. By default, the row's number from 0.")] = (
        None
    )
    value: Annotated[Columns, Option("A column, or a list of them for a dict. By default, all the others.")] = None
    _: KW_ONLY
    text: Annotated[Columns, Option("Columns that are not to be read as numbers.")] = None


def table_pairs(options: FromTableOptions) -> tuple[Callable[[Wanted], Splits[Stream]], Naming]:
    """A function that gives the pairs, with None in the columns that are not wanted, and their names. Collective."""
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
    key_names, names = ([table.names[column] for column in own] for own in (keys, values))
    if len(set(names)) < len(names):
        raise InputError(f"{table.name} has two columns of one name; rename one, or choose among them with value=")
    typed = TypedRows(table, [*keys, *values], texts)
    firsts = [] if keys else typed.first_rows()

    def select(wanted: Wanted) -> Splits[Stream]:
        used = [own for own in values if wanted is None or fold_name(table.names[own]) in wanted]
        read = list(dict.fromkeys([*keys, *used])) or values[:1]
        splits = typed.select(read)

        def load(index: int) -> Stream:
            columns = dict(zip(read, map(from_arrow, splits.load(index)), strict=True))
            rows = len(columns[read[0]])
            own, others = ([columns.get(column, pa.nulls(rows)) for column in part] for part in (keys, values))
            whole = Batch(
                np.arange(firsts[index], firsts[index] + rows) if not keys else own[0] if _is_one(key) else zipped(own),
                pa.nulls(rows) if not values else others[0] if _is_one(value) else zipped(others, names),
            )
            cut = spans(rows, max(1, 2 * BATCH_BYTES * rows // (whole.nbytes + 1)))  # a row group may be large
            return Stream(batches=(whole[span] for span in cut))

        return Splits(splits.owners, load)

    key_names = key_names or [unused("key", set(map(fold_name, names)))]  # the row's number
    key_label = Label.of(key_names if keys and not _is_one(key) else key_names[0])
    return select, Naming(key_label, Label.of(names[0] if _is_one(value) else names))


def _is_one(columns: Columns) -> bool:
    return isinstance(columns, str | int)
