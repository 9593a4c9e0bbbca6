"""A table's rows for programs, with each column of text that holds numbers as integers or floats."""

from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.table import Rows, TableData
from mapfold.data.types.census import Census, census_and_values
from mapfold.data.types.inference import FEW, NUMBER, ColumnType, count_numbers, kind_of, number_type
from mapfold.data.types.numbers import is_text, without_missing
from mapfold.data.types.numerals import short_floats
from mapfold.runtime.arrays import Array, as_type
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import spare
from mapfold.runtime.memory.store import Store, Stored, bytes_of
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_REMEDY = ", or name the column in text=[...] to keep all of it as text"
#: A longer integer would lose digits, so it is more likely an id.
_INTEGER_DIGITS, _FLOAT_DIGITS = 18, 15
_HEAD_ROWS, _HEAD_SHARE = 64, 8
_KEPT_SHARE, _MOST_KEPT_BYTES = 8, 1 << 29


class TypedRows:
    """Settles the types of these columns, which is collective. Those in `text` stay text."""

    def __init__(self, table: TableData, columns: list[int], text: Collection[int]) -> None:
        self._table, self._text, self._counted = table, text, columns[:1]
        self._lengths: list[int] | None = None
        #: By split and column, what the census has read and the next pass will want: plain numbers, or else the cells.
        self._read: dict[tuple[int, int], Stored[Array | pa.Array]] = {}
        undecided = [own for own in dict.fromkeys(columns) if own not in text and is_text(table.type_of(own))]
        if undecided and not table.is_text:  # one word settles it, and most such columns start with one
            heads = self._census(undecided, slice(0, 1), _HEAD_ROWS)[1]
            undecided = [own for own in undecided if _may_be_numbers(heads[own])]
        self._found: dict[int, Census] = {}
        if undecided:
            self._lengths, self._found = self._enough_census(undecided)
        self._types: dict[int, ColumnType] = {
            column: number_type(own, f"{table.name}: {table.label(column)}", _REMEDY)
            for column, own in self._found.items()
            if _is_converted(own, table.is_text)
        }
        if doubtful := [own for own in self._types if count_numbers(self._found[own]) < self._found[own].present]:
            all_tasks("read", self.select(doubtful), lambda *_: None)  # which names the first cell of other text

    def select(self, columns: list[int]) -> Splits[list[pa.Array]]:
        splits = self._table.select(columns)

        def load(index: int) -> list[pa.Array]:
            known = [self._remembered(index, column) for column in columns]
            if all(own is not None for own in known):
                return known
            rows = splits.load(index)
            return [self._typed(rows, n, columns[n]) if own is None else own for n, own in enumerate(known)]

        return Splits(splits.owners, load)

    def first_rows(self) -> list[int]:
        """The number of each split's first row. Collective."""
        if self._lengths is None:
            self._lengths = all_tasks("read", self._table.select(self._counted), lambda _, rows: len(rows))
        return [0, *accumulate(self._lengths)]

    def _enough_census(self, columns: list[int]) -> tuple[list[int], dict[int, Census]]:
        """That of a column stops after the first splits, if their words alone prove that it is not one of numbers."""
        if not (first := len(self._table.select(columns)) // _HEAD_SHARE):
            return self._census(columns, slice(0, None))
        lengths, found = self._census(columns, slice(0, first))
        wordy = [own for own in columns if _words(found[own]) > sum(lengths) / 2]
        more, later = self._census(columns, slice(first, None), uncounted=wordy)
        if unproven := [own for own in wordy if _words(found[own]) < FEW * sum(lengths + more)]:
            later |= self._census(unproven, slice(first, None))[1]
        return lengths + more, {own: found[own] + later[own] for own in columns}

    def _census(
        self, columns: list[int], splits: slice, most: int | None = None, uncounted: Collection[int] = ()
    ) -> tuple[list[int], dict[int, Census]]:
        # On several ranks, the next pass would mostly meet a split on another one.
        store, room = Store(), spare() // _KEPT_SHARE if self._table.is_text and world().size == 1 else 0
        every = self._table.select(columns)

        def count(split: int, rows: Rows) -> tuple[int, list[Census]]:
            some = replace(rows, columns=[rows.column(n)[:most] for n in range(len(columns))])
            each = (
                (Census(), None) if own in uncounted else census_and_values(some, n) for n, own in enumerate(columns)
            )
            found, values = zip(*each, strict=True)
            read = [rows.column(n) if own is None else own for n, own in enumerate(values)]
            if rows.decimal in (None, ".") and len(every) * bytes_of(read) <= min(room, _MOST_KEPT_BYTES):
                for column, own in zip(columns, read, strict=True):
                    self._read[splits.start + split, column] = store.put(own)
            return len(rows), list(found)

        counted = all_tasks("read", every.part(splits), count)
        found = {column: Census.total(own[n] for _, own in counted) for n, column in enumerate(columns)}
        return [rows for rows, _ in counted], found

    def _remembered(self, split: int, column: int) -> pa.Array | None:
        if (stored := self._read.pop((split, column), None)) is None:
            return None
        read, found = stored.get(), self._found[column]
        if not isinstance(read, np.ndarray):
            return None if column in self._types else read
        if column not in self._types or found.plain < found.present:
            return None
        return _as_arrow(read, are_integers=found.integers == found.present)

    def _typed(self, rows: Rows, n: int, column: int) -> pa.Array:
        if column not in self._types:
            return rows.column(n).cast(pa.large_string()) if column in self._text else rows.column(n)
        if self._found[column].integers == self._found[column].present:
            return _integers(rows, n)
        return _as_arrow(self._types[column].values(rows, n, _REMEDY), are_integers=False)


def _as_arrow(values: Array, *, are_integers: bool) -> pa.Array:
    is_missing = np.isnan(values)
    mask = is_missing if is_missing.any() else None
    if are_integers:
        values = (values if mask is None else np.where(mask, 0, values)).astype(np.int64)
    return pa.array(values, mask=mask)


def _words(found: Census) -> int:
    """The cells that are no numbers, whatever the rest of the column holds."""
    return found.present - found.numbers - found.worded


def _may_be_numbers(found: Census) -> bool:
    return not _words(found) and not found.named


def _is_converted(found: Census, is_untyped: bool) -> bool:
    """Numerals that a typed table holds as text were made so on purpose, unless its reader could not parse them."""
    most_digits = _INTEGER_DIGITS if found.integers == found.present else _FLOAT_DIGITS
    may_be_ids = found.longest > most_digits and 2 * found.integers >= found.present
    if kind_of(found) != NUMBER or not found.present or may_be_ids:
        return False
    return is_untyped or (count_numbers(found) == found.present and found.present + found.marked > found.plain)


def _integers(rows: Rows, index: int) -> pa.Array:
    cells = as_type(rows.column(index), pa.large_string())
    if (values := short_floats(cells)) is not None:
        return _as_arrow(values, are_integers=True)
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        cells = without_missing(rows.text(index))
    return cells.cast(pa.int64())
