from pathlib import Path
from unittest import mock

import igraph
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support import RANKS, data, mapfold, rows

import mapfold as mf
from mapfold.data.matrix import Entries

EDGES = st.lists(
    st.tuples(st.integers(0, 9), st.integers(0, 9), st.sampled_from([0, 1, 1, 0.25, 1e6])), min_size=1, max_size=30
)
CAL = {"undirected": True, "source_column": 2, "target_column": 3, "weight_column": 4}
GRAPHS = {
    "facebook_combined.txt": {"undirected": True},
    "cal.cedge": CAL,
    "soc-sign-bitcoinotc.csv.gz": {"unweighted": True},
    **dict.fromkeys(
        ["wiki-Vote.txt", "ca-GrQc.txt", "email-Enron.txt.gz", "rome99.gr", "Lederberg.mtx", "zenios.mtx"], None
    ),
    **dict.fromkeys(["chesapeake.mtx", "out.opsahl-powergrid", "foodweb-baydry.konect", "asoiaf-all-edges.csv"], None),
    **dict.fromkeys(["PGPgiantcompo.graph", "lesmis.graph"], None),
}


def values(result):
    return np.array(result.to_arrow().column(1))


@given(EDGES, st.booleans(), st.booleans(), st.sampled_from([0, 0.5, 0.85]), st.sampled_from([None, {3: 1, 7: 3}]))
def test_ranks_match_a_linear_solve(run, edges, weighted, directed, damping, seeds):
    table = dict(zip(("from", "to", "weight"), map(list, zip(*edges, strict=True)), strict=True))
    links = np.zeros((10, 10))
    for source, target, weight in edges + [(t, s, w) for s, t, w in edges if s != t and not directed]:
        links[source, target] = links[source, target] + weight if weighted else 1
    teleport = np.array([seeds.get(node, 0) / 4 if seeds else 0.1 for node in range(10)])
    steps = np.array([row / row.sum() if row.any() else teleport for row in links])
    expected = np.linalg.solve(np.eye(10) - damping * steps.T, (1 - damping) * teleport)
    options = {"nodes": range(10), "unweighted": not weighted, "directed": directed, "personalize": seeds}
    tolerance = 1e-13 if run.size == 1 else 1e-4  # rounds on shared cores are slow
    found = run(lambda: values(mf.pagerank(table, damping=damping, tolerance=tolerance, **options)))
    np.testing.assert_allclose(found, expected, atol=10 * tolerance)
    assert found.sum() == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize("seeds", ["a\n", "node\na\n", "a 2\nb 0\n", "Weight;Node\n0,5;a\n", '"","x"\n"1","a"\n'])
def test_dead_ends_follow_the_seeds(run, file, seeds):
    path, personal = file("edges.txt", "a b\n"), file("seeds.txt", seeds)
    found = run(lambda: [values(mf.pagerank(path, directed=True, personalize=p)) for p in (None, personal)])
    np.testing.assert_allclose(found, [[20 / 57, 37 / 57], [20 / 37, 17 / 37]], atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"personalize": ["z"]}, "'z' is not a node"),
        ({"personalize": {"a": -1}}, "negative weight"),
        ({"personalize": {"a": 0}}, "no node any weight"),
        ({"personalize": ["a", "a"]}, "a node twice"),
        ({"damping": 1.5}, "from 0 to 1"),
        ({"tolerance": 1e-3, "iterations": 5}, "give one"),
        (
            {"damping": 0.99, "tolerance": 1e-300, "personalize": ["a"], "weight_column": "bad"},
            "from b to a has a negative",
        ),
    ],
)
def test_wrong_input(run, options, message):
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.pagerank({"from": ["a", "b"], "to": ["b", "a"], "weight": [1, 1], "bad": [1, -1]}, **options))


def test_failing_to_converge_is_an_error():
    with mock.patch("mapfold.graphs.pagerank._MOST_ROUNDS", 50), pytest.raises(mf.InputError, match="did not settle"):
        mf.pagerank({"from": [1, 2], "to": [2, 1]}, damping=1, personalize=[1])


