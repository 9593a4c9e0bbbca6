"""Grows one tree: large nodes a level at a time across all ranks, and then the subtrees of the small ones.

A node stays a leaf when it is pure or too deep, has too few rows, or gains too little from its best split.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import spans
from mapfold.runtime.tasks import LoopState, rounds
from mapfold.runtime.threads import PerThread, parallel, thread_count
from mapfold.trees.dividing import add_leaf_values, divide_segment, measure
from mapfold.trees.examples import Examples
from mapfold.trees.grid import Grid, grid_width
from mapfold.trees.histograms import (
    GREATEST,
    LEAST,
    UNIT_COLUMNS,
    BinLayout,
    Targets,
    are_worn,
    node_values,
    renew_units,
)
from mapfold.trees.level_search import Found, Level, LevelSearch, histogram_bytes
from mapfold.trees.splitting import COLUMN, RULE_WORDS, Limits, child_keys
from mapfold.trees.subtrees import Nodes, PendingNodes, SubtreeBuilder

_SEGMENT_ROWS = 1 << 16
#: A node is small if it has this share of the rows, within these bounds. With few levels left, it must be tiny.
_SMALL_SHARE, _LEAST_SMALL, _MOST_SMALL_CELLS = 1 / 128, 4096, 1 << 23
_FEW_LEVELS, _TINY = 3, 512


@dataclass(frozen=True)
class Grown:
    """A tree, and where this rank's rows are in it: those of `ends[i]` lie in `bounds[i]`."""

    nodes: Nodes
    ends: Array
    bounds: Array


