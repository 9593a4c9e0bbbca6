"""What a histogram's bin holds, and how rows are added to it.

Bins hold integers, so they add up to the same on any ranks and threads, and siblings subtract exactly.
A node's units measure targets from its least one, and spread their range over as many bits as the sums have room for.
Children inherit them until their own range has shrunk so far that precision would suffer, and then get new ones.
In boosting, the targets are slopes around 0, and one set of units serves a whole tree.
"""

import math
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.jit.intrinsics import add_pair, load_bytes, prefetch
from mapfold.runtime.arrays import Array

#: The columns of a node's extent, and of its units.
LEAST, GREATEST, HEAVIEST = range(3)
ORIGIN, SCALE, WEIGHT_SCALE, SPAN, TOP_WEIGHT, PENALTY, NOISE, UNIT_COLUMNS = range(8)
_MOST_SHRINKING, _MOST_LIGHTENING = 1024, 64
_LARGEST_PENALTY = 1e40

#: With no more rows, a weight of ours has 16 bits or more beside the count in one word.
_MOST_PACKED_ROWS = 1 << 23
#: Rows are gathered in blocks, and then added eight columns at a time, whose histograms fit the level 1 cache.
_BLOCK, _GROUP, _AHEAD = 2048, 8, 32


class BinLayout(NamedTuple):
    """A bin has `channels` words: the number of rows, a sum for each output, and perhaps the weight.

    The weight is bin[weight_channel] >> shift. It is the count itself, or lies above it, or has a word of its own.
    """

    outputs: int  # 1, or the number of classes if there are more than two
    channels: int
    weight_channel: int
    shift: int
    count_mask: int
    of_slopes: bool = False  # whether the targets are weighted already, as boosting's are

    @staticmethod
    def of(outputs: int, rows: int, *, weighted: bool, may_pack: bool) -> "BinLayout":
        if weighted and may_pack and rows < _MOST_PACKED_ROWS:
            return BinLayout(outputs, outputs + 1, 0, rows.bit_length(), (1 << rows.bit_length()) - 1)
        return BinLayout(outputs, outputs + 1 + weighted, (outputs + 1) * weighted, 0, -1)

    @staticmethod
    def for_slopes(rows: int, *, weighted: bool, spread: float) -> "BinLayout":
        """`spread` is how many times the mean weight the largest is."""
        return BinLayout.of(1, rows, weighted=weighted, may_pack=rows * rows * spread < _MOST_PACKED_ROWS**2)._replace(
            of_slopes=True
        )


class Targets(NamedTuple):
    values: Array
    weights: Array  # none if all are 1


def are_worn(units: Array, extents: Array) -> Array:
    has_shrunk = (extents[:, GREATEST] - extents[:, LEAST]) * _MOST_SHRINKING < units[:, SPAN]
    return has_shrunk | (extents[:, HEAVIEST] * _MOST_LIGHTENING < units[:, TOP_WEIGHT])


@inlined_kernel
def set_units(layout: BinLayout, rows: int, l2: float, extent: Array, units: Array) -> None:
    bits, origin, span = _term_bits(rows), extent[LEAST], extent[GREATEST] - extent[LEAST]
    if layout.of_slopes:
        origin, span = 0.0, span / extent[HEAVIEST]
    weight_bits = min(bits - layout.shift, 40) if layout.shift or layout.weight_channel else 0
    units[ORIGIN], units[SPAN], units[TOP_WEIGHT] = origin, span, extent[HEAVIEST]
    units[WEIGHT_SCALE] = math.ldexp(1.0, weight_bits - math.frexp(extent[HEAVIEST])[1]) if weight_bits else 1.0
    units[SCALE] = math.ldexp(1.0, min(bits - weight_bits - math.frexp(span)[1], 960)) if layout.outputs == 1 else 1.0
    units[PENALTY], units[NOISE] = min(l2 * units[WEIGHT_SCALE], _LARGEST_PENALTY), 0.0


@helper
def _term_bits(rows: int) -> int:
    return min(62 - math.frexp(rows)[1], 52)


