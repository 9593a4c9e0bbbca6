"""One partition's out-links, arranged for pushing scores along them.

They are sorted by target. Then the sources' shares, which are read at random, fit the cache; what goes to one target
is summed in a register; and the sums come out in order, one for each target.
"""

from typing import NamedTuple

import numpy as np

from mapfold import InputError
from mapfold.graphs.arrays import Floats, Integers
from mapfold.graphs.radix import sorted_pairs
from mapfold.toolkit import Adjacency, PartitionedGraph, compiled, lean

#: Score travels as an integer in units of 1 / UNIT, so sums are exact whatever the partitions are.
UNIT = 2.0**62
_LAST = np.uint32(1 << 31)


class Links(NamedTuple):
    sources: Integers  # from the partition's first node; the top bit marks a target's last link
    targets: Integers  # each once
    scales: Floats  # without fractions: from a node's score to what it sends along each link
    fractions: Floats  # of its source's score, for each link; empty if a node's links are alike

    @staticmethod
    def of(graph: PartitionedGraph) -> "list[Links]":
        """Those of each of this rank's partitions. Without weights, a repeated link counts once."""
        least, greatest = graph.weight_range
        return graph.map(lambda part: _arranged(part, are_alike=0 < least == greatest, distinct=not graph.weighted))

    def push(self, scores: Floats) -> tuple[Integers, Integers]:
        """The targets, and what each gets."""
        sums = np.empty(len(self.targets) + 1, np.int64)
        push(self, scores, np.empty(len(scores), np.int64), sums)
        return self.targets, np.diff(sums)


def _arranged(part: Adjacency, *, are_alike: bool, distinct: bool) -> Links:
    degrees, weights = np.diff(part.offsets), None if are_alike else part.weights
    sources = np.repeat(np.arange(len(degrees), dtype=np.int32), degrees)
    payload = sources if weights is None else np.arange(len(sources), dtype=np.int32)
    packed, spare = sorted_pairs(part.neighbours, payload)
    marked, targets = spare.view(np.uint32).reshape(2, -1)
    count, target_count = _mark(packed, distinct, marked, targets)
    marked, targets = marked[:count].copy(), targets[:target_count].astype(np.int32)
    if weights is None:
        degrees = np.bincount(marked & ~_LAST, minlength=len(degrees)) if count < len(sources) else degrees
        return Links(marked, targets, UNIT / np.maximum(degrees, 1), np.empty(0))
    totals = np.bincount(sources, weights, len(degrees))
    if not np.isfinite(totals).all():
        raise InputError("a node's weights add up to more than a float can hold; scale them down")
    fractions = np.empty(count)
    _weigh(marked, sources, weights, np.where(totals, totals, 1), fractions)
    return Links(marked, targets, np.empty(0), fractions)


@compiled
def _mark(packed: Integers, distinct: bool, marked: Integers, targets: Integers) -> tuple[int, int]:
    count = target_count = np.uint64(0)
    for edge in range(len(packed)):
        word = packed[edge]
        following = packed[edge + 1] if edge + 1 < len(packed) else ~word
        last = (word ^ following) >> np.uint64(32) != 0
        marked[count], targets[target_count] = np.uint32(word) | np.uint32(last) << np.uint32(31), word >> np.uint64(32)
        count += np.uint64(not (distinct & (word == following)))
        target_count += np.uint64(last)
    return int(count), int(target_count)


@compiled
def _weigh(marked: Integers, sources: Integers, weights: Floats, totals: Floats, fractions: Floats) -> None:
    """`marked` comes with the places of the edges, and leaves with their sources."""
    for link in range(len(marked)):
        edge = marked[link] & (_LAST - np.uint32(1))
        source = np.uint32(sources[edge])
        marked[link], fractions[link] = source | marked[link] & _LAST, weights[edge] / totals[source]


@lean
def push(links: Links, scores: Floats, shares: Integers, sums: Integers) -> None:
    """Fills in the running totals of what the targets get. `shares` is room for a number by node.

    A total is stored at every link and kept at a target's last, since a branch there would be mispredicted.
    """
    sources, fractions = links.sources, links.fractions
    sums[0] = total = 0
    target = np.uint64(1)
    if len(links.scales):
        for node in range(len(scores)):
            shares[node] = int(scores[node] * links.scales[node])
        for source in sources:
            total += shares[source & (_LAST - np.uint32(1))]
            sums[target] = total
            target += source >> np.uint32(31)
        return
    scaled = shares.view(np.float64)
    for node in range(len(scores)):
        scaled[node] = scores[node] * UNIT
    for link in range(len(sources)):
        total += int(scaled[sources[link] & (_LAST - np.uint32(1))] * fractions[link])
        sums[target] = total
        target += sources[link] >> np.uint32(31)
