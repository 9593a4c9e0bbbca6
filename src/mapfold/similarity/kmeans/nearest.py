"""Each row's nearest centre, exactly: the first of those at the least distance in float64.

Rows and centres meet as int8 copies in the tiles of `similar`, whose bounds (`dense_bounds.py`) leave about one exact
distance for each row. A row is searched again only as far as it must be. Within half the gap between its centre and the
next, it stays (Elkan); and if its centre has come no farther, only one that has moved can be nearer.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mapfold.algebra.integer_product import packed
from mapfold.jit.compiler import inlined_kernel, lean_kernel
from mapfold.jit.dot_tile import BAR, OTHER_BAR, REACH, SCALE, any_passes
from mapfold.jit.intrinsics import lowest_bit, prefetch
from mapfold.jit.vectors import squared_distance
from mapfold.runtime.arrays import Array
from mapfold.runtime.splits import spans
from mapfold.similarity.search.dense_bounds import Frame, Terms
from mapfold.similarity.search.dense_index import packed_columns
from mapfold.similarity.search.shortlists import tested_bar

#: Of the rows' integers, so many bytes stay in the first cache while the centres pass.
_CACHED_BYTES, _MOST_TILES = 24 << 10, 32
_COPIED_CELLS, _TIE, _SAFETY = 1 << 16, 1e-10, 1e-6
#: Up to this width, `squared_distance` adds its terms in their order. So few terms for a row need no tiles.
_NARROW, _FEW_TERMS, _BLOCK = 7, 160, 64
_STAYS, _MEETS_MOVED, _MEETS_ALL = range(3)


class Nearest(NamedTuple):
    """Some rows, each with the nearest centre that it has met."""

    cells: Array
    labels: Array  # -1 before any
    squares: Array  # of the distances


@dataclass(frozen=True)
class Centres:
    """Some of the centres, prepared for rows to meet."""

    cells: Array  # of all
    numbers: Array
    copies: Array | None = None
    tests: Array | None = None

    @staticmethod
    def of(frame: Frame, cells: Array, numbers: Array) -> "Centres":
        if frame.unit is None or not len(numbers):
            return Centres(cells, numbers)
        copies, _, tests = packed_columns(frame, cells[numbers], np.ones(len(numbers)))
        return Centres(cells, numbers, copies, tests)


class Band:
    """The rows from `top` on."""

    def __init__(self, frame: Frame, top: int, cells: Array) -> None:
        self.top, self._frame = top, frame
        self.rows = Nearest(cells, np.full(len(cells), -1, np.int32), np.full(len(cells), np.inf))
        if unit := frame.unit:
            runs = (cells[span] for span in spans(len(cells), max(_COPIED_CELLS // cells.shape[1], 1)))
            copies, terms = zip(*(frame.copies(own, np.ones(len(own)), are_left=True) for own in runs), strict=True)
            words = [packed(unit, own, 1, unit.offset).reshape(len(own), -1).view(np.uint32) for own in copies]
            self._words, self._terms = np.concatenate(words), Terms(*map(np.concatenate, zip(*terms, strict=True)))

    def __len__(self) -> int:
        return len(self.rows.labels)

    def forget(self) -> None:
        self.rows.labels[:], self.rows.squares[:] = -1, np.inf

    def follow(self, every: Centres, moved: Centres, safe: Array) -> None:
        """After those centres have moved. `safe` is as `safe_squares` gives it."""
        has_moved, needs = np.zeros(len(every.cells), bool), np.empty(len(self), np.int8)
        has_moved[moved.numbers] = True
        _measure_again(self.rows, every.cells, has_moved, safe, needs)
        if moved is every:
            self.meet(every, np.flatnonzero(needs != _STAYS))
        else:
            self.meet(every, np.flatnonzero(needs == _MEETS_ALL))
            self.meet(moved, np.flatnonzero(needs == _MEETS_MOVED))

    def meet(self, centres: Centres, chosen: Array | None = None) -> None:
        """The chosen rows, or all, each take any of these centres that is nearer."""
        chosen, unit = np.arange(len(self)) if chosen is None else chosen, self._frame.unit
        if (width := self.rows.cells.shape[1]) <= _NARROW and len(centres.numbers) * (width + 1) <= _FEW_TERMS:
            _meet_narrow(self.rows, chosen, centres.cells, centres.numbers, np.zeros((width + 3, _BLOCK)))
            return
        if unit is None or centres.copies is None or centres.tests is None:
            _meet_plainly(self.rows, chosen, centres.cells, centres.numbers)
            return
        steps, pairs = centres.copies.shape[1], unit.rows * unit.columns
        tiles = min(max(_CACHED_BYTES // (steps * unit.depth * unit.rows), 1), _MOST_TILES)
        space = _Space(
            np.zeros((tiles, steps, unit.rows * unit.height), np.uint32),
            np.zeros((tiles, OTHER_BAR + 1, unit.rows), np.float32),
            np.empty(pairs, np.float32),
            np.empty(pairs // 64, np.uint64),
        )
        copies = _Copies(self._words, self._terms, -(1 + _TIE) / 2 / self._frame.length**2)
        other = centres.cells, centres.numbers, centres.copies, centres.tests
        _meet(unit.tag(is_mutual=False), self.rows, copies, chosen, *other, space, space.left.view(np.int8))


def safe_squares(centres: Array) -> Array:
    """By centre, a squared distance below which a row has no other as near."""
    _least_gaps(centres, squares := np.full(len(centres), np.inf))
    return squares * (1 - _SAFETY) / 4


class _Copies(NamedTuple):
    words: Array
    terms: Terms
    to_key: float  # from a square; a little lower, so that a tie passes


class _Space(NamedTuple):
    left: Array  # by tile, step, and row and word
    tests: Array
    values: Array
    masks: Array


@lean_kernel
def _least_gaps(centres: Array, squares: Array) -> None:
    for one in range(len(centres)):
        for other in range(one):
            square = squared_distance(centres[one], centres[other])
            squares[one], squares[other] = min(squares[one], square), min(squares[other], square)


@lean_kernel
def _measure_again(rows: Nearest, centres: Array, has_moved: Array, safe: Array, needs: Array) -> None:
    for row in range(len(rows.labels)):
        if rows.labels[row] < 0:
            needs[row] = _MEETS_ALL
            continue
        label, before = np.uint32(rows.labels[row]), rows.squares[row]
        if has_moved[label]:
            rows.squares[row] = squared_distance(rows.cells[row], centres[label])
        needs[row] = (rows.squares[row] >= safe[label]) * (_MEETS_MOVED + (rows.squares[row] > before))


@inlined_kernel
def _offer(rows: Nearest, row: Any, centres: Array, centre: Any) -> None:
    square = squared_distance(rows.cells[row], centres[centre])
    if square < rows.squares[row] or (square == rows.squares[row] and centre < rows.labels[row]):
        rows.labels[row], rows.squares[row] = centre, square


@lean_kernel
def _meet_plainly(rows: Nearest, chosen: Array, centres: Array, numbers: Array) -> None:
    for row in chosen:
        for centre in numbers:
            _offer(rows, row, centres, centre)


@lean_kernel
def _meet_narrow(rows: Nearest, chosen: Array, centres: Array, numbers: Array, block: Array) -> None:
    """A block of rows is turned on its side, so that each step works on vectors."""
    width = centres.shape[1]
    sums, least, labels = block[width], block[width + 1], block[width + 2]
    for start in range(0, len(chosen), _BLOCK):
        own = chosen[start : start + _BLOCK]
        for place in range(len(own)):
            row = np.uint64(own[place])
            least[place], labels[place] = rows.squares[row], rows.labels[row]
            for column in range(width):
                block[column, place] = rows.cells[row, column]
        for centre in numbers:
            for column in range(width):
                values, value = block[column], centres[centre, column]
                for place in range(len(sums)):
                    sums[place] = (sums[place] if column else 0.0) + (values[place] - value) * (values[place] - value)
            for place in range(len(sums)):
                square, best, label = sums[place], least[place], labels[place]
                is_nearer = (square < best) | ((square == best) & (float(centre) < label))
                least[place], labels[place] = (square if is_nearer else best), (float(centre) if is_nearer else label)
        for place in range(len(own)):
            rows.squares[np.uint64(own[place])], rows.labels[np.uint64(own[place])] = least[place], labels[place]


@lean_kernel
def _meet(
    unit: Array,
    rows: Nearest,
    copies: _Copies,
    chosen: Array,
    centres: Array,
    numbers: Array,
    right: Array,
    tests: Array,
    space: _Space,
    left: Array,
) -> None:
    height, width, found = space.tests.shape[2], tests.shape[2], (space.values, space.masks)
    shift = lowest_bit(np.uint64(width))
    for start in range(0, len(chosen), len(left) * height):
        own = chosen[start : start + len(left) * height]
        tiles = _pack(rows, copies, own, space)
        for panel in range(len(right)):
            for tile in range(tiles):
                if not any_passes(unit, left, right, space.tests, tests, tile, panel, found):
                    continue
                for word in range(len(space.masks)):
                    bits = space.masks[word]
                    while bits:
                        pair, bits = np.uint32(64 * word + lowest_bit(bits)), bits & bits - np.uint64(1)
                        within = np.uint32(pair >> shift)
                        row = np.uint32(own[np.uint32(tile * height + within)])
                        centre = np.uint32(numbers[np.uint32(panel * width + (pair & width - 1))])
                        if centre != rows.labels[row] and space.values[pair] > space.tests[tile, BAR, within]:
                            _offer(rows, row, centres, centre)
                            bar = tested_bar(copies.terms, row, copies.to_key * rows.squares[row])
                            space.tests[tile, BAR, within] = bar


@inlined_kernel
def _pack(rows: Nearest, copies: _Copies, own: Array, space: _Space) -> int:
    """Returns the number of tiles. The rows that fill up the last one pass no test."""
    height, terms = space.tests.shape[2], copies.terms
    tiles, depth = (len(own) + height - 1) // height, space.left.shape[2] // height
    for tile in range(tiles):
        left, tests = space.left[tile], space.tests[tile]
        for within in range(height):
            if tile * height + within >= len(own):
                tests[BAR, within] = np.inf
                continue
            row = np.uint32(own[tile * height + within])
            prefetch(copies.words, own[min(tile * height + within + 8, len(own) - 1)] * copies.words.shape[1])
            words = copies.words[row]
            for word in range(depth):
                for step in range(len(left)):
                    left[step, np.uint32(within * depth + word)] = words[np.uint32(step * depth + word)]
            tests[SCALE, within], tests[REACH, within] = 1 / terms.scales[row], terms.reaches[row] / terms.scales[row]
            tests[BAR, within] = tested_bar(terms, row, copies.to_key * rows.squares[row])
    return tiles
