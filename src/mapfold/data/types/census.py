"""Counts the cells of a column by sort. Counts of any splits add up, so a type cannot depend on where a file is cut."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import DATE_ORDERS
from mapfold.data.table import Rows, TableData
from mapfold.data.types import dates
from mapfold.data.types.numbers import SHEET_ERRORS, holds_text, is_numeric, plain_floats, without_missing
from mapfold.data.types.spellings import Shapes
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
        total: dict[str, Any] = {}
        for field in fields(self):
            own, theirs = getattr(self, field.name), getattr(other, field.name)
            total[field.name] = _few(own | theirs) if isinstance(own, frozenset) else own + theirs
        return replace(Census(**total), longest=max(self.longest, other.longest))

    @staticmethod
    def total(parts: "Iterable[Census]") -> "Census":
        return reduce(Census.__add__, parts, Census())


def census(rows: Rows, index: int) -> Census:
    """Cells of a type that is neither numbers, dates nor text are just present."""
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
    if (values := plain_floats(column)) is not None:
        return _plain_numbers(column.cast(pa.large_string()), values)
    cells = without_missing(text := rows.text(index))
    marked = Census(marked=cells.null_count - text.null_count)
    if (values := plain_floats(cells)) is not None:
        return marked + _plain_numbers(cells, values)
    suspects = cells.filter(pc.match_substring_regex(cells, _MAY_BE_MORE_THAN_WORDS, ignore_case=True))
    words = Census(len(cells) - cells.null_count - len(suspects))
    return marked + words + (_other_text(suspects) if len(suspects) else Census())


def whole_census(table: TableData, columns: list[int]) -> list[Census]:
    """Collective."""
    parts = all_tasks("read", table.select(columns), lambda _, rows: [census(rows, n) for n in range(len(columns))])
    return [Census.total(part[n] for part in parts) for n in range(len(columns))]


def _plain_numbers(cells: pa.Array, values: Array) -> Census:
    present = int(np.count_nonzero(values == values))
    whole = cells.filter(values == np.floor(values))
    digits = pc.ascii_ltrim(whole, "-+")
    is_integer = pc.ascii_is_decimal(digits)
    digits = digits.filter(is_integer)
    lengths = pc.binary_length(digits)
    return Census(
        present,
        marked=len(cells) - cells.null_count - present,
        named=pc.and_(pc.starts_with(digits, "0"), pc.greater(lengths, 1)).true_count,
        numbers=present,
        plain=present,
        integers=pc.and_not(is_integer, pc.starts_with(whole, "+")).true_count,
        unitless=int(np.count_nonzero(np.abs(values) > 0)),
        longest=pc.max(lengths).as_py() or 0,
    )


def _other_text(cells: pa.Array) -> Census:
    shapes = Shapes.of(cells)
    counts = np.bincount(shapes.places, minlength=len(shapes.spellings))
    found = [(own, count) for own, count in zip(shapes.spellings, counts.tolist(), strict=True) if own]
    numbers = [(own, count) for own, count in found if not own.is_word]
    is_plain = np.array([bool(own and own.is_bare and own.is_plain) for own in shapes.spellings])
    plain = cells.filter(is_plain[shapes.places])
    dressed = [(own, count) for own, count in numbers if not (own.is_bare and own.is_plain)]
    others = Census(
        len(cells) - len(plain),
        numbers=sum(count for _, count in dressed) + pc.is_in(cells, pa.array(SHEET_ERRORS, cells.type)).true_count,
        unitless=sum(count for own, count in dressed if not own.unit),
        units=_few(own.unit for own, _ in dressed if own.unit),
        marks=_few(own.marks for own, _ in found if len(own.marks) == 1 and not (own.is_bare and own.is_plain)),
        worded=sum(count for own, count in found if own.is_word),
        words=_few(own.unit for own, _ in found if own.is_word),
    )
    distinct, repeats = pc.value_counts(cells).flatten()
    shaped = dates.shaped_like_dates(distinct)
    moments = _dates(distinct.filter(shaped), repeats.filter(shaped).to_numpy()) if shaped.true_count else Census()
    return _plain_numbers(plain, plain.cast(pa.float64()).to_numpy()) + others + moments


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
