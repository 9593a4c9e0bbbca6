"""Each node's triangles, by forward counting (Schank and Wagner).

Each edge is kept only at its end of lower degree, which leaves a node at most about √(2 edges) of them. A triangle is
then found once, at its lowest node: that marks its neighbours, and looks for the marks among their neighbours. The
ranks' kept edges pass around a ring, so a rank holds two ranks' at a time, and in all receives 4 bytes for every edge.
"""

from typing import NamedTuple

import numpy as np

from mapfold import world
from mapfold.graphs.arrays import Integers, offsets_of
from mapfold.toolkit import Adjacency, PartitionedGraph, compiled, exchange, lean, prefetch

_AHEAD = 8
#: A flag for the low bits of each marked node fits the first cache, and spares most looks at the marks themselves.
_FLAGS = 1 << 14


class _Forward(NamedTuple):
    """The kept edges of the nodes from `first` on."""

    first: int
    offsets: Integers
    neighbours: Integers


def triangle_counts(graph: PartitionedGraph, degrees: Integers) -> Integers:
    """By own node, of a replicated simple graph. Collective."""
    heights = graph.pull((8 * np.log2(degrees + 1, dtype=np.float32)).astype(np.uint8))  # bytes, which fit the cache

    def forward(part: Adjacency) -> _Forward:
        first = graph.own.start + part.nodes.start
        return _Forward(first, *_forward(first, part.offsets, part.neighbours, heights))

    parts = graph.map(forward)
    supports = [np.zeros(len(part.neighbours), np.int32) for part in parts]
    passing = _joined(parts)
    for step in range(world().size):
        if step:
            (passing,) = exchange({(world().rank + 1) % world().size: passing}).values()
        graph.map(lambda part, rows=passing: _count(parts[part.number], rows, graph.size, supports[part.number]))  # type: ignore[misc]
    del passing
    return graph.push(lambda part: _credits(parts[part.number], supports[part.number]), "sum", np.int64)


def _joined(parts: list[_Forward]) -> _Forward:
    if len(parts) == 1:
        return parts[0]
    offsets = offsets_of(np.diff(part.offsets) for part in parts)
    return _Forward(parts[0].first, offsets, np.concatenate([part.neighbours for part in parts]))


def _count(own: _Forward, rows: _Forward, size: int, supports: Integers) -> None:
    most = int(np.diff(own.offsets).max(initial=0))
    marks: Integers = np.zeros(size, np.uint8) if most < 256 else np.zeros(size, np.uint32)
    flags = np.zeros(_FLAGS, np.uint8)
    hits = np.empty(int(np.diff(rows.offsets).max(initial=0)) + 1, np.uint32)
    _count_supports(own, rows, marks, flags, np.empty(most + 1, np.int64), hits, supports)


@compiled
def _forward(first: int, offsets: Integers, neighbours: Integers, heights: Integers) -> tuple[Integers, Integers]:
    ends, kept, count = np.zeros(len(offsets), np.int64), np.empty(len(neighbours) + 1, np.int32), 0
    for row in range(len(offsets) - 1):
        own = np.int64(heights[first + row]) << 32 | first + row
        for edge in range(offsets[row], offsets[row + 1]):
            kept[np.uint64(count)] = other = neighbours[np.uint64(edge)]
            count += np.int64(heights[np.uint32(other)]) << 32 | other > own
        ends[row + 1] = count
    return ends, kept[:count]


@lean
def _count_supports(
    own: _Forward,
    rows: _Forward,
    marks: Integers,
    flags: Integers,
    middles: Integers,
    hits: Integers,
    supports: Integers,
) -> None:
    """Adds to each edge the triangles whose lowest node it leaves, and whose middle node is among the rows."""
    neighbours, last, count = own.neighbours, len(own.neighbours) - 1, np.uint32(len(rows.offsets) - 1)
    for node in range(len(own.offsets) - 1):
        start, stop, found = own.offsets[node], own.offsets[node + 1], 0
        for edge in range(start, stop):
            prefetch(rows.offsets, neighbours[np.uint64(min(edge + 4 * _AHEAD, last))] - rows.first)
            later = np.uint32(neighbours[np.uint64(min(edge + 2 * _AHEAD, last))] - rows.first)
            prefetch(rows.neighbours, rows.offsets[min(later, count)])
            prefetch(rows.neighbours, rows.offsets[min(np.uint32(later + 1), count)] - 1)
            other = np.uint32(neighbours[np.uint64(edge)])
            marks[other], middles[np.uint64(found)] = edge - start + 1, edge
            flags[np.uint64(other & _FLAGS - 1)] = 1
            found += int(np.uint32(other - rows.first) < count)
        for edge in middles[: found * (stop - start > 1)]:
            middle, met = np.uint32(neighbours[np.uint64(edge)] - rows.first), 0
            for far in range(rows.offsets[middle], rows.offsets[middle + np.uint32(1)]):
                hits[np.uint64(met)] = other = np.uint32(rows.neighbours[np.uint64(far)])
                met += int(flags[np.uint64(other & _FLAGS - 1)])
            closed = 0
            for hit in range(met):
                mark = marks[hits[hit]]
                supports[np.uint64(start + max(mark - 1, 0))] += mark > 0
                closed += mark > 0
            supports[np.uint64(edge)] += closed
        for edge in range(start, stop):
            other = np.uint32(neighbours[np.uint64(edge)])
            marks[other] = flags[np.uint64(other & _FLAGS - 1)] = 0


@compiled
def _credits(own: _Forward, supports: Integers) -> tuple[Integers, Integers]:
    """Nodes, and triangles to add to theirs. The lowest node of a triangle has two of its edges."""
    room = len(supports) + len(own.offsets)
    nodes, credits, count = np.empty(room, np.int32), np.empty(room, np.int64), np.uint64(0)
    for row in range(len(own.offsets) - 1):
        total = 0
        for edge in range(own.offsets[row], own.offsets[row + 1]):
            nodes[count], credits[count] = own.neighbours[np.uint64(edge)], supports[np.uint64(edge)]
            total += credits[count]
            count += np.uint64(credits[count] > 0)
        nodes[count], credits[count] = own.first + row, total // 2
        count += np.uint64(total > 0)
    return nodes[:count], credits[:count]
