"""What is asked of a method, and the two forms in which it answers: rows of distances, and totals by node."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import helper, lean_kernel
from mapfold.runtime.arrays import Array

#: Lengths this close, relatively, are equal: to a cutoff, and as rivals for the shortest path.
TIE = 1e-10

#: The columns of a node's totals over the sources that reach it. Squares serve the errors of a sample.
REACH, TOTAL, INVERSE, DEPENDENCY, TOTAL_SQUARES, INVERSE_SQUARES, DEPENDENCY_SQUARES, LONGEST = range(8)
TOTAL_COLUMNS = 8

_TILE_COLUMNS = 64


@dataclass(frozen=True)
class Request:
    nodes: int
    sources: Array  # uint32; rising, if rows are asked for
    targets: Array
    limit: float  # the longest distance that is wanted
    dtype: np.dtype[Any]

    @staticmethod
    def of(
        nodes: int, sources: Array | None, targets: Array | None, cutoff: float = np.inf, dtype: Any = np.float64
    ) -> "Request":
        """None is all nodes."""
        ends = ((np.arange(nodes) if end is None else _distinct(end)).astype(np.uint32) for end in (sources, targets))
        return Request(nodes, next(ends), next(ends), cutoff * (1 + TIE), np.dtype(dtype))

    @cached_property
    def columns(self) -> Array:
        """Each node's place among the targets, or -1."""
        columns = np.full(self.nodes, -1, np.int32)
        columns[self.targets] = np.arange(len(self.targets))
        return columns

    @property
    def working_type(self) -> np.dtype[Any]:
        """float32 is too coarse to tell on which side of a cutoff a distance lies."""
        return self.dtype if self.limit == np.inf else np.dtype(np.float64)

    def reversed(self) -> "Request":
        return Request(self.nodes, self.targets, self.sources, self.limit, self.dtype)

    def room_for(self, sources: Array, room: Array | None) -> Array:
        return np.empty((len(sources), len(self.targets)), self.dtype) if room is None else room


def _distinct(nodes: Array) -> Array:
    return nodes if (nodes[1:] > nodes[:-1]).all() else np.unique(nodes)


class Method(Protocol):
    """Any thread may call a method, for any sources. No result depends on which sources come together."""

    @property
    def name(self) -> str: ...

    @property
    def working_bytes(self) -> int:
        """For each thread."""

    def rows(self, sources: Array, request: Request, room: Array | None) -> Array | Entries:
        """Distances to the targets, in `room` if it is given. Entries are in order, with rows from 0."""

    def accumulate(self, sources: Array, totals: Array) -> None:
        """Add each source's distance to every other node that it reaches."""


@helper
def count_distance(totals: Array, node: int, distance: float, sources: int) -> None:
    inverse = 1 / distance if distance > 0 else 0.0
    totals[node, REACH] += sources
    totals[node, TOTAL] += sources * distance
    totals[node, INVERSE] += sources * inverse
    totals[node, TOTAL_SQUARES] += sources * distance * distance
    totals[node, INVERSE_SQUARES] += sources * inverse * inverse
    totals[node, LONGEST] = max(totals[node, LONGEST], distance)


@lean_kernel
def unpack(table: Array, targets: Array, scale: float, limit: float, rows: Array) -> None:
    """From the targets' rows in a table with a column a source, to `rows`. Distances past `limit` become infinite."""
    for first in range(0, len(targets), _TILE_COLUMNS):
        nodes = targets[first : first + _TILE_COLUMNS]
        for lane in range(len(rows)):
            row = rows[lane, first:]
            for column in range(len(nodes)):
                distance = table[nodes[column], lane] * scale
                row[column] = distance if distance <= limit else np.inf
