"""Sources and targets as the user listed them, in any order and with repeats. Methods take each once, in node order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.runtime.arrays import Array, Classes


@dataclass(frozen=True)
class Listing:
    nodes: Array

    @cached_property
    def is_in_order(self) -> bool:
        return bool((self.nodes[1:] > self.nodes[:-1]).all())

    @cached_property
    def places(self) -> Array:
        """Of each listed node among the distinct ones."""
        return np.arange(len(self.nodes)) if self.is_in_order else np.unique(self.nodes, return_inverse=True)[1]

    @cached_property
    def repetition(self) -> float:
        """How often a node is listed, on average."""
        return len(self.nodes) / (int(self.places.max()) + 1)

    @cached_property
    def positions(self) -> Classes:
        """Where each distinct node is listed."""
        return Classes(self.places)


@dataclass(frozen=True)
class Listed:
    """The rows and the columns of a result."""

    sources: Listing
    targets: Listing

    @property
    def is_in_order(self) -> bool:
        return self.sources.is_in_order and self.targets.is_in_order

    def entries(self, distinct: Entries) -> Entries:
        """The entries by listed position, in no order, from entries by distinct node."""
        if self.is_in_order:
            return distinct
        rows, by_row = self.sources.positions.of(distinct.rows)
        columns, by_column = self.targets.positions.of(distinct.columns[by_row])
        return Entries(rows[by_column], columns, distinct.values[by_row[by_column]])

    def cells(self, distinct: Array | Entries, room: Array | None = None) -> Array | Entries:
        """The cells by listed position, in any `room`, from cells by distinct node. Entries come out in order."""
        if isinstance(distinct, np.ndarray):
            return distinct.take(self.sources.places, axis=0).take(self.targets.places, 1, room, "clip")
        return self.entries(distinct).sorted()
