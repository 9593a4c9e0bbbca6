"""`--largest-component`: a graph, less all nodes outside its largest weak component."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

import mapfold
from mapfold.data.graph import Graph, GraphData
from mapfold.data.matrix import Entries, Matrix, each_way
from mapfold.data.nodes.routing import Routed, homes_by_range
from mapfold.data.nodes.spread import Counting, Names
from mapfold.jit.integer_set import Bits
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note
from mapfold.runtime.nesting import afresh
from mapfold.runtime.settings import in_force, settings


def largest_component(graph: GraphData) -> GraphData:
    """Of equal ones, that with the earliest node. Every rank holds a bit for each node. Collective."""
    nodes, labels = _components(graph)
    kept = Bits(len(graph))
    kept.add(nodes[labels == _commonest(labels, graph.node_names.bounds)])
    kept.words = world().allreduce(kept.words, np.add)
    size, names = int(kept.before[-1]), graph.node_names
    note(f"{graph.name}: its largest component has {size:,} of {len(graph):,} nodes")
    if size == len(graph):
        return graph

    def within(part: Entries) -> Entries:
        part = part.take(kept.holds(part.rows))
        return Entries(kept.places(part.rows), kept.places(part.columns), part.stated)

    arcs = each_way(graph.arcs.entries, within)
    own = names.own.filter(pa.array(kept.holds(np.arange(names.start, names.stop))))
    name = f"the largest component of {graph.name}"
    return replace(graph, node_names=Names(own), arcs=Matrix(name, (size, size), arcs), is_cut=True)


def _components(graph: GraphData) -> tuple[Array, Array]:
    """Some of the nodes on each rank, with their labels. The job is no part of the summary or the checkpoint."""
    numbered = Graph(replace(graph, node_names=Counting(0, len(graph))))
    with afresh(), in_force(replace(settings(), checkpoint=None)):
        found = mapfold.components(numbered)  # by its public name, as it is built on this layer
        parts = list(found._as_table().select([0, 1]).mine())
    nodes, labels = (np.concatenate([np.empty(0, np.int64), *(rows.column(n) for rows in parts)]) for n in (0, 1))
    return nodes, labels


def _commonest(labels: Array, bounds: list[int]) -> int:
    labels, counts = np.unique(labels, return_counts=True)
    labels, counts = Routed(homes_by_range(labels, bounds), labels, counts).arrived
    first = bounds[world().rank]
    sizes = np.bincount(labels - first, counts, minlength=1)
    return int(min(world().allgather((-sizes.max(), first + sizes.argmax())))[1])
