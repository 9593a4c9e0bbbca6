"""Exact SHAP values of trees, with absent features averaged over the training rows as in TreeSHAP (Lundberg et al.).

For a leaf, let z be the share of rows that its path's splits on one feature let through, and let o be 1 if the row
passes them and else 0. With f(t) = z(1 - t) + ot, the feature gets the leaf's value times (o - z) times the integral,
from 0 to 1, of the product of the other features' f. That is a polynomial, so Gauss-Legendre quadrature at half as many
points as the path has features is exact. Products go down the tree and sums come back up, for a block of rows at once.
"""

from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array, Index, strided
from mapfold.trees.models.descent import BLOCK, Descent, fill_block, goes_right
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.tree import LEAF
from mapfold.trees.options import BOOSTED, FOREST


class _Paths(NamedTuple):
    """By node, about the edge that leads to it."""

    parents: Array
    depths: Array
    features: Array
    earlier: Array  # the nearest node above whose edge has the same feature, or the root
    shares: Array  # z
    points: Array  # by tree, how many its quadrature needs


class _Space(NamedTuple):
    block: Array
    passes: Array  # o, by depth and row
    products: Array  # by depth, point and row
    sums: Array
    found: Array  # by output, feature and row


class Explainer:
    def __init__(self, contents: Contents) -> None:
        self._descent = descent = Descent.of(contents.trees)
        rows, left, split = (
            np.concatenate([getattr(t, name) for t in contents.trees]) for name in ("rows", "left", "feature")
        )
        parents, depths, features, earlier = np.zeros((4, len(rows)), np.int64)
        paths = _Paths(parents, depths, features, earlier, np.ones(len(rows)), np.ones_like(descent.depths))
        self._paths = paths
        reach = np.ones(len(rows))
        _trace(descent, np.maximum(rows, 1), contents.sources[split], paths, np.zeros(len(rows), np.int64), reach)
        values = descent.values / len(contents.trees) if contents.kind == FOREST else descent.values
        self._values = np.ascontiguousarray(values[:, -1:] if values.shape[1] == 2 else values)
        self.outputs, self._width = (
            len(contents.base) if contents.kind == BOOSTED else self._values.shape[1],
            len(contents.features),
        )
        means = np.add.reduceat(self._values * (reach * (left == LEAF))[:, None], descent.roots.astype(np.int64))
        self._base = means.reshape(-1, self.outputs).sum(axis=0) + (contents.base if contents.kind == BOOSTED else 0)
        self._rules = np.zeros((2, most := paths.points.max() + 1, most))  # the points and weights, by their number
        for count in range(1, most):
            points, weights = np.polynomial.legendre.leggauss(count)
            self._rules[:, count, :count] = (points + 1) / 2, weights / 2

    def values(self, inputs: Array) -> Array:
        """By row and output: a value for each feature, and then the base."""
        levels, points = self._descent.depths.max() + 1, self._paths.points.max()
        space = _Space(
            np.zeros(len(self._descent.lanes) * BLOCK),
            np.ones((levels, BLOCK)),
            np.ones((levels, points, BLOCK)),
            np.zeros((levels, points, BLOCK)),
            np.empty((self.outputs, self._width, BLOCK)),
        )
        found = np.empty((len(inputs), self.outputs, self._width + 1))
        _explain(self._descent, self._paths, self._values, self._rules, *strided(inputs), space, found)
        found[:, :, -1] = self._base
        return found


@lean_kernel
def _trace(descent: Descent, rows: Array, features: Array, paths: _Paths, distinct: Array, reach: Array) -> None:
    for tree in range(len(descent.roots)):
        root = descent.roots[tree]
        for node in range(root, descent.roots[tree + 1] if tree + 1 < len(descent.roots) else len(rows)):
            left, earlier = descent.nodes[node].left, node
            if left == node:
                continue
            while earlier != root and paths.features[earlier] != features[node]:
                earlier = paths.parents[earlier]
            for child in range(left, left + 2):
                share = rows[child] / (rows[left] + rows[left + 1])
                paths.parents[child], paths.depths[child] = node, paths.depths[node] + 1
                paths.features[child], paths.earlier[child] = features[node], earlier
                paths.shares[child], reach[child] = paths.shares[earlier] * share, reach[node] * share
                distinct[child] = distinct[node] + (earlier == root)
                paths.points[tree] = max(paths.points[tree], (distinct[child] + 1) // 2)


@lean_kernel
def _explain(
    descent: Descent,
    paths: _Paths,
    values: Array,
    rules: Array,
    cells: Array,
    down: int,
    across: int,
    space: _Space,
    found: Array,
) -> None:
    for top in range(0, len(found), BLOCK):
        rows = min(len(found) - top, BLOCK)
        fill_block(descent.lanes, cells[top * down :], down, across, rows, space.block)
        for output in range(len(space.found)):
            for feature in range(space.found.shape[1]):
                for row in range(BLOCK):
                    space.found[output, feature, row] = 0
        for tree in range(len(descent.roots)):
            count = paths.points[tree]
            for column in range(values.shape[1]):
                own = space.found[tree % len(space.found) if values.shape[1] == 1 else column]
                points, weights = rules[0, count, :count], rules[1, count, :count]
                _walk(descent, paths, values, column, np.int64(descent.roots[tree]), points, weights, space, own)
        for row in range(rows):
            for output in range(len(space.found)):
                for feature in range(space.found.shape[1]):
                    found[top + row, output, feature] = space.found[output, feature, row]


@lean_kernel
def _walk(
    descent: Descent,
    paths: _Paths,
    values: Array,
    column: int,
    root: Index,
    points: Array,
    weights: Array,
    space: _Space,
    found: Array,
) -> None:
    """Depth first. An edge takes back what the earlier edge of its feature was given for the leaves below it."""
    node, is_entering = np.int64(descent.nodes[root].left), True
    while node != root:
        parent, depth, earlier = paths.parents[node], paths.depths[node], paths.earlier[node]
        z, former, is_right = paths.shares[node], paths.shares[earlier], node != descent.nodes[parent].left
        passes, passed, is_leaf = (
            space.passes[depth],
            space.passes[paths.depths[earlier]],
            descent.nodes[node].left == node,
        )
        if is_entering:
            if is_right:  # the left one's are still there
                for row in range(BLOCK):
                    passes[row] = passed[row] - passes[row]
            else:
                for row in range(BLOCK):
                    passes[row] = 0.0 if goes_right(descent, space.block, parent, row) else passed[row]
            for point in range(len(points)):
                t, above, products = points[point], space.products[depth - 1, point], space.products[depth, point]
                # The factor is linear in the two flags, of which `passes` implies `passed`.
                neither, before = z / former, former * (1 - t) + t
                only_passed, added = z * (1 - t) / before - neither, t / before
                sums, value = space.sums[depth, point], values[node, column] * is_leaf
                for row in range(BLOCK):
                    products[row] = above[row] * (neither + only_passed * passed[row] + added * passes[row])
                    sums[row] = products[row] * value
            if not is_leaf:
                node = np.int64(descent.nodes[node].left)
                continue
        credit = found[paths.features[node]]
        for point in range(len(points)):
            t, sums, above = points[point], space.sums[depth, point], space.sums[depth - 1, point]
            failing = -1 / (1 - t)
            lost = weights[point] * (failing - (1 - former) / (former * (1 - t) + t))
            won = weights[point] * ((1 - z) / (z * (1 - t) + t) - failing)
            for row in range(BLOCK):
                credit[row] += sums[row] * (lost * passed[row] + won * passes[row])
                above[row] += sums[row]
        node, is_entering = (parent, False) if is_right else (node + 1, True)
