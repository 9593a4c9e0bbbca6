"""`components`: weakly connected components, by union-find within each rank and by hooking between the ranks.

Each rank first joins its own edges into trees, in about two passes over them. Then every node has a label, which is an
earlier node of its component. In a round, each tree offers its least label to its other labels, a label takes the least
offer, and the chains of offers are shortened by pointer jumping (Shiloach and Vishkin). A label that neither hooks nor
is hooked to has only neighbours that did hook to earlier ones, so it hooks next time: the labels halve every two
rounds, however long the paths are. A round sends a label for each node of another rank that a rank's edges reach.
"""

import numpy as np

from mapfold import Result, SharedTable, local
from mapfold.graphs.arrays import Integers
from mapfold.graphs.options import ComponentsOptions
from mapfold.graphs.strong_components import EDGE_BYTES, NODE_BYTES, strong_labels
from mapfold.toolkit import PartitionedGraph, compiled, exact_sum, job, note, rounds


@job(ComponentsOptions, method="hooking")
def components(options: ComponentsOptions) -> Result:
    """Each node with the first node of its component, as `node` and `component` in node order. Collective.

    Weights do not matter, and direction only with `strong`, so the reader does not ask for them otherwise.
    """
    if options.strong:
        graph = PartitionedGraph(
            options, weighted=False, replicated=True, node_bytes=NODE_BYTES, edge_bytes=4, gathered_bytes=EDGE_BYTES
        )
        labels = strong_labels(graph)
    else:
        graph = PartitionedGraph(options, edges="either", weighted=False, node_bytes=16)
        labels = _weak_labels(graph)
    note(f"{exact_sum(np.count_nonzero(labels == graph.nodes)):,} component(s)")
    return graph.result({"component": graph.names(labels)})


def _weak_labels(graph: PartitionedGraph) -> Integers:
    trees = _trees(graph)
    labels = _least_in_tree(trees, graph.visible)[: len(graph.nodes)]
    for number in rounds(graph.size, {"roots": graph.by_node(labels)}):
        seen = graph.pull(labels)
        least = _least_in_tree(trees, seen)
        offers = np.flatnonzero(seen != least)
        if not exact_sum(len(offers)):
            note(f"settled in {number:,} round(s)")
            break
        np.minimum(labels, _hooked(seen[offers], least[offers], graph.size).get_many(labels, graph.size), out=labels)
    return labels


def _trees(graph: PartitionedGraph) -> Integers:
    """For each visible node, the root of its tree. Threads may undo each other's joins, so a last pass makes none."""
    parents = np.arange(len(graph.visible), dtype=np.int32)
    while any(graph.map(lambda part: _join(part.nodes.start, part.offsets, part.neighbours, parents))):
        _flatten(parents)
    return parents


def _hooked(labels: Integers, offers: Integers, size: int) -> SharedTable:
    """A table from each label that got an offer on any rank to the end of its chain of least offers."""
    hooks, keys = SharedTable("min", max(64, size >> 16), size=size, dtype=np.int32), np.unique(labels)
    while exact_sum(len(labels)):
        hooks.update_many(local(labels), local(offers))
        further = hooks.get_many(hooks.get_many(keys), size)
        labels, offers = keys[further < size], further[further < size]
    return hooks


@compiled
def _join(first: int, offsets: Integers, neighbours: Integers, parents: Integers) -> bool:
    """Rem's union-find, in which a parent is always earlier than its child. Returns whether it changed anything."""
    has_changed = False
    for node in range(len(offsets) - 1):
        for edge in range(offsets[node], offsets[node + 1]):
            one, other = np.uint32(first + node), np.uint32(neighbours[np.uint64(edge)])
            above, beside = np.uint32(parents[one]), np.uint32(parents[other])
            while above != beside:
                if above < beside:
                    one, other, above, beside = other, one, beside, above
                parents[one], has_changed = beside, True
                if one == above:
                    break
                one, above = above, np.uint32(parents[above])
    return has_changed


@compiled
def _flatten(parents: Integers) -> None:
    """A parent comes before its child, so it already points to the root."""
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


@compiled
def _least_in_tree(roots: Integers, labels: Integers) -> Integers:
    least = labels.copy()
    for node in range(len(roots)):
        least[roots[node]] = min(least[roots[node]], labels[node])
    for node in range(len(roots)):
        least[node] = least[roots[node]]
    return least
