"""The ways to write a number: with either decimal mark, in groups, as money, with a unit, or in brackets.

A column has many numbers but few shapes, such as `$1,111.11`. Each shape is parsed once, and a kernel then copies the
digits out of every cell.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import text_buffers, text_column
from mapfold.runtime.arrays import Array

PERCENT = "%"
NOT_FINITE = r"[-+]?(?i:inf|infinity|nan)"

_MINUS = "\N{MINUS SIGN}"
_GAPS = " \xa0\N{NARROW NO-BREAK SPACE}"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₫₴₦]|USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY|Rs\.?"
#: These write thousands with commas, so `$1,200` leaves no doubt.
_BEFORE_POINTS = ("$", "US$", "£", "¥", "₹")
_MEASURES = frozenset(
    "mg kg lb oz mm cm km ft mi mile ml ms sec min hr hour day week month yr year kw kwh mph km/h °c °f "  # noqa: SIM905
    "m² km² sqft".split()
)
_CASED_MEASURES = ("m", "g", *(size + unit for size in "kKMGT" for unit in "bB"))
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_PLAIN = rf"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}|(?i:inf|infinity|nan)"


def _digits(mark: str, grouping: str, more: str = "") -> str:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{grouping}'{_GAPS}][0-9]{{3}})+|{more}[0-9]+)"
    return rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}|(?i:inf|infinity|nan)"


_INDIAN_GROUPS = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|"
_BY_MARK = {".": _digits(".", ",", _INDIAN_GROUPS), ",": _digits(",", ".")}
_SIGNS = rf"[-+{_MINUS}({_GAPS}]{{0,9}}?"
_PATTERN = (
    rf"(?P<before>{_SIGNS})(?:(?P<currency>{_CURRENCY})(?P<between>{_SIGNS}))?"
    rf"(?P<digits>{_BY_MARK['.']}|{_BY_MARK[',']}|-)(?P<after>[-)]?)"
    rf"(?:(?P<gap>[{_GAPS}]?)(?P<unit>%|{_CURRENCY}|[A-Za-zµ°][A-Za-z²³/]{{0,11}}))?(?P<last>\)?)"
)
_TO_ONES = str.maketrans("23456789", "11111111")
_LONGEST = 1100  # a float has no more digits
_FEW_SHAPES = 50  # are parsed sooner than Arrow has compiled the pattern
_NEGATIVE = {"": False, "+": False, "-": True, _MINUS: True, "()": True}


@dataclass(frozen=True)
class Spelling:
    digits: str  # empty for an accountant's zero, `$ -`
    start: int  # of the digits, in bytes
    is_negative: bool
    unit: str
    is_word: bool  # whether the unit is one that may as well be text, as in `12 Oak`
    is_bare: bool  # nothing but the digits and a sign before them
    has_point_currency: bool

    @cached_property
    def marks(self) -> str:
        """The decimal marks with which it is a number."""
        return "".join(mark for mark, pattern in _BY_MARK.items() if re.fullmatch(pattern, self.digits or "0"))

    @cached_property
    def is_plain(self) -> bool:
        """Whether its digits are as a program writes them."""
        return bool(re.fullmatch(_PLAIN, self.digits))

    @property
    def is_unmarked(self) -> bool:
        return "." not in self.digits and "," not in self.digits


def spelling_of(cell: str) -> Spelling | None:
    return _parsed(cell) if len(cell) <= _LONGEST else None


@lru_cache(1 << 14)
def _parsed(cell: str) -> Spelling | None:
    if cell.startswith("-") and re.fullmatch(NOT_FINITE, cell, re.ASCII):  # the pattern would see a dash with a unit
        return Spelling(cell[1:], 1, True, "", False, True, False)
    if not (found := re.fullmatch(_PATTERN, cell, re.ASCII)):
        return None
    parts = found.groupdict("")
    currency, digits, unit = parts["currency"], parts["digits"], parts["unit"]
    if digits[-1] in ".," and parts["after"] == "-":  # no cents, as in `300,-`
        parts["after"] = ""
    signs = "".join("".join(parts[name] for name in ("before", "between", "after", "last")).split())
    measure = next((name for name in (unit.lower(), unit.lower().removesuffix("s")) if name in _MEASURES), None)
    is_known = bool(currency or measure or unit in ("", PERCENT, *_CASED_MEASURES) or is_currency(unit))
    is_bare = cell in (digits, "-" + digits, "+" + digits)
    if signs not in _NEGATIVE or not (is_known or parts["gap"]):
        return None
    if digits == "-" and not (currency or is_currency(unit)):
        return None
    if (currency or unit) and any(map(str.isalpha, digits)):
        return None
    start = len(cell[: found.start("digits")].encode())
    unit = currency + (measure or unit)
    return Spelling(digits.strip("-"), start, _NEGATIVE[signs], unit, not is_known, is_bare, currency in _BEFORE_POINTS)


def shapes_of(cells: Iterable[str]) -> Counter[str]:
    """How often each shape occurs. A shape is spelled as its cells are, but most of its digits are ones."""
    joined = "\0".join(cells).translate(_TO_ONES)  # no text that is read holds a zero byte
    return Counter(joined.replace("10", "11").replace("10", "11").split("\0"))


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


@dataclass(frozen=True)
class Shapes:
    """Cells of large text, by shape. `places` gives each cell's spelling, of which the last is None."""

    cells: pa.Array
    spellings: list[Spelling | None]
    places: Array

    @staticmethod
    def of(cells: pa.Array) -> "Shapes":
        offsets, data = text_buffers(cells)
        masked = np.array(data)
        _mask_digits(offsets, masked)
        shapes = text_column(cells.type, offsets, masked).dictionary_encode()
        fitting = np.arange(len(shapes.dictionary))
        if len(fitting) > _FEW_SHAPES:
            fitting = pc.indices_nonzero(pc.match_substring_regex(shapes.dictionary, rf"\A(?:{_PATTERN})\z")).to_numpy()
        places = np.full(len(shapes.dictionary), len(fitting))
        places[fitting] = np.arange(len(fitting))
        places = places[shapes.indices.to_numpy()]
        places[cells.is_null().to_numpy(zero_copy_only=False)] = len(fitting)
        return Shapes(cells, [*map(spelling_of, shapes.dictionary.take(fitting).to_pylist()), None], places)

    def values(self, mark: str) -> Array:
        """NaN for a cell that is no number. A percentage is a fraction, as it is in a spreadsheet."""
        plans = np.full((len(self.spellings), 4), -1)
        for plan, own in zip(plans, self.spellings, strict=True):
            if own:
                plan[:] = own.start, len(own.digits.encode()), own.is_negative, own.unit == PERCENT
        offsets, data = text_buffers(self.cells)
        ends, digits = np.zeros(len(offsets), np.int64), np.empty(offsets[-1] - offsets[0] + 4 * len(offsets), np.uint8)
        _copy_digits(offsets, data, self.places, plans, ord(mark), ends, digits)
        return text_column(self.cells.type, ends, digits).cast(pa.float64()).to_numpy()


