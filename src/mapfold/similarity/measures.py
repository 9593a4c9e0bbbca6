"""The measures, and what each allows a search to skip.

All are functions of two rows' dot product and of their masses, which are their squared norms. The measures of sets
take each entry as 1, so that the product counts the shared items and a mass is a size. A distance counts as a
negative score, so that more is always better.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.similarity.options import MEASURES, Matching

COSINE, DOT, EUCLIDEAN, JACCARD, DICE, OVERLAP = range(len(MEASURES))

#: A score this close below the threshold is taken to be at it, since sums round.
_TOLERANCE = 1e-12
#: Where terms cancel, a cosine this small is what rounding leaves of zero.
_NOISE = 1e-14


class Query(NamedTuple):
    measure: int
    least: float  # score; minus infinity without a threshold
    top: int  # 0 for all
    cancels: bool = False  # whether rounding could pass for a match: with negative values and no threshold

    @staticmethod
    def of(options: Matching, top: int | None = None) -> "Query":
        measure = MEASURES.index(str(options.measure))
        if options.threshold is None:
            return Query(measure, -math.inf, top or 0)
        return Query(
            measure, options.threshold * (-1 - _TOLERANCE if measure == EUCLIDEAN else 1 - _TOLERANCE), top or 0
        )

    def column(self, scores: Array) -> dict[str, Array]:
        """As results show them."""
        return {"distance": 0.0 - scores} if self.measure == EUCLIDEAN else {"similarity": scores}

    @property
    def of_sets(self) -> bool:
        return self.measure >= JACCARD


@helper
def score(query: Query, dot: float, left: float, right: float) -> float:
    """NaN, which passes no test, for no match. Identical rows score exactly 1, as sqrt(x * x) is x."""
    measure, norms = query.measure, math.sqrt(left * right)
    if measure == EUCLIDEAN:  # right only for a row with itself; others are subtracted first
        return -math.sqrt(left + right - 2 * dot)
    if abs(dot) <= query.cancels * _NOISE * norms:
        return np.nan
    if measure == COSINE:
        return max(min(dot / norms, 1.0), -1.0)
    if measure == JACCARD:
        return dot / (left + right - dot)
    if measure == DICE:
        return 2 * dot / (left + right)
    if measure == OVERLAP:
        return dot / min(left, right)
    return dot


@helper
def needed_dot(measure: int, least: float, left_norm: float, right_norm: float) -> float:
    """The product that two rows need for a score of `least`."""
    if measure == COSINE:
        return least * left_norm * right_norm
    if measure == JACCARD:
        return least / (1 + least) * (left_norm**2 + right_norm**2)
    if measure == DICE:
        return least / 2 * (left_norm**2 + right_norm**2)
    if measure == OVERLAP:
        return least * min(left_norm, right_norm) ** 2
    return least


@helper
def needed_mass(measure: int, least: float, mass: float, others: tuple[float, float]) -> float:
    """A row reaches `least` only on shared entries of this much mass. `others` bounds the masses of its partners."""
    if measure == COSINE:
        return least * least * mass
    if measure == JACCARD:
        return least * mass
    if measure == DICE:
        return least / (2 - least) * mass
    if measure == OVERLAP:
        return least * min(mass, others[0])
    return least * least / others[1]


@helper
def least_cosine(measure: int, least: float, mass: float, others: tuple[float, float]) -> float:
    """Of a row with any partner, for a score of `least`."""
    if measure == DOT:
        return least / math.sqrt(mass * others[1])
    if measure == OVERLAP:
        return least * math.sqrt(min(mass / others[1], others[0] / mass))
    return least


@helper
def bar_below(least: float) -> float:
    """For bounds, which must let through whatever rounding could make a tie. No bound helps below 0."""
    return max(least * (1 - 1e-9), 0.0)


def standing(scores: Any) -> Any:
    """Scores rounded to 37 bits, so that those which differ only by rounding are tied."""
    return scores * 65537.0 - (scores * 65537.0 - scores)


_standing = helper(standing)


def scores(query: Query, dots: Array, left: Array, right: Array) -> Array:
    _scores(query, dots, left, right, found := np.empty(len(dots)))
    return found


@lean_kernel
def _scores(query: Query, dots: Array, left: Array, right: Array, found: Array) -> None:
    for pair in range(len(dots)):
        found[pair] = score(query, dots[pair], left[pair], right[pair])


@helper
def _is_worse(row: int, value: float, other_row: int, other_value: float) -> bool:
    own, other = _standing(value), _standing(other_value)
    return bool((own < other) | ((own == other) & (row > other_row)))


@lean_kernel
def offer(query: Query, rows: Array, values: Array, size: int, row: int, value: float) -> int:
    """Adds a match to a row's `size` matches, and returns their number. The best few are a heap, the worst on top."""
    if not value >= query.least:
        return size
    place = size
    if not query.top or size < query.top:
        while query.top and place and _is_worse(row, value, rows[(place - 1) // 2], values[(place - 1) // 2]):
            rows[place], values[place] = rows[(place - 1) // 2], values[(place - 1) // 2]
            place = (place - 1) // 2
        rows[place], values[place] = row, value
        return size + 1
    if not _is_worse(row, value, rows[0], values[0]):
        _replace_worst(rows, values, size, row, value)
    return size


@inlined_kernel
def _replace_worst(rows: Array, values: Array, size: int, row: int, value: float) -> None:
    place = 0
    while 2 * place + 1 < size:
        below = 2 * place + 1
        if below + 1 < size and _is_worse(rows[below + 1], values[below + 1], rows[below], values[below]):
            below += 1
        if _is_worse(row, value, rows[below], values[below]):
            break
        rows[place], values[place], place = rows[below], values[below], below
    rows[place], values[place] = row, value


@inlined_kernel
def sort_heap(rows: Array, values: Array, size: int) -> None:
    """The best first."""
    for last in range(size - 1, 0, -1):
        row, value = rows[0], values[0]
        _replace_worst(rows, values, last, rows[last], values[last])
        rows[last], values[last] = row, value


@helper
def least_wanted(query: Query, values: Array, size: int) -> float:
    """The score that a further match must reach."""
    if query.top and size == query.top:
        return float(values[0])
    return query.least
