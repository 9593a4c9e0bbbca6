"""Grows a boosted tree, or a subtree of one, within one kernel. It is the tree that growing by levels would give.

Only the smaller of two siblings has its histogram filled, and the larger one's comes by subtraction. The smaller is
finished first, so no more than log₂(rows) histograms wait.
"""

from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import inlined_kernel, lean_kernel, signed
from mapfold.jit.hashing import mixed
from mapfold.jit.intrinsics import add_pair
from mapfold.runtime.arrays import Array, aligned
from mapfold.trees.data.columns import OTHER
from mapfold.trees.data.examples import Columns
from mapfold.trees.growing.bundles import Bundles
from mapfold.trees.growing.dividing import divide, sort_out
from mapfold.trees.growing.histograms import (
    GREATEST,
    LEAST,
    UNIT_COLUMNS,
    BinLayout,
    Targets,
    add_pairs,
    add_up_slopes,
    fill_histogram,
    measure_slopes,
    new_block,
    set_noise,
    set_units,
    set_value,
)
from mapfold.trees.growing.nodes import Grown, Nodes
from mapfold.trees.growing.splitting import (
    COLUMN,
    NO_SPLIT,
    RULE_WORDS,
    Limits,
    Scratch,
    beats,
    column_rule,
    gains_enough,
    next_column,
    true_gain,
)

#: A node's state: its rows in the order, its depth and key, and the histogram that it has.
_START, _STOP, _DEPTH, _KEY, _SLOT, _STATE_WORDS = range(6)
_NARROW = 32


class _Space(NamedTuple):
    bundles: Bundles
    pairs: Array  # each row's terms, if the table is narrow
    order: Array
    spare: Array
    histograms: Array
    flat: Array  # the same, by slot, column and word
    words: Array
    terms: Array
    states: Array
    totals: Array
    waiting: Array
    rule: Array
    extent: Array
    units: Array
    ends: Array
    bounds: Array


