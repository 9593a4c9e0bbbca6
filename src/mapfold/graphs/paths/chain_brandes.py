"""Brandes' algorithm on junctions alone, for graphs with trees, cut nodes and chains (`blocks.py` and `chains.py`).

A chain that is not a shortest path is entered from both ends, up to a split. So its nodes weigh on those two junctions,
and a source need only note the split; one pass along each chain at the end turns the notes into flows. A source within
a chain reaches the rest through its two ends, whose searches serve all the chain's nodes. Every sum is of positive
terms. The work for a source is that of the junctions and chains of its block.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.blocks import blocks_of
from mapfold.graphs.paths.brandes import BEHIND, NO_FLOWS, PATHS, UNSEEN, count_paths, list_by_length, share_paths
from mapfold.graphs.paths.chains import NONE, Chains, Junctions, chains_of
from mapfold.graphs.paths.request import DEPENDENCY, LONGEST, TIE
from mapfold.graphs.paths.search import NO_GOAL, search
from mapfold.graphs.paths.wavefront import Space
from mapfold.jit.compiler import inlined_kernel, lean_kernel, signed
from mapfold.runtime.arrays import Array, Index
from mapfold.runtime.threads import PerThread

#: In the nanoseconds of `choice.py`, for a source: a junction, arc and chain of its block, and a node of its chain.
_JUNCTION, _ARC, _CHAIN, _OWN_NODE, _SEARCHED_JUNCTION = 20, 6, 8, 6, 60


class _Work(NamedTuple):
    arcs: Arcs  # the junctions', with lengths of its own in which a source's chain is closed
    space: Space
    from_ends: tuple[Space, Space]  # by the side that a source leaves its chain on
    done: Array
    listed: Array
    state: Array
    splits: Array  # by chain, the last position that is reached from its start; a source begins at the last one's


class _Sums(NamedTuple):
    """Over the sources, each times its weight."""

    dependencies: Array  # by junction
    flows: Array  # by the junctions' arcs
    stops: Array  # by position and side, the sources whose paths from that junction end there
    passing: Array  # by position and side, the flow onwards from the chain's other nodes
    starting: Array  # and that from the node itself


@dataclass(frozen=True)
class ChainBrandes:
    """Its sources are the junctions, and then the positions in chains."""

    junctions: Junctions
    chains: Chains
    crossings: Array
    _own: PerThread = field(default_factory=PerThread)
    name = "brandes on junctions"

    @staticmethod
    def of(arcs: Arcs, turned: Arcs) -> "ChainBrandes":
        blocks = blocks_of(arcs, turned)
        return ChainBrandes(*chains_of(blocks, arcs.nodes), blocks.crossings)

    @property
    def sources(self) -> Array:
        return np.concatenate(
            [np.arange(count := len(self.junctions.nodes)), count + np.flatnonzero(self.chains.weights)]
        )

    @property
    def working_bytes(self) -> int:
        return 160 * len(self.junctions.nodes) + 28 * len(self.junctions.tails) + 56 * len(self.chains.nodes)

    def cost(self) -> float:
        """For all the sources."""
        junctions, lengths = self.junctions, np.diff(self.chains.bounds) - 2.0
        blocks, counts = junctions.blocks, np.diff(junctions.chains).ravel()
        sizes, arcs = np.bincount(blocks), np.bincount(blocks, np.diff(junctions.arcs.offsets))
        each = (_JUNCTION * sizes + _ARC * arcs)[blocks] + _CHAIN * counts
        searches, starts = _SEARCHED_JUNCTION * sizes[blocks], self.chains.ends[:, 0]
        return float(
            (each + searches).sum() + (lengths * (each[starts] + _OWN_NODE * lengths) + 2 * searches[starts]).sum()
        )

    def accumulate(self, sources: Array, totals: Array, flows: Array = NO_FLOWS) -> None:
        """As Brandes', less squares and distances. Too many paths for a float make a longest distance infinite."""
        junctions, chains = self.junctions, self.chains
        by_position = np.zeros((3, len(chains.nodes), 2))
        sums = _Sums(np.zeros(len(junctions.nodes)), np.zeros((len(junctions.tails), 2)), *by_position)
        if not _accumulate(junctions, chains, self._own.get("work", self._new_work), sources, sums):
            totals[0, LONGEST] = np.inf
        _add_up(junctions, chains, sums, totals, flows)
        if not sources[0]:
            totals[:, DEPENDENCY] += self.crossings

    def _new_work(self) -> _Work:
        arcs, size = self.junctions.arcs, len(self.junctions.nodes)
        return _Work(
            arcs._replace(lengths=arcs.lengths.copy()),
            Space.of(size),
            (Space.of(size), Space.of(size)),
            np.full(size, UNSEEN, np.uint32),
            np.empty(len(arcs.heads) + 1, np.uint32),
            np.zeros((size, 2)),
            self.chains.bounds[:-1].copy(),
        )


