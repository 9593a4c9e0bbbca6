"""Bounds on the scores of dense rows, from a cheap product of short copies of them.

Rows are scaled to norms of at most 1, and a centre c is taken off: u = c + v. Each measure then rises with a key

    vᵢ·vⱼ + aᵢ + aⱼ + base,    where a = c·v and base = c·c or, for distances, a = -|v|² / 2 and base = 0.

The copies are rounded to float32 or to int8, and may leave out the last columns. If a row has the norm N, a rounding
error of norm E, and left-out columns of norm R, then a product is off by at most EᵢNⱼ + NᵢEⱼ + EᵢEⱼ + RᵢRⱼ. By
Cauchy and Schwarz that is at most GᵢGⱼ for any ε, where a row's reach G is √(E² / ε + εN² + E² + R²). Every later
rounding, the exact score's included, is covered by a little more reach, and by a slack on a.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mapfold.algebra.integer_product import LEAST_SCALE, MOST_WIDTH, packed, rounded
from mapfold.jit.compiler import bounding_kernel, helper
from mapfold.jit.dot_tile import DotUnit, host_units
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.splits import spans
from mapfold.similarity.measures import COSINE, EUCLIDEAN, Query

#: ε. The bound is tightest where it is E / N.
_USUAL_ERROR = 0.006
_SINGLE, _DOUBLE = 1e-6, 4e-16
_SAMPLE_ROWS, _FEWEST_PLANNED, _BAND = 256, 1024, 1024
#: Beside one product of float32: the test of a pair, and its exact score for each value and besides.
_TEST_COST, _VALUE_COST, _SCORE_COST = 24, 10, 1000


class Terms(NamedTuple):
    scales: Array  # of the copies
    reaches: Array
    offsets: Array  # a
    slacks: Array


@dataclass(frozen=True)
class Frame:
    """How the copies are made. It decides only how many pairs are scored exactly, so ranks need not agree on it."""

    measure: int
    length: float  # that becomes 1
    centre: Array
    head: int  # the columns that are multiplied
    unit: DotUnit | None  # None for float32

    @property
    def base(self) -> float:
        return 0.0 if self.measure == EUCLIDEAN else float(self.centre @ self.centre)

    def packed_rows(self, cells: Array, masses: Array) -> tuple[Array, Terms]:
        """The copies of rows that search, in tiles if they are integers."""
        parts, unit = [], self.unit
        for band in spans(len(cells), _BAND):
            copies, terms = self.copies(cells[band], masses[band], are_left=True)
            parts.append((packed(unit, copies, unit.rows, unit.offset) if unit else copies, *terms))
        whole, *arrays = map(np.concatenate, zip(*parts, strict=True))
        return whole, Terms(*arrays)

    def copies(self, cells: Array, masses: Array, *, are_left: bool) -> tuple[Array, Terms]:
        vectors, sums = np.empty((len(cells), self.head), np.float32), np.empty((3, len(cells)))
        _centre(read_only(cells), _factors(self.measure, self.length, masses), self.centre, vectors, sums)
        heads, rests, along = sums
        if self.measure == EUCLIDEAN:
            offsets, sizes = -(heads + rests) / 2, 4 * (heads + rests)
        else:
            offsets, sizes = along, 3 * self.base + 2 * (heads + rests)
        slacks = _DOUBLE * (cells.shape[1] + 64) * sizes + _SINGLE * np.abs(offsets)
        if self.unit is None:
            scales, squares = np.ones(len(cells)), 1.2e-7 * (self.head + 8) * heads
        else:
            vectors, scales, errors = rounded(vectors, self.unit.row_limit if are_left else 127)
            squares = errors**2 * (1 / _USUAL_ERROR + 1) + _USUAL_ERROR * heads
        reaches = np.sqrt((squares + rests) * (1 + 1e-4) + 4 * _SINGLE * heads) + LEAST_SCALE
        return vectors, Terms(scales, reaches, offsets, slacks)


def _factors(measure: int, length: float, masses: Array) -> Array:
    return 1 / np.sqrt(masses) if measure == COSINE else np.full(len(masses), 1 / length)


def plain_key(measure: int, length: float, score: float) -> float:
    if measure == EUCLIDEAN:
        return -(score / length) * (score / length) / 2
    return score if measure == COSINE else score / length / length


#: The same, for kernels.
key_of = helper(plain_key)


def length_for(most_mass: float) -> float:
    """A power of two, by which dividing is exact."""
    return math.ldexp(1, math.frexp(math.sqrt(most_mass))[1])


def best_frame(query: Query, cells: Array, masses: Array, most_mass: float) -> Frame:
    """The cheapest, going by a sample of the rows. Rounding to int8 does not pay where it blurs too many pairs."""
    picked, width = slice(None, None, max(len(cells) // _SAMPLE_ROWS, 1)), cells.shape[1]
    sample, masses = np.ascontiguousarray(cells[picked]), masses[picked]
    length = length_for(most_mass)
    scaled = sample * _factors(query.measure, length, masses)[:, None]
    centre = np.sort(scaled, axis=0)[len(scaled) // 2] if len(scaled) else np.zeros(width)
    if centre @ centre > 4:  # as where each row has other columns at 0
        centre = scaled.mean(axis=0)
    units: list[DotUnit | None] = [*host_units()[: width <= MOST_WIDTH], None]
    if len(cells) < _FEWEST_PLANNED:
        return Frame(query.measure, length, centre, width, units[0])

    def keys(frame: Frame) -> tuple[Array, Array]:
        (left, own), (right, other) = (frame.copies(sample, masses, are_left=side) for side in (True, False))
        products = left.astype(np.float32) @ right.astype(np.float32).T * np.outer(own.scales, other.scales)
        np.fill_diagonal(products, -np.inf)
        return products + own.offsets[:, None] + other.offsets + frame.base, np.outer(own.reaches, other.reaches)

    bars = np.full((len(sample), 1), plain_key(query.measure, length, query.least))
    if query.top:
        bars = np.maximum(bars, keys(Frame(query.measure, length, centre, width, None))[0].max(axis=1, keepdims=True))

    def cost(frame: Frame) -> float:
        passed = float((sum(keys(frame)) > bars).mean())
        speed = frame.unit.speed if frame.unit else 1
        return frame.head / speed + _TEST_COST / min(speed, 2) + passed * (_VALUE_COST * width + _SCORE_COST)

    heads = [max(width * eighths // 8, 1) for eighths in ((8, 6, 4, 3, 2, 1) if query.least > -math.inf else (8,))]
    return min((Frame(query.measure, length, centre, head, unit) for unit in units for head in heads), key=cost)


@bounding_kernel
def _centre(cells: Array, factors: Array, centre: Array, vectors: Array, sums: Array) -> None:
    """`sums` gets the squares of v in the head and in the rest, and c·v."""
    for row in range(len(cells)):
        values, vector, factor = cells[row], vectors[row], factors[row]
        head = rest = along = 0.0
        for column in range(len(vector)):
            vector[column] = value = values[column] * factor - centre[column]
            head, along = head + value * value, along + value * centre[column]
        for column in range(len(vector), len(values)):
            value = values[np.uint64(column)] * factor - centre[np.uint64(column)]
            rest, along = rest + value * value, along + value * centre[np.uint64(column)]
        sums[0, row], sums[1, row], sums[2, row] = head, rest, along
