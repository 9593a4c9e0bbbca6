"""Applies trees. A block of rows goes down each tree together, without branches, so that their loads overlap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.runtime.arrays import Array, Index, read_only
from mapfold.trees.bins import MISSING_BIN
from mapfold.trees.tree import LEAF, Tree

_BLOCK = 64
_LARGEST = float(np.finfo(np.float64).max)
#: A node compares one lane of the block, which has up to two for each feature: one in which missing values are larger
#: than all others, and one in which they are smaller. A leaf leads to itself, since nothing passes its threshold.
_NODE = np.dtype([("threshold", np.float64), ("start", np.uint32), ("left", np.uint32)])


class Predictor(NamedTuple):
    nodes: Array
    values: Array
    roots: Array
    depths: Array
    has_sets: Array  # by tree
    set_of: Array  # by node, or -1
    sets: Array  # whether each category goes right
    lanes: Array  # each one's feature, times two, plus one if missing values are smaller

    @staticmethod
    def of(trees: Sequence[Tree]) -> "Predictor":
        roots = np.cumsum([0, *(len(tree.left) for tree in trees)])
        nodes, set_of, sets, count = np.zeros(roots[-1], _NODE), np.full(roots[-1], -1, np.int32), [], 0
        for tree, root in zip(trees, roots, strict=False):
            own, is_leaf = nodes[root : root + len(tree.left)], tree.left == LEAF
            own["threshold"] = np.where(is_leaf, np.inf, np.minimum(tree.threshold, _LARGEST))
            own["left"] = root + np.where(is_leaf, np.arange(len(own)), tree.left)
            own["start"] = np.where(is_leaf, 0, 2 * tree.feature + tree.missing_left)
            sets.append(np.ones((len(tree.categories), 256), np.uint8))
            for goes_right, (node, left) in zip(sets[-1], tree.categories.items(), strict=True):
                goes_right[left], goes_right[MISSING_BIN] = 0, not tree.missing_left[node]
                set_of[root + node], own["start"][node], count = count, 2 * tree.feature[node], count + 1
        lanes, places = np.unique(nodes["start"], return_inverse=True)
        nodes["start"] = places * _BLOCK
        depths, has_sets = np.array([tree.depth for tree in trees]), np.array([bool(t.categories) for t in trees])
        values = np.concatenate([tree.value for tree in trees])
        return Predictor(nodes, values, roots[:-1].astype(np.uint32), depths, has_sets, set_of, np.vstack(sets), lanes)

    def add(self, features: Array, scores: Array) -> None:
        """To scores[row], the values of its leaves in order. Trees of one value serve the outputs in turn."""
        space = np.zeros(len(self.lanes) * _BLOCK), np.empty(_BLOCK, np.uint32)
        _add(self, read_only(features, np.float64), *space, scores)


@lean_kernel
def _add(predictor: Predictor, features: Array, block: Array, places: Array, scores: Array) -> None:
    values = predictor.values
    for top in range(0, len(features), _BLOCK):
        rows, sums = features[top : top + _BLOCK], scores[top:]
        for lane in range(len(predictor.lanes)):
            feature, missing = predictor.lanes[lane] >> 1, -np.inf if predictor.lanes[lane] & 1 else np.inf
            own = block[lane * _BLOCK :]
            for row in range(len(rows)):
                value = rows[row, feature]
                own[row] = missing if value != value else _LARGEST if value > _LARGEST else value
        for tree in range(len(predictor.roots)):
            if predictor.has_sets[tree]:
                _descend_by_sets(predictor, block, predictor.roots[tree], predictor.depths[tree], places)
            else:
                _descend(predictor.nodes, block, predictor.roots[tree], predictor.depths[tree], places)
            first = tree % scores.shape[1] if values.shape[1] == 1 else 0
            for output in range(values.shape[1]):
                for row in range(len(rows)):
                    sums[row, first + output] += values[places[row], output]


@helper
def _step(nodes: Array, block: Array, place: Index, row: int) -> np.uint32:
    node = nodes[place]
    return np.uint32(node.left + (block[np.uint32(node.start + row)] > node.threshold))


@lean_kernel
def _descend(nodes: Array, block: Array, root: Index, depth: int, places: Array) -> None:
    for row in range(_BLOCK):
        places[row] = root
    for _ in range(depth):
        moved = 0
        for row in range(_BLOCK):
            child = _step(nodes, block, places[row], row)
            moved, places[row] = moved | (child ^ places[row]), child
        if not moved:
            return


@lean_kernel
def _descend_by_sets(predictor: Predictor, block: Array, root: Index, depth: int, places: Array) -> None:
    for row in range(_BLOCK):
        places[row] = root
    for _ in range(depth):
        for row in range(_BLOCK):
            node, own = predictor.nodes[places[row]], predictor.set_of[places[row]]
            if own < 0:
                places[row] = _step(predictor.nodes, block, places[row], row)
            else:
                places[row] = node.left + predictor.sets[own, int(min(block[node.start + row], MISSING_BIN))]


@lean_kernel
def softmax(scores: Array) -> None:
    """In place. NumPy's exponential could round by a row's place in the array."""
    for row in scores:
        top, total = -np.inf, 0.0
        for score in row:
            top = max(top, score)
        for output in range(len(row)):
            row[output] = math.exp(row[output] - top)
            total += row[output]
        for output in range(len(row)):
            row[output] /= total
