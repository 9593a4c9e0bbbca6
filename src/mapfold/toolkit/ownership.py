"""Which rank owns each node, and the fetching of nodes' values from their owners."""

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.column import Column, concatenate, take
from mapfold.results.result import rows_per_piece
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.checkpoint.journal import Records
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits, spans
from mapfold.toolkit.locality import inverse


@dataclass(frozen=True)
class Ownership:
    """The nodes are put in some order, which is cut into partitions. A rank owns a run of partitions."""

    order: Array | None  # the node at each position; None if the nodes keep their own order
    bounds: list[int]  # the first position of each partition, and then the end

    @cached_property
    def partitions(self) -> range:
        """This rank's."""
        each = (len(self.bounds) - 1) // world().size
        return range(world().rank * each, (world().rank + 1) * each)

    @cached_property
    def rank_bounds(self) -> list[int]:
        return self.bounds[:: len(self.partitions)]

    @cached_property
    def own(self) -> slice:
        """This rank's positions."""
        return slice(self.bounds[self.partitions.start], self.bounds[self.partitions.stop])

    def positions(self, nodes: Array) -> Array:
        return nodes if self.order is None else self._positions[nodes]

    def nodes(self, positions: Array) -> Array:
        return positions if self.order is None else self.order[positions].astype(np.int32)

    def own_nodes(self) -> Array:
        return self.nodes(np.arange(self.own.start, self.own.stop, dtype=np.int32))

    def fetch(self, values: Column, nodes: Array) -> Column:
        """The values of any nodes, from `values` by own node on each rank. Collective."""
        ranks, positions = world(), self.positions(nodes)
        if ranks.size == 1:
            return take(values, positions)
        asked = dict(positions_by_label(np.searchsorted(self.rank_bounds, positions, "right") - 1))
        questions = ranks.exchange({rank: positions[at] for rank, at in asked.items()})
        answers = ranks.exchange({rank: take(values, own - self.own.start) for rank, own in questions.items()})
        if not asked:
            return values[:0]
        return take(concatenate(list(answers.values())), inverse(np.concatenate(list(asked.values()))))

    def in_node_order(self, columns: Sequence[Column], height: int) -> Splits[tuple[slice, list[Column]]]:
        """Bands of so many nodes, each with its values, from columns by own node. Collective."""
        ranks, bands = world(), spans(self.bounds[-1], height)
        owners = [band * ranks.size // len(bands) for band in range(len(bands))]
        first, stop = (
            min(height * bisect_left(owners, rank), self.bounds[-1]) for rank in (ranks.rank, ranks.rank + 1)
        )
        if ranks.size > 1 or self.order is not None:
            columns = [self.fetch(column, np.arange(first, stop, dtype=np.int32)) for column in columns]

        def load(band: int) -> tuple[slice, list[Column]]:
            return bands[band], [column[bands[band].start - first : bands[band].stop - first] for column in columns]

        return Splits(owners, load)

    @cached_property
    def _positions(self) -> Array:
        assert self.order is not None
        return inverse(self.order)


@dataclass(frozen=True)
class ByNode:
    """An array by own node, in a loop's state. It is saved in bands, each named by its first node."""

    ownership: Ownership
    values: Array

    def records(self, name: str) -> Records:
        """This rank's records. The call is collective, and iterating over its answer is not."""
        bands = self.ownership.in_node_order([self.values], rows_per_piece(math.prod(self.values.shape[1:])))
        return ((f"{name}/{band.start}" if band.start else name, values) for band, (values,) in bands.mine())

    def load(self, name: str, saved: Mapping[str, Any]) -> None:
        parts = (re.fullmatch(rf"{re.escape(name)}(?:/(\d+))?", record) for record in saved)
        bands = sorted((int(found[1] or 0), found[0]) for found in parts if found)
        nodes = self.ownership.own_nodes()
        for band, at in positions_by_label(np.searchsorted([first for first, _ in bands], nodes, "right") - 1):
            self.values[at] = saved[bands[band][1]][nodes[at] - bands[band][0]]
