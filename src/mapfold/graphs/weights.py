"""What a graph's weights allow: which types can hold its distances exactly."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from mapfold.algebra.min_plus import infinity
from mapfold.data.graph import GraphData
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import all_tasks


@dataclass(frozen=True)
class Weights:
    least: float = np.inf
    greatest: float = 0
    whole: bool = True
    count: int = 0

    @property
    def alike(self) -> bool:
        return not self.count or 0 < self.least == self.greatest

    def join(self, other: "Weights") -> "Weights":
        least, greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        return Weights(least, greatest, self.whole and other.whole, self.count + other.count)


def survey_weights(graph: GraphData) -> Weights:
    """Collective."""
    if (array := graph.arcs.dense) is None:
        parts = graph.arcs.survey(lambda entries: _survey(entries.values))
    else:
        bands = Splits.of(spans(len(array), max(1, (1 << 17) // len(array))))
        parts = all_tasks("read", bands, lambda _, band: _survey_cells(array[band], band.start, graph.no_edge))
    return reduce(Weights.join, parts, Weights())


def _survey_cells(cells: Array, top: int, no_edge: float) -> Weights:
    present = cells != no_edge
    np.fill_diagonal(present[:, top:], cells.diagonal(top) < 0)
    return _survey(cells[present])


def _survey(values: Array) -> Weights:
    if not len(values):
        return Weights()
    if (greatest := float(values.max())) == np.inf:
        return _survey(values[values < np.inf])
    whole = values.dtype.kind != "f" or all((own == np.floor(own)).all() for own in (values[:64], values))
    return Weights(float(values.min()), greatest, whole, len(values))


def refuse_overflow(graph: GraphData, weights: Weights, result: np.dtype[Any]) -> None:
    if max(weights.greatest, -weights.least) * 2 * len(graph) > float(np.finfo(result).max):
        raise InputError(f"{graph.name} has weights so large that a distance could overflow {result}; scale them down")


def working_types(weights: Weights, result: np.dtype[Any]) -> list[np.dtype[Any]]:
    """The types for a dense matrix to try, narrowest first. The last is the result's own, which is always right."""
    narrow: list[np.dtype[Any]] = (
        [np.dtype(np.uint16), np.dtype(np.uint32)] if weights.whole and weights.least >= 0 else []
    )
    # A type with little room above the heaviest edge would most likely be tried in vain.
    return [
        *(kind for kind in narrow if kind.itemsize < result.itemsize and 8 * weights.greatest < infinity(kind)),
        result,
    ]
