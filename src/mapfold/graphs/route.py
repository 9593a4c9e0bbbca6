"""`route`: one shortest path, by a search that stops at its goal."""

import numpy as np

from mapfold.data.read_options import ReadOptions
from mapfold.graphs.options import RouteOptions
from mapfold.graphs.paths.arcs import Arcs, arranging_needs, prepare_on_root
from mapfold.graphs.paths.search import Search
from mapfold.graphs.weights import refuse_overflow, survey_weights
from mapfold.io.name_list import read_nodes
from mapfold.io.read_graph import open_graph
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import note, note_method
from mapfold.toolkit import job


@job(RouteOptions)
def route(options: RouteOptions) -> Result:
    """A shortest path, as each `node` with its `distance` from the source; no rows if there is none. Collective."""
    graph = open_graph(options.graph, ReadOptions.of(options), arranging_needs).for_paths()
    start = int(read_nodes([options.source], graph, None, "FROM")[0])
    goal = int(read_nodes([options.target], graph, None, "TO")[0])
    refuse_overflow(graph, weights := survey_weights(graph), np.dtype(np.float64))
    note_method("bfs" if weights.alike else "dijkstra")
    nodes, distances = prepare_on_root(graph, lambda arcs: _path(arcs, start, goal), arranging_needs)
    forecast(OutputSize(lambda: (len(nodes), len(nodes))))
    if not len(nodes):
        note(f"no path leads from {options.source} to {options.target}")
    return Result.from_table({"node": graph.names.take(nodes), "distance": distances})


def _path(arcs: Arcs, start: int, goal: int) -> tuple[Array, Array]:
    distances = (search := Search(arcs)).all_distances(start, goal)
    backwards = [goal] if distances[goal] < np.inf else []
    while backwards and backwards[-1] != start:
        backwards.append(int(search.space.parents[backwards[-1]]))
    nodes = np.array(backwards[::-1], np.int64)
    return nodes, distances[nodes]
