"""One pass over a graph's arcs, before they are arranged: how many there are, and what they weigh."""

from dataclasses import dataclass

import numpy as np

from mapfold.data.matrix import BothWays, Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True)
class Survey:
    count: int
    least: float = 1
    greatest: float = 1
    lightest: tuple[int, int] = (0, 0)  # the ends of the first arc of the least weight


def survey(arcs: Splits[Entries], *, may_be_mirrored: bool) -> tuple[Splits[Entries], Survey]:
    """The arcs to use, and their survey. Collective.

    With `may_be_mirrored`, undirected edges that are all listed both ways are not doubled again.
    """
    edges, is_undirected = (arcs.edges, True) if isinstance(arcs, BothWays) else (arcs, False)

    def measure(_: int, part: Entries) -> tuple[Survey, int, int]:
        others = int(np.count_nonzero(part.rows != part.columns)) if is_undirected else 0
        imbalance = 0
        if is_undirected and may_be_mirrored:
            weights = read_only(_NO_WEIGHTS if part.stated is None else part.stated).view(np.int64)
            imbalance = int(_imbalance(read_only(part.rows, np.int32), read_only(part.columns, np.int32), weights))
        if part.stated is None or not len(part):
            return Survey(len(part)), others, imbalance
        at = int(part.stated.argmin())
        ends = int(part.rows[at]), int(part.columns[at])
        return Survey(len(part), float(part.stated[at]), float(part.stated.max()), ends), others, imbalance

    if not (found := [own for own in all_tasks("read", edges, measure) if own[0].count]):
        return arcs, Survey(0)
    parts, others, imbalances = zip(*found, strict=True)
    count, lightest = sum(part.count for part in parts), min(parts, key=lambda part: part.least)
    if may_be_mirrored and not sum(imbalances) % 2**64:
        arcs, others = edges, (0,)
    return arcs, Survey(count + sum(others), lightest.least, max(part.greatest for part in parts), lightest.lightest)


@lean_kernel
def _imbalance(sources: Array, targets: Array, weights: Array) -> np.uint64:
    """Each arc adds a hash of its ends and its weight, and its reverse takes that away."""
    total, one = np.uint64(0), np.float64(1).view(np.int64)
    for arc in range(len(sources)):
        source, target = np.int64(sources[arc]), np.int64(targets[arc])
        weight = mixed(weights[arc] if len(weights) else one, 0)
        bits = mixed(min(source, target) << 32 | max(source, target), weight)
        total += bits * np.uint64(np.int64(source < target) - np.int64(source > target))
    return total
