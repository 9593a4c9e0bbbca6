"""`similar`: every pair of rows, or of nodes, that is at least as alike as a threshold."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.adjacency import is_networkx
from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.graph import Graph
from mapfold.formats.matrix import Entries
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_matrix import open_matrix
from mapfold.formats.read_options import read_options, separate
from mapfold.formats.result import Result
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import Job, note_method
from mapfold.runtime.resume import resumable
from mapfold.similarity.outer import outer_search


def similar(
    source: Any,
    *,
    threshold: float | None = None,
    measure: str = "cosine",
    graph: bool = False,
    method: str = "auto",
    **options: Any,
) -> Result:
    """Each pair with similarity >= threshold, once and in order, as left, right and similarity. Collective.

    `source` is a matrix whose rows are vectors or, with `graph`, a graph whose nodes are compared by their
    out-neighbours. `measure` is "cosine" or "dot". Other keywords are the reader's options and the common ones.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("similar"):
        check_choice("--measure", measure, ("cosine", "dot"))
        check_choice("--method", method, ("auto", "outer"))
        threshold = _checked(threshold, measure)
        merge: np.ufunc = np.add
        if graph or isinstance(source, Graph) or is_networkx(source):
            network = open_graph(source, read_options(reading))
            vectors, names, merge = network.arcs, network.names, np.add if network.weighted else np.maximum
        else:
            vectors = open_matrix(
                source, read_options(reading), "the matrix", other_uses=" (for a graph, give --graph)"
            )
            names = None
        note_method("outer")
        forecast(OutputSize())
        identity = {"--measure": measure, "--threshold": threshold, "the rule for repeats": merge.__name__}
        with resumable("similar", lambda: {"the input": vectors.fingerprint(), **identity}):
            pairs = outer_search(vectors, merge, measure, threshold)
        names = pa.array(np.arange(vectors.first, vectors.first + vectors.shape[0])) if names is None else names
        schema = pa.schema([("left", names.type), ("right", names.type), ("similarity", pa.float64())])

        def named(found: Entries) -> pa.Table:
            return pa.table([names.take(found.rows), names.take(found.columns), found.values], schema=schema)

        return Result(job, schema, pairs.then(named))


def _checked(threshold: Any, measure: str) -> float:
    if threshold is None:
        raise InputError("give --threshold, the least similarity to report, such as 0.8")
    if not isinstance(threshold, Real) or not 0 < float(threshold) <= (1 if measure == "cosine" else math.inf):
        bounds = "above 0 and at most 1" if measure == "cosine" else "above 0"
        raise InputError(f"--threshold for {measure} must be {bounds}, not {threshold!r}")
    return float(threshold)
