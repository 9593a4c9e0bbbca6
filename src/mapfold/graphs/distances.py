"""`distances`: the length of the shortest path between every two nodes.

Whole-number weights run in 16 or 32 bits, where any distance past the type's limit comes out as infinite. Along a
shortest path, distances grow by at most the heaviest edge; so if the largest finite one leaves that much room, none
was cut off and the result is exact. Otherwise the next wider type takes over.
"""

from typing import Any

import numpy as np

from mapfold.formats.graph import Graph
from mapfold.formats.matrix_result import MatrixForm, MatrixResult
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_options import read_options, separate
from mapfold.graphs import floyd_warshall, squaring
from mapfold.graphs.negative_cycles import cycle_error, refuse_negative_cycle
from mapfold.graphs.tiled import TiledMatrix
from mapfold.graphs.weights import Weights, survey_weights, working_types
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import Job, note, note_method
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import resumable

#: Each method, its tile size, and the most memory that it takes as a multiple of the matrix.
_METHODS = {
    "floyd-warshall": (floyd_warshall.floyd_warshall, floyd_warshall.tile_side, 1.0),
    "squaring": (squaring.squaring, squaring.tile_side, 1.5),
}
_PANELS = 4
#: The early search for a negative cycle gets about a tenth of the job's time: one step an edge for this many of n^3.
_CHECK_COST, _LEAST_CHECKS = 1000, 4


def distances(graph: Any, *, method: str = "auto", dtype: Any = "float64", **options: Any) -> MatrixResult:
    """All-pairs shortest-path distances. Collective.

    `method` is "auto", "floyd-warshall" or "squaring"; `dtype` is "float64" or "float32". Other keywords are those of
    `read_graph`. The result has `.to_numpy()` and `.nodes`; as a table its columns are source, target and distance.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("distances"):
        check_choice("--method", method, ("auto", *_METHODS))
        result_type = _result_type(dtype)
        network = open_graph(graph, read_options(reading))
        method = "floyd-warshall" if method == "auto" else method
        note_method(method)
        with resumable("distances", lambda: {**network.identity(), "--method": method, "--dtype": result_type.name}):
            matrix = _solve(network, method, result_type)
        form = MatrixForm(("source", "target", "distance"), network.names, network.names, result_type, np.inf, True)
        whole = matrix.cells if world().size == 1 and matrix.cells.dtype == result_type else None
        return MatrixResult(job, form, matrix.stripes(result_type), whole)


def _result_type(dtype: Any) -> np.dtype[Any]:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    check_choice("--dtype", name, ("float64", "float32"))
    return np.dtype(name)


def _solve(graph: Graph, method: str, result_type: np.dtype[Any]) -> TiledMatrix:
    solve, tile_side, _ = _METHODS[method]
    weights = survey_weights(graph)
    types = working_types(graph, weights, result_type)
    certain = next(dtype for dtype in types if _cannot_be_cut_off(dtype, weights, weights.greatest * len(graph)))
    _require_memory(graph, method, certain)
    if weights.least < 0:
        edges = sum(graph.arcs.survey(len))
        refuse_negative_cycle(graph, max(_LEAST_CHECKS, len(graph) ** 3 // (_CHECK_COST * edges)))

    def attempt(dtype: np.dtype[Any]) -> TiledMatrix | None:
        matrix = TiledMatrix(len(graph), tile_side(len(graph)), dtype)
        matrix.fill(graph)
        solve(matrix, weights.least < 0)
        return matrix if dtype == certain or _cannot_be_cut_off(dtype, weights, _longest(matrix)) else None

    matrix = next(filter(None, map(attempt, types)))
    if matrix.cells.dtype != result_type:
        note(f"the weights are whole numbers, so the distances were found exactly in {8 * matrix.cells.itemsize} bits")
    if weights.least < 0:
        _refuse_missed_cycle(graph, matrix)
    return matrix


def _cannot_be_cut_off(dtype: np.dtype[Any], weights: Weights, longest: float) -> bool:
    return dtype.kind == "f" or longest + weights.greatest < np.iinfo(dtype).max // 2


def _longest(matrix: TiledMatrix) -> int:
    def longest(band: slice) -> int:
        # Adding one and dropping the top bit turns infinity into zero, and keeps the order of the rest.
        return int(((matrix.cells[band] + 1) & matrix.infinity).max(initial=0)) - 1

    return world().allreduce(max(matrix.each_band(longest), default=0), max)


def _require_memory(graph: Graph, method: str, dtype: np.dtype[Any]) -> None:
    _, tile_side, factor = _METHODS[method]
    side = len(graph)
    require(
        f"the {side:,} x {side:,} matrix of distances",
        divided=factor * side * side * dtype.itemsize,
        each=_PANELS * min(tile_side(side), side) * side * dtype.itemsize,
        remedy="--dtype float32" if dtype == np.float64 else "",
    )


def _refuse_missed_cycle(graph: Graph, matrix: TiledMatrix) -> None:
    """A cycle that the early search missed leaves a negative diagonal, though not only at its own nodes."""
    nodes, rows, columns = matrix.diagonal()
    spoiled = nodes[~(matrix.cells[rows, columns] >= 0)]
    if (node := world().allreduce(int(spoiled.min(initial=len(graph))), min)) < len(graph):
        refuse_negative_cycle(graph, len(graph) + 1)
        raise InputError(f"{cycle_error(graph, node)}. The cycle's length is within rounding of zero")
