from fractions import Fraction
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import normalize
from support import RANKS, data, mapfold, rows

import mapfold as mf


def sklearn_pairs(matrix, threshold):
    unit = normalize(matrix)
    scores = scipy.sparse.triu(unit @ unit.T, 1).tocsr().sorted_indices().tocoo()
    keep = scores.data >= threshold - 1e-13
    return scores.row[keep], scores.col[keep], scores.data[keep]


@given(st.integers(1, 12), st.integers(1, 5), st.sampled_from(["0.1", "0.5", "0.6", "0.8", "1"]), st.integers(0, 2**32))
def test_pairs_match_exact_arithmetic(run, count, width, threshold, seed):
    vectors = np.random.default_rng(seed).choice([0, 0, 1, 1, -1, 2, 3, 4], (count, width))
    dots, bound = (vectors @ vectors.T).tolist(), Fraction(threshold)
    pairs = [(i, j) for i, j in combinations(range(count), 2) if dots[i][j] > 0]
    by_cosine, by_dot = run(
        lambda: [
            rows(mf.similar(vectors / 10, threshold=float(bound))),
            rows(mf.similar(scipy.sparse.csr_array(vectors), threshold=float(10 * bound), measure="dot")),
        ]
    )
    assert by_dot == [(i, j, dots[i][j]) for i, j in pairs if dots[i][j] >= 10 * bound]
    squares = {(i, j): Fraction(dots[i][j] ** 2, dots[i][i] * dots[j][j]) for i, j in pairs}
    assert by_cosine == [
        (i, j, pytest.approx(square**0.5, 1e-14)) for (i, j), square in squares.items() if square >= bound**2
    ]


@pytest.mark.parametrize("scale", [1, 0.1, 1e-200, 1e200])
def test_rounding_at_the_threshold(run, scale):
    vectors = np.array([[1, 1, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1]]) * scale
    assert run(lambda: rows(mf.similar(vectors, threshold=1))) == [(0, 1, 1), (2, 3, 1)]


def test_long_identical_rows_score_exactly_one(run):
    vectors = np.tile(np.random.default_rng(0).normal(size=(4, 40_000)), (2, 1))  # they span several slabs
    assert run(lambda: rows(mf.similar(vectors, threshold=0.5))) == [(row, row + 4, 1) for row in range(4)]


def test_there_is_no_cap_on_a_rows_matches(run):
    assert len(run(lambda: rows(mf.similar(np.ones((30, 3)), threshold=0.9)))) == 435


@pytest.mark.parametrize("ranks", [1, 3])
def test_an_empty_result_is_the_header_alone(file, ranks):
    file("m.mtx", "%%MatrixMarket matrix coordinate real general\n4 3 3\n1 1 2\n2 2 5\n4 1 0\n")
    assert mapfold("similar", "m.mtx", "--threshold", 0.1, "--ranks", ranks).stdout == "left,right,similarity\n"


def test_a_repeated_edge_counts_once_but_weights_add(run, file):
    plain, weighted = file("a.txt", "p x\np x\np y\nq x\nq y\n"), file("b.txt", "p x 1\np x 2\np y 4\nq x 3\nq y 4\n")
    for path in (plain, weighted):
        assert run(lambda p: rows(mf.similar(p, graph=True, directed=True, threshold=0.5)), path) == [("p", "q", 1)]


@pytest.mark.parametrize(
    ("source", "threshold", "message"),
    [
        (np.eye(2), None, "give --threshold"),
        (np.eye(2), 1.5, "at most 1"),
        (np.eye(2), 0, "above 0"),
        ([[np.nan]], 1, "NaN"),
    ],
)
def test_wrong_input(source, threshold, message):
    with pytest.raises(mf.InputError, match=message):
        mf.similar(source, threshold=threshold)


def test_wiki_vote_agrees_with_scikit_learn_in_the_same_bytes_on_any_ranks():
    path = data("graphs/wiki-Vote.txt")
    for size, threads in ((1, 1), (1, 2), (2, 1), (3, 1), (7, 1)):
        RANKS[size](
            lambda o: mf.similar(path, graph=True, threshold=0.5).write(o), f"{size}{threads}.csv", threads=threads
        )
    assert len({path.read_bytes() for path in Path().iterdir()}) == 1
    edges = np.loadtxt(path, int)
    found = pd.read_csv("11.csv")
    left, right, scores = sklearn_pairs(scipy.sparse.csr_array((np.ones(len(edges)), edges.T)), 0.5)
    assert (found.left.tolist(), found.right.tolist()) == (left.tolist(), right.tolist())
    np.testing.assert_allclose(found.similarity, scores, rtol=1e-12)


def test_libsvm_agrees_with_scikit_learn(run, file):
    path = file("a1a", "\n".join(data("similarity/a1a.t").read_text().splitlines()[:2000]))
    found = run(lambda: mf.similar(path, threshold=0.9).to_pandas(), split_bytes=20_000)
    left, right, _ = sklearn_pairs(load_svmlight_file(path)[0], 0.9)
    assert (found.left.tolist(), found.right.tolist()) == (left.tolist(), right.tolist())
