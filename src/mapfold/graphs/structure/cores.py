"""Core numbers, by peeling (Batagelj and Zaversnik), a level at a time.

At level k, the nodes that have at most k neighbours left are removed, which may bring others down to k. Their order
does not matter, so a rank follows its own edges as far as they lead, and then tells the others what their nodes lost.
The work is a step for each edge. A level takes a round for each time that a chain of removals crosses between ranks.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mapfold import world
from mapfold.graphs.arrays import Integers
from mapfold.toolkit import PartitionedGraph, allgather, allreduce, exact_sum, exchange, lean, prefetch

#: The degree that another rank's node starts a round with, so that it shows what the node has lost.
_FOREIGN = 2**31 - 1
_AHEAD = 4


class _Peeling(NamedTuple):
    first: int
    offsets: Integers
    neighbours: Integers
    degrees: Integers  # of all nodes
    cores: Integers
    remaining: Integers  # own nodes, and some that have gone
    queue: Integers
    touched: Integers  # other ranks' nodes


def core_numbers(graph: PartitionedGraph, degrees: Integers) -> Integers:
    """By own node, of a replicated simple graph. Collective."""
    edges, left = graph.joined(), np.full(graph.size, _FOREIGN, np.int32)
    left[graph.own] = degrees
    lists = graph.nodes.copy(), np.empty(len(degrees) + 1, np.int32), np.empty(graph.size + 1, np.int32)
    peeling = _Peeling(graph.own.start, edges.offsets, edges.neighbours, left, np.empty(len(degrees), np.int32), *lists)
    if world().size == 1:
        _peel_alone(peeling)
    else:
        _peel_together(peeling, [*allgather(graph.own.start), graph.size])
    return peeling.cores


def _peel_together(peeling: _Peeling, bounds: list[int]) -> None:
    count, lowest, queued = _lowest(peeling, len(peeling.remaining), -1)
    while (level := allreduce(lowest, min)) < _FOREIGN:
        touched = _remove(peeling, queued if lowest == level else 0, level)
        while exact_sum([touched]):
            nodes = np.sort(peeling.touched[:touched])
            losses, peeling.degrees[nodes] = _FOREIGN - peeling.degrees[nodes], _FOREIGN
            runs = enumerate(pairwise(np.searchsorted(nodes, bounds)))
            queued = 0
            for own in exchange({rank: (nodes[a:b], losses[a:b]) for rank, (a, b) in runs if a < b}).values():
                queued = _lose(peeling, *own, queued, level)
            touched = _remove(peeling, queued, level)
        count, lowest, queued = _lowest(peeling, count, level)


@lean
def _peel_alone(peeling: _Peeling) -> None:
    count, level, queued = _lowest(peeling, len(peeling.remaining), np.int64(-1))
    while count:
        _remove(peeling, queued, level)
        count, level, queued = _lowest(peeling, count, level)


@lean
def _lowest(peeling: _Peeling, count: int, level: Any) -> tuple[int, int, int]:
    """After a level: how many nodes remain, their lowest degree, and how many have that, which it queues."""
    remaining, kept, lowest, queued = peeling.remaining, 0, _FOREIGN, 0
    for place in range(count):
        remaining[np.uint64(kept)] = node = remaining[place]
        degree = peeling.degrees[np.uint32(node)]
        kept += degree > level
        if np.uint64(degree - level - 1) < np.uint64(lowest - level - 1):  # level < degree < lowest, in one test
            lowest, queued = degree, 0
        peeling.queue[np.uint64(queued)] = node
        queued += degree == lowest
    return kept, lowest, queued


@lean
def _remove(peeling: _Peeling, queued: int, level: int) -> int:
    """The queued nodes, and all that then fall to the level. Returns how many nodes of other ranks it touched."""
    first, offsets, neighbours, degrees, cores, _, queue, foreign = peeling
    done = touched = 0
    while done < queued:
        prefetch(offsets, queue[np.uint64(min(done + 2 * _AHEAD, queued - 1))] - first)
        later = offsets[np.uint32(queue[np.uint64(min(done + _AHEAD, queued - 1))] - first)]
        prefetch(neighbours, later)
        prefetch(neighbours, later + 16)
        row, done = np.uint32(queue[np.uint64(done)] - first), done + 1
        cores[row] = level
        for edge in range(offsets[row], offsets[row + np.uint32(1)]):
            other = np.uint32(neighbours[np.uint64(edge)])
            degree = degrees[other]
            degrees[other] = degree - 1
            if degree == level + 1:
                queue[np.uint64(queued)], queued = other, queued + 1
            elif degree == _FOREIGN:
                foreign[np.uint64(touched)], touched = other, touched + 1
    return touched


@lean
def _lose(peeling: _Peeling, nodes: Integers, losses: Integers, queued: int, level: int) -> int:
    for place in range(len(nodes)):
        degree = peeling.degrees[nodes[place]]
        peeling.degrees[nodes[place]] = degree - losses[place]
        peeling.queue[queued] = nodes[place]
        queued += (degree > level) & (degree - losses[place] <= level)
    return queued
