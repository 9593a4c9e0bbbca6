"""Tables, trips, routes, nearest sources and betweenness on street networks, against SciPy and igraph."""

from itertools import pairwise
from unittest import mock

import igraph
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from graphs.twins import as_sparse, column, naive, public_graph, random_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support import RANKS, mapfold, rows

import mapfold as mf
from benchmarks.streets import streets
from mapfold.graphs import centrality, trips
from mapfold.graphs.paths import choice, hierarchy, prepared
from mapfold.runtime.memory import store

SEEDS = st.integers(0, 2**32)
KINDS = st.sampled_from(["real", "whole", "equal", "zeros", "wild"])


def network(nodes, kind, seed):
    """With one-way streets, and with parts that cannot be reached."""
    random, edges = np.random.default_rng(seed), streets(nodes, bool(seed % 2)).tocoo()
    lengths = {
        "real": edges.data,
        "whole": np.round(edges.data * (30 if seed % 3 else 0.03)),
        "equal": np.full(edges.nnz, 0.1),
        "zeros": edges.data * (random.random(edges.nnz) < 0.6),
        "wild": 10 ** random.uniform(-9, 9, edges.nnz),
    }[kind]
    kept, names = random.random(edges.nnz) < 0.9, random.permutation(edges.shape[0])
    return scipy.sparse.csr_array((lengths[kept], (names[edges.row[kept]], names[edges.col[kept]])), edges.shape)


def with_rounds(count, call):
    """As if exactly so many rounds of contraction paid."""

    def deepened(self, cost, *arguments, real=hierarchy.Hierarchy.deepened, **keywords):
        costs = iter([np.inf] * count)
        return real(self, lambda *_: next(costs, 0), *arguments, **keywords)

    with mock.patch.object(hierarchy.Hierarchy, "deepened", deepened), mock.patch.object(hierarchy, "_CACHED_NODES", 9):
        return call()


@given(KINDS, st.sampled_from([0, 1, 4, 99]), st.sampled_from([1, 20, 150]), st.sampled_from([1, 20, 900]), SEEDS)
def test_a_table_from_a_hierarchy_of_any_depth(kind, rounds, height, width, seed):
    matrix, random = network(900, kind, seed), np.random.default_rng(seed)
    graph, ends = mf.read_graph(matrix), [random.integers(0, 900, count) for count in (height, width)]
    for sources, targets in (ends, ends[::-1]):  # the second call deepens the first one's, and may turn it
        found = with_rounds(
            rounds, lambda s=sources, t=targets: mf.distances(graph, sources=s, targets=t, method="sweeps")
        )
        np.testing.assert_allclose(found.to_numpy(), csgraph.dijkstra(matrix, indices=sources)[:, targets], rtol=1e-12)


@given(KINDS, SEEDS)
def test_a_wavefront_gives_dijkstras_last_digits(kind, seed):
    matrix = network(2500, "real" if kind == "equal" else kind, seed)
    assert np.array_equal(mf.distances(matrix, sources=[3, 9]).to_numpy(), csgraph.dijkstra(matrix, indices=[3, 9]))


def assert_are_paths(result, matrix, pairs, expected):
    table, lengths = result.to_pandas(), matrix.todok()
    assert table["pair"].unique().tolist() == np.flatnonzero(expected < np.inf).tolist()
    for pair, path in table.groupby("pair"):
        nodes = path["node"].tolist()
        assert (nodes[0], nodes[-1], len(set(nodes))) == (*pairs[pair], len(nodes))
        steps = [dict(lengths.items())[ends] for ends in pairwise(nodes)] if pair < 2 else None
        assert steps is None or path["distance"].tolist() == pytest.approx(np.cumsum([0, *steps]), rel=1e-14, abs=0)
        assert path["distance"].iloc[-1] == pytest.approx(expected[pair], rel=1e-12, abs=0)


@settings(max_examples=40)
@given(KINDS, st.sampled_from([None, 1, 5, 99]), st.sampled_from([3, 400]), st.sampled_from([None, 700]), SEEDS)
def test_trips_and_their_routes(kind, rounds, places, cutoff, seed):
    matrix, random = network(400, kind, seed), np.random.default_rng(seed)
    pairs = random.choice(random.integers(0, 400, places), (30, 2))
    expected = csgraph.dijkstra(matrix, indices=pairs[:, 0])[np.arange(30), pairs[:, 1]]
    eager = {} if rounds is None else {"_SEARCHES_FOR_HIERARCHY": 0, "_CLIMBED_NODE": -1, "_TABLE_TRIP": 0}
    with mock.patch.multiple(trips, _TRIPS_IN_A_TASK=7, **eager):
        paths = with_rounds(rounds or 0, lambda: mf.route(matrix, pairs=pairs))
        table = with_rounds(rounds or 0, lambda: mf.distances(matrix, pairs=pairs, cutoff=cutoff)).to_pandas()
    assert (paths.stats["method"] == "hierarchy") == (rounds is not None)
    assert_are_paths(paths, matrix, pairs, expected)
    assert np.array_equal(table[["source", "target"]], pairs)
    np.testing.assert_allclose(table["distance"], np.where(expected <= (cutoff or np.inf), expected, np.inf), 1e-12)


