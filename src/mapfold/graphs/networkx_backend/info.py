"""The functions that are served. NetworkX imports this whenever it is imported itself, so it loads nothing heavy."""

from typing import Any

#: How a call's cost in NetworkX grows: with nodes x edges, with edges, or no faster than converting the graph does.
ALL_PAIRS, ONE_PASS, QUICK = "all pairs", "one pass", "quick"

#: By the module that has them.
FUNCTIONS = {
    "paths": {
        "all_pairs_shortest_path_length": ALL_PAIRS,
        "all_pairs_dijkstra_path_length": ALL_PAIRS,
        "all_pairs_bellman_ford_path_length": ALL_PAIRS,
        "average_shortest_path_length": ALL_PAIRS,
        "floyd_warshall_numpy": ALL_PAIRS,
        "single_source_shortest_path_length": QUICK,
        "single_source_dijkstra_path_length": QUICK,
    },
    "centrality": {
        "betweenness_centrality": ALL_PAIRS,
        "edge_betweenness_centrality": ALL_PAIRS,
        "closeness_centrality": ALL_PAIRS,
        "harmonic_centrality": ALL_PAIRS,
        "eccentricity": ALL_PAIRS,
        "pagerank": ONE_PASS,
    },
    "components": {
        "connected_components": QUICK,
        "number_connected_components": QUICK,
        "is_connected": QUICK,
        "weakly_connected_components": QUICK,
        "number_weakly_connected_components": QUICK,
        "is_weakly_connected": QUICK,
        "strongly_connected_components": ONE_PASS,
        "number_strongly_connected_components": ONE_PASS,
        "is_strongly_connected": ONE_PASS,
    },
    "clustering": {
        "triangles": ONE_PASS,
        "clustering": ONE_PASS,
        "average_clustering": ONE_PASS,
        "transitivity": ONE_PASS,
        "core_number": ONE_PASS,
        "leiden_communities": ONE_PASS,
        "louvain_communities": ONE_PASS,
    },
}


def info() -> dict[str, Any]:
    return {
        "backend_name": "mapfold",
        "project": "Mapfold",
        "package": "mapfold",
        "short_summary": "Compiled kernels on all cores.",
        "functions": {name: {} for functions in FUNCTIONS.values() for name in functions},
    }
