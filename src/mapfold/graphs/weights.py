"""What a graph's weights allow: which types can hold its distances exactly."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from mapfold.algebra.min_plus import infinity
from mapfold.formats.graph import Graph
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import all_tasks


@dataclass(frozen=True)
class Weights:
    least: float
    greatest: float
    whole: bool

    def join(self, other: "Weights") -> "Weights":
        return Weights(min(self.least, other.least), max(self.greatest, other.greatest), self.whole and other.whole)


def survey_weights(graph: Graph) -> Weights:
    """Collective."""
    if (array := graph.arcs.dense) is None:
        parts = graph.arcs.survey(lambda entries: _survey(entries.values))
    else:
        bands = Splits.of(spans(len(array), max(1, (1 << 17) // len(array))))
        parts = all_tasks("read", bands, lambda _, band: _survey(array[band]))
    return reduce(Weights.join, parts, Weights(0, 0, True))


def _survey(values: Array) -> Weights:
    greatest = values.max(initial=0)
    if greatest == np.inf:
        greatest = values[values < np.inf].max(initial=0)
    whole = values.dtype.kind != "f" or bool((values == np.floor(values)).all())
    return Weights(float(values.min(initial=0)), float(greatest), whole)


def working_types(graph: Graph, weights: Weights, result: np.dtype[Any]) -> list[np.dtype[Any]]:
    """The types to try, narrowest first. The last is the result's own, which is always right."""
    if max(weights.greatest, -weights.least) * 2 * len(graph) > float(np.finfo(result).max):
        raise InputError(f"{graph.name} has weights so large that a distance could overflow {result}; scale them down")
    narrow: list[np.dtype[Any]] = (
        [np.dtype(np.uint16), np.dtype(np.uint32)] if weights.whole and weights.least >= 0 else []
    )
    # A type with little room above the heaviest edge would most likely be tried in vain.
    return [
        *(kind for kind in narrow if kind.itemsize < result.itemsize and 8 * weights.greatest < infinity(kind)),
        result,
    ]
