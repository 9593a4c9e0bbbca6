"""A radix sort of pairs of int32, by the first, which may not be negative."""

import math

import numpy as np

from mapfold.graphs.arrays import Integers
from mapfold.toolkit import lean

_DIGIT_BITS = 11


def sorted_pairs(keys: Integers, payload: Integers) -> tuple[Integers, Integers]:
    """Each key above its payload in a uint64, in a stable order; and a spare array of that size."""
    packed, spare = np.empty(len(keys), np.uint64), np.empty(len(keys), np.uint64)
    bits = max(int(_pack(keys, payload, packed)).bit_length(), 1)
    digit = math.ceil(bits / math.ceil(bits / _DIGIT_BITS))
    for shift in range(0, bits, digit):
        _sort_by_digit(packed, spare, 32 + shift, np.zeros((1 << digit) + 1, np.int64))
        packed, spare = spare, packed
    return packed, spare


def sorted_places(keys: Integers) -> Integers:
    """A stable argsort."""
    return sorted_pairs(keys, np.arange(len(keys), dtype=np.int32))[0].astype(np.int32)


@lean
def _pack(keys: Integers, payload: Integers, packed: Integers) -> int:
    """Returns the bits that any key has."""
    bits = 0
    for place in range(len(packed)):
        packed[place] = np.uint64(keys[place]) << np.uint64(32) | np.uint64(payload[place])
        bits |= keys[place]
    return bits


@lean
def _sort_by_digit(packed: Integers, ordered: Integers, shift: int, starts: Integers) -> None:
    mask = np.uint64(len(starts) - 2)
    for word in packed:
        starts[(word >> np.uint64(shift) & mask) + np.uint64(1)] += 1
    for digit in range(1, len(starts)):
        starts[digit] += starts[digit - 1]
    for word in packed:
        digit = word >> np.uint64(shift) & mask
        ordered[np.uint64(starts[digit])] = word
        starts[digit] += 1
