"""Orders nodes so that neighbours tend to share a rank when the order is cut into equal stretches.

Label propagation gathers nodes into clusters of bounded weight, which become the nodes of a smaller graph, and so on.
Rank 0 orders the last, small graph by growing one rank's region at a time. Each rank holds only its share of a graph's
edges, and a label for every node. The work is a few passes over the edges at each level, and levels shrink quickly.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import kernel
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, inverse, plain, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.splits import Splits
from mapfold.toolkit.adjacency import count_labels, equal_ranges

_SWEEPS = 4
#: Ranks relabel their nodes in turns of a quarter, or two neighbours would often just swap labels.
_TURNS = 4
_CLUSTERS_PER_RANK = 12
_MOST_EDGES_TO_GATHER = 1 << 20
_FEW_NODES, _EDGES_PER_LABEL = 1 << 18, 2


@dataclass(frozen=True)
class _Level:
    weights: Array  # of all nodes
    edges: Entries  # of this rank's nodes, both ways, in order


def locality_order(arcs: Splits[Entries], size: int, edges: int) -> Array | None:
    """The nodes in their new order, or None if their own order cuts no more edges. Collective.

    It is None too where a label for every node would outweigh a rank's own edges.
    """
    if size > max(_FEW_NODES, edges // (_EDGES_PER_LABEL * world().size)):
        return None
    with statistics.phase("place"):
        arcs, weights = arcs.dealt(), np.zeros(size, np.int64)
        for part in arcs.mine():
            count_labels(part.rows, weights)
        weights = world().allreduce(weights, np.add) + max(1, edges // size)
        level = _level((Entries(part.rows, part.columns).mirrored() for part in arcs.mine()), weights)
        limit, clusterings = weights.sum() / (world().size * _CLUSTERS_PER_RANK), []
        while True:
            clusters = np.unique(_propagate(level, limit), return_inverse=True)[1].astype(np.int32)
            if clusters.max() >= 0.9 * len(level.weights) - 1:
                break
            clusterings.append(clusters)
            merged = Entries(clusters[level.edges.rows], clusters[level.edges.columns], level.edges.stated)
            level = _level([merged], np.bincount(clusters, level.weights))
        if world().total(len(level.edges)) > _MOST_EDGES_TO_GATHER:
            return None
        coarsest = Entries.join(world().gather(level.edges))
        order = world().on_root(lambda: _grow_regions(coarsest, level.weights))
        for clusters in reversed(clusterings):
            order = stable_order(inverse(order)[clusters])
        own, new = (_cut_edges(arcs, weights, candidate) for candidate in (np.arange(len(order)), order))
        return order if new < own else None


def _level(parts: Iterable[Entries], weights: Array) -> _Level:
    """Sends each edge to the rank of its first node, and adds up parallel ones."""
    homes = Shuffle[Entries]()
    for part in parts:
        edges = part.take(part.rows != part.columns).sorted(np.add)
        for home, own in edges.by_label(edges.rows.astype(np.int64) * world().size // len(weights)):
            homes.add(home, 0, own)
    return _Level(weights, Entries.of_stored(homes.finish("place")[world().rank]).sorted(np.add))


def _propagate(level: _Level, limit: float) -> Array:
    labels, scores = np.arange(len(level.weights), dtype=np.int32), np.zeros(len(level.weights))
    nodes, starts = np.unique(level.edges.rows, return_index=True)
    edges = np.append(starts, len(level.edges)), plain(level.edges.columns, np.int32), plain(level.edges.values)
    shuffled = np.random.default_rng(0).permutation(len(nodes))
    for turn in range(_SWEEPS * _TURNS):
        chosen = np.sort(shuffled[turn % _TURNS :: _TURNS])
        before, loads = labels[nodes[chosen]], np.bincount(labels, level.weights, len(labels))
        _relabel(chosen, plain(nodes, np.int32), edges, plain(level.weights, np.float64), labels, loads, limit, scores)
        changed = nodes[chosen][labels[nodes[chosen]] != before]
        for moved, new in world().allgather((changed, labels[changed])):
            labels[moved] = new
    return labels


@kernel
def _relabel(
    chosen: Array,
    nodes: Array,
    edges: tuple[Array, Array, Array],
    weights: Array,
    labels: Array,
    loads: Array,
    limit: float,
    scores: Array,
) -> None:
    """Each chosen node joins the cluster, among those with room, that it is most tied to; of equals, the lightest."""
    starts, neighbours, strengths = edges
    for index in chosen:
        node = nodes[index]
        best = own = labels[node]
        for edge in range(starts[index], starts[index + 1]):
            scores[labels[neighbours[edge]]] += strengths[edge]
        loads[own] -= weights[node]
        for edge in range(starts[index], starts[index + 1]):
            label = labels[neighbours[edge]]
            ties = scores[label] == scores[best] and loads[label] < loads[best]
            if loads[label] + weights[node] <= limit and (scores[label] > scores[best] or ties):
                best = label
        for edge in range(starts[index], starts[index + 1]):
            scores[labels[neighbours[edge]]] = 0
        labels[node] = best
        loads[best] += weights[node]


def _grow_regions(edges: Entries, weights: Array) -> Array:
    """Next comes the node with the largest share of its ties in the region. A new one starts at the last one's edge."""
    starts, totals = (
        np.searchsorted(edges.rows, np.arange(len(weights) + 1)),
        np.bincount(edges.rows, edges.values, len(weights)),
    )
    neighbours, strengths = edges.columns.tolist(), edges.values.tolist()
    taken, order, share, filled = totals == 0, [], weights.sum() / world().size, 0.0
    for seed in np.flatnonzero(~taken).tolist():
        frontier, ties = [(0.0, seed)], dict[int, float]()
        while frontier:
            if taken[node := heapq.heappop(frontier)[1]]:
                continue
            taken[node] = True
            order.append(node)
            if (filled + weights[node]) // share > filled // share:
                frontier, ties = [(0.0, other) for _, other in sorted(frontier)], {}
                heapq.heapify(frontier)
            filled += weights[node]
            for edge in range(starts[node], starts[node + 1]):
                if not taken[other := neighbours[edge]]:
                    ties[other] = ties.get(other, 0) + strengths[edge]
                    heapq.heappush(frontier, (-ties[other] / totals[other], other))
    return np.concatenate([np.array(order, np.int64), np.flatnonzero(totals == 0)])


def _cut_edges(arcs: Splits[Entries], weights: Array, order: Array) -> int:
    homes = np.searchsorted(equal_ranges(weights[order], world().size), inverse(order), "right")
    return world().total(sum(int((homes[part.rows] != homes[part.columns]).sum()) for part in arcs.mine()))
