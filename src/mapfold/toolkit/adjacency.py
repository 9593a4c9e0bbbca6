"""A graph's edges as compressed sparse rows, in partitions on the ranks that own their sources.

Two counting sorts do it: one by partition before the shuffle, and one by source after it. Each edge is sent once.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from mapfold.data.matrix import BothWays, Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import thread_count
from mapfold.toolkit.ownership import Order, Ownership

#: A partition's values fit the second cache.
_PARTITION_NODES, _PARTITION_EDGES = 1 << 17, 1 << 21
#: Partitions are cut between stretches of nodes, so that no rank needs every node's degree. So many for each partition.
_STRETCHES, _MOST_STRETCHES = 1 << 10, 1 << 20
_THREADED_EDGES, _GOLDEN = 1 << 15, 0x9E3779B97F4A7C1
_SAMPLE_STEP, _LEAST_SLOTS = 13, 1 << 11


@dataclass(frozen=True)
class Adjacency:
    """The edges that leave one partition's nodes, each node's in the order of the input.

    Attributes:
        number: Its place in `graph.parts`.
        nodes: Its nodes, as a slice of the rank's own.
        offsets: Its node i has the edges from offsets[i] up to offsets[i + 1].
        neighbours: Where each edge leads, as an index into `graph.visible` or into what `graph.pull` gives.
        weights: The weight of each edge, or None if every weight in the graph is 1.
    """

    number: int
    nodes: slice
    offsets: Array
    neighbours: Array
    weights: Array | None


def count_labels(labels: Array, counts: Array, least: int = 0, shift: int = 0) -> None:
    """A label counts at (label - least) >> shift."""
    _count(read_only(labels, np.int32), least, shift, counts)


def equal_ranges(weights: Array, count: int) -> list[int]:
    """Where to cut a sequence into parts of about equal weight, from 0 to its length."""
    totals = np.cumsum(weights)
    return [0, *np.searchsorted(totals, np.arange(1, count) * (totals[-1] / count), "right").tolist(), len(weights)]


def arrange(
    arcs: Splits[Entries], size: int, edges: int, order: Order, *, weighted: bool, loops: bool, repeats: bool
) -> tuple[Ownership, list[Adjacency]]:
    """Partitions of equal work, and this rank's own, whose neighbours are positions. Collective.

    Only a graph without weights can be had without its `repeats`.
    """
    ways, workers = _ways(arcs).dealt(), world().size * world().allreduce(thread_count(), max)
    workers = 1 if world().size == 1 and edges < _THREADED_EDGES else workers
    count = workers * -(-max(size // _PARTITION_NODES, edges // _PARTITION_EDGES, 1) // workers)
    shift = (size // min(_STRETCHES * count, _MOST_STRETCHES)).bit_length()
    stretches = equal_ranges(_work_by_stretch(ways, size, edges, order, shift), count) if count > 1 else [0, size]
    ownership = Ownership(order, [min(stretch << shift, size) for stretch in stretches])
    bounds = np.array(ownership.bounds, np.int32)
    partition_of = np.repeat(np.arange(count, dtype=np.int32), np.diff(stretches)) if count > 1 else bounds[:1]

    def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
        if not loops and (part.rows == part.columns).any():
            part = part.take(part.rows != part.columns)
        sources, targets = (order.positions(ends).astype(np.int32, copy=False) for ends in (part.rows, part.columns))
        columns = [sources, targets, part.values] if weighted else [sources, targets]
        if count == 1 or (sources[1:] >= sources[:-1]).all():  # as a CSR matrix's are
            starts = np.searchsorted(sources, bounds) if count > 1 else np.array([0, len(sources)])
        else:
            starts, unsorted, columns = np.zeros(count + 1, np.int64), columns, list(map(np.empty_like, columns))
            labels = read_only(partition_of.take(sources >> shift))
            count_labels(labels, starts[1:])
            np.cumsum(starts, out=starts)
            _scatter_pairs(labels, starts.copy(), read_only(sources), read_only(targets), *columns[:2])
            if weighted:
                _scatter(labels, 0, starts.copy(), read_only(unsorted[2]), columns[2])
        for partition, (start, stop) in enumerate(pairwise(starts.tolist())):
            if start < stop:
                # A view would keep alive the edges that go to other ranks.
                yield partition, Entries(*(np.array(own[start:stop], copy=world().size > 1) for own in columns))

    owners = [partition // len(ownership.partitions) for partition in range(count)]
    arrived = shuffle("arrange", ways, lambda parts: chain.from_iterable(map(cut, parts)), owners) if count > 1 else {}

    def pieces_of(partition: int) -> Iterator[Entries]:
        if count > 1:
            return map(Stored.get, arrived.get(partition, []))
        return (own for parts in ways.mine() for part in parts for _, own in cut(part))

    def gather(number: int, partition: int) -> Adjacency:
        first, stop = ownership.bounds[partition : partition + 2]
        pieces, offsets = list(pieces_of(partition)), np.zeros(stop - first + 1, np.int64)
        arrived.pop(partition, None)
        for piece in pieces:
            count_labels(piece.rows, offsets[1:], first)
        np.cumsum(offsets, out=offsets)
        neighbours, weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1]) if weighted else None
        ends, weight_ends = offsets.copy(), offsets.copy()
        for own in pieces:
            _scatter(read_only(own.rows), first, ends, read_only(own.columns), neighbours)
            if weights is not None:
                _scatter(read_only(own.rows), first, weight_ends, read_only(own.values), weights)
        if not repeats:
            slots = max(_LEAST_SLOTS, 4 << int(np.diff(offsets).max(initial=0)).bit_length())
            neighbours.resize(_drop_repeats(offsets, neighbours, np.full(slots, -1)), refcheck=False)
        start = ownership.own.start
        return Adjacency(number, slice(first - start, stop - start), offsets, neighbours, weights)

    return ownership, list(tasks("arrange", Splits.own(ownership.partitions), gather).values())


def joined(parts: list[Adjacency]) -> tuple[Adjacency, list[Adjacency]]:
    """A rank's partitions as one, and again as views of that."""
    starts = np.cumsum([0, *(len(part.neighbours) for part in parts)])
    offsets = np.concatenate([[0], *(part.offsets[1:] + starts[part.number] for part in parts)])
    neighbours = np.concatenate([part.neighbours for part in parts])
    weights = None if parts[0].weights is None else np.concatenate([np.asarray(part.weights) for part in parts])
    views = [
        replace(part, neighbours=neighbours[start:stop], weights=None if weights is None else weights[start:stop])
        for part, (start, stop) in zip(parts, pairwise(starts), strict=True)
    ]
    return Adjacency(0, slice(0, len(offsets) - 1), offsets, neighbours, weights), views


