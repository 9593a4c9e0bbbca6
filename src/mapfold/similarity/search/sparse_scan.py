"""Finds a sparse row's matches where little can be skipped, as for its best K: by a bound on its cosine with every row.

The bounds are 16-bit sums of absolute weights that are rounded up, so a tile of them stays in the first cache. A
common feature is a dense column, which is added a vector at a time. The largest bounds are scored exactly first, which
raises the threshold to about its last value, and so few others are.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel, signed
from mapfold.jit.intrinsics import lowest_bit
from mapfold.jit.vectors import LARGEST_OF, bits_at_least, largest_of, load_lanes
from mapfold.runtime.arrays import Array, aligned
from mapfold.similarity.measures import Query, bar_below, least_cosine, least_wanted, needed_dot
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.search.sparse_scores import (
    FETCHED,
    Matches,
    Searcher,
    end_search,
    entry_value,
    fetch_rows,
    start_search,
    verify,
)

#: Rounding adds up to 3 to a sum for each shared feature, and 383 √k for k columns. More could overflow it.
LONGEST_ROW, _MOST_COLUMNS = 8000, 256
_WHOLE, _ROW_SCALE = 65_535, 32_767
#: In rows: those that share a maximum, those that are added up together, and those whose bounds are held at once.
_CHUNK, _TILE, _STRETCH = LARGEST_OF, 1 << 14, 1 << 17
_COMMON_SHARE, _COLUMNS_AT_ONCE = 1 / 24, 4
#: Beside the cost of a step along a list, that of looking at a row at all.
_ROW_COST = 0.05
_RUN_BITS = 15


class Scan(NamedTuple):
    """A feature's list has a run for each tile that holds it, and then an empty one past all tiles.

    A run starts with its tile and its length. Then each word has a weight, and a row's place in the tile.
    """

    rows: SparseRows
    masses: Array
    extremes: tuple[float, float]  # of the masses
    starts: Array  # of each feature's list, or -1 less its column
    lists: Array
    columns: Array  # of weights in a byte

    @staticmethod
    def of(rows: SparseRows, masses: Array, extremes: tuple[float, float], counts: Array) -> "Scan":
        """`counts` has the rows that hold each feature."""
        is_common = counts > _COMMON_SHARE * rows.size
        if counts[is_common].sum() < _COLUMNS_AT_ONCE / 2 * rows.size:  # so a pass would seldom have several columns
            is_common = counts > _COLUMNS_AT_ONCE * _COMMON_SHARE * rows.size
        # Features are numbered from the rarest in all ranks' rows, so a row's columns come after its lists.
        common = np.arange(len(counts))[::-1][: min(np.count_nonzero(is_common), _MOST_COLUMNS)]
        lengths = counts + np.minimum(counts, -(-rows.size // _TILE)) + 1
        lengths[common] = 0
        starts = np.cumsum(lengths) - lengths
        starts[common] = -1 - np.arange(len(common))
        lists = np.full(lengths.sum(), 2**32 - (1 << _RUN_BITS), np.uint32)
        columns = np.zeros((len(common), -(-rows.size // _CHUNK) * _CHUNK), np.uint8)
        _fill(scan := Scan(rows, masses, extremes, starts, lists, columns), starts.copy())
        return scan


class ScanSpace(NamedTuple):
    sums: Array
    maxima: Array
    listed: Array
    cursors: Array  # by the searching row's feature
    weights: Array

    @staticmethod
    def of(longest: int) -> "ScanSpace":
        sums, maxima = aligned((_STRETCH,), np.uint16), np.empty(_STRETCH // _CHUNK, np.uint16)
        return ScanSpace(
            sums, maxima, np.empty(FETCHED + _CHUNK, np.uint32), np.empty(longest, int), np.empty(longest, np.uint16)
        )


def scan_steps(rows: int, counts: Array, sample: SparseRows) -> float:
    """What searching with these rows would take."""
    return sample.size * rows * _ROW_COST + float(np.minimum(counts[sample.features], _COMMON_SHARE * rows).sum())


@lean_kernel
def _fill(scan: Scan, runs: Array) -> None:
    rows, lists = scan.rows, scan.lists
    for row in range(len(scan.masses)):
        inverse, tile = 1 / math.sqrt(scan.masses[row]), row // _TILE
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            run, weight = runs[rows.features[entry]], abs(entry_value(rows, entry)) * inverse
            if run < 0:
                scan.columns[-1 - run, row] = min(int(weight * 255) + 1, 255)
                continue
            if lists[run] >> _RUN_BITS != tile:
                run += _length(lists[run]) + (_length(lists[run]) > 0)
                runs[rows.features[entry]], lists[run] = run, tile << _RUN_BITS
            lists[run] += 1
            lists[run + _length(lists[run])] = min(int(weight * _WHOLE) + 1, _WHOLE) << 16 | row % _TILE


@helper
def _length(run: int) -> int:
    return run & (1 << _RUN_BITS) - 1


@lean_kernel
def scan_rows(
    query: Query,
    scan: Scan,
    space: ScanSpace,
    matches: Matches,
    rows: SparseRows,
    masses: Array,
    limits: Array,
    row: int,
) -> tuple[int, int, int]:
    """From `row` on, while another's matches are sure to fit. Returns the next row, the matches and the steps."""
    found = steps = 0
    while row < len(masses) and found + len(scan.masses) <= len(matches.values):
        own, size = start_search(rows, masses, row, matches, found), signed(0)
        cursors, factor = space.cursors[: len(own.features)], (_ROW_SCALE + 1) / math.sqrt(own.mass)
        for place, feature in enumerate(own.features):
            cursors[place], weight = scan.starts[feature], abs(own.spread[feature]) * factor
            space.weights[place] = int(weight if cursors[place] >= 0 else weight / 255) + 1
        for first in range(0, limits[row], _STRETCH):
            count = min(limits[row] - first, _STRETCH)
            for top in range(0, count, _TILE):
                steps += _add_tile(scan, space, cursors, first + top, top, min(count - top, _TILE))
            maxima = space.maxima[: -(-count // _CHUNK)]
            cut = _reached_by(maxima, query.top + 1) if query.top and size < query.top else 1
            size = _sift(query, scan, own, space, first, count, cut, _WHOLE, size)
            if cut > 1:
                size = _sift(query, scan, own, space, first, count, 1, cut - 1, size)
        end_search(own, matches, found, size)
        row, found = row + 1, found + size
    return row, found, steps


@lean_kernel
def _add_columns(sums: Array, columns: tuple[Array, Array, Array, Array], weights: tuple[Any, Any, Any, Any]) -> None:
    for row in range(len(sums)):
        first, second = weights[0] * columns[0][row], weights[1] * columns[1][row]
        sums[row] += first + second + weights[2] * columns[2][row] + weights[3] * columns[3][row]


@helper
def _column(scan: Scan, cursors: Array, place: int, first: int) -> Array:
    return scan.columns[-1 - cursors[min(place, len(cursors) - 1)], first:]


@helper
def _column_weight(space: ScanSpace, cursors: Array, place: int) -> np.uint8:
    return np.uint8(space.weights[place] if place < len(cursors) else 0)


@inlined_kernel
def _add_tile(scan: Scan, space: ScanSpace, cursors: Array, first: int, top: int, count: int) -> int:
    """The bounds of so many rows from `first` on, into the sums from `top` on. Returns the steps."""
    sums, steps, place = space.sums[top : top + -(-count // _CHUNK) * _CHUNK], 0, 0
    for row in range(len(sums)):
        sums[row] = 0
    while place < len(cursors) and cursors[place] >= 0:
        run, weight, whole = cursors[place], space.weights[place], space.sums[top:]
        if scan.lists[run] >> _RUN_BITS == np.uint32(first // _TILE):
            cursors[place] = run + 1 + _length(scan.lists[run])
            for word in scan.lists[run + 1 : cursors[place]]:
                whole[np.uint16(word)] += np.uint32(weight * np.uint16(word >> 16) + _WHOLE) >> 16
            steps += cursors[place] - run
        place += 1
    for at in range(place, len(cursors), _COLUMNS_AT_ONCE):
        columns = _column(scan, cursors, at, first), _column(scan, cursors, at + 1, first)
        others = _column(scan, cursors, at + 2, first), _column(scan, cursors, at + 3, first)
        weights = _column_weight(space, cursors, at), _column_weight(space, cursors, at + 1)
        more = _column_weight(space, cursors, at + 2), _column_weight(space, cursors, at + 3)
        _add_columns(sums, columns + others, weights + more)
        steps += int(count * _COMMON_SHARE * _COLUMNS_AT_ONCE)
    for chunk in range(top // _CHUNK, (top + len(sums)) // _CHUNK):
        space.maxima[np.uint64(chunk)] = largest_of(space.sums, chunk)
    return steps


@inlined_kernel
def _reached_by(maxima: Array, wanted: int) -> int:
    """About the largest value that so many of them reach."""
    value = 1
    for bit in range(15, 6, -1):
        reached, tried = np.uint16(0), np.uint16(value + (1 << bit))
        for chunk in range(len(maxima)):
            reached = np.uint16(reached + (maxima[chunk] >= tried))
        value += (1 << bit) * int(reached >= wanted)
    return value


@helper
def _least_sum(query: Query, scan: Scan, own: Searcher, size: int) -> int:
    least = bar_below(least_wanted(query, own.values, size))
    return int(min(least_cosine(query.measure, least, own.mass, scan.extremes) * _ROW_SCALE, _WHOLE))


@lean_kernel
def _sift(
    query: Query, scan: Scan, own: Searcher, space: ScanSpace, first: int, count: int, low: int, high: int, size: int
) -> int:
    """Scores the rows whose sums lie from `low` to `high`, and could make a match."""
    floor, listed = max(_least_sum(query, scan, own, size), low), 0
    for group in range(-(-count // (64 * _CHUNK))):
        chunks = bits_at_least(load_lanes(space.maxima, group), np.uint16(floor))
        while chunks:
            chunk, chunks = 64 * group + lowest_bit(chunks), chunks & chunks - np.uint64(1)
            for part in range(chunk * (_CHUNK // 64), min((chunk + 1) * (_CHUNK // 64), -(-count // 64))):
                bits = bits_at_least(load_lanes(space.sums, part), np.uint16(floor))
                while bits:
                    place, bits = 64 * part + lowest_bit(bits), bits & bits - np.uint64(1)
                    space.listed[listed] = first + place
                    listed += (place < count) & (space.sums[place] <= high)
            if listed >= FETCHED:
                size, listed = _score(query, scan, own, space.sums, first, space.listed[:listed], size), 0
                floor = max(_least_sum(query, scan, own, size), low)
    return _score(query, scan, own, space.sums, first, space.listed[:listed], size)


@lean_kernel
def _score(query: Query, scan: Scan, own: Searcher, sums: Array, first: int, others: Array, size: int) -> int:
    fetch_rows(scan.rows, scan.masses, others)
    for other in others:
        least, norms = (
            bar_below(least_wanted(query, own.values, size)),
            (math.sqrt(own.mass), math.sqrt(scan.masses[other])),
        )
        if (
            sums[other - first] * norms[0] * norms[1]
            >= needed_dot(query.measure, least, norms[0], norms[1]) * _ROW_SCALE
        ):
            size = verify(query, scan.rows, scan.masses, own, other, size)
    return size
