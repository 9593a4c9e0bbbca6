"""The first centres, by k-means‖ (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii).

In a few rounds, every row becomes a candidate with a chance in proportion to its squared distance from those so far.
The candidates, weighted by the rows nearest to them, then go through greedy k-means++ (Arthur and Vassilvitskii) on
every rank. A row's draws depend on the seed and its number alone.
"""

import math
from itertools import count

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.jit.vectors import squared_distance
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.threads import parallel
from mapfold.similarity.kmeans.nearest import Band, Centres
from mapfold.similarity.kmeans.points import Points
from mapfold.toolkit import allgather, allreduce, exact_sum

#: Each round draws about as many candidates as there are clusters, or this many.
_ROUNDS, _LEAST_DRAWN = 5, 32
_THREADED_CELLS = 1 << 19


def drawn_centres(points: Points, clusters: int, seed: int) -> Array:
    """Collective."""
    random = np.random.default_rng(seed)
    candidates = new = points.rows(random.integers(points.matrix.shape[0], size=1))
    for number in count():
        met = Centres.of(points.frame, candidates, np.arange(len(candidates) - len(new), len(candidates)))
        squares = points.map(lambda band, met=met: _met(band, met))  # type: ignore[misc]
        total = exact_sum(np.concatenate([np.empty(0), *squares]))
        if not total or (number >= _ROUNDS and len(candidates) >= clusters):
            break
        new = _distinct(points.rows(_drawn(points, max(clusters, _LEAST_DRAWN) / total, int(random.integers(2**63)))))
        candidates = np.concatenate([candidates, new])
    if len(candidates) < clusters:
        raise too_few_rows(points.matrix.name, len(candidates), clusters)
    labels = np.concatenate([np.empty(0, np.int32), *(band.rows.labels for band in points.bands.values())])
    weights = allreduce(np.bincount(labels, minlength=len(candidates)), np.add)
    points.map(Band.forget)
    return _greedy_choice(candidates, weights, clusters, random)


def too_few_rows(name: str, distinct: int, clusters: int, what: str = "distinct row(s)") -> InputError:
    return InputError(f"{name} has only {distinct:,} {what}, too few for {clusters:,} clusters; lower --clusters")


def _met(band: Band, centres: Centres) -> Array:
    band.meet(centres)
    return band.rows.squares


def _drawn(points: Points, factor: float, key: int) -> Array:
    """The numbers of the rows. Collective."""

    def of_band(band: Band) -> Array:
        _draw(band.rows.squares, band.top, factor, key, is_drawn := np.empty(len(band), bool))
        return band.top + np.flatnonzero(is_drawn)

    return np.sort(np.concatenate(allgather(np.concatenate([np.empty(0, np.int64), *points.map(of_band)]))))


def _distinct(rows: Array) -> Array:
    firsts = {(row + 0.0).tobytes(): place for place, row in enumerate(rows)}
    return rows[list(firsts.values())]


def _greedy_choice(candidates: Array, weights: Array, clusters: int, random: np.random.Generator) -> Array:
    """Each next centre is the best of a few that are drawn as in k-means++."""
    squares, chosen = np.full(len(candidates), np.inf), list[int]()
    masses = weights.astype(float)

    def with_centre(centre: int) -> Array:
        _lower(candidates, centre, lowered := squares.copy())
        return lowered

    for _ in range(clusters):
        totals = np.cumsum(masses)
        drawn = np.searchsorted(totals, random.random(2 + int(math.log(clusters))) * totals[-1], "right")
        drawn = np.minimum(drawn, len(totals) - 1).tolist()
        trials = parallel(with_centre, drawn, None if candidates.size > _THREADED_CELLS else 1)
        best = int(np.argmin((np.array(trials) * weights).sum(axis=1)))
        chosen.append(drawn[best])
        squares = trials[best]
        masses = weights * squares
    return candidates[chosen]


@lean_kernel
def _draw(squares: Array, top: int, factor: float, key: int, is_drawn: Array) -> None:
    for row in range(len(squares)):
        is_drawn[row] = (mixed(top + row, key) >> np.uint64(11)) * 2.0**-53 < factor * squares[row]


@lean_kernel
def _lower(candidates: Array, centre: int, squares: Array) -> None:
    for row in range(len(candidates)):
        squares[row] = min(squares[row], squared_distance(candidates[row], candidates[centre]))
