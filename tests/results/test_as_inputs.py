"""A result or Pairs, given to the next job, acts as its table would, and is not gathered on the way."""

import networkx as nx
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from support import RANKS, graph_read, rows

import mapfold as mf

VECTORS = np.random.default_rng(0).normal(size=(30, 4))


def edges():
    return mf.generate_graph(50, 300, weighted=True)


@pytest.mark.parametrize(
    "chain",
    [
        lambda table: rows(mf.pagerank(table(edges()))),
        lambda table: rows(mf.components(table(mf.distances(edges(), cutoff=0.05)))),
        lambda table: mf.fit_tree(table(mf.generate_table(300, 3)), "y").rules(),
        lambda table: rows(mf.similar(table(mf.generate_table(40, 5)), top=2)),
        lambda table: rows(mf.similar(table(mf.Pairs.from_items(enumerate(["abcd", "abcde"]))), text="value", top=1)),
        lambda table: mf.Pairs.from_table(table(mf.centrality(edges(), unweighted=True)), "node", "reach").collect(),
        lambda table: rows(mf.pagerank(table(mf.distances(edges(), method="floyd-warshall")), directed=True)),
    ],
)
def test_a_result_acts_as_its_table(run, chain):
    assert run(chain, lambda result: result) == chain(lambda result: result.to_arrow())


def test_the_rows_stay_on_their_ranks():
    def main():
        table = mf.generate_table(200_000, 10)
        model = mf.fit_tree(mf.generate_table(50, 10), "y")
        return model.scores(table).stats["bytes_sent"], table.to_arrow().nbytes

    sent, size = RANKS[3](main)
    assert sent < size / 100


def test_to_pairs_and_the_arrow_stream(run):
    def main():
        result = mf.components({"from": ["a", "c"], "to": ["b", "d"]})
        return result.to_pairs("component", "node").collate().collect(), pa.table(result), result.to_arrow()

    groups, streamed, table = run(main)
    assert groups == [("a", ["a", "b"]), ("c", ["c", "d"])]
    assert streamed == table
    assert pl.DataFrame(mf.generate_table(5, 1)).shape == (5, 2)


@pytest.mark.parametrize("wanted", [{"threshold": 0.9}, {"top": 2}, {"threshold": 0.99999}])
def test_similar_pairs_are_an_undirected_graph_of_all_the_rows(run, wanted):
    expected = nx.empty_graph(30)
    expected.add_weighted_edges_from(rows(mf.similar(VECTORS, **wanted)))
    nodes, arcs, directed = run(lambda: graph_read(mf.similar(VECTORS, **wanted)))
    assert (nodes, directed) == (list(range(30)), False)
    assert arcs == sorted(expected.to_directed().edges(data="weight"))
    ranks = run(lambda: dict(rows(mf.pagerank(mf.similar(VECTORS, **wanted)))))
    assert ranks == pytest.approx(nx.pagerank(expected, tol=1e-13, max_iter=1000), abs=1e-8)


def test_similarities_are_strengths_and_never_lengths():
    pairs = mf.similar(VECTORS, threshold=0.7)
    as_table = mf.centrality(
        pairs.to_arrow(),
        undirected=True,
        nodes=range(30),
        weights_are="strength",
        source_column="left",
        target_column="right",
    )
    assert mf.centrality(pairs).to_arrow() == as_table.to_arrow()
    with pytest.raises(mf.InputError, match="are strengths, which are no lengths; give unweighted=True"):
        mf.distances(pairs)
    assert mf.distances(pairs, unweighted=True).shape == (30, 30)
    with pytest.raises(mf.InputError, match="is repeated, so it cannot name a node"):
        mf.components(mf.similar(VECTORS, against=VECTORS, top=1))


@pytest.mark.parametrize(
    ("values", "weights"),
    [([2, 5], [2, 5]), ([None, None], [1, 1]), ([{"weight": 3, "year": 2020}, {"weight": 4, "year": 2021}], [3, 4])],
)
def test_pairs_whose_key_is_two_names_are_edges(run, values, weights):
    found = run(lambda: graph_read(mf.Pairs.from_items(zip([(7, 1), (8, 1)], values, strict=True)), directed=True))
    assert found == ([1, 7, 8], [(7, 1, weights[0]), (8, 1, weights[1])], True)


def test_results_and_frames_name_nodes(run):
    def main():
        ranks, more = mf.pagerank(edges()), pl.DataFrame({"node": [77]})
        by_result = mf.pagerank(edges(), personalize=ranks), mf.pagerank(edges(), personalize=dict(rows(ranks)))
        return rows(by_result[0]) == rows(by_result[1]), mf.distances(edges(), nodes=more, sources=more).nodes

    assert run(main) == (True, [77])
