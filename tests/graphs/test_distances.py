import filecmp
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from graphs.twins import as_sparse, naive, random_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support import RANKS, data, rows

import mapfold as mf

METHODS = ["floyd-warshall", "squaring", "dijkstra", "sweeps"]


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@settings(max_examples=25)
@given(
    st.sampled_from([1, 2, 3, 17, 128, 129, 300]),
    st.sampled_from([0.5, 1.5, 4, 300]),
    st.sampled_from(["real", "small", "near 16 bits", "past 32 bits", "negative"]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_distances_match_a_naive_twin(run, method, nodes, degree, weights, sparse, seed):
    lengths = random_graph(nodes, degree, weights, seed)
    graph = as_sparse(lengths) if sparse else lengths
    found = run(lambda: mf.distances(graph, method=method, no_edge=None if sparse else "inf").to_numpy())
    np.testing.assert_allclose(found, naive(lengths), rtol=1e-12 if weights == "real" else 0)


@pytest.mark.parametrize("weights", ["real", "small"])
def test_float32(method, weights):
    lengths = random_graph(200, 3, weights, 0)
    found = mf.distances(lengths, method=method, dtype=np.float32).to_numpy()
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, naive(lengths), rtol=1e-5)


@pytest.mark.parametrize("length", [32766, 32767, 32768])
def test_a_distance_at_the_edge_of_16_bits(method, length):
    steps = np.diff(np.linspace(0, length, 41).astype(int))
    assert mf.distances(scipy.sparse.diags_array(steps * 1.0, offsets=1), method=method).to_numpy()[0, -1] == length


def test_real_weights_give_the_same_bytes_on_any_grid(method):
    graph = random_graph(900, 40, "real", 0)  # several tiles and blocks
    found = [
        RANKS[size](lambda: mf.distances(graph, method=method, dtype="float32").to_numpy(root=0), threads=threads)
        for size, threads in ((1, 2), (4, 1), (7, 1))
    ]
    assert len({matrix.tobytes() for matrix in found}) == 1
    np.testing.assert_allclose(found[0][:50], csgraph.dijkstra(graph, indices=range(50)), rtol=1e-5)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a b 0\nb c 2\n"], [("a", "b", 0), ("a", "c", 2), ("b", "c", 2)]),
        (["a b 1e-9\n"], [("a", "b", 1e-9)]),
        (["a b 3\na b 5\n"], [("a", "b", 3)]),
        (["a b 5\na b 3\n"], [("a", "b", 3)]),
        (["a b 3\n", "a b 5\n"], [("a", "b", 3)]),
        (["a b 5\n", "a b 3\n"], [("a", "b", 3)]),
        (["a b -2\nb c 1\na a 4\n"], [("a", "b", -2), ("a", "c", -1), ("b", "c", 1)]),
        (["a b 0.1\nb a -0.1\nc a -5.3\n"], [("a", "b", 0.1), ("b", "a", -0.1), ("c", "a", -5.3), ("c", "b", -5.2)]),
    ],
)
def test_weights_that_other_tools_get_wrong(run, file, method, files, expected):
    paths = [file(f"{number}.txt", text) for number, text in enumerate(files)]
    found = run(lambda: rows(mf.distances(paths, method=method, directed=True)))
    assert found == [(source, target, pytest.approx(length, rel=1e-12, abs=0)) for source, target, length in expected]


def test_no_distance_is_invented_between_components(run, file, method):
    path = file("edges.txt", "a b\nb c\nd e\n")
    found = run(lambda: rows(mf.distances(path, method=method, undirected=True, nodes=["f"])))
    assert [f"{s}{t}{d:g}" for s, t, d in found] == ["ab1", "ac2", "ba1", "bc1", "ca2", "cb1", "de1", "ed1"]


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("a b 1\nb c 1\nc d -3\nd b 1\nd e 1\n", "[bcd]"),
        ("a b 1\nb b -1\n", "b"),
        ("a b 1\nb a -1.00000000000001\n", "[ab]"),
    ],
)
def test_a_negative_cycle_is_refused_with_a_node_on_it(run, file, method, text, nodes):
    path = file("edges.txt", text)
    with pytest.raises(mf.InputError, match=f"negative length through the node {nodes},"):
        run(lambda: mf.distances(path, method=method, directed=True))


def test_a_long_negative_cycle_outlasts_the_early_search(method):
    graph = np.full((60, 60), 1000.0)
    graph[np.arange(10, 59), np.arange(11, 60)], graph[59, 10], graph[:10], graph[:, :10] = -1, 48.5, 0, 0
    graph[:10, 10:] = 100
    with pytest.raises(mf.InputError, match=r"through the node [1-5]\d,"):
        mf.distances(graph, method=method, no_edge="inf")


def test_a_matrix_that_cannot_fit_is_refused_with_what_it_needs(run):
    graph = scipy.sparse.eye_array(100_000, k=1) * 0.5
    with pytest.raises(mf.InputError, match=r"needs \d+.*G of memory per rank.* \d+ ranks.*float32"):
        run(lambda: mf.distances(graph, method="floyd-warshall"), memory="4G")


def test_rome_agrees_with_scipy_in_the_same_bytes_on_any_ranks(method):
    path = data("graphs/rome99.gr")
    arcs = np.array([line.split()[1:] for line in path.read_text().splitlines() if line.startswith("a")], int)
    lengths = np.full((3353, 3353), np.inf)
    np.minimum.at(lengths, (arcs[:, 0] - 1, arcs[:, 1] - 1), arcs[:, 2])
    ways = {"sweeps": ((1, 2), (1, 1), (2, 1), (3, 1), (7, 1)), "squaring": ((3, 1),)}
    for size, threads in ways.get(method, ((1, 2), (3, 1))):
        RANKS[size](lambda name: mf.distances(path, method=method).write(name), f"{size}{threads}.npy", threads=threads)
    np.testing.assert_array_equal(np.load("31.npy"), csgraph.dijkstra(lengths))
    assert all(filecmp.cmp("31.npy", other, shallow=False) for other in Path().glob("*.npy"))


def test_published_answers(method):
    folder = data("graphs/graphalytics/example")
    graph = mf.read_graph(folder / "example-directed.e", nodes=folder / "example-directed.v", directed=True)
    published = np.loadtxt(folder / "example-directed-SSSP")[:, 1]
    np.testing.assert_allclose(mf.distances(graph, method=method).to_numpy()[0], published, rtol=1e-12)
    assert mf.distances(data("graphs/lesmis.graph"), method=method, unweighted=True).to_numpy().max() == 5
    with pytest.raises(mf.InputError, match="negative length"):
        mf.distances(data("graphs/west0067.mtx"), method=method)
