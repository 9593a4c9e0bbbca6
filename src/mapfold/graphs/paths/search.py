"""One source at a time: Dijkstra's algorithm on a 4-ary heap or, where all arcs are equally long, a plain queue.

A search costs what it reaches, and nothing for the rest of the graph. So this is the method for cutoffs, for graphs in
many small pieces and for few sources. Where the order of the nodes does not matter, a wavefront is tried first, which
finds the same distances (`wavefront.py`). With negative lengths, the heap is ordered by Johnson's potentials, while
distances still add up the true lengths, so that nothing is lost to cancellation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.request import Request, count_distance
from mapfold.graphs.paths.wavefront import NO_NOTES, Space, spread, window_for
from mapfold.jit.compiler import helper, lean_kernel, signed
from mapfold.runtime.arrays import Array, Index, stable_order
from mapfold.runtime.threads import PerThread

NO_GOAL = -1
_SETTLED = 2**32 - 1
_LEAST_ENTRIES = 1 << 17


@dataclass(frozen=True)
class Search:
    arcs: Arcs
    sparse: bool = False  # whether rows are mostly unreachable
    _own: PerThread = field(default_factory=PerThread)

    @property
    def name(self) -> str:
        return "bfs" if self.arcs.step else "dijkstra"

    @property
    def working_bytes(self) -> int:
        return 50 * self.arcs.nodes

    @property
    def space(self) -> Space:
        return self._own.get("space", lambda: Space.of(self.arcs.nodes, window_for(self.arcs)))

    def rows(self, sources: Array, request: Request, room: Array | None) -> Array | Entries:
        if self.sparse and room is None:
            return self.entries(sources, request)
        room = request.room_for(sources, room)
        _fill_rows(self.arcs, self.space, sources, request.columns, request.limit, room)
        return room

    def entries(self, sources: Array, request: Request) -> Entries:
        return Entries.join(list(self.listed(sources, request)))

    def listed(self, sources: Array, request: Request) -> Iterator[Entries]:
        size = max(2 * self.arcs.nodes, _LEAST_ENTRIES)
        keys, values = self._own.get("entries", lambda: (np.empty(size, np.int64), np.empty(size)))
        row = 0
        while row < len(sources):
            row, count = _list_rows(self.arcs, self.space, sources, row, request.columns, request.limit, keys, values)
            order = stable_order(keys[:count])
            rows, columns = (keys[order] >> 32).astype(np.int32), keys[order].astype(np.int32)
            yield Entries(rows, columns, values[order].astype(request.dtype, copy=False))

    def accumulate(self, sources: Array, totals: Array) -> None:
        _accumulate(self.arcs, self.space, sources, totals)

    def all_distances(self, source: Index) -> Array:
        nodes, found = self.reached(source, np.inf)
        distances = np.full(self.arcs.nodes, np.inf)
        distances[nodes] = found
        return distances

    def reached(self, source: Index, limit: float) -> tuple[Array, Array]:
        """The nodes within the limit, of which the source is the first, and their distances."""
        space = self.space
        nodes = space.order[: reach(self.arcs, space, int(source), float(limit))].astype(np.intp)
        distances = space.distances.take(nodes)
        space.distances[nodes] = np.inf
        return (nodes, distances) if limit == np.inf else (nodes[distances <= limit], distances[distances <= limit])


@lean_kernel
def reach(arcs: Arcs, space: Space, source: Index, limit: float) -> int:
    """As `search`, but the nodes after the source come in any order, and have no parents."""
    if space.window[0] and not arcs.step:
        space.order[0], space.distances[source] = source, 0.0
        count = spread(arcs, space, signed(1), limit, NO_NOTES)
        if count:
            return count
    return search(arcs, space, source, limit, signed(NO_GOAL))


@lean_kernel
def search(arcs: Arcs, space: Space, source: Index, limit: float, goal: Index) -> int:
    """Returns how many nodes it put in `order`. The caller resets their distances, of which some may pass the limit."""
    if arcs.step:
        return _breadth_first(arcs, space, source, limit, goal)
    return _dijkstra(arcs, space, source, np.inf if len(arcs.potentials) else limit, goal)


@lean_kernel
def _breadth_first(arcs: Arcs, space: Space, source: Index, limit: float, goal: Index) -> int:
    distances, order = space.distances, space.order
    distances[source], order[0] = 0.0, source
    start, count, level = 0, 1, 1
    while start < count and level * arcs.step <= limit and (goal < 0 or distances[goal] == np.inf):
        frontier, start, distance = order[start:count], count, level * arcs.step
        for tail in frontier:
            for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
                head = arcs.heads[arc]
                if distances[head] == np.inf:
                    distances[head], space.parents[head], order[count] = distance, tail, head
                    count += 1
        level += 1
    return count


@lean_kernel
def _dijkstra(arcs: Arcs, space: Space, source: Index, limit: float, goal: Index) -> int:
    distances, keys, heap, places = space.distances, space.keys, space.heap, space.places
    distances[source], keys[0], heap[0] = 0.0, 0.0, source
    size, count = 1, 0
    while size:
        tail, size = heap[0], size - 1
        key, keys[size] = keys[size], np.inf
        if size:
            sink(keys, heap, places, size, key, heap[size])
        places[tail], space.order[count] = _SETTLED, tail
        count += 1
        if tail == goal:
            limit = -np.inf  # the heap empties, and nothing joins it
        distance = distances[tail]
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
            head, through = arcs.heads[arc], distance + arcs.lengths[arc]
            if through < distances[head] and through <= limit:
                if distances[head] == np.inf:
                    places[head] = size
                    size += 1
                elif places[head] == _SETTLED:  # by the rounding of potentials
                    continue
                distances[head], space.parents[head] = through, tail
                if len(arcs.potentials):
                    through -= arcs.potentials[head]
                rise(keys, heap, places, places[head], through, head)
    return count


@helper
def rise(keys: Array, heap: Array, places: Array, start: Index, key: float, node: int) -> None:
    place = np.uint32(start)
    while place:
        above = np.uint32((place - 1) >> 2)
        if key >= keys[above]:
            break
        keys[place], heap[place], places[heap[above]] = keys[above], heap[above], place
        place = above
    keys[place], heap[place], places[node] = key, node, place


@helper
def sink(keys: Array, heap: Array, places: Array, size: int, key: float, node: int) -> None:
    """From the top. Keys past the heap's end are infinite."""
    place = np.uint32(0)
    while 4 * place + 1 < size:
        first = 4 * place + 1
        a, b, c, d = keys[first], keys[first + 1], keys[first + 2], keys[first + 3]
        left, right = b if b < a else a, d if d < c else c
        below = np.uint32(first + 2 + (d < c) if right < left else first + (b < a))
        least = right if right < left else left
        if least >= key:
            break
        keys[place], heap[place], places[heap[below]] = least, heap[below], place
        place = below
    keys[place], heap[place], places[node] = key, node, place


