"""A table's rows for programs, with each column of text that holds numbers as integers or floats."""

from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.table import Rows, TableData
from mapfold.data.types.census import Census, census
from mapfold.data.types.inference import NUMBER, ColumnType, count_numbers, kind_of, number_type
from mapfold.data.types.numbers import is_text, without_missing
from mapfold.data.types.numerals import short_floats
from mapfold.runtime.arrays import as_type
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_REMEDY = ", or name the column in text=[...] to keep all of it as text"
#: A longer integer would lose digits, so it is more likely an id.
_INTEGER_DIGITS, _FLOAT_DIGITS = 18, 15
_HEAD_ROWS = 64


class TypedRows:
    """Settles the types of these columns, which is collective. Those in `text` stay text."""

    def __init__(self, table: TableData, columns: list[int], text: Collection[int]) -> None:
        self._table, self._text, self._counted = table, text, columns[:1]
        self._lengths: list[int] | None = None
        undecided = [own for own in dict.fromkeys(columns) if own not in text and is_text(table.type_of(own))]
        if undecided and not table.is_text:  # one word settles it, and most such columns start with one
            heads = self._census(undecided, slice(0, 1), _HEAD_ROWS)[1]
            undecided = [own for own in undecided if _may_be_numbers(heads[own])]
        self._found: dict[int, Census] = {}
        if undecided:
            self._lengths, self._found = self._census(undecided, slice(0, None), None)
        self._types: dict[int, ColumnType] = {
            column: number_type(own, f"{table.name}: {table.label(column)}", _REMEDY)
            for column, own in self._found.items()
            if _is_converted(own, table.is_text)
        }
        if doubtful := [own for own in self._types if count_numbers(self._found[own]) < self._found[own].present]:
            all_tasks("read", self.select(doubtful), lambda *_: None)  # which names the first cell of other text

    def select(self, columns: list[int]) -> Splits[list[pa.Array]]:
        return self._table.select(columns).then(lambda rows: [self._typed(rows, *own) for own in enumerate(columns)])

    def first_rows(self) -> list[int]:
        """The number of each split's first row. Collective."""
        if self._lengths is None:
            self._lengths = all_tasks("read", self._table.select(self._counted), lambda _, rows: len(rows))
        return [0, *accumulate(self._lengths)]

    def _census(self, columns: list[int], splits: slice, most: int | None) -> tuple[list[int], dict[int, Census]]:
        def count(_: int, rows: Rows) -> tuple[int, list[Census]]:
            some = replace(rows, columns=[rows.column(n)[:most] for n in range(len(columns))])
            return len(rows), [census(some, n) for n in range(len(columns))]

        counted = all_tasks("read", self._table.select(columns).part(splits), count)
        found = {column: Census.total(own[n] for _, own in counted) for n, column in enumerate(columns)}
        return [rows for rows, _ in counted], found

    def _typed(self, rows: Rows, n: int, column: int) -> pa.Array:
        if column not in self._types:
            return rows.column(n).cast(pa.large_string()) if column in self._text else rows.column(n)
        if self._found[column].integers == self._found[column].present:
            return _integers(rows, n)
        is_missing = np.isnan(floats := self._types[column].values(rows, n, _REMEDY))
        return pa.array(floats, mask=is_missing if is_missing.any() else None)


def _may_be_numbers(found: Census) -> bool:
    return found.numbers + found.worded == found.present and not found.named


def _is_converted(found: Census, is_untyped: bool) -> bool:
    """Numerals that a typed table holds as text were made so on purpose, unless its reader could not parse them."""
    most_digits = _INTEGER_DIGITS if found.integers == found.present else _FLOAT_DIGITS
    if kind_of(found) != NUMBER or not found.present or found.longest > most_digits:
        return False
    return is_untyped or (count_numbers(found) == found.present and found.present + found.marked > found.plain)


def _integers(rows: Rows, index: int) -> pa.Array:
    cells = as_type(rows.column(index), pa.large_string())
    if (values := short_floats(cells)) is not None and not np.isnan(values).any():
        return pa.array(values.astype(np.int64))
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        cells = without_missing(rows.text(index))
    return cells.cast(pa.int64())
