"""A tree while it is grown: its rules compare bins."""

from typing import NamedTuple

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.trees.growing.splitting import RULE_WORDS


class Nodes(NamedTuple):
    """A tree or a part of one. Children come after their parent, and the right one just after the left one."""

    left: Array
    rules: Array
    values: Array
    rows: Array
    gains: Array

    @staticmethod
    def leaves(count: int, outputs: int) -> "Nodes":
        rules, values = np.zeros((count, RULE_WORDS), np.int64), np.zeros((count, outputs))
        return Nodes(np.full(count, -1), rules, values, np.zeros(count, np.int64), np.zeros(count))

    def first(self, count: int) -> "Nodes":
        return Nodes(*[array[:count].copy() for array in self])


class Grown(NamedTuple):
    """A tree, and how far down it this rank's rows have come. Those at `ends[i]` are order[start:stop]."""

    nodes: Nodes
    order: Array
    ends: Array
    bounds: Array  # by segment and end
