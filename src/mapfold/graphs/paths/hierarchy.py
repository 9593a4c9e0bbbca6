"""A contraction hierarchy with a core: the nodes that were taken out, in their order, and then those that remain.

It is useful after any round of contraction, and can be deepened later. So rounds go on only while each costs less than
it saves the searches at hand. Roads, grids, rings and trees dissolve; in a well-connected graph most of the core
remains.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.arcs import Arcs, in_walk_order
from mapfold.graphs.paths.contraction import contracted, steps_of
from mapfold.graphs.paths.rows import DIRECT, Rows, empty_rows, joined_rows
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array, inverse, stable_order

#: What crossing a core of so many nodes and arcs would cost all the searches, in the nanoseconds of `choice.py`.
CoreCost = Callable[[int, int], float]

_ROUND, _ROUND_ARC, _ROUND_STEP = 60_000, 25, 7
#: A round's paths of two arcs must fit in memory: at most so many for each arc of the graph.
MOST_STEPS_PER_ARC = 16
_LEAST_STEPS, _LOW_DEGREE = 1 << 22, 6
_WIDE_SHARE, _CACHED_NODES, _SAMPLE = 0.1, 1 << 15, 1001


class Hierarchy(NamedTuple):
    """Lists by place. In `up`, a node that was taken out has its arcs up, and any other its arcs in the core."""

    places: Array  # by node
    core: int  # the first place in it
    up: Rows
    down: Rows  # for each node that was taken out, the arcs that come down to it, whose `heads` are their tails

    @staticmethod
    def of(arcs: Arcs) -> "Hierarchy":
        """With all nodes in the core, in an order that keeps neighbours together."""
        rows = Rows(*arcs[:3], np.full(len(arcs.heads), DIRECT, np.uint32))
        flat = Hierarchy(np.arange(arcs.nodes, dtype=np.uint32), 0, rows, empty_rows(0, 0))
        if arcs.nodes <= _CACHED_NODES or _usual_gap(arcs) <= 4 * math.sqrt(arcs.nodes):
            return flat
        places = inverse(order := in_walk_order(arcs, flat.places)).view(np.uint32)
        return flat._replace(places=places, up=rows.take(order).renumbered(places))

    def core_rows(self) -> Rows:
        """Numbered from 0."""
        rows = self.up.part(self.core, self.up.nodes)
        return rows._replace(heads=rows.heads - np.uint32(self.core)) if self.core else rows

    def deepened(self, cost: CoreCost, most_steps: int, *, has_negatives: bool, fully: bool) -> "Hierarchy":
        """By the rounds that pay or, `fully`, by all that can be made."""
        graph, order, ups, downs = self.core_rows(), list[Array](), list[Rows](), list[Rows]()
        names, core = np.arange(self.core, self.up.nodes, dtype=np.uint32), self.core  # the places so far
        share = 1 / (1 + len(graph.heads) / max(graph.nodes, 1) / 2)  # that a round should save
        if graph.nodes and not is_wide(graph):
            share *= np.count_nonzero(np.diff(graph.offsets) <= _LOW_DEGREE) / graph.nodes
        while graph.nodes and len(graph.heads) < 2**31:  # a round packs two arcs into a signed word
            size, steps = (graph.nodes, len(graph.heads)), steps_of(graph, 0, graph.nodes)
            price = _ROUND + _ROUND_ARC * len(graph.heads) + _ROUND_STEP * steps
            if steps > max(most_steps, _LEAST_STEPS) or (price > share * cost(*size) and not fully):
                break
            done = contracted(graph, core, has_negatives=has_negatives)
            share = 1 - _weight(done.rest) / _weight(graph)
            if not len(done.taken) or (share <= 0 and not fully):
                break
            order.append(names.take(done.taken))
            ups.append(done.up.renumbered(names))
            downs.append(done.down.renumbered(names))
            graph, names, core = done.rest, names.take(done.kept), core + len(done.taken)
        if not order and (self.core or is_wide(graph)):
            return self
        # Most shortest paths pass through hubs, so those come first, unless the order keeps neighbours together.
        ranking = np.arange(graph.nodes) if is_wide(graph) else stable_order(-np.diff(graph.offsets).astype(np.int64))
        places = inverse(np.concatenate([np.arange(self.core, dtype=np.uint32), *order, names.take(ranking)]))
        up = joined_rows([self.up.part(0, self.core), *ups, graph.take(ranking).renumbered(names)])
        down, places = joined_rows([self.down, *downs]), places.view(np.uint32)
        return Hierarchy(places.take(self.places), core, up.renumbered(places), down.renumbered(places))

    def reversed(self) -> "Hierarchy":
        """That of the graph with its arcs turned."""
        turned = self.core_rows().transposed()
        up = joined_rows([self.down, turned._replace(heads=turned.heads + np.uint32(self.core))])
        return Hierarchy(self.places, self.core, up, self.up.part(0, self.core))

    def restricted(self, sources: Array, targets: Array) -> "Hierarchy":
        """What lies above these nodes, which alone keep places (Delling, Goldberg and Werneck's RPHAST)."""
        climbed, descended = np.zeros((2, self.up.nodes), bool)
        for marks, rows, nodes in ((climbed, self.up, sources), (descended, self.down, targets)):
            marks[self.places[nodes]] = marks[self.core :] = True
            _mark_above(rows, marks, self.core)
        kept, numbers = np.flatnonzero(climbed | descended), np.zeros(self.up.nodes, np.uint32)
        numbers[kept] = np.arange(len(kept))
        places, ends = np.zeros(len(self.places), np.uint32), np.concatenate([sources, targets])
        places[ends] = numbers[self.places[ends]]
        below = kept[: (core := len(kept) - (self.up.nodes - self.core))]
        up, down = self.up.take(kept, climbed[kept]), self.down.take(below, descended[below])
        return Hierarchy(places, core, up.renumbered(numbers), down.renumbered(numbers))


def is_wide(graph: Rows) -> bool:
    """Whether its arcs join nodes that are near in its order, as a map's do."""
    return _usual_gap(graph.arcs) < _WIDE_SHARE * graph.nodes


def _weight(graph: Rows) -> int:
    return len(graph.heads) + 4 * graph.nodes


def _usual_gap(arcs: Arcs) -> float:
    """Between the numbers of an arc's ends."""
    picked = np.arange(0, len(arcs.heads), len(arcs.heads) // _SAMPLE + 1, dtype=np.uint32)
    gaps = np.abs(np.searchsorted(arcs.offsets, picked, "right") - arcs.heads[picked])
    return float(np.sort(gaps)[3 * len(gaps) // 4]) if len(gaps) else 0.0


@lean_kernel
def _mark_above(rows: Rows, marks: Array, core: int) -> None:
    for place in range(core):
        if marks[place]:
            for arc in range(rows.offsets[place], rows.offsets[place + 1]):
                marks[rows.heads[arc]] = True
