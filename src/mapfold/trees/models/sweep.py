"""Applies small trees to a block of rows at once, without following any row down.

Each value becomes a byte: how many of the model's thresholds on its column lie below it. Each row has a byte that
names the node that it has reached, and a left child keeps its parent's name. So a split is one vector step for the
whole block: rows that have this name, and a value in this range, get that name. A set takes a step for each gap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.intrinsics import prefetch
from mapfold.jit.vectors import ROW_BYTES, load_lanes, relabelled, store_lanes
from mapfold.runtime.arrays import Array, run_starts, strided
from mapfold.trees.data.bins import MISSING_BIN, count_below
from mapfold.trees.data.columns import OTHER
from mapfold.trees.models.tree import LEAF, JoinedTrees, Tree

_MOST_LEAVES, _MOST_THRESHOLDS = 256, 254
#: While a tree is applied, a share of the next block's rows is fetched, a line of the cache at a time.
_LINE_CELLS, _MOST_FETCHED = 8, 256
_STEP = np.dtype([("lane", np.uint32), *((name, np.uint8) for name in ("low", "span", "old", "new"))])


class Sweep(NamedTuple):
    steps: Array
    firsts: Array  # each tree's first step, and then their number
    values: Array  # by tree and name
    #: A lane is a column with up to 254 of its thresholds.
    columns: Array
    thresholds: Array
    counts: Array

    @staticmethod
    def of(trees: Sequence[Tree]) -> "Sweep | None":
        if any(len(tree.left) > 2 * _MOST_LEAVES or tree.value.shape[1] > 1 for tree in trees):
            return None
        joined = JoinedTrees(trees)
        roots, is_set = joined.roots, joined.is_set
        left, feature, threshold, missing_left, value = map(
            joined.of, ("left", "feature", "threshold", "missing_left", "value")
        )
        numeric, sets = np.flatnonzero((left != LEAF) & ~is_set), np.flatnonzero(is_set)
        lanes, places = np.zeros(len(left), np.int64), np.zeros(len(left), np.int64)
        columns, thresholds, lanes[numeric], places[numeric] = _lanes(feature[numeric], threshold[numeric])
        listed, lanes[sets] = np.unique(feature[sets], return_inverse=True)
        lanes[sets] += len(columns)
        by_code = np.pad(np.arange(OTHER) + 0.5, (0, 256 - OTHER), constant_values=np.inf)
        thresholds = np.vstack([thresholds, np.tile(by_code, (len(listed), 1))])
        goes_right, places[sets] = joined.goes_right(MISSING_BIN), np.arange(len(sets))
        steps = np.zeros(len(numeric) + sum(map(len, joined.sets.values())) + len(sets), _STEP)
        firsts, values = np.empty(len(roots), np.int64), np.zeros((len(trees), _MOST_LEAVES))
        nodes = left, missing_left, value, is_set, lanes, places
        _plan(roots, *nodes, goes_right, np.zeros(len(left), np.uint8), steps, firsts, values)
        return Sweep(steps, firsts, values, np.append(columns, listed), thresholds, np.isfinite(thresholds).sum(axis=1))

    def add(self, inputs: Array, scores: Array) -> None:
        """To scores[row], the values of its leaves in order. The trees serve the outputs in turn."""
        block, sums = np.zeros((len(self.columns) + 2, ROW_BYTES), np.uint8), np.empty((scores.shape[1], ROW_BYTES))
        _add(self, *strided(inputs), block, sums, scores)


def _lanes(features: Array, thresholds: Array) -> tuple[Array, Array, Array, Array]:
    """The lanes' columns and thresholds, and then each split's lane and its threshold's place in that."""
    order = np.lexsort((thresholds, features))
    features, thresholds, is_new = features[order], thresholds[order], np.ones(len(order), bool)
    is_new[1:] = (features[1:] != features[:-1]) | (thresholds[1:] != thresholds[:-1])
    starts, distinct = run_starts(features[is_new]), np.empty(len(order), np.int64)
    distinct[order] = np.cumsum(is_new) - 1
    places = (np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))) % _MOST_THRESHOLDS
    lanes = np.cumsum(places == 0) - 1
    table = np.full((np.count_nonzero(places == 0), 256), np.inf)
    table[lanes, places] = thresholds[is_new]
    return features[is_new][places == 0], table, lanes[distinct], places[distinct]


@lean_kernel
def _plan(
    roots: Array,
    left: Array,
    missing_left: Array,
    value: Array,
    is_set: Array,
    lanes: Array,
    places: Array,
    goes_right: Array,
    names: Array,
    steps: Array,
    firsts: Array,
    values: Array,
) -> None:
    firsts[0] = count = 0
    for tree in range(len(roots) - 1):
        used = 0
        for node in range(roots[tree], roots[tree + 1]):
            if left[node] == LEAF:
                values[tree, names[node]] = value[node, 0]
                continue
            used += 1
            names[roots[tree] + left[node]], names[roots[tree] + left[node] + 1] = names[node], used
            low = 0 if is_set[node] else places[node] + 1
            while low < 256:
                stop = low if is_set[node] else 256 - missing_left[node]
                while is_set[node] and stop < 256 and goes_right[places[node], stop]:
                    stop += 1
                if low < stop:
                    step, count = steps[count], count + 1
                    step.lane, step.low, step.span, step.old, step.new = (
                        lanes[node],
                        low,
                        stop - low - 1,
                        names[node],
                        used,
                    )
                low = stop + 1
        firsts[tree + 1] = count


@lean_kernel
def _add(sweep: Sweep, cells: Array, down: int, across: int, block: Array, sums: Array, scores: Array) -> None:
    """The block's last row stays 0, and the one before takes the names."""
    share = min(ROW_BYTES * down // len(sweep.values) + 1, _MOST_FETCHED) if across == 1 else 0
    for top in range(0, len(scores), ROW_BYTES):
        rows = min(len(scores) - top, ROW_BYTES)
        for lane in range(len(sweep.columns)):
            start = top * down + sweep.columns[lane] * across
            count_below(cells[start:], down, sweep.thresholds[lane], sweep.counts[lane], block[lane, :rows])
        for output in range(len(sums)):
            for row in range(rows):
                sums[output, row] = scores[top + row, output]
        for tree in range(len(sweep.values)):
            for cell in range(tree * share, (tree + 1) * share, _LINE_CELLS):
                prefetch(cells, (top + ROW_BYTES) * down + cell)
            names = load_lanes(block, len(block) - 1)
            for step in sweep.steps[sweep.firsts[tree] : sweep.firsts[tree + 1]]:
                names = relabelled(names, load_lanes(block, step.lane), step.low, step.span, step.old, step.new)
            store_lanes(block, len(block) - 2, names)
            own, values, found = sums[tree % len(sums)], sweep.values[tree], block[len(block) - 2]
            for row in range(ROW_BYTES):
                own[row] += values[found[row]]
        for output in range(len(sums)):
            for row in range(rows):
                scores[top + row, output] = sums[output, row]
