"""From a NetworkX graph to a matrix whose rows are its nodes in their order, and from a job's columns back to dicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from mapfold.io.networks.objects import Adjacent
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import in_this_process

_MOST_WEIGHT, _LEAST_WEIGHT = 1e100, 1e-100


def decline(condition: Any, what: str) -> None:
    if condition:
        raise NotImplementedError(f"Mapfold does not serve {what}")


class Converted:
    """Weights are those of the attribute `weight`, or 1. An undirected edge is in the matrix both ways."""

    def __init__(self, graph: Any, weight: Any = None) -> None:
        decline(callable(weight), "a function as the weight")
        self.numbers, offsets, ends, edges = Adjacent.of(graph)
        self.nodes, self.directed = list(self.numbers), graph.is_directed()
        weights = np.ones(len(ends), np.int8) if weight is None else _weights([own.get(weight, 1) for own in edges])
        self.is_whole = weights.dtype.kind != "f"
        self.matrix = scipy.sparse.csr_array((weights.astype(np.float64), ends, offsets), (len(self), len(self)))

    def __len__(self) -> int:
        return len(self.nodes)

    def columns(self, job: Callable[..., Result], **options: Any) -> dict[str, Array]:
        """Of a job on the matrix, or on the `graph` among the options."""
        with in_this_process():
            table = job(**{"graph": self.matrix, **options}).to_arrow()
        return {name: table[name].to_numpy() for name in table.column_names}

    def by_node(self, values: Array) -> dict[Any, Any]:
        return dict(zip(self.nodes, values.tolist(), strict=True))

    def sets(self, labels: Array) -> list[set[Any]]:
        """The nodes of each label, in the order of the labels."""
        order = np.argsort(labels, kind="stable")
        nodes, ends = list(map(self.nodes.__getitem__, order.tolist())), np.flatnonzero(np.diff(labels[order])) + 1
        runs = zip([0, *ends.tolist()], [*ends.tolist(), len(nodes)], strict=True)
        return [set(nodes[start:stop]) for start, stop in runs if start < stop]


def _weights(given: list[Any]) -> Array:
    decline(not set(map(type, given)) <= {int, float, bool, np.int32, np.int64, np.float64}, "weights of that type")
    weights = np.array(given, None if given else np.int64)
    decline(weights.dtype.kind not in "bif", "weights of that size")
    is_usual = (weights == 0) | ((weights >= _LEAST_WEIGHT) & (weights <= _MOST_WEIGHT))
    decline(not is_usual.all(), "weights that are negative, not finite, or outside 1e-100 to 1e100")
    decline(weights.dtype.kind == "i" and weights.sum(dtype=float) > 2**53, "integer weights that a float cannot add")
    return weights
