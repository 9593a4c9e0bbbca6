"""The loops of tree growing. A node's rows are order[start:stop], and its targets lie in the same places.

Histograms hold integers, so they add up to the same on any ranks and threads. A target is measured from its node's
least one, in a unit that spreads the node's range over as many bits as its sum has room for.
"""

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.runtime.kernels import kernel
from mapfold.trees.bins import MISSING_BIN

#: The columns of a candidate split. Bins up to LAST_LEFT go left, and FIRST_RIGHT is the next one with any rows.
GAIN, LAST_LEFT, FIRST_RIGHT, MISSING_LEFT, CANDIDATE_WIDTH = range(5)


@kernel
def fill_histograms(
    binned: Array, order: Array, targets: Array, bounds: Array, units: Array, first: int, stop: int, histograms: Array
) -> None:
    """histograms[node, column, bin] is (rows, sum), for the columns from `first`. units[node] is (origin, scale)."""
    for node in range(len(bounds)):
        histogram = histograms[node, first:stop]
        histogram[:] = 0
        for position in range(bounds[node, 0], bounds[node, 1]):
            bins = binned[order[position], first:stop]
            target = np.int64((targets[position] - units[node, 0]) * units[node, 1] + 0.5)
            for column in range(len(bins)):
                histogram[column, bins[column], 0] += 1
                histogram[column, bins[column], 1] += target


@kernel
def best_splits(histograms: Array, min_leaf: int, candidates: Array) -> None:
    """The best split of each histogram, with the fall in squared error as its gain; -1 if there is none."""
    for index in range(len(histograms)):
        histogram, best = histograms[index], candidates[index]
        missing_rows, missing_sum = histogram[MISSING_BIN, 0], histogram[MISSING_BIN, 1]
        rows = total = left_rows = left_sum = last = 0
        for position in range(len(histogram)):
            rows += histogram[position, 0]
            total += histogram[position, 1]
        best[GAIN] = -1
        for position in range(len(histogram)):
            if not histogram[position, 0]:
                continue
            for missing_left in range(2 if missing_rows and position != MISSING_BIN else 1):
                on_left, summed = left_rows + missing_left * missing_rows, left_sum + missing_left * missing_sum
                if left_rows and min(on_left, rows - on_left) >= min_leaf:
                    difference = summed / on_left - (total - summed) / (rows - on_left)
                    gain = difference * difference * (float(on_left) * float(rows - on_left) / rows)
                    if gain > best[GAIN]:
                        best[GAIN], best[LAST_LEFT], best[FIRST_RIGHT] = gain, last, position
                        # With none to learn from, missing values follow the larger child.
                        best[MISSING_LEFT] = missing_left if missing_rows else 2 * on_left >= rows
            left_rows, left_sum, last = left_rows + histogram[position, 0], left_sum + histogram[position, 1], position


@kernel
def divide_rows(binned: Array, order: Array, targets: Array, bounds: Array, rules: Array, middles: Array) -> None:
    """Put each node's left rows first, keeping their order. rules[node] is (column, last left bin, missing left)."""
    for node in range(len(bounds)):
        start, stop = bounds[node, 0], bounds[node, 1]
        right_rows, right_targets = np.empty(stop - start, order.dtype), np.empty(stop - start)
        left, right = start, 0
        for position in range(start, stop):
            row, target = order[position], targets[position]
            value = binned[row, rules[node, 0]]
            goes_left = (value <= rules[node, 1]) | ((value == MISSING_BIN) & (rules[node, 2] == 1))
            order[left], targets[left], right_rows[right], right_targets[right] = row, target, row, target
            left, right = left + goes_left, right + (not goes_left)
        for moved in range(right):
            order[left + moved], targets[left + moved] = right_rows[moved], right_targets[moved]
        middles[node] = left
