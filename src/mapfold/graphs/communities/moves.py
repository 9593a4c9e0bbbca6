"""Moves nodes to the neighbouring community in which they raise the modularity most.

A round has 16 turns, and the seed gives each node one of them. On a large level, the nodes of a turn choose at once, on
all ranks and threads, from the labels as they were before it. Every rank then makes all the moves in node order, and
drops those that no longer gain. So nothing depends on who chose. On a whole level, a node moves as soon as it chooses.
A move sends 16 bytes to every rank, and wakes the node's neighbours for another round.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mapfold.graphs.arrays import Flags, Floats, Integers
from mapfold.graphs.communities.levels import Level, Part
from mapfold.graphs.communities.tally import CACHED_LABELS, add_row, look_ahead, mask_for, taken
from mapfold.toolkit import allgather, allreduce, compiled, lean, prefetch, random_bits

_TURNS, _MOST_ROUNDS = 16, 50
#: In modularity. After a round that gains less, the next level gains more for less work.
_LEAST_GAIN = 1e-4


class _State(NamedTuple):
    labels: Integers
    totals: Floats  # by label, its nodes' volumes
    volumes: Floats
    cost: float  # of joining, for each product of two volumes
    awake: Flags
    woken: Flags
    within: Integers  # in a refinement, the communities that no node may leave; otherwise none


def moved(level: Level, labels: Integers, resolution: float, seed: int) -> Integers:
    """Better communities, starting from these. Collective."""
    state = _state(level, labels.copy(), resolution, labels[:0])
    if level.is_whole:
        _whole_rounds(level.parts[0], state, seed, _MOST_ROUNDS)
        return state.labels
    for number in range(_MOST_ROUNDS):
        if _round(level, state, _key(seed, number)) <= _LEAST_GAIN * level.total / 2:
            break
        state.awake[:], state.woken[:] = allreduce(state.woken, np.logical_or), False
    return state.labels


def refined(level: Level, communities: Integers, resolution: float, seed: int) -> Integers:
    """Groups within the communities. Only a node that is still alone moves, so each group is connected. Collective."""
    state = _state(level, np.arange(len(level), dtype=np.int32), resolution, communities)
    if level.is_whole:
        _whole_rounds(level.parts[0], state, _key(seed, _MOST_ROUNDS), 1)
    else:
        _round(level, state, _key(seed, _MOST_ROUNDS))
    return state.labels


def _state(level: Level, labels: Integers, resolution: float, within: Integers) -> _State:
    awake, cost = np.ones(len(level), bool), resolution / max(level.total, 1)
    woken = awake if level.is_whole else np.zeros(len(level), bool)
    return _State(labels, level.summed(labels, len(level)), level.volumes, cost, awake, woken, within)


def _round(level: Level, state: _State, key: int) -> float:
    """Returns the weight that it gained. Collective."""
    gain = 0.0
    for turn in range(_TURNS):
        chosen = level.map(partial(_chosen, state, key, turn))
        gain = _make_moves(state, np.concatenate(allgather(np.concatenate(chosen))), gain)
    return gain


@lean
def _key(seed: int, number: int) -> Any:
    return np.int64(random_bits(seed, number))


@compiled
def _whole_rounds(part: Part, state: _State, seed: int, count: int) -> None:
    rows, least = np.empty(len(state.labels) // _TURNS + 3, np.int32), 0.0
    for volume in state.volumes:
        least += _LEAST_GAIN * volume / 2
    for number in range(count):
        key, gain = _key(seed, number), 0.0
        for turn in range(_TURNS):
            for row in rows[: _list_turn(part, state, key, turn, rows)]:
                state.awake[row] = False
                label, pull = _choice(part, state, row)
                if label != state.labels[row]:
                    gain += _move(state, row, label, pull)
        if gain <= least:
            break


@compiled
def _chosen(state: _State, key: int, turn: int, part: Part) -> Integers:
    """A row for each move: the node above the label, and the pull."""
    rows = np.empty(len(part.rows.offsets) // _TURNS + 3, np.int32)
    rows = rows[: _list_turn(part, state, key, turn, rows)]
    moves, count = np.empty((len(rows), 2), np.int64), 0
    for place in range(len(rows)):
        look_ahead(part.rows, rows, place, state.labels)
        node = part.first + rows[place]
        label, pull = _choice(part, state, rows[place])
        moves[count, 0], moves[count, 1] = node << 32 | label, pull
        count += label != state.labels[node]
    return moves[:count]


@lean
def _make_moves(state: _State, moves: Integers, gain: float) -> float:
    for place in range(len(moves)):
        later = moves[min(place + 8, len(moves) - 1), 0]
        prefetch(state.totals, np.int32(later))
        prefetch(state.totals, state.labels[later >> 32])
        gain += _move(state, np.int32(moves[place, 0] >> 32), np.int32(moves[place, 0]), float(moves[place, 1]))
    return gain


@lean
def _list_turn(part: Part, state: _State, key: int, turn: int, rows: Integers) -> int:
    """Lists and counts its rows that are awake. Each run of 16 nodes has one of every turn."""
    first, count = part.first, 0
    stop = first + len(part.rows.offsets) - 1
    for run in range(first // _TURNS, (stop + _TURNS - 1) // _TURNS):
        node = run * _TURNS + (np.int64(random_bits(run, key) >> np.uint64(32)) + turn & _TURNS - 1)
        if first <= node < stop:
            rows[np.uint64(count)] = node - first
            count += state.awake[np.uint64(node)]
    return count


@lean
def _choice(part: Part, state: _State, row: Any) -> tuple[Any, float]:
    """The best label, the lowest of equals, and how much more weight ties the node to it than to its own."""
    node, (offsets, neighbours, _) = np.uint32(part.first + row), part.rows
    own, volume, start, stop = state.labels[node], state.volumes[node], offsets[row], offsets[row + 1]
    if len(state.within) and state.totals[node] != volume:
        return own, 0.0
    mask = mask_for(stop - start, len(state.labels))
    count = add_row(part.tally, mask, np.int64(0), part.rows, row, state.labels, np.int32(node))
    if len(state.labels) > CACHED_LABELS:
        for place in range(count):
            label = part.tally.labels[part.tally.used[place]]
            prefetch(state.totals, label)
            if len(state.within):
                prefetch(state.within, label)
    best, most, pull, kept, cost = own, -np.inf, 0.0, 0.0, state.cost * volume
    for place in range(count):
        label, weight = taken(part.tally, place)
        if label == own:
            kept = weight
        elif weight >= most and (not len(state.within) or state.within[np.uint32(label)] == state.within[node]):
            gain = weight - cost * state.totals[np.uint32(label)]
            if gain > most or (gain == most and label < best):
                best, most, pull = label, gain, weight
    if most <= kept - cost * (state.totals[np.uint32(own)] - volume) or not pull:
        return own, 0.0
    if not len(state.within):
        for edge in range(start, stop):
            other = np.uint32(neighbours[np.uint64(edge)])
            if state.labels[other] != best and other != node:  # only some forms of a level have loops
                state.woken[other] = True
    return best, pull - kept


@lean
def _move(state: _State, node: Any, label: Any, pull: float) -> float:
    """Returns the gain. Earlier moves of the turn may have spoiled it, and then the node stays."""
    totals, own, volume = state.totals, state.labels[node], state.volumes[node]
    gain = pull - state.cost * volume * (totals[label] - totals[own] + volume)
    if gain <= 0 or not totals[label] or (len(state.within) and totals[own] != volume):
        state.woken[node] |= not len(state.within)
        return 0.0
    state.labels[node], totals[own], totals[label] = label, totals[own] - volume, totals[label] + volume
    return gain
