import filecmp
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from graphs.twins import PUBLIC, as_sparse, naive, public_graph, random_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support import RANKS, data, mapfold, rows

import mapfold as mf
from mapfold.graphs.paths.bit_search import BitSearch
from mapfold.graphs.paths.prepared import Prepared
from mapfold.graphs.paths.request import Request
from mapfold.runtime.comm import shared_memory

SEEDS = st.integers(0, 2**32)


def chain(nodes, length=1.0):
    return scipy.sparse.eye_array(nodes, k=1) * length


@settings(max_examples=80)
@given(
    st.sampled_from(["auto", "bfs", "dijkstra", "sweeps", "floyd-warshall"]),
    st.sampled_from([1, 5, 70, 200]),
    st.sampled_from([0.7, 2, 12]),
    st.sampled_from(["real", "hops", "small", "negative"]),
    st.tuples(*[st.sampled_from([None, 1, 3, 90])] * 2),
    st.sampled_from([None, 0, 0.75, 6]),
    st.sampled_from(["float64", "float32"]),
    SEEDS,
)
def test_a_selection_is_part_of_the_whole(run, method, nodes, degree, weights, counts, cutoff, dtype, seed):
    lengths = random_graph(nodes, degree, "hops" if method == "bfs" else weights, seed)
    listed = [count and np.random.default_rng([seed, n]).integers(0, nodes, count) for n, count in enumerate(counts)]
    sources, targets = (np.arange(nodes) if end is None else end for end in listed)
    expected = naive(lengths)[np.ix_(sources, targets)]
    expected[expected > (np.inf if cutoff is None else cutoff)] = np.inf
    graph = as_sparse(lengths)

    def main():
        result = mf.distances(graph, method=method, sources=listed[0], targets=listed[1], cutoff=cutoff, dtype=dtype)
        result.write("d.npy")
        return result.to_numpy(), rows(result), result.nodes, result.columns

    matrix, table, *names = run(main)
    np.testing.assert_allclose(matrix, expected, rtol=1e-12 if dtype == "float64" else 1e-5)
    np.testing.assert_array_equal(np.load("d.npy"), matrix, strict=True)
    assert (matrix.dtype, names) == (dtype, [sources.tolist(), targets.tolist()])
    cells = zip(*np.nonzero((expected < np.inf) & (sources[:, None] != targets)), strict=True)
    assert table == [(sources[row], targets[column], matrix[row, column]) for row, column in cells]


@pytest.mark.parametrize("method", ["floyd-warshall", "squaring", "dijkstra"])
def test_changing_the_array_of_a_result_does_not_change_the_result(run, method):
    def main():
        result = mf.distances(chain(3, 0.5), method=method)
        result.to_numpy()[:] = 7
        result.write("d.npy")

    run(main)
    assert np.load("d.npy")[0].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_graphs_agree_with_scipy(name):
    graph, matrix = public_graph(name)
    everything = len(graph) <= 3500
    sources = np.arange(len(graph)) if everything else np.sort(np.random.default_rng(0).permutation(len(graph))[:256])
    expected = csgraph.dijkstra(matrix, indices=sources)
    for method in ("auto", "dijkstra", "sweeps"):
        found = mf.distances(graph, method=method, sources=graph._as_graph().names.take(sources).to_pylist()).to_numpy()
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_public_negative_cycles_are_refused():
    with pytest.raises(mf.InputError, match="negative length"):
        mf.distances(data("graphs/soc-sign-bitcoinotc.csv.gz"), weight_column=3)


def test_published_hops():
    folder = data("graphs/graphalytics")
    found = mf.distances(folder / "bfs/undir-input", format="adjacency", method="bfs", sources=[1]).to_numpy()[0]
    published = np.loadtxt(folder / "bfs/undir-output")[:, 1]
    np.testing.assert_array_equal(found, np.where(published > 1e18, np.inf, published))


