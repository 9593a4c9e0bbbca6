"""`communities`, by the Leiden method (Traag, Waltman and van Eck), for modularity.

At each level, nodes move between communities; each community is refined into connected groups; and the groups become
the nodes of the next level, where they start in their communities. When no group forms, the nodes are the communities.
A further iteration starts from those, on the input again. The work is some tens of steps for each edge.
"""

from typing import Any

import numpy as np

from mapfold import Result
from mapfold.graphs.arrays import Integers, first_nodes
from mapfold.graphs.communities.levels import Level
from mapfold.graphs.communities.moves import moved, refined
from mapfold.graphs.options import CommunitiesOptions
from mapfold.toolkit import PartitionedGraph, compiled, job, note, random_bits, rounds


@job(CommunitiesOptions, method="Leiden")
def communities(options: CommunitiesOptions) -> Result:
    """Each `node` with the first node of its `community`, in node order. Collective.

    Each community is connected. The summary, and `.stats["notes"]`, give the modularity.
    """
    graph = PartitionedGraph(options, edges="both", replicated=True, repeats=False, node_bytes=56, edge_bytes=32)
    base, level = Level.of(graph), None
    groups = graph.nodes.copy()  # by own node, the node of the level that it is in
    place: dict[str, Any] = {"iteration": 1, "labels": graph.visible}
    for number in rounds(options.iterations * graph.size, {"groups": graph.by_node(groups), "place": place}):
        if level is None:  # at the start, or on resuming
            level = base if len(place["labels"]) == graph.size else base.merged(graph.pull(groups))
        seed = int(random_bits((options.seed or 0) % 2**63, number)) // 2
        labels = moved(level, place["labels"], options.resolution, seed)
        merged, place["labels"] = _numbered(refined(level, labels, options.resolution, seed), labels)
        if len(place["labels"]) < len(level):
            level, groups[:] = level.merged(merged), merged.take(groups)
        elif place["iteration"] < options.iterations:
            place.update(iteration=place["iteration"] + 1, labels=graph.pull(groups))
            level, groups[:] = base, graph.nodes
        else:
            break
    assert level is not None
    note(f"{len(level):,} communities, of modularity {_modularity(level, options.resolution):.6f}")
    firsts = first_nodes(graph.pull(groups))
    return graph.result({"community": graph.names(firsts.take(groups))})


def _modularity(level: Level, resolution: float) -> float:
    """With each node as a community. Collective."""
    if not (total := level.total):
        return 0.0
    return float(1 - level.weight_between_nodes() / total - resolution * np.square(level.volumes / total).sum())


@compiled
def _numbered(groups: Integers, labels: Integers) -> tuple[Integers, Integers]:
    """Each node's group by a new number, and each group's community by that of its first group.

    A group is named by one of its nodes. Those of a community get neighbouring numbers, and so share cache lines.
    """
    size = len(groups)
    starts, numbers = np.zeros(size + 1, np.int32), np.empty(size, np.int32)
    for node in range(size):
        starts[labels[node] + 1] += groups[node] == node
    for label in range(size):
        starts[label + 1] += starts[label]
    ends, communities = starts.copy(), np.empty(starts[size], np.int32)
    for node in range(size):
        if groups[node] == node:
            label = labels[node]
            numbers[node], communities[ends[label]] = ends[label], starts[label]
            ends[label] += 1
    for node in range(size):
        numbers[node] = numbers[groups[node]]
    return numbers, communities
