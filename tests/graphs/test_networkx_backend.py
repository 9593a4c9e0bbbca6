"""NetworkX's own tests with Mapfold as the backend, and its answers on graphs that those do not have."""

import logging
import sys
import warnings
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS, execute

import mapfold as mf
from mapfold.graphs.networkx_backend.info import info

THEIR_TESTS = {
    "shortest_paths": "unweighted weighted generic dense_numpy",
    "centrality": "betweenness_centrality closeness_centrality harmonic_centrality",
    "link_analysis": "pagerank",
    "components": "connected weakly_connected strongly_connected",
    "community": "leiden louvain",
    "": "cluster core distance_measures",
}
#: NetworkX falls back silently, so this notes what was really served.
PLUGIN = """
from mapfold.graphs.networkx_backend.dispatch import Backend

def noting(self, name, real=Backend.__getattr__):
    function = real(self, name)
    return lambda *arguments, **keywords: (function(*arguments, **keywords), served.add(name))[0]

served, Backend.__getattr__ = set(), noting

def pytest_sessionfinish():
    open("served", "w").write(" ".join(served))
"""


def test_networkxs_own_tests_pass(file):
    file("noting.py", PLUGIN)
    top = Path(nx.__file__).parent
    paths = [
        top / "algorithms" / folder / "tests" / f"test_{name}.py"
        for folder, names in THEIR_TESTS.items()
        for name in names.split()
    ]
    options = ["-q", "-p", "noting", "-p", "no:cacheprovider", "-c", file("pytest.ini", ""), "--confcutdir", top]
    options += ["-k", "not test_use_bounds_on_off"]  # two minutes of searches, to test the diameter
    variables = {"NETWORKX_TEST_BACKEND": "mapfold", "NETWORKX_FALLBACK_TO_NX": "True", "PYTEST_ADDOPTS": ""}
    done = execute(sys.executable, "-m", "pytest", *options, *paths, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables)
    assert done.returncode == 0, done.stdout[-5000:]
    assert set(Path("served").read_text().split()) == info()["functions"].keys()


CALLS = [
    *((name, {}) for name in info()["functions"] if "source" not in name and "communities" not in name),
    ("single_source_shortest_path_length", {"source": 0, "cutoff": 1.5}),
    ("single_source_dijkstra_path_length", {"source": "a", "cutoff": 3}),
    ("average_shortest_path_length", {"weight": "weight"}),
    ("betweenness_centrality", {"weight": "weight", "endpoints": True}),
    ("betweenness_centrality", {"normalized": False}),
    ("edge_betweenness_centrality", {"weight": "weight", "normalized": False}),
    ("closeness_centrality", {"distance": "weight", "wf_improved": False}),
    ("harmonic_centrality", {"distance": "weight"}),
    ("eccentricity", {"weight": "weight"}),
    ("pagerank", {"personalization": {0: 2, "a": 1}, "nstart": {(1, 2): 1, 0: 3}, "max_iter": 30}),
]
NODES = st.sampled_from([0, "a", (1, 2), "0", 2.5, frozenset([3]), 7])


def outcome(name, graph, options, backend):
    try:
        found = getattr(nx, name)(graph, **options, backend=backend)
    except (nx.NetworkXException, ZeroDivisionError) as error:
        return type(error)
    if name.startswith("all_pairs"):
        return {(source, target): length for source, own in found for target, length in own.items()}
    return [sorted(map(repr, own)) for own in found] if name.endswith("_components") and "number" not in name else found


@given(
    st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    st.lists(
        st.tuples(NODES, NODES, st.sampled_from([{}, {"weight": 2}, {"weight": 0.5}, {"weight": 0}])), max_size=14
    ),
)
def test_answers_and_exceptions_are_networkxs(kind, edges):
    (graph := kind()).add_edges_from(edges)
    for name, options in CALLS:
        try:
            ours = outcome(name, graph, options, "mapfold")
        except NotImplementedError:
            continue
        theirs = outcome(name, graph, options, "networkx")
        assert ours == (theirs if isinstance(theirs, type | list) else pytest.approx(theirs, abs=1e-12)), name


def test_one_setting_serves_what_gains_and_leaves_the_rest(caplog):
    def backend_of(call):
        caplog.clear()
        with nx.config.backend_priority(algos=["mapfold"]), caplog.at_level(logging.DEBUG, "networkx"):
            call()
        return "Using backend 'mapfold'" in caplog.text and "raised" not in caplog.text

    large, small = nx.les_miserables_graph(), nx.path_graph(3)
    nx.set_edge_attributes(large, 0.1, "tenth")
    assert backend_of(lambda: nx.betweenness_centrality(large, weight="weight"))
    assert not backend_of(lambda: nx.betweenness_centrality(large, weight="tenth"))
    assert not backend_of(lambda: nx.betweenness_centrality(large, k=5))
    assert not backend_of(lambda: nx.betweenness_centrality(small))


def test_a_changed_weight_or_view_is_never_served_stale():
    graph = nx.path_graph(3)
    view = graph.subgraph([0, 1, 2])
    with warnings.catch_warnings(action="error"):
        for weight in (5, 7):
            graph[0][1]["weight"] = weight
            assert nx.single_source_dijkstra_path_length(view, 0, backend="mapfold") == {0: 0, 1: weight, 2: weight + 1}


def test_a_call_on_one_of_several_ranks_runs_there():
    def main():
        from mapfold import world

        return nx.triangles(nx.complete_graph(4), backend="mapfold")[0] if world().rank == 1 else None

    assert RANKS[3].each(main) == [None, 3, None]


@pytest.mark.parametrize("kind", [nx.MultiGraph, nx.MultiDiGraph])
def test_a_view_that_hides_edges(kind):
    view = kind([(0, 1), (1, 2), (2, 0), (2, 3)]).edge_subgraph([(0, 1, 0), (2, 3, 0)])
    assert mf.components(view).to_arrow()["component"].to_pylist() == [0, 0, 2, 2]
    assert nx.pagerank(view, backend="mapfold") == pytest.approx(nx.pagerank(view.copy()))
