"""Text to numbers. Nothing is guessed: a cell that is not plainly a number is an error that names its line."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

#: Names the file and line of a row.
Place = Callable[[int], str]

MISSING = ("", "na", "nan", "null", "?")
#: The decimal mark of a file in which `1.234` may be either about one or about a thousand.
DOUBTFUL = "?"

_MINUS = "\N{MINUS SIGN}"
_SIGN, _EXPONENT = f"[-+{_MINUS}]?", r"(?:[eE][-+]?[0-9]+)?"
_SPACES = " '\xa0\N{NARROW NO-BREAK SPACE}"
_NAMED = r"(?i:inf|infinity|nan)"
_PLAIN = rf"{_SIGN}(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|{_NAMED})"


def _spelling(mark: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
    return rf"{_SIGN}(?:(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}|{_NAMED})"


_SPELLINGS = {None: _PLAIN, DOUBTFUL: rf"{_SIGN}[0-9]+", ".": _spelling(".", ","), ",": _spelling(",", ".")}
ANY_NUMBER = f"{_SPELLINGS['.']}|{_SPELLINGS[',']}"
_WITH_POINT, _WITH_COMMA = re.compile(_SPELLINGS["."]), re.compile(_SPELLINGS[","])


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that a sample of cells proves. None allows plain numbers only: a point, and no grouping."""
    proven, open_to_both = set(), False
    for cell in cells:
        point, comma = bool(_WITH_POINT.fullmatch(cell)), bool(_WITH_COMMA.fullmatch(cell))
        if point != comma:
            proven.add("." if point else ",")
        open_to_both |= point and comma and "." in cell
    if not proven and open_to_both and delimiter == ";":  # semicolons come from lands of decimal commas
        return DOUBTFUL
    return proven.pop() if len(proven) == 1 else None


def to_floats(column: pa.Array, place: Place, what: str, decimal: str | None = None, remedy: str = "") -> Array:
    """float64, with NaN where a value is missing."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type):
        column = _parse(column.cast(pa.large_string()), place, what, decimal, remedy)
    elif not is_numeric(column.type):
        raise InputError(f"{place(0)}: {what} holds {column.type} values, not numbers; convert it{remedy}")
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def without_missing(cells: pa.Array) -> pa.Array:
    """Text, with null for each way to write a missing value."""
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING, cells.type)), None, cells)


def _parse(cells: pa.Array, place: Place, what: str, decimal: str | None, remedy: str) -> pa.Array:
    if decimal in (None, "."):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
    cells = without_missing(cells)
    if (row := _first_mismatch(cells, _SPELLINGS[decimal])) >= 0:
        cell = cells[row].as_py()
        if is_number(cell):
            raise InputError(
                f"{place(row)}: {what} is {cell!r}, and the file leaves open whether its decimal mark is a point or a "
                "comma; say which with --decimal, and use that mark throughout"
            )
        raise InputError(f"{place(row)}: {what} is {shown(cell)}, which is not a number; correct the cell{remedy}")
    if decimal in (".", ","):
        cells = pc.replace_substring_regex(cells, f"[{'.' if decimal == ',' else ','}{_SPACES}]", "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), _MINUS, "-").cast(pa.float64())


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
    bad = ~(values > -np.inf) if infinity else ~np.isfinite(values)
    if bad.any():
        row = int(np.argmax(bad))
        found = "missing or NaN" if np.isnan(values[row]) else str(values[row])
        raise InputError(f"{place(row)}: {what} is {found}; give it a finite number or remove it")


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def _first_mismatch(cells: pa.Array, pattern: str) -> int:
    return _first_false(pc.match_substring_regex(cells, rf"\A(?:{pattern})\z"))


def _first_false(flags: pa.Array) -> int:
    return int(pc.index(flags, False).as_py())
