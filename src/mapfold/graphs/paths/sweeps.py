"""Many sources at once in the lanes of a vector: 16 in float64, and up to 64 for whole-number lengths.

In a hierarchy, some shortest path between any two nodes climbs through nodes in the order in which they were taken out,
crosses the core, and descends. So a batch takes one sweep up, passes over the core until nothing falls (as in
Bellman-Ford), and one sweep down; without a core, that is Delling and others' PHAST. No step needs a heap, and each
serves every lane. A wide core would need too many passes, so there each source climbs and crosses by a search of its
own.

Whole numbers run in 16 or 32 bits, where a distance past the type's limit comes out as infinite. Along a shortest path,
distances grow by at most the longest arc; so if the largest finite one leaves that much room, none was cut off.
Otherwise the batch runs again in float64.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mapfold.algebra.min_plus import infinity
from mapfold.graphs.arrays import offsets_of
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.hierarchy import Hierarchy, is_wide
from mapfold.graphs.paths.request import Request, count_distance, unpack
from mapfold.graphs.paths.search import Search, reach
from mapfold.graphs.paths.wavefront import Space
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.vectors import ROW_BYTES, differ, load_lanes, lowered, store_lanes
from mapfold.runtime.arrays import Array, aligned
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import PerThread


class _Lists(NamedTuple):
    """A batch's table has a row for each place, so that a sweep runs through it and the core stays in the cache."""

    core: int
    ahead: Array  # offsets
    heads: Array
    behind: Array  # offsets of the arcs that come down to a node
    tails: Array
    inboxes: Array  # offsets, with room for each of the core's arcs to a node
    turns: bool  # whether every other pass over the core runs backwards