@lean_kernel
def _accumulate(junctions: Junctions, chains: Chains, work: _Work, sources: Array, sums: _Sums) -> bool:
    """Returns whether every count of paths fitted a float."""
    size, first, fits = len(junctions.nodes), 0, True
    while first < len(sources):
        stop, source = first + 1, sources[first]
        if source < size:
            count = search(work.arcs, work.space, source, np.inf, signed(NO_GOAL))
            fits &= _from_source(junctions, chains, work, sums, count, source, signed(NONE), 0.0, 0.0)
        else:
            chain = chains.chains[source - size]
            while stop < len(sources) and sources[stop] - size < chains.bounds[chain + 1]:
                stop += 1
            fits &= _from_chain(junctions, chains, work, sums, chain, sources[first:stop])
        first = stop
    return fits


@lean_kernel
def _from_chain(junctions: Junctions, chains: Chains, work: _Work, sums: _Sums, chain: int, sources: Array) -> bool:
    (ahead, behind), fits = work.from_ends, True
    for arc in chains.through[chain]:
        if arc != NONE:
            work.arcs.lengths[arc] = np.inf
    forth, back = search(work.arcs, ahead, chains.ends[chain, 1], np.inf, signed(NO_GOAL)), 0
    if chains.through[chain, 1] != NONE:
        back = search(work.arcs, behind, chains.ends[chain, 0], np.inf, signed(NO_GOAL))
    for source in sources:
        position, to_end, to_start = source - len(junctions.nodes), 0.0, 0.0
        for later in range(position, chains.bounds[chain + 1] - 1):
            to_end += chains.steps[later, 0]
        for earlier in range(position, chains.bounds[chain], -1):
            to_start += chains.steps[earlier, 1]
        count = _merge(work.space, ahead, behind, forth, back, to_end, to_start)
        fits &= _from_source(junctions, chains, work, sums, count, chains.ends[chain, 0], position, to_end, to_start)
    for space, count in ((ahead, forth), (behind, back)):
        for node in space.order[:count]:
            space.distances[node] = np.inf
    for arc in chains.through[chain]:
        if arc != NONE:
            work.arcs.lengths[arc] = junctions.arcs.lengths[arc]
    return fits


@inlined_kernel
def _merge(space: Space, one: Space, other: Space, ones: int, others: int, to_one: float, to_other: float) -> int:
    """The distances by the better of two searches, in an order in which every shortest path runs forwards.

    A node that one search clearly wins has only such nodes before it. So each one's come in its order, and ties last.
    """
    count = ties = np.uint64(0)
    for node in one.order[:ones]:
        own, rival = to_one + one.distances[node], to_other + other.distances[node]
        space.distances[node], space.order[count], space.heap[ties] = (own if own < rival else rival), node, node
        is_won = own * (1 + TIE) < rival
        count, ties = count + np.uint64(is_won), ties + np.uint64((not is_won) & (own <= rival * (1 + TIE)))
    for node in other.order[:others]:
        own, rival = to_other + other.distances[node], to_one + one.distances[node]
        space.distances[node], space.order[count] = (own if own < rival else rival), node
        count += np.uint64(own * (1 + TIE) < rival)
    for place in range(ties):
        space.order[count + place] = space.heap[place]
    return int(count + ties)


@lean_kernel
def _from_source(
    junctions: Junctions,
    chains: Chains,
    work: _Work,
    sums: _Sums,
    count: int,
    junction: int,
    position: int,
    to_end: float,
    to_start: float,
) -> bool:
    """The source is that junction or, with a position, in a chain from it. `work.space` has its search."""
    space, state, own = work.space, work.state, NONE if position == NONE else chains.chains[position]
    weight = junctions.weights[junction] if position == NONE else chains.weights[position]
    leaves_forth = leaves_back = False
    if position == NONE:
        state[junction, PATHS] = 1
    else:
        leaves_forth = to_end <= space.distances[chains.ends[own, 1]] * (1 + TIE)
        leaves_back = to_start <= space.distances[junction] * (1 + TIE) and to_start < np.inf
        state[chains.ends[own, 1], PATHS] += leaves_forth
        state[junction, PATHS] += leaves_back
    shortest = work.listed[: list_by_length(work.arcs, space, work.done, work.listed, count)]
    fits = count_paths(work.arcs.heads, junctions.tails, shortest, state)
    for chain in range(junctions.chains[junction, 0], junctions.chains[junction, 1]):
        if chain != own:
            _split(chains, work, sums, chain, weight)
    if position != NONE:
        last, last_share = _split_own(chains, work, sums, position, signed(0))
        first, first_share = _split_own(chains, work, sums, position, signed(1))
    for node in space.order[:count]:
        state[node, BEHIND] /= state[node, PATHS]
    share_paths(work.arcs.heads, junctions.tails, shortest, state, junctions.weights, weight, sums.flows)
    if position != NONE:
        _flow_own(junctions, chains, work, sums, position, signed(0), last, last_share, leaves_forth)
        _flow_own(junctions, chains, work, sums, position, signed(1), first, first_share, leaves_back)
    else:
        state[junction, BEHIND] = 0
    for node in space.order[:count]:
        sums.dependencies[node] += weight * state[node, PATHS] * state[node, BEHIND]
        work.done[node], space.distances[node], state[node, PATHS], state[node, BEHIND] = UNSEEN, np.inf, 0, 0
    return fits


