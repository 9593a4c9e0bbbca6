"""Chooses a method by trying each on a few sources and counting its steps.

Counts, unlike times, are the same on every run, so the choice depends on the graph and the request alone. The prices
are nanoseconds on one core, and only their ratios matter.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mapfold.algebra.min_plus import infinity
from mapfold.data.matrix import Entries
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.bit_search import LANES, BitSearch
from mapfold.graphs.paths.hierarchy import Hierarchy
from mapfold.graphs.paths.prepared import Prepared
from mapfold.graphs.paths.pruning import pruned
from mapfold.graphs.paths.request import Method, Request
from mapfold.graphs.paths.search import Search
from mapfold.graphs.paths.sweeps import Sweeps
from mapfold.jit.vectors import ROW_BYTES
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

_QUEUE_NODE, _QUEUE_ARC, _SEARCH_NODE, _SEARCH_ARC = 9, 1.0, 25, 2.5
_BIT_NODE, _BIT_ARC, _BIT_CELL = 16, 1.2, 0.6
_SWEEP_NODE, _SWEEP_ARC, _CORE_STEP, _LEAST_PASSES, _FEW_BATCHES = 20, 3, 5, 5, 4
_LISTING_ARC = 25
_DENSE_CELL, _UNPACKED_CELL, _SPARSE_CELL = 0.6, 1.0, 20
#: The share of the best cost so far that may go to listing a hierarchy, which could prove useless.
_TRIAL_SHARE = 0.2
#: One source in this many is tried, within these bounds.
_TRIED_SHARE, _LEAST_TRIED, _MOST_TRIED = 128, 4, 64
#: No choice rests on more than one source in this many.
_PROBED_SHARE = 32
_FEW_SOURCES, _PRUNED_FROM = 8, 128
#: A hierarchy is cut down to what the sources and targets need, if they are at most this share of the nodes.
_RESTRICTED_SHARE = 0.25


@dataclass(frozen=True)
class Trial:
    """Searches from a few of the sources, evenly spread."""

    arcs: Arcs
    request: Request
    _found: list[tuple[Any, ...]] = field(default_factory=list)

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
        return self._first(len(self.rows))

    @cached_property
    def probes(self) -> Array:
        """The first of the counts: so few that they cost little beside the job."""
        return self._first(min(len(self.rows), len(self.request.sources) // _PROBED_SHARE + 1))

    def _first(self, count: int) -> Array:
        search, degrees = Search(self.arcs), np.diff(self.arcs.offsets)
        limit = np.inf if len(self.arcs.potentials) else self.request.limit
        for source in self.request.sources[self.rows[len(self._found) : count]]:
            nodes, distances = search.reached(source, limit)
            targets = np.count_nonzero((self.request.columns[nodes[1:]] >= 0) & (distances[1:] <= self.request.limit))
            self._found.append((len(nodes), degrees[nodes].sum(), targets, distances.max()))
        return np.array(self._found[:count], float)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether rows are better listed than held whole."""
        return self.is_sparse_by(self.probes)

    def is_sparse_by(self, counts: Array) -> bool:
        return bool(counts[:, 2].mean() * _SPARSE_CELL < len(self.request.targets) * _DENSE_CELL)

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


def search_cost(nodes: float, arcs: float) -> float:
    return nodes * _SEARCH_NODE + arcs * _SEARCH_ARC


def choose(prepared: Prepared, trial: Trial, wanted: str = "auto", rival: float = math.inf) -> Choice:
    """The cheapest method of that name. `rival` is the cost of another way, past which no trial is worth making."""
    arcs, request = trial.arcs, trial.request
    if wanted in ("auto", "sweeps") and prepared.has_hierarchy and request.limit == np.inf and not arcs.step:
        return _sweeps(prepared, trial, math.inf, forced=wanted == "sweeps")
    if len(request.sources) <= _FEW_SOURCES and wanted != "sweeps":
        return Choice(Search(arcs), len(request.sources) * search_cost(arcs.nodes, len(arcs.heads)))
    best = _one_at_a_time(trial)
    floor = len(request.sources) * len(request.targets) * _UNPACKED_CELL
    if arcs.step and wanted != "dijkstra" and floor < best.cost and len(request.sources) > LANES // 2:
        best = min(best, _bit_parallel(trial), key=lambda choice: choice.cost)
    if wanted == "sweeps":
        return _sweeps(prepared, trial, best.cost, forced=True)
    allowed = min(best.cost, rival)
    if wanted == "auto" and (
        prepared.has_hierarchy or _LISTING_ARC * len(arcs.heads) < _TRIAL_SHARE * (allowed - floor)
    ):
        best = min(best, _sweeps(prepared, trial, allowed, forced=False), key=lambda choice: choice.cost)
    return best


