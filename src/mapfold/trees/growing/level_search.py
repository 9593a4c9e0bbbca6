"""Finds the splits of one level's large nodes in one MapReduce round (section 3.3 of the paper, after PLANET).

Map: each rank makes histograms of some columns of some rows (see grid.py). Collate: a reduce-scatter sums each column's
on one rank. Reduce: that rank searches them, and all ranks learn the gains and then the rules. Of two siblings only the
smaller is mapped and sent, if the reducers had room to keep their parent's histograms. A rank sends 2 KB for each word
of a bin, each column that it maps and each mapped node.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, aligned
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import spare
from mapfold.runtime.threads import PerThread, parallel, thread_count
from mapfold.trees.data.examples import Columns
from mapfold.trees.growing.grid import Grid
from mapfold.trees.growing.histograms import BinLayout, Targets, fill_histogram, new_block
from mapfold.trees.growing.splitting import (
    COLUMN,
    NO_SPLIT,
    RULE_WORDS,
    Limits,
    Scratch,
    choose_columns,
    column_gains,
    column_rule,
)

_WAVE_BYTES, _KEPT_BYTES = 1 << 25, 1 << 26


@dataclass(frozen=True)
class Level:
    """Open nodes. After the root, they are siblings in pairs."""

    depth: int
    bounds: Array  # of this rank's rows, by node and segment; the rest describe the rows of all ranks
    rows: Array
    extents: Array
    units: Array
    totals: Array  # in those units, unless the node is fresh
    keys: Array
    fresh: Array  # whether the units are not the parent's
    parents: Array  # places in the level above


class Found(NamedTuple):
    """By node. A rule's column is -1 for no split, and it is followed by the totals of its left side."""

    totals: Array
    rules: Array
    gains: Array


def histogram_bytes(layout: BinLayout, columns: int) -> int:
    return columns * 256 * layout.channels * 8


