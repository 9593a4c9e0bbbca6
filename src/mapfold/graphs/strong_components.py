"""Strong components: sweeps on all ranks find most of the largest one, and rank 0 searches what is left.

The nodes that a hub reaches, and that reach it, are in its component (Fleischer, Hendrickson and Pinar). A few sweeps
find them in a small world, and each sends a byte for every node. However far the sweeps get, the edges among those
can then be replaced by one ring. Rank 0 gathers the other edges, and runs Tarjan's search in Pearce's form.
"""

from collections.abc import Callable

import numpy as np

from mapfold.graphs.arrays import Flags, Integers, first_nodes, offsets_of
from mapfold.toolkit import (
    Adjacency,
    PartitionedGraph,
    allgather,
    allreduce,
    compiled,
    exchange,
    lean,
    note_method,
    prefetch,
    require_memory,
    rounds,
)

_MOST_SWEEPS, _FEW_NODES = 24, 1 / 256
#: Held for a node, mostly by the search; and for each edge that it gathers.
NODE_BYTES, EDGE_BYTES = 64, 8


def strong_labels(graph: PartitionedGraph) -> Integers:
    """For each own node of a replicated graph, the first node of its strong component. Collective."""
    note_method("sweeps and Tarjan's search")
    hub, expanded = _hub(graph), np.zeros(len(graph.nodes), bool)
    reached, joined = graph.visible == hub, graph.visible == hub

    def forward(part: Adjacency) -> None:
        _reach(part.offsets, part.neighbours, reached[graph.own][part.nodes], expanded[part.nodes], reached)

    def backward(part: Adjacency) -> None:
        _join(part.offsets, part.neighbours, reached[graph.own][part.nodes], joined[graph.own][part.nodes], joined)

    for number in rounds(2, {"reached": reached, "joined": joined}):
        if number == 0:
            _sweep(graph, forward, reached)
        else:
            _sweep(graph, backward, joined)
    return _search_on_root(graph, joined)


def _hub(graph: PartitionedGraph) -> int:
    degrees = np.append(graph.degrees(), -1)
    return int(min(allgather((-degrees.max(), graph.own.start + degrees.argmax())))[1])


def _sweep(graph: PartitionedGraph, work: Callable[[Adjacency], None], found: Flags) -> None:
    """Until the found nodes grow by few, and by fewer than before."""
    count, growth = 1, 0
    for _ in range(_MOST_SWEEPS):
        graph.map(work)
        found[:] = allreduce(found, np.logical_or)
        before, growth = growth, int(np.count_nonzero(found)) - count
        count += growth
        if growth <= min(before, _FEW_NODES * graph.size):
            break


def _search_on_root(graph: PartitionedGraph, joined: Flags) -> Integers:
    members, following = np.flatnonzero(joined), np.full(graph.size, -1, np.int32)
    following[members] = np.roll(members, -1)
    rest = graph.map(lambda part: _with_ring(part.offsets, part.neighbours, following[graph.own][part.nodes], joined))
    edges = allreduce(sum(len(neighbours) for _, neighbours in rest), lambda one, other: one + other)
    require_memory(f"the search of {edges:,} edges on rank 0", each=EDGE_BYTES * edges)
    labels = {}
    if gathered := exchange({0: (graph.own, rest)}):
        degrees, neighbours = zip(*(part for _, parts in gathered.values() for part in parts), strict=True)
        numbers = search(offsets_of(degrees), np.concatenate(neighbours))
        firsts = first_nodes(numbers)
        labels = {rank: firsts.take(numbers[own]) for rank, (own, _) in gathered.items()}
    return exchange(labels)[0]


@lean
def _reach(offsets: Integers, neighbours: Integers, own: Flags, expanded: Flags, reached: Flags) -> None:
    for node in range(len(own)):
        if own[node] and not expanded[node]:
            expanded[node] = True
            for edge in range(offsets[node], offsets[node + 1]):
                reached[np.uint32(neighbours[np.uint64(edge)])] = True


@lean
def _join(offsets: Integers, neighbours: Integers, is_reached: Flags, own: Flags, joined: Flags) -> None:
    for node in range(len(own)):
        if is_reached[node] and not own[node]:
            for edge in range(offsets[node], offsets[node + 1]):
                if joined[np.uint32(neighbours[np.uint64(edge)])]:
                    own[node] = True
                    break


@compiled
def _with_ring(
    offsets: Integers, neighbours: Integers, following: Integers, joined: Flags
) -> tuple[Integers, Integers]:
    """The degrees and the edges, where a joined node leads to no other joined one but the following."""
    degrees, kept = np.empty(len(following), np.int32), np.empty(len(neighbours) + len(following) + 1, np.int32)
    count = 0
    for node in range(len(following)):
        start, is_joined = count, following[node] >= 0
        kept[np.uint64(count)] = following[node]
        count += is_joined
        for edge in range(offsets[node], offsets[node + 1]):
            kept[np.uint64(count)] = other = neighbours[np.uint64(edge)]
            count += not (is_joined & joined[np.uint32(other)])
        degrees[node] = count - start
    return degrees, kept[:count]


@compiled
def search(offsets: Integers, neighbours: Integers) -> Integers:
    """Each node's component. They are numbered as the search finishes them, so edges lead to lower numbers.

    A node's mark is 0, then the earliest visit that it is known to reach, and at last a number above all visits.
    """
    size = len(offsets) - 1
    marks, waiting = np.zeros(size, np.uint32), np.empty(size, np.uint32)
    path, visits, edges = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size, np.int64)
    visited, finished, waiters = 0, size + 1, 0
    for start in range(size):
        if marks[start]:
            continue
        node, depth, edge = np.uint32(start), 0, offsets[start]
        visited += 1
        marks[node] = visits[0] = low = np.uint32(visited)
        while depth >= 0:
            stop = offsets[node + np.uint32(1)]
            while edge < stop and marks[np.uint32(neighbours[np.uint64(edge)])]:
                low = min(low, marks[np.uint32(neighbours[np.uint64(edge)])])
                edge += 1
            marks[node] = low
            if edge < stop:
                path[depth], edges[depth] = node, edge
                node, depth, visited = np.uint32(neighbours[np.uint64(edge)]), depth + 1, visited + 1
                marks[node] = visits[depth] = low = np.uint32(visited)
                edge = offsets[node]
                for later in range(edge, min(offsets[node + np.uint32(1)], edge + 4)):
                    prefetch(offsets, neighbours[np.uint64(later)])
                continue
            waiting[waiters], waiters = node, waiters + 1
            if low == visits[depth]:
                while waiters and marks[waiting[waiters - 1]] >= low:
                    marks[waiting[waiters - 1]], waiters = finished, waiters - 1
                finished += 1
            depth -= 1
            if depth >= 0:
                node, edge = path[depth], edges[depth]
                low = np.uint32(marks[node])
    for place in range(size):
        marks[place] -= size + 1
    return marks
