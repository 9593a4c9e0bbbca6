"""`distances`: the length of the shortest path between every two nodes, or between those that are asked for."""

import math
from numbers import Real
from typing import Any

import numpy as np

from mapfold.formats.forecast import OutputSize
from mapfold.formats.graph import Graph
from mapfold.formats.matrix_result import MatrixForm, MatrixResult
from mapfold.formats.name_list import read_nodes
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_options import read_options, separate
from mapfold.graphs import dense_distances
from mapfold.graphs.listing import Listed, Listing
from mapfold.graphs.paths.arcs import search_needs
from mapfold.graphs.paths.request import Request
from mapfold.graphs.sparse_distances import Plan, plan_searches, search_distances
from mapfold.graphs.weights import Weights, refuse_overflow, survey_weights
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import Job, note_method
from mapfold.runtime.records import checksum
from mapfold.runtime.resume import fingerprint, resumable

_SEARCHES = ("bfs", "dijkstra", "sweeps")
#: Up to this many nodes, Floyd-Warshall is done before a trial would be.
_TINY = 128
#: Arranging an edge for the searches costs about this much, which may be this share of Floyd-Warshall's cost.
_EDGE_COST, _TRIAL_SHARE = 40, 0.25
#: A graph with more edges, and one for this share of its pairs, is better spread over the ranks than held by each node.
_MANY_EDGES, _DENSE_SHARE = 1 << 26, 1 / 8


def distances(
    graph: Any,
    *,
    method: str = "auto",
    sources: Any = None,
    targets: Any = None,
    cutoff: float | None = None,
    dtype: Any = "float64",
    **options: Any,
) -> MatrixResult:
    """Shortest-path distances. Collective.

    `method` is "auto", "bfs", "dijkstra", "sweeps", "floyd-warshall" or "squaring". `sources` and `targets` are files
    or lists of nodes, which come out as they are listed. Distances past `cutoff` count as unreachable. `dtype` is
    "float64" or "float32". Other keywords are those of `read_graph`.

    The result has `.to_numpy()`, `.nodes` and `.columns`; as a table its columns are source, target and distance.
    Searches run while it is written or gathered.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("distances", locals()):
        check_choice("--method", method, ("auto", *_SEARCHES, *dense_distances.METHODS))
        result_type, limit = _result_type(dtype), _checked_cutoff(cutoff)
        network = open_graph(graph, read_options(reading), search_needs).for_paths()
        ends = (_listing(n, network, reading, option) for n, option in ((sources, "--sources"), (targets, "--targets")))
        listed = Listed(*ends)
        request = Request.of(len(network), listed.sources.nodes, listed.targets.nodes, limit, result_type)
        weights = survey_weights(network)
        refuse_overflow(network, weights, result_type)
        method, plan = _choose(network, weights, request, method)
        note_method(method)
        form = _form(network, listed, result_type)
        remedy = f"ask for less with --sources, --targets{' or --cutoff' * (limit == math.inf)}"
        remedy += ", or use --dtype float32" * (result_type == np.float64)
        size = plan.size(form, listed, remedy) if plan else _size_without_trial(form, remedy)
        with resumable("distances", lambda: {**network.identity(), "--method": method, **_identity(request, listed)}):
            if plan and method in _SEARCHES:
                return search_distances(job, plan, listed, form, size)
            return dense_distances.dense_distances(job, network, weights, request, listed, method, form, size)


def _choose(graph: Graph, weights: Weights, request: Request, method: str) -> tuple[str, Plan | None]:
    if method in dense_distances.METHODS:
        return method, None
    if method in _SEARCHES:
        return method, plan_searches(graph, request, method, math.inf)
    dense_cost = dense_distances.cost(graph, weights, request)
    is_large_and_dense = weights.count > max(_MANY_EDGES, _DENSE_SHARE * len(graph) ** 2)
    share = 1 if weights.alike else _TRIAL_SHARE  # once arranged, hops are sure to be quick
    if weights.least < 0 and not weights.whole and not is_large_and_dense:
        dense_cost = math.inf  # its rounding could turn a cycle of length zero negative
    elif len(graph) <= _TINY or is_large_and_dense or _EDGE_COST * weights.count > share * dense_cost:
        return "floyd-warshall", None
    plan = plan_searches(graph, request, method, dense_cost)
    return "floyd-warshall" if dense_cost < plan.choice.cost else plan.choice.method.name, plan


def _result_type(dtype: Any) -> np.dtype[Any]:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    check_choice("--dtype", name, ("float64", "float32"))
    return np.dtype(name)


def _checked_cutoff(cutoff: Any) -> float:
    if cutoff is not None and not (isinstance(cutoff, Real) and float(cutoff) >= 0):
        raise InputError(f"--cutoff must be a distance of at least 0, not {cutoff!r}")
    return math.inf if cutoff is None else float(cutoff)


def _listing(given: Any, graph: Graph, reading: dict[str, Any], option: str) -> Listing:
    if given is None:
        return Listing(np.arange(len(graph)))
    return Listing(read_nodes(given, graph, read_options(reading).encoding, option))


def _form(graph: Graph, listed: Listed, dtype: np.dtype[Any]) -> MatrixForm:
    def names(end: Listing) -> Any:
        return graph.names if end.is_in_order and len(end.nodes) == len(graph) else graph.names.take(end.nodes)

    sources, targets = listed.sources, listed.targets
    own_columns = np.full(len(graph), -1, np.int32)
    own_columns[targets.nodes] = np.arange(len(targets.nodes))
    twins = own_columns[targets.nodes] if targets.repetition > 1 else None
    columns = ("source", "target", "distance")
    return MatrixForm(columns, names(sources), names(targets), dtype, np.inf, own_columns[sources.nodes], twins)


def _size_without_trial(form: MatrixForm, remedy: str) -> OutputSize:
    """Any number of pairs may be connected, so only .npy has a known size."""
    rows, columns = form.shape
    return OutputSize(lambda: (0, rows * columns), None, form.dense_bytes, remedy)


def _identity(request: Request, listed: Listed) -> dict[str, Any]:
    ends = {"--sources": listed.sources.nodes, "--targets": listed.targets.nodes}
    return {
        "--dtype": request.dtype.name,
        "--cutoff": f"{request.limit:.17g}",
        **{option: fingerprint((len(nodes), checksum(nodes.astype(np.uint32)))) for option, nodes in ends.items()},
    }