@inlined_kernel
def _split(chains: Chains, work: _Work, sums: _Sums, chain: Index, weight: float) -> None:
    """Adds the weight of the nodes that are reached from each end to what is behind that junction."""
    start, end, state = np.uint64(chains.ends[chain, 0]), np.uint64(chains.ends[chain, 1]), work.state
    to_start, to_end, reach, one = work.space.distances[start], work.space.distances[end], chains.reach, np.uint64(1)
    if to_start == np.inf:
        return
    first, last, split = (
        np.uint64(chains.bounds[chain]),
        np.uint64(chains.bounds[chain + 1] - 2),
        np.uint64(work.splits[chain]),
    )
    while split < last and to_start + reach[split + one, 0] <= (to_end + reach[split + one, 1]) * (1 + TIE):
        split += one
    while split > first and to_start + reach[split, 0] > (to_end + reach[split, 1]) * (1 + TIE):
        split -= one
    work.splits[chain], early, share = split, chains.before[split], 0.0
    if split > first and to_end + reach[split, 1] <= (to_start + reach[split, 0]) * (1 + TIE):
        share = state[end, PATHS] / (state[start, PATHS] + state[end, PATHS])  # of that node's paths, from the end
        own = state[start, PATHS] / (state[start, PATHS] + state[end, PATHS])
        state[start, BEHIND] += chains.before[split - one] + own * chains.weights[split]
        state[end, BEHIND] += chains.before[last] - early + share * chains.weights[split]
        _stop(sums, split, own * weight)
        _stop(sums, split - one, share * weight)
        return
    state[start, BEHIND] += early
    state[end, BEHIND] += chains.before[last] - early
    _stop(sums, split, weight)


@inlined_kernel
def _stop(sums: _Sums, split: Index, weight: float) -> None:
    sums.stops[split, 0] += weight
    sums.stops[split + np.uint64(1), 1] += weight


@lean_kernel
def _split_own(chains: Chains, work: _Work, sums: _Sums, position: int, side: int) -> tuple[int, float]:
    """On one side of the source: the last node that it reaches directly, and the share of that node's paths that do."""
    chain, step = chains.chains[position], -1 if side else 1
    end, bound = chains.ends[chain, 1 - side], chains.bounds[chain] if side else chains.bounds[chain + 1] - 1
    to_end, paths, last, direct, share = work.space.distances[end], work.state[end, PATHS], position, 0.0, 1.0
    while last + step != bound and share == 1:
        direct += chains.steps[last, side]
        around = to_end + chains.reach[last + step, 1 - side]
        if direct == np.inf or direct > around * (1 + TIE):
            break
        last, share = last + step, 1 / (1 + paths) if around <= direct * (1 + TIE) else 1.0
    if to_end < np.inf:
        beyond = chains.before[last - 1] if side else chains.before[bound] - chains.before[last]
        rest = 0.0 if share == 1 else paths / (1 + paths)
        work.state[end, BEHIND] += beyond + rest * chains.weights[last]
        sums.stops[last + step, 1 - side] += share * chains.weights[position]
        sums.stops[last, 1 - side] += rest * chains.weights[position]
    return last, share


@lean_kernel
def _flow_own(
    junctions: Junctions,
    chains: Chains,
    work: _Work,
    sums: _Sums,
    position: int,
    side: int,
    last: int,
    share: float,
    leaves: bool,
) -> None:
    """Along the source's own chain, on one side."""
    end, step, weight = chains.ends[chains.chains[position], 1 - side], -1 if side else 1, chains.weights[position]
    flow = junctions.weights[end] / work.state[end, PATHS] + work.state[end, BEHIND] if leaves else 0.0
    for node in range(last, position, -step):
        sums.passing[node, side] += weight * flow
        flow += chains.weights[node] * (share if node == last else 1.0)
    sums.starting[position, side] += weight * flow


@lean_kernel
def _add_up(junctions: Junctions, chains: Chains, sums: _Sums, totals: Array, flows: Array) -> None:
    for junction in range(len(junctions.nodes)):
        totals[junctions.nodes[junction], DEPENDENCY] += sums.dependencies[junction]
    for arc in range(len(junctions.plain) if len(flows) else 0):
        if junctions.plain[arc] != NONE:
            flows[junctions.plain[arc], 0] += sums.flows[arc, 0]
    for chain in range(len(chains.ends)):
        for side in range(2):
            if chains.through[chain, side] == NONE:
                continue
            first, last, step = chains.bounds[chain], chains.bounds[chain + 1] - 1, -1 if side else 1
            flow, sources = sums.flows[chains.through[chain, side], 0], 0.0
            for position in range(first + 1 if side else last - 1, last + 1 if side else first - 1, -step):
                onwards = flow + sums.passing[position, side]
                if len(flows):
                    flows[chains.arcs[position, side], 0] += onwards + sums.starting[position, side]
                if chains.weights[position]:
                    totals[chains.nodes[position], DEPENDENCY] += onwards
                sources += sums.stops[position, side]
                flow += sources * chains.weights[position]
