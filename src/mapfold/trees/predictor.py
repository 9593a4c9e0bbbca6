"""Applies trees. A block of rows goes down each tree together, without branches, so that their loads overlap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.kernels import lean_kernel
from mapfold.trees.bins import MISSING_BIN
from mapfold.trees.tree import LEAF, Tree

_BLOCK = 64
_LARGEST = float(np.finfo(np.float64).max)
#: A node compares one lane of the block, which has two for each feature: one in which missing values are larger than
#: all others, and one in which they are smaller. A leaf leads to itself.
_NODE = np.dtype([("threshold", np.float64), ("children", np.uint32, 2), ("lane", np.uint32), ("set", np.int32)])


class Predictor(NamedTuple):
    nodes: Array
    values: Array
    roots: Array
    has_sets: Array  # by tree
    sets: Array  # by node that splits categories: whether each goes right
    lanes: Array  # each one's feature, times two, plus one if missing values are smaller

    @staticmethod
    def of(trees: Sequence[Tree]) -> "Predictor":
        roots = np.cumsum([0, *(len(tree.left) for tree in trees)])
        nodes, sets = np.zeros(roots[-1], _NODE), [np.ones((0, 256), np.uint8)]
        nodes["set"], count = -1, 0
        for tree, root in zip(trees, roots, strict=False):
            own, is_leaf = nodes[root : root + len(tree.left)], tree.left == LEAF
            own["threshold"] = np.minimum(tree.threshold, _LARGEST)
            children = np.column_stack([tree.left, tree.right])
            own["children"] = root + np.where(is_leaf[:, None], np.arange(len(own))[:, None], children)
            own["lane"] = np.where(is_leaf, 0, 2 * tree.feature + tree.missing_left)
            sets.append(np.ones((len(tree.categories), 256), np.uint8))
            for goes_right, (node, left) in zip(sets[-1], tree.categories.items(), strict=True):
                goes_right[left], goes_right[MISSING_BIN] = 0, not tree.missing_left[node]
                own["set"][node], own["lane"][node], count = count, 2 * tree.feature[node], count + 1
        lanes, nodes["lane"] = np.unique(nodes["lane"], return_inverse=True)
        has_sets = np.array([bool(tree.categories) for tree in trees])
        return Predictor(nodes, np.concatenate([t.value for t in trees]), roots[:-1], has_sets, np.vstack(sets), lanes)

    def add(self, features: Array, scores: Array) -> None:
        """To scores[row], the values of its leaves in order. Trees of one value serve the outputs in turn."""
        space = np.empty((len(self.lanes), _BLOCK)), np.empty(_BLOCK, np.uint32)
        _add(self, read_only(features, np.float64), *space, scores)


@lean_kernel
def _add(predictor: Predictor, features: Array, block: Array, places: Array, scores: Array) -> None:
    nodes, values = predictor.nodes, predictor.values
    for top in range(0, len(features), _BLOCK):
        rows, sums = features[top : top + _BLOCK], scores[top:]
        for lane in range(len(block)):
            feature, missing = predictor.lanes[lane] >> 1, -np.inf if predictor.lanes[lane] & 1 else np.inf
            for row in range(len(rows)):
                value = rows[row, feature]
                block[lane, row] = missing if value != value else _LARGEST if value > _LARGEST else value
        for tree in range(len(predictor.roots)):
            for row in range(len(rows)):
                places[row] = predictor.roots[tree]
            moved = 1
            while moved:
                moved = 0
                for row in range(len(rows)):
                    node = nodes[places[row]]
                    value = block[node.lane, row]
                    side = np.uint32(value > node.threshold)
                    if predictor.has_sets[tree] and node.set >= 0:
                        side = np.uint32(predictor.sets[node.set, int(min(value, MISSING_BIN))])
                    child = node.children[side]
                    moved, places[row] = moved | (child ^ places[row]), child
            first = tree % scores.shape[1] if values.shape[1] == 1 else 0
            for output in range(values.shape[1]):
                for row in range(len(rows)):
                    sums[row, first + output] += values[places[row], output]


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
