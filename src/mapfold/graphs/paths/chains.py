"""The blocks as junctions, and the chains between them: runs of nodes that a path can only pass straight through.

A chain leads one way or both. Its nodes have positions in a row, between one for the junction at each end. Arrays by
side are for travel towards the later positions, and then for travel back.
"""

from typing import NamedTuple

import numpy as np

from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.blocks import Blocks
from mapfold.graphs.paths.rows import Rows
from mapfold.jit.compiler import kernel, lean_kernel, signed
from mapfold.runtime.arrays import Array, stable_order

NONE = -1


class Junctions(NamedTuple):
    """They are numbered by block. Each chain is an arc each way that it leads, so there may be loops and repeats."""

    arcs: Arcs
    tails: Array
    plain: Array  # by arc, its number in the graph, or NONE for a chain
    nodes: Array
    weights: Array
    blocks: Array
    chains: Array  # by junction, the first chain of its block and the one after the last


class Chains(NamedTuple):
    """By chain, and then by position. Lengths are infinite against a one-way chain."""

    bounds: Array  # its first position, and then the end
    ends: Array  # by side, the junction that it is entered from
    through: Array  # by side, its arc among the junctions', or NONE
    chains: Array
    nodes: Array
    weights: Array
    before: Array  # the weight of the chain's nodes up to and with this one
    reach: Array  # by side, the length from the junction
    steps: Array  # by side, the length of the arc onwards
    arcs: Array  # by side, that arc's number in the graph, or NONE


def chains_of(blocks: Blocks, size: int) -> tuple[Junctions, Chains]:
    """`size` is the graph's number of nodes. The top of each block is a junction, so that a ring has one."""
    rows, is_inner = blocks.rows, np.zeros(blocks.rows.nodes, bool)
    _mark_inner(rows, rows.transposed(), is_inner[:size])
    copies = np.flatnonzero(~is_inner & (blocks.blocks >= 0))
    copies, numbers = copies[stable_order(blocks.blocks[copies])], np.full(rows.nodes, NONE)
    numbers[copies] = np.arange(len(copies))
    own = rows.take(copies)
    plain, chains = _walk(rows, blocks.weights, numbers, copies, own, int(is_inner.sum()))
    chains = chains._replace(nodes=blocks.nodes[chains.nodes])
    of_junctions = blocks.blocks[copies]
    spans = [np.searchsorted(of_junctions[chains.ends[:, 0]], of_junctions, side) for side in ("left", "right")]
    facts = blocks.nodes[copies], blocks.weights[copies], of_junctions, np.column_stack(spans)
    return Junctions(own.arcs, own.arcs.tails(), plain, *facts), chains


@lean_kernel
def _mark_inner(rows: Rows, turned: Rows, is_inner: Array) -> None:
    for node in range(len(is_inner)):
        out, into = (
            rows.heads[rows.offsets[node] : rows.offsets[node + 1]],
            turned.heads[turned.offsets[node] : turned.offsets[node + 1]],
        )
        if len(out) == len(into) == 1:
            is_inner[node] = out[0] != into[0]
        elif len(out) == len(into) == 2:
            is_inner[node] = min(out[0], out[1]) == into[0] and max(out[0], out[1]) == into[1]


@kernel
def _walk(rows: Rows, weights: Array, numbers: Array, copies: Array, own: Rows, inner: int) -> tuple[Array, Chains]:
    """From each junction along each arc. `own` has their rows, whose heads and lengths become those of whole chains."""
    room, most = 3 * inner, min(inner, len(own.heads))
    bounds, ends, through = np.zeros(most + 1, np.int64), np.empty((most, 2), np.int64), np.empty((most, 2), np.int64)
    chains, nodes, sums = np.empty(room, np.int64), np.empty(room, np.int64), np.zeros((2, room))
    reach, steps, arcs = np.empty((room, 2)), np.empty((room, 2)), np.empty((room, 2), np.int64)
    plain, positions, count = np.empty(len(own.heads), np.int64), np.zeros(len(numbers), np.int64), 0
    for junction in range(len(copies)):
        for way in range(own.offsets[junction], own.offsets[junction + 1]):
            tail, head = copies[junction], signed(own.heads[way])
            length, number, total, chain, side, position = own.lengths[way], own.vias[way], 0.0, NONE, 0, 0
            if numbers[head] == NONE:
                side = 1 if positions[head] else 0
                chain = chains[positions[head]] if side else count
                position = positions[head] + 1 if side else bounds[count]
                ends[chain, side], through[chain, side] = junction, way
            plain[way] = number if chain == NONE else NONE
            while chain != NONE:
                if not side:
                    chains[position], nodes[position], positions[tail] = chain, tail, position
                    reach[position, 1], steps[position, 1], arcs[position, 1] = np.inf, np.inf, NONE
                    if position > bounds[chain]:
                        sums[0, position] = weights[tail] if numbers[tail] == NONE else 0
                        sums[1, position] = sums[1, position - 1] + sums[0, position]
                reach[position, side] = total
                if head == NONE:
                    break
                steps[position, side], arcs[position, side], total = length, number, total + length
                position += -1 if side else 1
                if numbers[head] != NONE:
                    tail, head = head, NONE
                    steps[position, side], arcs[position, side] = np.inf, NONE
                    continue
                arc = rows.offsets[head]
                if rows.offsets[head + 1] - arc == 2 and rows.heads[arc] == tail:
                    arc += np.uint32(1)
                tail, head, length, number = head, signed(rows.heads[arc]), rows.lengths[arc], rows.vias[arc]
            own.heads[way], own.lengths[way] = (numbers[head], length) if chain == NONE else (numbers[tail], total)
            if chain == count:
                ends[chain, 1], through[chain, 1], bounds[chain + 1], count = (
                    numbers[tail],
                    NONE,
                    position + 1,
                    count + 1,
                )
    used = bounds[count]
    return plain, Chains(
        bounds[: count + 1],
        ends[:count],
        through[:count],
        chains[:used],
        nodes[:used],
        sums[0][:used],
        sums[1][:used],
        reach[:used],
        steps[:used],
        arcs[:used],
    )
