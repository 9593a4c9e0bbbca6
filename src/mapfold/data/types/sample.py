"""What a table's first rows show of its columns, for settling what the columns are for."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa

from mapfold.data.table import HEAD_ROWS, Rows, TableData
from mapfold.data.types import dates
from mapfold.data.types.census import Census, census, whole_census
from mapfold.data.types.inference import DATE, ColumnType, count_numbers, kind_of, number_type
from mapfold.data.types.numbers import is_numeric, is_text, plain_floats, python_values, spelled_cell
from mapfold.runtime.arrays import Array

#: Fewer rows may count up, or be all different, by chance.
EVIDENT_ROWS = 10
INTEGERS, TEXTS = "integers", "texts"
#: What pandas, R and Polars call a column that has no name.
_NO_NAME = re.compile(r"(V|X|column_?)?\d+")
_COLUMNS_AT_ONCE = 128


class Sample:
    """Methods are collective, since they may read the table."""

    def __init__(self, table: TableData) -> None:
        self.table = table
        self._heads, self._censuses, self._cells = dict[int, Rows](), dict[int, Census](), dict[int, list[str]]()

    @cached_property
    def rows(self) -> int:
        return len(self._head(0)[0])

    def census(self, column: int) -> Census:
        """Of the whole column, if the first rows hold nothing."""
        if column not in self._censuses:
            found = census(*self._head(column))
            is_silent = not found.present and self.rows >= min(HEAD_ROWS, len(self.table.sample) or HEAD_ROWS)
            self._censuses[column] = whole_census(self.table, [column])[0] if is_silent else found
        return self._censuses[column]

    def column(self, column: int) -> pa.Array:
        rows, index = self._head(column)
        return rows.column(index)

    def cells(self, column: int) -> list[str]:
        if column not in self._cells:
            spelled = (spelled_cell(cell, None) for cell in python_values(self.column(column)))
            self._cells[column] = [cell.removesuffix(".0") for cell in spelled]
        return self._cells[column]

    def first(self, column: int) -> str:
        return next(iter(self.cells(column)), "")

    def numbers(self, column: int) -> Array | None:
        """None unless there are some, and all are plain."""
        cells = list(filter(None, self.cells(column)))
        return plain_floats(pa.array(cells, pa.large_string())) if cells else None

    def is_unnamed(self, column: int) -> bool:
        return bool(_NO_NAME.fullmatch(self.table.names[column]))

    def counts_rows(self, column: int) -> bool:
        """Whether it rises from row to row, as ids do."""
        values = self.numbers(column)
        is_whole = values is not None and len(values) >= EVIDENT_ROWS and (values == np.floor(values)).all()
        return bool(is_whole and values is not None and (np.diff(values) > 0).all())

    def may_hold_amounts(self, column: int) -> bool:
        kind = self.table.type_of(column)
        if not is_text(kind):
            is_amount = is_numeric(kind) and not pa.types.is_boolean(kind) and not pa.types.is_null(kind)
            return is_amount or self._holds_durations(column)
        found = self.census(column)
        return 0 < found.present <= 2 * (found.numbers + found.worded) or self._holds_durations(column, seconds=False)

    def amount_type(self, column: int) -> ColumnType:
        """Durations are in seconds."""
        if self._holds_durations(column):
            return ColumnType(DATE)
        if not is_text(self.table.type_of(column)):
            return ColumnType()
        return number_type(self.census(column), f"{self.table.name}: {self.table.label(column)}")

    def sort_of_names(self, column: int) -> str | None:
        """INTEGERS, TEXTS, or None if its cells can hardly be names."""
        kind = self.table.type_of(column)
        if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
            return None
        if (values := self.numbers(column)) is not None:
            return INTEGERS if (values == np.floor(values)).all() else None
        found = self.census(column)
        return None if kind_of(found) == DATE or count_numbers(found) == found.present else TEXTS

    def overlap(self, pair: tuple[int, int]) -> float:
        """How far two columns hold the same names, from 0 to 1. A copy of a column does not count."""
        first, second = map(self.cells, pair)
        both = set(first) & set(second) if first != second else set()
        return min(sum(cell in both for cell in cells) for cells in (first, second)) / max(len(first), 1)

    def _holds_durations(self, column: int, *, seconds: bool = True) -> bool:
        kind = self.table.type_of(column)
        if not is_text(kind):
            return bool(pa.types.is_duration(kind) or pa.types.is_time(kind))
        cells = list(filter(None, self.cells(column)))
        return bool(cells) and all(dates.is_duration(cell, seconds=seconds) for cell in cells)

    def _head(self, column: int) -> tuple[Rows, int]:
        lot, index = divmod(column, _COLUMNS_AT_ONCE)
        if lot not in self._heads:
            columns = range(column - index, min(column - index + _COLUMNS_AT_ONCE, len(self.table.names)))
            self._heads[lot] = self.table.head(list(columns))
        return self._heads[lot], index
