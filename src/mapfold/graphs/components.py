"""`components`: weakly connected components, by hooking trees together with the min accumulator.

Every node knows the first node of its tree, its root. In a round, each edge between two trees offers the later root
the earlier one, and a root takes the least offer; then the trees are flattened. A tree that neither hooks nor is hooked
to has only neighbours that did hook to earlier roots, so it hooks next time: the trees halve every two rounds, however
long the paths are. Edges within a tree are dropped, and a rank sends one offer for each root.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mapfold.formats.forecast import forecast
from mapfold.formats.graph import Graph
from mapfold.formats.matrix import Entries
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_options import read_options, separate
from mapfold.formats.result import Result
from mapfold.graphs.node_table import node_table, node_table_size
from mapfold.mapreduce.batch import Stream
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.job import Job, note, note_method, plural
from mapfold.runtime.kernels import kernel, lean_kernel
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import State, resumable
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import rounds
from mapfold.runtime.threads import releases_gil
from mapfold.tables.launch import launch
from mapfold.tables.table import SharedTable

_NODE_BYTES, _ARC_BYTES = 32, 16


def components(graph: Any, **options: Any) -> Result:
    """Each node with the first node of its weak component, in node order. Collective.

    Direction and weights do not matter, so the reader does not ask for them. Keywords are those of `read_graph`.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("components", locals()):
        network = open_graph(graph, read_options(reading), _needs, connections_only=True)
        note_method("hooking")
        with resumable("components", network.identity):
            roots = _roots(network)
        note(plural(int((roots == np.arange(len(roots))).sum()), "component"))
        return node_table(job, network, {"component": network.names.take(roots)})


def _needs(nodes: float, arcs: float) -> float:
    return _NODE_BYTES * nodes + _ARC_BYTES * arcs / 2 / world().size  # edges are not mirrored


def _roots(graph: Graph) -> Array:
    splits = graph.arcs.entries
    require(
        f"the edges of {graph.name}", divided=_ARC_BYTES * sum(graph.arcs.survey(len)), each=_NODE_BYTES * len(graph)
    )
    forecast(node_table_size(graph, ["component"]))
    edges = SharedTable("replace", max(len(splits), 1), releases_gil(lambda partition: partition))
    offers = SharedTable("min", size=len(graph), dtype=np.int32)
    roots = np.arange(len(graph), dtype=np.int32)

    def numbered(index: int) -> Stream:
        part = splits.load(index)
        return Stream(records=[(index, Entries(part.rows, part.columns))])

    @releases_gil
    def hook(partition: int, edges: SharedTable, offers: SharedTable) -> int:
        own = edges.get(partition, Entries.join([]))
        later, earlier = np.empty((2, len(own)), np.int32)
        apart = _between_trees(read_only(own.rows), read_only(own.columns), roots, later, earlier)
        later, earlier = later[:apart].copy(), earlier[:apart].copy()
        offers.update_many(later, earlier)
        edges.put(partition, Entries(later, earlier))
        return apart

    def load(saved: Mapping[str, Any]) -> None:
        roots[:] = saved["roots"]

    edges.update_from(Pairs(Splits(splits.owners, numbered)))
    state = State("roots", lambda: [("roots", roots)] * (world().rank == 0), load)
    for number in rounds("rounds", 2 * len(graph).bit_length() + 2, state):
        if not sum(launch(hook, edges, offers)):
            note(f"settled in {plural(number, 'round')}")
            break
        for hooked, earlier in launch(releases_gil(lambda partition, table: table.arrays(partition)), offers):
            roots[hooked] = earlier
        offers.clear()
        _flatten(roots)
    return roots


@lean_kernel
def _between_trees(sources: Array, targets: Array, roots: Array, later: Array, earlier: Array) -> int:
    """The roots of each edge that joins two trees. Returns their count."""
    count = 0
    for edge in range(len(sources)):
        one, other = roots[np.uint32(sources[edge])], roots[np.uint32(targets[edge])]
        later[count], earlier[count] = max(one, other), min(one, other)
        count += one != other
    return count


@kernel
def _flatten(parents: Array) -> None:
    """A parent comes before its child, so it already points to the root."""
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
