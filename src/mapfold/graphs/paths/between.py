"""One shortest path at a time: by two wavefronts that meet, or by two climbs through a hierarchy.

The first costs what lies within half the distance of either end, so it suits short trips and few of them. The second
costs what lies above the two ends, and the core. Either way a distance is added up along its path, from the source.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.hierarchy import Hierarchy
from mapfold.graphs.paths.rows import DIRECT, Rows
from mapfold.graphs.paths.search import NO_GOAL, search
from mapfold.graphs.paths.wavefront import PARENTS, Space, advanced, clear, is_wasteful, started, window_for
from mapfold.jit.compiler import inlined_kernel, lean_kernel, signed
from mapfold.runtime.arrays import Array, Index, inverse
from mapfold.runtime.threads import PerThread

_NOWHERE = -1


class Room(NamedTuple):
    """A thread's working space."""

    forward: Space
    backward: Space
    nodes: Array  # the path so far
    distances: Array
    places: Array  # by node, where it is in that path, if it is
    pending: Array  # the nodes that the path has yet to reach, the next one last

    @staticmethod
    def of(arcs: Arcs) -> "Room":
        size, window = arcs.nodes, window_for(arcs)
        lists = np.empty(size, np.uint32), np.empty(size), np.zeros(size, np.uint32), np.empty(3 * size + 1, np.uint32)
        return Room(Space.of(size, window), Space.of(size, window), *lists)


@dataclass(frozen=True)
class Between:
    """Any thread may call it."""

    arcs: Arcs
    reversed_arcs: Arcs
    hierarchy: Hierarchy | None = None
    _own: PerThread = field(default_factory=PerThread)

    @property
    def name(self) -> str:
        return "hierarchy" if self.hierarchy else "bfs" if self.arcs.step else "dijkstra"

    @property
    def working_bytes(self) -> int:
        return 110 * self.arcs.nodes

    @property
    def room(self) -> Room:
        return self._own.get("room", lambda: Room.of(self.arcs))

    def path(self, source: int, target: int, limit: float, room: Room) -> tuple[Array, Array, int]:
        """The nodes and their distances, or none if no path is within the limit; and how many were searched."""
        if self.hierarchy is None:
            count, work = _meet(self.arcs, self.reversed_arcs, room, source, target, limit)
            return room.nodes[:count].copy(), self._distances(room, count), work
        places, _, up, down = self.hierarchy
        nodes, below = self._own.get("order", lambda: (inverse(places), _filled_up(down, up.nodes)))
        count, work = _climb(up, below, up.arcs, below.arcs, room, int(places[source]), int(places[target]))
        count *= bool(count and room.distances[count - 1] <= limit)
        return nodes.take(room.nodes[:count]).view(np.uint32), self._distances(room, count), work

    def _distances(self, room: Room, count: int) -> Array:
        """Equal lengths are multiplied, as in a table, which rounds less than adding them."""
        return self.arcs.step * np.arange(count) if self.arcs.step else room.distances[:count].copy()


def _filled_up(down: Rows, size: int) -> Rows:
    """With an empty row for each node of the core."""
    return down._replace(offsets=np.pad(down.offsets, (0, size - down.nodes), "edge"))


