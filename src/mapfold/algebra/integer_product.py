"""Rounds float32 vectors to int8, and packs them as the tiles of the dot-product units take them."""

import math
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import bounding_kernel
from mapfold.jit.dot_tile import DotUnit
from mapfold.runtime.arrays import Array

#: With more values, a product could pass 32 bits.
MOST_WIDTH = 1 << 16
#: So that one over a scale, times a value near 1, is still a float32.
LEAST_SCALE = 1e-15


class Rounded(NamedTuple):
    """A vector is its scale times its integers, and a rest whose norm is at most its error."""

    integers: Array
    scales: Array
    errors: Array


def rounded(vectors: Array, limit: int) -> Rounded:
    """The vectors' norms are at most a few."""
    found = Rounded(np.empty(vectors.shape, np.int8), np.empty(len(vectors)), np.empty(len(vectors)))
    _round(vectors, limit, found)
    return found


def in_tiles(array: Array, size: int, fill: float = 0) -> Array:
    """Its rows in groups of `size`, with the last one filled up."""
    whole = np.full((-(-len(array) // size) * size, *array.shape[1:]), fill, array.dtype)
    whole[: len(array)] = array
    return whole.reshape(-1, size, *array.shape[1:])


def packed(unit: DotUnit, integers: Array, size: int, offset: int = 0) -> Array:
    """By tile of `size` vectors and by step, each vector's next bytes."""
    tiles, steps = -(-len(integers) // size), -(-integers.shape[1] // unit.depth)
    whole = np.zeros((tiles * size, steps * unit.depth), np.uint8)
    whole[: len(integers), : integers.shape[1]] = integers.view(np.uint8) + np.uint8(offset)
    words = whole.view(f"u{unit.depth}").reshape(tiles, size, steps)
    return np.ascontiguousarray(words.transpose(0, 2, 1)).view(np.int8)


@bounding_kernel
def _round(vectors: Array, limit: int, found: Rounded) -> None:
    for row in range(len(vectors)):
        values, integers, largest = vectors[row], found.integers[row], np.int32(0)
        bits = values.view(np.int32)
        for column in range(len(bits)):
            largest = max(largest, np.int32(bits[column] & 0x7FFFFFFF))
        scale = np.float32(max(float(np.int32(largest).view(np.float32)) / limit, LEAST_SCALE))
        inverse, squares = np.float32(1) / scale, np.float32(0)
        for column in range(len(values)):
            steps = values[column] * inverse
            nearest = np.rint(steps)
            integers[column] = np.int32(nearest)
            squares += (steps - nearest) * (steps - nearest)
        found.scales[row], found.errors[row] = scale, scale * math.sqrt(squares * (1 + 2e-7 * len(values)))
