"""One tree as flat arrays, a place for each node, with every child after its parent, and right after left."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mapfold.runtime.arrays import Array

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
    categories: dict[int, list[int]]  # for each node that splits them, the numbers of those that go left

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray))

    @property
    def leaf_count(self) -> int:
        return int(np.count_nonzero(self.left == LEAF))


class JoinedTrees:
    """The nodes of many trees in one row, since work on each small tree would be mostly NumPy's overhead."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees = trees
        #: Each tree's first node, and then the number of nodes.
        self.roots = np.cumsum([0, *(len(tree.left) for tree in trees)])

    def of(self, field: str) -> Array:
        return np.concatenate([getattr(tree, field) for tree in self._trees])

    @cached_property
    def trees(self) -> Array:
        """The tree of each node."""
        return np.repeat(np.arange(len(self._trees)), np.diff(self.roots))

    @cached_property
    def sets(self) -> dict[int, list[int]]:
        """`categories`, by node in rising order."""
        rooted = zip(self._trees, self.roots.tolist(), strict=False)
        return {root + node: tree.categories[node] for tree, root in rooted for node in sorted(tree.categories)}

    @cached_property
    def is_set(self) -> Array:
        flags = np.zeros(self.roots[-1], bool)
        flags[list(self.sets)] = True
        return flags

    @property
    def depths(self) -> Array:
        left, level, depths = self.of("left"), self.roots[:-1], np.zeros(len(self._trees), np.int64)
        while len(level := level[left[level] != LEAF]):
            depths[self.trees[level]] += 1  # once, however often a tree is named
            children = self.roots[self.trees[level]] + left[level]
            level = np.concatenate([children, children + 1])
        return depths

    def goes_right(self, missing: int) -> Array:
        """For each of the `sets` and each category of 256, of which that one stands for a missing value."""
        table = np.ones((len(self.sets), 256), bool)
        for row, categories in zip(table, self.sets.values(), strict=True):
            row[categories] = False
        table[:, missing] = ~self.of("missing_left")[self.is_set]
        return table