def nearest(distances, sources, targets, count):
    sources = list(dict.fromkeys(sources))
    ranked = (sorted(sources, key=lambda source, to=target: distances[source, to])[:count] for target in targets)
    found = ((source, target) for target, own in zip(targets, ranked, strict=True) for source in own)
    return [
        (source, target, distances[source, target]) for source, target in found if distances[source, target] < np.inf
    ]


@given(
    st.sampled_from(["small", "hops", "negative"]),
    st.sampled_from([1, 2, 5, 99]),
    st.sampled_from(["auto", "sweeps"]),
    st.sampled_from([None, 3]),
    SEEDS,
)
def test_the_nearest_sources_with_ties_to_the_earlier(run, weights, count, method, cutoff, seed):
    lengths, random = (
        np.floor(random_graph(60, 2, weights, seed)) + (weights == "negative"),
        np.random.default_rng(seed),
    )
    sources, targets = random.integers(0, 60, 12).tolist(), random.integers(0, 60, 70).tolist()
    graph, best = as_sparse(lengths), naive(lengths)
    best[best > (np.inf if cutoff is None else cutoff)] = np.inf
    options = {"sources": sources, "targets": targets, "nearest": count, "method": method, "cutoff": cutoff}
    assert run(lambda: rows(mf.distances(graph, **options))) == nearest(best, sources, targets, count)
    pairs = list(zip(sources, targets, strict=False))
    found = column(mf.distances(graph, pairs=pairs, method=method, cutoff=cutoff), "distance")
    assert found == [best[pair] for pair in pairs]


@pytest.mark.parametrize("kind", ["real", "zeros", "wild"])
def test_the_nearest_agrees_with_scipy(kind):
    matrix, sources = network(10_000, kind, 0), np.arange(0, 10_000, 301)
    expected = csgraph.dijkstra(matrix, indices=sources, min_only=True)
    assert column(mf.distances(matrix, sources=sources, nearest=1), "distance") == expected[expected < np.inf].tolist()


def test_the_same_bytes_on_any_ranks_and_after_a_resume():
    matrix, pairs = network(14_400, "real", 0), np.random.default_rng(0).integers(0, 14_400, (700, 2))

    def main():
        graph = mf.read_graph(matrix)
        results = [
            mf.route(graph, pairs=pairs),
            mf.distances(graph, pairs=pairs),
            mf.distances(graph, sources=pairs[:99, 0], targets=pairs[:99, 1]),
            mf.distances(graph, sources=pairs[:, 0], nearest=3),
        ]
        return [(own.stats["method"], own.to_arrow()) for own in results], results[0].stats["tasks_restored"]

    expected, _ = RANKS[1](main, threads=1)
    assert [method for method, _ in expected] == ["hierarchy", "sweeps", "sweeps", "dijkstra"]
    assert RANKS[3](main, threads=2, checkpoint="ck", checkpoint_every=0) == (expected, 0)
    assert RANKS[2](main, checkpoint="ck") == (expected, 3)


@pytest.mark.parametrize("room", [0.4, 0])
def test_a_graph_keeps_its_preparation_in_memory_or_else_spills_it(room):
    matrix, ends = network(40_000, "real", 1), range(0, 40_000, 200)
    graph = mf.read_graph(matrix)
    with (
        mock.patch.object(prepared, "arranged", wraps=prepared.arranged) as arranging,
        mock.patch.object(store, "_RESIDENT_SHARE", room),
    ):
        first = mf.distances(graph, sources=ends, targets=ends)
        with mock.patch.object(hierarchy, "contracted", side_effect=AssertionError):
            again = mf.distances(graph, sources=ends[:3], targets=ends)
        paths = [rows(mf.route(graph, *pair)) for pair in ((ends[1], ends[2]), (ends[2], ends[1]))]
    assert (arranging.call_count, again.stats["method"], first.stats["bytes_spilled"] > 0) == (
        1,
        "sweeps",
        not room,
    )
    np.testing.assert_allclose(again.to_numpy(), table := first.to_numpy()[:3], 1e-12)
    assert [path[-1][1] for path in paths] == pytest.approx([table[1, 2], table[2, 1]])
    hops = mf.distances(graph, sources=[ends[1]], unweighted=True).to_numpy()
    assert np.array_equal(hops, csgraph.dijkstra(matrix, indices=[ends[1]], unweighted=True))


