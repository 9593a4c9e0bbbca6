"""Grows a regression tree, one MapReduce round for each level (section 3.3 of the paper, after PLANET).

Map: each rank makes a histogram of its own rows for every open node and column. Collate: the histograms are summed,
each on one rank. Reduce: that rank finds the histogram's best split. Every rank then picks the best column for each
node and divides its rows. A level costs rows x columns steps, and a rank sends 4 KB for each open node and column.

A node stays a leaf when it has too few rows, or when its best split gains too little.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.runtime import ledger, sums
from mapfold.runtime.arrays import Array, plain
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import State
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import rounds, tasks
from mapfold.runtime.threads import thread_count
from mapfold.trees import kernels
from mapfold.trees.bins import MISSING_BIN, between
from mapfold.trees.kernels import FIRST_RIGHT, GAIN, LAST_LEFT, MISSING_LEFT
from mapfold.trees.tree import LEAF, Tree

HISTOGRAM_BYTES = 256 * 2 * 8
WAVE_BYTES = 1 << 23


@dataclass(frozen=True)
class Limits:
    max_depth: int
    min_leaf: int
    min_gain: float


@dataclass(frozen=True)
class Examples:
    """This rank's rows. Growing reorders `targets` along with `order`."""

    binned: Array
    targets: Array
    order: Array
    edges: Array


@dataclass(frozen=True)
class _Level:
    bounds: Array  # of this rank's rows; the rest describe the rows of all ranks
    rows: Array
    least: Array
    greatest: Array
    means: Array


def grow(examples: Examples, limits: Limits) -> Tree:
    """Collective."""
    level = _describe(examples, np.array([[0, len(examples.order)]]))
    total_rows, parts = int(level.rows[0]), [Tree.of_leaves(level.means, level.rows)]
    history: list[tuple[Array, Array, Array]] = []

    def split(nodes: Array, columns: Array, candidates: Array) -> None:
        nonlocal level
        history.append((nodes, columns, candidates))
        _record(parts[-1], nodes, columns, candidates, examples.edges, sum(len(part.rows) for part in parts))
        level = _describe(examples, _divide(examples, level.bounds[nodes], columns, candidates))
        parts.append(Tree.of_leaves(level.means, level.rows))

    def replay(saved: Mapping[str, Any]) -> None:
        """The splits so far say where every row belongs, on whichever rank it now is."""
        for splits in saved["splits"]:
            split(*splits)

    state = State("levels", lambda: [("splits", history)] * (world().rank == 0), replay)
    for _ in rounds("levels", min(limits.max_depth, total_rows), state):
        nodes = np.flatnonzero((level.rows >= 2 * limits.min_leaf) & (level.least < level.greatest))
        if not len(nodes):
            break
        columns, candidates = _best_splits(examples, level, nodes, limits.min_leaf)
        worthwhile = (candidates[:, GAIN] >= 0) & (candidates[:, GAIN] / total_rows >= limits.min_gain)
        if not worthwhile.any():
            break
        split(nodes[worthwhile], columns[worthwhile], candidates[worthwhile])
    return Tree.join(parts)


