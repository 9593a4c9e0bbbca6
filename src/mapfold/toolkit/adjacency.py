"""A graph's edges as compressed sparse rows, in partitions on the ranks that own their sources.

Two counting sorts do it: one by partition before the shuffle, and one by source after it. Each edge is sent once.
"""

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
from mapfold.toolkit.ownership import Ownership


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


def count_labels(labels: Array, counts: Array) -> None:
    _count(read_only(labels, np.int32), counts)


def arrange(arcs: Splits[Entries], degrees: Array, ownership: Ownership, *, weighted: bool) -> list[Adjacency]:
    """This rank's partitions, whose neighbours are still positions. `degrees` is by position. Collective."""
    bounds, count = np.array(ownership.bounds, np.int32), len(ownership.bounds) - 1
    partition_of = np.repeat(np.arange(count, dtype=np.min_scalar_type(count)), np.diff(bounds))

    def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
        sources, targets = (
            ownership.positions(ends).astype(np.int32, copy=False) for ends in (part.rows, part.columns)
        )
        columns = [sources, targets, part.values] if weighted else [sources, targets]
        if count == 1 or (sources[1:] >= sources[:-1]).all():  # as a CSR matrix's are
            starts = np.searchsorted(sources, bounds) if count > 1 else np.array([0, len(sources)])
        else:
            labels, starts = partition_of[sources].astype(np.int32), np.zeros(count + 1, np.int64)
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
        offsets = np.concatenate([[0], np.cumsum(degrees[first:stop])])
        neighbours, weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1]) if weighted else None
        ends, weight_ends = offsets.copy(), offsets.copy()
        for edges in map(Stored.get, arrived.pop(partition, [])):
            _scatter(read_only(edges.rows), first, ends, read_only(edges.columns), neighbours)
            if weights is not None:
                _scatter(read_only(edges.rows), first, weight_ends, read_only(edges.values), weights)
        start = ownership.own.start
        return Adjacency(number, slice(first - start, stop - start), offsets, neighbours, weights)

    return list(tasks("arrange", Splits.own(ownership.partitions), gather).values())


@lean_kernel
def _count(labels: Array, counts: Array) -> None:
    for label in labels:
        counts[np.uint32(label)] += 1


@lean_kernel
def _scatter(labels: Array, least: int, ends: Array, values: Array, ordered: Array) -> None:
    """Each value goes to where its label's run ends so far."""
    for row in range(len(labels)):
        label = np.uint32(labels[row] - least)
        ordered[np.uint64(ends[label])] = values[row]
        ends[label] += 1