def _ways(arcs: Splits[Entries]) -> Splits[list[Entries]]:
    """Each split's arcs, in parts that spare undirected edges a copy."""
    if isinstance(arcs, BothWays):
        return arcs.edges.then(lambda edges: [edges, edges.mirror_image()])
    return arcs.then(lambda part: [part])


def _work_by_stretch(ways: Splits[list[Entries]], size: int, edges: int, order: Order, shift: int) -> Array:
    """The edges that leave each stretch of positions, and as many again spread evenly for the nodes."""
    starts, lock = np.arange(0, size, 1 << shift), threading.Lock()
    counts = np.zeros(len(starts), np.int64)

    step = _SAMPLE_STEP if edges > _PARTITION_EDGES else 1

    def add(_: int, parts: list[Entries]) -> None:
        positions = order.positions(np.concatenate([part.rows[::step] for part in parts]))
        with lock:
            count_labels(positions, counts, 0, shift)

    tasks("arrange", ways, add)
    return step * world().allreduce(counts, np.add) + np.diff(starts, append=size) * max(1, edges // size)


@lean_kernel
def _count(labels: Array, least: int, shift: int, counts: Array) -> None:
    for label in labels:
        counts[np.uint32(label - least) >> np.uint32(shift)] += 1


@lean_kernel
def _scatter(labels: Array, least: int, ends: Array, values: Array, ordered: Array) -> None:
    """Each value goes to where its label's run ends so far."""
    for row in range(len(labels)):
        label = np.uint32(labels[row] - least)
        ordered[np.uint64(ends[label])] = values[row]
        ends[label] += 1


@lean_kernel
def _scatter_pairs(labels: Array, ends: Array, first: Array, second: Array, firsts: Array, seconds: Array) -> None:
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        place = np.uint64(ends[label])
        firsts[place], seconds[place], ends[label] = first[row], second[row], place + np.uint64(1)


@lean_kernel
def _drop_repeats(offsets: Array, neighbours: Array, table: Array) -> int:
    """In place; returns how many edges are left. A slot holds both ends of an edge, so none need be cleared."""
    kept = start = 0
    for node in range(len(offsets) - 1):
        stop, slots = offsets[node + 1], _LEAST_SLOTS
        while slots < 4 * (stop - start):
            slots *= 2
        for edge in range(start, stop):
            other = neighbours[np.uint64(edge)]
            key, slot = node << 32 | other, other * _GOLDEN >> 24 & slots - 1
            while (table[np.uint64(slot)] >> 32 == node) & (table[np.uint64(slot)] != key):
                slot = slot + 1 & slots - 1
            neighbours[np.uint64(kept)] = other
            kept += table[np.uint64(slot)] != key
            table[np.uint64(slot)] = key
        offsets[node + 1], start = kept, stop
    return kept
