"""Distances and paths for a list of pairs of nodes, which are trips.

Few or short trips are searched one by one, from both ends. More are worth a hierarchy, which each then climbs. Where
the trips have few distinct ends, their distances are cells of a table. Runs of trips are tasks, whose results are
saved.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import Entries
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.between import Between
from mapfold.graphs.paths.bit_search import LANES
from mapfold.graphs.paths.choice import Trial, choose, search_cost
from mapfold.graphs.paths.prepared import Prepared
from mapfold.graphs.paths.request import Method, Request
from mapfold.results.forecast import OutputSize, forecast, node_table_size
from mapfold.results.pieces import Pieces
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array, stable_order
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify, journal
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.job import note, note_method, plural
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import all_tasks, hold
from mapfold.runtime.threads import thread_count

R = TypeVar("R")

_TRIPS_IN_A_TASK, _MOST_CELLS = 256, 1 << 22
#: One trip in so many is tried, up to so many.
_TRIED_SHARE, _MOST_TRIED = 32, 16
#: In the nanoseconds of `choice.py`: a call, and a node of a search with a heap in a hierarchy.
_CALL, _CLIMBED_NODE = 15_000, 150
#: A cell of a table, with its share of the sweeps; and the searches that cost as much as starting a hierarchy.
_TABLE_CELL, _SEARCHES_FOR_HIERARCHY = 40, 10
#: What a trip would cost at the least, in a hierarchy.
_TABLE_TRIP = 200_000


@dataclass(frozen=True)
class Trips:
    sources: Array
    targets: Array
    limit: float = math.inf

    def __len__(self) -> int:
        return len(self.sources)

    def identity(self) -> dict[str, str]:
        return {"--pairs": fingerprint((len(self), checksum(self.sources, self.targets)))}


def trip_distances(prepared: Prepared, trips: Trips, request: Request, wanted: str) -> Result:
    """`request` has their distinct ends. Collective."""
    graph = prepared.graph
    method = prepared.on_root(lambda arcs: _for_distances(prepared, arcs, trips, request, wanted))
    _start(prepared, trips, method, node_table_size(graph.names, ["target", "distance"], len(trips)))
    if isinstance(method, Between):
        order, bands = np.arange(len(trips)), spans(len(trips), _TRIPS_IN_A_TASK)
    else:
        order, height = stable_order(trips.sources), min(max(_MOST_CELLS // len(request.targets), 1), LANES)
        starts = np.searchsorted(trips.sources[order], request.sources[::height]).tolist()
        bands = [slice(*ends) for ends in pairwise([*starts, len(trips)])]

    def lengths(band: slice) -> Array:
        sources, targets = trips.sources[order[band]], trips.targets[order[band]]
        if not isinstance(method, Between):
            return _cells(method, request, sources, targets)
        paths = (method.path(*ends, trips.limit, method.room)[1] for ends in _ends(sources, targets))
        return np.array([distances[-1] if len(distances) else np.inf for distances in paths])

    distances = np.empty(len(trips), request.dtype)
    distances[order] = np.concatenate([np.empty(0), *all_tasks("search", Splits.of(bands), _saved(lengths))])
    _note_missing(int(np.isinf(distances).sum()))
    ends = {"source": graph.names.take(trips.sources), "target": graph.names.take(trips.targets)}
    return Result.from_table({**ends, "distance": distances})


def trip_paths(prepared: Prepared, trips: Trips) -> Result:
    """Collective."""
    names = prepared.graph.names
    method = prepared.on_root(lambda arcs: _or_climbing(prepared, trips, *_meeting(prepared, arcs, trips)))
    _start(prepared, trips, method, OutputSize())

    def paths(band: slice) -> tuple[Array, Array, Array]:
        found = [method.path(*ends, math.inf, method.room) for ends in _ends(trips.sources[band], trips.targets[band])]
        nodes, distances, _ = zip(*found, strict=True)
        return np.array(list(map(len, nodes))), np.concatenate(nodes), np.concatenate(distances)

    def table(first: int, counts: Array, nodes: Array, distances: Array) -> pa.Table:
        pairs = np.repeat(np.arange(first, first + len(counts)), counts)
        return pa.table({"pair": pairs, "node": names.take(nodes), "distance": distances})

    height = min(max(_MOST_CELLS // len(names), 16), _TRIPS_IN_A_TASK)
    held = hold("search", Splits.of(spans(len(trips), height)), _saved(paths))
    _note_missing(sum(all_tasks("search", held, lambda _, found: int((found[0] == 0).sum()))))
    schema = table(0, np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0)).schema
    return Result(schema, Pieces.of(Splits(held.owners, lambda index: table(index * height, *held.load(index)))))


def _ends(sources: Array, targets: Array) -> "zip[tuple[int, int]]":
    return zip(sources.tolist(), targets.tolist(), strict=True)


def _start(prepared: Prepared, trips: Trips, method: Method | Between, size: OutputSize) -> None:
    note_method(method.name)
    require(f"searches on {thread_count()} thread(s)", each=thread_count() * (method.working_bytes + 8 * _MOST_CELLS))
    forecast(size)
    way = f"{method.name}, {'by trip' if isinstance(method, Between) else 'by source'}"
    identify(lambda: {**prepared.graph.identity(), **trips.identity(), "--method": way})
    identify(prepared.depth())


def _saved(work: Callable[[slice], R]) -> Callable[[int, slice], R]:
    """Collective."""
    results = SavedResults[R](journal("trips"))

    def run(index: int, band: slice) -> R:
        (found,) = results.through(index, lambda: [work(band)])
        return found

    return run


def _note_missing(count: int) -> None:
    if count:
        note(f"no path was found for {plural(count, 'pair')}")


def _cells(method: Method, request: Request, sources: Array, targets: Array) -> Array:
    distinct, rows = np.unique(sources, return_inverse=True)
    cells = method.rows(distinct, request, np.empty((len(distinct), len(request.targets)), request.dtype))
    assert not isinstance(cells, Entries)
    return cells[rows, request.columns[targets]]


def _for_distances(prepared: Prepared, arcs: Arcs, trips: Trips, request: Request, wanted: str) -> Method | Between:
    if not len(trips):
        return Between(arcs, arcs)
    table = _TABLE_CELL * len(request.sources) * len(request.targets)
    if wanted == "sweeps" or table < _CALL * len(trips):
        return choose(prepared, Trial.of(arcs, request), wanted).method
    plain, searching = _meeting(prepared, arcs, trips)
    cost = searching + _CALL * len(trips)
    if table < min(cost, _TABLE_TRIP * len(trips)):
        chosen = choose(prepared, Trial.of(arcs, request), wanted, cost)
        return chosen.method if chosen.cost < cost else plain
    return _or_climbing(prepared, trips, plain, searching) if wanted == "auto" else plain


def _meeting(prepared: Prepared, arcs: Arcs, trips: Trips) -> tuple[Between, float]:
    """Searches from both ends, and their cost."""
    plain = Between(arcs, prepared.reversed_arcs(arcs))
    return plain, _tried(plain, trips) * _node_cost(arcs)


def _or_climbing(prepared: Prepared, trips: Trips, plain: Between, cost: float) -> Between:
    """Climbs through a hierarchy, if those cost less."""
    arcs = plain.arcs
    is_cheap = cost < _SEARCHES_FOR_HIERARCHY * search_cost(arcs.nodes, len(arcs.heads))
    if len(arcs.potentials) or (is_cheap and not prepared.has_hierarchy):
        return plain
    hierarchy = prepared.hierarchy(
        arcs, lambda *core: min(cost, 2 * len(trips) * search_cost(*core)), remedy="fewer pairs at a time"
    )
    climbing = replace(plain, hierarchy=hierarchy)
    return climbing if _tried(climbing, trips) * _CLIMBED_NODE < cost else plain


def _node_cost(arcs: Arcs) -> float:
    return search_cost(1, len(arcs.heads) / arcs.nodes)


def _tried(method: Between, trips: Trips) -> float:
    """An estimate of the nodes that all the trips would search."""
    if not (count := min(-(-len(trips) // _TRIED_SHARE), _MOST_TRIED)):
        return 0
    picked = np.random.default_rng(0).choice(len(trips), count, replace=False)
    ends = _ends(trips.sources[picked], trips.targets[picked])
    return sum(method.path(*own, trips.limit, method.room)[2] for own in ends) * len(trips) / count
