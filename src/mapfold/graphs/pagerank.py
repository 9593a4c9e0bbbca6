"""`pagerank`, by power iteration (Page, Brin, Motwani and Winograd), with damping and dead ends.

In a round, each partition pushes its nodes' scores along their links. Then each node's new score is
damping * inflow + teleport * (all that did not flow). A round takes a step for each link, and a rank sends 8 bytes for
each node of another rank that its links reach.

Score flows as integers, so the result does not depend on where the nodes are. That leaves placement free to follow the
number of ranks, and to change during a run.
"""

import math

import numpy as np

from mapfold import InputError, Result
from mapfold.graphs.arrays import Floats, Integers
from mapfold.graphs.links import UNIT, Links
from mapfold.graphs.options import PageRankOptions
from mapfold.toolkit import Adjacency, PartitionedGraph, compiled, exact_sum, job, note, rounds

_MOST_ROUNDS = 10_000
#: Placing a large graph takes as long as dozens of rounds. It pays only if the graph has locality, and such a graph
#: converges slowly; so a large graph is placed after a few rounds have shown that.
_SMALL_GRAPH, _TRIAL_ROUNDS, _SLOW = 1 << 21, 8, 0.7


@job(PageRankOptions, method="power iteration")
def pagerank(options: PageRankOptions) -> Result:
    """Each node's PageRank, as `node` and `pagerank` in node order. The scores add up to 1. Collective."""
    may_place, tolerance = options.placement == "auto", options.tolerance
    graph = PartitionedGraph(options, placement="range" if may_place else "hash", edge_bytes=16)
    if may_place and graph.edge_count <= _SMALL_GRAPH:
        graph, may_place = graph.by_locality(), False
    teleport = None if options.personalize is None else graph.shares(options.personalize, "personalize")
    scores = np.full(len(graph.nodes), 1 / graph.size) if teleport is None else teleport.copy()
    links, state, changes = Links.of(graph), {"ranks": graph.by_node(scores)}, []
    limit = _enough_rounds(options.damping, tolerance) if tolerance else options.iterations or 0
    for number in rounds(limit, state):
        changes.append(step(graph, links, scores, teleport, options.damping))
        if tolerance and changes[-1] < tolerance:
            note(f"converged in {number + 1:,} round{'s' if number else ''}")
            return graph.result({"pagerank": scores})
        is_slow = len(changes) == _TRIAL_ROUNDS and changes[-1] > _SLOW * changes[-2]
        if may_place and is_slow and (placed := graph.by_locality()) is not graph:
            links.clear()
            scores = graph.fetch(scores, placed.nodes)
            teleport = None if teleport is None else graph.fetch(teleport, placed.nodes)
            graph = placed
            links, state["ranks"] = Links.of(graph), graph.by_node(scores)
    if tolerance:
        raise InputError(
            f"PageRank did not settle to a change below {tolerance:g} in {limit:,} rounds; "
            "raise --tolerance, lower --damping, or give --iterations"
        )
    return graph.result({"pagerank": scores})


def step(graph: PartitionedGraph, links: list[Links], scores: Floats, teleport: Floats | None, damping: float) -> float:
    """Updates the scores in place, and returns how much they changed. Collective."""
    inflow = graph.push(lambda part: links[part.number].push(scores[part.nodes]), "sum", np.int64)
    flowed = exact_sum(graph.map(lambda part: inflow[part.nodes].sum())) / UNIT
    rest = max(1 - damping * flowed, 0)

    def settle(part: Adjacency) -> int:
        teleported = np.array([rest / graph.size]) if teleport is None else rest * teleport[part.nodes]
        return _settle(scores[part.nodes], inflow[part.nodes], damping / UNIT, teleported)

    return exact_sum(graph.map(settle)) / (UNIT / 2)


@compiled
def _settle(scores: Floats, inflow: Integers, scale: float, teleported: Floats) -> int:
    """`teleported` is by node, or one number for all. Returns the change in units of 2 / UNIT, since it may reach 2."""
    change, is_even = 0, len(teleported) == 1
    for node in range(len(scores)):
        new = inflow[node] * scale + (teleported[0] if is_even else teleported[node])
        change += int(abs(new - scores[node]) * (UNIT / 2))
        scores[node] = new
    return change


def _enough_rounds(damping: float, tolerance: float) -> int:
    """The change shrinks by the damping each round, or more, so past this only rounding is left."""
    if damping == 1:
        return _MOST_ROUNDS
    return 10 + max(0, math.ceil((math.log(tolerance) - math.log(4)) / math.log(max(damping, 1e-9))))
