import igraph
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from graphs.twins import PUBLIC, as_sparse, naive, public_graph, random_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support import RANKS, data, mapfold, rows

import mapfold as mf

DISTANCE_MEASURES = ["closeness", "harmonic", "eccentricity", "reach"]


def columns(result):
    table = result.to_arrow()
    return {name: table[name].to_numpy() for name in table.column_names}


def close(found, expected):
    np.testing.assert_allclose(found, list(expected), rtol=1e-9, atol=1e-12)


@settings(max_examples=30)
@given(
    st.sampled_from([1, 2, 3, 30, 100]),
    st.sampled_from([0.8, 2, 10]),
    st.sampled_from(["real", "hops", "few"]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_scores_match_networkx(run, nodes, degree, weights, directed, seed):
    lengths = random_graph(nodes, degree, weights, seed)
    np.fill_diagonal(lengths, np.inf)
    graph, lengths = as_sparse(lengths), lengths if directed else np.minimum(lengths, lengths.T)
    twin = nx.from_scipy_sparse_array(as_sparse(lengths), create_using=nx.DiGraph if directed else nx.Graph)
    ways = [{}, {"measures": DISTANCE_MEASURES}, {"edges": True}]
    found, alone, edges = run(lambda: [columns(mf.centrality(graph, directed=directed, **way)) for way in ways])
    for name, normalized in (("betweenness", False), ("betweenness_normalized", True)):
        close(found[name], nx.betweenness_centrality(twin, weight="weight", normalized=normalized).values())
        expected = nx.edge_betweenness_centrality(twin, weight="weight", normalized=normalized)
        assert list(zip(edges["source"], edges["target"], strict=True)) == sorted(expected)
        close(edges[name], map(expected.get, sorted(expected)))
    distances = naive(lengths)
    for scores in (found, alone):
        close(scores["closeness"], nx.closeness_centrality(twin, distance="weight").values())
        close(scores["harmonic"], map(nx.harmonic_centrality(twin, distance="weight").get, range(nodes)))
        close(scores["eccentricity"], np.where(distances < np.inf, distances, 0).max(axis=0))
        assert scores["reach"].tolist() == (np.isfinite(distances).sum(axis=0) - 1).tolist()


@pytest.mark.parametrize("name", [name for name in PUBLIC if name != "zenios.mtx"])
def test_public_graphs_agree_with_igraph_and_scipy(name):
    """Sums over 256 seeded sources, except for the smallest graphs."""
    graph, matrix = public_graph(name)
    nodes, edges = len(graph), matrix.tocoo()
    sources = np.random.default_rng(0).choice(nodes, 256, replace=False) if nodes > 1000 else np.arange(nodes)
    found = columns(mf.centrality(graph, sample=len(sources), weights_are="length" if graph.weighted else None))
    scale = (nodes - 1) / (len(sources) - np.bincount(sources, minlength=nodes))
    twin = igraph.Graph(nodes, np.column_stack(edges.coords).tolist(), directed=True)
    through = twin.betweenness(weights=edges.data.tolist() if graph.weighted else None, sources=sources.tolist())
    close(found["betweenness"], through * scale / (1 if graph.directed else 2))
    distances = csgraph.dijkstra(matrix, indices=sources)
    close(found["harmonic"], np.divide(1, distances, where=distances > 0, out=np.zeros_like(distances)).sum(0) * scale)


def test_published_figures():
    facebook = data("graphs/facebook_combined.txt")
    with pytest.raises(mf.InputError, match="undirected=True"):
        mf.centrality(facebook)
    found = columns(mf.centrality(facebook, undirected=True))
    published = [0.4805180785560152, 0.3377974497301992, 0.23611535735892905, 0.2292953395868782, 0.14901509211665306]
    close(found["betweenness_normalized"][[107, 1684, 3437, 1912, 1085]], published)
    close([found["closeness"].max(), found["eccentricity"].max()], [0.45969945355191255, 8])
    diameters = {"ca-GrQc.txt": 17, "email-Enron.txt.gz": 13, "out.opsahl-powergrid": 46, "PGPgiantcompo.graph": 24}
    for name, diameter in diameters.items():
        assert columns(mf.centrality(data(f"graphs/{name}"), measures="eccentricity"))["eccentricity"].max() == diameter


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
@pytest.mark.parametrize("padding", [0, 400])
def test_rounding_breaks_no_tie(run, scale, padding):
    """With a long tail, sweeps find the distances."""
    tail = [(f"t{n}", f"t{n + 1}", 0.7 * scale) for n in range(padding)]
    edges = [("a", "b", 0.1 * scale), ("b", "c", 0.2 * scale), ("a", "c", 0.3 * scale), *tail]
    graph = dict(zip(("source", "target", "weight"), map(list, zip(*edges, strict=True)), strict=True))
    found = run(lambda: columns(mf.centrality(graph, directed=True, weights_are="length")))
    assert found["betweenness"][:3].tolist() == [0, 0.5, 0]


def test_edges_too_short_to_matter_close_no_cycle():
    lengths = np.where(np.arange(599) % 3 == 1, 1e-20, 1.5)
    found = columns(mf.centrality(scipy.sparse.diags_array(lengths, offsets=1), undirected=True))
    close(found["betweenness"], np.arange(600) * np.arange(600)[::-1])


def test_small_undirected_graphs(run, file):
    path, parts = file("path.txt", "a b\nb c\nc d\nb a\na a\n"), file("parts.txt", "a b\nb c\nd e\n")
    found = run(lambda: columns(mf.centrality(path, undirected=True)))
    assert list(found) == ["node", "betweenness", "betweenness_normalized", *DISTANCE_MEASURES]
    close([*found["betweenness"], *found["betweenness_normalized"]], [0, 2, 2, 0, 0, 2 / 3, 2 / 3, 0])
    found = run(lambda: columns(mf.centrality(parts, undirected=True, nodes=["f"])))
    close([*found["closeness"], *found["harmonic"]], [4 / 15, 2 / 5, 4 / 15, 1 / 5, 1 / 5, 0, 1.5, 2, 1.5, 1, 1, 0])


@pytest.mark.parametrize("weighted", [False, True])
def test_more_paths_than_a_float_can_count(weighted):
    layers, width = 560, 4  # 4^558 paths
    steps = scipy.sparse.diags_array(1.0 + weighted * (np.arange(layers - 1) % 2), offsets=1)
    graph = scipy.sparse.kron(steps, np.ones((width, width)), format="csr")
    before = np.repeat(np.arange(layers), width)
    close(columns(mf.centrality(graph))["betweenness"], width * before * before[::-1])
    edges = columns(mf.centrality(graph, edges=True))
    close(edges["betweenness"], (edges["source"] // width + 1) * (layers - edges["target"] // width))


@pytest.mark.parametrize("edges", [False, True])
def test_a_sample_s_errors_describe_its_spread(edges):
    graph = as_sparse(random_graph(150, 3, "few", 1))
    exact = columns(mf.centrality(graph, edges=edges))
    samples = [columns(mf.centrality(graph, edges=edges, sample=50, seed=seed)) for seed in range(40)]
    for name in ["betweenness"] if edges else ["betweenness", "closeness", "harmonic", "reach"]:
        misses = np.array([sample[name] - exact[name] for sample in samples])
        claimed = np.array([sample[f"{name}_error"] for sample in samples])
        assert abs(misses.mean()) < 0.03 * exact[name].mean()
        assert 0.75 < np.sqrt((claimed**2).mean() / (misses**2).mean()) < 1.33
    whole = columns(mf.centrality(graph, edges=edges, sample=150))
    assert (whole["betweenness"].tolist(), whole["betweenness_error"].max()) == (exact["betweenness"].tolist(), 0)


@pytest.mark.parametrize("weights", ["hops", "real"])
def test_the_same_bytes_on_any_ranks(weights):
    graph = as_sparse(random_graph(400, 6, weights, 0))
    ways = [{}, {"measures": "harmonic"}, {"edges": True, "sample": 100}]
    found = [
        RANKS[size](lambda: [rows(mf.centrality(graph, **way)) for way in ways], threads=threads)
        for size, threads in ((1, 1), (1, 2), (2, 1), (3, 1), (7, 1))
    ]
    assert all(other == found[0] for other in found)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a b 2\n", {}, "weights_are='length', weights_are='strength' or unweighted=True"),
        ("a b 2\nb c 0\n", {"weights_are": "length"}, "from b to c has the weight 0, but betweenness needs"),
        ("a b -2\n", {"weights_are": "strength", "measures": "harmonic"}, "at least 0"),
        ("a b\n", {"measures": "pagerank"}, "measures= must be one of"),
        ("a b\n", {"measures": "closeness", "edges": True}, "measures= with edges=True"),
        ("a b\n", {"sample": 1}, "sample="),
    ],
)
def test_refusals(run, file, text, options, message):
    path = file("edges.txt", text)
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.centrality(path, directed=True, **options))


def test_a_strength_is_one_over_a_length(file):
    path = file("edges.txt", "a b 4\nb c 4\na c 1\n")
    done = mapfold("centrality", path, "--directed", "--weights-are", "strength", "--measures", "Harmonic,betweenness")
    assert done.stdout == "node,betweenness,betweenness_normalized,harmonic\na,0,0,0\nb,1,0.5,4\nc,0,0,6\n"
