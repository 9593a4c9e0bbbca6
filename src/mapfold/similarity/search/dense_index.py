"""Finds dense rows' matches: multiplies short copies of them in tiles, and scores in float64 what may be a match.

The copies are int8 where the processor has dot-product units and that pays, and otherwise float32, for BLAS. Either way
a bound that holds for any data decides what is scored, so the result is the same. The work is rows² x width.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from mapfold.algebra.integer_product import in_tiles, packed
from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.dot_tile import BAR, OFFSET, REACH, SCALE, START, DotUnit, any_passes
from mapfold.jit.intrinsics import lowest_bit
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, stable_order
from mapfold.runtime.splits import spans
from mapfold.similarity.measures import EUCLIDEAN, Query
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.search.dense_bounds import Frame, Terms, best_frame
from mapfold.similarity.search.kd_tree import MOST_WIDTH, TreeIndex
from mapfold.similarity.search.shortlists import SPARE_MATCHES, Shortlists, Side, score_shortlists, shortlist

#: So many rows search at once. Of their integers, so many bytes stay in the first cache while the columns pass.
_ROWS, _CACHED_BYTES = 256, 36 << 10
_COLUMNS, _SCAN = SPARE_MATCHES, 32
_TURN_BITS = 31


@dataclass(frozen=True)
class DenseSearch:
    """What all ranks agree on. With `once`, a row meets only rows of an earlier turn."""

    query: Query
    width: int
    count: int  # of the rows to be searched
    most_mass: float
    once: bool
    name = "dense tiles"

    def held_bytes(self, size: int) -> float:
        """For the index of rows of this size."""
        return 4 * size

    def thread_bytes(self, rows: int) -> float:
        return _ROWS * (16 * _COLUMNS + 64 * self.query.top)

    def turns_and_work(self, rows: SparseRows, before: int) -> tuple[Array, Array]:
        """`before` rows lie in earlier partitions. A block's rows have their turns together."""
        turns = np.arange(before, before + rows.size)
        work = (turns if self.once else np.full(rows.size, self.count)) * self.width // 64 + 1
        return turns | rows.blocks.astype(np.int64) << _TURN_BITS if len(rows.blocks) else turns, work

    def index(self, rows: SparseRows, turns: Array) -> "DenseIndex | TreeIndex":
        order = stable_order(turns)
        rows = rows if (order == np.arange(len(order))).all() else rows.take(order)
        cells = rows.values.reshape(-1, self.width)
        may_use_tree = self.query.measure == EUCLIDEAN and self.width <= MOST_WIDTH and not len(rows.blocks)
        if may_use_tree and (tree := TreeIndex.if_quicker(self.query, self.once, cells, rows.ids, turns[order])):
            return tree
        masses = rows.masses()
        frame = best_frame(self.query, cells, masses, self.most_mass)
        bands = spans(rows.size, _COLUMNS) or [slice(0, 0)]
        copies, terms, tests = zip(*(packed_columns(frame, cells[band], masses[band]) for band in bands), strict=True)
        side = Side(cells, masses, rows.ids, Terms(*map(np.concatenate, zip(*terms, strict=True))))
        return DenseIndex(self, frame, turns[order], side, np.concatenate(copies), np.concatenate(tests))


