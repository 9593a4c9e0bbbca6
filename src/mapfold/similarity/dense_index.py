"""Finds a dense row's matches by float32 products of tiles, and scores those that come close again, in float64.

With a threshold, the products may use only the first values of each row, and one more for the norm of the rest. That
bounds the cosine from above, at a fraction of the work. A sample of the rows shows how few values will do.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, stable_order
from mapfold.runtime.splits import spans
from mapfold.similarity.measures import DOT, Query, least_wanted, offer, score
from mapfold.similarity.rows import SparseRows

_TILE_ROWS, _TILE_COLUMNS, _SCAN = 256, 1024, 32
#: Scoring a pair again costs as much as this many of a tile's products of whole rows.
_RESCORING_COST = 60
_SAMPLE_ROWS = 400


@dataclass(frozen=True)
class DenseSearch:
    """What all ranks agree on. With `once`, a row meets only rows of an earlier turn."""

    query: Query
    width: int
    count: int  # of the rows to be searched
    once: bool
    name = "dense tiles"

    def held_bytes(self, size: int) -> float:
        """For the index of rows of this size."""
        return 4 * size

    def thread_bytes(self, rows: int) -> float:
        return 16 * _TILE_ROWS * (_TILE_COLUMNS + self.query.top)

    def turns_and_work(self, rows: SparseRows, before: int) -> tuple[Array, Array]:
        """`before` rows lie in earlier partitions."""
        turns = np.arange(before, before + rows.size)
        return turns, (turns if self.once else np.full(rows.size, self.count)) * self.width // 64 + 1

    def index(self, rows: SparseRows, turns: Array) -> "DenseIndex":
        order = stable_order(turns)
        rows = rows if (order == np.arange(len(order))).all() else rows.take(order)
        masses = rows.masses()
        head = self._head(rows, masses)
        return DenseIndex(self, rows, turns[order], masses, head, self.bounding(rows, masses, head))

    def bounding(self, rows: SparseRows, masses: Array, head: int) -> Array:
        """Vectors whose products are at least the rows' cosines."""
        vectors = np.empty((rows.size, min(head + 1, self.width)), np.float32)
        _bounding(rows.values.reshape(-1, self.width), masses, head, vectors)
        return vectors

    def scales(self, masses: Array) -> Array:
        """What turns a cosine into a score."""
        return np.sqrt(masses) if self.query.measure == DOT else np.ones(len(masses))

    def _head(self, rows: SparseRows, masses: Array) -> int:
        if self.query.least <= 0 or rows.size < 4 * _SAMPLE_ROWS:
            return self.width
        picked = np.arange(0, rows.size, rows.size // _SAMPLE_ROWS)
        sample, scales = rows.take(picked), self.scales(masses[picked])

        def cost(head: int) -> float:
            vectors = self.bounding(sample, masses[picked], head)
            passed = np.triu(vectors @ vectors.T * scales * scales[:, None] >= self.query.least, 1)
            return head / self.width + _RESCORING_COST * 2 * float(passed.mean())

        return min((max(self.width * sixteenths // 16, 1) for sixteenths in (16, 12, 10, 8, 6, 5, 4, 3, 2)), key=cost)


@dataclass(frozen=True)
class DenseIndex:
    search: DenseSearch
    rows: SparseRows
    turns: Array
    masses: Array
    head: int
    vectors: Array

    def matches(self, rows: SparseRows, turns: Array) -> Iterator[Entries]:
        query, width, masses = self.search.query, self.search.width, rows.masses()
        vectors, scales = self.search.bounding(rows, masses, self.head), self.search.scales(self.masses)
        limits = np.searchsorted(self.turns, turns) if self.search.once else np.full(rows.size, len(self.turns))
        room, products = query.top or _TILE_COLUMNS, np.empty(_TILE_ROWS * _TILE_COLUMNS, np.float32)
        rights, values = np.empty((_TILE_ROWS, room), np.int32), np.empty((_TILE_ROWS, room))
        for band in spans(rows.size, _TILE_ROWS):
            own = rows.values.reshape(-1, width)[band], masses[band], rows.ids[band]
            sizes, tiles = np.zeros(len(own[1]), np.int64), spans(int(limits[band].max()), _TILE_COLUMNS)
            for tile in tiles:
                other = self.rows.values.reshape(-1, width)[tile], self.masses[tile], self.rows.ids[tile]
                bounds = products[: len(sizes) * len(other[1])].reshape(len(sizes), -1)
                np.matmul(vectors[band], self.vectors[tile].T, out=bounds)
                _sift(query, bounds, limits[band] - tile.start, scales[tile], own, other, rights, values, sizes)
                statistics.count("steps", bounds.size)
                if sizes.any() and (not query.top or tile is tiles[-1]):
                    found = np.arange(most := sizes.max()) < sizes[:, None]
                    yield Entries(np.repeat(own[2], sizes), *(m[: len(sizes), :most][found] for m in (rights, values)))
                    sizes[:] = 0


@lean_kernel
def _bounding(cells: Array, masses: Array, head: int, vectors: Array) -> None:
    for row in range(len(cells)):
        inverse, rest = 1 / math.sqrt(masses[row]), 0.0
        for column in range(head):
            vectors[row, column] = cells[row, column] * inverse
        for column in range(head, cells.shape[1]):
            rest += (cells[row, column] * inverse) ** 2
        if head < cells.shape[1]:
            vectors[row, head] = math.sqrt(rest)


@lean_kernel
def _sift(
    query: Query,
    bounds: Array,
    limits: Array,
    scales: Array,
    own: tuple[Array, Array, Array],
    other: tuple[Array, Array, Array],
    rights: Array,
    values: Array,
    sizes: Array,
) -> None:
    """`own` and `other` are cells, masses and ids."""
    margin = 1.2e-7 * (own[0].shape[1] + 8)  # twice what float32 can lose in a product of unit vectors
    for row in range(len(bounds)):
        scale = math.sqrt(own[1][row]) if query.measure == DOT else 1.0
        least = least_wanted(query, values[row], sizes[row]) / scale
        for first in range(0, min(limits[row], bounds.shape[1]), _SCAN):
            near, factors = bounds[row, first : min(first + _SCAN, limits[row])], scales[first:]
            passed = False
            for column in range(len(near)):
                passed |= (near[column] + margin) * factors[column] >= least
            for column in range(first, first + len(near) * passed):
                if (bounds[row, column] + margin) * scales[column] >= least and own[2][row] != other[2][column]:
                    dot = 0.0
                    for place in range(own[0].shape[1]):
                        dot += np.float64(own[0][row, place]) * np.float64(other[0][column, place])
                    value = score(query, dot, own[1][row], other[1][column])
                    sizes[row] = offer(query, rights[row], values[row], sizes[row], other[2][column], value)
                    least = least_wanted(query, values[row], sizes[row]) / scale