def _one_at_a_time(trial: Trial) -> Choice:
    nodes, arcs, found, _ = trial.probes.mean(axis=0)
    search = nodes * _QUEUE_NODE + arcs * _QUEUE_ARC if trial.arcs.step else search_cost(nodes, arcs)
    dense, sparse = len(trial.request.targets) * _DENSE_CELL, found * _SPARSE_CELL
    return Choice(Search(trial.arcs, trial.is_sparse), len(trial.request.sources) * (search + min(dense, sparse)))


def _bit_parallel(trial: Trial) -> Choice:
    method, request = BitSearch(trial.arcs), trial.request
    nodes, arcs = method.work(_middle_batch(request, LANES), request.limit)
    batch = nodes * _BIT_NODE + arcs * _BIT_ARC + trial.arcs.nodes * 2
    cells = len(request.targets) * _UNPACKED_CELL + trial.probes[:, 0].mean() * _BIT_CELL
    return Choice(method, -(-len(request.sources) // LANES) * batch + len(request.sources) * cells)


def core_cost(sources: int, lanes: int, nodes: int, arcs: int) -> float:
    """Of crossing a core from so many sources, by the cheaper way. The passes are about as many as it is wide."""
    passes = max(_LEAST_PASSES, math.sqrt(nodes * nodes / (arcs + 1)))
    return min(sources * search_cost(nodes, arcs), -(-sources // lanes) * passes * (arcs + 4 * nodes) * _CORE_STEP)


def _sweeps(prepared: Prepared, trial: Trial, allowed: float, *, forced: bool) -> Choice:
    """`allowed` is what the job would cost otherwise."""
    arcs, request, count = trial.arcs, trial.request, len(trial.request.sources)
    dtype, has_negatives = _narrowest_type(prepared, trial), bool(len(arcs.potentials))
    # Rounding around a cycle of length zero could keep a core busy for as many passes as it has nodes.
    must_dissolve = has_negatives and not prepared.weights.whole
    lanes = ROW_BYTES // dtype.itemsize
    whole = prepared.hierarchy(
        arcs,
        lambda *core: min(core_cost(count, lanes, *core), allowed),
        "--method dijkstra or bfs",
        fully=must_dissolve,
    )
    if must_dissolve and whole.core < arcs.nodes:
        if forced:
            raise InputError("--method sweeps could lose digits to this graph's negative weights; use dijkstra")
        return Choice(Search(arcs), math.inf)
    hierarchy, longest = _needed_part(whole, request, float(prepared.weights.greatest))
    method, core = Sweeps.of(hierarchy, dtype, longest), hierarchy.core_rows()
    batches = -(-count // lanes)
    crossing = math.inf if has_negatives else count * search_cost(core.nodes, len(core.heads))
    most_steps = min(allowed, crossing) / batches / _CORE_STEP
    if batches < _FEW_BATCHES and not has_negatives:  # a trial would take a good share of the job
        passing = core_cost(count, lanes, core.nodes, len(core.heads))
    else:
        passing = batches * _CORE_STEP * (method.work(_middle_batch(request, lanes), most_steps) if core.nodes else 0)
    sweeping = batches * (method.nodes * _SWEEP_NODE + len(hierarchy.down.heads) * _SWEEP_ARC)
    cost = min(passing, crossing) + sweeping + count * len(request.targets) * _UNPACKED_CELL
    return Choice(replace(method, searches_core=crossing <= passing), cost)


def _is_restricted(request: Request) -> bool:
    return len(request.sources) + len(request.targets) <= _RESTRICTED_SHARE * request.nodes


def _needed_part(hierarchy: Hierarchy, request: Request, longest: float) -> tuple[Hierarchy, float]:
    """Also the longest step of a path through it, which passes over the nodes that were left out."""
    if not _is_restricted(request):
        return hierarchy, longest
    part = hierarchy.restricted(request.sources, request.targets)
    return part, float(max(part.up.lengths.max(initial=0), part.down.lengths.max(initial=0)))


def _middle_batch(request: Request, lanes: int) -> Array:
    first = len(request.sources) // 2 // lanes * lanes
    return request.sources[first : first + lanes]


def _narrowest_type(prepared: Prepared, trial: Trial) -> np.dtype[Any]:
    if len(trial.arcs.potentials):
        return np.dtype(np.float64)
    if prepared.weights.whole and len(trial.request.sources) > ROW_BYTES // 8:
        # A batch that outgrows its type runs again, so this need only be right for most.
        longest = (2 if _is_restricted(trial.request) else 1.25) * trial.probes[:, 3].max() + prepared.weights.greatest
        for dtype in map(np.dtype, (np.uint16, np.uint32)):
            if longest < infinity(dtype):
                return dtype
    return trial.request.working_type
