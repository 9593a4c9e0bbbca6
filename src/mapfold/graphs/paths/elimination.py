"""Takes nodes out of a graph by least degree, and joins each one's neighbours by shortcuts that keep their distances.

It is Gaussian elimination over (min, +). A node of degree d costs d^2 / 2 steps. Roads, grids, rings and trees
dissolve completely, with a few shortcuts a node; in a well-connected graph a core remains.
"""

from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.arcs import Arcs, search_needs
from mapfold.jit.compiler import helper, lean_kernel
from mapfold.runtime.arrays import Array, Index
from mapfold.runtime.memory.reservations import fits, require

_NONE = -1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
#: A sweep passes over an edge of the core about this often, and over any other once.
_CORE_PASSES = 5
#: A graph whose remaining edges outgrow its original ones by this much is not going to dissolve.
_MOST_GROWTH = 2.5
_MOST_EDGES_PER_ARC = 16
#: For each edge that there is room for, with the lists that are made of it.
_BYTES_PER_EDGE = 120


class Eliminated(NamedTuple):
    order: Array  # the nodes that were taken out
    tails: Array  # the arcs, with the shortcuts
    heads: Array
    lengths: Array


class _Web(NamedTuple):
    """An edge is the halves h and h ^ 1, one for each direction. A length is infinite where there is no arc."""

    heads: Array
    lengths: Array
    next_half: Array  # from the same node
    first_half: Array
    degrees: Array  # among the nodes that remain; _NONE once a node is taken out
    slots: Array  # a hash table of the halves that lead to a higher node
    used: Array  # the number of halves


def eliminate(arcs: Arcs, most_steps: float) -> Eliminated:
    """All nodes if that can be done in so many steps, and otherwise as many as makes sweeps cheapest."""
    nodes, count, edges = arcs.nodes, arcs.nodes, 5 * len(arcs.heads) // 4 + 16
    while True:
        later, remedy = search_needs(nodes, len(arcs.heads)), "--method dijkstra or bfs"
        require("the shortcuts for sweeps", shared=_BYTES_PER_EDGE * edges, later=later, remedy=remedy)
        web = _Web(
            np.empty(2 * edges, np.int32),
            np.empty(2 * edges),
            np.empty(2 * edges, np.int64),
            np.full(nodes, _NONE),
            np.zeros(nodes, np.int32),
            np.full(2 << edges.bit_length(), _NONE),
            np.zeros(1, np.int64),
        )
        order, around = np.empty(nodes, np.uint32), np.empty(nodes, np.int64)
        rings = np.tile(np.arange(2 * nodes), (2, 1))
        done, best, is_full = _eliminate(arcs, web, rings[0], rings[1], around, order[:count], float(most_steps))
        if is_full and edges < _MOST_EDGES_PER_ARC * len(arcs.heads) and fits(shared=2 * _BYTES_PER_EDGE * edges):
            edges *= 2
        elif done in (count, best):
            break
        else:
            count = best
    halves = np.flatnonzero(web.lengths[: web.used[0]] < np.inf)
    return Eliminated(order[:done], web.heads[halves ^ 1], web.heads[halves], web.lengths[halves])


@lean_kernel
def _eliminate(
    arcs: Arcs, web: _Web, after: Array, before: Array, around: Array, order: Array, most_steps: float
) -> tuple[int, int, bool]:
    """Returns how many nodes it took out, how many would have been best, and whether it ran out of room.

    The nodes of degree d wait in a ring that starts at place n + d of `after` and `before`. A node whose degree changes
    goes to the back, so that neighbours are not taken one after the other, which would make long chains.
    """
    nodes = len(around)
    for tail in range(nodes):
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
            web.lengths[_half(web, tail, np.int64(arcs.heads[arc]))] = arcs.lengths[arc]
    for node in range(nodes):
        _queue(after, before, node, nodes + web.degrees[node])
    original = web.used[0] // 2
    degree, steps, retired, best, least_cost = 0, 0, 0, 0, _CORE_PASSES * original
    for done in range(len(order)):
        while after[nodes + degree] == nodes + degree:
            degree += 1
        node, pairs = after[nodes + degree], degree * (degree - 1) // 2
        steps += pairs
        if degree > 3 and (steps > most_steps or web.used[0] // 2 - retired > _MOST_GROWTH * original):
            return done, best, False
        if web.used[0] + 2 * pairs > len(web.heads):
            return done, best, True
        after[before[node]], before[after[node]] = after[node], before[node]
        order[done], web.degrees[node] = node, _NONE
        count, half = 0, web.first_half[node]
        while half != _NONE:
            around[count] = half
            count += web.degrees[web.heads[half]] != _NONE
            half = web.next_half[half]
        _join(web, around[:count])
        for half in around[:count]:
            neighbour = web.heads[half]
            web.degrees[neighbour] -= 1
            _queue(after, before, neighbour, nodes + web.degrees[neighbour])
            degree = min(degree, web.degrees[neighbour])
        retired += count
        cost = retired + _CORE_PASSES * (web.used[0] // 2 - retired)
        if cost <= least_cost:
            best, least_cost = done + 1, cost
    return len(order), best, False


@helper
def _join(web: _Web, around: Array) -> None:
    """Shortcuts between the far ends of these halves, which all leave one node."""
    lengths = web.lengths
    for place in range(len(around)):
        first = around[place]
        for second in around[:place]:
            forth, back = lengths[first ^ 1] + lengths[second], lengths[second ^ 1] + lengths[first]
            if min(forth, back) < np.inf:
                half = _half(web, np.int64(web.heads[first]), np.int64(web.heads[second]))
                lengths[half], lengths[half ^ 1] = min(lengths[half], forth), min(lengths[half ^ 1], back)


@lean_kernel
def _half(web: _Web, tail: Index, head: Index) -> int:
    """The half from tail to head. A new one has no length yet."""
    low, high, mask = min(tail, head), max(tail, head), len(web.slots) - 1
    slot = np.int64(np.uint64(low << 32 | high) * _GOLDEN >> np.uint64(30)) & mask
    half = web.slots[slot]
    while half != _NONE and (web.heads[half] != high or web.heads[half ^ 1] != low):
        slot = (slot + 1) & mask
        half = web.slots[slot]
    if half == _NONE:
        half = web.slots[slot] = web.used[0]
        web.used[0] += 2
        for own, start, end in ((half, low, high), (half + 1, high, low)):
            web.heads[own], web.lengths[own], web.next_half[own] = end, np.inf, web.first_half[start]
            web.first_half[start] = own
            web.degrees[start] += 1
    return int(half ^ (tail > head))


@helper
def _queue(after: Array, before: Array, node: int, ring: int) -> None:
    after[before[node]], before[after[node]] = after[node], before[node]
    after[node], before[node] = ring, before[ring]
    after[before[ring]] = node
    before[ring] = node