@lean_kernel
def _meet(arcs: Arcs, turned: Arcs, room: Room, source: int, target: int, limit: float) -> tuple[int, int]:
    """Returns the number of the path's nodes, and of those that it searched."""
    one, other = room.forward, room.backward
    if one.window[0]:
        one.order[0], other.order[0], one.distances[source], other.distances[target] = source, target, 0.0, 0.0
        ahead, behind = started(one, signed(1)), started(other, signed(1))
        best, middle, has_given_up = np.inf, signed(_NOWHERE), False
        while ahead.nearest + behind.nearest < best and ahead.nearest + behind.nearest <= limit and not has_given_up:
            is_ahead = ahead.waiting <= behind.waiting
            own = one if is_ahead else other
            front, count = advanced(arcs if is_ahead else turned, own, ahead if is_ahead else behind, limit, PARENTS)
            for node in own.places[:count]:
                if one.distances[node] + other.distances[node] < best:
                    best, middle = one.distances[node] + other.distances[node], signed(node)
            ahead, behind = (front, behind) if is_ahead else (ahead, front)
            has_given_up = is_wasteful(front)
        clear(one, ahead)
        clear(other, behind)
        if not has_given_up:
            count = _walk(arcs, room, source, middle, target) if best <= limit and middle != _NOWHERE else 0
            return count, ahead.reached + behind.reached
    work = search(arcs, one, source, limit, target)
    is_found = one.distances[target] <= limit and one.distances[target] < np.inf
    for node in one.order[:work]:
        one.distances[node] = np.inf
    return _walk(arcs, room, source, target, target) if is_found else 0, work


@lean_kernel
def _climb(up: Rows, down: Rows, rising: Arcs, falling: Arcs, room: Room, source: int, target: int) -> tuple[int, int]:
    """As `_meet`, by places."""
    one, other, best, middle = room.forward, room.backward, np.inf, signed(_NOWHERE)
    ahead = search(rising, one, source, np.inf, signed(NO_GOAL))
    behind = search(falling, other, target, np.inf, signed(NO_GOAL))
    for node in other.order[:behind]:
        if one.distances[node] + other.distances[node] < best:
            best, middle = one.distances[node] + other.distances[node], signed(node)
        other.distances[node] = np.inf
    for node in one.order[:ahead]:
        one.distances[node] = np.inf
    if middle == _NOWHERE:
        return 0, ahead + behind
    waiting, count = _start_path(room, source, middle, target), signed(1)
    while waiting:
        tail, head = room.nodes[count - 1], room.pending[waiting - 1]
        length, via = _arc(up, down, tail, head)
        if via == DIRECT:
            count, waiting = _extend(room, count, head, length), waiting - 1
        else:
            room.pending[waiting], waiting = via, waiting + 1
    return count, ahead + behind


@inlined_kernel
def _arc(up: Rows, down: Rows, tail: Index, head: Index) -> tuple[float, Index]:
    """It is listed at its end that was taken out first; if neither was, at its tail."""
    if head < tail:
        for arc in range(down.offsets[head], down.offsets[head + 1]):
            if down.heads[arc] == tail:
                return down.lengths[arc], down.vias[arc]
    arc = up.offsets[tail]
    while up.heads[arc] != head:
        arc += np.uint32(1)
    return up.lengths[arc], up.vias[arc]


@lean_kernel
def _walk(arcs: Arcs, room: Room, source: int, middle: int, target: int) -> int:
    count = signed(1)
    for waiting in range(_start_path(room, source, middle, target), 0, -1):
        head, arc = room.pending[waiting - 1], arcs.offsets[room.nodes[count - 1]]
        while arcs.heads[arc] != head:
            arc += np.uint32(1)
        count = _extend(room, count, head, arcs.lengths[arc])
    return count


@inlined_kernel
def _start_path(room: Room, source: int, middle: int, target: int) -> int:
    """Makes the source the path, and the searches' other nodes pending. Returns how many those are."""
    node, count = middle, 0
    while node != target:
        node, count = signed(room.backward.parents[node]), count + 1
    node = middle
    for place in range(count - 1, -1, -1):
        room.pending[place] = node = signed(room.backward.parents[node])
    node = middle
    while node != source:
        room.pending[count], node, count = node, signed(room.forward.parents[node]), count + 1
    room.nodes[0], room.distances[0], room.places[source] = source, 0.0, 0
    return count


@inlined_kernel
def _extend(room: Room, count: int, node: Index, length: float) -> int:
    """Returns the path's new count. If the node is in it already, the cycle, whose length is zero, is cut out."""
    place = signed(room.places[node])
    if place < count and room.nodes[place] == node:
        return int(place + 1)
    room.nodes[count], room.distances[count], room.places[node] = node, room.distances[count - 1] + length, count
    return count + 1