@pytest.mark.parametrize(
    ("method", "weights"), [("bfs", "hops"), ("dijkstra", "real"), ("sweeps", "real"), ("auto", "few")]
)
def test_the_same_bytes_on_any_ranks(method, weights):
    graph = as_sparse(random_graph(600, 5, weights, 0))

    def main(name):
        with mock.patch.object(shared_memory, "SHARED_FROM_BYTES", 0):
            for ending in ("npy", "parquet", "csv.gz"):
                mf.distances(graph, method=method, cutoff=None if ending == "npy" else 1).write(f"{name}.{ending}")

    Path("scratch").mkdir()
    for size, threads in ((1, 1), (1, 2), (2, 1), (3, 2), (7, 1)):
        RANKS[size](main, f"{size}{threads}", threads=threads, scratch="scratch", memory=f"{20 * size}M")
        for ending in ("npy", "parquet", "csv.gz"):
            assert filecmp.cmp(f"11.{ending}", f"{size}{threads}.{ending}", shallow=False)
    assert not any(Path("scratch").iterdir())


@pytest.mark.parametrize("method", ["auto", "bfs", "dijkstra"])
def test_few_pairs_cost_little(run, method):
    graph = chain(100_000)
    run(lambda: mf.distances(graph, undirected=True, cutoff=2, method=method).write("d.parquet"), memory="1G")
    assert pq.read_metadata("d.parquet").num_rows == 399_994


def test_few_targets_cost_little(run):
    graph = chain(200_000, 0.5)
    found = run(lambda: mf.distances(graph, targets=[199_999, 7]).to_numpy())
    np.testing.assert_array_equal(found[:, 0], np.arange(200_000)[::-1] / 2)
    assert np.isfinite(found[:, 1]).sum() == 8


