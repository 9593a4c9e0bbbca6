"""NetworkX's components, in its order: weak ones by their first nodes, and strong ones as its search finishes them."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

from mapfold.graphs.components import components
from mapfold.graphs.networkx_backend.conversion import Converted
from mapfold.graphs.strong_components import search
from mapfold.runtime.arrays import Array, plain


def connected_components(G: Any) -> Iterator[set[Any]]:
    graph = Converted(G)
    return (own for own in graph.sets(_weak(graph)))


def strongly_connected_components(G: Any) -> Iterator[set[Any]]:
    graph = Converted(G)
    return (own for own in graph.sets(_strong(graph)))


def number_connected_components(G: Any) -> int:
    return len(np.unique(_weak(Converted(G))))


def number_strongly_connected_components(G: Any) -> int:
    return len(np.unique(_strong(Converted(G))))


def is_connected(G: Any) -> bool:
    return number_connected_components(_not_null(G)) == 1


def is_strongly_connected(G: Any) -> bool:
    return number_strongly_connected_components(_not_null(G)) == 1


weakly_connected_components = connected_components
number_weakly_connected_components = number_connected_components
is_weakly_connected = is_connected


def _weak(graph: Converted) -> Array:
    return graph.columns(components)["component"] if len(graph) else np.empty(0, np.int64)


def _strong(graph: Converted) -> Array:
    return search(plain(graph.matrix.indptr, np.int64), plain(graph.matrix.indices, np.int32))


def _not_null(G: Any) -> Any:
    if not len(G):
        raise nx.NetworkXPointlessConcept("Connectivity is undefined for the null graph.")
    return G
