"""Chooses a method by trying each on a few sources and counting its steps.

Counts, unlike times, are the same on every run, so the choice depends on the graph and the request alone. The prices
are nanoseconds on one core, and only their ratios matter.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mapfold.algebra.min_plus import infinity
from mapfold.data.matrix import Entries
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.bit_search import LANES, BitSearch
from mapfold.graphs.paths.elimination import eliminate
from mapfold.graphs.paths.pruning import pruned
from mapfold.graphs.paths.request import Method, Request
from mapfold.graphs.paths.search import Search
from mapfold.graphs.paths.sweeps import Sweeps
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

_QUEUE_NODE, _QUEUE_ARC, _HEAP_NODE, _HEAP_ARC = 9, 1.0, 50, 2.0
_BIT_NODE, _BIT_ARC, _BIT_CELL = 16, 1.2, 0.6
_SWEEP_NODE, _SWEEP_ARC, _CORE_STEP = 20, 3, 5
_ELIMINATION_ARC, _ELIMINATION_STEP = 120, 12
_DENSE_CELL, _UNPACKED_CELL, _SPARSE_CELL = 0.6, 1.0, 20
#: The share of the best cost so far that may go to an elimination which could prove useless.
_TRIAL_SHARE = 0.2
#: One source in this many is tried, within these bounds.
_TRIED_SHARE, _LEAST_TRIED, _MOST_TRIED = 128, 4, 64
_FEW_SOURCES, _PRUNED_FROM = 4, 128


@dataclass(frozen=True)
class Trial:
    """Searches from a few of the sources, evenly spread."""

    arcs: Arcs
    request: Request

    @staticmethod
    def of(arcs: Arcs, request: Request) -> "Trial":
        """On the arcs that matter, if there are enough whole searches to pay for finding them."""
        return Trial(
            pruned(arcs) if len(request.sources) >= _PRUNED_FROM and request.limit == np.inf else arcs, request
        )

    @cached_property
    def rows(self) -> Array:
        count = len(self.request.sources)
        tried = min(count, max(_LEAST_TRIED, min(count // _TRIED_SHARE, _MOST_TRIED)))
        return np.sort(np.random.default_rng(0).choice(count, tried, replace=False))

    @cached_property
    def counts(self) -> Array:
        """For each search: the nodes, arcs and targets that it reached, and the longest distance."""
        search, degrees, counts = Search(self.arcs), np.diff(self.arcs.offsets), []
        limit = np.inf if len(self.arcs.potentials) else self.request.limit
        for source in self.request.sources[self.rows]:
            nodes, distances = search.reached(source, limit)
            targets = np.count_nonzero((self.request.columns[nodes[1:]] >= 0) & (distances[1:] <= self.request.limit))
            counts.append((len(nodes), degrees[nodes].sum(), targets, distances.max()))
        return np.array(counts, float)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether rows are better listed than held whole."""
        return bool(self.counts[:, 2].mean() * _SPARSE_CELL < len(self.request.targets) * _DENSE_CELL)

    @cached_property
    def row_lengths(self) -> Array:
        """For sparse rows, an estimate for each. Searches back from some targets find the few that reach far."""
        request = self.request
        search, hits = Search(self.arcs.reversed()), np.zeros(len(request.sources))
        count = min(len(request.targets), max(len(request.sources) // _TRIED_SHARE, _LEAST_TRIED))
        targets = np.random.default_rng(0).choice(request.targets, count, replace=False)
        for entries in search.listed(targets, request.reversed()):
            np.add.at(hits, entries.columns, len(request.targets) / count)
        return hits

    def pairs(self) -> tuple[float, float]:
        """Likely bounds on the number of pairs."""
        found, sources = self.counts[:, 2], len(self.request.sources)
        error = 2 * max(found.std(), found.mean() / 100) * math.sqrt((1 - len(found) / sources) / len(found))
        diagonal = np.count_nonzero(self.request.columns[self.request.sources] >= 0)
        high = max(
            sources * (found.mean() + error), self.row_lengths.sum() - diagonal if error and self.is_sparse else 0
        )
        return max(sources * (found.mean() - error), 0), min(
            high, float(sources * len(self.request.targets) - diagonal)
        )

    def sample(self) -> Entries:
        rows = self.rows[np.argsort(-self.counts[:, 2], kind="stable")[:2]]
        found = Search(self.arcs).entries(self.request.sources[rows], self.request)
        return Entries(rows[found.rows].astype(np.int32), found.columns, found.stated)


@dataclass(frozen=True)
class Choice:
    method: Method
    cost: float  # for all the sources


def choose(trial: Trial, wanted: str = "auto", rival: float = math.inf) -> Choice:
    """The cheapest method of that name. `rival` is the cost of a dense method, past which no trial is worth making."""
    arcs, request = trial.arcs, trial.request
    if len(request.sources) <= _FEW_SOURCES and wanted != "sweeps":
        return Choice(Search(arcs), len(request.sources) * (arcs.nodes * _HEAP_NODE + len(arcs.heads) * _HEAP_ARC))
    best = _one_at_a_time(trial)
    floor = len(request.sources) * len(request.targets) * _UNPACKED_CELL
    if arcs.step and wanted != "dijkstra" and floor < best.cost:
        best = min(best, _bit_parallel(trial), key=lambda choice: choice.cost)
    if wanted == "sweeps":
        return _sweeps(trial, best.cost, forced=True)
    allowed = min(best.cost, rival)
    if wanted == "auto" and _ELIMINATION_ARC * len(arcs.heads) < _TRIAL_SHARE * (allowed - floor):
        best = min(best, _sweeps(trial, allowed, forced=False), key=lambda choice: choice.cost)
    return best


def _one_at_a_time(trial: Trial) -> Choice:
    nodes, arcs, found, _ = trial.counts.mean(axis=0)
    search = nodes * _QUEUE_NODE + arcs * _QUEUE_ARC if trial.arcs.step else nodes * _HEAP_NODE + arcs * _HEAP_ARC
    dense, sparse = len(trial.request.targets) * _DENSE_CELL, found * _SPARSE_CELL
    return Choice(Search(trial.arcs, trial.is_sparse), len(trial.request.sources) * (search + min(dense, sparse)))


def _bit_parallel(trial: Trial) -> Choice:
    method, request = BitSearch(trial.arcs), trial.request
    nodes, arcs = method.work(_middle_batch(request, LANES), request.limit)
    batch = nodes * _BIT_NODE + arcs * _BIT_ARC + trial.arcs.nodes * 2
    cells = len(request.targets) * _UNPACKED_CELL + trial.counts[:, 0].mean() * _BIT_CELL
    return Choice(method, -(-len(request.sources) // LANES) * batch + len(request.sources) * cells)


def _sweeps(trial: Trial, allowed: float, *, forced: bool) -> Choice:
    arcs, request = trial.arcs, trial.request
    method = Sweeps.of(arcs, eliminate(arcs, _TRIAL_SHARE * allowed / _ELIMINATION_STEP), _narrowest_type(trial))
    lists, batches = method.hierarchy, -(-len(request.sources) // method.lanes)
    # Rounding around a cycle of length zero could keep a core busy for as many passes as it has nodes.
    if len(arcs.potentials) and lists.core < arcs.nodes and not _is_whole(arcs):
        if forced:
            raise InputError("--method sweeps could lose digits to this graph's negative weights; use dijkstra")
        return Choice(method, math.inf)
    most_steps = allowed / batches / _CORE_STEP
    steps = method.work(_middle_batch(request, method.lanes), most_steps) if lists.core < arcs.nodes else 0
    batch = arcs.nodes * _SWEEP_NODE + len(lists.tails) * _SWEEP_ARC + steps * _CORE_STEP
    return Choice(method, batches * batch + len(request.sources) * len(request.targets) * _UNPACKED_CELL)


def _middle_batch(request: Request, lanes: int) -> Array:
    first = len(request.sources) // 2 // lanes * lanes
    return request.sources[first : first + lanes]


def _is_whole(arcs: Arcs) -> bool:
    return bool((arcs.lengths == np.floor(arcs.lengths)).all())


def _narrowest_type(trial: Trial) -> np.dtype[Any]:
    arcs = trial.arcs
    if len(arcs.potentials):
        return np.dtype(np.float64)
    if _is_whole(arcs):
        # A batch that outgrows its type runs again, so this need only be right for most.
        longest = 1.25 * trial.counts[:, 3].max() + arcs.lengths.max(initial=0)
        for dtype in map(np.dtype, (np.uint16, np.uint32)):
            if longest < infinity(dtype):
                return dtype
    return trial.request.working_type
