"""What is done to grown trees: their values are constrained, and their rules come to compare values and not bins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.trees.data.bins import MISSING_BIN
from mapfold.trees.data.examples import FALLING, RISING, UNORDERED, Columns
from mapfold.trees.growing.nodes import Nodes
from mapfold.trees.growing.splitting import BITS, COLUMN, LAST_LEFT
from mapfold.trees.models.tree import LEAF, Tree

_NODES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Inputs:
    """What the trees may split: the features, and then any encodings of them."""

    columns: Columns
    edges: Array

    @cached_property
    def _has_monotone(self) -> bool:
        return bool(((self.columns.kinds == RISING) | (self.columns.kinds == FALLING)).any())

    def constrain(self, nodes: Nodes) -> None:
        """Below a split of a monotone column, no value passes the middle between the two sides."""
        if self._has_monotone:
            _constrain(self.columns.kinds, nodes, np.empty((len(nodes.left), 2)))

    def trees(self, grown: Sequence[Nodes]) -> list[Tree]:
        lots = np.cumsum([len(nodes.left) for nodes in grown]) // _NODES_AT_ONCE
        cuts = [0, *(np.flatnonzero(np.diff(lots)) + 1).tolist(), len(grown)]
        return [tree for start, stop in pairwise(cuts) for tree in self._trees(grown[start:stop])]

    def _trees(self, grown: Sequence[Nodes]) -> Iterator[Tree]:
        """A threshold that parts missing values from all others is infinite."""
        roots = np.cumsum([0, *(len(nodes.left) for nodes in grown)])
        whole = Nodes(*map(np.concatenate, zip(*grown, strict=True)))
        _breadth_first(whole.left, roots, order := np.empty(roots[-1], np.int64), left := np.empty_like(order))
        inner = np.flatnonzero(left >= 0)
        rules, feature, thresholds = whole.rules[order[inner]], np.full(len(left), LEAF), np.zeros(len(left))
        columns = rules[:, COLUMN]
        is_set, missing_left = self.columns.kinds[columns] == UNORDERED, np.zeros(len(left), bool)
        feature[inner], missing_left[inner] = columns, rules[:, -1] < 0  # the last bit is the missing bin's
        thresholds[inner] = np.where(is_set, 0, self.edges[columns, rules[:, LAST_LEFT]])
        right, taken = (
            np.where(left < 0, LEAF, left + 1),
            (own[order] for own in (whole.values, whole.rows, whole.gains)),
        )
        arrays: list[Any] = [feature, thresholds, missing_left, left, right, *taken]
        sets = _sets(inner[is_set], rules[is_set], roots)
        for (start, stop), own in zip(pairwise(roots.tolist()), sets, strict=True):
            parts: list[Any] = [*(array[start:stop] for array in arrays), own]
            yield Tree(*parts)


def _sets(nodes: Array, rules: Array, roots: Array) -> list[dict[int, list[int]]]:
    """By tree and node, the categories that go left."""
    bits = np.unpackbits(rules[:, BITS:].astype("<i8").view(np.uint8), axis=1, bitorder="little")
    owners, members = np.nonzero(bits[:, :MISSING_BIN])
    bounds, listed = np.searchsorted(owners, np.arange(len(nodes) + 1)).tolist(), members.tolist()
    trees, found = np.searchsorted(roots, nodes, "right") - 1, [dict[int, list[int]]() for _ in roots[1:]]
    for tree, node, (start, stop) in zip(
        trees.tolist(), (nodes - roots[trees]).tolist(), pairwise(bounds), strict=True
    ):
        found[tree][node] = listed[start:stop]
    return found


@lean_kernel
def _breadth_first(left: Array, roots: Array, order: Array, renumbered: Array) -> None:
    """One order of the nodes, however they were grown."""
    for tree in range(len(roots) - 1):
        root, used = roots[tree], 1
        order[root] = root
        for place in range(root, roots[tree + 1]):
            child = left[order[place]]
            renumbered[place] = used if child >= 0 else LEAF
            if child >= 0:
                order[root + used], order[root + used + 1], used = root + child, root + child + 1, used + 2


@lean_kernel
def _constrain(kinds: Array, nodes: Nodes, bounds: Array) -> None:
    bounds[0, 0], bounds[0, 1] = -np.inf, np.inf
    for node in range(len(nodes.left)):
        left, low, high = nodes.left[node], bounds[node, 0], bounds[node, 1]
        nodes.values[node, 0] = min(max(nodes.values[node, 0], low), high)
        if left < 0:
            continue
        kind = kinds[nodes.rules[node, COLUMN]]
        middle = min(max(nodes.values[left, 0], low), high) / 2 + min(max(nodes.values[left + 1, 0], low), high) / 2
        bounds[left, 0], bounds[left, 1] = middle if kind == FALLING else low, middle if kind == RISING else high
        bounds[left + 1, 0] = middle if kind == RISING else low
        bounds[left + 1, 1] = middle if kind == FALLING else high
