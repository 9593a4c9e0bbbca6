"""Degrees, triangles, cores, strong components and the largest component, against NetworkX and igraph."""

import igraph
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from graphs.twins import PUBLIC, column, firsts, public_network, small_graphs
from hypothesis import given
from support import RANKS, data, mapfold, rows

import mapfold as mf


def simple(network):
    network = network.copy()
    network.remove_edges_from(list(nx.selfloop_edges(network)))
    return network


@given(small_graphs())
def test_small_graphs_agree_with_networkx(matrix):
    directed = simple(nx.DiGraph(matrix))
    network = nx.Graph(directed)
    measures = network.degree, nx.triangles(network), nx.clustering(network), nx.core_number(network)
    expected = [
        (node, *(own[node] for own in (*measures, directed.in_degree, directed.out_degree))) for node in network
    ]
    strong = firsts(list(nx.strongly_connected_components(directed)), len(network))
    for ranks in (RANKS[1], RANKS[3]):
        found = ranks(lambda: (rows(mf.structure(matrix)), column(mf.components(matrix, strong=True), "component")))
        assert found == (expected, strong)


@pytest.mark.parametrize(
    "name", ["wiki-Vote.txt", "ca-GrQc.txt", "cal.cedge", "Lederberg.mtx", "foodweb-baydry.konect"]
)
def test_public_graphs_agree_with_igraph(name):
    graph, network = public_network(name)
    directed = igraph.Graph(len(graph), list(network.edges), directed=True).simplify()
    peer, path, options = directed.as_undirected(), data(f"graphs/{name}"), PUBLIC[name]

    def main():
        return mf.structure(path, **options).to_arrow(), column(
            mf.components(path, strong=True, **options), "component"
        )

    table, strong = RANKS[3](main, threads=2)
    assert (table, strong) == main()
    assert (table["degree"].to_pylist(), table["core"].to_pylist()) == (peer.degree(), peer.coreness())
    assert table["clustering"].to_pylist() == pytest.approx(peer.transitivity_local_undirected(mode="zero"))
    assert ("in_degree" in table.column_names) == graph.directed
    nodes = graph.nodes
    assert strong == [nodes[first] for first in firsts(list(directed.connected_components("strong")), len(nodes))]


def test_the_summary_has_the_published_totals():
    notes = mf.structure(data("graphs/facebook_combined.txt"), measures="Triangles, core").stats["notes"]
    assert "1,612,010 triangle(s); the transitivity is 0.519174, and the mean clustering 0.605547" in notes


def test_a_clique_has_more_marks_than_a_byte_counts(run):
    table = run(lambda: mf.structure(np.ones((300, 300), bool), undirected=True).to_arrow().to_pydict())
    assert (set(table["triangles"]), set(table["core"])) == ({299 * 298 // 2}, {299})


def test_nodes_that_share_their_low_bits_close_no_triangle():
    ends = np.random.default_rng(0).integers(0, 40, (2, 200)) << 13
    matrix = scipy.sparse.coo_array((np.ones(200), ends), (40 << 13,) * 2)
    counts = nx.triangles(nx.Graph(ends.T.tolist()))
    found = column(mf.structure(matrix, measures="triangles"), "triangles")
    assert {node: found[node] for node in counts} == counts


def test_a_cycle_longer_than_the_sweeps(run):
    order = np.random.default_rng(0).permutation(3000)
    edges = {"from": [*order, 3000], "to": [*np.roll(order, 1), 5]}
    assert run(lambda: column(mf.components(edges, directed=True, strong=True), "component")) == [0] * 3000 + [3000]


def test_direction_is_asked_for_only_where_it_matters(file):
    path = file("edges.txt", "a b\nb c\n")
    assert mf.structure(path, measures="core").to_arrow().column_names == ["node", "core"]
    for call in (lambda: mf.structure(path), lambda: mf.components(path, strong=True)):
        with pytest.raises(mf.InputError, match="directed=True"):
            call()
    with pytest.raises(mf.InputError, match="one of degree, triangles, clustering, core, not 'cores'"):
        mf.structure(path, measures="cores")


WHOLE = "source,target,weight\nm,n,1\nb,c,2\nd,c,3\nc,b,4\nd,d,1\nx,y,1\ny,z,1\na,a,1\n"
LARGEST = "source,target,weight\nb,c,2\nd,c,3\nc,b,4\nd,d,1\n"
JOBS = {
    "distances": mf.distances,
    "route": lambda graph, **options: mf.route(graph, "d", "b", **options),
    "centrality": lambda graph, **options: mf.centrality(graph, weights_are="length", **options),
    "pagerank": lambda graph, **options: mf.pagerank(mf.read_graph(graph, undirected=True, **options)),
    "components": lambda graph, **options: mf.components(graph, strong=True, **options),
    "structure": mf.structure,
    "communities": mf.communities,
    "spread": lambda graph, **options: mf.spread(graph, labels={"b": 1}, **options),
    "similar": lambda graph, **options: mf.similar(graph, graph=True, top=2, **options),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_job_takes_the_first_of_the_largest_components(run, file, job):
    whole, largest = file("whole.csv", WHOLE), file("largest.csv", LARGEST)
    found = run(lambda: rows(JOBS[job](whole, largest_component=True)))
    assert found == rows(JOBS[job](largest)) != []


def test_the_largest_component_has_its_published_size(run):
    path = data("graphs/wiki-Vote.txt")
    found = run(lambda: column(mf.components(path, strong=True, largest_component=True), "component"))
    assert (len(found), np.unique(found, return_counts=True)[1].max()) == (7066, 1300)


def test_a_node_outside_the_largest_component_is_named(file):
    failed = mapfold("route", file("whole.csv", WHOLE), "b", "x", "--largest-component", status=2)
    assert "'x' is not a node of the largest component of whole.csv" in failed.stderr
