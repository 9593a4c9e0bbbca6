"""The best split of one column's histogram, and the best of the columns.

The gain is the fall in the weighted squared error, summed over the outputs; for classes, that is the fall in Gini
impurity. Numbers are tried in order, with the missing ones on either side. Categories are tried in the order of their
means, which finds the best of all their subsets for one output (Fisher), and in that of each common class otherwise.
With a penalty, each side weighs that much more, with targets of 0.
"""

from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.runtime.arrays import Array
from mapfold.trees.data.bins import MISSING_BIN
from mapfold.trees.data.columns import OTHER
from mapfold.trees.data.examples import UNORDERED, UNUSED, Columns
from mapfold.trees.growing.histograms import NOISE, PENALTY, SCALE, WEIGHT_SCALE, BinLayout

#: A rule's words: its column; the last bin that goes left, or NO_ORDER; a bit for each bin that goes left.
COLUMN, LAST_LEFT, BITS, RULE_WORDS = 0, 1, 2, 6
NO_SPLIT, NO_ORDER = -1.0, -1
_COMMON_SHARE = 1 / 8
#: In boosting, a category's mean is drawn towards the node's by so many rows. Choosing a side for each category
#: gains about this share of the noise, which is taken off.
_SMOOTHING_ROWS, _CHOICE_NOISE = 10, 0.5


class Limits(NamedTuple):
    max_depth: int
    min_leaf: int
    min_gain: float  # in summed, not mean, error
    tried: int  # columns, at each node
    l2: float = 0.0
    noise_factor: float = 0.0  # a split must gain so many times the noise
    sure_depth: int = 0  # above this, any gain will do


class Scratch(NamedTuple):
    bins: Array  # those that hold rows
    keys: Array
    left: Array  # totals
    columns: Array

    @staticmethod
    def of(layout: BinLayout, columns: int) -> "Scratch":
        return Scratch(np.zeros(257, np.uint8), np.zeros(256), np.zeros(layout.channels, np.int64), np.arange(columns))


@helper
def goes_left(rule: Array, bin_: int) -> int:
    return rule[BITS + (bin_ >> 6)] >> (bin_ & 63) & 1


@helper
def next_column(limits: Limits, columns: Array, key: int, turn: int) -> int:
    """The columns in an order that the node's key draws, if only some are to be tried."""
    if not turn:
        for column in range(len(columns)):
            columns[column] = column
    if limits.tried < len(columns):
        other = turn + np.int64(mixed(key, turn + 2) % np.uint64(len(columns) - turn))
        columns[turn], columns[other] = columns[other], columns[turn]
    return columns[turn]


@helper
def beats(gain: float, column: int, best: float, best_column: int) -> bool:
    """Gains that differ only by rounding are equal, and go to the earlier column."""
    return bool((gain > best * (1 + 1e-12)) & (gain > best) | (gain >= best * (1 - 1e-12)) & (column < best_column))


@helper
def true_gain(gain: float, units: Array) -> float:
    return gain / units[WEIGHT_SCALE] / units[SCALE] / units[SCALE]


@helper
def gains_enough(limits: Limits, gain: float, depth: int, units: Array) -> bool:
    is_large = (true_gain(gain, units) >= limits.min_gain) & (gain >= limits.noise_factor * units[NOISE])
    return bool(is_large | (depth < limits.sure_depth))


@inlined_kernel
def list_bins(histogram: Array, size: int, bins: Array) -> int:
    count = 0
    for bin_ in range(size):
        bins[np.uint32(count)] = bin_
        count += histogram[np.uint32(bin_), 0] != 0
    for bin_ in (OTHER, MISSING_BIN):
        bins[np.uint32(count)] = bin_
        count += histogram[bin_, 0] != 0
    return count


