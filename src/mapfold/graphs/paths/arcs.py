"""A graph as lists of out-neighbours, in the one form that does not depend on the order of the input."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from mapfold.data.graph import GraphData
from mapfold.data.matrix import Entries
from mapfold.data.needs import Needs
from mapfold.graphs.negative_cycles import cycle_error
from mapfold.graphs.paths.potentials import find_potentials
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, plain, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shared_memory import shared_from_root
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import thread_count

T = TypeVar("T")

MOST_ARCS = 2**32 - 1
_BYTES_PER_ARC, _BYTES_PER_NODE = 48, 64  # at the peak of building


class Arcs(NamedTuple):
    """Node u leads to heads[offsets[u]:offsets[u + 1]], in rising order, without loops or repeats.

    Numbers are unsigned, which spares kernels the test for a negative index.
    """

    offsets: Array
    heads: Array
    lengths: Array
    step: float = 0.0  # the length of every arc, if they share a positive one
    potentials: Array = np.empty(0)  # if any length is negative: length + potentials[tail] - potentials[head] never is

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
    return max(arranging_needs(nodes, arcs), 150 * arcs, thread_count() * each_thread)


def prepare_on_root(graph: GraphData, prepare: Callable[[Arcs], T], needs: Needs = search_needs) -> T:
    """Collective. Rank 0 builds the arcs, and every rank gets what `prepare` makes of them."""
    count = sum(graph.arcs.survey(len))
    if count > MOST_ARCS:
        raise InputError(f"{graph.name} has {count:,} edges, and a search takes at most {MOST_ARCS:,}")
    what = f"the {count:,} edges of {graph.name}"
    require(what, shared=arranging_needs(len(graph), count), later=needs(len(graph), count))
    with statistics.phase("prepare"):
        gathered = world().gather(list(tasks("prepare", graph.arcs.entries, lambda _, part: part).values()))
        return shared_from_root(lambda: prepare(_build(graph, gathered)))


def _build(graph: GraphData, gathered: list[list[Entries]]) -> Arcs:
    edges = Entries.join([part for parts in gathered for part in parts])
    gathered.clear()
    lengths = edges.values
    arcs = _transposed(arcs_by_tail(len(graph), edges.columns, edges.rows, lengths))
    if (least := float(lengths.min(initial=np.inf))) < 0:
        if len(loops := edges.rows[(edges.rows == edges.columns) & (lengths < 0)]):
            raise cycle_error(graph, int(loops.min()))
        potentials, on_cycle = find_potentials(arcs.offsets, arcs.heads, arcs.lengths)
        if on_cycle >= 0:
            raise cycle_error(graph, on_cycle)
        return arcs._replace(potentials=potentials)
    least, greatest = (arcs.lengths.min(), arcs.lengths.max()) if len(arcs.lengths) else (1, 1)
    return arcs._replace(step=float(least) if least == greatest else 0.0)


def arcs_by_tail(nodes: int, tails: Array, heads: Array, lengths: Array) -> Arcs:
    """By tail, and otherwise as given."""
    tails, heads = plain(tails, np.uint32), plain(heads, np.uint32)
    arcs = Arcs(_offsets(tails, nodes), np.empty_like(heads), np.empty(len(heads)))
    _group(tails, heads, plain(lengths, np.float64), arcs.offsets.copy(), arcs.heads, arcs.lengths)
    return arcs


def _offsets(tails: Array, nodes: int) -> Array:
    offsets = np.zeros(nodes + 1, np.uint32)
    _count(tails, offsets)
    return offsets


def _transposed(arcs: Arcs) -> Arcs:
    turned = arcs_by_tail(arcs.nodes, arcs.heads, arcs.tails(), arcs.lengths)
    count = _drop_loops_and_repeats(turned.offsets, turned.heads, turned.lengths)
    return Arcs(turned.offsets, turned.heads[:count], turned.lengths[:count])


@lean_kernel
def _count(tails: Array, offsets: Array) -> None:
    for tail in tails:
        offsets[tail + 1] += 1
    for node in range(1, len(offsets)):
        offsets[node] += offsets[node - 1]


@lean_kernel
def _group(tails: Array, heads: Array, lengths: Array, ends: Array, to_heads: Array, to_lengths: Array) -> None:
    for arc in range(len(tails)):
        place = ends[tails[arc]]
        ends[tails[arc]] = place + 1
        to_heads[place], to_lengths[place] = heads[arc], lengths[arc] + 0.0  # -0.0 would show in a minimum


@lean_kernel
def _drop_loops_and_repeats(offsets: Array, heads: Array, lengths: Array) -> int:
    count = 0
    for node in range(len(offsets) - 1):
        start, offsets[node] = offsets[node], count
        for arc in range(start, offsets[node + 1]):
            if count > offsets[node] and heads[arc] == heads[count - 1]:
                lengths[count - 1] = min(lengths[count - 1], lengths[arc])
            elif heads[arc] != node:
                heads[count], lengths[count] = heads[arc], lengths[arc]
                count += 1
    offsets[-1] = count
    return count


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
