"""Distances by the methods that hold the whole matrix.

Whole-number weights run in 16 or 32 bits, where any distance past the type's limit comes out as infinite. Along a
shortest path, distances grow by at most the heaviest edge; so if the largest finite one leaves that much room, none
was cut off and the result is exact. Otherwise the next wider type takes over.
"""

from typing import Any

import numpy as np

from mapfold.data.graph import GraphData
from mapfold.graphs import floyd_warshall, squaring
from mapfold.graphs.listing import Listed
from mapfold.graphs.negative_cycles import cycle_error, refuse_negative_cycle
from mapfold.graphs.paths.request import Request
from mapfold.graphs.tiled import TiledMatrix
from mapfold.graphs.weights import Weights, working_types
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.matrix_result import MatrixForm, MatrixResult, Stripe
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note
from mapfold.runtime.memory.reservations import require

#: Each method, its tile size, and the most memory that it takes as a multiple of the matrix.
METHODS = {
    "floyd-warshall": (floyd_warshall.floyd_warshall, floyd_warshall.tile_side, 1.0),
    "squaring": (squaring.squaring, squaring.tile_side, 1.5),
}
_PANELS = 4
_BYTE_COST = 0.022
#: The early search for a negative cycle gets about a tenth of the job's time: one step an edge for this many of n^3.
_CHECK_COST, _LEAST_CHECKS = 1000, 4


def cost(graph: GraphData, weights: Weights, request: Request) -> float:
    """Floyd-Warshall's, in the nanoseconds of `paths/choice.py`."""
    return len(graph) ** 3 * working_types(weights, request.working_type)[0].itemsize * _BYTE_COST


def dense_distances(
    graph: GraphData,
    weights: Weights,
    request: Request,
    listed: Listed,
    method: str,
    form: MatrixForm,
    size: OutputSize,
) -> MatrixResult:
    """Collective."""
    types = working_types(weights, request.working_type)
    certain = next(dtype for dtype in types if _cannot_be_cut_off(dtype, weights, weights.greatest * len(graph)))
    _require_memory(graph, method, certain)
    forecast(size)
    matrix = _solve(graph, weights, method, types[: types.index(certain) + 1])
    if form.shape != (len(graph), len(graph)) or not listed.is_in_order or request.limit < np.inf:
        stripes = matrix.stripes(request.working_type, listed.sources.nodes, form.shape[1])
        return MatrixResult(form, stripes.then(lambda stripe: _selected(stripe, request, listed)), size=size)
    whole = matrix.cells if world().size == 1 and matrix.cells.dtype == request.dtype else None
    return MatrixResult(form, matrix.stripes(request.dtype, listed.sources.nodes), whole, size)


def _selected(stripe: Stripe, request: Request, listed: Listed) -> Stripe:
    cells = np.asarray(stripe.cells).take(listed.targets.nodes, axis=1)
    return Stripe(stripe.rows, np.where(cells <= request.limit, cells, np.inf).astype(request.dtype))


def _solve(graph: GraphData, weights: Weights, method: str, types: list[np.dtype[Any]]) -> TiledMatrix:
    solve, tile_side, _ = METHODS[method]
    if weights.least < 0:
        refuse_negative_cycle(graph, max(_LEAST_CHECKS, len(graph) ** 3 // (_CHECK_COST * weights.count)))

    def attempt(dtype: np.dtype[Any]) -> TiledMatrix | None:
        matrix = TiledMatrix(len(graph), tile_side(len(graph)), dtype)
        matrix.fill(graph)
        solve(matrix, weights.least < 0)
        return matrix if dtype == types[-1] or _cannot_be_cut_off(dtype, weights, _longest(matrix)) else None

    matrix = next(filter(None, map(attempt, types)))
    if matrix.cells.dtype.kind != "f":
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


def _require_memory(graph: GraphData, method: str, dtype: np.dtype[Any]) -> None:
    _, tile_side, factor = METHODS[method]
    side = len(graph)
    require(
        f"the {side:,} x {side:,} matrix of distances",
        divided=factor * side * side * dtype.itemsize,
        each=_PANELS * min(tile_side(side), side) * side * dtype.itemsize,
        remedy="--dtype=float32" if dtype == np.float64 else "",
    )


def _refuse_missed_cycle(graph: GraphData, matrix: TiledMatrix) -> None:
    """A cycle that the early search missed leaves a negative diagonal, though not only at its own nodes."""
    nodes, rows, columns = matrix.diagonal()
    spoiled = nodes[~(matrix.cells[rows, columns] >= 0)]
    if (node := world().allreduce(int(spoiled.min(initial=len(graph))), min)) < len(graph):
        refuse_negative_cycle(graph, len(graph) + 1)
        raise InputError(f"{cycle_error(graph, node)}. The cycle's length is within rounding of zero")