@inlined_kernel
def best_split(
    layout: BinLayout,
    limits: Limits,
    histogram: Array,
    totals: Array,
    units: Array,
    kind: int,
    rival: float,
    scratch: Scratch,
    count: int,
    rule: Array,
) -> float:
    """The gain, in the node's units. The first `count` of `scratch.bins` hold rows, rising; it may reorder them.

    A gain well below the `rival` may come out as none. If `rule` has room, the split goes there, followed by the
    totals of its left side.
    """
    if count < 2 or kind == UNUSED:
        return NO_SPLIT
    bins, best, heaviest, is_category = scratch.bins[:count], NO_SPLIT, 0, kind == UNORDERED
    for output in range(layout.outputs * is_category):
        heaviest = max(heaviest, totals[1 + output])
    for way in range(layout.outputs if is_category else 1 + (bins[count - 1] == MISSING_BIN)):
        if is_category:
            if layout.outputs > 1 and totals[1 + way] < _COMMON_SHARE * heaviest:
                continue
            _order_by_mean(layout, histogram, totals, way, bins, scratch.keys)
        elif way:
            for place in range(count - 1, 0, -1):
                bins[place] = bins[place - 1]
            bins[0] = MISSING_BIN
        if layout.outputs == 1:
            gain, cut = _scan_one_sum(layout, limits.min_leaf, histogram, totals, units[PENALTY], kind, rival, bins)
        else:
            gain, cut = _scan(layout, limits.min_leaf, histogram, totals, bins, scratch.left)
        # The missing values alone were tried as the last cut of the first way, and a threshold can only say that one.
        if gain > best * (1 + 1e-12 * (best > 0)) and (is_category or not way or cut > 1):
            best = gain
            if len(rule):
                _record(layout, histogram, totals, bins, cut, is_category, rule)
    return max(best - _CHOICE_NOISE * (count - 2) * units[NOISE], 0.0) if is_category and best > 0 else best


@inlined_kernel
def _scan_one_sum(
    layout: BinLayout, min_leaf: int, histogram: Array, totals: Array, l2: float, kind: int, rival: float, bins: Array
) -> tuple[float, int]:
    """The best gain, and how many bins go left for it. It compares without dividing, and seldom needs to go further."""
    most, total = (totals[0] & layout.count_mask) - min_leaf, float(totals[1])
    weight = float(totals[layout.weight_channel] >> layout.shift) + 2 * l2
    cost = total / weight * total / (weight - l2) * l2  # of one more leaf
    counts = weights = summed = cut = 0
    best = (rival + cost) * weight * (1 - 1e-9) if rival > 0 else NO_SPLIT
    for place in range(len(bins) - 1):
        words = histogram[bins[np.uint32(place)]]
        counts, summed = counts + words[0], summed + words[1]
        weights += words[np.uint32(layout.weight_channel)]
        left = float(weights >> layout.shift) + l2
        excess, spread = summed * weight - total * left, left * (weight - left)
        if excess * excess <= best * spread or spread <= 0:
            continue
        if min_leaf <= counts & layout.count_mask <= most and (kind == UNORDERED or kind * excess <= 0):
            best, cut = excess * excess / spread, place + 1
    return best / weight - cost if cut and best / weight >= cost else NO_SPLIT, cut


@lean_kernel
def _scan(
    layout: BinLayout, min_leaf: int, histogram: Array, totals: Array, bins: Array, left: Array
) -> tuple[float, int]:
    rows, weight = totals[0] & layout.count_mask, float(totals[layout.weight_channel] >> layout.shift)
    best, cut = NO_SPLIT, 0
    for channel in range(len(left)):
        left[channel] = 0
    for place in range(len(bins) - 1):
        for channel in range(len(left)):
            left[channel] += histogram[bins[place], channel]
        count, own = left[0] & layout.count_mask, float(left[layout.weight_channel] >> layout.shift)
        if min(count, rows - count) < min_leaf:
            continue
        squares = 0.0
        for channel in range(1, 1 + layout.outputs):
            squares += (left[channel] * weight - totals[channel] * own) ** 2
        if squares > best * own * (weight - own) and own < weight:
            best, cut = squares / (own * (weight - own)), place + 1
    return best / weight if cut else NO_SPLIT, cut


@lean_kernel
def _order_by_mean(layout: BinLayout, histogram: Array, totals: Array, output: int, bins: Array, keys: Array) -> None:
    added = _SMOOTHING_ROWS * layout.of_slopes / (totals[0] & layout.count_mask)
    more, heavier = added * totals[1 + output], added * (totals[layout.weight_channel] >> layout.shift)
    for bin_ in bins:
        weight = histogram[bin_, layout.weight_channel] >> layout.shift
        keys[bin_] = (histogram[bin_, 1 + output] + more) / (weight + heavier)
    for gap in (57, 10, 1):  # Shell's sort
        for start in range(gap, len(bins)):
            own, place = bins[start], start
            while place >= gap and (keys[bins[place - gap]], bins[place - gap]) > (keys[own], own):
                bins[place], place = bins[place - gap], place - gap
            bins[place] = own


