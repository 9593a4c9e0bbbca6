"""NetworkX's functions with Mapfold as their backend, conversion included, beside NetworkX alone."""

from functools import partial

import numpy as np

from benchmarks.harness import DATA, one_core, race, ratio, row, seconds, table, timed

#: NetworkX takes so long over these that it runs them once.
SLOW = ("betweenness_centrality", "closeness_centrality", "all_pairs_shortest_path_length")
QUICK = ("clustering", "triangles", "core_number", "pagerank", "connected_components")


def call(function, graph, backend):
    found = function(graph, backend=backend)
    if function.__name__.startswith("all_pairs"):
        return {node: sum(lengths.values()) for node, lengths in found}
    return found if isinstance(found, dict) else {min(nodes): len(nodes) for nodes in found}


def agree(results):
    theirs, ours = results["networkx"], results["mapfold"]
    assert theirs.keys() == ours.keys()
    assert np.allclose([ours[node] for node in theirs], list(theirs.values()), rtol=1e-9, atol=1e-15)


def facebook():
    """facebook_combined.txt, on one core."""
    import networkx as nx

    if not DATA.is_dir():
        return
    graph = nx.read_edgelist(DATA / "graphs/facebook_combined.txt", nodetype=int)

    def are_as_good(results):
        theirs, ours = (nx.community.modularity(graph, own) for own in results.values())
        assert ours > 0.995 * theirs

    table("Function", "NetworkX", "Mapfold", "Ratio")
    for name in (*SLOW, *QUICK, "louvain_communities"):
        if name in (*SLOW, *QUICK):
            calls = {backend: partial(call, getattr(nx, name), graph, backend) for backend in ("networkx", "mapfold")}
        else:
            calls = {
                own: partial(nx.community.louvain_communities, graph, backend=own) for own in ("networkx", "mapfold")
            }
        if name in SLOW:
            with one_core():
                spent, theirs = timed(calls.pop("networkx"))
            times = {"networkx": spent} | race(calls, lambda ours, theirs=theirs: agree({"networkx": theirs, **ours}))
        else:
            times = race(calls, agree if name in QUICK else are_as_good)
        row(f"`{name}`", *map(seconds, times.values()), ratio(times["networkx"] / times["mapfold"]))


BENCHMARKS = (facebook,)
