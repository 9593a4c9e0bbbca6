"""A table's rows for programs, with each column of text that holds numbers as integers or floats."""

from collections.abc import Collection
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.table import Rows, TableData
from mapfold.data.types.census import Census, census
from mapfold.data.types.inference import NUMBER, ColumnType, count_numbers, kind_of, number_type
from mapfold.data.types.numbers import is_text, without_missing
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_REMEDY = ", or name the column in text=[...] to keep all of it as text"
#: A longer integer would lose digits, so it is more likely an id.
_INTEGER_DIGITS, _FLOAT_DIGITS = 18, 15


def typed_rows(table: TableData, columns: list[int], text: Collection[int]) -> Splits[tuple[int, list[pa.Array]]]:
    """Each split's first row number and columns. Collective. Columns in `text` stay text."""
    splits = table.select(columns)
    undecided = [n for n, column in enumerate(columns) if column not in text and is_text(table.type_of(column))]
    counted = all_tasks("read", splits, lambda _, rows: (len(rows), [census(rows, n) for n in undecided]))
    firsts = [0, *accumulate(rows for rows, _ in counted)]
    found = {n: Census.total(censuses[at] for _, censuses in counted) for at, n in enumerate(undecided)}
    types: dict[int, ColumnType] = {
        n: number_type(own, f"{table.name}: {table.label(columns[n])}", _REMEDY)
        for n, own in found.items()
        if _is_converted(own, table.is_text)
    }

    def convert(rows: Rows, n: int) -> pa.Array:
        if n not in types:
            return rows.column(n).cast(pa.large_string()) if columns[n] in text else rows.column(n)
        if found[n].integers == found[n].present:
            return _integers(rows, n)
        return pa.array(floats := types[n].values(rows, n, _REMEDY), mask=np.isnan(floats))

    def load(index: int) -> tuple[int, list[pa.Array]]:
        rows = splits.load(index)
        return firsts[index], [convert(rows, n) for n in range(len(columns))]

    typed = Splits(splits.owners, load)
    if any(count_numbers(found[n]) < found[n].present for n in types):
        all_tasks("read", typed, lambda *_: None)  # which names the first cell of other text
    return typed


def _is_converted(found: Census, is_untyped: bool) -> bool:
    """Numerals that a typed table holds as text were made so on purpose, unless its reader could not parse them."""
    most_digits = _INTEGER_DIGITS if found.integers == found.present else _FLOAT_DIGITS
    if kind_of(found) != NUMBER or not found.present or found.longest > most_digits:
        return False
    return is_untyped or (count_numbers(found) == found.present and found.present + found.marked > found.plain)


def _integers(rows: Rows, index: int) -> pa.Array:
    cells = rows.column(index)
    if not pc.all(pc.ascii_is_decimal(cells.cast(pa.large_string()))).as_py():
        cells = without_missing(rows.text(index))
    return cells.cast(pa.int64())
