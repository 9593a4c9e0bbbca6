"""Text to numbers. Nothing is guessed: a cell that is not plainly a number is an error that names its line."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.types.numerals import short_floats
from mapfold.data.types.spellings import PERCENT, Shapes, Spelling, is_currency, spelling_of
from mapfold.runtime.arrays import Array, as_type
from mapfold.runtime.errors import InputError

#: Names the file and line of a row.
Place = Callable[[int], str]

#: Among numbers or dates, in any letter case.
_MARKS = "na n/a n.a. #n/a #na <na> nan -nan nan(ind) -nan(ind) nat null none \\n ? . - -- \N{EN DASH} \N{EM DASH}"
MISSING = ("", *_MARKS.split())
SHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")
#: The decimal mark of a file in which `1.234` may be either about one or about a thousand.
DOUBTFUL = "?"
#: That of a table whose own numbers are spelled with points, so that text beside them cannot prove a comma.
NOT_COMMA = "not a comma"


@dataclass(frozen=True)
class Unit:
    """Of a column. A new table may lack a model's, since a workbook holds `$5` and `45 kg` as bare numbers."""

    name: str | None = None
    is_learned: bool = False

    def allows(self, other: str) -> bool:
        return other in ("", self.name) or (self.is_learned and not self.name and is_currency(other))

    @property
    def largest_bare(self) -> float:
        """A workbook holds 12.5% as 0.125, but a hand that drops the sign leaves 12.5. `$M` has a scale too."""
        if not self.name or is_currency(self.name):
            return np.inf
        if not self.is_learned or is_currency(self.name[0]):
            return 0
        return 1 if self.name == PERCENT else np.inf


_NO_UNIT = Unit()


def is_number(cell: str) -> bool:
    """With either decimal mark, and perhaps a known unit."""
    spelling = spelling_of(cell)
    return spelling is not None and not spelling.is_word


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that a sample of cells proves. None allows plain numbers only: a point, and no grouping."""
    spellings = (spelling_of(cell) for cell in cells if "." in cell or "," in cell)
    proven = {own.marks for own in spellings if own and len(own.marks) == 1}
    if not proven and delimiter == ";":
        return DOUBTFUL  # semicolons come from lands of decimal commas
    return proven.pop() if len(proven) == 1 else None


def to_floats(
    column: pa.Array, place: Place, what: str, decimal: str | None = None, remedy: str = "", unit: Unit = _NO_UNIT
) -> Array:
    """float64, with NaN where a value is missing."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if holds_text(column.type):
        values = _parse(column := as_type(column, pa.large_string()), place, what, decimal, remedy, unit)
    elif is_numeric(column.type):
        is_plain = not column.null_count and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type))
        column = column if is_plain else column.cast(pa.float64(), safe=False)
        values = np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    else:
        raise InputError(f"{place(0)}: {what} holds {column.type} values, not numbers; convert it{remedy}")
    if unit.largest_bare < np.inf:
        is_odd = np.abs(values) > unit.largest_bare
        if is_text(column.type):
            is_odd &= ~pc.match_substring_regex(column, r"[%°\pL]").fill_null(False).to_numpy(zero_copy_only=False)
        if is_odd.any():
            row = int(is_odd.argmax())
            raise InputError(
                f"{place(row)}: {what} is {values[row]:g}, which may or may not be in {unit.name!r}; write the unit"
            )
    return values


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def holds_text(kind: pa.DataType) -> bool:
    return is_text(kind) or bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def without_missing(cells: pa.Array) -> pa.Array:
    """Text, with null for each way to write a missing value."""
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING, cells.type)), None, cells)


