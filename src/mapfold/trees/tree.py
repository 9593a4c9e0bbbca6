"""One tree as flat arrays, a place for each node, with every child after its parent."""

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
    def leaf_count(self) -> int:
        return int(np.count_nonzero(self.left == LEAF))
