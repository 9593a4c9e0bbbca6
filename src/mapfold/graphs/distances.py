"""`distances`: the length of the shortest path between every two nodes, or between those that are asked for."""

import math
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, cast, overload

import numpy as np

from mapfold.data.graph import GraphData
from mapfold.graphs import dense_distances
from mapfold.graphs.listing import Listed, Listing
from mapfold.graphs.nearest_sources import nearest_sources
from mapfold.graphs.options import SEARCHES, DistancesOptions
from mapfold.graphs.paths.arcs import search_needs
from mapfold.graphs.paths.prepared import Prepared, open_prepared
from mapfold.graphs.paths.request import Request
from mapfold.graphs.sparse_distances import SearchSetup, search_distances, set_up_searches
from mapfold.graphs.trips import Trips, trip_distances
from mapfold.graphs.weights import refuse_overflow
from mapfold.io.name_list import read_nodes
from mapfold.io.node_pairs import read_pairs
from mapfold.results.forecast import OutputSize
from mapfold.results.matrix_result import MatrixForm, MatrixResult
from mapfold.results.result import Result
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import note_method
from mapfold.toolkit import job

P = ParamSpec("P")

#: Up to this many nodes, Floyd-Warshall is done before a trial would be.
_TINY = 128
#: Arranging an edge for the searches costs about this much, which may be this share of Floyd-Warshall's cost.
_EDGE_COST, _TRIAL_SHARE = 40, 0.25
#: A graph with more edges, and one for this share of its pairs, is better spread over the ranks than held by each node.
_MANY_EDGES, _DENSE_SHARE = 1 << 26, 1 / 8


class _Distances(Protocol[P]):
    """The type of the result depends on `pairs` and `nearest`."""

    @overload
    def __call__(self, graph: Any, *, pairs: Any, **options: Any) -> Result: ...
    @overload
    def __call__(self, graph: Any, *, nearest: int, **options: Any) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> MatrixResult: ...


def _typed_by_options(function: Callable[P, Result]) -> _Distances[P]:
    return cast(_Distances[P], function)


@_typed_by_options
@job(DistancesOptions)
def distances(options: DistancesOptions) -> Result:
    """Shortest-path distances, as a table of `source`, `target` and `distance`. Collective.

    Without `pairs` or `nearest`, it is a `MatrixResult`, whose searches run while it is written or gathered.
    """
    result_type, limit = _result_type(options.dtype), math.inf if options.cutoff is None else options.cutoff
    prepared = open_prepared(options, search_needs)
    graph, weights = prepared.graph, prepared.weights
    refuse_overflow(graph, weights, result_type)
    if options.method == "bfs" and not weights.alike and not prepared.on_root(lambda arcs: arcs.step):
        raise InputError(f"--method=bfs counts hops, but {graph.name} has weights; add --unweighted, or leave it out")
    if options.pairs is not None:
        request = Request.of(
            len(graph), *(ends := read_pairs(options.pairs, graph, options.encoding)), limit, result_type
        )
        return trip_distances(prepared, Trips(*ends, request.limit), request, options.method)
    listed = Listed(
        _listing(options.sources, graph, options.encoding, "--sources"),
        _listing(options.targets, graph, options.encoding, "--targets"),
    )
    request = Request.of(len(graph), listed.sources.nodes, listed.targets.nodes, limit, result_type)
    if options.nearest is not None:
        return nearest_sources(prepared, listed, request, options.nearest, options.method)
    return _matrix(prepared, listed, request, options.method)


def _matrix(prepared: Prepared, listed: Listed, request: Request, wanted: str) -> MatrixResult:
    graph, weights, result_type = prepared.graph, prepared.weights, request.dtype
    method, setup = _choose(prepared, request, wanted)
    note_method(method)
    form = _form(graph, listed, result_type)
    remedy = "ask for less with --sources, --targets or --cutoff"
    if result_type == np.float64:
        remedy += ", or use --dtype=float32"
    size = setup.size(form, listed, remedy) if setup else _size_without_trial(form, remedy)

    depth = prepared.depth()

    def identity() -> dict[str, Any]:
        changed = {"revision": 2, **depth()} if setup and setup.has_changed(wanted) else {}
        return {**graph.identity(), "--method": method, **_identity(request, listed), **changed}

    identify(identity)
    if setup and method in SEARCHES:
        return search_distances(setup, listed, form, size)
    return dense_distances.dense_distances(graph, weights, request, listed, method, form, size)


def _choose(prepared: Prepared, request: Request, method: str) -> tuple[str, SearchSetup | None]:
    graph, weights = prepared.graph, prepared.weights
    if method in dense_distances.METHODS:
        return method, None
    if method in SEARCHES:
        return method, set_up_searches(prepared, request, method, math.inf)
    dense_cost = dense_distances.cost(graph, weights, request)
    is_large_and_dense = weights.count > max(_MANY_EDGES, _DENSE_SHARE * len(graph) ** 2)
    share = 1 if weights.alike else _TRIAL_SHARE  # once arranged, hops are sure to be quick
    if weights.least < 0 and not weights.whole and not is_large_and_dense:
        dense_cost = math.inf  # its rounding could turn a cycle of length zero negative
    elif len(graph) <= _TINY or is_large_and_dense or _EDGE_COST * weights.count > share * dense_cost:
        return "floyd-warshall", None
    setup = set_up_searches(prepared, request, method, dense_cost)
    return "floyd-warshall" if dense_cost < setup.choice.cost else setup.choice.method.name, setup


def _result_type(dtype: Any) -> np.dtype[Any]:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    check_choice("--dtype", name, ("float64", "float32"))
    return np.dtype(name)


def _listing(given: Any, graph: GraphData, encoding: str | None, option: str) -> Listing:
    if given is None:
        return Listing(np.arange(len(graph)))
    return Listing(read_nodes(given, graph, encoding, option))


def _form(graph: GraphData, listed: Listed, dtype: np.dtype[Any]) -> MatrixForm:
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