@pytest.mark.parametrize("method", ["dijkstra", "sweeps", "floyd-warshall"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_cutoff_includes_what_only_rounding_puts_past_it(file, method, dtype):
    path = file("edges.txt", "a b 0.1\nb c 0.2\nc d 1e-9\n")
    found = mf.distances(path, directed=True, cutoff=0.3, sources=["a"], method=method, dtype=dtype)
    assert [target for _, target, _ in rows(found)] == ["b", "c"]


def test_a_batch_that_outgrows_the_type_that_the_trial_suggests():
    graph = scipy.sparse.block_diag([chain(2)] * 480 + [chain(12, 4000.0), chain(2, 3.0)])
    found = mf.distances(graph, method="sweeps").to_numpy()
    np.testing.assert_array_equal(found, csgraph.dijkstra(graph))


def test_hops_past_16_bits():
    request = Request.of(70_000, np.arange(2), None)
    found = (
        Prepared.of(mf.read_graph(chain(70_000))._as_graph()).on_root(BitSearch).rows(request.sources, request, None)
    )
    np.testing.assert_array_equal(found, [np.arange(70_000), [np.inf, *range(69_999)]])


def test_a_tiny_length_survives_beside_large_negative_ones(file):
    path = file("edges.txt", "x a -1e9\na b 1e-9\n")
    assert ("a", "b", 1e-9) in rows(mf.distances(path, directed=True, method="dijkstra"))


def test_a_long_negative_path_against_the_order_of_the_nodes():
    found = mf.distances(chain(100_000, -1.0).T, sources=[99_999]).to_numpy()[0]
    np.testing.assert_array_equal(found, np.arange(-99_999, 1))


@given(st.sampled_from([2, 6, 40]), st.sampled_from([1, 2, 4]), SEEDS)
def test_a_negative_cycle_is_found_exactly_if_there_is_one(nodes, degree, seed):
    lengths = random_graph(nodes, degree, "small", seed) - 2
    if (best := naive(lengths)).diagonal().min() >= 0:
        np.testing.assert_array_equal(mf.distances(as_sparse(lengths), method="dijkstra").to_numpy(), best)
        return
    with pytest.raises(mf.InputError, match=r"through the node (\d+)") as refusal:
        mf.distances(as_sparse(lengths), method="dijkstra")
    node = int(str(refusal.value).split("the node ")[1].split(",")[0])
    assert best[node, node] < 0


@given(st.sampled_from(["real", "hops", "small", "negative"]), SEEDS)
def test_a_route_follows_edges_and_is_shortest(run, weights, seed):
    lengths = random_graph(30, 2, weights, seed)
    start, goal = np.random.default_rng(seed).integers(0, 30, 2).tolist()
    graph = as_sparse(lengths)
    steps = run(lambda: rows(mf.route(graph, start, goal)))
    if (shortest := naive(lengths)[start, goal]) == np.inf:
        assert steps == []
        return
    nodes, distances = map(list, zip(*steps, strict=True))
    assert (nodes[0], nodes[-1], distances[-1]) == (start, goal, pytest.approx(shortest))
    np.testing.assert_allclose(distances, np.cumsum([0, *lengths[nodes[:-1], nodes[1:]]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": [0, 500]}, "sources=: 500 is not a node"),
        ({"targets": []}, "targets= lists no node"),
        ({"sources": 3}, "takes a file or a list"),
        ({"cutoff": float("nan")}, "cutoff= must be"),
        ({"method": "bfs"}, "unweighted=True"),
    ],
)
def test_bad_requests(run, options, message):
    graph = as_sparse(random_graph(200, 3, "real", 0))
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.distances(graph, **options))


@pytest.mark.parametrize("name", ["d.npy", "d.csv", "d.parquet"])
def test_an_output_that_cannot_fit_is_refused_before_the_work(name):
    result = mf.distances(as_sparse(random_graph(500, 6, "real", 0)))
    planned = result.stats["tasks_run"]
    free = shutil.disk_usage(".")._replace(free=100_000)
    with mock.patch.object(shutil, "disk_usage", return_value=free), pytest.raises(mf.InputError) as refusal:
        result.write(name)
    assert refusal.match(r"needs .*\dM, and the disk has 97.7K free; .*sources=, targets= or cutoff=.*float32")
    assert result.stats["tasks_run"] == planned
    assert not any(Path().iterdir())


def test_the_commands(file):
    mf.generate_graph(400, 4000, weighted=True).write("g.csv")
    dry = mapfold("distances", "g.csv", "--dry-run", "-o", "d.csv", "--ranks", 2).stdout
    assert not Path("d.csv").exists()
    assert all(fact in dry for fact in ("directed, weighted", "method: ", "memory: ", "rows: ", "in d.csv"))
    path = file("small.txt", "a b 1\nb c 2\na c 4\n")
    assert mapfold("route", path, "a", "c", "--directed").stdout == "node,distance\na,0\nb,1\nc,3\n"
    mapfold("distances", path, "--directed", "--sources", file("s.txt", "node\nb\na\n"), "-o", "d.npy")
    assert np.load("d.npy").tolist() == [[np.inf, 0, 2], [0, 1, 3]]
    assert (Path("d.nodes.txt").read_text(), Path("d.columns.txt").read_text()) == ("b\na\n", "a\nb\nc\n")


def test_a_few_far_reaching_sources_do_not_fill_one_stripe():
    tails, heads = [*range(300), *[300] * 20_000], [*[300] * 300, *range(301, 20_301)]
    result = mf.distances(scipy.sparse.coo_array((np.ones(len(tails)), (tails, heads)), (200_000, 200_000)))
    assert max(band.stop - band.start for band in result._maker.bands if band.start < 280) < 20


def test_cycles_of_length_zero_in_decimals_are_not_negative():
    random = np.random.default_rng(0)
    heights, ends = random.integers(0, 1000, 100), random.integers(0, 100, (2, 600))
    tenths = scipy.sparse.coo_array(
        (heights[ends[0]] - heights[ends[1]] + random.integers(0, 2, 600), ends), (100, 100)
    )
    decimals = scipy.sparse.coo_array((tenths.data / 10, ends), (100, 100))
    np.testing.assert_allclose(mf.distances(decimals).to_numpy(), mf.distances(tenths).to_numpy() / 10, atol=1e-12)


def test_a_listed_node_is_never_taken_for_a_comment_or_a_heading(file):
    graph = mf.read_graph({"from": ["#x", "id", "a"], "to": ["a", "a", "b"]}, directed=True)
    assert mf.distances(graph, sources=file("s.txt", "# my list\n#x\na\n")).nodes == ["#x", "a"]
    assert mf.distances(graph, sources=file("s.txt", "node\nid\na\n")).nodes == ["id", "a"]
    with pytest.raises(mf.InputError, match="may be a heading or a node"):
        mf.distances(graph, sources=file("s.txt", "id\na\n"))
