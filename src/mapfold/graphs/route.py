"""`route`: one shortest path, or one for each of many pairs."""

import math

import numpy as np
import pyarrow as pa

from mapfold.graphs.options import RouteOptions
from mapfold.graphs.paths.arcs import Arcs, arranging_needs
from mapfold.graphs.paths.between import Between, Room
from mapfold.graphs.paths.prepared import Prepared, open_prepared
from mapfold.graphs.trips import Trips, trip_paths
from mapfold.graphs.weights import refuse_overflow
from mapfold.io.name_list import find_node
from mapfold.io.node_pairs import read_pairs
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import note, note_method
from mapfold.toolkit import job


@job(RouteOptions)
def route(options: RouteOptions) -> Result:
    """A shortest path, as each `node` with its `distance` from the source; no rows if there is none. Collective.

    With `pairs`, it is a path for each, after a column `pair` that numbers them from 0.
    """
    prepared = open_prepared(options, _needs)
    graph = prepared.graph
    refuse_overflow(graph, prepared.weights, np.dtype(np.float64))
    if options.pairs is not None:
        return trip_paths(prepared, Trips(*read_pairs(options.pairs, graph, options.encoding)))
    start, goal = find_node(options.source, graph, "FROM"), find_node(options.target, graph, "TO")
    note_method("bfs" if prepared.weights.alike else "dijkstra")
    nodes, distances = prepared.on_root(lambda arcs: _path(prepared, arcs, start, goal), _needs)
    forecast(OutputSize(lambda: (len(nodes), len(nodes))))
    if not len(nodes):
        note(f"no path leads from {options.source} to {options.target}")
    return Result.from_table(pa.Table.from_arrays([graph.node_names.take(nodes), distances], ["node", "distance"]))


def _needs(nodes: float, arcs: float) -> float:
    return arranging_needs(nodes, arcs) + 40 * nodes


def _path(prepared: Prepared, arcs: Arcs, start: int, goal: int) -> tuple[Array, Array]:
    room = prepared.borrow("room for a route", lambda: Room.of(arcs))
    nodes, distances, _ = Between(arcs, prepared.reversed_arcs(arcs)).path(start, goal, math.inf, room)
    prepared.give_back("room for a route", room)
    return nodes, distances
