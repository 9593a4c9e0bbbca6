"""Moves rows down a tree. A node's rows are order[start:stop], for a pair of bounds in each segment of the rows."""

import numpy as np

from mapfold.jit.compiler import inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.trees.data.bins import MISSING_BIN
from mapfold.trees.growing.histograms import GREATEST, HEAVIEST, LEAST, Targets
from mapfold.trees.growing.splitting import COLUMN, LAST_LEFT, NO_ORDER, goes_left


@inlined_kernel
def divide(by_column: Array, rule: Array, rows: Array, spare: Array) -> int:
    """Puts the left rows first, and returns their number. Both sides keep their order, which the caches reward."""
    bins, left = by_column[rule[COLUMN]], np.uint64(0)
    if rule[LAST_LEFT] == NO_ORDER:
        for place in range(len(rows)):
            rows[left] = spare[np.uint64(place) - left] = row = rows[place]
            left += np.uint64(goes_left(rule, bins[row]))
    else:
        turn = goes_left(rule, MISSING_BIN)  # which brings the missing bin round to the front
        last = rule[LAST_LEFT] + turn
        for place in range(len(rows)):
            rows[left] = spare[np.uint64(place) - left] = row = rows[place]
            left += np.uint64((bins[row] + turn) & 255 <= last)
    for moved in range(np.uint64(len(rows)) - left):
        rows[left + moved] = spare[moved]
    return int(np.int64(left))


@lean_kernel
def sort_out(targets: Targets, first: int, rows: Array) -> int:
    """Lists the rows from `first` on, with those of no weight last. Returns the number of the others."""
    weights, taken, last, left_out = targets.weights[first : first + len(rows)], 0, len(rows) - 1, 0
    for place in range(len(weights)):
        left_out += weights[place] == 0
    if not left_out:
        for place in range(len(rows)):
            rows[place] = first + place
        return len(rows)
    for row in range(first, first + len(rows)):
        is_taken = targets.weights[np.uint64(row)] > 0
        rows[np.uint64(taken)] = rows[np.uint64(last)] = row
        taken, last = taken + is_taken, last - (not is_taken)
    return taken


@inlined_kernel
def measure(targets: Targets, rows: Array, extent: Array) -> None:
    least, greatest, heaviest = np.inf, -np.inf, 1.0 if len(rows) and not len(targets.weights) else 0.0
    for row in rows:
        value = targets.values[row]
        least, greatest = value if value < least else least, value if value > greatest else greatest
    for row in rows[: len(rows) if len(targets.weights) else 0]:
        heaviest = targets.weights[row] if targets.weights[row] > heaviest else heaviest
    extent[LEAST], extent[GREATEST], extent[HEAVIEST] = least, greatest, heaviest


@lean_kernel
def divide_segment(
    by_column: Array,
    targets: Targets,
    order: Array,
    rules: Array,
    is_measured: bool,
    bounds: Array,
    spare: Array,
    halves: Array,
    extents: Array,
) -> None:
    """Gives each node's two children their bounds, and perhaps their extents."""
    for node in range(len(rules)):
        start, stop = bounds[node, 0], bounds[node, 1]
        middle = start + divide(by_column, rules[node], order[start:stop], spare)
        for child, first, last in ((2 * node, start, middle), (2 * node + 1, middle, stop)):
            halves[child, 0], halves[child, 1] = first, last
            if is_measured:
                measure(targets, order[first:last], extents[child])


@lean_kernel
def add_leaf_values(
    by_column: Array, order: Array, nodes: Array, bounds: Array, left: Array, rules: Array, values: Array, sums: Array
) -> None:
    """To each row's sum, the value of its leaf. The rows of `nodes` have come that far already."""
    for place in range(len(nodes)):
        rows, value = order[bounds[place, 0] : bounds[place, 1]], values[nodes[place]]
        if left[nodes[place]] < 0:
            for row in rows:
                sums[row] += value
            continue
        for row in rows:
            node = nodes[place]
            while left[node] >= 0:
                node = left[node] + 1 - goes_left(rules[node], by_column[rules[node, COLUMN], row])
            sums[row] += values[node]
