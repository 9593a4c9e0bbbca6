"""NetworkX's shortest path lengths. As there, a dict of lengths has the nearest nodes first."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np

from mapfold.graphs.centrality import centrality
from mapfold.graphs.distances import distances
from mapfold.graphs.networkx_backend.conversion import Converted, decline
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import in_this_process

Lengths = dict[Any, float]

_CELLS_AT_ONCE = 1 << 22
_METHODS = ("unweighted", "dijkstra", "bellman-ford", "floyd-warshall", "floyd-warshall-numpy")


def all_pairs_shortest_path_length(G: Any, cutoff: float | None = None) -> Iterator[tuple[Any, Lengths]]:
    return _all_pairs(Converted(G), _hops(cutoff))


def all_pairs_dijkstra_path_length(
    G: Any, cutoff: float | None = None, weight: Any = "weight"
) -> Iterator[tuple[Any, Lengths]]:
    return _all_pairs(Converted(G, weight), _limit(cutoff))


def all_pairs_bellman_ford_path_length(G: Any, weight: Any = "weight") -> Iterator[tuple[Any, Lengths]]:
    return _all_pairs(Converted(G, weight), None)


def single_source_shortest_path_length(G: Any, source: Any, cutoff: float | None = None) -> Lengths:
    if source not in G:
        raise nx.NodeNotFound(f"Source {source} is not in G")
    return _from_one(Converted(G), source, _hops(cutoff))


def single_source_dijkstra_path_length(
    G: Any, source: Any, cutoff: float | None = None, weight: Any = "weight"
) -> Lengths:
    if source not in G:
        raise nx.NodeNotFound(f"Node {source} not found in graph")
    return _from_one(Converted(G, weight), source, _limit(cutoff))


def floyd_warshall_numpy(G: Any, nodelist: Any = None, weight: Any = "weight") -> Array:
    if nodelist is not None and not len(nodelist) == len(G) == len(set(nodelist)):
        raise nx.NetworkXError(
            "nodelist must contain every node in G with no repeats."
            "If you wanted a subgraph of G use G.subgraph(nodelist)"
        )
    if missing := {node for node in (() if nodelist is None else nodelist) if node not in G}:
        raise nx.NetworkXError(f"Nodes {missing} in nodelist is not in G")
    if not len(graph := Converted(G, weight)):
        return np.empty((0, 0))
    order = None if nodelist is None else [graph.numbers[node] for node in nodelist]
    with in_this_process():
        return np.require(distances(graph.matrix, sources=order, targets=order).to_numpy(), requirements="W")


def average_shortest_path_length(G: Any, weight: Any = None, method: str | None = None) -> float:
    if method not in (None, *_METHODS):
        raise ValueError(f"method not supported: {method}")
    if not len(G):
        raise nx.NetworkXPointlessConcept("the null graph has no paths, thus there is no average shortest path length")
    if len(G) == 1:
        return 0
    if not (nx.is_strongly_connected if G.is_directed() else nx.is_connected)(G):
        raise nx.NetworkXError("Graph is not strongly connected." if G.is_directed() else "Graph is not connected.")
    graph = Converted(G, None if method == "unweighted" else weight)
    closeness = graph.columns(centrality, measures="closeness")["closeness"]
    totals = np.divide(len(graph) - 1, closeness, out=np.zeros(len(graph)), where=closeness > 0)
    return math.fsum(np.rint(totals) if graph.is_whole else totals) / (len(graph) * (len(graph) - 1))


def _limit(cutoff: float | None) -> float | None:
    decline(cutoff is not None and not cutoff >= 0, "a cutoff below 0")
    return None if cutoff is None or cutoff == math.inf else float(cutoff)


def _hops(cutoff: float | None) -> float | None:
    """NetworkX takes another step while it is short of the cutoff."""
    return None if (limit := _limit(cutoff)) is None else float(math.ceil(limit))


def _all_pairs(graph: Converted, cutoff: float | None) -> Iterator[tuple[Any, Lengths]]:
    """In runs of sources, which grow while they reach few nodes."""
    top, height = 0, _CELLS_AT_ONCE // (len(graph) + 1) + 1
    while top < len(graph):
        sources, cells = range(top, min(top + height, len(graph))), 0
        for source, lengths in zip(sources, _lengths(graph, sources, cutoff), strict=True):
            cells += len(lengths)
            yield graph.nodes[source], lengths
        top, height = sources.stop, min(4 * height, _CELLS_AT_ONCE * height // cells + 1)


def _from_one(graph: Converted, source: Any, cutoff: float | None) -> Lengths:
    return next(_lengths(graph, [graph.numbers[source]], cutoff))


def _lengths(graph: Converted, sources: Any, cutoff: float | None) -> Iterator[Lengths]:
    """Dijkstra's search rounds each sum as NetworkX's does."""
    with in_this_process():
        method = "auto" if graph.is_whole else "dijkstra"
        found = distances(graph.matrix, sources=sources, cutoff=cutoff, method=method).to_scipy()
    nodes, values = np.fromiter(graph.nodes, object, len(graph)), found.data.astype(int if graph.is_whole else float)
    for source, (start, stop) in zip(sources, pairwise(found.indptr.tolist()), strict=True):
        order = values[start:stop].argsort(kind="stable") + start
        if cutoff is not None:
            order = order[values[order] <= cutoff]
        lengths: Lengths = {graph.nodes[source]: 0}
        lengths.update(zip(nodes[found.indices[order]].tolist(), values[order].tolist(), strict=True))
        yield lengths