@lean_kernel
def measure_slopes(targets: Targets, start: int, stop: int, extent: Array) -> None:
    steepest, heaviest = _largest(targets.values[start:stop]), _largest(targets.weights[start:stop])
    extent[LEAST], extent[GREATEST], extent[HEAVIEST] = -steepest, steepest, heaviest
    if start < stop and not len(targets.weights):
        extent[HEAVIEST] = 1.0


@lean_kernel
def _largest(values: Array) -> float:
    """In size. Their bits are compared, since a loop over floats would not be vectorised."""
    bits, largest = values.view(np.int64), 0
    for row in range(len(bits)):
        largest = max(largest, bits[row] & (1 << 63) - 1)
    return float(np.int64(largest).view(np.float64))


@lean_kernel
def add_up_slopes(
    layout: BinLayout, targets: Targets, start: int, stop: int, units: Array, pairs: Array, totals: Array
) -> int:
    """Returns the sum of their squares, as `set_noise` takes it. If there is room, each row's two terms are kept."""
    values, given, scale = targets.values[start:stop], targets.weights[start:stop], units[SCALE] * units[WEIGHT_SCALE]
    first = summed = weights = squares = 0
    shift, weight_scale, is_weighted, is_kept = (
        _square_shift(units),
        units[WEIGHT_SCALE],
        len(given) > 0,
        len(pairs) > 0,
    )
    for row in range(len(values)):
        weight = _whole_weight(given[row], weight_scale) if is_weighted else 1
        is_taken = given[row] > 0 if is_weighted else True
        word, term = _first_word(layout, weight) if is_taken else 0, _whole_slope(values[row], scale)
        first, summed, weights = first + word, summed + term, weights + (weight if is_taken else 0)
        half = abs(term) >> shift
        squares += half * half
        if is_kept:
            pairs[2 * row], pairs[2 * row + 1] = word, term
    totals[layout.weight_channel] = weights
    totals[0], totals[1] = first, summed
    return squares


@helper
def _whole_slope(slope: float, scale: float) -> int:
    return int(np.rint(slope * scale))


@helper
def _whole_weight(weight: float, scale: float) -> int:
    return max(int(weight * scale + 0.5), 1)


@helper
def _first_word(layout: BinLayout, weight: int) -> int:
    return 1 + (weight << layout.shift) if layout.shift else 1