def test_few_sources_pay_for_no_trial():
    with mock.patch.object(choice.Trial, "_first", side_effect=AssertionError):
        assert mf.distances(streets(10_000), sources=range(8)).stats["method"] == "dijkstra"


ROADS = "from,to,length\nGhent,Lille,74\nLille,Le Mans,400\nBern,Zug,120\n"


@pytest.mark.parametrize(
    "pairs",
    [
        "Ghent,Le Mans\nZug,Ghent\n",
        "Trips\n\nId;Destination;Origin\r\n1;Le Mans;Ghent\r\n2;Ghent;Zug\r\n",
        "end,start\nLe Mans,Ghent\nGhent,Zug\n",
        "dropoff,pickup\nLe Mans,Ghent\nGhent,Zug\n",
        [("Ghent", "Le Mans"), ("Zug", "Ghent")],
        pd.DataFrame({"km": [1, 2], "to_city": ["Le Mans", "Ghent"], "from_city": ["Ghent", "Zug"]}),
    ],
    ids=range(6),
)
def test_pairs_as_users_give_them(run, file, pairs):
    path, pairs = file("roads.csv", ROADS), file("trips.csv", pairs) if isinstance(pairs, str) else pairs
    found = run(lambda: rows(mf.distances(path, undirected=True, pairs=pairs)))
    assert found == [("Ghent", "Le Mans", 474), ("Zug", "Ghent", np.inf)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": "source,target\nGhent,Lille\nBern,Rome\n"}, "trips.csv, line 3: 'Rome' is not a node"),
        ({"pairs": "a,b,c\n1,2,3\n"}, "head them 'source' and 'target'"),
        ({"pairs": [("Ghent", "Lille", 1)]}, "a list of"),
        ({"pairs": [], "sources": ["Zug"]}, "contradict"),
        ({"nearest": 1}, "needs sources="),
        ({"nearest": 1, "sources": ["Zug"], "method": "squaring"}, "whole matrix"),
    ],
)
def test_bad_requests(run, file, options, message):
    path = file("roads.csv", ROADS)
    if isinstance(options.get("pairs"), str):
        options = {"pairs": file("trips.csv", options["pairs"])}
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.distances(path, undirected=True, **options))


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("pairs", "destination,depot\n1,3\n", "another order"),
        ("pairs", "trip,origin\n2,1\n", "another order"),
        ("pairs", "0,1\n1,3\n2,4\n", "header that pandas writes"),
        ("sources", "id,node_id\n1,3\n2,4\n", "both 'id' and 'node_id'"),
        ("sources", "id,nearest_junction\n1,3\n2,4\n", "both 'id' and 'nearest_junction'"),
    ],
)
def test_columns_that_may_be_read_two_ways_ask(file, option, text, message):
    with pytest.raises(mf.InputError, match=message):
        mf.distances(streets(25), **{option: file("list.csv", text)})


def test_a_column_that_holds_no_nodes_is_no_rival(file):
    assert mf.distances(streets(25), sources=file("list.csv", "id,beds\n1,300\n2,4\n")).nodes == [1, 2]


def test_a_graph_does_not_follow_changes_to_its_matrix():
    graph = mf.read_graph(matrix := streets(400))
    expected = csgraph.dijkstra(matrix, indices=[7])
    matrix.data *= 2
    assert np.array_equal(mf.distances(graph, sources=[7]).to_numpy(), expected)


def test_progress_from_a_deeper_hierarchy_is_not_mixed_in():
    graph, many = mf.read_graph(matrix := streets(10_000)), range(0, 10_000, 10)
    options = {"sources": many[::10], "targets": many[::10], "method": "sweeps"}
    mf.distances(graph, sources=many, targets=many)
    mf.distances(graph, **options, checkpoint="ck", checkpoint_every=0).to_numpy()
    with pytest.raises(mf.InputError, match="the depth of the hierarchy was"):
        mf.distances(matrix, **options, checkpoint="ck").to_numpy()


def test_equal_lengths_are_multiplied():
    graph = mf.read_graph(scipy.sparse.diags_array([0.1] * 100, offsets=1).tocsr())
    ends = mf.route(graph, 0, 100), mf.distances(graph, sources=[0], nearest=1), mf.route(graph, pairs=[(0, 100)])
    assert [column(own, "distance")[-1] for own in ends] == [10, 10, 10]


