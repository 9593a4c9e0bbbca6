"""From sums over the sources to centrality scores and, for a sample of the sources, their standard errors.

A score sums a term over every other node as a source. A sample's mean term estimates the mean of them all (Eppstein
and Wang for closeness, Brandes and Pich for betweenness), with the error of a sample drawn without replacement.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.graphs.paths.request import (
    DEPENDENCY,
    DEPENDENCY_SQUARES,
    INVERSE,
    INVERSE_SQUARES,
    LONGEST,
    REACH,
    TOTAL,
    TOTAL_SQUARES,
)
from mapfold.runtime.arrays import Array


@dataclass(frozen=True)
class SourceSample:
    """`drawn` of `population` terms. A node is no source for itself, so `drawn` may differ by node."""

    population: int
    drawn: Any

    def total(self, sums: Array) -> Array:
        return sums * _ratio(self.population, self.drawn)

    def error(self, sums: Array, squares: Array) -> Array:
        """Of `total`. One term says nothing of the spread."""
        spread = np.maximum(squares - sums * _ratio(sums, self.drawn), 0)
        unseen = self.population * (self.population - self.drawn)
        error = np.sqrt(_ratio(unseen * spread, self.drawn * (self.drawn - 1.0)))
        return np.where((self.drawn > 1) | (unseen == 0), error, np.inf)


@dataclass(frozen=True)
class Totals:
    columns: dict[int, Array]
    sample: SourceSample
    directed: bool

    def total(self, column: int) -> Array:
        return self.sample.total(self.columns[column])

    def error(self, column: int, squares: int) -> Array:
        return self.sample.error(self.columns[column], self.columns[squares])


@dataclass(frozen=True)
class Measure:
    score: Callable[[Totals], Array]
    needs: tuple[int, ...]
    error: Callable[[Totals], Array] | None = None
    error_needs: tuple[int, ...] = ()


def _ratio(top: Any, bottom: Any) -> Array:
    """0 where the bottom is."""
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom != 0)


def _betweenness(scale: Callable[[Totals], float]) -> Measure:
    return Measure(
        lambda totals: _ratio(totals.total(DEPENDENCY), scale(totals)),
        (DEPENDENCY,),
        lambda totals: _ratio(totals.error(DEPENDENCY, DEPENDENCY_SQUARES), scale(totals)),
        (DEPENDENCY_SQUARES,),
    )


def _closeness(totals: Totals) -> Array:
    reach = totals.total(REACH)
    return _ratio(reach, totals.total(TOTAL)) * _ratio(reach, totals.sample.population)


def _closeness_error(totals: Totals) -> Array:
    """To first order, closeness moves in proportion to the sum of 2 reached / reach - distance / total."""
    reach, total, squares = (totals.columns[column] for column in (REACH, TOTAL, TOTAL_SQUARES))
    terms_squared = _ratio(squares, total * total)  # the other parts of each square cancel
    relative = _ratio(totals.sample.error(np.ones(len(reach)), terms_squared), totals.sample.total(np.ones(1)))
    return np.multiply(relative, _closeness(totals), out=np.zeros(len(reach)), where=total > 0)


#: In the order of the result's columns. An undirected path is found from both of its ends.
MEASURES = {
    "betweenness": _betweenness(lambda totals: 1 if totals.directed else 2),
    "betweenness_normalized": _betweenness(lambda totals: totals.sample.population * (totals.sample.population - 1)),
    "closeness": Measure(_closeness, (REACH, TOTAL), _closeness_error, (TOTAL_SQUARES,)),
    "harmonic": Measure(
        lambda totals: totals.total(INVERSE),
        (INVERSE,),
        lambda totals: totals.error(INVERSE, INVERSE_SQUARES),
        (INVERSE_SQUARES,),
    ),
    "eccentricity": Measure(lambda totals: totals.columns[LONGEST], (LONGEST,)),
    "reach": Measure(
        lambda totals: np.rint(totals.total(REACH)).astype(np.int64), (REACH,), lambda t: t.error(REACH, REACH)
    ),
}