@lean_kernel
def _record(
    layout: BinLayout, histogram: Array, totals: Array, bins: Array, cut: int, is_category: bool, rule: Array
) -> None:
    """Categories that are not named go right, so the rare ones do, or else the larger side.

    With no missing values to learn from, they do the same or, among numbers, follow the larger child.
    """
    rows, first_rows, has_other = totals[0] & layout.count_mask, 0, False
    for bin_ in bins[:cut]:
        first_rows += histogram[bin_, 0] & layout.count_mask
        has_other |= bin_ == OTHER
    is_turned = is_category and (has_other if histogram[OTHER, 0] else 2 * first_rows > rows)
    for word in range(BITS, len(rule)):
        rule[word] = 0
    # Empty bins are shared between the sides, since rows that took no part may lie there.
    rule[LAST_LEFT] = OTHER if bins[cut] == MISSING_BIN else (np.int64(bins[cut - 1]) + bins[cut] - 1) // 2
    if is_category:
        rule[LAST_LEFT] = NO_ORDER
    else:
        for word in range((rule[LAST_LEFT] >> 6) + 1):
            rule[BITS + word] = -1 if word < rule[LAST_LEFT] >> 6 else ~(-2 << (rule[LAST_LEFT] & 63))
    for bin_ in bins[cut:] if is_turned else bins[:cut]:
        rule[BITS + (bin_ >> 6)] |= 1 << (bin_ & 63)
        for channel in range(layout.channels):
            rule[RULE_WORDS + channel] += histogram[bin_, channel]
    if not is_category and not histogram[MISSING_BIN, 0] and 2 * first_rows >= rows:
        rule[BITS + (MISSING_BIN >> 6)] |= 1 << (MISSING_BIN & 63)


@lean_kernel
def column_gains(
    layout: BinLayout,
    limits: Limits,
    columns: Columns,
    first: int,
    histogram: Array,
    units: Array,
    scratch: Scratch,
    totals: Array,
    gains: Array,
) -> None:
    """For one node, and the columns from `first` on. It also fills in the node's `totals`."""
    for channel in range(layout.channels):
        totals[channel] = 0
        for bin_ in range(256 if len(histogram) else 0):
            totals[channel] += histogram[0, bin_, channel]
    for place in range(len(histogram)):
        own = histogram[place]
        gains[place] = column_rule(
            layout, limits, columns, first + place, own, totals, units, -1.0, scratch, totals[:0]
        )


@inlined_kernel
def column_rule(
    layout: BinLayout,
    limits: Limits,
    columns: Columns,
    column: int,
    histogram: Array,
    totals: Array,
    units: Array,
    rival: float,
    scratch: Scratch,
    rule: Array,
) -> float:
    count = list_bins(histogram, columns.sizes[column], scratch.bins)
    return best_split(layout, limits, histogram, totals, units, columns.kinds[column], rival, scratch, count, rule)


@lean_kernel
def choose_columns(
    limits: Limits, depth: int, gains: Array, keys: Array, units: Array, columns: Array, chosen: Array, won: Array
) -> None:
    """For each node, its column or -1, and its true gain. If none of those drawn can split it, more are drawn."""
    for node in range(len(gains)):
        best, chosen[node] = NO_SPLIT, -1
        for turn in range(len(columns)):
            if turn >= limits.tried and best >= 0:
                break
            column = next_column(limits, columns, keys[node], turn)
            if gains[node, column] >= 0 and beats(gains[node, column], column, best, chosen[node]):
                best, chosen[node] = gains[node, column], column
        won[node] = true_gain(best, units[node])
        if not gains_enough(limits, best, depth, units[node]):
            chosen[node] = -1


@lean_kernel
def child_keys(keys: Array, children: Array) -> None:
    for child in range(len(children)):
        children[child] = mixed(keys[child // 2], child % 2)