@pytest.mark.parametrize("name", GRAPHS)
def test_public_graphs_agree_with_igraph_and_scipy(name):
    graph = mf.read_graph(data(f"graphs/{name}"), **GRAPHS[name] or {})
    arcs = Entries.join(graph._as_graph().arcs.survey(lambda part: part))
    peer = igraph.Graph(len(graph), np.column_stack([arcs.rows, arcs.columns]), directed=True)
    assert np.abs(values(mf.pagerank(graph)) - peer.pagerank(weights=arcs.values.tolist())).sum() < 1e-9
    pattern = scipy.sparse.coo_array((np.ones(len(arcs)), (arcs.rows, arcs.columns)), (len(graph),) * 2)
    labels = csgraph.connected_components(pattern, connection="weak")[1]
    firsts = np.unique(labels, return_index=True)[1]
    assert values(mf.components(graph)).tolist() == np.array(graph.nodes)[firsts[labels]].tolist()


@pytest.mark.parametrize(
    ("source", "answers", "iterations"),
    [
        ("example/example-directed-input", "example/example-directed-PR", 2),
        ("pr/undir-input", "pr/undir-output", 26),
        ("example/example-directed-input", "example/example-directed-WCC", None),
        ("wcc/undir-input", "wcc/undir-output", None),
    ],
)
def test_the_published_answers_of_graphalytics(source, answers, iterations):
    job = ["pagerank", "--iterations", iterations] if iterations else ["components"]
    mapfold(*job, data(f"graphs/graphalytics/{source}"), "--format", "adjacency", "--ranks", 3, "-o", "out.csv")
    published = np.loadtxt(data(f"graphs/graphalytics/{answers}"))
    np.testing.assert_allclose(np.loadtxt("out.csv", delimiter=",", skiprows=1), published, rtol=1e-5)


@pytest.mark.parametrize("name", ["wiki-Vote.txt", "rome99.gr"])
def test_the_same_bytes_on_any_ranks_threads_and_placement(name):
    path = data(f"graphs/{name}")
    for size, threads, placement in ((1, 1, "auto"), (1, 2, "hash"), (2, 1, "auto"), (3, 2, "auto"), (7, 1, "auto")):
        RANKS[size](
            lambda o, p: mf.pagerank(path, iterations=12, placement=p).write(o),
            f"{size}{threads}.csv",
            placement,
            threads=threads,
        )
    assert len({output.read_bytes() for output in Path().iterdir()}) == 1


@pytest.mark.parametrize("small", [True, False], ids=["placed at once", "placed once it proves slow"])
def test_placement_finds_the_locality_of_shuffled_roads(small):
    edges = np.loadtxt(data("graphs/cal.cedge"), usecols=(1, 2), dtype=int)
    shuffled = dict(zip(("from", "to"), np.random.default_rng(0).permutation(21048)[edges].T, strict=True))

    def main(placement):
        with mock.patch("mapfold.graphs.pagerank._SMALL_GRAPH", 10**6 * small):
            runs = [mf.pagerank(shuffled, undirected=True, iterations=n, placement=placement) for n in (10, 14)]
        return runs[1].stats["bytes_sent"] - runs[0].stats["bytes_sent"], values(runs[1])

    (placed, ranks), (hashed, same) = (RANKS[7](main, placement) for placement in ("auto", "hash"))
    assert placed < hashed / 4
    assert ranks.tobytes() == same.tobytes()


@pytest.mark.parametrize(
    "order", [np.arange(50_000), np.random.default_rng(0).permutation(50_000)], ids=["in order", "shuffled"]
)
def test_a_long_path_takes_few_rounds(run, order):
    def main():
        result = mf.components({"from": order[1:], "to": order[:-1]})
        return set(values(result)), next(line for line in result.stats["notes"] if line.startswith("settled"))

    labels, line = run(main, split_bytes=100_000)
    assert labels == {0}
    assert int(line.split()[2]) <= 16


def test_components_are_named_by_their_first_node_and_ask_nothing(run, file):
    path = file("edges.txt", "c b 1 5\nb d 0 6\nz y 2 7\n")
    found = run(lambda: rows(mf.components(path, nodes=["a"])))
    assert found == [("a", "a"), ("b", "b"), ("c", "b"), ("d", "b"), ("y", "y"), ("z", "y")]


@pytest.mark.parametrize("options", [{}, {"iterations": 300}, {"personalize": [0, 5]}, {"unweighted": True}])
def test_rounds_in_one_kernel_give_the_bytes_of_single_rounds(options):
    graph = mf.read_graph(mf.generate_graph(64, 900, weighted=True))
    assert mf.pagerank(graph, **options).to_arrow() == mf.pagerank(graph, checkpoint="ck", **options).to_arrow()
