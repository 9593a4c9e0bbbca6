"""Communities: connected, as good as igraph's, and the same on any ranks."""

import random
from unittest import mock

import igraph
import networkx as nx
import numpy as np
import pytest
from graphs.twins import column, public_network, small_graphs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from support import RANKS

import mapfold as mf
from benchmarks.graphs import planted
from mapfold.graphs.communities import levels


def modularity_of(result):
    return float(result.stats["notes"][-1].split()[-1])


def in_turns(call, most_whole=0):
    """As a large graph would be treated."""
    with mock.patch.object(levels, "MOST_WHOLE_EDGES", most_whole):
        return call()


def checked(result, network, resolution=1.0):
    """The modularity, which the summary must have right."""
    parts, names = {}, column(result, "node")
    for node, label in enumerate(column(result, "community")):
        parts.setdefault(label, []).append(node)
    assert all(names[part[0]] == label for label, part in parts.items())
    peer = igraph.Graph(len(names), [edge[:2] for edge in network.edges(data="weight") if edge[2]])
    assert all(peer.subgraph(part).is_connected() for part in parts.values())
    modularity = nx.community.modularity(network, parts.values(), resolution=resolution) if peer.ecount() else 0
    assert modularity_of(result) == pytest.approx(modularity, abs=1e-6)
    return modularity


@given(small_graphs(weights=(0, 1, 0.3, 7)), st.sampled_from([0, 0.5, 1, 3]), st.sampled_from([0, 10**6]))
def test_no_two_communities_gain_by_merging(matrix, resolution, most_whole):
    network = nx.empty_graph(matrix.shape[0], nx.MultiGraph)
    network.add_weighted_edges_from(zip(*(own.tolist() for own in (*matrix.coords, matrix.data)), strict=True))
    graph = mf.read_graph(network)
    result = in_turns(lambda: mf.communities(graph, resolution=resolution, iterations=4), most_whole)
    best, labels = checked(result, network, resolution), np.array(column(result, "community"))
    for one, other in {(labels[u], labels[v]) for u, v, weight in network.edges(data="weight") if weight}:
        merged = np.where(labels == one, other, labels)
        parts = [np.flatnonzero(merged == label).tolist() for label in set(merged)]
        assert nx.community.modularity(network, parts, resolution=resolution) < best + 1e-9


@pytest.mark.parametrize("most_whole", [0, 10**6])
@pytest.mark.parametrize("name", ["ca-GrQc.txt", "PGPgiantcompo.graph", "asoiaf-all-edges.csv", "out.opsahl-powergrid"])
def test_public_graphs_reach_igraphs_modularity(name, most_whole):
    graph, network = public_network(name)
    peer = igraph.Graph.from_networkx(network := nx.Graph(network))
    random.seed(0)  # which igraph draws from
    theirs = [peer.community_leiden("modularity", "weight").membership for _ in range(3)]
    ours = checked(in_turns(lambda: mf.communities(graph), most_whole), network)
    assert ours > 0.995 * np.median([peer.modularity(own, "weight") for own in theirs])


def test_planted_groups_are_found_alike_on_any_ranks_and_after_a_stop():
    matrix, groups = planted(6000, 60_000)

    def main(stop_at=None):
        def merged(level, labels, real=levels.Level.merged):
            calls.append(None)
            if len(calls) == stop_at:
                raise RuntimeError("stopped")
            return real(level, labels)

        calls = []
        with mock.patch.object(levels.Level, "merged", merged):
            return column(in_turns(lambda: mf.communities(matrix * 0.7), 2000), "community")

    found = main()
    assert adjusted_rand_score(groups, found) > 0.98
    assert [RANKS[size](main, threads=threads) for size, threads in ((1, 1), (3, 2), (7, 1))] == [found] * 3
    with pytest.raises(RuntimeError, match="stopped"):
        RANKS[3](main, 3, checkpoint="ck", checkpoint_every=0)
    assert RANKS[2](main, checkpoint="ck") == found


def test_loops_change_nothing_between_ranks_and_threads():
    ends = np.random.default_rng(0).integers(0, 9000, (2, 20_000))
    ends[1, ::5] = ends[0, ::5]

    def main():
        return mf.communities({"from": ends[0], "to": ends[1]}).to_arrow()

    assert RANKS[1](main, threads=1) == RANKS[1](main, threads=2) == RANKS[3](main)


def test_a_graph_means_the_same_however_it_is_listed():
    network = nx.karate_club_graph()
    network.add_edge(3, 3, weight=9)
    once = list(network.edges(data="weight"))
    twice = once + [(v, u, weight) for u, v, weight in once if u != v]
    results = [mf.communities(edges) for edges in (once, once[::-1], twice)]
    assert len({(checked(result, network), *column(result, "community")) for result in results}) == 1
    repeated = [edge[:2] for edge in once + once[:20] + twice[-9:]]
    assert mf.communities(repeated).to_arrow() == mf.communities(network, unweighted=True).to_arrow()


@pytest.mark.parametrize("scale", [1e-310, 1e300])
def test_the_unit_of_the_weights_does_not_matter(scale):
    matrix = nx.to_scipy_sparse_array(nx.les_miserables_graph())
    assert modularity_of(mf.communities(matrix * scale)) == pytest.approx(0.5667, abs=2e-3)


def test_a_negative_strength_is_refused(run):
    with pytest.raises(mf.InputError, match="from b to c has a negative weight"):
        run(lambda: mf.communities([("a", "b", 1), ("b", "c", -2)]))
