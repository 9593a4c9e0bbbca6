"""Finds the nearest of points that spread in few directions, through SciPy's k-d tree.

The tree proposes a little more than is wanted, and that is scored as dense tiles score it. So the result is the same.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.vectors import squared_distance
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, plain, run_starts
from mapfold.runtime.splits import spans
from mapfold.similarity.best import best_of
from mapfold.similarity.measures import Query
from mapfold.similarity.rows import SparseRows

MOST_WIDTH = 16
_FEWEST_ROWS, _TRIAL_ROWS, _PAIRS_AT_ONCE = 4096, 128, 1 << 18
#: What dense tiles take for a pair of such points, roughly.
_PAIR_SECONDS = 5e-10
_MARGIN, _TINY = 1 + 1e-9, 1e-150


@dataclass(frozen=True)
class TreeIndex:
    query: Query
    once: bool
    tree: Any
    cells: Array
    ids: Array
    turns: Array

    @staticmethod
    def if_quicker(query: Query, once: bool, cells: Array, ids: Array, turns: Array) -> "TreeIndex | None":
        """By a timed trial, which cannot change the result."""
        if len(cells) < _FEWEST_ROWS:
            return None
        from scipy.spatial import KDTree

        index = TreeIndex(query, once, KDTree(cells, balanced_tree=False), cells, ids, turns)
        sample, start = cells[:: len(cells) // _TRIAL_ROWS], time.thread_time()
        if query.top:
            index.tree.query(sample, query.top + 1, distance_upper_bound=index._radius)
        else:
            index._counts(sample)
        return index if time.thread_time() - start < _PAIR_SECONDS * len(sample) * len(cells) else None

    @property
    def _radius(self) -> float:
        return -self.query.least * _MARGIN + _TINY

    def matches(self, rows: SparseRows, turns: Array) -> Iterator[Entries]:
        cells = rows.values.reshape(-1, self.cells.shape[1])
        for lefts, rights in self._nearest(cells) if self.query.top else self._within(cells):
            statistics.count("steps", len(lefts))
            is_wanted = self.turns[rights] < turns[lefts] if self.once else self.ids[rights] != rows.ids[lefts]
            lefts, rights = plain(lefts[is_wanted], np.int64), plain(rights[is_wanted], np.int64)
            _score(cells, self.cells, lefts, rights, scores := np.empty(len(lefts)))
            found = Entries(lefts, self.ids[rights], scores).take(scores >= self.query.least)
            found = best_of(found, self.query.top) if self.query.top else found
            yield Entries(rows.ids[found.rows], found.columns, found.values)

    def _counts(self, cells: Array) -> Array:
        return self.tree.query_ball_point(cells, self._radius, return_length=True)

    def _within(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        cuts = run_starts(np.cumsum(self._counts(cells)) // _PAIRS_AT_ONCE)
        for top, bottom in pairwise(cuts):
            own = type(self.tree)(cells[top:bottom])
            pairs = own.sparse_distance_matrix(self.tree, self._radius, output_type="ndarray")
            yield pairs["i"] + top, pairs["j"]

    def _nearest(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        """A row may find itself. It asks again for more if its last may be tied with one that is left out."""
        pending, count = np.arange(len(cells)), self.query.top + 2
        while len(pending):
            tied = []
            for band in spans(len(pending), _PAIRS_AT_ONCE // count + 1):
                distances, others = self.tree.query(cells[pending[band]], count, distance_upper_bound=self._radius)
                is_near = (distances <= distances[:, self.query.top, None] * _MARGIN + _TINY) & (distances < np.inf)
                tied.append(pending[band][is_near[:, -1]])
                is_near &= ~is_near[:, -1:]
                yield pending[band][np.nonzero(is_near)[0]], others[is_near]
            pending, count = np.concatenate(tied), 4 * count


@lean_kernel
def _score(own: Array, others: Array, lefts: Array, rights: Array, scores: Array) -> None:
    for pair in range(len(scores)):
        scores[pair] = -np.sqrt(squared_distance(own[lefts[pair]], others[rights[pair]]))
