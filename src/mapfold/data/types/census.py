"""Counts the cells of a column by sort. Counts of any splits add up, so a type cannot depend on where a file is cut."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import DATE_ORDERS
from mapfold.data.table import Rows, TableData
from mapfold.data.types import dates
from mapfold.data.types.numbers import SHEET_ERRORS, holds_text, is_numeric, is_text, without_missing
from mapfold.data.types.numerals import Numerals, read_numerals
from mapfold.data.types.spellings import Shapes, Spelling
from mapfold.runtime.arrays import Array
from mapfold.runtime.tasks import all_tasks

_DAY_SECONDS = 86_400
#: A quick test, which every number, date and error of a spreadsheet passes.
_MAY_BE_MORE_THAN_WORDS = r"[0-9#]|inf|nan|(?:\A|[^a-z])-|-\z"


@dataclass(frozen=True)
class Census:
    present: int = 0  # not missing
    marked: int = 0  # missing by a mark such as N/A
    named: int = 0  # booleans, the categories of a typed table, and such numerals as 007
    # Numbers, with a spreadsheet's failures to compute one, and of those:
    numbers: int = 0
    plain: int = 0  # as a program writes them
    integers: int = 0  # plain and whole, in text
    unitless: int = 0  # other than 0
    units: frozenset[str] = frozenset()
    marks: frozenset[str] = frozenset()  # the decimal marks that are proved by numbers that are not plain
    longest: int = 0  # the digits of an integer
    # Numbers before a word, which is a unit only if it is always the same:
    worded: int = 0
    words: frozenset[str] = frozenset()
    # Dates in either order and in each, and of those:
    dates: int = 0
    day_first: int = 0
    month_first: int = 0
    either_way: int = 0  # that differ with the order
    open_centuries: int = 0
    zoned: int = 0
    local: int = 0  # with a time of day but no zone

    def __add__(self, other: "Census") -> "Census":
        pairs = zip(vars(self).items(), vars(other).values(), strict=True)
        total: dict[str, Any] = {
            name: _few(own | theirs) if isinstance(own, frozenset) else own + theirs for (name, own), theirs in pairs
        }
        total["longest"] = max(self.longest, other.longest)
        return Census(**total)

    @staticmethod
    def total(parts: "Iterable[Census]") -> "Census":
        return reduce(Census.__add__, list(parts) or [Census()])


def census_and_values(rows: Rows, index: int) -> tuple[Census, Array | None]:
    """With the values, if the cells are short numerals, since those come from the same pass."""
    may_be_numerals = not isinstance(rows.columns, np.ndarray) and is_text(rows.column(index).type)
    if may_be_numerals and (numerals := read_numerals(rows.column(index))) is not None:
        return _plain_numbers(numerals), numerals.values
    return _census(rows, index), None


def census(rows: Rows, index: int) -> Census:
    """Cells of a type that is neither numbers, dates nor text are just present."""
    return census_and_values(rows, index)[0]


def _census(rows: Rows, index: int) -> Census:
    if isinstance(rows.columns, np.ndarray):
        return Census(len(rows), numbers=len(rows), plain=len(rows))
    column = rows.column(index)
    filled = len(column) - column.null_count
    if pa.types.is_dictionary(column.type):
        decoded = replace(rows, columns=[column.dictionary_decode()], labels=[rows.labels[index]])
        return replace(census(decoded, 0), named=filled)
    if is_numeric(column.type):
        return Census(filled, named=filled * pa.types.is_boolean(column.type), numbers=filled, plain=filled)
    if dates.is_temporal(column.type):
        return Census(filled) + _dates(column, np.ones(len(column), np.int64))
    if not holds_text(column.type):
        return Census(filled)
    distinct, counts = pc.value_counts(column).flatten()
    text = replace(rows, columns=[distinct], labels=[rows.labels[index]]).text(0)
    cells, repeats = without_missing(text), counts.to_numpy()
    is_present = _flags(cells.is_valid())
    marked = Census(marked=int(repeats[_flags(text.is_valid()) & ~is_present].sum()))
    if (numerals := read_numerals(cells, repeats)) is not None:
        return marked + _plain_numbers(numerals)
    suspects = pc.match_substring_regex(cells, _MAY_BE_MORE_THAN_WORDS, ignore_case=True).fill_null(False)
    is_suspect = _flags(suspects)
    words = Census(int(repeats[is_present & ~is_suspect].sum()))
    return marked + words + (_other_text(cells.filter(suspects), repeats[is_suspect]) if is_suspect.any() else Census())


def whole_census(table: TableData, columns: list[int]) -> list[Census]:
    """Collective."""
    parts = all_tasks("read", table.select(columns), lambda _, rows: [census(rows, n) for n in range(len(columns))])
    return [Census.total(part[n] for part in parts) for n in range(len(columns))]


def _flags(column: pa.Array) -> Array:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _plain_numbers(found: Numerals) -> Census:
    return Census(
        found.present,
        named=found.padded,
        numbers=found.present,
        plain=found.present,
        integers=found.integers,
        unitless=found.nonzero,
        longest=found.longest,
    )


def _other_text(cells: pa.Array, repeats: Array) -> Census:
    """Of cells that each occur so many times."""
    shapes = Shapes.of(cells)
    counts = np.bincount(shapes.places, repeats, len(shapes.spellings)).astype(np.int64)
    found = [(own, count) for own, count in zip(shapes.spellings, counts.tolist(), strict=True) if own]
    dressed = [(own, count) for own, count in found if not own.is_word and not _is_plain(own)]
    infinite = sum(count for own, count in found if _is_plain(own) and own.digits.lower().startswith("inf"))
    undefined = sum(count for own, count in found if _is_plain(own) and own.digits.lower() == "nan")
    is_numeral = np.array([bool(own and _is_plain(own) and not own.digits.isalpha()) for own in shapes.spellings])
    chosen = is_numeral[shapes.places]
    numerals = read_numerals(cells.filter(chosen), repeats[chosen])
    assert numerals is not None
    failures = int(repeats[_flags(pc.is_in(cells, pa.array(SHEET_ERRORS, cells.type)))].sum())
    others = Census(
        int(repeats.sum()) - numerals.present - undefined,
        marked=undefined,
        numbers=sum(count for _, count in dressed) + failures + infinite,
        plain=infinite,
        unitless=sum(count for own, count in dressed if not own.unit) + infinite,
        units=_few(own.unit for own, _ in dressed if own.unit),
        marks=_few(own.marks for own, _ in found if len(own.marks) == 1 and not _is_plain(own)),
        worded=sum(count for own, count in found if own.is_word),
        words=_few(own.unit for own, _ in found if own.is_word),
    )
    shaped = dates.shaped_like_dates(cells)
    moments = _dates(cells.filter(shaped), repeats[_flags(shaped)]) if shaped.true_count else Census()
    return _plain_numbers(numerals) + others + moments


def _is_plain(spelling: Spelling) -> bool:
    return spelling.is_bare and spelling.is_plain


def _dates(cells: pa.Array, repeats: Array) -> Census:
    def count(flags: Array) -> int:
        return int(repeats[flags].sum())

    first, second = (dates.read_moments(cells, order, dates.POSIX_YEARS) for order in DATE_ORDERS[:2])
    either = np.fmax(first.seconds, second.seconds)
    is_zoned = first.is_zoned | second.is_zoned
    return Census(
        dates=count(~np.isnan(either)),
        day_first=count(~np.isnan(first.seconds)),
        month_first=count(~np.isnan(second.seconds)),
        either_way=count((first.seconds < second.seconds) | (first.seconds > second.seconds)),
        open_centuries=count(first.has_open_century | second.has_open_century),
        zoned=count(is_zoned),
        local=count(~is_zoned & (np.where(np.isfinite(either), either, 0) % _DAY_SECONDS != 0)),
    )


def _few(texts: Iterable[str]) -> frozenset[str]:
    """Enough to show that they differ, and the same ones however the cells are grouped."""
    return frozenset(sorted(set(texts))[:3])
