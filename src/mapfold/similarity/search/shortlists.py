"""The pairs of dense rows that their bounds let through, and their exact scores.

For the best K, a row's bar rises with the Kth largest lower bound so far. Its shortlist is scored only at the end, when
few pairs still reach the bar, or if it will not shrink.
"""

from typing import Any, NamedTuple

import numpy as np

from mapfold.algebra.integer_product import in_tiles
from mapfold.data.matrix import Entries
from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel, signed
from mapfold.jit.dot_tile import BAR, LIFT, OTHER_BAR, REACH, SCALE
from mapfold.jit.vectors import dense_dot, squared_distance
from mapfold.runtime.arrays import Array
from mapfold.similarity.measures import EUCLIDEAN, Query, least_wanted, offer, score
from mapfold.similarity.search.dense_bounds import Frame, Terms, key_of

#: Without a K, a row has room for so many matches besides those of two shortlists.
SPARE_MATCHES = 1024
#: Scores that agree to 37 bits are tied, and the earlier row wins.
_TIE, _SINGLE = 1e-10, 1e-6
_NO_TESTS = np.empty((0, 0, 0), np.float32)


class Side(NamedTuple):
    cells: Array
    masses: Array
    ids: Array
    terms: Terms


class Shortlists(NamedTuple):
    """By searching row. It meets the columns from its `first` up to its `limit`. Keys are counted from `base`."""

    length: float
    base: float
    firsts: Array
    limits: Array
    tests: Array  # by tile, term and row
    column_tests: Array  # if the columns are the same rows, and a pair serves both
    bars: Array  # what a pair's upper bound must pass
    counts: Array
    columns: Array
    uppers: Array
    lowers: Array  # a heap of the K largest lower bounds
    sizes: Array
    rights: Array
    values: Array

    @staticmethod
    def of(
        query: Query, frame: Frame, own: Terms, firsts: Array, limits: Array, columns: Array = _NO_TESTS
    ) -> "Shortlists":
        count, size = len(firsts), frame.unit.rows if frame.unit else 1
        tests = np.empty((-(-count // size), OTHER_BAR + 1, size), np.float32)
        tests[:, SCALE], tests[:, REACH] = in_tiles(1 / own.scales, size, 1), in_tiles(own.reaches / own.scales, size)
        tests[:, BAR] = in_tiles(np.full(count, -np.inf), size, np.inf)
        tests[:, OTHER_BAR] = in_tiles(-(own.offsets + own.slacks) / own.scales, size, np.inf)
        listed, room = (count, _capacity(query)), (count, query.top or SPARE_MATCHES + 2 * _capacity(query))
        pending = np.zeros(count, np.int64), np.empty(listed, np.int32), np.empty(listed)
        matches = np.zeros(count, np.int64), np.empty(room, np.int32), np.empty(room)
        bars, lowers = np.full(count, -np.inf), np.full((count, query.top), -np.inf)
        lists = Shortlists(frame.length, frame.base, firsts, limits, tests, columns, bars, *pending, lowers, *matches)
        _start(query, lists, own)
        return lists

    def matches(self, ids: Array, band: slice = slice(None)) -> Entries:
        sizes = self.sizes[band]
        found = np.arange(most := sizes.max(initial=0)) < sizes[:, None]
        return Entries(np.repeat(ids[band], sizes), self.rights[band, :most][found], self.values[band, :most][found])


def row_bytes(query: Query) -> int:
    """Of the lists, with a K."""
    return 12 * _capacity(query) + 20 * query.top + 64


def _capacity(query: Query) -> int:
    return 3 * query.top + 34


@lean_kernel
def _start(query: Query, lists: Shortlists, own: Terms) -> None:
    for row in range(len(lists.bars)):
        _raise_bar(lists, own, row, key_of(query.measure, lists.length, query.least) - lists.base)


@helper
def _below(value: float, share: float) -> float:
    return value * (1 - share if value > 0 else 1 + share)


@inlined_kernel
def tested_bar(own: Terms, row: Any, bar: float) -> float:
    """What a tile's value must pass for the row's key to pass the bar."""
    return _below((bar - own.offsets[row] - own.slacks[row]) / own.scales[row], _SINGLE)


@inlined_kernel
def _raise_bar(lists: Shortlists, own: Terms, row: Any, key: float) -> None:
    """No pair is wanted whose key is clearly below this one."""
    bar = _below(key + lists.base, _TIE) - lists.base
    if bar > lists.bars[row]:
        lists.bars[row], place, size = bar, np.uint32(row), np.uint32(lists.tests.shape[2])
        lists.tests[place // size, BAR, place % size] = tested_bar(own, row, bar)
        if len(lists.column_tests):
            size = np.uint32(lists.column_tests.shape[2])
            lists.column_tests[place // size, LIFT, place % size] = -_below(bar, _SINGLE)


@inlined_kernel
def shortlist(query: Query, lists: Shortlists, own: Side, other: Side, row: Any, column: Any, value: float) -> None:
    """`value` is as a tile gives it."""
    if not lists.firsts[row] <= column < lists.limits[row] or own.ids[row] == other.ids[column]:
        return
    upper = value * own.terms.scales[row] + own.terms.offsets[row] + own.terms.slacks[row]
    doubt = own.terms.reaches[row] * other.terms.reaches[column] + own.terms.slacks[row] + other.terms.slacks[column]
    for _ in range(2 if len(lists.column_tests) else 1):
        if upper > lists.bars[row]:
            _append(query, lists, own, other, row, column, upper, upper - 2 * doubt)
        row, column = column, row


@inlined_kernel
def _append(
    query: Query, lists: Shortlists, own: Side, other: Side, row: Any, column: Any, upper: float, lower: float
) -> None:
    count = np.uint64(lists.counts[row])
    lists.columns[row, count], lists.uppers[row, count] = column, upper
    lists.counts[row] += 1
    is_sure = lower + lists.base > 0 or query.measure == EUCLIDEAN  # a score of 0 is no match
    if query.top and lower > lists.bars[row] and is_sure and lower > lists.lowers[row, 0]:
        _replace_least(lists.lowers[row], lower)
        _raise_bar(lists, own.terms, signed(row), lists.lowers[row, 0])
    if lists.counts[row] == lists.columns.shape[1]:
        _thin(lists, signed(row))
        if 4 * lists.counts[row] > 3 * lists.columns.shape[1]:
            score_shortlists(query, lists, own, other, np.int64(row), np.int64(row) + 1)


@inlined_kernel
def _replace_least(heap: Array, value: float) -> None:
    place, last = 0, len(heap) - 1
    while 2 * place < last:
        below = 2 * place + 1
        below += heap[np.uint64(min(below + 1, last))] < heap[np.uint64(below)]
        if heap[np.uint64(below)] >= value:
            break
        heap[np.uint64(place)], place = heap[np.uint64(below)], below
    heap[place] = value


@inlined_kernel
def _thin(lists: Shortlists, row: Any) -> None:
    columns, uppers, kept = lists.columns[row], lists.uppers[row], 0
    for place in range(lists.counts[row]):
        columns[np.uint64(kept)], uppers[np.uint64(kept)] = columns[place], uppers[place]
        kept += uppers[place] > lists.bars[row]
    lists.counts[row] = kept


@lean_kernel
def score_shortlists(query: Query, lists: Shortlists, own: Side, other: Side, top: Any, bottom: Any) -> None:
    """First a row's likely pairs, whose exact scores then raise the bar for the others."""
    for row in range(top, bottom):
        _thin(lists, row)
        rights, values, uppers = lists.rights[row], lists.values[row], lists.uppers[row]
        for least in (lists.bars[row] + 2 * own.terms.reaches[row] ** 2, -np.inf):
            for place in range(lists.counts[row]):
                if uppers[place] <= max(lists.bars[row], least):
                    continue
                uppers[place], column = -np.inf, lists.columns[row, place]
                if query.measure == EUCLIDEAN:
                    value = -np.sqrt(squared_distance(own.cells[row], other.cells[column]))
                else:
                    dot = dense_dot(own.cells[row], other.cells[column])
                    value = score(query, dot, own.masses[row], other.masses[column])
                lists.sizes[row] = offer(query, rights, values, lists.sizes[row], other.ids[column], value)
                key = key_of(query.measure, lists.length, least_wanted(query, values, lists.sizes[row]))
                _raise_bar(lists, own.terms, row, key - lists.base)
        lists.counts[row] = 0
