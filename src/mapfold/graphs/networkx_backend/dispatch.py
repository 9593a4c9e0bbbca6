"""What NetworkX calls. A function declines arguments by raising NotImplementedError, and NetworkX then runs its own."""

from collections.abc import Callable
from importlib import import_module
from itertools import islice
from typing import Any

from mapfold.graphs.networkx_backend.info import ALL_PAIRS, FUNCTIONS, QUICK

_MODULES = {name: module for module, functions in FUNCTIONS.items() for name in functions}
#: Below so many steps of NetworkX's, a call is done before a job would have started.
_LEAST_STEPS, _LEAST_EDGES = 10_000, 5_000
_SAMPLED_NODES, _FEW_REACHED = 16, 30


class Backend:
    """A graph is converted within each call and never kept, since NetworkX cannot tell when a weight has changed."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _MODULES:
            raise AttributeError(name)

        def call(G: Any, *arguments: Any, **keywords: Any) -> Any:
            # NetworkX has cached the graph as its own conversion, and would warn of that in the next call.
            (getattr(G, "__networkx_cache__", None) or {}).get("backends", {}).pop("mapfold", None)
            return getattr(import_module(f"{__package__}.{_MODULES[name]}"), name)(G, *arguments, **keywords)

        return call

    def convert_from_nx(self, graph: Any, **_: Any) -> Any:
        return graph

    def convert_to_nx(self, value: Any, **_: Any) -> Any:
        return value

    def can_run(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        return True

    def should_run(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool | str:
        """Asked only where the user has not named the backend in the call."""
        graph, cost = arguments[0] if arguments else keywords["G"], FUNCTIONS[_MODULES[name]][name]
        if cost == QUICK:
            return "NetworkX takes about as long as converting the graph"
        edges = sum(map(len, islice(graph._adj.values(), _LEAST_STEPS)))
        is_small = edges * len(graph) < _LEAST_STEPS if cost == ALL_PAIRS else edges + len(graph) < _LEAST_EDGES
        if is_small:
            return "the graph is so small that NetworkX is quicker"
        if name.startswith("all_pairs") and _reaches_little(graph, name, arguments, keywords):
            return "its searches reach so few nodes that NetworkX is as quick"
        if name.endswith("betweenness_centrality"):
            from mapfold.graphs.networkx_backend.centrality import ties_alike

            return ties_alike(arguments, keywords) or "paths of fractional lengths may be tied otherwise"
        return True


def _reaches_little(graph: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Going by the neighbourhoods of a few nodes."""
    hops = keywords.get("cutoff", next(iter(arguments[1:]), None)) if "shortest" in name else None
    for source in islice(graph, 0, None, len(graph) // _SAMPLED_NODES + 1):
        seen, level = {source}, 0
        while len(seen) < _FEW_REACHED and (hops is None or level < hops):
            if not (new := {other for node in seen for other in graph._adj[node]} - seen):
                break
            seen, level = seen | new, level + 1
        if len(seen) >= _FEW_REACHED:
            return False
    return True


backend = Backend()
