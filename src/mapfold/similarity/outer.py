"""Similar pairs by outer products (Algorithm 4 of the paper): the matrix times its transpose, above the diagonal.

Every two rows that share a feature are scored, so the work is the sum over features of (rows with it)^2 / 2. The
threshold is applied to each block of the product as it is made.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.algebra.semirings import PLUS_TIMES
from mapfold.algebra.sparse_product import meet_transpose, multiply_slabs, only_diagonal, sort_entries
from mapfold.formats.matrix import Entries, Matrix
from mapfold.formats.result import Pieces
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.tasks import tasks

#: A score this close below the threshold is taken to be at it, since sums round.
TOLERANCE = 1e-12


def outer_search(vectors: Matrix, merge: np.ufunc, measure: str, threshold: float) -> Pieces:
    """Pieces of Entries (left, right, similarity), in order. `merge` joins repeated entries. Collective."""
    count = vectors.shape[0]
    require(f"the norms of {count:,} rows", each=32 * count)
    slabs = meet_transpose(_rescaled(vectors) if measure == "cosine" else vectors, merge)
    score = _cosine(_squared_norms(slabs, count)) if measure == "cosine" else lambda products: products.values

    def keep_similar(products: Entries) -> Entries:
        scored = replace(products, stated=score(products))
        return sort_entries(scored.take(np.flatnonzero(scored.values >= threshold * (1 - TOLERANCE))))

    return multiply_slabs(slabs, (count, count), PLUS_TIMES, keep_similar, "pairs")[1]


def _cosine(squares: Array) -> Callable[[Entries], Array]:
    """Identical rows score exactly 1: their product is summed as their squares are, and sqrt(x * x) is x."""

    def score(products: Entries) -> Any:
        with np.errstate(invalid="ignore"):  # a row of stored zeros scores NaN, which matches nothing
            return np.minimum(products.values / np.sqrt(squares[products.rows] * squares[products.columns]), 1)

    return score


def _squared_norms(slabs: Pairs, count: int) -> Array:
    squares = np.zeros(count)

    def record(diagonal: Entries) -> Entries:
        squares[diagonal.rows] = diagonal.values
        return Entries.join([])

    multiply_slabs(only_diagonal(slabs), (count, count), PLUS_TIMES, record, None)
    return world().allreduce(squares, np.maximum)


def _rescaled(vectors: Matrix) -> Matrix:
    """Each row times a power of two, which is exact, so that its squares neither overflow nor vanish."""
    largest, lock = np.zeros(vectors.shape[0]), threading.Lock()

    def measure(_: int, entries: Entries) -> None:
        with lock:
            np.maximum.at(largest, entries.rows, np.abs(entries.values))

    tasks("map", vectors.entries, measure)
    exponents = -np.frexp(world().allreduce(largest, np.maximum))[1]
    scaled = vectors.entries.then(lambda part: replace(part, stated=np.ldexp(part.values, exponents[part.rows])))
    return replace(vectors, entries=scaled, dense=None)