class LevelSearch:
    def __init__(self, grid: Grid, columns: Columns, layout: BinLayout) -> None:
        ranks, size = world(), histogram_bytes(layout, len(columns.kinds))
        self._grid, self._columns, self._layout = grid, columns, layout
        self._mine, self._targets = grid.reduced, Targets(np.empty(0), np.empty(0))
        room = ranks.allreduce(spare() // 16, min)
        self._wave, self._most_kept = (
            max(min(_WAVE_BYTES, room) * grid.width // size, 1),
            min(_KEPT_BYTES, room) * ranks.size // size,
        )
        self._kept: dict[int, Array] = {}
        self._unused: list[Array] = []  # fresh pages cost more than the work on them
        self._own = PerThread()

    def search(self, order: Array, level: Level, wanted: Array, limits: Limits) -> Found:
        """Collective. Nodes that are not `wanted` get no split."""
        count, parents, kept = len(level.rows), self._kept, dict[int, Array]()
        found = Found(level.totals.copy(), np.full((count, RULE_WORDS + self._layout.channels), -1), np.zeros(count))
        steps, is_last = self._steps(level, wanted), level.depth + 1 >= limits.max_depth
        for first in range(0, len(steps), self._wave):
            wave = steps[first : first + self._wave]
            mapped = self._collate(self._map(order, level, [node for node, _ in wave]))
            histograms = {node: histogram for (node, _), histogram in zip(wave, mapped, strict=True)}
            derived = {sibling: node for node, sibling in wave if sibling is not None}
            histograms |= {sibling: parents.pop(level.parents[sibling]) for sibling in derived}
            parallel(
                lambda pair: np.subtract(pair[0], pair[1], out=pair[0]),
                [(histograms[s], histograms[n]) for s, n in derived.items()],
            )
            self._reduce(level, {node: own for node, own in histograms.items() if wanted[node]}, limits, found)
            for node, histogram in histograms.items():
                if found.rules[node, COLUMN] >= 0 and not is_last and len(kept) < self._most_kept:
                    kept[node] = histogram
                else:
                    self._unused.append(histogram)
        self._unused += parents.values()
        self._kept = kept
        del self._unused[2 * self._wave :]
        return found

    def start(self, targets: Targets) -> None:
        """Before each tree. Collective."""
        self._targets = self._grid.targets(targets)
        self._unused += self._kept.values()
        self._kept = {}

    def _steps(self, level: Level, wanted: Array) -> list[tuple[int, int | None]]:
        """The nodes to map, each with the sibling that then comes by subtraction."""
        steps: list[tuple[int, int | None]] = []
        for pair in (range(first, min(first + 2, len(wanted))) for first in range(0, len(wanted), 2)):
            small, large = sorted(pair, key=level.rows.__getitem__) if len(pair) == 2 else (0, 0)
            if wanted[large] and level.parents[large] in self._kept and not level.fresh[pair].any():
                steps.append((small, large))
            else:
                steps += [(node, None) for node in pair if wanted[node]]
        return steps

    def _share(self) -> Array:
        """Room for a histogram of this rank's columns."""
        shape = (self._mine.stop - self._mine.start, 256, self._layout.channels)
        return self._unused.pop() if self._unused else aligned(shape, np.int64)

    def _map(self, order: Array, level: Level, nodes: list[int]) -> list[Array]:
        """A node that is large for its wave is cut among the threads, by segments."""
        order, by_node = self._grid.rows(order, level.bounds[nodes])
        sizes, threads = np.diff(by_node).sum(axis=(1, 2)), thread_count()
        # Several nodes divide unevenly, so they are cut finer.
        wanted = 2 * threads if len(nodes) > 1 and threads > 1 else threads
        cuts = np.minimum(np.ceil(sizes * wanted / max(sizes.sum(), 1)), by_node.shape[1])
        parts = [
            (place, bounds)
            for place in np.argsort(-sizes / np.maximum(cuts, 1)).tolist()
            for bounds in np.array_split(by_node[place], int(max(cuts[place], 1)) if threads > 1 else 1)
        ]
        shape = (self._grid.mapped.stop - self._grid.mapped.start, 256, self._layout.channels)
        if world().size > 1:
            whole: list[Array] = self._own.get("whole", list)
            whole += [aligned(shape, np.int64) for _ in range(len(whole), len(parts))]
            rooms = whole[: len(parts)]
        else:
            rooms = [self._share() for _ in parts]

        def fill(index: int) -> None:
            (place, bounds), block = parts[index], self._own.get("block", lambda: new_block(shape[0]))
            rooms[index].fill(0)
            units = level.units[nodes[place]]
            fill_histogram(self._layout, self._grid.by_row, self._targets, order, bounds, units, *block, rooms[index])

        with statistics.phase("map"):
            statistics.count("steps", int(sizes.sum()) * shape[0])
            parallel(fill, range(len(parts)))
            sums: dict[int, Array] = {}
            for (place, _), room in zip(parts, rooms, strict=True):
                if sums.setdefault(place, room) is not room:
                    sums[place] += room
                    if world().size == 1:
                        self._unused.append(room)
        return [sums[place] for place in range(len(nodes))]

    def _collate(self, histograms: list[Array]) -> list[Array]:
        """This rank's columns of each, summed over all ranks."""
        if world().size == 1:
            return histograms
        with statistics.phase("collate"):
            totals, shares = [self._share() for _ in histograms], self._grid.shares
            for total in totals:
                total.fill(0)

            def add(_: int, parts: list[Array]) -> None:
                for total, part in zip(totals, parts, strict=True):
                    total += part

            outgoing = ((rank, [whole[share] for whole in histograms]) for rank, share in shares.items())
            world().deliver(outgoing, add, _WAVE_BYTES)
            return totals

    def _reduce(self, level: Level, histograms: dict[int, Array], limits: Limits, found: Found) -> None:
        layout, nodes, mine = self._layout, list(histograms), self._mine
        width, rules = len(self._columns.kinds), np.zeros((len(nodes), found.rules.shape[1]), np.int64)
        # A row has the gains, as their bits, and then the totals. Only one rank fills each word.
        report = np.zeros((len(nodes), width + layout.channels), np.int64)
        gains, totals = report[:, :width].view(np.float64), np.empty((len(nodes), layout.channels), np.int64)
        columns, won = np.empty(len(nodes), np.int64), np.empty(len(nodes))

        def scratch() -> Scratch:
            return self._own.get("scratch", lambda: Scratch.of(layout, width))

        def search(place: int) -> None:
            own, units = histograms[nodes[place]], level.units[nodes[place]]
            column_gains(
                layout, limits, self._columns, mine.start, own, units, scratch(), totals[place], gains[place, mine]
            )

        def search_all(_: Array) -> None:
            parallel(search, range(len(nodes)))
            if mine.start < mine.stop == width:
                report[:, width:] = totals

        def choose(_: Array) -> None:
            every = np.ascontiguousarray(gains)
            units = level.units[nodes]
            choose_columns(limits, level.depth, every, level.keys[nodes], units, scratch().columns, columns, won)
            for place in np.flatnonzero((mine.start <= columns) & (columns < mine.stop)):
                own = columns[place], histograms[nodes[place]][columns[place] - mine.start], totals[place], units[place]
                column_rule(layout, limits, self._columns, *own, NO_SPLIT, scratch(), rules[place])

        with statistics.phase("reduce"):
            world().allreduce_in_step(search_all, report, np.add)
            world().allreduce_in_step(choose, rules, np.add)
            rules[:, COLUMN], found.totals[nodes] = columns, report[:, width:]
            found.rules[nodes], found.gains[nodes] = rules, np.where(columns < 0, 0, won)
