"""The graphs of the Leiden method: the input, and ever smaller ones whose nodes are groups of the last one's.

A large level has its edges divided among the partitions of the input, and a volume for every node on every rank. A
small one is whole on every rank. Which it is depends on the input alone. Merging sends each edge once, in 12 bytes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import NamedTuple, TypeVar

import numpy as np

from mapfold import world
from mapfold.graphs.arrays import Floats, Integers, offsets_of
from mapfold.graphs.communities.tally import Rows, Tally, add_row, look_ahead, mask_for, new_tally, taken
from mapfold.graphs.radix import sorted_places
from mapfold.toolkit import Adjacency, PartitionedGraph, allgather, allreduce, compiled, exact_sum, exchange, lean

R = TypeVar("R")

#: Counted both ways.
MOST_WHOLE_EDGES = 1 << 20
_WEIGHT_BITS = 51


class Part(NamedTuple):
    """The edges of the nodes from `first` on."""

    first: int
    rows: Rows
    tally: Tally


class _Piece(NamedTuple):
    """Edges of some nodes, which may have more elsewhere."""

    nodes: Integers
    degrees: Integers
    neighbours: Integers
    weights: Floats


@dataclass(frozen=True)
class Level:
    graph: PartitionedGraph
    parts: list[Part]
    volumes: Floats  # the weights of the input's edges at each node, which count a loop twice
    total: float  # of the volumes
    is_whole: bool

    @staticmethod
    def of(graph: PartitionedGraph) -> "Level":
        """Of a replicated graph. Collective."""
        exponent = _WEIGHT_BITS - math.frexp(graph.weight_range[1])[1] - graph.edge_count.bit_length()
        parts = graph.map(lambda part: _part(graph.own.start + part.nodes.start, _rows(part, exponent), graph.size))
        volumes = graph.pull(np.concatenate(graph.map(lambda part: _volumes(*parts[part.number][:2]))))
        is_small, is_one_part = graph.edge_count <= MOST_WHOLE_EDGES, world().size * len(parts) == 1
        level = Level(graph, parts, volumes, float(volumes.sum()), is_whole=is_small and is_one_part)
        return level.merged(graph.visible) if is_small and not is_one_part else level

    def __len__(self) -> int:
        return len(self.volumes)

    def map(self, work: Callable[[Part], R]) -> list[R]:
        if self.is_whole:
            return [work(self.parts[0])]
        return self.graph.map(lambda part: work(self.parts[part.number]))

    def summed(self, labels: Integers, least_count: int = 0) -> Floats:
        """The volumes, by label."""
        return np.asarray(np.bincount(labels, self.volumes, least_count), float)

    def weight_between_nodes(self) -> int:
        """Both ways. Collective."""
        weights = self.map(lambda part: _weight_off_diagonal(part.first, part.rows))
        return int(sum(weights) if self.is_whole else exact_sum(weights))

    def merged(self, groups: Integers) -> "Level":
        """The level whose nodes are these groups, which are numbered from 0. Collective."""
        volumes = self.summed(groups)
        size = len(volumes)
        pieces = self.map(lambda part: _merged(part.rows, groups[part.first :][: len(part.rows.offsets) - 1], groups))
        if self.is_whole:
            return replace(self, parts=[_completed(pieces[0], 0, size, size)], volumes=volumes)
        homes = world().size * len(pieces)
        parts = _gathered(self.graph, pieces, _bounds(pieces, size, homes), size)
        if exact_sum([len(part.rows.neighbours) for part in parts]) > MOST_WHOLE_EDGES:
            return replace(self, parts=parts, volumes=volumes)
        offsets, *edges = zip(*(rows for own in allgather([part.rows for part in parts]) for rows in own), strict=True)
        rows = Rows(offsets_of(map(np.diff, offsets)), *map(np.concatenate, edges))
        return replace(self, parts=[_part(0, rows, size)], volumes=volumes, is_whole=True)


def _rows(part: Adjacency, exponent: int) -> Rows:
    """The weights are scaled in place, so that their total is exact in a float. None that is above 0 becomes 0."""
    if part.weights is None:
        return Rows(part.offsets, part.neighbours, np.empty(0))
    is_positive = part.weights > 0
    np.rint(np.ldexp(part.weights, exponent, out=part.weights), out=part.weights)
    return Rows(part.offsets, part.neighbours, np.maximum(part.weights, is_positive, out=part.weights))


@compiled
def _part(first: int, rows: Rows, size: int) -> Part:
    most = 0
    for row in range(len(rows.offsets) - 1):
        most = max(most, rows.offsets[row + 1] - rows.offsets[row])
    return Part(first, rows, new_tally(np.int64(most), size))


@compiled
def _completed(piece: _Piece, first: int, stop: int, size: int) -> Part:
    """From a piece that has all the edges of the nodes from `first` to `stop`."""
    offsets, place, edges = np.empty(stop - first + 1, np.int64), 0, 0
    for node in range(first, stop + 1):
        offsets[node - first] = edges
        if place < len(piece.nodes) and piece.nodes[place] == node:
            edges, place = edges + piece.degrees[place], place + 1
    return _part(first, Rows(offsets, piece.neighbours, piece.weights), size)


def _bounds(pieces: list[_Piece], size: int, count: int) -> Integers:
    """Of so many partitions of about equal work. Collective."""
    work = np.ones(size, np.int64)
    for piece in pieces:
        work[piece.nodes] += piece.degrees
    totals = np.cumsum(allreduce(work, np.add))
    return np.append(np.searchsorted(totals, np.arange(count) * totals[-1] // count, "right"), size)


def _gathered(graph: PartitionedGraph, pieces: list[_Piece], bounds: Integers, size: int) -> list[Part]:
    """Each node's edges come to its partition, where those to one node are added up. Empties `pieces`. Collective."""
    each, outgoing = len(pieces), dict[int, list[tuple[int, _Piece]]]()
    while pieces:
        for home, run in _cut(pieces.pop(), bounds):
            outgoing.setdefault(home // each, []).append((home % each, run))
    arrived = [one for own in exchange(outgoing).values() for one in own]
    del outgoing
    identity = np.arange(size, dtype=np.int32)

    def gather(part: Adjacency) -> Part:
        own = (one for home, one in arrived if home == part.number)
        nodes, degrees, *edges = map(np.concatenate, zip(_empty_piece(0, 0), *own, strict=True))
        home = world().rank * each + part.number
        merged = _merged(Rows(offsets_of([degrees]), *edges), nodes, identity)
        return _completed(merged, int(bounds[home]), int(bounds[home + 1]), size)

    return graph.map(gather)


def _cut(piece: _Piece, bounds: Integers) -> Iterator[tuple[int, _Piece]]:
    cuts = np.searchsorted(piece.nodes, bounds)
    runs = zip(starmap(slice, pairwise(cuts)), starmap(slice, pairwise(offsets_of([piece.degrees])[cuts])), strict=True)
    for home, (nodes, edges) in enumerate(runs):
        if nodes.start < nodes.stop:
            yield home, _Piece(piece.nodes[nodes], piece.degrees[nodes], piece.neighbours[edges], piece.weights[edges])


def _empty_piece(nodes: int, edges: int) -> _Piece:
    return _Piece(np.empty(nodes, np.int32), np.empty(nodes, np.int32), np.empty(edges, np.int32), np.empty(edges))


def _merged(rows: Rows, nodes: Integers, labels: Integers) -> _Piece:
    """Row i belongs to nodes[i], and its neighbours become their labels. Loops are dropped."""
    piece = _empty_piece(len(nodes), len(rows.neighbours) + 1)
    count, edges = _merge(rows, sorted_places(nodes), nodes, labels, piece)
    piece.neighbours.resize(edges, refcheck=False)
    piece.weights.resize(edges, refcheck=False)
    return _Piece(piece.nodes[:count], piece.degrees[:count], *piece[2:])


@compiled
def _merge(rows: Rows, order: Integers, nodes: Integers, labels: Integers, piece: _Piece) -> tuple[int, int]:
    """Returns how many nodes and edges the piece got."""
    most = length = 0
    for place in range(len(order)):
        row = order[place]
        if place and nodes[row] != nodes[order[place - 1]]:
            length = 0
        length += rows.offsets[row + 1] - rows.offsets[row]
        most = max(most, length)
    return _merge_with(new_tally(np.int64(most), len(labels)), rows, order, nodes, labels, piece)


@lean
def _merge_with(
    tally: Tally, rows: Rows, order: Integers, nodes: Integers, labels: Integers, piece: _Piece
) -> tuple[int, int]:
    count = edges = place = 0
    while place < len(order):
        node, stop, length = nodes[order[place]], place, 0
        while stop < len(order) and nodes[order[stop]] == node:
            length, stop = length + rows.offsets[order[stop] + 1] - rows.offsets[order[stop]], stop + 1
        mask, found, start = mask_for(length, len(labels)), np.int64(0), edges
        for member in range(place, stop):
            look_ahead(rows, order, member, labels)
            found = add_row(tally, mask, found, rows, order[member], labels, np.int32(-1))
        for entry in range(found):
            label, weight = taken(tally, entry)
            piece.neighbours[np.uint64(edges)], piece.weights[np.uint64(edges)] = label, weight
            edges += label != node
        piece.nodes[count], piece.degrees[count] = node, edges - start
        count, place = count + 1, stop
    return count, edges


@compiled
def _volumes(first: int, rows: Rows) -> Floats:
    volumes = np.empty(len(rows.offsets) - 1)
    for row in range(len(volumes)):
        total = 0
        for edge in range(rows.offsets[row], rows.offsets[row + 1]):
            weight = int(rows.weights[np.uint64(edge)]) if len(rows.weights) else 1
            total += 2 * weight if rows.neighbours[np.uint64(edge)] == first + row else weight
        volumes[row] = total
    return volumes


def _weight_off_diagonal(first: int, rows: Rows) -> int:
    """A volume is the row's weights and its loops' again."""
    weight = int(rows.weights.sum()) if len(rows.weights) else len(rows.neighbours)
    return 2 * weight - int(_volumes(first, rows).sum())
