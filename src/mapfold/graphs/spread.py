"""`spread`: label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf), by Chebyshev's iteration.

The scores are the fixed point of F = a S F + (1 - a) Y, with a column for each label. Dividing each row by the root of
its node's strength changes no ratio within it, and turns S into a weighted mean over the neighbours. Since the
eigenvalues lie within ±a, Chebyshev's weights need no sums over the ranks, and at a = 0.9 take a quarter of the rounds.

Scores fall off steeply with the distance from a label, so each node must settle relative to its own. In a large
graph, eight columns are solved at once, which fills a cache line. A round takes a step for each edge, and sends a row
for each ghost. A block of nodes has its edges sorted by their far ends, so that scores are read in order.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold import InputError, Result, world
from mapfold.graphs.arrays import Floats, Integers
from mapfold.graphs.options import SpreadOptions
from mapfold.graphs.radix import sorted_places
from mapfold.toolkit import (
    Adjacency,
    PartitionedGraph,
    add_scaled,
    exact_sum,
    job,
    lean,
    note,
    prefetch,
    rounds,
)

#: The columns at once: in a graph of more nodes than are cached, and otherwise.
_NARROW, _CACHED_NODES, _WIDE = 8, 1 << 16, 24
_ROW_BYTES = 8 * _NARROW
_AHEAD, _BLOCK_CELLS = 32, 1 << 17
#: Of a node's scores. Those that differ by less than `_TIE` are equal, and the earlier label wins.
_TOLERANCE, _TIE = 1e-8, 1e-7
#: Scores start large, to have room to fall. Below the floor, they have too few digits left.
_START, _FLOOR, _LOG_RANGE = 1e220, 1e-290, 1400
#: Of the greatest. A weaker edge is none.
_LEAST_WEIGHT = 1e-150


class _Edges(NamedTuple):
    offsets: Integers
    rows: Integers  # by edge, its node within its block
    neighbours: Integers
    weights: Floats  # none if all are 1
    shares: Floats  # by node, alpha over its strength
    known: Integers  # by node, its given label or -1
    starts: Floats  # by node, what it adds to its sum for that label


class _Best(NamedTuple):
    """By own node, over the labels so far."""

    labels: Integers
    scores: Floats
    totals: Floats


@job(SpreadOptions, method="Chebyshev's iteration")
def spread(options: SpreadOptions) -> Result:
    """Each `node` with the `label` that has its highest score, and that score's share as `confidence`. Collective.

    A node that no label reaches has neither.
    """
    # Two iterates, and on several ranks a copy beside the ghosts' rows. Wider rows are too few to count.
    node_bytes = 64 + _ROW_BYTES * (2 if world().size == 1 else 3)
    graph = PartitionedGraph(
        options, edges="both", repeats=False, node_bytes=node_bytes, edge_bytes=2, ghost_bytes=_ROW_BYTES
    )
    known, labels = graph.labels(options.labels, "labels", options.label_column)
    note(f"{exact_sum(known >= 0):,} node(s) have one of {len(labels):,} label(s)")
    runs = math.ceil(len(labels) / (_NARROW if graph.size > _CACHED_NODES else _WIDE))
    width = 4 * math.ceil(len(labels) / runs / 4)
    edges = graph.map(lambda part: _edges(graph, part, known[part.nodes], options.alpha, _BLOCK_CELLS // width))
    best = _Best(np.full(len(known), -1), np.zeros(len(known)), np.zeros(len(known)))
    scores, place = _Scores(graph, edges, options.alpha, best, width), {"first": 0, "step": 0}
    state = {name: graph.by_node(own) for name, own in {**best._asdict(), **scores.own()}.items()}
    limit = _enough_rounds(options.alpha) * runs
    for number in rounds(limit, {"place": place, **state}):
        if scores.step(**place):
            place["step"] += 1
            continue
        scores.keep_best(**place)
        place.update(first=place["first"] + width, step=0)
        if place["first"] >= len(labels):
            note(f"settled in {number + 1:,} rounds")
            _refuse_vanished(graph, edges, _BLOCK_CELLS // width, best.totals)
            return _result(graph, best, labels)
    raise InputError(f"the scores did not settle in {limit:,} rounds; lower --alpha")


class _Scores:
    """The last two iterates, for the labels from `first` on. A step overwrites the earlier one."""

    def __init__(self, graph: PartitionedGraph, edges: list[_Edges], alpha: float, best: _Best, width: int) -> None:
        self._graph, self._edges, self._alpha, self._best = graph, edges, alpha, best
        # With ghosts, one copy of their rows serves both iterates.
        self._has_ghosts, own = len(graph.visible) > len(graph.nodes), len(graph.nodes)
        self._iterates = _rows(own, width), _rows(own, width)
        self._seen = _rows(len(graph.visible) * self._has_ghosts, width)
        self._columns = (0,) * width

    def own(self) -> dict[str, Floats]:
        return {"even": self._iterates[0], "odd": self._iterates[1]}

    def step(self, first: int, step: int) -> int:
        """Returns how many nodes had not settled. Collective."""
        seen, new = self._iterates[step % 2], self._iterates[1 - step % 2]
        if self._has_ghosts:
            self._seen[: len(seen)] = seen
            seen = self._seen
        self._graph.refresh(seen)
        width = len(self._columns)
        terms = self._columns, first, _chebyshev_weight(self._alpha, step), _TOLERANCE * (1 - self._alpha)

        def work(part: Adjacency) -> int:
            own, sums = part.nodes, _rows(min(part.nodes.stop - part.nodes.start, _BLOCK_CELLS // width), width)
            return _step(self._edges[part.number], seen, seen[own], new[own], self._best.totals[own], sums, *terms)

        return int(exact_sum(self._graph.map(work)))

    def keep_best(self, first: int, step: int) -> None:
        """Also clears the iterates."""
        new = self._iterates[1 - step % 2]
        self._graph.map(lambda part: _keep_best(part.nodes.start, new[part.nodes], first, self._best))
        self._iterates[0][:] = self._iterates[1][:] = 0


def _edges(graph: PartitionedGraph, part: Adjacency, known: Integers, alpha: float, block: int) -> _Edges:
    """Sorts the partition's edges in place. Each node's terms are then added in node order, on any ranks."""
    weights, strengths = np.empty(0) if part.weights is None else part.weights, np.diff(part.offsets).astype(float)
    weights /= graph.weight_range[1] or 1
    weights[weights < _LEAST_WEIGHT] = 0
    rows = np.empty(len(part.neighbours), np.uint16)
    for top in range(0, len(strengths), block):
        offsets = part.offsets[top : top + block + 1]
        own, count = slice(offsets[0], offsets[-1]), len(offsets) - 1
        order = sorted_places(graph.visible.take(part.neighbours[own]))
        rows[own] = np.repeat(np.arange(count, dtype=np.uint16), np.diff(offsets)).take(order)
        part.neighbours[own] = part.neighbours[own].take(order)
        if len(weights):
            weights[own] = weights[own].take(order)
            strengths[top : top + count] = np.bincount(rows[own], weights[own], count)
    strengths[strengths == 0] = 1
    starts = _START * np.sqrt(strengths)
    return _Edges(part.offsets, rows, part.neighbours, weights, alpha / strengths, known, starts)


def _rows(count: int, width: int) -> Floats:
    """Zeros, which start on a cache line."""
    cells = np.zeros(count * width + 8)
    return cells[-cells.ctypes.data // 8 % 8 :][: count * width].reshape(count, width)


def _rate(alpha: float) -> float:
    """By which the error falls in a round."""
    return alpha / (1 + math.sqrt(1 - alpha * alpha))


def _chebyshev_weight(alpha: float, step: int) -> float:
    square = _rate(alpha) ** 2
    return (1 + square) * (1 + square**step) / (1 + square ** (step + 1)) if step else 1.0


def _enough_rounds(alpha: float) -> int:
    return 10 + math.ceil(_LOG_RANGE / -math.log(_rate(alpha)))


def _result(graph: PartitionedGraph, best: _Best, labels: pa.Array) -> Result:
    is_unreached = best.totals < _FLOOR
    if unreached := exact_sum(is_unreached):
        note(f"no label reaches {unreached:,} node(s)")
    confidence = np.minimum(best.scores / np.maximum(best.totals, _FLOOR), 1)
    label = labels.take(pa.array(best.labels, mask=is_unreached))
    return graph.result({"label": label, "confidence": pa.array(confidence, mask=is_unreached)})


def _refuse_vanished(graph: PartitionedGraph, edges: list[_Edges], block: int, totals: Floats) -> None:
    """A node without a score beside one that has some is reached, but by less than a float can hold. Collective."""
    if not exact_sum(is_unreached := totals < _FLOOR):
        return
    is_reached = graph.pull(~is_unreached)

    def vanished(part: Adjacency) -> int:
        own, is_lacking, count = edges[part.number], is_unreached[part.nodes], 0
        for top in range(0, len(is_lacking), block):
            span = slice(own.offsets[top], own.offsets[min(top + block, len(is_lacking))])
            is_lost = is_lacking[top:][own.rows[span]] & is_reached[own.neighbours[span]]
            count += int(np.count_nonzero(is_lost & (own.weights[span] > 0) if len(own.weights) else is_lost))
        return count

    if exact_sum(graph.map(vanished)):
        raise InputError(
            "some nodes are so far from every label that their scores fall below what a float holds; "
            "raise --alpha, or label nodes nearer to them"
        )


@lean
def _step(
    edges: _Edges,
    seen: Floats,
    old: Floats,
    new: Floats,
    totals: Floats,
    sums: Floats,
    columns: tuple[int, ...],
    first: int,
    weight: float,
    tolerance: float,
) -> int:
    """`new` comes with the iterate before `old`. Returns how many nodes of `old` were not yet at the fixed point.

    The length of `columns` is part of its type, so the kernel is compiled for that width.
    """
    width, block = len(columns), _BLOCK_CELLS // len(columns)
    offsets, rows, neighbours, weights, shares, known, starts = edges
    last, unsettled = np.uint64(max(len(neighbours) - 1, 0)), 0
    for top in range(0, len(shares), block):
        bottom = min(top + block, len(shares))
        for edge in range(np.uint64(offsets[top]), np.uint64(offsets[bottom])):
            prefetch(seen, width * neighbours[min(edge + np.uint64(_AHEAD), last)])
            if len(weights):
                add_scaled(sums[rows[edge]], seen[np.uint32(neighbours[edge])], weights[edge], width)
            else:
                add_scaled(sums[rows[edge]], seen[np.uint32(neighbours[edge])], 1.0, width)
        for node in range(np.uint64(top), np.uint64(bottom)):
            own, share, change, total = sums[node - np.uint64(top)], shares[node], 0.0, totals[node]
            if 0 <= known[node] - first < width:
                own[known[node] - first] += starts[node]
            for column in range(width):
                score, own[column] = share * own[column], 0.0
                change, total = change + abs(score - old[node, column]), total + score
                new[node, column] += weight * (score - new[node, column])
            unsettled += change > tolerance * max(total, _FLOOR)
    return unsettled


@lean
def _keep_best(start: int, scores: Floats, first: int, best: _Best) -> None:
    for node in range(start, start + len(scores)):
        for column in range(scores.shape[1]):
            score = max(scores[node - start, column], 0.0)
            best.totals[node] += score
            if score > best.scores[node] * (1 + _TIE):
                best.labels[node], best.scores[node] = first + column, score
