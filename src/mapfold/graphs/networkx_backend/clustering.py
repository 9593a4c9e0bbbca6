"""NetworkX's triangles, clustering coefficients, core numbers and communities."""

import random
from typing import Any

import networkx as nx
import numpy as np

from mapfold.graphs.communities.communities import communities
from mapfold.graphs.networkx_backend.conversion import Converted, decline
from mapfold.graphs.structure.structure import structure
from mapfold.runtime.arrays import Array


def triangles(G: Any, nodes: Any = None) -> dict[Any, int]:
    decline(nodes is not None, "only some of the nodes")
    graph = Converted(G)
    return graph.by_node(_measure(graph, "triangles"))


def clustering(G: Any, nodes: Any = None, weight: Any = None) -> dict[Any, float]:
    decline(nodes is not None or weight is not None, "only some of the nodes, or weights")
    graph = _simple(G)
    return graph.by_node(_measure(graph, "clustering"))


def average_clustering(G: Any, nodes: Any = None, weight: Any = None, count_zeros: bool = True) -> float:
    counted = [own for own in clustering(G, nodes, weight).values() if own or count_zeros]
    return sum(counted) / len(counted)


def transitivity(G: Any) -> float:
    graph = _simple(G)
    corners = int(_measure(graph, "triangles").sum())
    degrees = np.diff(graph.matrix.indptr).astype(np.int64) - (graph.matrix.diagonal() != 0)
    return 2 * corners / int((degrees * (degrees - 1)).sum()) if corners else 0


def core_number(G: Any) -> dict[Any, int]:
    graph = Converted(G)
    if graph.matrix.diagonal().any():
        raise nx.NetworkXNotImplemented(
            "Input graph has self loops which is not permitted; "
            "Consider using G.remove_edges_from(nx.selfloop_edges(G))."
        )
    decline(
        graph.directed and graph.matrix.multiply(graph.matrix.T).nnz, "edges both ways, which NetworkX counts twice"
    )
    return graph.by_node(_measure(graph, "core"))


def leiden_communities(
    G: Any, weight: Any = "weight", resolution: float = 1, max_level: int | None = None, seed: Any = None
) -> list[set[Any]]:
    """`seed` comes as a generator."""
    if max_level is not None and max_level <= 0:
        raise ValueError("max_level argument must be a positive integer or None")
    decline(max_level is not None or resolution < 0, "max_level, or a resolution below 0")
    if not len(graph := Converted(G, weight)):
        return []
    found = graph.columns(communities, resolution=resolution, seed=int((seed or random).random() * 2**32))
    return graph.sets(found["community"])


def louvain_communities(
    G: Any,
    weight: Any = "weight",
    resolution: float = 1,
    threshold: float = 0.0000001,
    max_level: int | None = None,
    seed: Any = None,
) -> list[set[Any]]:
    """Leiden's communities are as good. But a seed, a threshold or a level asks for one answer of NetworkX's."""
    decline(seed not in (None, random._inst) or threshold != 0.0000001, "a seed or a threshold")
    decline(G.is_directed(), "the modularity of a directed graph")
    return leiden_communities(G, weight, resolution, max_level, seed)


def _simple(G: Any) -> Converted:
    if G.is_multigraph():
        raise nx.NetworkXNotImplemented("not implemented for multigraph type")
    decline(G.is_directed(), "the triangles of a directed graph")
    return Converted(G)


def _measure(graph: Converted, name: str) -> Array:
    return graph.columns(structure, measures=name)[name] if len(graph) else np.empty(0)
