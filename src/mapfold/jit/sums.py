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
from mapfold.jit.intrinsics import prefetch
from mapfold.runtime.arrays import Array, plain, read_only
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import spans

#: An integer sum is (low, high). A float sum is (the top place, then four digits from there down).
INTEGER_WORDS, FLOAT_WORDS = 2, 5

_ONE_GROUP = np.zeros(1 << 14, np.int64)
_CACHED_SUMS, _AHEAD = 1 << 14, 24
_PLACE_BITS = 26
_DIGIT = (1 << _PLACE_BITS) - 1
# A sum that has met these has a top place above all real ones, and counts them in its digits.
_NOT_FINITE, _PLUS_INFINITY, _MINUS_INFINITY, _NAN = 1 << 10, 1, 2, 3
_ONE, _LARGEST_EXPONENT = np.uint64(1), np.uint64(0x7FE)
#: By exponent, the top of the three places in which a float's 53 bits lie, and how far up in the lowest they start.
_PLACES = np.column_stack(np.divmod(np.maximum(np.arange(0x800) - 1, 0) + 2 * _PLACE_BITS, _PLACE_BITS))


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
def _raise_top(sums: Array, group: Any, top: int) -> None:
    shift = top - sums[group, 0]
    sums[group, 0] = top
    for place in range(4, 0, -1):
        sums[group, place] = sums[group, place - shift] if place > shift else 0


def add_floats(sums: Array, groups: Array, values: Array) -> None:
    _add_floats(sums, groups, read_only(values, np.float64).view(np.int64), _PLACES)


@lean_kernel
def _add_floats(sums: Array, groups: Array, bits: Array, places: Array) -> None:
    for position in range(len(groups)):
        row = np.uint64(position)
        if len(sums) > _CACHED_SUMS:
            ahead = FLOAT_WORDS * groups[np.uint64(min(position + _AHEAD, len(groups) - 1))]
            prefetch(sums, ahead)
            prefetch(sums, ahead + FLOAT_WORDS - 1)
        group, exponent = np.uint64(groups[row]), np.uint64(bits[row] >> 52 & 0x7FF)
        fraction, sign = bits[row] & (1 << 52) - 1, bits[row] >> 63 | 1
        top, shift = places[exponent, 0], places[exponent, 1]
        whole, first = fraction | 1 << 52, np.uint64(sums[group, 0] - top + 1)
        if first - _ONE > _ONE or exponent - _ONE >= _LARGEST_EXPONENT:  # else all three digits are kept
            _add_unusual(sums, group, exponent, fraction, sign, top, shift)
            continue
        sums[group, first] += sign * (whole >> 2 * _PLACE_BITS - shift)
        sums[group, first + _ONE] += sign * (whole >> _PLACE_BITS - shift & _DIGIT)
        sums[group, first + _ONE + _ONE] += sign * (whole << shift & _DIGIT)


@helper
def _add_unusual(sums: Array, group: Any, exponent: Any, fraction: int, sign: int, top: int, shift: int) -> None:
    if exponent > _LARGEST_EXPONENT:
        if sums[group, 0] < _NOT_FINITE:
            _raise_top(sums, group, _NOT_FINITE)
        sums[group, _NAN if fraction else _MINUS_INFINITY if sign < 0 else _PLUS_INFINITY] += 1
        return
    if top > sums[group, 0]:
        _raise_top(sums, group, top)
    whole, first = fraction | 1 << 52 if exponent else fraction, sums[group, 0] - top + 1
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