@helper
def _square_shift(units: Array) -> int:
    """It leaves half of a term's bits."""
    return max(math.frexp(units[SPAN] * units[SCALE] * units[TOP_WEIGHT] * units[WEIGHT_SCALE])[1] // 2, 0)


@lean_kernel
def set_noise(layout: BinLayout, totals: Array, squares: int, units: Array) -> None:
    """What one split at a fixed place would gain on average, if the slopes were mere noise."""
    units[NOISE] = math.ldexp(float(squares), 2 * _square_shift(units)) / (
        totals[layout.weight_channel] >> layout.shift
    )


@helper
def row_terms(layout: BinLayout, targets: Targets, units: Array, row: int, terms: Array) -> None:
    """What a row adds: to the first word, to one sum, which sum that is, and its weight."""
    weight = 1
    if len(targets.weights):
        weight = _whole_weight(targets.weights[row], units[WEIGHT_SCALE])
    terms[0], terms[3] = _first_word(layout, weight), weight
    if layout.of_slopes:
        terms[1], terms[2] = _whole_slope(targets.values[row], units[SCALE] * units[WEIGHT_SCALE]), 1
    elif layout.outputs == 1:
        terms[1], terms[2] = int((targets.values[row] - units[ORIGIN]) * units[SCALE] * weight + 0.5), 1
    else:
        terms[1], terms[2] = weight, 1 + int(targets.values[row])


@helper
def add_terms(layout: BinLayout, words: Array, terms: Array) -> None:
    words[0] += terms[0]
    words[np.uint32(terms[2])] += terms[1]
    if layout.weight_channel:
        words[layout.weight_channel] += terms[3]


@inlined_kernel
def set_value(layout: BinLayout, totals: Array, extent: Array, units: Array, value: Array) -> None:
    """Newton's step, the mean target, or each class's share. The last two need no totals if the node is pure."""
    weight, is_pure = totals[layout.weight_channel] >> layout.shift, extent[LEAST] == extent[GREATEST]
    if layout.of_slopes:
        value[0] = totals[1] / (weight + units[PENALTY]) / units[SCALE]
    elif layout.outputs > 1:
        for output in range(layout.outputs):
            value[output] = output == extent[LEAST] if is_pure else totals[1 + output] / weight
    else:
        mean = extent[LEAST] if is_pure else units[ORIGIN] + totals[1] / weight / units[SCALE]
        value[0] = min(max(mean, extent[LEAST]), extent[GREATEST])


@lean_kernel
def renew_units(layout: BinLayout, rows: Array, l2: float, extents: Array, wanted: Array, units: Array) -> None:
    for node in range(len(rows)):
        if wanted[node]:
            set_units(layout, rows[node], l2, extents[node], units[node])


@lean_kernel
def node_values(layout: BinLayout, totals: Array, extents: Array, units: Array, values: Array) -> None:
    for node in range(len(values)):
        set_value(layout, totals[node], extents[node], units[node], values[node])


def new_block(columns: int) -> tuple[Array, Array]:
    """Working space for `fill_histogram`. The padding keeps the groups in different sets of the cache."""
    return np.empty((-(-columns // _GROUP), _BLOCK + 8), np.uint64), np.empty((_BLOCK, 4), np.int64)


@lean_kernel
def fill_histogram(
    layout: BinLayout,
    by_row: Array,
    targets: Targets,
    order: Array,
    bounds: Array,
    units: Array,
    words: Array,
    terms: Array,
    histogram: Array,
) -> None:
    """Adds the rows order[start:stop], for each of `bounds`, to histogram[column, bin]."""
    width, count = len(histogram), 0
    for segment in range(len(bounds)):
        rows = order[bounds[segment, 0] : bounds[segment, 1]]
        for place in range(len(rows)):
            ahead = np.int64(rows[min(place + _AHEAD, len(rows) - 1)])
            for line in range(0, width + 63, 64):
                prefetch(by_row, ahead * width + min(line, width - 1))
            prefetch(targets.values, ahead)
            prefetch(targets.weights, ahead)
            start = np.int64(rows[place]) * width
            for group in range(len(words)):
                words[group, np.uint32(count)] = load_bytes(by_row, start + _GROUP * group, _GROUP)
            row_terms(layout, targets, units, rows[place], terms[np.uint32(count)])
            count += 1
            if count == _BLOCK:
                _add_block(layout, words, terms, histogram)
                count = 0
    _add_block(layout, words, terms[:count], histogram)


@lean_kernel
def add_pairs(by_row: Array, pairs: Array, rows: Array, histogram: Array) -> None:
    """As `fill_histogram`, from each row's two terms. It is the quicker one if the histograms all fit the cache."""
    width, last = np.uint64(len(histogram)), len(rows) - 1
    for place in range(len(rows)):
        row, ahead = np.uint64(rows[place]), np.uint64(rows[np.uint64(min(place + _AHEAD, last))])
        prefetch(by_row, ahead * width)
        prefetch(pairs, ahead + ahead)
        start, first, second = row * width, pairs[row + row], pairs[row + row + np.uint64(1)]
        for column in range(len(histogram)):
            add_pair(histogram, 256 * column + by_row[start + np.uint64(column)], first, second)


@lean_kernel
def _add_block(layout: BinLayout, words: Array, terms: Array, histogram: Array) -> None:
    for group in range(len(words)):
        own, bins = histogram[_GROUP * group : _GROUP * (group + 1)], words[group]
        if layout.channels == 2 and len(own) == _GROUP:
            for row in range(len(terms)):
                word, first, second = np.int64(bins[row]), terms[row, 0], terms[row, 1]
                for column in range(_GROUP):
                    add_pair(own[column], word >> 8 * column & 255, first, second)
            continue
        if layout.channels == 2:
            for row in range(len(terms)):
                word, first, second = np.int64(bins[row]), terms[row, 0], terms[row, 1]
                for column in range(len(own)):
                    add_pair(own[column], word >> 8 * column & 255, first, second)
            continue
        for column in range(len(own)):
            for row in range(len(terms)):
                add_terms(layout, own[column, np.int64(bins[row]) >> 8 * column & 255], terms[row])
