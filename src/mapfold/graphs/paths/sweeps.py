"""Many sources at once in the lanes of a vector: 16 in float64, and up to 64 for whole-number lengths.

After elimination, some shortest path between any two nodes climbs through nodes in the order in which they were taken
out, crosses the core, and descends. So a batch takes one sweep up, passes over the core until nothing falls (as in
Bellman-Ford), and one sweep down; without a core, that is Delling and others' PHAST. No step needs a heap, and each
serves every lane.

Whole numbers run in 16 or 32 bits, where a distance past the type's limit comes out as infinite. Along a shortest path,
distances grow by at most the longest arc; so if the largest finite one leaves that much room, none was cut off.
Otherwise the batch runs again in float64.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mapfold.algebra.min_plus import infinity
from mapfold.graphs.paths.arcs import Arcs, arcs_by_tail
from mapfold.graphs.paths.elimination import Eliminated
from mapfold.graphs.paths.request import Request, count_distance, unpack
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.vectors import ROW_BYTES, differ, load_lanes, lowered, store_lanes
from mapfold.runtime.arrays import Array, aligned, stable_order
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import PerThread


class Hierarchy(NamedTuple):
    """Lists of arcs, by a node's place: the nodes that were taken out in their order, and then the core.

    A batch's table has its rows in that order too, so that a sweep runs through it and the core stays in the cache.
    In `ahead`, a node that was taken out has its arcs up, and one in the core has its arcs within the core.
    """

    places: Array
    core: int  # the first place in it
    ahead: Array  # offsets
    heads: Array
    behind: Array  # offsets of the arcs that come down to a node
    tails: Array
    inboxes: Array  # offsets, with room for each of the core's arcs to a node
    lengths: Array  # those of `heads`, and then those of `tails`


def hierarchy(nodes: int, eliminated: Eliminated) -> Hierarchy:
    core, tails, heads, lengths = len(eliminated.order), eliminated.tails, eliminated.heads, eliminated.lengths
    degrees = np.bincount(tails, minlength=nodes) + np.bincount(heads, minlength=nodes)
    degrees[eliminated.order] = -1
    # Hubs come first, since most shortest paths pass through them.
    order = np.concatenate([eliminated.order, stable_order(-degrees)[: nodes - core]]).astype(np.uint32)
    places = np.empty_like(order)
    places[order] = np.arange(nodes)
    starts, ends = places[tails], places[heads]
    down = ends < np.minimum(starts, core)
    ahead = arcs_by_tail(nodes, starts[~down], ends[~down], lengths[~down])
    behind = arcs_by_tail(nodes, ends[down], starts[down], lengths[down])
    inboxes = np.append(0, np.cumsum(np.bincount(ahead.heads[ahead.offsets[core] :], minlength=nodes)))
    lists = (ahead.offsets, ahead.heads, behind.offsets, behind.heads, inboxes.astype(np.uint32))
    return Hierarchy(places, core, *lists, np.concatenate([ahead.lengths, behind.lengths]))


@dataclass(frozen=True)
class Sweeps:
    hierarchy: Hierarchy
    lengths: Array  # the hierarchy's, in the type to work in
    longest_arc: float
    _own: PerThread = field(default_factory=PerThread)
    name = "sweeps"

    @staticmethod
    def of(arcs: Arcs, eliminated: Eliminated, dtype: np.dtype[Any]) -> "Sweeps":
        built = hierarchy(arcs.nodes, eliminated)
        narrowed = np.minimum(built.lengths, float(infinity(dtype))).astype(dtype)
        return Sweeps(built, built.lengths if dtype == np.float64 else narrowed, float(arcs.lengths.max(initial=0)))

    @property
    def lanes(self) -> int:
        return ROW_BYTES // self.lengths.itemsize

    @property
    def working_bytes(self) -> int:
        return (ROW_BYTES + 8) * len(self.hierarchy.places) + 12 * int(self.hierarchy.inboxes[-1])

    def rows(self, sources: Array, request: Request, room: Array | None) -> Array:
        rows, targets = request.room_for(sources, room), self.hierarchy.places[request.targets]
        self._in_batches(
            sources, lambda table, most, lanes: unpack(table, targets, 1.0, min(request.limit, most), rows[lanes])
        )
        # Rounding may leave a cycle of length zero slightly negative.
        own = np.flatnonzero(request.columns[sources] >= 0)
        rows[own, request.columns[sources[own]]] = 0
        return rows

    def all_rows(self, sources: Array) -> Array:
        """In float64, for one batch. The next call overwrites them."""
        nodes = len(self.hierarchy.places)
        request, room = self._own.get("rows", lambda: (Request.of(nodes, None, None), np.empty((self.lanes, nodes))))
        return self.rows(sources, request, room[: len(sources)])

    def accumulate(self, sources: Array, totals: Array) -> None:
        self._in_batches(
            sources, lambda table, most, lanes: _accumulate(table, self.hierarchy.places, most, sources[lanes], totals)
        )

    def work(self, sources: Array, most_steps: float) -> int:
        """The steps that one batch takes in the core. It gives up past `most_steps`."""
        return self._sweep(sources, self.lengths, most_steps)[1]

    def _in_batches(self, sources: Array, use: Any) -> None:
        """Calls use(table, the most that is finite in it, the span of the sources)."""
        dtype, most = self.lengths.dtype, float(np.finfo(np.float64).max)
        for lanes in spans(len(sources), self.lanes):
            table, _ = self._sweep(sources[lanes], self.lengths)
            if dtype.kind == "f":
                use(table, most, lanes)
            elif _longest(table.reshape(-1), infinity(dtype)) + self.longest_arc < infinity(dtype):
                use(table, float(infinity(dtype) - 1), lanes)
            else:
                for part in spans(lanes.stop - lanes.start, ROW_BYTES // 8):
                    wide = slice(lanes.start + part.start, lanes.start + part.stop)
                    use(self._sweep(sources[wide], self.hierarchy.lengths)[0], most, wide)

    def _sweep(self, sources: Array, lengths: Array, most_steps: float = np.inf) -> tuple[Array, int]:
        nodes, room = len(self.hierarchy.places), int(self.hierarchy.inboxes[-1])
        table = self._own.get("table", lambda: aligned((nodes, ROW_BYTES), np.uint8)).view(lengths.dtype)
        senders, offers = self._own.get("inboxes", lambda: (np.empty(room, np.uint32), np.empty(room)))
        ends, touched = self.hierarchy.inboxes.copy(), np.zeros(nodes, bool)
        table.fill(infinity(lengths.dtype))
        table[self.hierarchy.places[sources], np.arange(len(sources))] = 0
        touched[self.hierarchy.places[sources]] = True
        offers = offers.view(lengths.dtype)
        return table, _sweep(self.hierarchy, lengths, table, touched, ends, senders, offers, float(most_steps))


@lean_kernel
def _sweep(
    lists: Hierarchy,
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
    for _ in range(len(table) - lists.core + 1):  # more passes could only chase rounding around a cycle
        before = steps
        for place in range(lists.core, len(table)):
            if ends[place] == lists.inboxes[place] and not touched[place]:
                continue
            best = earlier = load_lanes(table, place)
            for offer in range(lists.inboxes[place], ends[place]):
                best = lowered(best, load_lanes(table, senders[offer]), offers[offer])
            ends[place] = lists.inboxes[place]
            if touched[place] or differ(best, earlier):
                touched[place] = False
                store_lanes(table, place, best)
                for arc in range(ahead[place], ahead[place + 1]):
                    offer = ends[heads[arc]]
                    ends[heads[arc]], senders[offer], offers[offer] = offer + 1, place, lengths[arc]
                    steps += 1
                steps += 4  # a node costs about as much as four arcs
        if steps == before:
            break
        steps += (len(table) - lists.core) // 4
        if steps > most_steps:
            return steps
    down = lengths[len(heads) :]
    for place in range(lists.core - 1, -1, -1):
        best = load_lanes(table, place)
        for arc in range(lists.behind[place], lists.behind[place + 1]):
            best = lowered(best, load_lanes(table, lists.tails[arc]), down[arc])
        store_lanes(table, place, best)
    return steps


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
