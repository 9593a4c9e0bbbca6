"""Numbers as a program writes them, such as -12.5e3. One pass over their bytes counts them by sort, or converts them.

Digits below 2^53 and a power of ten up to 10^22 are both exact floats, so one operation rounds correctly (Clinger).
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.jit.compiler import lean_kernel, signed
from mapfold.jit.hashing import TEXT, text_buffers
from mapfold.runtime.arrays import Array

_ZERO, _POINT, _MINUS, _PLUS, _E = b"0.-+e"
_POWERS = np.array([float(10**power) for power in range(23)])
_NO_VALUES = np.empty(0)


class Numerals(NamedTuple):
    present: int
    integers: int  # without a point, an exponent or a plus sign
    padded: int  # whole, with a leading zero
    nonzero: int
    longest: int  # the digits of a whole number


def count_numerals(cells: pa.Array, repeats: Array | None = None) -> Numerals | None:
    """None unless every cell is a numeral or empty. Each counts once, or so many times."""
    if cells.type != TEXT or cells.null_count:
        cells = cells.cast(TEXT).fill_null("")
    counts = np.zeros(len(Numerals._fields), np.int64)
    repeats = counts[:0] if repeats is None else np.array(repeats, np.int64)
    return Numerals(*counts.tolist()) if _scan(*text_buffers(cells), repeats, _POWERS, _NO_VALUES, counts) else None


def short_floats(cells: pa.Array) -> Array | None:
    """Of large text, with NaN for an empty cell. None unless all the others are numerals of up to about 15 digits."""
    if cells.null_count:
        cells = cells.fill_null("")
    values, counts = np.empty(len(cells)), np.zeros(len(Numerals._fields), np.int64)
    return values if _scan(*text_buffers(cells), counts[:0], _POWERS, values, counts) else None


@lean_kernel
def _scan(offsets: Array, data: Array, repeats: Array, powers: Array, values: Array, counts: Array) -> bool:
    """Fills in the values, if there is room for them, and otherwise the counts."""
    present = integers = padded = nonzero = longest = signed(0)
    for cell in range(len(offsets) - 1):
        at, stop = offsets[cell], offsets[cell + 1]
        if at == stop:
            if len(values):
                values[cell] = np.nan
            continue
        sign = data[np.uint64(at)]
        at += (sign == _MINUS) | (sign == _PLUS)
        start, point, digits, bits = at, signed(-1), np.uint64(0), np.uint64(0)
        while at < stop:
            digit = np.uint64(data[np.uint64(at)]) - np.uint64(_ZERO)
            if digit <= np.uint64(9):
                digits, bits = digits * np.uint64(10) + digit, bits | digit
            elif data[np.uint64(at)] == _POINT and point < 0:
                point = at
            else:
                break
            at += 1
        length, is_whole = at - start - (point >= 0), point < 0 and at == stop
        power = point + 1 - at if point >= 0 else 0
        if length == 0:
            return False
        if at < stop:
            if data[at] | 32 != _E or at + 1 == stop:
                return False
            is_negative, exponent = data[at + 1] == _MINUS, signed(0)
            at += 1 + (is_negative | (data[at + 1] == _PLUS))
            if at == stop:
                return False
            for place in range(at, stop):
                if not _ZERO <= data[place] <= _ZERO + 9:
                    return False
                exponent = min(10 * exponent + data[place] - _ZERO, 1 << 40)
            power += -exponent if is_negative else exponent
        if len(values):
            if length > 19 or digits >= np.uint64(1 << 53) or abs(power) >= len(powers):
                return False
            value = np.float64(digits) / powers[-power] if power < 0 else np.float64(digits) * powers[power]
            values[cell] = -value if sign == _MINUS else value
            continue
        times = repeats[cell] if len(repeats) else 1
        present += times
        nonzero += times * (bits != 0)
        if is_whole:
            integers += times * (sign != _PLUS)
            padded += times * (length > 1 and data[np.uint64(start)] == _ZERO)
            longest = max(longest, length)
    counts[0], counts[1], counts[2], counts[3], counts[4] = present, integers, padded, nonzero, longest
    return True
