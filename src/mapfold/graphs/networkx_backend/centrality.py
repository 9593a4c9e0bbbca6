"""NetworkX's centralities, and its PageRank, which takes the same steps and stops at the same one."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np

from mapfold.graphs.centrality import centrality
from mapfold.graphs.links import Links
from mapfold.graphs.networkx_backend.conversion import Converted, decline
from mapfold.graphs.pagerank import is_small, step, steps_alone
from mapfold.graphs.paths.request import TIE
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import in_this_process
from mapfold.toolkit import PartitionedGraph

Scores = dict[Any, float]


def betweenness_centrality(
    G: Any,
    k: int | None = None,
    normalized: bool = True,
    weight: Any = None,
    endpoints: bool = False,
    seed: Any = None,
) -> Scores:
    decline(k not in (None, len(G)), "k, since its sample would be another")
    if (size := len(graph := _for_betweenness(G, weight))) < 2:
        return dict.fromkeys(G, 0.0)
    found = graph.columns(centrality, measures=["betweenness", "reach"] if endpoints else "betweenness")
    paths = found["betweenness"]  # of ordered pairs
    if endpoints:
        paths = paths + found["reach"] + graph.columns(centrality, graph=graph.matrix.T, measures="reach")["reach"]
    others, ways = size if endpoints else size - 1, 1 if graph.directed else 2
    return graph.by_node(paths / (max(others * (others - 1), 1) if normalized else ways))


def edge_betweenness_centrality(
    G: Any, k: int | None = None, normalized: bool = True, weight: Any = None, seed: Any = None
) -> Scores:
    decline(k is not None, "k, since its sample would be another")
    decline(G.is_multigraph(), "the edges of a multigraph")
    if (size := len(graph := _for_betweenness(G, weight))) < 2:
        return dict.fromkeys(G.edges(), 0.0)
    found = graph.columns(centrality, edges=True, measures="betweenness")
    ways = 1 if graph.directed else 2  # each of an edge's two ways has half of its paths
    scale = ways / (size * (size - 1) if normalized else ways)
    sources, targets = (map(graph.nodes.__getitem__, found[end].tolist()) for end in ("source", "target"))
    scores = dict(zip(zip(sources, targets, strict=True), (found["betweenness"] * scale).tolist(), strict=True))
    return {edge: scores.get(edge, 0.0) for edge in G.edges()}


def ties_alike(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Whether a betweenness has lengths whose sums are exact. NetworkX ties only paths whose floats are equal."""
    given = dict(zip(("G", "k", "normalized", "weight"), arguments, strict=False)) | keywords
    if given.get("weight") is None:
        return True
    quarters = 4 * Converted(given["G"], given["weight"]).matrix.data
    return bool((quarters == np.floor(quarters)).all() and quarters.max(initial=0) * len(given["G"]) * TIE < 1)


def closeness_centrality(G: Any, u: Any = None, distance: Any = None, wf_improved: bool = True) -> Scores:
    decline(u is not None, "a single node")
    if not len(graph := Converted(G, distance)):
        return {}
    found = graph.columns(centrality, measures=["closeness", "reach"])
    share = 1 if wf_improved else np.maximum(found["reach"], 1) / max(len(graph) - 1, 1)
    return graph.by_node(found["closeness"] / share)


def harmonic_centrality(G: Any, nbunch: Any = None, distance: Any = None, sources: Any = None) -> Scores:
    decline(nbunch is not None or sources is not None, "only some of the nodes")
    if not len(graph := Converted(G, distance)):
        return {}
    return graph.by_node(graph.columns(centrality, measures="harmonic")["harmonic"])


def eccentricity(G: Any, v: Any = None, sp: Any = None, weight: Any = None) -> Scores:
    decline(v is not None or sp is not None, "only some of the nodes, or given lengths")
    if not len(graph := Converted(G, weight)):
        return {}
    found = graph.columns(centrality, graph=graph.matrix.T, measures=["eccentricity", "reach"])
    if found["reach"].min() < len(graph) - 1:
        cause = "the digraph is not strongly connected" if graph.directed else "the graph is not connected"
        raise nx.NetworkXError(f"Found infinite path length because {cause}")
    return graph.by_node(found["eccentricity"].astype(np.int64 if graph.is_whole else np.float64))


def pagerank(
    G: Any,
    alpha: float = 0.85,
    personalization: Mapping[Any, float] | None = None,
    max_iter: int = 100,
    tol: float = 1.0e-6,
    nstart: Mapping[Any, float] | None = None,
    weight: Any = "weight",
    dangling: Mapping[Any, float] | None = None,
) -> Scores:
    decline(dangling is not None, "dangling")
    decline(not 0 <= alpha <= 1, "an alpha outside 0 to 1")
    if not (size := len(converted := Converted(G, weight))):
        return {}
    teleport = None if personalization is None else _shares(converted, personalization)
    decline(nstart is not None and not any(nstart.get(node) for node in G), "a start of all zeros")
    scores = np.full(size, 1 / size) if nstart is None else _shares(converted, nstart)
    with in_this_process():
        graph = PartitionedGraph(converted.matrix, edge_bytes=16)
        links = Links.of(graph)
        if is_small(graph):
            changes = iter(steps_alone(links[0], scores, teleport, float(alpha), size * tol, max_iter))
        else:
            changes = (step(graph, links, scores, teleport, float(alpha)) for _ in range(max_iter))
        if any(change < size * tol for change in changes):
            return converted.by_node(scores)
    raise nx.PowerIterationFailedConvergence(max_iter)


def _for_betweenness(G: Any, weight: Any) -> Converted:
    graph = Converted(G, weight)
    decline(not graph.matrix.data.all(), "betweenness with lengths of 0")
    return graph


def _shares(graph: Converted, given: Mapping[Any, float]) -> Array:
    weights = np.array([given.get(node, 0) for node in graph.nodes], float)
    decline(not (np.isfinite(weights) & (weights >= 0)).all(), "shares that are negative or not finite")
    if not weights.sum():
        raise ZeroDivisionError
    return weights / weights.sum()
