"""Splits a graph at its cut nodes into blocks (Hopcroft and Tarjan), for betweenness. A tree's edge is a block.

A path between two blocks must pass through the cut nodes between them, so it is counted there without a search. Within
a block, a node stands for all that hang from it. That needs every node to reach every other, so a component with
one-way dead ends stays whole.
"""

from typing import NamedTuple

import numpy as np

from mapfold.graphs.arrays import offsets_of
from mapfold.graphs.paths.arcs import Arcs
from mapfold.graphs.paths.rows import Rows
from mapfold.graphs.strong_components import search
from mapfold.jit.compiler import kernel, signed
from mapfold.runtime.arrays import Array, stable_order

_NONE = -1


class Blocks(NamedTuple):
    """A graph of copies. Node v is copy v in the block above it, and the top node of block b is copy n + b."""

    rows: Rows  # whose `vias` are the numbers of the graph's own arcs
    nodes: Array  # by copy
    blocks: Array  # by copy; -1 for the root of a component, which has no arcs
    weights: Array  # by copy, the nodes that it stands for
    crossings: Array  # by node, the ordered pairs of other nodes that it separates


def blocks_of(arcs: Arcs, turned: Arcs) -> Blocks:
    strong = search(arcs.offsets.astype(np.int64), arcs.heads.astype(np.int32))
    visits, blocks, tops, weights, crossings = _blocks(arcs, turned, strong)
    tails, size = arcs.tails(), arcs.nodes
    own = blocks[np.where(visits[tails] > visits[arcs.heads], tails, arcs.heads)]
    starts, ends = (np.where(blocks[end] == own, end, size + own) for end in (tails, arcs.heads))
    order, offsets = stable_order(starts), offsets_of([np.bincount(starts, minlength=size + len(tops))])
    rows = Rows(offsets.astype(np.uint32), ends[order].astype(np.uint32), arcs.lengths[order], order.astype(np.uint32))
    return Blocks(rows, np.append(np.arange(size), tops), np.append(blocks, np.arange(len(tops))), weights, crossings)


@kernel
def _search(arcs: Arcs, turned: Arcs, strong: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Depth first, and against the arcs too: the order, and by node its visit, parent and the earliest visit below it.

    The last is by root: whether its component is strongly connected.
    """
    size, count = len(strong), 0
    order, visits, parents = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    lows, steps, is_strong = np.empty(size, np.int64), np.zeros(size, np.int64), np.empty(size, np.bool_)
    for node in range(size):
        visits[node] = parents[node] = _NONE
    for root in range(size):
        node, is_strong[root] = root if visits[root] == _NONE else _NONE, True
        while node != _NONE:
            if visits[node] == _NONE:
                visits[node] = lows[node] = count
                order[count], count = node, count + 1
                is_strong[root] &= strong[node] == strong[root]
            arc, steps[node] = signed(arcs.offsets[node]) + steps[node], steps[node] + 1
            beyond = arc - signed(arcs.offsets[node + 1])
            if beyond >= signed(turned.offsets[node + 1] - turned.offsets[node]):
                parent = parents[node]
                if parent != _NONE:
                    lows[parent] = min(lows[parent], lows[node])
                node = parent
                continue
            other = signed(arcs.heads[arc] if beyond < 0 else turned.heads[turned.offsets[node] + beyond])
            if visits[other] == _NONE:
                parents[other], node = node, other
            else:
                lows[node] = min(lows[node], visits[other])
    return order, visits, parents, lows, is_strong


@kernel
def _blocks(arcs: Arcs, turned: Arcs, strong: Array) -> tuple[Array, Array, Array, Array, Array]:
    order, visits, parents, lows, is_strong = _search(arcs, turned, strong)
    size, count, root = len(order), 0, 0
    below, squares, crossings = np.zeros(size), np.zeros(size), np.zeros(size)
    for node in order[::-1]:
        below[node] += 1
        if parents[node] != _NONE:
            below[parents[node]] += below[node]
    blocks, tops, weights = np.empty(size, np.int64), np.empty(size, np.int64), np.zeros(2 * size)
    for node in order:
        parent, weights[node] = parents[node], 1
        if parent == _NONE:
            blocks[node], root = _NONE, node
        elif is_strong[root] and lows[node] >= visits[parent]:
            blocks[node], tops[count], weights[size + count] = count, parent, below[root] - below[node]
            weights[parent] += below[node]
            squares[parent] += below[node] ** 2
            count += 1
        elif visits[node] == visits[root] + 1:
            blocks[node], tops[count], weights[size + count], count = count, root, 1, count + 1
        else:
            blocks[node] = blocks[parent] if is_strong[root] else count - 1
    for node in order:
        root = node if parents[node] == _NONE else root
        crossings[node] = (below[root] - 1) ** 2 - squares[node] - (below[root] - weights[node]) ** 2
    return visits, blocks, tops[:count], weights[: size + count], crossings
