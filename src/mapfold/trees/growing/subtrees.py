"""Small nodes are handed to one rank each, which finishes their subtrees in its cache (PLANET's in-memory build).

A row is sent once, as its bins, target and weight. That is far less than the histograms of every node below it.
"""

import pickle
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.jit.compiler import inlined_kernel, lean_kernel, signed
from mapfold.jit.hashing import mixed
from mapfold.jit.intrinsics import add_pair, lowest_bit
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.resume import journal, next_series
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import spare
from mapfold.runtime.splits import Splits, balanced
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import PerThread, parallel, thread_count
from mapfold.trees.data.bins import transposed
from mapfold.trees.data.examples import Columns, Examples, padded
from mapfold.trees.growing.bundles import Bundles
from mapfold.trees.growing.depth_first import DepthFirst
from mapfold.trees.growing.dividing import divide, measure
from mapfold.trees.growing.histograms import (
    GREATEST,
    LEAST,
    UNIT_COLUMNS,
    BinLayout,
    Targets,
    add_terms,
    row_terms,
    set_units,
    set_value,
)
from mapfold.trees.growing.nodes import Nodes
from mapfold.trees.growing.splitting import (
    COLUMN,
    NO_SPLIT,
    RULE_WORDS,
    Limits,
    Scratch,
    beats,
    best_split,
    gains_enough,
    list_bins,
    next_column,
    true_gain,
)

#: With fewer rows, marking their bins is quicker than looking at all bins.
_FEW_ROWS = 200
_WAVE_BYTES = 1 << 25
_GATHER_FLAGS = np.uint64(0x0102040810204080)


class PendingNodes(NamedTuple):
    """Nodes whose subtrees are still to be grown."""

    bounds: Array
    rows: Array
    depths: Array
    keys: Array
    units: Array