@lean_kernel
def _fill_rows(arcs: Arcs, space: Space, sources: Array, columns: Array, limit: float, rows: Array) -> None:
    for row in range(len(sources)):
        for column in range(rows.shape[1]):
            rows[row, column] = np.inf
        count = reach(arcs, space, signed(sources[row]), limit)
        if count > len(columns) // 8:  # going through them all in order is then quicker
            for node in range(len(columns)):
                distance, space.distances[node] = space.distances[node], np.inf
                if columns[node] >= 0 and distance <= limit:
                    rows[row, np.uint32(columns[node])] = distance
            continue
        for node in space.order[:count]:
            if columns[node] >= 0 and space.distances[node] <= limit:
                rows[row, columns[node]] = space.distances[node]
            space.distances[node] = np.inf


@lean_kernel
def _list_rows(
    arcs: Arcs, space: Space, sources: Array, row: int, columns: Array, limit: float, keys: Array, values: Array
) -> tuple[int, int]:
    """From `row` on, while another is sure to fit. Returns the next row and the number of entries."""
    count = 0
    while row < len(sources) and count + len(columns) <= len(keys):
        for node in space.order[: reach(arcs, space, signed(sources[row]), limit)]:
            keys[count], values[count] = row << 32 | columns[node], space.distances[node]
            count += columns[node] >= 0 and space.distances[node] <= limit
            space.distances[node] = np.inf
        row += 1
    return row, count


@lean_kernel
def _accumulate(arcs: Arcs, space: Space, sources: Array, totals: Array) -> None:
    for source in sources:
        for node in space.order[1 : reach(arcs, space, signed(source), np.inf)]:
            count_distance(totals, node, space.distances[node], 1)
            space.distances[node] = np.inf
        space.distances[source] = np.inf
