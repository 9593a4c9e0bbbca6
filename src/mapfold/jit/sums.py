"""Sums by group whose result does not depend on the order of the terms, so they may be combined in any way.

Integers add in 128 bits. A float is cut into digits on a fixed grid of 26-bit places, and each place is summed exactly
as an integer. A sum keeps the four places from its largest term's first down, which is 79 bits or more; since that
choice depends only on the largest term, so does what is dropped. A sum may have 2^37 terms.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.runtime.arrays import Array, plain, read_only
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import spans

#: An integer sum is (low, high). A float sum is (the top place, then four digits from there down).
INTEGER_WORDS, FLOAT_WORDS = 2, 5

_ONE_GROUP = np.zeros(1 << 14, np.int64)
_PLACE_BITS = 26
_DIGIT = (1 << _PLACE_BITS) - 1
# A sum that has met these has a top place above all real ones, and counts them in its digits.
_NOT_FINITE, _PLUS_INFINITY, _MINUS_INFINITY, _NAN = 1 << 10, 1, 2, 3


@helper
def _add_wide(sums: Array, group: Any, low: Any, high: Any) -> None:
    total = sums[group, 0] + low
    sums[group, 1] += high + (np.uint64(total) < np.uint64(low))
    sums[group, 0] = total


@lean_kernel
def add_ones(counts: Array, groups: Array) -> None:
    for group in groups:
        counts[np.uint64(group)] += 1


@lean_kernel
def add_integers(sums: Array, groups: Array, values: Array, signed: bool) -> None:
    """`values` are int64, which stand for uint64 unless `signed`."""
    for row in range(len(groups)):
        _add_wide(sums, np.uint64(groups[row]), values[row], values[row] >> 63 if signed else 0)


@lean_kernel
def merge_integers(sums: Array, groups: Array, others: Array) -> None:
    for row in range(len(groups)):
        _add_wide(sums, groups[row], others[row, 0], others[row, 1])


def integer_totals(sums: Array) -> Array:
    """int64 if they all fit, and otherwise Python's integers."""
    low, high = sums[:, 0], sums[:, 1]
    if (high == low >> 63).all():
        return low.copy()
    return np.asarray(high.astype(object) * 2**64 + low.astype(np.uint64).astype(object))


@helper
def _raise_top(sums: Array, group: int, top: int) -> None:
    shift = top - sums[group, 0]
    sums[group, 0] = top
    for place in range(4, 0, -1):
        sums[group, place] = sums[group, place - shift] if place > shift else 0


def add_floats(sums: Array, groups: Array, values: Array) -> None:
    _add_floats(sums, groups, read_only(values, np.float64).view(np.int64))


@lean_kernel
def _add_floats(sums: Array, groups: Array, bits: Array) -> None:
    for row in range(len(groups)):
        group, exponent, fraction = groups[row], bits[row] >> 52 & 0x7FF, bits[row] & (1 << 52) - 1
        if exponent == 0x7FF:
            if sums[group, 0] < _NOT_FINITE:
                _raise_top(sums, group, _NOT_FINITE)
            sums[group, _NAN if fraction else _MINUS_INFINITY if bits[row] < 0 else _PLUS_INFINITY] += 1
            continue
        # The value is whole * 2^(lowest - 1074), and its 53 bits lie in three places.
        whole, lowest = (fraction | 1 << 52, exponent - 1) if exponent else (fraction, 0)
        top, shift = lowest // _PLACE_BITS + 2, lowest % _PLACE_BITS
        if top > sums[group, 0]:
            _raise_top(sums, group, top)
        first, sign = sums[group, 0] - top + 1, bits[row] >> 63 | 1
        if first <= 4:
            sums[group, first] += sign * (whole >> 2 * _PLACE_BITS - shift)
        if first <= 3:
            sums[group, first + 1] += sign * (whole >> _PLACE_BITS - shift & _DIGIT)
        if first <= 2:
            sums[group, first + 2] += sign * (whole << shift & _DIGIT)


@lean_kernel
def merge_floats(sums: Array, groups: Array, others: Array) -> None:
    for row in range(len(groups)):
        group = groups[row]
        if others[row, 0] > sums[group, 0]:
            _raise_top(sums, group, others[row, 0])
        shift = sums[group, 0] - others[row, 0]
        for place in range(1, 5 - shift):
            sums[group, place + shift] += others[row, place]


def float_totals(sums: Array) -> Array:
    totals = np.empty(len(sums))
    _round_floats(sums, totals)
    return totals


@lean_kernel
def _round_floats(sums: Array, totals: Array) -> None:
    for group in range(len(sums)):
        if sums[group, 0] == _NOT_FINITE:
            plus, minus = sums[group, _PLUS_INFINITY], sums[group, _MINUS_INFINITY]
            totals[group] = np.nan if sums[group, _NAN] or (plus and minus) else np.inf if plus else -np.inf
            continue
        # Carry upwards, into three parts that are each exact as a float, then add them keeping the error.
        third = sums[group, 3] + (sums[group, 4] >> _PLACE_BITS)
        second = sums[group, 2] + (third >> _PLACE_BITS)
        first = sums[group, 1] + (second >> _PLACE_BITS)
        high = float(first >> _PLACE_BITS) * 2.0 ** (4 * _PLACE_BITS)
        middle = float((first & _DIGIT) << _PLACE_BITS | second & _DIGIT) * 2.0 ** (2 * _PLACE_BITS)
        low = float((third & _DIGIT) << _PLACE_BITS | sums[group, 4] & _DIGIT)
        rounded = high + middle
        total = rounded + (middle - (rounded - high) + low)
        totals[group] = math.ldexp(total, (sums[group, 0] - 3) * _PLACE_BITS - 1074)


def integer_total(values: Array) -> int:
    """Each half of the terms is summed apart, which cannot overflow."""
    wide = values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)
    return (int((wide >> 32).sum()) << 32) + int((wide & 0xFFFFFFFF).sum(dtype=np.uint64))


def float_state(values: Array) -> Array:
    """The sum of them all, as one group."""
    state = np.zeros((1, FLOAT_WORDS), np.int64)
    for span in spans(len(values), len(_ONE_GROUP)):
        add_floats(state, _ONE_GROUP[: span.stop - span.start], values[span])
    return state


def exact_totals(terms: Iterable[Array]) -> list[float]:
    """The sum of each array with those in the same place on the other ranks. Collective."""
    return list(float_totals(world().allreduce(np.concatenate(list(map(float_state, terms))), merged_floats)).tolist())


def merged_floats(first: Array, second: Array) -> Array:
    merge_floats(merged := first.copy(), np.arange(len(first)), plain(second))
    return merged
