"""`route`: one shortest path, by a search that stops at its goal."""

from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.name_list import read_nodes
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_options import read_options, separate
from mapfold.formats.result import Result
from mapfold.graphs.paths.arcs import Arcs, arranging_needs, prepare_on_root
from mapfold.graphs.paths.search import Search
from mapfold.graphs.weights import refuse_overflow, survey_weights
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import Job, note, note_method


def route(graph: Any, source: Any, target: Any, **options: Any) -> Result:
    """The nodes of a shortest path, each with its distance from `source`; no rows if there is no path. Collective.

    Keywords are those of `read_graph`.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("route", locals()):
        network = open_graph(graph, read_options(reading), arranging_needs).for_paths()
        start, goal = (int(read_nodes([n], network, None, end)[0]) for n, end in ((source, "FROM"), (target, "TO")))
        refuse_overflow(network, weights := survey_weights(network), np.dtype(np.float64))
        note_method("bfs" if weights.alike else "dijkstra")
        nodes, distances = prepare_on_root(network, lambda arcs: _path(arcs, start, goal), arranging_needs)
        forecast(OutputSize(lambda: (len(nodes), len(nodes))))
        if not len(nodes):
            note(f"no path leads from {source} to {target}")
        return Result.of_table(job, pa.table({"node": network.names.take(nodes), "distance": distances}))


def _path(arcs: Arcs, start: int, goal: int) -> tuple[Array, Array]:
    distances = (search := Search(arcs)).all_distances(start, goal)
    backwards = [goal] if distances[goal] < np.inf else []
    while backwards and backwards[-1] != start:
        backwards.append(int(search.space.parents[backwards[-1]]))
    nodes = np.array(backwards[::-1], np.int64)
    return nodes, distances[nodes]
