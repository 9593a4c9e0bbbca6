"""Johnson's reweighting: a potential for each node, such that no arc is shorter than the climb along it.

The potentials are distances from a root that leads to every node at no cost, by Bellman-Ford with a queue. Tarjan's
subtree disassembly takes a lowered node's descendants out of the tree, which spares work that would be redone, and
finds a negative cycle as soon as it closes. The work is at most nodes x arcs, and usually a few passes over the arcs.
"""

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array

#: Rounding alone could keep lowering the nodes of a cycle of length zero.
_TOLERANCE = 1e-15
_OUTSIDE = -1


def find_potentials(offsets: Array, heads: Array, lengths: Array) -> tuple[Array, int]:
    """The potentials and -1, or a node on a negative cycle."""
    nodes = len(offsets) - 1
    potentials, ring = np.zeros(nodes), np.arange(nodes + 1)
    depths = np.append(np.ones(nodes, np.int64), 0)  # the root comes last
    tree = (np.roll(ring, -1), np.roll(ring, 1), depths)
    return potentials, _lower(offsets, heads, lengths, potentials, *tree, ring, np.ones(nodes, bool))


@lean_kernel
def _lower(
    offsets: Array,
    heads: Array,
    lengths: Array,
    potentials: Array,
    after: Array,
    before: Array,
    depths: Array,
    queue: Array,
    queued: Array,
) -> int:
    """`after` and `before` thread the tree in preorder, so a node's descendants follow it."""
    front, back = 0, len(potentials)
    while front != back:
        tail, front = queue[front], (front + 1) % len(queue)
        queued[tail] = False
        if depths[tail] == _OUTSIDE:
            continue
        for arc in range(offsets[tail], offsets[tail + 1]):
            head, offer = np.int64(heads[arc]), potentials[tail] + lengths[arc]
            # A node outside the tree must come back even if rounding has hidden its ancestor's fall.
            margin = _TOLERANCE * (abs(potentials[tail]) + abs(potentials[head]))
            if offer >= potentials[head] - margin and (depths[head] != _OUTSIDE or offer > potentials[head]):
                continue
            if depths[head] != _OUTSIDE:
                below = after[head]
                while depths[below] > depths[head]:
                    if below == tail:
                        return int(head)
                    depths[below], below = _OUTSIDE, after[below]
                after[before[head]], before[below] = below, before[head]
            potentials[head], depths[head] = offer, depths[tail] + 1
            after[head], before[head] = after[tail], tail
            before[after[tail]] = head
            after[tail] = head
            if not queued[head]:
                queued[head], queue[back], back = True, head, (back + 1) % len(queue)
    return -1
