"""One round of contraction: takes out nodes of which no two are neighbours, and adds shortcuts that keep the distances.

This is how a contraction hierarchy is made (Geisberger, Sanders, Schultes and Delling), but from the arcs' tails. Each
node looks three or more arcs ahead, and lists the paths of two arcs that it finds no witness for: no other path that is
as short. One look thus prices all the nodes at once, and finds their shortcuts. It takes about 4d² steps for a node of
degree d, where a search from each neighbour would take d³. It also finds the arcs that have a witness themselves.
"""

from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.rows import Rows, empty_rows
from mapfold.jit.compiler import kernel, lean_kernel, signed
from mapfold.jit.hashing import mixed
from mapfold.runtime.arrays import Array
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import PerThread, parallel, thread_count

#: A node with more arcs is never taken out, and is the middle of no witness.
MOST_DEGREE = 96
#: Sums that differ by this share may be equal but for rounding. Beside the longest arc, a slight one may be lost in it.
_ROUNDING, _SLIGHT = 4e-16, 1e-12
#: A node looks beyond those within so many times the mean distance of all that it has met.
_REACH = 1.1
#: The cheapest share of the nodes compete, in so many passes.
_SHARE, _PASSES = 0.5, 3
_PRICES, _PRICE_OF_ONE = 1024, 64
_THREADED_ARCS, _BAND = 1 << 15, 1 << 14
_DIRECT_ARC, _WITNESSED = -1, -2
_OPEN, _TAKEN, _KEPT = range(3)


class Round(NamedTuple):
    """Nodes are numbered as they were before it, but in `rest`."""

    taken: Array
    kept: Array
    up: Rows  # the arcs from each taken node
    down: Rows  # those to each, whose `heads` are their tails
    rest: Rows


class _Paths(NamedTuple):
    """Those of two arcs without a witness, from the tails of a band."""

    top: int
    ends: Array  # by tail
    firsts: Array
    seconds: Array


class _Space(NamedTuple):
    best: Array  # by node; NaN if it has not been met
    paths: Array  # by node, the first arc above the second; or else one of the marks
    touched: Array


