"""Label spreading, against a direct solution and against scikit-learn."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from graphs.twins import column, public_network, small_graphs
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import splu
from sklearn.semi_supervised import LabelSpreading
from support import RANKS, mapfold, rows

import mapfold as mf


def assert_solves(result, weights, known, alpha):
    scales = scipy.sparse.diags_array(1 / np.sqrt(np.where(weights.sum(axis=1), weights.sum(axis=1), 1)))
    given = np.zeros((weights.shape[0], max(known.values()) + 1))
    given[list(known), list(known.values())] = 1
    system = scipy.sparse.eye_array(len(given)) - alpha * scales @ weights @ scales
    scores = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(given)
    for (_, label, confidence), own in zip(rows(result), scores, strict=True):
        if not own.any():
            assert (label, confidence) == (None, None)
        else:
            assert abs(confidence - own.max() / own.sum()) < 1e-6
            assert own[label] > own.max() * (1 - 1e-6)


@given(small_graphs(weights=(0, 1, 0.01, 7)), st.sampled_from([0.1, 0.9, 0.99]), st.data())
def test_small_graphs(matrix, alpha, draws):
    known = draws.draw(st.dictionaries(st.integers(0, matrix.shape[0] - 1), st.integers(0, 6), min_size=1))
    network = nx.empty_graph(matrix.shape[0], nx.MultiGraph)
    network.add_weighted_edges_from(zip(*(own.tolist() for own in (*matrix.coords, matrix.data)), strict=True))
    weights = nx.to_scipy_sparse_array(network, dtype=float)
    assert_solves(mf.spread(network, labels=known, alpha=alpha), weights, known, alpha)


@pytest.mark.parametrize(("name", "count"), [("ca-GrQc.txt", 60), ("cal.cedge", 4), ("asoiaf-all-edges.csv", 16)])
def test_public_graphs_down_to_their_farthest_nodes(name, count):
    graph, network = public_network(name)
    nodes = np.random.default_rng(0).choice(len(graph), count, replace=False).tolist()
    known, names = {node: place % 30 for place, node in enumerate(nodes)}, graph.nodes
    result = mf.spread(graph, labels={names[node]: label for node, label in known.items()})
    assert_solves(result, nx.to_scipy_sparse_array(network, dtype=float), known, 0.9)


def test_it_agrees_with_scikit_learn_on_any_ranks():
    points = np.random.default_rng(0).normal(size=(200, 3))
    weights = np.exp(-np.square(points[:, None] - points).sum(axis=2)) * (1 - np.eye(200))
    known = np.where(np.arange(200) < 30, np.arange(200) % 7, -1)
    peer = LabelSpreading(gamma=1, alpha=0.9, max_iter=1000, tol=1e-12).fit(points, known)

    def main():
        return mf.spread(scipy.sparse.csr_array(weights), labels=dict(enumerate(known[:30]))).to_arrow()

    assert RANKS[3](main, threads=2) == (table := main())
    assert table["label"].to_pylist() == peer.transduction_.tolist()
    assert table["confidence"].to_pylist() == pytest.approx(peer.label_distributions_.max(axis=1), abs=1e-7)


def test_a_tie_goes_to_the_earlier_label_and_scores_that_vanish_are_refused():
    assert column(mf.spread(nx.path_graph(2001), labels={0: "z", 2000: "a"}), "label") == ["z"] * 1000 + ["a"] * 1001
    weak_links = [(node, node + 1, 1e-140 if node % 2 else 1) for node in range(20)]
    for graph, alpha in ((nx.path_graph(400), 0.01), (weak_links, 0.9)):
        with pytest.raises(mf.InputError, match="raise alpha="):
            mf.spread(graph, labels={0: "a"}, alpha=alpha)
    assert set(column(mf.spread(nx.path_graph(400), labels={0: "a"}), "label")) == {"a"}


def test_islands_without_a_label_are_not_taken_for_vanished_scores(run):
    def main():
        ends = np.random.default_rng(0).integers(0, 40_000, (2, 40_000))
        graph = {"source": ends[0], "target": ends[1]}
        parts = mf.components(graph).to_arrow()["component"].to_numpy()
        first = int(np.bincount(parts).argmax())
        return mf.spread(graph, labels={first: "a"}).to_arrow()["label"].null_count, int((parts != first).sum())

    unlabelled, elsewhere = run(main)
    assert unlabelled == elsewhere > 0


EDGES = [("a", "b"), ("b", "c"), ("c", "d"), ("x", "y")]


@pytest.mark.parametrize(
    "labels",
    [
        "node,label\na,red\nd,blue\n",
        "a red\nd blue\n",
        "Known colours\n\nLabel;ID\r\nred;a\r\n;b\r\nblue;d\r\nred;a\r\n",
        ",name,age,class\n0,a,5,red\n1,d,6,blue\n",
        {"a": "red", "d": "blue", "b": None},
        {"node": ["a", "d"], "colour": ["red", "blue"]},
        ",label\na,red\nd,blue\n",
        ",0\na,red\nd,blue\n",
        "class,user\nred,a\nblue,d\n",
        pd.DataFrame({"colour": ["red", "blue"]}, ["a", "d"]),
        pd.Series({"a": "red", "b": np.nan, "d": "blue"}),
        pd.DataFrame({"colour": ["red", "blue"]}, pd.Index(["a", "d"], name="node")),
    ],
    ids=range(12),
)
def test_labels_as_users_give_them(run, file, labels):
    labels = file("known.csv", labels) if isinstance(labels, str) else labels
    found = run(lambda: column(mf.spread(EDGES, labels=labels, alpha=0.5), "label"))
    assert found == ["red", "red", "blue", "blue", None, None]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("node,label\na,red\nq,blue\n", "line 3: 'q' is not a node"),
        ("node,label\na,red\na,blue\n", "'a' two labels, 'red' and 'blue'"),
        ("node,label\na,\n", "no node a label"),
        ("node,x,y\na,1,2\n", "label_column"),
        ({"q": 1}, "labels=: 'q' is not a node"),
        ("person,party\na,red\n", "line 1.*header"),
        (pd.DataFrame({"friend": ["b", "c"], "label": [1, 2]}, ["a", "d"]), "head .* 'node'"),
        ({"a": ("b", "c"), "d": (3, 4)}, "label"),
        ({}, "no node a label"),
        (["a"], "not a list"),
    ],
)
def test_bad_labels_are_refused(run, file, labels, message):
    labels = file("known.csv", labels) if isinstance(labels, str) else labels
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.spread(EDGES, labels=labels))


def test_one_number_is_one_label(file):
    assert set(column(mf.spread(EDGES, labels=file("known.csv", "node,label\na,1\nx,1.0\n")), "label")) == {1}


def test_the_command_takes_a_column_and_warns_of_odd_labels(file):
    edges, known = file("edges.txt", "a b\nc d\n"), file("known.csv", "id,x,y\na,1,Red\nb,2,red\nc,3,NA\n")
    done = mapfold("spread", edges, "--labels", known, "--label-column", "y", "--quiet")
    assert [line.split(",")[1] for line in done.stdout.splitlines()] == ["label", "Red", "red", "NA", "NA"]
    assert "'Red' and 'red' count as two labels" in done.stderr
    assert "'NA' counts as a label" in done.stderr
