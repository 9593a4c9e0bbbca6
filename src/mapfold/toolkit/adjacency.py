"""A graph's edges as compressed sparse rows, in partitions on the ranks that own their sources.

Two counting sorts do it: one by partition before the shuffle, and one by source after it. Each edge is sent once.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mapfold.data.matrix import Entries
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
    arcs: Splits[Entries], size: int, edges: int, order: Order, *, weighted: bool
) -> tuple[Ownership, list[Adjacency]]:
    """Partitions of equal work, and this rank's own, whose neighbours are positions. Collective."""
    arcs, workers = arcs.dealt(), world().size * world().allreduce(thread_count(), max)
    count = workers * -(-max(size // _PARTITION_NODES, edges // _PARTITION_EDGES, 1) // workers)
    shift = (size // min(_STRETCHES * count, _MOST_STRETCHES)).bit_length()
    stretches = equal_ranges(_work_by_stretch(arcs, size, edges, order, shift), count) if count > 1 else [0, size]
    ownership = Ownership(order, [min(stretch << shift, size) for stretch in stretches])
    bounds = np.array(ownership.bounds, np.int32)
    partition_of = np.repeat(np.arange(count, dtype=np.int32), np.diff(stretches) if count > 1 else 1)

    def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
        sources, targets = (order.positions(ends).astype(np.int32, copy=False) for ends in (part.rows, part.columns))
        columns = [sources, targets, part.values] if weighted else [sources, targets]
        if count == 1 or (sources[1:] >= sources[:-1]).all():  # as a CSR matrix's are
            starts = np.searchsorted(sources, bounds) if count > 1 else np.array([0, len(sources)])
        else:
            labels, starts = partition_of.take(sources >> shift), np.zeros(count + 1, np.int64)
            count_labels(labels, starts[1:])
            starts, unsorted, columns = np.cumsum(starts), columns, list(map(np.empty_like, columns))
            for column, ordered in zip(unsorted, columns, strict=True):
                _scatter(read_only(labels), 0, starts.copy(), read_only(column), ordered)
        for partition, (start, stop) in enumerate(pairwise(starts.tolist())):
            if start < stop:
                # A view would keep alive the edges that go to other ranks.
                yield partition, Entries(*(np.array(own[start:stop], copy=world().size > 1) for own in columns))

    arrived = shuffle("arrange", arcs, cut, [n // len(ownership.partitions) for n in range(count)])

    def gather(number: int, partition: int) -> Adjacency:
        first, stop = ownership.bounds[partition : partition + 2]
        pieces, offsets = arrived.pop(partition, []), np.zeros(stop - first + 1, np.int64)
        for piece in pieces:
            count_labels(piece.get().rows, offsets[1:], first)
        np.cumsum(offsets, out=offsets)
        neighbours, weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1]) if weighted else None
        ends, weight_ends = offsets.copy(), offsets.copy()
        for own in map(Stored.get, pieces):
            _scatter(read_only(own.rows), first, ends, read_only(own.columns), neighbours)
            if weights is not None:
                _scatter(read_only(own.rows), first, weight_ends, read_only(own.values), weights)
        start = ownership.own.start
        return Adjacency(number, slice(first - start, stop - start), offsets, neighbours, weights)

    return ownership, list(tasks("arrange", Splits.own(ownership.partitions), gather).values())


def _work_by_stretch(arcs: Splits[Entries], size: int, edges: int, order: Order, shift: int) -> Array:
    """The edges that leave each stretch of positions, and as many again spread evenly for the nodes."""
    starts, lock = np.arange(0, size, 1 << shift), threading.Lock()
    counts = np.zeros(len(starts), np.int64)

    def add(_: int, part: Entries) -> None:
        positions = order.positions(part.rows)
        with lock:
            count_labels(positions, counts, 0, shift)

    tasks("arrange", arcs, add)
    return world().allreduce(counts, np.add) + np.diff(starts, append=size) * max(1, edges // size)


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
