"""Applies any trees. A block of rows goes down each tree together, without branches, so that their loads overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array, Index, strided
from mapfold.runtime.splits import spans
from mapfold.trees.data.bins import MISSING_BIN
from mapfold.trees.data.columns import OTHER
from mapfold.trees.models.tree import LEAF, JoinedTrees, Tree

BLOCK = 64
#: Filling a block for so many lanes takes about as long as a deep tree does.
_CACHED_NODES, _LANES_IN_A_DESCENT = 1 << 15, 48
_LARGEST = float(np.finfo(np.float64).max)
#: A node compares one lane of the block, which has up to two for each feature: one in which missing values are larger
#: than all others, and one in which they are smaller. A leaf leads to itself, since nothing passes its threshold.
_NODE = np.dtype([("threshold", np.float64), ("start", np.uint32), ("left", np.uint32)])


class Descent(NamedTuple):
    nodes: Array
    values: Array
    roots: Array
    depths: Array
    has_sets: Array  # by tree
    set_of: Array  # by node, or -1
    sets: Array  # whether each category goes right
    lanes: Array  # each one's feature, times two, plus one if missing values are smaller

    @staticmethod
    def of(trees: Sequence[Tree]) -> "Descent":
        joined = JoinedTrees(trees)
        left, is_set = joined.of("left"), joined.is_set
        nodes, is_leaf = np.zeros(len(left), _NODE), left == LEAF
        nodes["threshold"] = np.where(is_leaf, np.inf, np.minimum(joined.of("threshold"), _LARGEST))
        nodes["left"] = np.where(is_leaf, np.arange(len(left)), joined.roots[joined.trees] + left)
        starts = np.where(is_leaf, 0, 2 * joined.of("feature") + (joined.of("missing_left") & ~is_set))
        lanes, places = np.unique(starts.astype(np.uint32), return_inverse=True)
        nodes["start"] = places * BLOCK
        set_of, sets = np.where(is_set, np.cumsum(is_set) - 1, -1).astype(np.int32), joined.goes_right(MISSING_BIN)
        roots, has_sets = joined.roots[:-1].astype(np.uint32), np.array([bool(tree.categories) for tree in trees])
        return Descent(nodes, joined.of("value"), roots, joined.depths, has_sets, set_of, sets.view(np.uint8), lanes)

    def add(self, features: Array, scores: Array) -> None:
        """To scores[row], the values of its leaves in order. Trees of one value serve the outputs in turn."""
        space = np.empty(len(self.lanes) * BLOCK), np.empty(BLOCK, np.uint32)
        cells, count = strided(features), len(self.roots)
        step = max(count * _CACHED_NODES // len(self.nodes), len(self.lanes) // _LANES_IN_A_DESCENT, 1)
        for trees in spans(count, step if len(scores) > BLOCK else count):  # as many as stay in the cache
            _add(self, trees.start, trees.stop, *cells, *space, scores)


@lean_kernel
def fill_block(lanes: Array, cells: Array, down: int, across: int, rows: int, block: Array) -> None:
    for lane in range(len(lanes)):
        start, missing = (lanes[lane] >> 1) * across, -np.inf if lanes[lane] & 1 else np.inf
        own = block[lane * BLOCK :]
        for row in range(rows):
            value = cells[np.uint64(start + row * down)]
            own[row] = missing if value != value else _LARGEST if value > _LARGEST else value


@lean_kernel
def _add(
    descent: Descent,
    start: int,
    stop: int,
    cells: Array,
    down: int,
    across: int,
    block: Array,
    places: Array,
    scores: Array,
) -> None:
    values = descent.values
    for top in range(0, len(scores), BLOCK):
        sums = scores[top : top + BLOCK]
        fill_block(descent.lanes, cells[top * down :], down, across, len(sums), block)
        for tree in range(start, stop):
            _descend(descent, block, tree, places[: len(sums)])
            first = tree % scores.shape[1] if values.shape[1] == 1 else 0
            for row in range(len(sums)):
                for output in range(values.shape[1]):
                    sums[row, first + output] += values[places[row], output]


@helper
def _is_above(nodes: Array, block: Array, place: Index, row: int) -> bool:
    return bool(block[np.uint32(nodes[place].start + row)] > nodes[place].threshold)


@helper
def goes_right(descent: Descent, block: Array, place: Index, row: int) -> bool:
    if descent.set_of[place] < 0:
        return _is_above(descent.nodes, block, place, row)
    code = block[np.uint32(descent.nodes[place].start + row)]
    return bool(descent.sets[descent.set_of[place], MISSING_BIN if code == np.inf else int(min(code, OTHER))])


@inlined_kernel
def _descend(descent: Descent, block: Array, tree: int, places: Array) -> None:
    nodes = descent.nodes
    for row in range(len(places)):
        places[row] = descent.roots[tree]
    for _ in range(descent.depths[tree]):
        moved = 0
        if descent.has_sets[tree]:
            for row in range(len(places)):
                child = np.uint32(nodes[places[row]].left + goes_right(descent, block, places[row], row))
                moved, places[row] = moved | (child ^ places[row]), child
        else:
            for row in range(len(places)):
                child = np.uint32(nodes[places[row]].left + _is_above(nodes, block, places[row], row))
                moved, places[row] = moved | (child ^ places[row]), child
        if not moved:
            return