def most_histograms(rows: int, min_leaf: int, max_depth: int) -> int:
    return min(max(rows // min_leaf, 1).bit_length(), max_depth) + 1


class DepthFirst:
    """Room to grow trees on up to so many rows. It serves one thread."""

    def __init__(self, layout: BinLayout, limits: Limits, columns: Columns, bundles: Bundles, rows: int) -> None:
        width, slots = len(bundles.sizes), most_histograms(rows, limits.min_leaf, limits.max_depth)
        most = min(2 * max(rows // limits.min_leaf, 1), 2 << min(limits.max_depth, 32))
        self._layout, self._columns, self._scratch = layout, columns, Scratch.of(layout, len(columns.kinds))
        self._nodes = Nodes.leaves(most, 1)
        self._space = _Space(
            bundles,
            np.empty(2 * rows * (layout.channels == 2 and bundles.width <= _NARROW), np.int64),
            np.empty(rows, np.uint32),
            np.empty(rows + 1, np.uint32),
            histograms := aligned((slots, width, 256, layout.channels), np.int64),
            histograms.reshape(slots, width, -1),
            *new_block(bundles.width),
            np.empty((most, _STATE_WORDS), np.int64),
            np.empty((most, layout.channels), np.int64),
            np.empty(slots + 1, np.int64),
            np.empty(RULE_WORDS + layout.channels, np.int64),
            np.empty(3),
            np.empty(UNIT_COLUMNS),
            np.empty(most // 2 + 2, np.int64),
            np.empty((1, most // 2 + 2, 2), np.int64),
        )

    def grow(
        self,
        limits: Limits,
        by_row: Array,
        by_column: Array,
        targets: Targets,
        key: int,
        depth: int = 0,
        units: Array | None = None,
    ) -> Grown:
        """`by_row` is bundled. A subtree has its tree's `units`. Where the rows are holds until the next call."""
        space = self._space
        if units is not None:
            space.units[:] = units
        tables = self._columns, by_row, by_column, targets
        used = _grow(self._layout, limits, *tables, key, depth, units is None, self._scratch, space, self._nodes)
        ends = used // 2 + 2
        return Grown(self._nodes.first(used), space.order, space.ends[:ends], space.bounds[:, :ends])


@lean_kernel
def _grow(
    layout: BinLayout,
    limits: Limits,
    columns: Columns,
    by_row: Array,
    by_column: Array,
    targets: Targets,
    key: int,
    depth: int,
    is_whole: bool,
    scratch: Scratch,
    space: _Space,
    nodes: Nodes,
) -> int:
    """Returns the number of nodes."""
    states, totals, rule, units = space.states, space.totals, space.rule, space.units
    count = sort_out(targets, signed(0), space.order[: len(targets.values)])
    if is_whole:
        measure_slopes(targets, 0, len(targets.values), space.extent)
        set_units(layout, count, limits.l2, space.extent, units)
    squares = add_up_slopes(layout, targets, 0, len(targets.values), units, space.pairs, totals[0])
    if is_whole:
        set_noise(layout, totals[0], squares, units)
    is_mixed = not is_whole or space.extent[LEAST] < space.extent[GREATEST]
    space.ends[0], space.bounds[0, 0, 0], space.bounds[0, 0, 1] = 0, count, len(targets.values)  # those left out
    _set_state(states[0], signed(0), count, depth, key)
    states[0, _SLOT], space.waiting[0], waiting, used, ends = 0, 0, 1, 1, 1
    _fill(layout, by_row, targets, space, signed(0))
    while waiting:
        waiting -= 1
        node = space.waiting[waiting]
        start, stop, slot = states[node, _START], states[node, _STOP], states[node, _SLOT]
        set_value(layout, totals[node], space.extent, units, nodes.values[node])
        gain = NO_SPLIT
        if is_mixed and _may_split(limits, states[node]):
            gain = _search(layout, limits, columns, scratch, space, node)
        nodes.left[node], nodes.rows[node], nodes.gains[node] = used if gain >= 0 else -1, stop - start, max(gain, 0)
        for word in range(RULE_WORDS):
            nodes.rules[node, word] = rule[word] if gain >= 0 else 0
        if gain < 0:
            space.ends[ends], space.bounds[0, ends, 0], space.bounds[0, ends, 1] = node, start, stop
            ends += 1
            continue
        middle = start + divide(by_column, rule, space.order[start:stop], space.spare)
        for side, first, last in ((0, start, middle), (1, middle, stop)):
            own_key = signed(mixed(states[node, _KEY], side))
            _set_state(states[used + side], first, last, states[node, _DEPTH] + 1, own_key)
        for channel in range(layout.channels):
            totals[used, channel] = rule[RULE_WORDS + channel]
            totals[used + 1, channel] = totals[node, channel] - rule[RULE_WORDS + channel]
        small, large = (used, used + 1) if middle - start <= stop - middle else (used + 1, used)
        states[large, _SLOT], states[small, _SLOT] = slot, slot + 1
        if _may_split(limits, states[large]):
            _fill(layout, by_row, targets, space, small)
            _subtract(space.bundles, space.flat[slot], space.flat[slot + 1])
        space.waiting[waiting], space.waiting[waiting + 1] = large, small
        waiting, used = waiting + 2, used + 2
    return used


@inlined_kernel
def _set_state(state: Array, start: int, stop: int, depth: int, key: int) -> None:
    state[_START], state[_STOP], state[_DEPTH], state[_KEY] = start, stop, depth, key


@inlined_kernel
def _may_split(limits: Limits, state: Array) -> bool:
    return bool(state[_DEPTH] < limits.max_depth and state[_STOP] - state[_START] >= 2 * limits.min_leaf)


@lean_kernel
def _search(layout: BinLayout, limits: Limits, columns: Columns, scratch: Scratch, space: _Space, node: int) -> float:
    """The true gain of the node's split, which is left in `space.rule`."""
    state, totals, units = space.states[node], space.totals[node], space.units
    histogram, best, chosen = space.histograms[state[_SLOT]], NO_SPLIT, signed(-1)
    places = space.bundles.places
    for turn in range(len(places)):
        if turn >= limits.tried and best >= 0:
            break
        column = next_column(limits, scratch.columns, state[_KEY], turn)
        gain = column_rule(
            layout, limits, columns, column, histogram[places[column]], totals, units, best, scratch, totals[:0]
        )
        if gain >= 0 and beats(gain, column, best, chosen):
            best, chosen = gain, column
    if chosen < 0 or not gains_enough(limits, best, state[_DEPTH], units):
        return NO_SPLIT
    column_rule(
        layout, limits, columns, chosen, histogram[places[chosen]], totals, units, NO_SPLIT, scratch, space.rule
    )
    space.rule[COLUMN] = chosen
    return true_gain(best, units)


@lean_kernel
def _fill(layout: BinLayout, by_row: Array, targets: Targets, space: _Space, node: int) -> None:
    state, bundles, channels = space.states[node], space.bundles, layout.channels
    histogram, flat = space.histograms[state[_SLOT]], space.flat[state[_SLOT]]
    for place in range(len(flat)):
        words = flat[place]
        for word in range(bundles.sizes[place] * channels):
            words[word] = 0
        for word in range(2 * channels):
            words[np.uint64(OTHER * channels + word)] = 0
    if len(space.pairs):
        add_pairs(by_row, space.pairs, space.order[state[_START] : state[_STOP]], histogram[: bundles.width])
    else:
        bounds, filled = space.states[node : node + 1], histogram[: bundles.width]
        fill_histogram(layout, by_row, targets, space.order, bounds, space.units, space.words, space.terms, filled)
    first = 0
    while first < len(bundles.sources):
        source, last = bundles.sources[first], first
        while last < len(bundles.sources) and bundles.sources[last] == source:
            last += 1
        members = histogram[bundles.width + first : bundles.width + last]
        _unbundle(histogram[source, : bundles.sizes[source]], bundles.bins[first:last], members)
        first = last


@inlined_kernel
def _unbundle(combinations: Array, bins: Array, members: Array) -> None:
    for combination in range(len(combinations)):
        words = combinations[combination]
        if not words[0]:
            continue
        for member in range(len(members)):
            if len(words) == 2:
                add_pair(members[member], bins[member, combination], words[0], words[1])
                continue
            for channel in range(len(words)):
                members[member, bins[member, combination], channel] += words[channel]


@lean_kernel
def _subtract(bundles: Bundles, whole: Array, part: Array) -> None:
    channels = whole.shape[1] // 256
    for place in bundles.places:
        words, taken = whole[place], part[place]
        for word in range(bundles.sizes[place] * channels):
            words[word] -= taken[word]
        for word in range(2 * channels):
            words[np.uint64(OTHER * channels + word)] -= taken[np.uint64(OTHER * channels + word)]
