"""Finds a negative cycle before the long work starts, by Bellman-Ford from all nodes at once.

Each node remembers the edge that last lowered it, and any cycle among those edges is negative. A round visits every
edge once and combines two numbers a node across the ranks; most graphs need only a few rounds.
"""

import numpy as np

from mapfold.data.graph import GraphData
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.tasks import rounds

#: Rounding alone could keep lowering the nodes of a cycle of length zero.
_TOLERANCE = 1e-13


def cycle_error(graph: GraphData, node: int) -> InputError:
    cause = "" if graph.directed else " (an undirected edge of negative weight is one)"
    return InputError(
        f"{graph.name} has a cycle of negative length through the node {graph.names[node].as_py()}{cause}, "
        "so shortest paths do not exist; correct its weights, or give --unweighted"
    )


def refuse_negative_cycle(graph: GraphData, most_rounds: int) -> None:
    """Collective. With no more rounds than nodes, a cycle may be missed."""
    lengths, parents = np.zeros(len(graph)), np.arange(len(graph))
    lowered = np.zeros(len(graph), bool)
    for number in rounds("check", min(most_rounds, len(graph) + 1)):
        offers, senders = world().allreduce(_best_offers(graph, lengths), _better)
        falls = offers < lengths - _TOLERANCE * (np.abs(lengths) + np.abs(lengths[senders]))
        if not falls.any():
            return
        lengths[falls], parents[falls] = offers[falls], senders[falls]
        lowered |= falls
        if number & (number + 1) == 0 or number == len(graph):
            ancestors = parents
            for _ in range(len(graph).bit_length()):
                ancestors = ancestors[ancestors]
            # A walk of n steps ends on a cycle, or at a node that was never lowered.
            if len(on_cycle := ancestors[lowered[ancestors]]):
                raise cycle_error(graph, int(on_cycle.min()))


def _best_offers(graph: GraphData, lengths: Array) -> tuple[Array, Array]:
    best = np.full(len(graph), np.inf), np.zeros(len(graph), np.int64)
    for edges in graph.arcs.entries.dealt().mine():
        through = lengths[edges.rows] + edges.values
        offers, senders = np.full(len(graph), np.inf), np.full(len(graph), len(graph) - 1)
        np.minimum.at(offers, edges.columns, through)
        winners = through == offers[edges.columns]
        np.minimum.at(senders, edges.columns[winners], edges.rows[winners].astype(np.int64))
        best = _better(best, (offers, senders))
    return best


def _better(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    """Ties go to the earlier sender, so that the order of the edges does not matter."""
    wins = (second[0] < first[0]) | ((second[0] == first[0]) & (second[1] < first[1]))
    return np.where(wins, second[0], first[0]), np.where(wins, second[1], first[1])