def contracted(graph: Rows, first_place: int, *, has_negatives: bool) -> Round:
    """The nodes that it takes out get the places from `first_place` on.

    With negative lengths, a part of a path may be longer than the whole. Only a shortcut then replaces an arc.
    """
    size, spaces, rivals = graph.nodes, PerThread(), np.empty(len(graph.heads), np.uint32)
    threads, discounts = thread_count() if len(graph.heads) > _THREADED_ARCS else 1, _discounts(graph, has_negatives)

    def look(band: slice) -> _Paths:
        firsts, seconds = np.empty((2, steps_of(graph, band.start, band.stop) + 1), np.uint32)
        paths = _Paths(band.start, np.empty(band.stop - band.start, np.int64), firsts, seconds)
        _look_ahead(graph, spaces.get("space", lambda: _new_space(size)), discounts, has_negatives, paths, rivals)
        return paths

    bands, tallies = (
        parallel(look, spans(size, min(-(-size // threads), _BAND)), threads),
        np.zeros((size, 2), np.int32),
    )
    for paths in bands:
        _count_shortcuts(graph.heads, paths, tallies)
    is_taken, numbers = _chosen(graph, _keys(graph, tallies, first_place))
    taken, kept = np.flatnonzero(is_taken[:size]), np.flatnonzero(~is_taken[:size])
    rest, rows = empty_rows(len(kept), len(graph.heads) + int(tallies[taken, 0].sum()) + 1), 0
    for paths in bands:
        rows = _add_rows(graph, rivals, is_taken, numbers, first_place, paths, rest, rows)
    return Round(taken, kept, *_arcs_of_taken(graph, is_taken, numbers, len(taken)), rest.trimmed())


def _new_space(size: int) -> _Space:
    return _Space(np.full(size, np.nan), np.empty(size, np.int64), np.empty(size + 1, np.uint32))


@lean_kernel
def steps_of(graph: Rows, top: int, bottom: int) -> int:
    """The paths of two arcs from these tails."""
    steps = 0
    for head in graph.heads[graph.offsets[top] : graph.offsets[bottom]]:
        degree = signed(graph.offsets[head + np.uint32(1)] - graph.offsets[head])
        steps += degree * (degree <= MOST_DEGREE)
    return steps


@kernel
def _discounts(graph: Rows, has_negatives: bool) -> Array:
    """By node, what a path's length is multiplied by to say whether it wins a tie, if its arc is the first or last.

    It may win only if its parts are shorter than itself, or two paths could each be the other's witness.
    """
    discounts, longest = np.empty(len(graph.offsets) - 1), 0.0
    for length in graph.lengths:
        longest = length if length > longest else longest
    for node in range(len(discounts)):
        is_slight = has_negatives
        for arc in range(graph.offsets[node], graph.offsets[node + 1]):
            is_slight |= graph.lengths[arc] <= _SLIGHT * longest
        discounts[node] = 1.0 if is_slight else 1 - _ROUNDING
    return discounts


@lean_kernel
def _look_ahead(
    graph: Rows, space: _Space, discounts: Array, has_negatives: bool, found: _Paths, rivals: Array
) -> None:
    """Each arc gets the node whose taking out would end it: by `is_taken`, the size is always and the next never."""
    (offsets, heads, lengths, _), (best, paths, touched), listed = graph, space, np.uint64(0)
    for row in range(len(found.ends)):
        tail, count = np.uint32(found.top + row), np.uint64(0)
        start, stop, best[tail] = offsets[tail], offsets[tail + np.uint32(1)], -np.inf
        for arc in range(start, stop):
            best[heads[arc]], paths[heads[arc]], touched[count] = lengths[arc], _DIRECT_ARC, heads[arc]
            count += np.uint64(1)
        for arc in range(start, stop):
            middle, length, first = heads[arc], lengths[arc], signed(arc) << 32
            if offsets[middle + np.uint32(1)] - offsets[middle] > MOST_DEGREE:
                continue
            discount = discounts[tail] if discounts[tail] > discounts[middle] else discounts[middle]
            for far in range(offsets[middle], offsets[middle + np.uint32(1)]):
                head, through = heads[far], length + lengths[far]
                before, path, touched[count] = best[head], paths[head], head
                count += np.uint64(before != before)
                is_longer = through * discount >= before
                best[head], paths[head] = (before if is_longer else through), (path if is_longer else first | far)
        total = 0.0
        for head in touched[:count]:
            total += best[head]
        limit = -np.inf if has_negatives else _REACH * total / count
        for middle in touched[:count]:
            length, degree = best[middle], offsets[middle + np.uint32(1)] - offsets[middle]
            if (paths[middle] == _DIRECT_ARC) | (length > limit) | (degree > MOST_DEGREE):
                continue
            discount = discounts[tail] if discounts[tail] > discounts[middle] else discounts[middle]
            for far in range(offsets[middle], offsets[middle + np.uint32(1)]):
                if (length + lengths[far]) * discount < best[heads[far]]:
                    best[heads[far]], paths[heads[far]] = length + lengths[far], _WITNESSED
        for arc in range(start, stop):
            path = paths[heads[arc]]
            rivals[arc] = heads[path >> 32] if has_negatives and path >= 0 else len(best) + (path == _DIRECT_ARC)
        for head in touched[:count]:
            found.firsts[listed], found.seconds[listed] = paths[head] >> 32, paths[head]
            listed += np.uint64(paths[head] >= 0)
            best[head] = np.nan
        best[tail], found.ends[row] = np.nan, listed


@lean_kernel
def _count_shortcuts(heads: Array, paths: _Paths, tallies: Array) -> None:
    for first in paths.firsts[: paths.ends[len(paths.ends) - 1]]:
        tallies[heads[first], 0] += 1


@kernel
def _keys(graph: Rows, tallies: Array, salt: int) -> Array:
    """By node, its price above a random number, or -1 if it stays. The price is its shortcuts for each of its arcs."""
    size = len(tallies)
    for head in graph.heads:
        tallies[head, 1] += 1
    keys, counts = np.empty(size, np.int64), np.zeros(_PRICES + 1, np.int64)
    for node in range(size):
        degree = signed(graph.offsets[node + 1] - graph.offsets[node])
        price = min(int(_PRICE_OF_ONE * tallies[node, 0] / max(tallies[node, 1] + degree, 1)), _PRICES - 1)
        price = price if max(degree, tallies[node, 1]) <= MOST_DEGREE else _PRICES
        keys[node] = price << 52 | signed(mixed(node, salt) >> np.uint64(44)) << 32 | node
        counts[price] += 1
    too_high = total = 0
    while too_high < _PRICES and total < _SHARE * size:
        total, too_high = total + counts[too_high], too_high + 1
    for node in range(size):
        keys[node] = keys[node] if keys[node] >> 52 < too_high else -1
    return keys


@kernel
def _chosen(graph: Rows, keys: Array) -> tuple[Array, Array]:
    """Whether each node is taken out, and its number among those that are, or among the others.

    In a pass, a node is taken if no neighbour that is still open is cheaper.
    """
    offsets, heads, size = graph.offsets, graph.heads, len(keys)
    states, is_beaten = np.empty(size, np.int8), np.zeros(size, np.bool_)
    for node in range(size):
        states[node] = _OPEN if keys[node] >= 0 else _KEPT
    for _ in range(_PASSES):
        for tail in range(size):
            if states[tail] == _OPEN:
                for arc in range(offsets[tail], offsets[tail + 1]):
                    head = heads[arc]
                    is_beaten[head if keys[head] > keys[tail] else np.uint32(tail)] |= states[head] == _OPEN
        for node in range(size):
            states[node] += (states[node] == _OPEN) & (not is_beaten[node])
            is_beaten[node] = False
        for tail in range(size):
            own = states[tail]
            for arc in range(offsets[tail], offsets[tail + 1]):
                head = heads[arc]
                states[head] = _KEPT if own == _TAKEN else states[head]
                own = _KEPT if states[head] == _TAKEN else own
            states[tail] = own
    is_taken, numbers, taken = np.empty(size + 2, np.bool_), np.empty(size, np.uint32), 0
    for node in range(size):
        is_taken[node] = states[node] == _TAKEN
        numbers[node] = taken if is_taken[node] else node - taken
        taken += is_taken[node]
    is_taken[size], is_taken[size + 1] = True, False
    return is_taken, numbers


@lean_kernel
def _add_rows(
    graph: Rows, rivals: Array, is_taken: Array, numbers: Array, first_place: int, paths: _Paths, rest: Rows, rows: int
) -> int:
    """Of the band's nodes that stay, after so many rows. Returns how many there then are."""
    offsets, heads, lengths, vias = graph
    used, start = np.uint64(rest.offsets[rows]), 0
    for row in range(len(paths.ends)):
        tail = np.uint32(paths.top + row)
        if not is_taken[tail]:
            for arc in range(offsets[tail], offsets[tail + np.uint32(1)]):
                rest.heads[used], rest.lengths[used], rest.vias[used] = numbers[heads[arc]], lengths[arc], vias[arc]
                used += np.uint64(not (is_taken[rivals[arc]] | is_taken[heads[arc]]))
            for path in range(np.uint64(start), np.uint64(paths.ends[row])):
                first, second = paths.firsts[path], paths.seconds[path]
                rest.heads[used], rest.lengths[used] = numbers[heads[second]], lengths[first] + lengths[second]
                rest.vias[used] = first_place + numbers[heads[first]]
                used += np.uint64(is_taken[heads[first]])
            rows += 1
            rest.offsets[rows] = used
        start = paths.ends[row]
    return rows


@kernel
def _arcs_of_taken(graph: Rows, is_taken: Array, numbers: Array, count: int) -> tuple[Rows, Rows]:
    offsets, heads, lengths, vias = graph
    starts, ends = np.zeros(count + 1, np.uint32), np.zeros(count + 2, np.uint32)
    for tail in range(len(numbers)):
        if is_taken[tail]:
            starts[numbers[tail] + 1] = starts[numbers[tail]] + offsets[tail + 1] - offsets[tail]
    for head in heads:
        ends[numbers[head] + np.uint32(2) if is_taken[head] else np.uint32(0)] += is_taken[head]
    for row in range(1, len(ends)):
        ends[row] += ends[row - 1]
    above, below = starts[count], ends[count + 1]
    up = Rows(starts, np.empty(above, np.uint32), np.empty(above), np.empty(above, np.uint32))
    down = Rows(ends[: count + 1], np.empty(below, np.uint32), np.empty(below), np.empty(below, np.uint32))
    place = np.uint64(0)
    for tail in range(len(numbers)):
        for arc in range(offsets[tail], offsets[tail + 1]):
            if is_taken[tail]:
                up.heads[place], up.lengths[place], up.vias[place] = heads[arc], lengths[arc], vias[arc]
                place += np.uint64(1)
            elif is_taken[heads[arc]]:
                row = numbers[heads[arc]] + np.uint32(1)
                down.heads[ends[row]], down.lengths[ends[row]], down.vias[ends[row]] = tail, lengths[arc], vias[arc]
                ends[row] += 1
    return up, down
