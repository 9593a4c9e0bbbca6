"""What a column holds, for every job and every source: numbers, dates or categories, and how they are written.

Where its census leaves two readings, this asks.
"""

from dataclasses import dataclass, replace

import numpy as np

from mapfold.data.read_options import DATE_ORDERS, ReadOptions
from mapfold.data.table import Rows
from mapfold.data.types import dates
from mapfold.data.types.census import Census
from mapfold.data.types.numbers import NOT_COMMA, Unit, shown, to_floats, without_missing
from mapfold.data.types.spellings import is_currency
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

NUMBER, CATEGORY, DATE = KINDS = ("number", "category", "date")
#: Less other text than this among numbers or dates is more likely a slip than a category.
FEW = 0.05


@dataclass(frozen=True)
class ColumnType:
    kind: str = NUMBER
    unit: str | None = None
    decimal: str | None = None  # if the column proves it
    date_order: str | None = None  # if it matters
    first_year: int | None = None  # of the century of two-digit years, if it matters
    zoned: bool | None = None  # whether times are in UTC or by a local clock, if that is known
    timezone: str | None = None  # of the times that have none
    is_learned: bool = False  # whether it comes from another table, on which a model was trained

    def values(self, rows: Rows, index: int, remedy: str = "") -> Array:
        """Numbers, or seconds since 1970. NaN where a value is missing."""
        if self.kind == DATE:
            return self._seconds(rows, index, remedy)
        is_settled = rows.decimal in (".", ",") or (rows.decimal, self.decimal) == (NOT_COMMA, ",")
        decimal = rows.decimal if is_settled else self.decimal or rows.decimal
        return to_floats(
            rows.column(index), rows.place, rows.labels[index], decimal, remedy, Unit(self.unit, self.is_learned)
        )

    def _seconds(self, rows: Rows, index: int, remedy: str) -> Array:
        cells = rows.column(index)
        cells = cells if dates.is_temporal(cells.type) else without_missing(rows.text(index))
        moments = dates.read_moments(cells, self.date_order or DATE_ORDERS[0], self.first_year or dates.POSIX_YEARS)
        if len(odd := np.flatnonzero(~np.isfinite(moments.seconds) & cells.is_valid().to_numpy(zero_copy_only=False))):
            fault = "is not a date" if np.isnan(moments.seconds[odd[0]]) else "has an impossible time"
            cell = shown(cells[odd[0]].as_py())
            raise InputError(f"{rows.place(odd[0])}: {rows.labels[index]} is {cell}, which {fault}; correct it{remedy}")
        if moments.has_open_century.any() and not self.first_year:
            raise _open_century(rows.labels[index])
        return moments.in_one_zone(self.timezone, as_utc=self.zoned is not False) if self.timezone else moments.seconds


def count_numbers(found: Census) -> int:
    return found.numbers + (found.worded if _has_word_unit(found) else 0)


def kind_of(found: Census) -> str:
    """A few cells of other text leave the kind as it is, and are refused when they are read."""
    if found.named:
        return CATEGORY
    if found.present - count_numbers(found) < FEW * found.present or not found.present:
        return NUMBER
    return DATE if found.present - found.dates < FEW * found.present else CATEGORY


def column_type(found: Census, label: str, options: ReadOptions, remedy: str = "") -> ColumnType:
    """`remedy` says how to have the column read as text."""
    kind = kind_of(found)
    if kind == NUMBER:
        return number_type(found, label, remedy)
    return date_type(found, label, options) if kind == DATE else ColumnType(CATEGORY)


def number_type(found: Census, label: str, remedy: str = "") -> ColumnType:
    """For a column that must hold numbers."""
    units = sorted(found.words if _has_word_unit(found) else found.units)
    if len(units) > 1:
        raise InputError(f"{label} mixes {units[0]!r} and {units[1]!r}; convert its numbers to one unit{remedy}")
    if units and found.unitless and not is_currency(units[0]):
        raise InputError(f"{label} mixes {units[0]!r} and numbers without a unit; write them alike{remedy}")
    return ColumnType(NUMBER, next(iter(units), None), proved_mark(found))


def proved_mark(found: Census) -> str | None:
    return next(iter(found.marks)) if len(found.marks) == 1 else None


def date_type(found: Census, label: str, options: ReadOptions, usual: ColumnType | None = None) -> ColumnType:
    """`usual` is the type of the same column in a model's training table."""
    known = usual or ColumnType(DATE)
    first_year, timezone = options.first_year or known.first_year, options.timezone or known.timezone
    if found.open_centuries and not first_year and (options.dates or known.date_order) != "ymd":
        raise _open_century(label)
    unzoned = found.dates - found.zoned
    if not timezone and (problem := _zone_problem(found, unzoned, known.zoned)):
        raise InputError(f"{label} {problem}; name the zone of those without, as in --timezone=Europe/Paris or UTC")
    zoned = True if timezone or (found.zoned and not unzoned) else None if found.zoned else False
    order = _date_order(found, label, options.dates, known.date_order)
    return replace(
        known, date_order=order, first_year=first_year, zoned=usual.zoned if usual else zoned, timezone=timezone
    )


def _open_century(label: str) -> InputError:
    return InputError(
        f"{label} holds two-digit years from 30 to 68, which may be in either century; give the earliest year that "
        "they can mean, as in --first-year=1930, or give --dates=ymd if the year comes first"
    )


def _zone_problem(found: Census, unzoned: int, is_usually_zoned: bool | None) -> str | None:
    if is_usually_zoned and unzoned:
        return "holds times without a zone, but the model learned times with one"
    if is_usually_zoned is False and found.zoned:
        return "holds times with a zone, but the model learned times without one"
    return "holds times with a zone and times without" if found.zoned and found.local else None


def _date_order(found: Census, label: str, given: str | None, usual: str | None) -> str | None:
    if (given or usual) == "ymd":
        return "ymd"
    if found.day_first != found.month_first:
        return given or DATE_ORDERS[found.month_first > found.day_first]
    if found.either_way and not (given or usual):
        raise InputError(
            f"{label} holds dates such as 03/04/2021, which may have the day or the month first; "
            "give --dates=dmy or --dates=mdy"
        )
    return given or usual if found.either_way else None


def _has_word_unit(found: Census) -> bool:
    return len(found.words) == 1 and not found.units and not found.unitless
