"""Which rank owns each node, and the fetching of nodes' values from their owners."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from mapfold.data.nodes.routing import fetched
from mapfold.data.nodes.spread import Names
from mapfold.mapreduce.columns.column import Column, concatenate
from mapfold.results.pieces import banded, rows_per_piece
from mapfold.runtime.arrays import Array, inverse, positions_by_label
from mapfold.runtime.checkpoint.journal import Records
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits


class Order:
    """The nodes in their own order. Others override it."""

    def positions(self, nodes: Array) -> Array:
        return nodes

    def nodes(self, positions: Array) -> Array:
        return positions


class Scattered(Order):
    """A step of about the golden share of the circle spreads any run of nodes evenly."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._step = next(step for step in count(int(size * 0.6180339887) + 1) if math.gcd(step, size) == 1)

    def positions(self, nodes: Array) -> Array:
        return (nodes.astype(np.int64) * self._step % self._size).astype(np.int32)

    def nodes(self, positions: Array) -> Array:
        return (positions.astype(np.int64) * pow(self._step, -1, self._size) % self._size).astype(np.int32)


class Listed(Order):
    def __init__(self, nodes: Array) -> None:
        self._nodes, self._positions = nodes.astype(np.int32), inverse(nodes)

    def positions(self, nodes: Array) -> Array:
        return self._positions[nodes]

    def nodes(self, positions: Array) -> Array:
        return self._nodes[positions]


@dataclass(frozen=True)
class Ownership:
    """The nodes are put in some order, which is cut into partitions. A rank owns a run of partitions."""

    order: Order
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

    def own_nodes(self) -> Array:
        return self.order.nodes(np.arange(self.own.start, self.own.stop, dtype=np.int32))

    def fetch(self, values: Column, nodes: Array) -> Column:
        """The values of any nodes, from `values` by own node on each rank. Collective."""
        return fetched(values, self.rank_bounds, self.order.positions(nodes), concatenate)

    def in_node_order(
        self, columns: Sequence[Column], height: int, names: Names | None = None
    ) -> Splits[tuple[slice, list[Column]]]:
        """Bands of so many nodes, each with any names and then its values, from columns by own node. Collective."""
        ranks, (bands, own) = world(), banded(self.bounds[-1], height)
        nodes = np.arange(own.start, own.stop, dtype=np.int32)
        if ranks.size > 1 or type(self.order) is not Order:
            columns = [self.fetch(column, nodes) for column in columns]
        if names is not None:
            columns = [names.take(nodes) if ranks.size > 1 else names.own, *columns]

        return bands.then(lambda band: (band, [one[band.start - own.start : band.stop - own.start] for one in columns]))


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