def plain_floats(cells: pa.Array) -> Array | None:
    """None unless every large text is a number as a program writes it, or perhaps empty."""
    if (values := short_floats(cells)) is not None:
        return values
    with suppress(pa.ArrowInvalid):
        for part in (cells[:16], cells[16:256]) if len(cells) > 256 else ():
            part.cast(pa.float64())  # a cast that fails is slow
        return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def _parse(cells: pa.Array, place: Place, what: str, decimal: str | None, remedy: str, unit: Unit) -> Array:
    may_be_plain = decimal != "," and not (decimal == DOUBTFUL and pc.match_substring(cells, ".").true_count)
    if may_be_plain and (values := plain_floats(cells)) is not None:
        return values
    cells = without_missing(pc.utf8_trim_whitespace(cells))
    if may_be_plain and (values := plain_floats(cells)) is not None:
        return values
    shapes = Shapes.of(cells)
    faults = [_fault(own, decimal, unit, remedy) for own in shapes.spellings]
    is_odd = np.array(list(map(bool, faults)))[shapes.places] & cells.is_valid().to_numpy(zero_copy_only=False)
    if is_odd.any():
        row = int(is_odd.argmax())
        raise InputError(f"{place(row)}: {what} is {shown(cells[row].as_py())}, {faults[shapes.places[row]]}")
    return shapes.values("," if decimal == "," else ".")


def _fault(spelling: Spelling | None, decimal: str | None, unit: Unit, remedy: str) -> str | None:
    if spelling is None or (spelling.is_word and spelling.unit != unit.name):
        return f"which is not a number; correct the cell{remedy}"
    if not unit.allows(spelling.unit):
        return f"but its numbers have {f'the unit {unit.name!r}' if unit.name else 'no unit'}; convert the cell{remedy}"
    if decimal in (".", ","):
        is_clear = str(decimal) in spelling.marks
    elif decimal == DOUBTFUL:
        is_clear = spelling.is_unmarked or (spelling.is_plain and spelling.marks == ".")
    else:
        is_clear = spelling.is_unmarked or spelling.is_plain or (spelling.has_point_currency and "." in spelling.marks)
    if is_clear:
        return None
    return (
        "and the table leaves open whether its decimal mark is a point or a comma; "
        "say which with --decimal, and use that mark throughout"
    )


def to_indices(cells: pa.Array, place: Place, what: str, least: int, most: int) -> Array:
    """Whole numbers in the given range, as int32 positions from `least`."""
    row = _first_false(pc.and_(pc.ascii_is_decimal(cells), pc.less(pc.binary_length(cells), 19)))
    if row < 0:
        numbers = cells.cast(pa.int64()).to_numpy()
        outside = np.flatnonzero((numbers < least) | (numbers > most))
        if not len(outside):
            return np.asarray(numbers - least, np.int32)
        row = outside[0]
    raise InputError(
        f"{place(row)}: {what} is {shown(cells[row].as_py())}, but must be a whole number from {least:,} to {most:,}; "
        "correct the line or the declared size"
    )


def check_values(values: Array, place: Place, what: str, *, infinity: bool) -> None:
    """Refuses NaN, and any infinity but, if `infinity`, the positive one."""
    is_good = values > -np.inf if infinity else np.isfinite(values)
    if not is_good.all():
        row = int(np.argmin(is_good))
        found = "missing or NaN" if np.isnan(values[row]) else str(values[row])
        raise InputError(f"{place(row)}: {what} is {found}; give it a finite number or remove it")


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """For showing. Python's times have no nanoseconds, so those that need them become text."""

    def spelled(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(spelled(field.type)) for field in kind])
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.large_list(spelled(kind.value_type))
        return pa.large_string() if getattr(kind, "unit", "") == "ns" else kind

    try:
        return list(column.to_pylist())
    except ValueError:  # without pandas, which has such times
        return list(column.cast(spelled(column.type)).to_pylist())


def python_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*map(python_values, table.columns), strict=True)


def spelled_cell(value: Any, decimal: str | None) -> str:
    """A typed value as a cell of text, in a table with this decimal mark."""
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float | np.floating):
        digits = "" if np.isnan(value) else str(value).removesuffix(".0")
        return digits.replace(".", ",") if decimal == "," else digits
    return "" if value is None else str(value)


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def _first_false(flags: pa.Array) -> int:
    return int(pc.index(flags, False).as_py())