def packed_columns(frame: Frame, cells: Array, masses: Array) -> tuple[Array, Terms, Array]:
    """The copies, and the terms of their tests by panel. Columns that fill up a panel pass none."""
    copies, terms = frame.copies(cells, masses, are_left=False)
    size = frame.unit.columns if frame.unit else _SCAN
    tests = np.zeros((-(-len(cells) // size), START + 1, size), np.float32)
    tests[:, SCALE], tests[:, REACH] = in_tiles(terms.scales, size), in_tiles(terms.reaches, size)
    tests[:, OFFSET] = in_tiles(terms.offsets + terms.slacks, size, -np.inf)
    if frame.unit and frame.unit.offset:
        tests.view(np.int32)[:, START] = in_tiles(-frame.unit.offset * copies.sum(axis=1), size)
    return packed(frame.unit, copies, size) if frame.unit else copies, terms, tests


@dataclass(frozen=True)
class DenseIndex:
    search: DenseSearch
    frame: Frame
    turns: Array
    side: Side
    copies: Array
    tests: Array

    def matches(self, rows: SparseRows, turns: Array) -> Iterator[Entries]:
        if len(rows.blocks):
            rows, turns = rows.take(order := stable_order(turns)), turns[order]
        blocks = turns >> _TURN_BITS << _TURN_BITS
        firsts = np.searchsorted(self.turns, blocks)
        limits = np.searchsorted(self.turns, turns if self.search.once else blocks + (1 << _TURN_BITS))
        cells, masses = rows.values.reshape(-1, self.search.width), rows.masses()
        statistics.count("steps", int((limits - firsts).sum()))
        query, unit = self.search.query, self.frame.unit
        for band in spans(rows.size, _ROWS):
            copies, terms = self.frame.packed_rows(cells[band], masses[band])
            own = Side(cells[band], masses[band], rows.ids[band], terms)
            lists = Shortlists.of(query, self.frame, terms, firsts[band], limits[band])
            everything = slice(0, len(own.ids)), slice(0, len(self.turns))
            runs = (
                IntegerSweep(self, unit, copies, own, lists).runs(*everything)
                if unit
                else self._runs(copies, own, lists)
            )
            for _ in runs:
                if not query.top and lists.sizes.any():
                    yield lists.matches(own.ids)
                    lists.sizes[:] = 0
            score_shortlists(query, lists, own, self.side, 0, len(own.ids))
            yield lists.matches(own.ids)

    def _runs(self, copies: Array, own: Side, lists: Shortlists) -> Iterator[None]:
        products = np.empty(len(copies) * _COLUMNS, np.float32)
        for first in range(lists.firsts.min() // _SCAN * _SCAN, lists.limits.max(), _COLUMNS):
            other = self.copies[first : first + _COLUMNS]
            tile = products[: len(copies) * len(other)].reshape(len(copies), -1)
            np.matmul(copies, other.T, out=tile)
            _sift_floats(self.search.query, lists, own, self.side, tile, self.tests, first)
            yield


class IntegerSweep:
    """Takes rows, whose copies are `left`, past an index."""

    def __init__(self, index: DenseIndex, unit: DotUnit, left: Array, own: Side, lists: Shortlists) -> None:
        starts = in_tiles(lists.firsts, unit.rows, len(index.turns)).min(axis=1) // unit.columns
        stops = -(-in_tiles(lists.limits, unit.rows).max(axis=1) // unit.columns)
        operands = unit.tag(is_mutual=len(lists.column_tests) > 0), left, index.copies, index.tests, starts, stops
        self._sift = partial(_sift_integers, index.search.query, lists, own, index.side, *operands)
        self._starts, self._stops = starts, stops
        self._unit, self._cached_tiles = unit, max(_CACHED_BYTES // left[0].nbytes, 1)

    def runs(self, rows: slice, columns: slice) -> Iterator[None]:
        """It pauses where a row's matches might not fit otherwise."""
        unit, pairs = self._unit, self._unit.rows * self._unit.columns
        found = np.empty(pairs, np.float32), np.empty(pairs // 64, np.uint64)
        top, bottom = rows.start // unit.rows, -(-rows.stop // unit.rows)
        first = max(columns.start // unit.columns, int(self._starts[top:bottom].min()))
        stop = min(-(-columns.stop // unit.columns), int(self._stops[top:bottom].max()))
        groups = -(-(bottom - top) // self._cached_tiles)
        for tiles in pairwise(top + (bottom - top) * group // groups for group in range(groups + 1)):
            panel = first
            while panel < stop:
                panel = self._sift(found, *tiles, panel, stop)
                yield


@lean_kernel
def _sift_integers(
    query: Query,
    lists: Shortlists,
    own: Side,
    other: Side,
    unit: Array,
    left: Array,
    right: Array,
    tests: Array,
    starts: Array,
    stops: Array,
    found: tuple[Array, Array],
    top: int,
    bottom: int,
    panel: int,
    stop: int,
) -> int:
    """The tiles from `top` to `bottom` meet the panels from `panel` on. Returns the next panel."""
    (values, masks), height, width, is_full = found, lists.tests.shape[2], tests.shape[2], False
    shift = lowest_bit(np.uint64(width))
    while panel < stop and not is_full:
        for tile in range(top, bottom):
            if not starts[np.uint64(tile)] <= panel < stops[np.uint64(tile)]:
                continue
            if not any_passes(unit, left, right, lists.tests, tests, tile, panel, found):
                continue
            for word in range(len(masks)):
                bits = masks[word]
                while bits:
                    pair, bits = 64 * word + lowest_bit(bits), bits & bits - np.uint64(1)
                    row, column = (
                        np.uint32(tile * height + (pair >> shift)),
                        np.uint32(panel * width + (pair & width - 1)),
                    )
                    shortlist(query, lists, own, other, row, column, values[np.uint32(pair)])
                    is_full |= not query.top and lists.sizes[row] > SPARE_MATCHES // 2
        panel += 1
    return panel


@lean_kernel
def _sift_floats(
    query: Query, lists: Shortlists, own: Side, other: Side, products: Array, tests: Array, first: int
) -> None:
    for row in range(len(products)):
        reach = lists.tests[row, REACH, 0]
        for start in range(0, min(products.shape[1], lists.limits[row] - first), _SCAN):
            near, terms, bar = (
                products[row, start : start + _SCAN],
                tests[(first + start) // _SCAN],
                lists.tests[row, BAR, 0],
            )
            passed = False
            for column in range(len(near)):
                passed |= near[column] + reach * terms[REACH, column] + terms[OFFSET, column] > bar
            for column in range(len(near) * passed):
                value = near[column] + reach * terms[REACH, column] + terms[OFFSET, column]
                if value > bar:
                    shortlist(query, lists, own, other, np.uint32(row), np.uint32(first + start + column), value)
