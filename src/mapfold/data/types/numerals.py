"""Numbers as a program writes them, such as -12.5e3. One pass over their bytes counts them by sort, and converts them.

Digits below 2^53 and a power of ten up to 10^22 are both exact floats, so one operation rounds correctly (Clinger).
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.jit.compiler import lean_kernel, signed
from mapfold.jit.hashing import TEXT, text_buffers
from mapfold.runtime.arrays import Array

_ZERO, _POINT, _MINUS, _PLUS, _E = b"0.-+e"
#: Those that a float holds exactly.
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])


class Numerals(NamedTuple):
    present: int
    integers: int  # without a point, an exponent or a plus sign
    padded: int  # whole, with a leading zero
    nonzero: int
    longest: int  # the digits of a whole number
    values: Array | None  # with NaN for an empty cell; None if one has more than about 15 digits


def read_numerals(cells: pa.Array, repeats: Array | None = None, *, must_be_short: bool = False) -> Numerals | None:
    """None unless every cell is a numeral or empty. Each counts once, or so many times."""
    if cells.type != TEXT or cells.null_count:
        cells = cells.cast(TEXT).fill_null("")
    counts, values = np.zeros(6, np.int64), np.empty(len(cells))
    repeats = counts[:0] if repeats is None else np.array(repeats, np.int64)
    if not _scan(*text_buffers(cells), repeats, POWERS_OF_TEN, must_be_short, values, counts):
        return None
    present, integers, padded, nonzero, longest, long_ones = counts.tolist()
    return Numerals(present, integers, padded, nonzero, longest, None if long_ones else values)


def short_floats(cells: pa.Array) -> Array | None:
    """Their `values`, if they are numerals."""
    found = read_numerals(cells, must_be_short=True)
    return found and found.values


@lean_kernel
def _scan(
    offsets: Array, data: Array, repeats: Array, powers: Array, must_be_short: bool, values: Array, counts: Array
) -> bool:
    long_ones = present = integers = padded = nonzero = longest = signed(0)
    for cell in range(len(offsets) - 1):
        at, stop = offsets[cell], offsets[cell + 1]
        if at == stop:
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
        if length > 19 or digits >= np.uint64(1 << 53) or abs(power) >= len(powers):
            if must_be_short:
                return False
            long_ones += 1
        else:
            value = np.float64(digits) / powers[-power] if power < 0 else np.float64(digits) * powers[power]
            values[cell] = -value if sign == _MINUS else value
        times = repeats[cell] if len(repeats) else 1
        present += times
        nonzero += times * (bits != 0)
        if is_whole:
            integers += times * (sign != _PLUS)
            padded += times * (length > 1 and data[np.uint64(start)] == _ZERO)
            longest = max(longest, length)
    counts[0], counts[1], counts[2], counts[3], counts[4] = present, integers, padded, nonzero, longest
    counts[5] = long_ones
    return True
