"""One tree as flat arrays, a place for each node, with every child after its parent."""

from dataclasses import dataclass, fields

import numpy as np

from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.kernels import kernel

LEAF = -1


@dataclass(frozen=True)
class Tree:
    feature: Array
    threshold: Array  # values up to and including it go left
    missing_left: Array
    left: Array
    right: Array
    value: Array  # nodes by outputs
    rows: Array
    gain: Array

    @staticmethod
    def of_leaves(means: Array, rows: Array) -> "Tree":
        count = len(means)
        feature, left, right = (np.full(count, LEAF) for _ in range(3))
        return Tree(feature, np.zeros(count), np.zeros(count, bool), left, right, means[:, None], rows, np.zeros(count))

    @staticmethod
    def join(levels: "list[Tree]") -> "Tree":
        return Tree(*(np.concatenate([getattr(level, field.name) for level in levels]) for field in fields(Tree)))

    @property
    def leaf_count(self) -> int:
        return int((self.left == LEAF).sum())

    def leaves(self, values: Array) -> Array:
        """The leaf of each row of features."""
        found = np.empty(len(values), np.int64)
        _descend(
            read_only(values, np.float64), self.feature, self.threshold, self.missing_left, self.left, self.right, found
        )
        return found


@kernel
def _descend(
    values: Array, feature: Array, threshold: Array, missing_left: Array, left: Array, right: Array, found: Array
) -> None:
    for row in range(len(values)):
        node = 0
        while left[node] != LEAF:
            value = values[row, feature[node]]
            node = left[node] if value <= threshold[node] or (value != value and missing_left[node]) else right[node]
        found[row] = node
