"""A search without a heap, for lengths of 0 or more (the near-far pile of Davidson, Baxter, Garland and Owens).

Each step takes all the waiting nodes within a window of the nearest. A node may so be taken before its distance is
final, and then waits again; the distances end as Dijkstra's do, to the last digit. Having many nodes in hand lets their
loads overlap, and leaves few branches to mispredict. Lengths that vary too much would waste steps, so then it gives up.
"""

from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.jit.compiler import inlined_kernel, lean_kernel, signed
from mapfold.jit.intrinsics import prefetch
from mapfold.runtime.arrays import Array

#: What a search leaves in `parents`. Of equally near origins, a node takes the lowest.
NO_NOTES, PARENTS, ORIGINS = range(3)
#: For each node that is reached, the looks at waiting nodes that are allowed. Taking one counts as several.
_MOST_WORK, _TAKING = 48, 16
_AHEAD, _SAMPLE, _USUAL_DEGREE = 4, 255, 3


class Space(NamedTuple):
    """Between searches, all distances and keys are infinite, and no node is waiting."""

    distances: Array
    order: Array  # the nodes that were reached
    parents: Array
    keys: Array  # of the heap
    heap: Array  # or the waiting nodes
    places: Array  # of the nodes in the heap; or the nodes of a step
    is_waiting: Array
    window: Array  # one number, which is 0 once a wavefront has given up

    @staticmethod
    def of(nodes: int, window: float = 0.0) -> "Space":
        order, parents, heap, places = np.zeros((4, nodes + 1), np.uint32)
        keys, flags = np.full(nodes + 4, np.inf), np.zeros(nodes, bool)
        return Space(np.full(nodes, np.inf), order, parents, keys, heap, places, flags, np.array([window]))


class Front(NamedTuple):
    reached: int
    waiting: int
    nearest: float  # all nearer nodes have been taken, at their final distances
    work: int


def window_for(arcs: Arcs) -> float:
    """About the shortest of a node's few arcs. It is 0 where no wavefront can run."""
    if len(arcs.potentials) or not len(arcs.lengths):
        return 0.0
    sample = np.sort(arcs.lengths[:: len(arcs.lengths) // _SAMPLE + 1])
    return arcs.step / 2 or float(sample[len(sample) // 2]) * min(1, _USUAL_DEGREE * arcs.nodes / len(arcs.heads))


@inlined_kernel
def started(space: Space, count: int) -> Front:
    """From the first nodes in `order`, whose distances are 0."""
    for place in range(count):
        space.heap[place], space.is_waiting[space.order[place]] = space.order[place], True
    return Front(count, count, 0.0, 0)


@inlined_kernel
def advanced(arcs: Arcs, space: Space, front: Front, limit: float, notes: int) -> tuple[Front, int]:
    """After a step; and how many nodes that took, which are first in `places`."""
    distances, order, parents, _, waiting, taken, is_waiting, window = space
    bar, nearest, reached = front.nearest + window[0], np.inf, np.uint64(front.reached)
    kept = count = np.uint64(0)
    for node in waiting[: front.waiting]:
        distance, waiting[kept], taken[count] = distances[node], node, node
        kept, count = kept + np.uint64(distance > bar), count + np.uint64(distance <= bar)
        distance = distance if distance > bar else np.inf
        nearest = distance if distance < nearest else nearest
        prefetch(arcs.offsets, node)
    for place in range(count):
        later = arcs.offsets[taken[min(place + np.uint64(_AHEAD), count - np.uint64(1))]]
        prefetch(arcs.heads, later)
        prefetch(arcs.lengths, later)
        tail = taken[place]
        distance, is_waiting[tail] = distances[tail], False
        note = parents[tail] if notes == ORIGINS else tail
        for arc in range(arcs.offsets[tail], arcs.offsets[tail + np.uint32(1)]):
            head, through = arcs.heads[arc], distance + arcs.lengths[arc]
            before = distances[head]
            is_better = (through < before) & (through <= limit)
            if notes:
                held = parents[head]
                is_better |= (notes == ORIGINS) & (through == before) & (note < held)
                parents[head] = note if is_better else held
            distances[head], order[reached], waiting[kept] = (through if is_better else before), head, head
            reached += np.uint64(is_better & (before == np.inf))
            kept += np.uint64(is_better & (not is_waiting[head]))
            is_waiting[head] |= is_better
            nearest = through if is_better & (through < nearest) else nearest
    work = front.work + front.waiting + _TAKING * signed(count)
    return Front(signed(reached), signed(kept), nearest, work), signed(count)


@inlined_kernel
def is_wasteful(front: Front) -> bool:
    return front.work > _MOST_WORK * (front.reached + 256)


@lean_kernel
def clear(space: Space, front: Front) -> None:
    for node in space.order[: front.reached]:
        space.distances[node], space.is_waiting[node] = np.inf, False


@inlined_kernel
def spread(arcs: Arcs, space: Space, count: int, limit: float, notes: int) -> int:
    """From the first nodes in `order`, to the end. Returns how many it reached, or 0 if it gave up."""
    front = started(space, count)
    while front.waiting:
        front, _ = advanced(arcs, space, front, limit, notes)
        if is_wasteful(front):
            clear(space, front)
            space.window[0] = 0.0
            return 0
    return front.reached