def _describe(examples: Examples, bounds: Array) -> _Level:
    """Collective."""
    rows = bounds[:, 1] - bounds[:, 0]
    least, greatest = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
    totals = np.zeros((len(rows), sums.FLOAT_WORDS), np.int64)
    nodes = np.repeat(np.arange(len(rows)), rows)
    targets = examples.targets[np.arange(len(nodes)) + (bounds[:, 1] - np.cumsum(rows))[nodes]]
    np.minimum.at(least, nodes, targets)
    np.maximum.at(greatest, nodes, targets)
    sums.add_floats(totals, nodes, targets)

    def combine(own: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
        sums.merge_floats(own[3], np.arange(len(rows)), plain(other[3]))
        return own[0] + other[0], np.minimum(own[1], other[1]), np.maximum(own[2], other[2]), own[3]

    mine: tuple[Array, ...] = (rows, least, greatest, totals)
    rows, least, greatest, totals = world().allreduce(mine, combine)
    return _Level(
        bounds, rows, least, greatest, np.clip(sums.float_totals(plain(totals)) / rows, least, greatest) + 0.0
    )


def _best_splits(examples: Examples, level: _Level, nodes: Array, min_leaf: int) -> tuple[Array, Array]:
    """Each node's best column, and its candidate. Collective."""
    width = examples.binned.shape[1]
    bits = np.minimum(62 - np.frexp(level.rows[nodes])[1], 52)
    scales = np.ldexp(1.0, np.minimum(bits - np.frexp((level.greatest - level.least)[nodes])[1], 1000))
    units, bounds = np.column_stack([level.least[nodes], scales]), level.bounds[nodes]
    waves = spans(len(nodes), max(1, WAVE_BYTES // (width * HISTOGRAM_BYTES)))
    room = np.empty((waves[0].stop, width, 256, 2), np.int64)
    columns, winners = [], []
    for wave in waves:
        histograms = _map(examples, bounds[wave], units[wave], room[: wave.stop - wave.start])
        candidates = _reduce(_collate(histograms.reshape(-1, 256, 2)), min_leaf).reshape(len(histograms), width, -1)
        columns.append(candidates[:, :, GAIN].argmax(axis=1))  # equal gains go to the earlier column
        winners.append(candidates[np.arange(len(candidates)), columns[-1]])
    best = np.concatenate(winners)
    best[:, GAIN] = np.where(best[:, GAIN] < 0, -1, best[:, GAIN] / scales / scales)
    return np.concatenate(columns), best


def _shares(count: int) -> list[slice]:
    """A few spans for each thread."""
    return spans(count, max(1, -(-count // (4 * thread_count() - 3))))


def _map(examples: Examples, bounds: Array, units: Array, histograms: Array) -> Array:
    width, threads = histograms.shape[1], thread_count()
    column_spans = spans(width, width if len(bounds) >= 4 * threads else -(-width // threads))

    def fill(_: int, part: tuple[slice, slice]) -> None:
        nodes, columns = part
        rows = examples.binned, examples.order, examples.targets
        kernels.fill_histograms(*rows, bounds[nodes], units[nodes], columns.start, columns.stop, histograms[nodes])

    tasks("map", Splits.own([(nodes, columns) for nodes in _shares(len(bounds)) for columns in column_spans]), fill)
    return histograms


def _collate(histograms: Array) -> Array:
    """This rank's share of the histograms, summed over all ranks."""
    with ledger.phase("collate"):
        total, *others = world().exchange(dict(enumerate(np.array_split(histograms, world().size)))).values()
        for other in others:
            total += other
        return plain(total)


def _reduce(histograms: Array, min_leaf: int) -> Array:
    """The candidates of all ranks."""
    candidates = np.zeros((len(histograms), kernels.CANDIDATE_WIDTH))
    shares = Splits.own(_shares(len(histograms)))
    tasks("reduce", shares, lambda _, span: kernels.best_splits(histograms[span], min_leaf, candidates[span]))
    return np.concatenate(world().allgather(candidates))


def _record(part: Tree, nodes: Array, columns: Array, candidates: Array, edges: Array, first_child: int) -> None:
    """The threshold lies midway across any empty bins. One that parts missing values from all others is infinite."""
    last_left, first_right = candidates[:, LAST_LEFT].astype(int), candidates[:, FIRST_RIGHT].astype(int)
    thresholds = between(edges[columns, last_left], edges[columns, first_right - 1])
    part.feature[nodes] = columns
    part.threshold[nodes] = np.where(first_right == MISSING_BIN, np.inf, thresholds)
    part.missing_left[nodes] = candidates[:, MISSING_LEFT] == 1
    part.gain[nodes] = candidates[:, GAIN]
    part.left[nodes] = first_child + 2 * np.arange(len(nodes))
    part.right[:] = np.where(part.left == LEAF, LEAF, part.left + 1)


def _divide(examples: Examples, bounds: Array, columns: Array, candidates: Array) -> Array:
    """The children's bounds. Collective."""
    rules = np.column_stack([columns, candidates[:, LAST_LEFT], candidates[:, MISSING_LEFT]]).astype(np.int64)
    middles = np.empty(len(bounds), np.int64)

    def divide(_: int, nodes: slice) -> None:
        kernels.divide_rows(
            examples.binned, examples.order, examples.targets, bounds[nodes], rules[nodes], middles[nodes]
        )

    tasks("map", Splits.own(_shares(len(bounds))), divide)
    return np.column_stack([bounds[:, 0], middles, middles, bounds[:, 1]]).reshape(-1, 2)
