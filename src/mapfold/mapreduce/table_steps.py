"""The local steps that see pairs as rows of named columns."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from mapfold.data.frames import as_arrow, is_frame, plain_column
from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import compacted, from_arrow
from mapfold.mapreduce.columns.naming import ColumnNames, Named, Naming, chosen, find, listed_names
from mapfold.mapreduce.export import as_table
from mapfold.runtime.errors import InputError

Step = Callable[[Stream], Stream]


def rekeying(naming: Naming, key: ColumnNames, value: ColumnNames | None) -> Step:
    return lambda stream: Stream(
        batches=(_as_pairs(naming.columns(batch), key, value, "key_by") for batch in coalesced(stream.batches()))
    )


def table_mapping(naming: Naming, function: Callable[[pa.Table], Any], key: ColumnNames | None) -> Step:
    def mapped(stream: Stream) -> Iterator[Batch]:
        for batch in coalesced(stream.batches()):
            table = as_table(batch, naming)
            try:
                answer = function(table)
            except Exception as error:
                error.add_note(f"in map_tables, on a table of {len(table):,} rows")
                raise
            if answer is None or not len(columns := _columns_of(answer)):
                continue
            if key is not None:
                yield _as_pairs(columns, key, None, "the key of map_tables")
                continue
            own = table.column_names[: len(naming.key.split(batch.keys, "key"))]
            is_tuple = naming.key.has_parts or own[0] == "key_1" or len(own) > 1
            yield _as_pairs(columns, own if is_tuple else own[0], None, "the key; give map_tables another with key=")

    return lambda stream: Stream(batches=mapped(stream))


def _columns_of(answer: Any) -> Named:
    """They are copied, as the function may use its arrays again."""
    if not is_frame(answer):
        raise InputError(f"the function of map_tables must return a table or None, not {type(answer).__name__}")
    table = as_arrow(answer)
    if len(set(table.column_names)) < table.num_columns:
        raise InputError(
            f"the function of map_tables returned the columns {table.column_names}; give each its own name"
        )
    names = filter(None, table.column_names if len(table) else ())  # an index of pandas' own has no name
    return {name: from_arrow(compacted(plain_column(table[name]))) for name in names}


def _as_pairs(columns: Named, key: ColumnNames, value: ColumnNames | None, step: str) -> Batch:
    keys = chosen(columns, key, step)
    if value is None:
        taken = {find(columns, name, step) for name in listed_names(key, step)}
        value = [name for name in columns if name not in taken]
    return Batch(keys, chosen(columns, value, step, as_dicts=True) if value else pa.nulls(len(keys)))
