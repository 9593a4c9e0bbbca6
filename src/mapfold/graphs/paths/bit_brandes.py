"""Brandes' algorithm for 16 sources at once, where all arcs are equally long.

A bit-parallel search lists each arc with the sources for which it lies on a shortest path. Counting and sharing out
then treat those sources as the lanes of a vector. Sources that lie close together see most arcs alike, so they come
in the order of a breadth-first walk.
"""

from dataclasses import dataclass, field

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.brandes import MOST_PLAIN_PATHS, NO_FLOWS, Brandes, count_flow
from mapfold.graphs.paths.request import DEPENDENCY, DEPENDENCY_SQUARES, count_distance
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.intrinsics import bit_count, lowest_bit
from mapfold.jit.vectors import ROW_BYTES, added_where, load_lanes, store_lanes
from mapfold.runtime.arrays import Array, aligned
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import PerThread

LANES = ROW_BYTES // 8
#: A batch that lists more than this for each arc shares too little, and goes one source at a time.
_LISTED_PER_ARC = 3
_LEAST_SHARING, _TRIED_BATCHES = 2.5, 8


@dataclass(frozen=True)
class BitBrandes(Brandes):
    _lanes: PerThread = field(default_factory=PerThread)

    @property
    def working_bytes(self) -> int:
        return super().working_bytes + (2 * ROW_BYTES + 96) * self.arcs.nodes + 8 * _LISTED_PER_ARC * len(self.tails)

    def accumulate(self, sources: Array, totals: Array, flows: Array = NO_FLOWS) -> None:
        nodes = self.arcs.nodes
        paths, shares = self._lanes.get("tables", lambda: aligned((2, nodes, LANES), np.float64))
        for lanes in spans(len(sources), LANES):
            found = self._listed(sources[lanes])
            if found is None or not _count_paths(self.arcs, self.tails, sources[lanes], found[1], paths):
                super().accumulate(sources[lanes], totals, flows)
            else:
                _share_out(self.arcs, self.tails, *found, self.with_distances, paths, shares, totals, flows)

    def pays(self, sources: Array) -> bool:
        """Whether enough sources share each arc, in a few batches."""
        batches = spans(len(sources), LANES)
        shared = listed = 0
        for lanes in batches[:: len(batches) // _TRIED_BATCHES + 1]:
            found = self._listed(sources[lanes])
            listed += _LISTED_PER_ARC * len(self.tails) if found is None else len(found[1])
            shared += 0 if found is None else int(np.bitwise_count(found[1][:, 1]).sum())
        return shared > _LEAST_SHARING * listed

    def _listed(self, sources: Array) -> tuple[Array, Array] | None:
        """Rows of (node, bits, level) for each level at which some source reaches a node, and rows of (arc, bits)."""
        nodes = self.arcs.nodes
        own = self._lanes.get(
            "lists",
            lambda: (
                np.zeros((nodes, 2), np.uint16),
                np.empty((6 * nodes + LANES, 3), np.uint32),
                np.empty((_LISTED_PER_ARC * len(self.tails) + nodes, 2), np.uint32),
            ),
        )
        reached, used = _search(self.arcs, sources, *own)
        return None if used < 0 else (own[1][:reached], own[2][:used])


@lean_kernel
def _search(arcs: Arcs, sources: Array, marks: Array, visits: Array, listed: Array) -> tuple[int, int]:
    """`marks` holds who has seen a node, and who is arriving. Returns the rows used; -1 of `listed` if it is full."""
    for lane in range(len(sources)):
        visits[lane, 0], marks[sources[lane], 1] = sources[lane], 1 << lane
    start, count, used, level = 0, len(sources), 0, 0
    while start < count and used >= 0:
        for visit in range(start, count):
            node = visits[visit, 0]
            visits[visit, 1], visits[visit, 2] = marks[node, 1], level
            marks[node, 0], marks[node, 1] = marks[node, 0] | marks[node, 1], 0
        frontier, start, level = visits[start:count], count, level + 1
        for visit in range(len(frontier)):
            node, bits = frontier[visit, 0], frontier[visit, 1]
            first, stop = np.int64(arcs.offsets[node]), np.int64(arcs.offsets[node + 1])
            if used + stop - first > len(listed) or count + stop - first > len(visits):
                used = -1
                break
            for arc in range(arcs.offsets[node], arcs.offsets[node + 1]):
                head = arcs.heads[arc]
                new = bits & ~marks[head, 0]
                if new:
                    listed[np.uint32(used), 0], listed[np.uint32(used), 1], visits[np.uint32(count), 0] = arc, new, head
                    used, count = used + 1, count + (marks[head, 1] == 0)
                    marks[head, 1] |= new
    for visit in range(count):
        marks[visits[visit, 0], 0] = marks[visits[visit, 0], 1] = 0
    return count, used


@lean_kernel
def _count_paths(arcs: Arcs, tails: Array, sources: Array, listed: Array, paths: Array) -> bool:
    """Returns False if there are too many for a float."""
    cells = paths.flat
    for cell in range(paths.size):
        cells[cell] = 0
    for lane in range(len(sources)):
        paths[sources[lane], lane] = 1
    for row in range(len(listed)):
        head, from_tail = arcs.heads[listed[row, 0]], load_lanes(paths, tails[listed[row, 0]])
        store_lanes(paths, head, added_where(load_lanes(paths, head), from_tail, listed[row, 1]))
    too_many = False
    for cell in range(paths.size):
        too_many |= cells[cell] > MOST_PLAIN_PATHS
    return not too_many


@lean_kernel
def _share_out(
    arcs: Arcs,
    tails: Array,
    visits: Array,
    listed: Array,
    with_distances: bool,
    paths: Array,
    shares: Array,
    totals: Array,
    flows: Array,
) -> None:
    """A node's share is one over its number of paths, plus the shares of the nodes behind it."""
    counts, cells = paths.flat, shares.flat
    for cell in range(paths.size):
        cells[cell] = 1 / max(counts[cell], 1)
    for row in range(len(listed) - 1, -1, -1):
        arc, bits = listed[row, 0], np.uint64(listed[row, 1])
        tail, head = tails[arc], arcs.heads[arc]
        store_lanes(shares, tail, added_where(load_lanes(shares, tail), load_lanes(shares, head), bits))
        while len(flows) and bits:
            count_flow(flows, arc, paths[tail, lowest_bit(bits)] * shares[head, lowest_bit(bits)])
            bits &= bits - np.uint64(1)
    for cell in range(paths.size):
        cells[cell] = counts[cell] * (cells[cell] - 1 / max(counts[cell], 1))
    for visit in range(len(visits)):
        node, bits, level = visits[visit, 0], np.uint64(visits[visit, 1]), visits[visit, 2]
        if not level:
            shares[node, lowest_bit(bits)] = 0  # a source is not between itself and others
        elif with_distances:
            count_distance(totals, node, level * arcs.step, bit_count(bits))
    for node in range(len(shares)):
        total = squares = 0.0
        for lane in range(LANES):
            total, squares = total + shares[node, lane], squares + shares[node, lane] ** 2
        totals[node, DEPENDENCY] += total
        totals[node, DEPENDENCY_SQUARES] += squares
