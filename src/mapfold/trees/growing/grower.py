"""Grows one tree: large nodes a level at a time across all ranks, and then the subtrees of the small ones.

A node stays a leaf when it is pure or too deep, has too few rows, or gains too little from its best split.
A lone rank grows a boosted tree depth first, unless the table is large enough to share a level among threads.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import spans
from mapfold.runtime.tasks import LoopState, rounds
from mapfold.runtime.threads import PerThread, parallel, thread_count
from mapfold.trees.data.examples import Columns, Examples
from mapfold.trees.growing.bundles import Bundles
from mapfold.trees.growing.depth_first import DepthFirst
from mapfold.trees.growing.dividing import add_leaf_values, divide_segment, measure, sort_out
from mapfold.trees.growing.grid import Grid, grid_width
from mapfold.trees.growing.histograms import (
    GREATEST,
    LEAST,
    UNIT_COLUMNS,
    BinLayout,
    Targets,
    add_up_slopes,
    are_worn,
    measure_slopes,
    node_values,
    renew_units,
    set_noise,
)
from mapfold.trees.growing.level_search import Found, Level, LevelSearch, histogram_bytes
from mapfold.trees.growing.nodes import Grown, Nodes
from mapfold.trees.growing.splitting import COLUMN, RULE_WORDS, Limits, child_keys
from mapfold.trees.growing.subtrees import PendingNodes, SubtreeBuilder

_SEGMENT_ROWS = 1 << 16
#: A node is small if it has this share of the rows, within these bounds. With few levels left, it must be tiny.
_SMALL_SHARE, _LEAST_SMALL, _MOST_SMALL_CELLS = 1 / 128, 4096, 1 << 23
_FEW_LEVELS, _TINY = 3, 512
#: With fewer cells, handing out a level's work takes longer than threads save.
_SHARED_CELLS = 1 << 23


class Grower:
    """Methods are collective. `splits` is about how many a tree will have, where the caller steers its size."""

    def __init__(
        self,
        examples: Examples,
        columns: Columns,
        layout: BinLayout,
        limits: Limits,
        trees: int,
        splits: float = np.inf,
    ) -> None:
        self._examples, self._columns, self._layout, self._limits = examples, columns, layout, limits
        count, threads = len(columns.kinds), thread_count()
        #: Whether a tree needs no other rank or thread, so that several may grow at once.
        self.is_alone = (
            layout.of_slopes and world().size == 1 and (threads == 1 or len(examples) * count < _SHARED_CELLS)
        )
        self._bundles = Bundles.of(examples, columns) if self.is_alone else Bundles.none(examples.by_row, columns)
        most_small = max(_MOST_SMALL_CELLS // count, _TINY)
        self._small = min(max(examples.total_rows * _SMALL_SHARE, _LEAST_SMALL), most_small)
        self._builder = SubtreeBuilder(examples, columns, layout, int(max(self._small, _TINY)))
        mapped = min(2.0 ** min(limits.max_depth - 1, 62), examples.total_rows / self._small, splits)
        width = grid_width(examples.total_rows, count, histogram_bytes(layout, count), mapped, trees)
        self._search = LevelSearch(Grid(examples, count, width), columns, layout)
        pieces = 1 if self.is_alone else threads * -(-len(examples) // (_SEGMENT_ROWS * threads))
        self.segments = spans(len(examples), -(-len(examples) // pieces)) if len(examples) else [slice(0, 0)]
        self._order, self._own = np.empty(len(examples), np.uint32), PerThread()

    def grow(self, targets: Targets, key: int, limits: Limits | None = None, *, resumable: bool = False) -> Grown:
        """Rows of weight 0 take no part. `key` decides which columns are tried. `limits` may ask another gain."""
        examples, limits = self._examples, limits or self._limits
        if not self.is_alone:
            return self._by_levels(targets, key, limits, resumable)
        room = self._own.get(
            "room", lambda: DepthFirst(self._layout, limits, self._columns, self._bundles, len(examples))
        )
        return room.grow(limits, self._bundles.by_row, examples.by_column, targets, key)

    def _by_levels(self, targets: Targets, key: int, limits: Limits, resumable: bool) -> Grown:
        self._search.start(targets)
        level: Level | None = (root := self._root(targets, key))
        parts: list[Nodes] = []
        ends: list[tuple[Array, PendingNodes, Array]] = []
        history: list[tuple[Array, ...]] = []

        def settle(found: Found) -> None:
            nonlocal level
            assert level is not None
            history.append(tuple(found))
            first, splits = sum(len(part.left) for part in parts), found.rules[:, COLUMN] >= 0
            whole = PendingNodes(level.bounds, level.rows, np.full(len(splits), level.depth), level.keys, level.units)
            is_handed = self._sorted_out(level)[0]
            ends.append(
                (first + np.flatnonzero(~splits), PendingNodes(*(a[~splits] for a in whole)), is_handed[~splits])
            )
            parts.append(self._nodes(level, found, first + len(splits)))
            level = self._children(targets, level, found) if splits.any() else None

        def replay(saved: list[tuple[Array, ...]]) -> None:
            """The splits so far say where every row belongs, on whichever rank it now is."""
            for found in saved:
                settle(Found(*found))

        state = LoopState.of_value("levels", lambda: history, replay) if resumable else None
        for _ in rounds("levels", min(self._limits.max_depth, self._examples.total_rows) + 1, state):
            if level is None:
                break
            _, wanted, may_split = self._sorted_out(level)
            found = self._search.search(self._order, level, wanted, limits)
            found.rules[~may_split, COLUMN] = -1
            settle(found)
        places, is_handed = (np.concatenate([end[part] for end in ends]) for part in (0, 2))
        stopped = PendingNodes(*map(np.concatenate, zip(*(end[1] for end in ends), strict=True)))
        handed = PendingNodes(*(array[is_handed] for array in stopped))
        subtrees = self._builder.finish(targets, self._order, handed, limits, kept=resumable) if is_handed.any() else []
        left_out = np.stack([root.bounds[0, :, 1], [own.stop for own in self.segments]], axis=1)
        bounds = np.ascontiguousarray(np.concatenate([stopped.bounds, left_out[None]]).swapaxes(0, 1))
        return Grown(_grafted(parts, places[is_handed], subtrees), self._order, np.append(places, 0), bounds)

    def at_root(self, nodes: Nodes) -> Grown:
        """Any tree, with all rows at its root. Not collective."""
        self._order[:] = np.arange(len(self._order), dtype=np.uint32)
        return Grown(nodes, self._order, np.zeros(1, int), np.array([[[own.start, own.stop]] for own in self.segments]))

    def add_values(self, grown: Grown, values: Array, sums: Array) -> None:
        """To each row's sum, its leaf's value. Not collective."""
        nodes, by_column = grown.nodes, self._examples.by_column

        def add(own: Array) -> None:
            add_leaf_values(by_column, grown.order, grown.ends, own, nodes.left, nodes.rules, values, sums)

        parallel(add, grown.bounds) if len(grown.bounds) > 1 else add(grown.bounds[0])

    def _sorted_out(self, level: Level) -> tuple[Array, Array, Array]:
        """The nodes to hand over, those that need histograms (if only for totals), and those that may split."""
        is_mixed, levels_left = (
            level.extents[:, LEAST] < level.extents[:, GREATEST],
            self._limits.max_depth - level.depth,
        )
        may_split = is_mixed & (level.rows >= 2 * self._limits.min_leaf) & (levels_left > 0)
        is_open = may_split if self._layout.of_slopes else may_split | (is_mixed & level.fresh)
        is_small = level.rows <= (self._small if levels_left > _FEW_LEVELS else _TINY)
        return is_open & is_small, is_open & ~is_small, may_split

    def _root(self, targets: Targets, key: int) -> Level:
        def start(segment: slice) -> tuple[list[int], Array]:
            stop = segment.start + sort_out(targets, segment.start, self._order[segment])
            extent = np.empty(3)
            if self._layout.of_slopes:
                measure_slopes(targets, segment.start, segment.stop, extent)
            else:
                measure(targets, self._order[segment.start : stop], extent)
            return [segment.start, stop], extent

        bounds, extents = (np.array(parts)[:, None] for parts in zip(*parallel(start, self.segments), strict=True))
        units, totals = np.full((1, UNIT_COLUMNS), np.inf), np.ones((1, self._layout.channels), np.int64)
        rows, keys = np.array([world().total(int(np.diff(bounds).sum()))]), np.array([key], np.uint64)
        level = Level(0, _by_node(bounds), rows, extents[0], units, totals, keys, np.ones(1, bool), np.full(1, -1))
        level = self._measured(level, lambda: extents)
        if self._layout.of_slopes:
            self._add_up(targets, level)
        return level

    def _add_up(self, targets: Targets, root: Level) -> None:
        """Fills in the totals of the slopes, and their noise."""

        def add_up(own: slice) -> Array:
            sums = np.empty(self._layout.channels + 1, np.int64)
            sums[-1] = add_up_slopes(self._layout, targets, own.start, own.stop, root.units[0], sums[:0], sums[:-1])
            return sums

        sums = world().allreduce(np.sum(parallel(add_up, self.segments), axis=0), np.add)
        root.totals[0] = sums[:-1]
        set_noise(self._layout, root.totals[0], sums[-1], root.units[0])

    def _children(self, targets: Targets, level: Level, found: Found) -> Level:
        nodes = np.flatnonzero(found.rules[:, COLUMN] >= 0)
        rules, bounds = found.rules[nodes], np.ascontiguousarray(level.bounds[nodes].swapaxes(0, 1))
        halves, extents = (
            np.empty((len(bounds), 2 * len(nodes), 2), np.int64),
            np.empty((len(bounds), 2 * len(nodes), 3)),
        )

        def divide(segment: int) -> None:
            spare = self._own.get("spare", lambda: np.empty(self.segments[0].stop + 1, np.uint32))
            own = bounds[segment], spare, halves[segment], extents[segment]
            divide_segment(self._examples.by_column, targets, self._order, rules, not self._layout.of_slopes, *own)

        def divided() -> Array:
            with statistics.phase("divide"):
                parallel(divide, range(len(bounds)))
            return extents

        left = rules[:, RULE_WORDS:]
        totals = np.stack([left, found.totals[nodes] - left], axis=1).reshape(2 * len(nodes), -1)
        child_keys(level.keys[nodes], keys := np.empty(2 * len(nodes), np.uint64))
        rows, units = totals[:, 0] & self._layout.count_mask, level.units[nodes].repeat(2, axis=0)
        inherited, fresh = level.extents[nodes].repeat(2, axis=0), np.zeros(len(rows), bool)
        # The bounds are filled in as the rows are divided.
        below = Level(
            level.depth + 1, halves.swapaxes(0, 1), rows, inherited, units, totals, keys, fresh, nodes.repeat(2)
        )
        if self._layout.of_slopes:
            divided()
        else:
            below = self._measured(below, divided)
        return replace(below, bounds=_by_node(halves))

    def _measured(self, level: Level, measured: Callable[[], Array]) -> Level:
        """With all ranks' extents, which `measured` gives by segment and node, and with new units where needed."""
        signs, extents = np.where(np.arange(3) == LEAST, -1.0, 1.0), np.empty((len(level.rows), 3))
        with statistics.phase("collate"):
            world().allreduce_in_step(lambda own: (measured() * signs).max(axis=0, out=own), extents, np.maximum)
        extents = extents * signs + 0.0  # -0.0 and 0.0 may meet in either order
        fresh = are_worn(level.units, extents)
        renew_units(self._layout, level.rows, self._limits.l2, extents, fresh, level.units)
        return replace(level, extents=extents, fresh=fresh)

    def _nodes(self, level: Level, found: Found, first_child: int) -> Nodes:
        nodes, splits = Nodes.leaves(len(level.rows), self._layout.outputs), found.rules[:, COLUMN] >= 0
        node_values(self._layout, found.totals, level.extents, level.units, nodes.values)
        nodes.left[splits] = first_child + 2 * np.arange(np.count_nonzero(splits))
        nodes.rules[splits], nodes.gains[splits], nodes.rows[:] = (
            found.rules[splits, :RULE_WORDS],
            found.gains[splits],
            level.rows,
        )
        return nodes


def _by_node(bounds: Array) -> Array:
    return np.ascontiguousarray(bounds.swapaxes(0, 1))


def _grafted(parts: list[Nodes], places: Array, subtrees: list[Nodes]) -> Nodes:
    """Each subtree's root takes its node's place, and the rest of it goes to the end."""
    top = Nodes(*map(np.concatenate, zip(*parts, strict=True)))
    count, rests = len(top.left), []
    for place, subtree in zip(places, subtrees, strict=True):
        moved = subtree._replace(left=np.where(subtree.left < 0, -1, subtree.left + count - 1))
        for whole, own in zip(top, moved, strict=True):
            whole[place] = own[0]
        rests.append([array[1:] for array in moved])
        count += len(moved.left) - 1
    return Nodes(*map(np.concatenate, zip(top, *rests, strict=True)))
