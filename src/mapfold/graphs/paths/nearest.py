"""Each node's K nearest origins, by one search from all of them at once.

If an origin is among a node's nearest, it is so for every node on its shortest path there. So a node passes on only its
own K, and the work is K times that of one search. Of equally near origins the lower wins.
"""

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.search import rise, sink
from mapfold.graphs.paths.wavefront import ORIGINS, Space, spread, window_for
from mapfold.jit.compiler import inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array, Index

#: For each node, and besides for each of its origins.
NODE_BYTES, ORIGIN_BYTES = 50, 13


def nearest_origins(arcs: Arcs, origins: Array, count: int, limit: float) -> tuple[Array, Array]:
    """By node, the distances in rising order, which may be infinite, and the places of their distinct origins."""
    distances, places = _added_up(arcs, origins, count, limit)
    if arcs.step % 1:  # as in a table, equal lengths are multiplied
        distances = np.rint(distances / arcs.step) * arcs.step
    return distances, places


def _added_up(arcs: Arcs, origins: Array, count: int, limit: float) -> tuple[Array, Array]:
    space = Space.of(arcs.nodes, window_for(arcs))
    if count == 1 and space.window[0]:
        space.order[: len(origins)], space.distances[origins], space.parents[origins] = origins, 0, range(len(origins))
        if _spread_origins(arcs, space, len(origins), limit):
            return space.distances[:, None], space.parents[:-1, None]
    distances, places = np.full((arcs.nodes, count), np.inf), np.zeros((arcs.nodes, count), np.uint32)
    _search(
        arcs, space, origins, np.inf if len(arcs.potentials) else limit, distances, places, np.zeros(places.shape, bool)
    )
    distances[distances > limit] = np.inf
    return distances, places


@lean_kernel
def _spread_origins(arcs: Arcs, space: Space, count: int, limit: float) -> int:
    return spread(arcs, space, count, limit, ORIGINS)


@lean_kernel
def _search(
    arcs: Arcs, space: Space, origins: Array, limit: float, distances: Array, places: Array, is_new: Array
) -> None:
    """The heap holds each node that has an origin to pass on, by the distance of the nearest such."""
    keys, heap, size = space.keys, space.heap, 0
    for place in range(len(origins)):
        _insert(distances[origins[place]], places[origins[place]], is_new[origins[place]], 0.0, place)
        size = _queue(arcs, space, size, origins[place], 0.0)
    while size:
        tail, size = heap[0], size - 1
        key, keys[size], space.is_waiting[tail] = keys[size], np.inf, False
        if size:
            sink(keys, heap, space.places, size, key, heap[size])
        news, entry = is_new[tail], 0
        while entry < len(news) and not news[entry]:
            entry += 1
        if entry == len(news):
            continue
        news[entry], distance, place = False, distances[tail, entry], places[tail, entry]
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + 1]):
            head, through = arcs.heads[arc], distance + arcs.lengths[arc]
            if through <= limit and _insert(distances[head], places[head], is_new[head], through, place):
                size = _queue(arcs, space, size, head, through)
        for later in range(entry + 1, len(news)):
            if news[later]:
                size = _queue(arcs, space, size, tail, distances[tail, later])
                break


@inlined_kernel
def _queue(arcs: Arcs, space: Space, size: int, node: Index, distance: float) -> int:
    key = distance - arcs.potentials[node] if len(arcs.potentials) else distance
    if not space.is_waiting[node]:
        space.is_waiting[node], space.places[node], size = True, size, size + 1
    if key < space.keys[space.places[node]]:
        rise(space.keys, space.heap, space.places, space.places[node], key, node)  # type: ignore[arg-type]
    return size


@inlined_kernel
def _insert(distances: Array, places: Array, is_new: Array, distance: float, place: Index) -> bool:
    """Into one node's lists, over the same origin's entry or else the last. Returns whether it belongs there."""
    entry = len(distances) - 1
    if distance > distances[entry] or (distance == distances[entry] and place >= places[entry]):
        return False
    for other in range(len(distances)):
        if distances[other] == np.inf or places[other] == place:
            entry = other
            break
    # An origin that was passed on is final. Only rounding could lower it, which around a cycle would never end.
    if distances[entry] < np.inf and places[entry] == place and (distance >= distances[entry] or not is_new[entry]):
        return False
    while entry and (
        distances[entry - 1] > distance or (distances[entry - 1] == distance and places[entry - 1] > place)
    ):
        distances[entry], places[entry], is_new[entry] = distances[entry - 1], places[entry - 1], is_new[entry - 1]
        entry -= 1
    distances[entry], places[entry], is_new[entry] = distance, place, True
    return True