_ZERO, _ONE, _NINE, _POINT, _HYPHEN, _PLUS, _A, _Z = b"019.-+Az"
_HUNDREDTHS, _NAN = tuple(b"e-2"), tuple(b"nan")


@lean_kernel
def _mask_digits(offsets: Array, data: Array) -> None:
    """Every digit becomes a 1, but for a 0 that starts a run."""
    for cell in range(len(offsets) - 1):
        is_in_run = False
        for at in range(offsets[cell], offsets[cell + 1]):
            is_digit = _ZERO <= data[at] <= _NINE
            if is_digit and (is_in_run or data[at] != _ZERO):
                data[at] = _ONE
            is_in_run = is_digit


@lean_kernel
def _copy_digits(
    offsets: Array, data: Array, places: Array, plans: Array, mark: int, ends: Array, digits: Array
) -> None:
    end = 0
    for cell in range(len(places)):
        start, length = plans[places[cell], 0], plans[places[cell], 1]
        if length <= 0:
            digits[end], digits[end + 1], digits[end + 2] = _NAN if length else (_ZERO, _ZERO, _ZERO)
            end += 3
        else:
            digits[end] = _HYPHEN
            end += plans[places[cell], 2]
            for at in range(offsets[cell] + start, offsets[cell] + start + length):
                byte = data[at]
                digits[end] = _POINT if byte == mark else byte
                end += _ZERO <= byte <= _NINE or _A <= byte <= _Z or byte in (mark, _HYPHEN, _PLUS)
            if plans[places[cell], 3]:
                digits[end], digits[end + 1], digits[end + 2] = _HUNDREDTHS
                end += 3
        ends[cell + 1] = end