class Grower:
    """Methods are collective."""

    def __init__(self, examples: Examples, categories: Array, layout: BinLayout, limits: Limits, trees: int) -> None:
        self._examples, self._layout, self._limits = examples, layout, limits
        self._builder = SubtreeBuilder(examples, categories, layout, limits)
        most_small = max(_MOST_SMALL_CELLS // len(categories), _TINY)
        self._small = min(max(examples.total_rows * _SMALL_SHARE, _LEAST_SMALL), most_small)
        mapped = min(2.0 ** min(limits.max_depth - 1, 62), examples.total_rows / self._small)
        width = grid_width(
            examples.total_rows, len(categories), histogram_bytes(layout, len(categories)), mapped, trees
        )
        self._search = LevelSearch(Grid(examples, len(categories), width), categories, layout, limits)
        pieces = thread_count() * -(-len(examples) // (_SEGMENT_ROWS * thread_count()))
        self.segments = spans(len(examples), -(-len(examples) // pieces)) if len(examples) else [slice(0, 0)]
        self._order, self._own = np.empty(len(examples), np.uint32), PerThread()

    def grow(self, targets: Targets, key: int, *, resumable: bool = False) -> Grown:
        """Rows of weight 0 take no part. `key` decides which columns are tried."""
        self._search.start(targets)
        level: Level | None = self._root(targets, key)
        parts: list[Nodes] = []
        ends: list[tuple[Array, PendingNodes, Array]] = []
        history: list[tuple[Array, ...]] = []

        def settle(found: Found) -> None:
            nonlocal level
            assert level is not None
            history.append(tuple(found))
            first, splits = sum(len(part.left) for part in parts), found.rules[:, COLUMN] >= 0
            whole = PendingNodes(level.bounds, level.rows, np.full(len(splits), len(parts)), level.keys)
            is_handed = self._sorted_out(level, len(parts))[0]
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
        for depth in rounds("levels", min(self._limits.max_depth, self._examples.total_rows) + 1, state):
            if level is None:
                break
            is_last = depth + 1 >= self._limits.max_depth
            _, wanted, may_split = self._sorted_out(level, depth)
            found = self._search.search(self._order, level, wanted, is_last=is_last)
            found.rules[~may_split, COLUMN] = -1
            settle(found)
        places, is_handed = (np.concatenate([end[part] for end in ends]) for part in (0, 2))
        stopped = PendingNodes(*map(np.concatenate, zip(*(end[1] for end in ends), strict=True)))
        handed = PendingNodes(*(array[is_handed] for array in stopped))
        subtrees = self._builder.finish(targets, self._order, handed, kept=resumable) if is_handed.any() else []
        return Grown(_grafted(parts, places[is_handed], subtrees), places, stopped.bounds)

    def add_values(self, grown: Grown, values: Array, sums: Array) -> None:
        """To the sum of each row that took part in the last tree, its leaf's value. Not collective."""
        self._add(grown.nodes, grown.ends, grown.bounds, values, sums)

    def add_values_from_root(self, nodes: Nodes, values: Array, sums: Array) -> None:
        """The same for all rows, and any tree. Not collective."""
        self._order[:] = np.arange(len(self._order), dtype=np.uint32)
        self._add(nodes, np.zeros(1, int), np.array([[[own.start, own.stop] for own in self.segments]]), values, sums)

    def _add(self, nodes: Nodes, ends: Array, bounds: Array, values: Array, sums: Array) -> None:
        def add(own: Array) -> None:
            add_leaf_values(self._examples.by_column, self._order, ends, own, nodes.left, nodes.rules, values, sums)

        parallel(add, np.ascontiguousarray(bounds.swapaxes(0, 1)))

    def _sorted_out(self, level: Level, depth: int) -> tuple[Array, Array, Array]:
        """The nodes to hand over, those that need histograms (if only for totals), and those that may split."""
        is_mixed, levels_left = level.extents[:, LEAST] < level.extents[:, GREATEST], self._limits.max_depth - depth
        may_split = is_mixed & (level.rows >= 2 * self._limits.min_leaf) & (levels_left > 0)
        is_open = may_split | (is_mixed & level.fresh)
        is_small = level.rows <= (self._small if levels_left > _FEW_LEVELS else _TINY)
        return is_open & is_small, is_open & ~is_small, may_split

    def _root(self, targets: Targets, key: int) -> Level:
        def start(segment: slice) -> tuple[list[int], Array]:
            rows = np.arange(segment.start, segment.stop, dtype=np.uint32)
            rows = rows[targets.weights[segment] > 0] if len(targets.weights) else rows
            self._order[segment.start : segment.start + len(rows)] = rows
            measure(targets, rows, extent := np.empty(3))
            return [segment.start, segment.start + len(rows)], extent

        bounds, extents = (np.array(parts)[:, None] for parts in zip(*parallel(start, self.segments), strict=True))
        units, totals = np.full((1, UNIT_COLUMNS), np.inf), np.ones((1, self._layout.channels), np.int64)
        rows = np.array([world().total(int(np.diff(bounds).sum()))])
        return self._level(bounds, lambda: extents, rows, units, totals, np.array([key], np.uint64), np.full(1, -1))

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
            divide_segment(self._examples.by_column, targets, self._order, rules, *own)

        def divided() -> Array:
            with statistics.phase("divide"):
                parallel(divide, range(len(bounds)))
            return extents

        left = rules[:, RULE_WORDS:]
        totals = np.stack([left, found.totals[nodes] - left], axis=1).reshape(2 * len(nodes), -1)
        child_keys(level.keys[nodes], keys := np.empty(2 * len(nodes), np.uint64))
        rows, units = totals[:, 0] & self._layout.count_mask, level.units[nodes].repeat(2, axis=0)
        return self._level(halves, divided, rows, units, totals, keys, nodes.repeat(2))

    def _level(
        self,
        bounds: Array,
        measured: Callable[[], Array],
        rows: Array,
        units: Array,
        totals: Array,
        keys: Array,
        parents: Array,
    ) -> Level:
        """`bounds`, and the extents that `measured` gives, are by segment and node."""
        signs, extents = np.where(np.arange(3) == LEAST, -1.0, 1.0), np.empty((len(rows), 3))
        with statistics.phase("collate"):
            world().allreduce_in_step(lambda own: (measured() * signs).max(axis=0, out=own), extents, np.maximum)
        extents = extents * signs + 0.0  # -0.0 and 0.0 may meet in either order
        renew_units(self._layout, rows, extents, fresh := are_worn(units, extents), units)
        return Level(np.ascontiguousarray(bounds.swapaxes(0, 1)), rows, extents, units, totals, keys, fresh, parents)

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