def test_no_pairs_give_no_rows(file):
    graph = mf.read_graph(file("roads.csv", ROADS), directed=True)
    assert rows(mf.distances(graph, pairs=[])) == rows(mf.route(graph, pairs=[])) == []
    with pytest.raises(mf.InputError, match="or else pairs="):
        mf.route(graph, "Zug")


def test_the_command_routes_pairs(file):
    done = mapfold("route", file("roads.csv", ROADS), "--directed", "--pairs", file("p.csv", "Zug,Bern\nBern,Zug\n"))
    assert (done.stdout, "for 1 pair" in done.stderr) == ("pair,node,distance\n1,Bern,0\n1,Zug,120\n", True)


def reduced(matrix, **options):
    with mock.patch.multiple(centrality, REDUCED_FROM=0, REDUCED_SHARE=np.inf):
        result = mf.centrality(matrix, **options)
    assert result.stats["method"] == "brandes on junctions"
    return result


def assert_agrees_with_igraph(matrix):
    edges = matrix.tocoo()
    peer = igraph.Graph(matrix.shape[0], np.column_stack(edges.coords), directed=True)
    nodes, arcs = reduced(matrix), reduced(matrix, edges=True)
    np.testing.assert_allclose(column(nodes, "betweenness"), peer.betweenness(weights=edges.data), 1e-9)
    np.testing.assert_allclose(column(arcs, "betweenness"), peer.edge_betweenness(weights=edges.data), 1e-9)
    harmonic = peer.harmonic_centrality(mode="in", weights=edges.data, normalized=False)
    np.testing.assert_allclose(column(nodes, "harmonic"), harmonic, 1e-9)


@settings(max_examples=150)
@given(st.integers(1, 7), st.integers(1, 9), st.sampled_from([0, 0.15, 0.6]), st.sampled_from([1, 3, 1000]), SEEDS)
def test_betweenness_over_trees_cut_nodes_and_chains(junctions, chains, one_way, most, seed):
    random, lengths, size = np.random.default_rng(seed), {}, junctions
    for _ in range(chains):
        (start, end), inner = random.integers(0, size, 2), random.integers(0, 5)
        nodes = [start, *range(size, size := size + inner), *[end] * (random.random() < 0.8)]
        is_one_way, is_even = random.random(2) < (one_way, 0.8)
        for one, other in pairwise(nodes):
            lengths[one, other] = random.integers(1, most + 1) / 10
            if not is_one_way:
                lengths[other, one] = lengths[one, other] if is_even else random.integers(1, most + 1) / 10
    lengths = {ends: length for ends, length in sorted(lengths.items()) if ends[0] != ends[1]} or {(0, size): 1}
    assert_agrees_with_igraph(
        scipy.sparse.csr_array((list(lengths.values()), np.array(list(lengths)).T), (size + 1,) * 2)
    )


def test_the_betweenness_of_a_part_of_california_on_any_ranks():
    matrix = public_graph("cal.cedge")[1][:2000, :2000]
    assert_agrees_with_igraph(matrix)
    assert RANKS[3](lambda: mf.centrality(matrix).to_arrow(), threads=2) == mf.centrality(matrix).to_arrow()


@pytest.mark.parametrize(("unit", "expected"), [(1, 2), (0.5, 1.5)])
def test_behind_a_very_long_edge_only_fractions_are_tied(unit, expected):
    matrix = scipy.sparse.csr_array((np.array([1e12, 1, 1, 50]) * unit, ([0, 1, 2, 1], [1, 2, 3, 3])), (4, 4))
    with mock.patch.multiple(centrality, REDUCED_FROM=0, REDUCED_SHARE=np.inf):
        result = mf.centrality(matrix, measures="betweenness")
    assert (column(result, "betweenness")[2], result.stats["method"]) == (expected, "brandes")


def test_a_ring_with_too_many_paths_gives_way():
    tops = 3 * np.arange(1100)
    ends = (
        np.concatenate([tops, tops, tops + 1, tops + 2]),
        np.concatenate([tops + 1, tops + 2, tops + 3, tops + 3]) % 3300,
    )
    matrix = scipy.sparse.csr_array((np.tile([0.5, 0.5, 1, 1], 1100).reshape(-1, 4).T.ravel(), ends))
    with mock.patch.object(centrality, "REDUCED_FROM", np.inf):
        expected = column(mf.centrality(matrix, measures="betweenness"), "betweenness")
    assert column(reduced(matrix, measures="betweenness"), "betweenness") == expected