@dataclass(frozen=True)
class SubtreeBuilder:
    examples: Examples
    columns: Columns
    layout: BinLayout
    most_rows: int  # of a node
    _own: PerThread = field(default_factory=PerThread)

    def finish(
        self, targets: Targets, order: Array, handed: PendingNodes, limits: Limits, *, kept: bool
    ) -> list[Nodes]:
        """Each node's subtree, on every rank. Collective. With `kept`, a resumable job saves them."""
        ranks, by_size = world(), np.argsort(-handed.rows, kind="stable")
        room = ranks.allreduce(min(_WAVE_BYTES * thread_count(), spare() // 16), min) * ranks.size
        waves = np.cumsum(handed.rows[by_size]) * (len(self.columns.kinds) + 16) // room
        grown: dict[int, Nodes] = {}
        results = SavedResults[tuple[int, tuple[Array, ...]]](journal(next_series("subtrees") if kept else None))
        for wave in np.unique(waves):
            nodes = by_size[waves == wave].tolist()
            owners = dict(zip(nodes, balanced(handed.rows[nodes].tolist(), ranks.size), strict=True))
            grown |= self._wave(targets, order, handed, limits, owners, results)
        results.journal.close()
        with statistics.phase("collate"):
            grown = grown if ranks.size == 1 else _shared(grown)
        return [grown[node] for node in range(len(by_size))]

    def _wave(
        self,
        targets: Targets,
        order: Array,
        handed: PendingNodes,
        limits: Limits,
        owners: dict[int, int],
        results: SavedResults[Any],
    ) -> dict[int, Nodes]:
        ranks, by_row = world(), self.examples.bins

        def own_part(node: int) -> tuple[Array, ...]:
            rows = np.concatenate([order[start:stop] for start, stop in handed.bounds[node]])
            weights = targets.weights.take(rows) if len(targets.weights) else targets.weights
            return by_row.take(rows, axis=0), targets.values.take(rows), weights

        with statistics.phase("collate"):
            leaving = [node for node, owner in owners.items() if owner != ranks.rank]
            outgoing: dict[int, dict[int, tuple[Array, ...]]] = {}
            for node, part in zip(leaving, parallel(own_part, leaving), strict=True):
                outgoing.setdefault(owners[node], {})[node] = part
            incoming = ranks.exchange(outgoing).values()

        def grow(node: int) -> list[tuple[int, tuple[Array, ...]]]:
            bins, values, weights = map(np.concatenate, zip(own_part(node), *(p[node] for p in incoming), strict=True))
            own, depth = Targets(values, weights), int(handed.depths[node])
            key = int(handed.keys[node].view(np.int64))
            if not self.layout.of_slopes:
                return [(node, tuple(self._grow(limits, transposed(bins), own, depth, key)))]
            plain = Bundles.none(self.examples.by_row, self.columns)
            room = self._own.get("room", lambda: DepthFirst(self.layout, limits, self.columns, plain, self.most_rows))
            grown = room.grow(limits, padded(bins), transposed(bins), own, key, depth, handed.units[node])
            return [(node, tuple(grown.nodes))]

        splits = Splits(list(owners.values()), list(owners).__getitem__)
        mine = tasks("subtrees", splits, lambda _, node: list(results.through(node, partial(grow, node))))
        return {node: Nodes(*arrays) for parts in mine.values() for node, arrays in parts}

    def _grow(self, limits: Limits, by_column: Array, targets: Targets, depth: int, key: int) -> Nodes:
        layout, count = self.layout, len(targets.values)
        most = min(2 * max(count // limits.min_leaf, 1), 2 << min(limits.max_depth - depth, 32))
        nodes, places = Nodes.leaves(most, layout.outputs), np.zeros((most, 4), np.int64)
        places[0] = 0, count, depth, key
        scratch, histogram, flags, words, reals = self._own.get(
            "space",
            lambda: (
                Scratch.of(layout, len(by_column)),
                np.zeros((256, layout.channels), np.int64),
                np.zeros(256, np.uint8),
                np.zeros(RULE_WORDS + 2 * layout.channels, np.int64),
                np.zeros(3 + UNIT_COLUMNS),
            ),
        )
        order, terms = np.tile(np.arange(count, dtype=np.uint32), (2, 1)), np.empty((count, 4), np.int64)
        space = _Space(histogram, flags, words, reals, order[0], order[1], terms, places)
        used = _grow(layout, limits, by_column, targets, self.columns, scratch, space, nodes)
        statistics.count("steps", int(nodes.rows[nodes.left >= 0].sum()) * limits.tried)
        return nodes.first(used)


def _shared(own: dict[int, Nodes]) -> dict[int, Nodes]:
    """All ranks' subtrees. Their words are mostly small numbers and runs of ones, which shrink to a fifth."""
    data = pickle.dumps(own)
    parts = world().allgather((pa.compress(data, "zstd", asbytes=True), len(data)))
    return {node: tree for part in parts for node, tree in pickle.loads(pa.decompress(*part, "zstd")).items()}


class _Space(NamedTuple):
    histogram: Array  # zero between uses, as are the flags
    flags: Array
    words: Array  # a rule with its left totals, and the node's totals
    reals: Array  # the node's extent and units
    order: Array
    spare: Array
    terms: Array
    places: Array  # by node: its bounds, depth and key


@lean_kernel
def _grow(
    layout: BinLayout,
    limits: Limits,
    by_column: Array,
    targets: Targets,
    columns: Columns,
    scratch: Scratch,
    space: _Space,
    nodes: Nodes,
) -> int:
    """Returns the number of nodes."""
    rule, totals = space.words[: RULE_WORDS + layout.channels], space.words[RULE_WORDS + layout.channels :]
    extent, units, node, used = space.reals[:3], space.reals[3:], -1, 1
    while node + 1 < used:
        node += 1
        start, stop, depth, key = (
            space.places[node, 0],
            space.places[node, 1],
            space.places[node, 2],
            space.places[node, 3],
        )
        rows = space.order[start:stop]
        measure(targets, rows, extent)
        set_units(layout, len(rows), 0.0, extent, units)
        for channel in range(layout.channels):
            totals[channel] = 0
        for place in range(len(rows)):
            row_terms(layout, targets, units, rows[place], space.terms[place])
            add_terms(layout, totals, space.terms[place])
        set_value(layout, totals, extent, units, nodes.values[node])
        nodes.rows[node] = len(rows)
        if depth >= limits.max_depth or len(rows) < 2 * limits.min_leaf or extent[LEAST] == extent[GREATEST]:
            continue
        best, chosen = NO_SPLIT, signed(-1)
        for turn in range(len(by_column)):
            if turn >= limits.tried and best >= 0:
                break
            column = next_column(limits, scratch.columns, key, turn)
            gain = _try(
                layout, limits, columns, column, by_column[column], rows, totals, best, scratch, space, rule[:0]
            )
            if gain >= 0 and beats(gain, column, best, chosen):
                best, chosen = gain, column
        if chosen < 0 or not gains_enough(limits, best, depth, units):
            continue
        _try(layout, limits, columns, chosen, by_column[chosen], rows, totals, NO_SPLIT, scratch, space, rule)
        rule[COLUMN], nodes.left[node], nodes.gains[node] = chosen, used, true_gain(best, units)
        for word in range(RULE_WORDS):
            nodes.rules[node, word] = rule[word]
        middle = start + divide(by_column, rule, rows, space.spare)
        for side, first, last in ((0, start, middle), (1, middle, stop)):
            place = space.places[used + side]
            place[0], place[1], place[2], place[3] = first, last, depth + 1, np.int64(mixed(key, side))
        used += 2
    return used


@inlined_kernel
def _try(
    layout: BinLayout,
    limits: Limits,
    columns: Columns,
    column: int,
    bins: Array,
    rows: Array,
    totals: Array,
    rival: float,
    scratch: Scratch,
    space: _Space,
    rule: Array,
) -> float:
    histogram, terms, flags, count = space.histogram, space.terms, space.flags, 0
    if layout.channels == 2:
        for place in range(len(rows)):
            bin_ = bins[rows[place]]
            add_pair(histogram, bin_, terms[place, 0], terms[place, 1])
            if len(rows) < _FEW_ROWS:
                flags[bin_] = 1
    else:
        for place in range(len(rows)):
            add_terms(layout, histogram[bins[rows[place]]], terms[place])
    if len(rows) >= _FEW_ROWS or layout.channels != 2:
        count = list_bins(histogram, columns.sizes[column], scratch.bins)
    else:
        eights = flags.view(np.uint64)
        for quarter in range(4):
            marked = np.uint64(0)
            for eight in range(8):
                marked |= eights[8 * quarter + eight] * _GATHER_FLAGS >> np.uint64(56) << np.uint64(8 * eight)
                eights[8 * quarter + eight] = 0
            while marked:
                scratch.bins[np.uint32(count)], count = 64 * quarter + lowest_bit(marked), count + 1
                marked &= marked - np.uint64(1)
    units, kind = space.reals[3:], columns.kinds[column]
    gain = best_split(layout, limits, histogram, totals, units, kind, rival, scratch, count, rule)
    for bin_ in scratch.bins[:count]:
        histogram[bin_, 0] = histogram[bin_, 1] = 0
        for channel in range(2, layout.channels):
            histogram[bin_, channel] = 0
    return gain