@dataclass(frozen=True)
class Sweeps:
    places: Array
    lists: _Lists
    exact: tuple[Array, Array]  # the lengths of the arcs up and down
    lengths: tuple[Array, Array]  # the same, in the type to work in
    longest_arc: float
    searches_core: bool = False
    _own: PerThread = field(default_factory=PerThread)
    name = "sweeps"

    @staticmethod
    def of(hierarchy: Hierarchy, dtype: np.dtype[Any], longest_arc: float) -> "Sweeps":
        """Along a shortest path through the hierarchy's nodes, no step may be longer than `longest_arc`."""
        places, core, up, down = hierarchy
        turns, incoming = (
            is_wide(hierarchy.core_rows()),
            np.bincount(up.heads[up.offsets[core] :], minlength=up.nodes),
        )
        inboxes = offsets_of([2 * incoming if turns else incoming])  # at a turn, a node may send twice in a row
        lists = _Lists(core, up.offsets, up.heads, down.offsets, down.heads, inboxes.astype(np.uint32), turns)
        exact = lengths = up.lengths, down.lengths
        if dtype != np.float64:
            lengths = _narrowed(up.lengths, dtype), _narrowed(down.lengths, dtype)
        return Sweeps(places, lists, exact, lengths, longest_arc)

    @property
    def nodes(self) -> int:
        return len(self.lists.inboxes) - 1

    @cached_property
    def _climb(self) -> Search:
        return Search(Arcs(self.lists.ahead, self.lists.heads, self.exact[0]))

    @property
    def lanes(self) -> int:
        return ROW_BYTES // self.lengths[0].itemsize

    @property
    def working_bytes(self) -> int:
        return (ROW_BYTES + 8 + 50 * self.searches_core) * self.nodes + 12 * int(self.lists.inboxes[-1])

    def rows(self, sources: Array, request: Request, room: Array | None) -> Array:
        rows, targets = request.room_for(sources, room), self.places[request.targets]
        self._in_batches(
            sources, lambda table, most, lanes: unpack(table, targets, 1.0, min(request.limit, most), rows[lanes])
        )
        # Rounding may leave a cycle of length zero slightly negative.
        own = np.flatnonzero(request.columns[sources] >= 0)
        rows[own, request.columns[sources[own]]] = 0
        return rows

    def all_rows(self, sources: Array) -> Array:
        """In float64, for one batch. The next call overwrites them."""
        nodes = self.nodes
        request, room = self._own.get("rows", lambda: (Request.of(nodes, None, None), np.empty((self.lanes, nodes))))
        return self.rows(sources, request, room[: len(sources)])

    def accumulate(self, sources: Array, totals: Array) -> None:
        self._in_batches(
            sources, lambda table, most, lanes: _accumulate(table, self.places, most, sources[lanes], totals)
        )

    def work(self, sources: Array, most_steps: float) -> int:
        """The steps that one batch takes in the core. It gives up past `most_steps`."""
        return self._sweep(sources, self.lengths, most_steps)[1]

    def _in_batches(self, sources: Array, use: Any) -> None:
        """Calls use(table, the most that is finite in it, the span of the sources)."""
        dtype, most = self.lengths[0].dtype, float(np.finfo(np.float64).max)
        for lanes in spans(len(sources), self.lanes):
            table, _ = self._sweep(sources[lanes], self.lengths)
            if dtype.kind == "f":
                use(table, most, lanes)
            elif _longest(table.reshape(-1), infinity(dtype)) + self.longest_arc < infinity(dtype):
                use(table, float(infinity(dtype) - 1), lanes)
            else:
                for part in spans(lanes.stop - lanes.start, ROW_BYTES // 8):
                    wide = slice(lanes.start + part.start, lanes.start + part.stop)
                    use(self._sweep(sources[wide], self.exact)[0], most, wide)

    def _sweep(self, sources: Array, lengths: tuple[Array, Array], most_steps: float = np.inf) -> tuple[Array, int]:
        lists, dtype, starts, steps = self.lists, lengths[0].dtype, self.places[sources], 0
        table = self._own.get("table", lambda: aligned((self.nodes, ROW_BYTES), np.uint8)).view(dtype)
        table.fill(infinity(dtype))
        if self.searches_core:
            _climb(self._climb.arcs, self._climb.space, starts, float(infinity(dtype)), table)
        else:
            room, touched = int(lists.inboxes[-1]), np.zeros(self.nodes, bool)
            senders, offers = self._own.get("inboxes", lambda: (np.empty(room, np.uint32), np.empty(room)))
            table[starts, np.arange(len(sources))], touched[starts] = 0, True
            inboxes = lists.inboxes.copy(), senders, offers.view(dtype)
            steps = _sweep_up(lists, lengths[0], table, touched, *inboxes, float(most_steps))
        if steps <= most_steps:
            _sweep_down(lists, lengths[1], table)
        return table, steps


def _narrowed(lengths: Array, dtype: np.dtype[Any]) -> Array:
    return np.minimum(lengths, float(infinity(dtype))).astype(dtype)


@lean_kernel
def _climb(arcs: Arcs, space: Space, starts: Array, infinite: float, table: Array) -> None:
    for lane in range(len(starts)):
        for place in space.order[: reach(arcs, space, np.int64(starts[lane]), np.inf)]:
            table[place, lane], space.distances[place] = min(space.distances[place], infinite), np.inf


@lean_kernel
def _sweep_up(
    lists: _Lists,
    lengths: Array,
    table: Array,
    touched: Array,
    ends: Array,
    senders: Array,
    offers: Array,
    most_steps: float,
) -> int:
    """In the core, a node that falls puts its arcs in their heads' inboxes; a head takes them all in registers."""
    ahead, heads = lists.ahead, lists.heads
    for place in range(lists.core):
        if touched[place]:
            own = load_lanes(table, place)
            for arc in range(ahead[place], ahead[place + 1]):
                head, touched[heads[arc]] = heads[arc], True
                store_lanes(table, head, lowered(load_lanes(table, head), own, lengths[arc]))
    steps = 0
    for number in range(len(table) - lists.core + 1):  # more passes could only chase rounding around a cycle
        before, is_backwards = steps, lists.turns and number % 2 == 1
        for count in range(len(table) - lists.core):
            row = np.uint32(len(table) - 1 - count if is_backwards else lists.core + count)
            if ends[row] == lists.inboxes[row] and not touched[row]:
                continue
            best = earlier = load_lanes(table, row)
            for offer in range(lists.inboxes[row], ends[row]):
                best = lowered(best, load_lanes(table, senders[offer]), offers[offer])
            ends[row] = lists.inboxes[row]
            if touched[row] or differ(best, earlier):
                touched[row] = False
                store_lanes(table, row, best)
                for arc in range(ahead[row], ahead[row + 1]):
                    offer = ends[heads[arc]]
                    ends[heads[arc]], senders[offer], offers[offer] = offer + 1, row, lengths[arc]
                    steps += 1
                steps += 4  # a node costs about as much as four arcs
        if steps == before:
            break
        steps += (len(table) - lists.core) // 4
        if steps > most_steps:
            break
    return steps


@lean_kernel
def _sweep_down(lists: _Lists, lengths: Array, table: Array) -> None:
    for place in range(lists.core - 1, -1, -1):
        best = load_lanes(table, place)
        for arc in range(lists.behind[place], lists.behind[place + 1]):
            best = lowered(best, load_lanes(table, lists.tails[arc]), lengths[arc])
        store_lanes(table, place, best)


@lean_kernel
def _longest(cells: Array, infinite: Any) -> int:
    longest = cells.dtype.type(0)
    for cell in range(len(cells)):
        # Adding one and dropping the top bit turns infinity into zero, and keeps the order of the rest.
        longest = max(longest, cells.dtype.type((cells[cell] + 1) & infinite))
    return int(longest) - 1


@lean_kernel
def _accumulate(table: Array, places: Array, most: float, sources: Array, totals: Array) -> None:
    for node in range(len(table)):
        row = table[places[node]]
        for lane in range(len(sources)):
            if row[lane] <= most and sources[lane] != node:
                count_distance(totals, node, float(row[lane]), 1)
