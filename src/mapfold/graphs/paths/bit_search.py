"""Breadth-first search from 64 sources at once, each a bit of a word (multi-source BFS, of Then and others).

A node's arcs are followed once for each level at which some source first reaches it. Where paths are short, that is a
few passes over the graph for all 64; where they are long, the sources seldom meet, and it gains little.
"""

from dataclasses import dataclass, field

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.request import TOTAL_COLUMNS, Request, count_distance, unpack
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.intrinsics import bit_count, lowest_bit
from mapfold.runtime.arrays import Array
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import PerThread

LANES = 64
_NO_TOTAL_COLUMNS, _NO_LEVELS = np.empty((0, TOTAL_COLUMNS)), np.empty((0, LANES), np.uint16)


@dataclass(frozen=True)
class BitSearch:
    arcs: Arcs
    _own: PerThread = field(default_factory=PerThread)
    name = "bfs"

    @property
    def working_bytes(self) -> int:
        return (32 + 4 * LANES) * self.arcs.nodes

    def rows(self, sources: Array, request: Request, room: Array | None) -> Array:
        room = request.room_for(sources, room)
        for lanes in spans(len(sources), LANES):
            # Nearly all graphs are shallow enough for the narrower type.
            for dtype in (np.uint16, np.uint32):
                levels = self._own.get(dtype.__name__, lambda: np.empty((self.arcs.nodes, LANES), dtype))  # noqa: B023
                levels.fill(unreached := np.iinfo(dtype).max)
                if self._spread(sources[lanes], request.limit, levels, _NO_TOTAL_COLUMNS)[0] < unreached:
                    break
            limit = min(request.limit, (unreached - 1) * self.arcs.step)
            unpack(levels, request.targets, self.arcs.step, limit, room[lanes])
        return room

    def accumulate(self, sources: Array, totals: Array) -> None:
        for lanes in spans(len(sources), LANES):
            self._spread(sources[lanes], np.inf, _NO_LEVELS, totals)

    def work(self, sources: Array, limit: float) -> tuple[int, int]:
        """The nodes and the arcs that one batch visits."""
        return self._spread(sources, limit, _NO_LEVELS, _NO_TOTAL_COLUMNS)[1:]

    def _spread(self, sources: Array, limit: float, levels: Array, totals: Array) -> tuple[int, int, int]:
        size = self.arcs.nodes + 1
        words, lists = self._own.get("space", lambda: (np.zeros((3, size), np.uint64), np.zeros((2, size), np.uint32)))
        words[0] = 0
        return _spread(self.arcs, sources, limit, words, lists, levels, totals)


@lean_kernel
def _spread(
    arcs: Arcs, sources: Array, limit: float, words: Array, lists: Array, levels: Array, totals: Array
) -> tuple[int, int, int]:
    """Fills `levels` or `totals`, whichever has rows. Returns the last level, and the nodes and arcs visited."""
    seen, arriving, fresh, frontier, offered = words[0], words[1], words[2], lists[0], lists[1]
    for lane in range(len(sources)):
        arriving[sources[lane]], offered[lane] = np.uint64(1) << np.uint64(lane), sources[lane]
    unreached = len(sources) * (len(arcs.offsets) - 1)
    count, level, visits, steps = len(sources), 0, 0, 0
    while True:
        width = 0
        for node in offered[:count]:
            bits, arriving[node] = arriving[node] & ~seen[node], 0
            seen[node] |= bits
            frontier[width], fresh[width] = node, bits
            width += bits != 0
        for place in range(width):
            node, bits = frontier[place], fresh[place]
            unreached -= bit_count(bits)
            if level and len(totals):
                count_distance(totals, node, level * arcs.step, bit_count(bits))
            while bits and len(levels):
                levels[node, np.uint32(lowest_bit(bits))] = level
                bits &= bits - np.uint64(1)
        visits += width
        if not width or not unreached or (level + 1) * arcs.step > limit:
            return level, visits, steps
        level, count = level + 1, 0
        for place in range(width):
            node, bits = frontier[place], fresh[place]
            heads = arcs.heads[arcs.offsets[node] : arcs.offsets[node + 1]]
            steps += len(heads)
            for head in heads:
                before = arriving[head]
                arriving[head], offered[np.uint32(count)] = before | bits, head
                count += before == 0
