"""`pagerank`, by power iteration (Page, Brin, Motwani and Winograd), with damping and dead ends.

In a round, each partition pushes its nodes' scores along their links. Then each node's new score is
damping * inflow + teleport * (all that did not flow). A round takes a step for each link, and a rank sends 8 bytes for
each node of another rank that its links reach.

Score flows as integers, so the result does not depend on where the nodes are. That leaves placement free to follow the
number of ranks, and to change during a run.
"""

import math

import numpy as np

from mapfold import InputError, Result, world
from mapfold.graphs.arrays import Floats, Integers
from mapfold.graphs.links import UNIT, Links, push
from mapfold.graphs.options import PageRankOptions
from mapfold.toolkit import Adjacency, PartitionedGraph, exact_sum, is_saving, job, lean, note, rounds

_MOST_ROUNDS = 10_000
_QUICK_STEPS, _ROUNDS_AT_ONCE = 1 << 18, 256
_EVEN = np.empty(0)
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
    limit = _enough_rounds(options.damping, tolerance) if tolerance else options.iterations or 0
    links, state, changes = Links.of(graph), {"ranks": graph.by_node(scores)}, list[float]()
    if is_small(graph) and not is_saving():
        changes = steps_alone(links[0], scores, teleport, options.damping, tolerance or 0, limit)
        return _result(graph, scores, tolerance, len(changes), changes)
    done = 0
    for number in rounds(limit, state):
        changes.append(step(graph, links, scores, teleport, options.damping))
        done = number + 1
        if tolerance and changes[-1] < tolerance:
            break
        is_slow = len(changes) == _TRIAL_ROUNDS and changes[-1] > _SLOW * changes[-2]
        if may_place and is_slow and (placed := graph.by_locality()) is not graph:
            links.clear()
            scores = graph.fetch(scores, placed.nodes)
            teleport = None if teleport is None else graph.fetch(teleport, placed.nodes)
            graph = placed
            links, state["ranks"] = Links.of(graph), graph.by_node(scores)
    return _result(graph, scores, tolerance, done or limit, changes)


def _result(
    graph: PartitionedGraph, scores: Floats, tolerance: float | None, done: int, changes: list[float]
) -> Result:
    if tolerance and not (changes and changes[-1] < tolerance):
        raise InputError(
            f"PageRank did not settle to a change below {tolerance:g} in {done:,} rounds; "
            "raise --tolerance, lower --damping, or give --iterations"
        )
    if tolerance:
        note(f"converged in {done:,} round{'s' if done > 1 else ''}")
    return graph.result({"pagerank": scores})


def step(graph: PartitionedGraph, links: list[Links], scores: Floats, teleport: Floats | None, damping: float) -> float:
    """Updates the scores in place, and returns how much they changed. Collective."""
    inflow = graph.push(lambda part: links[part.number].push(scores[part.nodes]), "sum", np.int64)
    flowed = exact_sum(graph.map(lambda part: inflow[part.nodes].sum()))

    def settle(part: Adjacency) -> int:
        own = _EVEN if teleport is None else teleport[part.nodes]
        return _settle(scores[part.nodes], inflow[part.nodes], flowed, damping, own, graph.size)

    return exact_sum(graph.map(settle)) / (UNIT / 2)


def is_small(graph: PartitionedGraph) -> bool:
    """Whether it is one partition, whose round takes less time than calling the kernels does."""
    return world().size == len(graph.parts) == 1 and graph.edge_count + graph.size <= _QUICK_STEPS


def steps_alone(
    links: Links, scores: Floats, teleport: Floats | None, damping: float, tolerance: float, limit: int
) -> list[float]:
    """The changes of up to `limit` steps on a graph that `is_small`, until one is below the tolerance."""
    changes, count = list[float](), len(scores)
    room = np.empty(count, np.int64), np.empty(len(links.targets) + 1, np.int64)
    inflow, own = np.zeros(count, np.int64), _EVEN if teleport is None else teleport
    while len(changes) < limit and not (changes and changes[-1] < tolerance):
        more = np.empty(min(limit - len(changes), _ROUNDS_AT_ONCE))
        changes += more[: _steps(links, scores, own, damping, float(tolerance), *room, inflow, more)].tolist()
    return changes


@lean
def _steps(
    links: Links,
    scores: Floats,
    teleport: Floats,
    damping: float,
    tolerance: float,
    shares: Integers,
    sums: Integers,
    inflow: Integers,
    changes: Floats,
) -> int:
    for number in range(len(changes)):
        push(links, scores, shares, sums)
        for place in range(len(links.targets)):
            inflow[links.targets[place]] = sums[place + 1] - sums[place]
        changes[number] = _settle(scores, inflow, sums[-1], damping, teleport, len(scores)) / (UNIT / 2)
        if changes[number] < tolerance:
            return number + 1
    return len(changes)


@lean
def _settle(scores: Floats, inflow: Integers, flowed: int, damping: float, teleport: Floats, size: int) -> int:
    """`teleport` is by node, or empty if it is even. Returns the change in units of 2 / UNIT, since it may reach 2."""
    change, scale, rest = 0, damping / UNIT, max(1 - damping * (flowed / UNIT), 0.0)
    for node in range(len(scores)):
        new = inflow[node] * scale + (rest * teleport[node] if len(teleport) else rest / size)
        change += int(abs(new - scores[node]) * (UNIT / 2))
        scores[node] = new
    return change


def _enough_rounds(damping: float, tolerance: float) -> int:
    """The change shrinks by the damping each round, or more, so past this only rounding is left."""
    if damping == 1:
        return _MOST_ROUNDS
    return 10 + max(0, math.ceil((math.log(tolerance) - math.log(4)) / math.log(max(damping, 1e-9))))
