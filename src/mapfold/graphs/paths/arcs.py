"""A graph as lists of out-neighbours, in the one form that does not depend on the order of the input."""

from typing import NamedTuple

import numpy as np

from mapfold.data.graph import GraphData
from mapfold.data.matrix import BothWays, Entries
from mapfold.data.nodes.routing import equal_bounds, homes_by_range
from mapfold.graphs.negative_cycles import cycle_error
from mapfold.graphs.paths.potentials import find_potentials
from mapfold.graphs.paths.request import TIE
from mapfold.jit.compiler import lean_kernel, signed
from mapfold.runtime.arrays import Array, read_only, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shared_memory import shared_concatenations, shared_from_root
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import thread_count

MOST_ARCS = 2**32 - 1
_BYTES_PER_ARC, _BYTES_PER_NODE = 48, 64  # at the peak of building
#: For each arc, at the peak of making a hierarchy.
HIERARCHY_BYTES = 150
_MOST_MOVES = 2


class Arcs(NamedTuple):
    """Node u leads to heads[offsets[u]:offsets[u + 1]], in rising order, without loops or repeats.

    Numbers are unsigned, which spares kernels the test for a negative index.
    """

    offsets: Array
    heads: Array
    lengths: Array
    step: float = 0.0  # the length of every arc, if they share a positive one
    potentials: Array = np.empty(0)  # if any length is negative: length + potentials[tail] - potentials[head] never is
    tie: float = TIE  # paths whose lengths differ by this share count as equally short

    @property
    def nodes(self) -> int:
        return len(self.offsets) - 1

    def tails(self) -> Array:
        return np.repeat(np.arange(self.nodes, dtype=np.uint32), np.diff(self.offsets))

    def reversed(self) -> "Arcs":
        return _transposed(self)._replace(step=self.step, potentials=-self.potentials)


def arranging_needs(nodes: float, arcs: float) -> float:
    return _BYTES_PER_ARC * arcs + _BYTES_PER_NODE * nodes


def search_needs(nodes: float, arcs: float) -> float:
    """A bound for any method of finding distances: shortcuts for sweeps, or each thread's tables and stripes."""
    each_thread = 304 * nodes + min(1024 * nodes, 1 << 27) + (1 << 23)
    return max(arranging_needs(nodes, arcs), HIERARCHY_BYTES * arcs, thread_count() * each_thread)


def arranged(graph: GraphData) -> Arcs:
    """Collective. All ranks arrange the arcs, and the ranks of a node share them."""
    arcs, loop = _arranged_alone(graph) if world().size == 1 else _arranged_together(graph)
    if loop < len(graph):
        raise cycle_error(graph, loop)
    return shared_from_root(lambda: _finished(graph, arcs), already=arcs[:3])


def _arranged_alone(graph: GraphData) -> tuple[Arcs, int]:
    """The arcs, and the first node with a loop of negative length or else the number of nodes."""
    parts = list(tasks("prepare", graph.arcs.entries, lambda _, part: part).values())
    arcs, loop = (
        arcs_by_tail(len(graph), parts),
        min((_negative_loop(graph, part) for part in parts), default=len(graph)),
    )
    del parts
    if not _sort_short_rows(arcs.offsets, arcs.heads, arcs.lengths):
        turned = _transposed(arcs)  # which sorts the rows
        return turned if isinstance(graph.arcs.entries, BothWays) else _transposed(turned), loop
    return _distinct(arcs), loop


def _arranged_together(graph: GraphData) -> tuple[Arcs, int]:
    """Each rank sorts the arcs of a range of tails, and a node keeps one copy of them all."""
    ranks, bounds = world(), equal_bounds(len(graph))
    arrived = shuffle("prepare", graph.arcs.entries, lambda part: part.by_label(homes_by_range(part.rows, bounds)))
    edges, (first, stop) = Entries.of_stored(arrived.pop(ranks.rank, [])).sorted(), bounds[ranks.rank :][:2]
    own = arcs_by_tail(stop - first, [Entries(edges.rows - np.int32(first), edges.columns, edges.stated)])
    count = _drop_loops_and_repeats(own.offsets, own.heads, own.lengths, first)
    counts, loops = zip(*ranks.allgather((count, _negative_loop(graph, edges))), strict=True)
    offsets = own.offsets[ranks.rank > 0 :] + np.uint32(sum(counts[: ranks.rank]))
    offsets, heads, lengths = shared_concatenations([offsets, own.heads[:count], own.lengths[:count]])
    return Arcs(offsets, heads, lengths), min(loops)


def _negative_loop(graph: GraphData, edges: Entries) -> int:
    if edges.stated is None or edges.stated.min(initial=0) >= 0:
        return len(graph)
    return int(edges.rows[(edges.rows == edges.columns) & (edges.stated < 0)].min(initial=len(graph)))


