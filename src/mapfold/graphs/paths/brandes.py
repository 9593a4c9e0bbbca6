"""Brandes' algorithm: what each source's shortest paths add to the betweenness of nodes and arcs.

A search lists the arcs that lie on shortest paths, in order. One pass along that list counts the paths to each node,
and one pass back shares each path out among what it crosses. The work is that of a search for each source.
Where sweeps find the distances faster than a search would, the list is put in order afterwards.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.request import DEPENDENCY, DEPENDENCY_SQUARES, count_distance
from mapfold.graphs.paths.search import NO_GOAL, search
from mapfold.graphs.paths.sweeps import Sweeps
from mapfold.graphs.paths.wavefront import Space
from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import PerThread

UNSEEN = 2**32 - 1
#: A node's row holds its number of paths, and the sum over the nodes behind it of one over theirs.
PATHS, BEHIND = range(2)
#: Beyond this, one over a count could lose digits.
MOST_PLAIN_PATHS = 1e290
NO_FLOWS = _UNKNOWN = np.empty((0, 2))


@dataclass(frozen=True)
class Brandes:
    arcs: Arcs
    tails: Array
    with_distances: bool  # whether their totals are wanted too
    sweeps: Sweeps | None = None
    _own: PerThread = field(default_factory=PerThread)
    name = "brandes"

    @property
    def working_bytes(self) -> int:
        swept = (
            self.sweeps.working_bytes + 8 * (self.sweeps.lanes * self.arcs.nodes + len(self.tails))
            if self.sweeps
            else 0
        )
        return 64 * self.arcs.nodes + 4 * len(self.tails) + swept

    def accumulate(self, sources: Array, totals: Array, flows: Array = NO_FLOWS) -> None:
        """`flows` has a row for each arc: the sum of what the sources send along it, and of the squares."""
        nodes, links = self.arcs.nodes, len(self.tails) + 1 if self.sweeps else 0
        own = self._own.get(
            "space",
            lambda: (
                Space.of(nodes),
                np.full(nodes, UNSEEN, np.uint32),
                np.empty(len(self.tails) + 1, np.uint32),
                (np.empty(links, np.uint32), np.empty(links, np.uint32)),
                np.zeros((nodes, 2)),
                np.zeros(nodes, np.int64),
            ),
        )
        for lanes in spans(len(sources), self.sweeps.lanes if self.sweeps else len(sources)):
            known = self.sweeps.all_rows(sources[lanes]) if self.sweeps else _UNKNOWN
            _accumulate(self.arcs, self.tails, *own, sources[lanes], known, self.with_distances, totals, flows)


@lean_kernel
def _accumulate(
    arcs: Arcs,
    tails: Array,
    space: Space,
    levels: Array,
    listed: Array,
    links: tuple[Array, Array],
    state: Array,
    exponents: Array,
    sources: Array,
    known: Array,
    with_distances: bool,
    totals: Array,
    flows: Array,
) -> None:
    """`known` has a row of distances for each source, or no rows."""
    for lane in range(len(sources)):
        source, count, used = sources[lane], 0, 0
        if arcs.step:
            count, used = _list_by_level(arcs, space.order, levels, listed, source)
        elif len(known):
            count, used = _list_by_readiness(arcs, tails, known[lane], space, listed, links)
        if not count:
            count = search(arcs, space, np.int64(source), np.inf, np.int64(NO_GOAL))
            used = list_by_length(arcs, space, levels, listed, count)
        reached, shortest = space.order[:count], listed[:used]
        state[source, PATHS] = 1.0
        if count_paths(arcs.heads, tails, shortest, state):
            share_paths(arcs.heads, tails, shortest, state, space.keys[:0], 1.0, flows)
        else:
            _share_very_many_paths(arcs.heads, tails, reached, shortest, state, exponents, flows)
        for node in reached:
            if node != source:
                if with_distances:
                    distance = levels[node] * arcs.step if arcs.step else space.distances[node]
                    count_distance(totals, node, distance, 1)
                dependency = state[node, PATHS] * state[node, BEHIND]
                totals[node, DEPENDENCY] += dependency
                totals[node, DEPENDENCY_SQUARES] += dependency * dependency
            levels[node], space.distances[node], state[node, PATHS], state[node, BEHIND] = UNSEEN, np.inf, 0, 0


@lean_kernel
def _list_by_level(arcs: Arcs, order: Array, levels: Array, listed: Array, source: int) -> tuple[int, int]:
    """A breadth-first search. Returns the numbers of nodes and of listed arcs."""
    levels[source], order[0] = 0, source
    done, count, used = 0, 1, 0
    while done < count:
        tail = order[done]
        level = np.uint32(levels[tail] + 1)
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
            head = arcs.heads[arc]
            if levels[head] >= level:
                order[np.uint32(count)], listed[np.uint32(used)] = head, arc
                count, used = count + (levels[head] == UNSEEN), used + 1
                levels[head] = level
        done += 1
    return count, used


@lean_kernel
def list_by_length(arcs: Arcs, space: Space, done: Array, listed: Array, count: int) -> int:
    """An arc never leads back to a node that was settled earlier, or a very short one could close a cycle."""
    used = 0
    for tail in space.order[:count]:
        done[tail] = 0
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
            head, listed[np.uint32(used)] = arcs.heads[arc], arc
            tied = space.distances[tail] + arcs.lengths[arc] <= space.distances[head] * (1 + arcs.tie)
            used += tied & (done[head] == UNSEEN)
    return used


@lean_kernel
def _list_by_readiness(
    arcs: Arcs, tails: Array, distances: Array, space: Space, listed: Array, links: tuple[Array, Array]
) -> tuple[int, int]:
    """From the back: a node's arcs in are listed once all its arcs onwards are. Most nodes have just one.

    Gives no nodes if very short arcs close a cycle.
    """
    waiting, latest, ready, (tight, earlier) = space.places, space.parents, space.heap, links
    for node in range(len(distances)):
        waiting[node], latest[node] = 0, UNSEEN
    total = np.uint64(0)
    for arc in range(len(tails)):
        through, tight[total] = distances[tails[arc]] + arcs.lengths[arc], arc
        total += np.uint64((through <= distances[arcs.heads[arc]] * (1 + arcs.tie)) & (through < np.inf))
    for place in range(total):
        head = arcs.heads[tight[place]]
        earlier[place], latest[head] = latest[head], place
        waiting[tails[tight[place]]] += 1
    count, done, left = np.uint64(0), np.uint64(0), total
    for node in range(len(distances)):
        ready[count], space.distances[node] = node, distances[node]
        count += np.uint64((waiting[node] == 0) & (distances[node] < np.inf))
    while done < count:
        link, done = latest[ready[done]], done + np.uint64(1)
        while link != UNSEEN:
            arc, link, left = tight[link], earlier[link], left - np.uint64(1)
            listed[left], ready[count] = arc, tails[arc]
            waiting[tails[arc]] -= 1
            count += np.uint64(waiting[tails[arc]] == 0)
    if left:
        for node in range(len(distances)):
            space.distances[node] = np.inf
        return 0, 0
    for place in range(count):
        space.order[place] = ready[count - np.uint64(1) - place]
    return int(count), int(total)


@lean_kernel
def count_paths(heads: Array, tails: Array, shortest: Array, state: Array) -> bool:
    """From those that `state` starts with. Returns False if there are too many for a float."""
    most = 1.0
    for arc in shortest:
        state[heads[arc], PATHS] = paths = state[heads[arc], PATHS] + state[tails[arc], PATHS]
        most = paths if paths > most else most
    return most <= MOST_PLAIN_PATHS


@inlined_kernel
def share_paths(
    heads: Array, tails: Array, shortest: Array, state: Array, weights: Array, scale: float, flows: Array
) -> None:
    """A node stands for as many targets as it weighs, or for one if there are no weights. Flows are times `scale`."""
    for arc in shortest[::-1]:
        head = heads[arc]
        share = (weights[head] if len(weights) else 1.0) / state[head, PATHS] + state[head, BEHIND]
        state[tails[arc], BEHIND] += share
        if len(flows):
            count_flow(flows, arc, scale * state[tails[arc], PATHS] * share)


@lean_kernel
def _share_very_many_paths(
    heads: Array, tails: Array, reached: Array, shortest: Array, state: Array, exponents: Array, flows: Array
) -> None:
    """The same, with each node's row scaled by a power of two of its own."""
    for node in reached:
        state[node, PATHS], exponents[node] = node == reached[0], 0
    for arc in shortest:
        tail, head = tails[arc], heads[arc]
        top = max(exponents[tail], exponents[head])
        paths = math.ldexp(state[head, PATHS], exponents[head] - top)
        state[head, PATHS], rise = math.frexp(paths + math.ldexp(state[tail, PATHS], exponents[tail] - top))
        exponents[head] = top + rise
    for arc in shortest[::-1]:
        tail, head = tails[arc], heads[arc]
        share = math.ldexp(1 / state[head, PATHS] + state[head, BEHIND], exponents[tail] - exponents[head])
        state[tail, BEHIND] += share
        if len(flows):
            count_flow(flows, arc, state[tail, PATHS] * share)


@helper
def count_flow(flows: Array, arc: int, flow: float) -> None:
    flows[arc, 0] += flow
    flows[arc, 1] += flow * flow
