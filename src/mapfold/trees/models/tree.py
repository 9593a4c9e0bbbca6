"""One tree as flat arrays, a place for each node, with every child after its parent, and right after left."""

from dataclasses import dataclass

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

    @property
    def depth(self) -> int:
        level, depth = self.left[:1], 0
        while len(level := level[level != LEAF]):
            level, depth = self.left[np.concatenate([level, level + 1])], depth + 1
        return depth