def _finished(graph: GraphData, arcs: Arcs) -> Arcs:
    least, greatest = (arcs.lengths.min(), arcs.lengths.max()) if len(arcs.lengths) else (1, 1)
    if least < 0:
        potentials, on_cycle = find_potentials(arcs.offsets, arcs.heads, arcs.lengths)
        if on_cycle >= 0:
            raise cycle_error(graph, on_cycle)
        return arcs._replace(potentials=potentials)
    return arcs._replace(step=float(least) if least == greatest else 0.0)


def arcs_by_tail(nodes: int, parts: list[Entries]) -> Arcs:
    """By tail, and otherwise as given."""
    ends, count = np.zeros(nodes + 2, np.uint32), sum(map(len, parts))
    for part in parts:
        _count(_unsigned(part.rows), ends[2:])
    np.cumsum(ends, out=ends)
    arcs = Arcs(ends[:-1], np.empty(count, np.uint32), np.empty(count))
    for part in parts:
        lengths = read_only(part.values, np.float64)
        _group(_unsigned(part.rows), _unsigned(part.columns), lengths, ends[1:], arcs.heads, arcs.lengths)
    return arcs


def _unsigned(nodes: Array) -> Array:
    return read_only(nodes.view(np.uint32) if nodes.dtype == np.int32 else nodes, np.uint32)


def _transposed(arcs: Arcs) -> Arcs:
    return _distinct(arcs_by_tail(arcs.nodes, [Entries(arcs.heads, arcs.tails(), arcs.lengths)]))


def _distinct(arcs: Arcs) -> Arcs:
    count = _drop_loops_and_repeats(arcs.offsets, arcs.heads, arcs.lengths, 0)
    return Arcs(arcs.offsets, arcs.heads[:count], arcs.lengths[:count])


@lean_kernel
def _count(tails: Array, counts: Array) -> None:
    for tail in tails:
        counts[tail] += 1


@lean_kernel
def _group(tails: Array, heads: Array, lengths: Array, ends: Array, to_heads: Array, to_lengths: Array) -> None:
    for arc in range(len(tails)):
        place = ends[tails[arc]]
        ends[tails[arc]] = place + 1
        to_heads[place], to_lengths[place] = heads[arc], lengths[arc] + 0.0  # -0.0 would show in a minimum


@lean_kernel
def _sort_short_rows(offsets: Array, heads: Array, lengths: Array) -> bool:
    """By insertion. Gives up, and returns False, once that has taken longer than turning the graph twice would."""
    moves = 0
    for node in range(len(offsets) - 1):
        for arc in range(offsets[node] + np.uint32(1), offsets[node + 1]):
            head, length, place = heads[arc], lengths[arc], np.uint32(arc)
            if heads[place - np.uint32(1)] <= head:
                continue
            while place > offsets[node] and heads[place - np.uint32(1)] > head:
                heads[place], lengths[place] = heads[place - np.uint32(1)], lengths[place - np.uint32(1)]
                place, moves = np.uint32(place - 1), moves + 1
            heads[place], lengths[place] = head, length
            if moves > _MOST_MOVES * (arc + 1024):
                return False
    return True


@lean_kernel
def _drop_loops_and_repeats(offsets: Array, heads: Array, lengths: Array, first: int) -> int:
    count = np.uint64(0)
    for node in range(len(offsets) - 1):
        start, offsets[node], last = offsets[node], count, -1
        for arc in range(start, offsets[node + 1]):
            if heads[arc] == last:
                lengths[count - np.uint64(1)] = min(lengths[count - np.uint64(1)], lengths[arc])
            elif heads[arc] != first + node:
                heads[count], lengths[count], last = heads[arc], lengths[arc], signed(heads[arc])
                count += np.uint64(1)
    offsets[-1] = count
    return int(count)


def in_walk_order(arcs: Arcs, nodes: Array) -> Array:
    """The nodes as breadth-first walks from the hubs meet them, which keeps neighbours together."""
    order, seen = np.empty(arcs.nodes, np.uint32), np.zeros(arcs.nodes, bool)
    _walk(arcs, stable_order(-np.diff(arcs.offsets).astype(np.int64)), order, seen)
    seen[nodes] = False
    return order[~seen[order]]


@lean_kernel
def _walk(arcs: Arcs, starts: Array, order: Array, seen: Array) -> None:
    done = count = 0
    for start in starts:
        if not seen[start]:
            seen[start], order[count] = True, start
            count += 1
        while done < count:
            for head in arcs.heads[arcs.offsets[order[done]] : arcs.offsets[order[done] + 1]]:
                if not seen[head]:
                    seen[head], order[count] = True, head
                    count += 1
            done += 1
