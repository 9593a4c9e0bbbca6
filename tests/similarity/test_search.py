"""Every way to the pairs, against brute force in exact arithmetic."""

from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from sklearn.preprocessing import normalize
from support import RANKS, rows

import mapfold as mf
from mapfold.similarity.search import sparse_index

MEASURES = ["cosine", "dot", "jaccard", "dice", "overlap"]


def exact_scores(left, right, measure):
    """Each non-zero score, as a fraction that orders as it does, and as a float."""
    if measure not in ("cosine", "dot"):
        left, right = (left != 0).astype(int), (right != 0).astype(int)
    dots, masses = left @ right.T, [(side**2).sum(axis=1).tolist() for side in (left, right)]
    scores = {}
    for i, j in np.argwhere(dots).tolist():
        dot, a, b = int(dots[i, j]), masses[0][i], masses[1][j]
        over = {"cosine": a * b, "dot": 1, "jaccard": a + b - dot, "dice": Fraction(a + b, 2), "overlap": min(a, b)}
        exact = Fraction(dot * abs(dot) if measure == "cosine" else dot) / over[measure]
        scores[i, j] = exact, dot / (a * b) ** 0.5 if measure == "cosine" else float(exact)
    return scores


def random_rows(random, count, width, values):
    """Features of very different popularity, with copies and empty rows."""
    cells = random.choice(values, (count, width)) * (random.random((count, width)) < 1.5 / np.arange(2, width + 2))
    return cells[np.minimum(np.arange(count), random.integers(0, 3 * count, count))]


@settings(max_examples=100)
@given(
    st.sampled_from(MEASURES),
    st.sampled_from([1, 3, 25, 80]),
    st.sampled_from([1, 6, 200]),
    st.sampled_from([[1], [1, 2, 7], [-3, -1, 1, 2]]),
    st.sampled_from([(True, None), (True, 2), (False, 1), (False, 4), (False, 1000)]),
    st.booleans(),
    st.sampled_from([np.asarray, scipy.sparse.csr_array, np.float32]),
    st.sampled_from(["auto", "auto", "outer"]),
    st.integers(0, 2**32),
)
def test_exactly_the_pairs_of_brute_force(run, measure, count, width, values, wanted, linked, form, method, seed):
    random, (has_threshold, top) = np.random.default_rng(seed), wanted
    left = random_rows(random, count, width, values)
    right = np.vstack([random_rows(random, 9, width, values), left[::3]]) if linked else left
    scores = {pair: s for pair, s in exact_scores(left, right, measure).items() if linked or pair[0] != pair[1]}
    threshold = None
    if has_threshold:  # on a score
        positive = sorted(score for score in scores.values() if score[0] > 0) or [(1, 1.0)]
        least, threshold = positive[int(len(positive) * random.random() ** 0.3)]
        threshold, scores = (
            min(threshold, np.inf if measure == "dot" else 1),
            {p: s for p, s in scores.items() if s[0] >= least},
        )
    expected = [pair for pair in sorted(scores) if linked or pair[0] < pair[1]]
    if top:
        ranked = sorted(scores, key=lambda pair: (pair[0], -scores[pair][0], pair[1]))
        expected = [pair for row in range(count) for pair in [pair for pair in ranked if pair[0] == row][:top]]
    options = {"threshold": threshold, "top": top, "measure": measure, "method": method}
    options["against"] = form(right) if linked else None
    source = form(left)

    def main():
        with mock.patch.multiple(sparse_index, _FEWEST_SCANNED=1, _STEP_COST=seed % 2 * 10**9):  # filter, or scan
            return [rows(mf.similar(source, groups=groups, **options)) for groups in (False, True)]

    found, groups = run(main)
    assert found == [(*pair, pytest.approx(scores[pair][1], rel=1e-13)) for pair in expected]
    links = np.zeros((count + linked * len(right),) * 2)
    for i, j in expected:
        links[i, j + linked * count] = 1
    labels = csgraph.connected_components(links, directed=False)[1].tolist()
    firsts = [group[1] + (linked and count * (group[3] == "right")) for group in groups]
    assert firsts == [labels.index(label) for label in labels]


def by_numpy(matrix, threshold, top):
    unit = normalize(matrix.astype(float))
    scores = unit @ unit.T
    scores = scores.toarray() if scipy.sparse.issparse(scores) else scores
    np.fill_diagonal(scores, 0)
    if top is None:
        return scores[np.triu(scores >= threshold)]
    best = -np.sort(np.where((scores != 0) & (scores >= (threshold or -1)), -scores, np.inf))[:, :top]
    return best[np.isfinite(best)]


def documents():
    random = np.random.default_rng(0)
    words = np.minimum(random.zipf(1.3, (2500, 24)), 3000)
    words[1::2, :18] = words[::2, :18]
    matrix = scipy.sparse.coo_array((random.random(words.size) + 0.5, (np.repeat(range(2500), 24), words.ravel())))
    hub = scipy.sparse.csr_array(np.ones((1, matrix.shape[1])))  # far longer than the rows that it meets
    return scipy.sparse.vstack([matrix.tocsr().sqrt(), hub]).tocsr()


def embeddings():
    random = np.random.default_rng(0)
    return np.float32(random.normal(size=(500, 96))[random.integers(0, 500, 2500)] + random.normal(size=(2500, 96)) / 3)


@pytest.mark.parametrize("make", [documents, embeddings])
@pytest.mark.parametrize(("threshold", "top"), [(0.9, None), (0.75, 3), (None, 3)])
def test_larger_collections_give_the_same_pairs_on_any_grid(make, threshold, top):
    matrix = make()
    found = [
        RANKS[size](lambda: mf.similar(matrix, threshold=threshold, top=top).to_arrow(root=0), threads=threads)
        for size, threads in ((1, 2), (2, 1), (3, 1), (4, 1), (7, 1))
    ]
    assert all(other.equals(found[0]) for other in found)
    np.testing.assert_allclose(found[0]["similarity"], by_numpy(matrix, threshold, top), rtol=1e-12)


def test_a_scan_of_several_tiles_and_stretches_agrees_with_the_prefix_filter():
    random, count = np.random.default_rng(0), 140_000
    features = np.minimum(random.zipf(1.2, (count, 6)), 5000)
    matrix = scipy.sparse.csr_array((random.random(features.size), (np.repeat(range(count), 6), features.ravel())))
    found = []
    for cost in (0, 10**9):
        with mock.patch.object(sparse_index, "_STEP_COST", cost):
            found.append(mf.similar(matrix[::700], against=matrix, top=20).to_arrow())
    assert found[0] == found[1]
    assert len(found[0]) == 4000


def test_an_index_that_fits_no_one_rank_is_spread_over_several():
    matrix = documents()
    with pytest.raises(mf.InputError, match=r"the index of 2,501 distinct rows needs .* 2 ranks"):
        mf.similar(matrix, threshold=0.9, memory="1500K", threads=1)
    found = RANKS[3](lambda: rows(mf.similar(matrix, threshold=0.9)), memory="1500K", threads=1)
    assert found == rows(mf.similar(matrix, threshold=0.9))


def test_each_rank_may_bring_its_own_rows():
    matrix = embeddings()[:600]

    def main():
        return rows(mf.similar(mf.local(np.array_split(matrix, 3)[mf.world().rank]), threshold=0.9))

    assert RANKS[3](main) == rows(mf.similar(matrix, threshold=0.9))


def test_a_grid_resumes_on_another():
    matrix = documents()
    whole = RANKS[4](lambda: rows(mf.similar(matrix, top=3)), checkpoint="ck", checkpoint_every=0)
    pairs, stats = RANKS[3](lambda: (rows(result := mf.similar(matrix, top=3)), result.stats), checkpoint="ck")
    assert pairs == whole
    assert stats["tasks_restored"] > 0
    assert sum(stats["phases"]["search"]["steps"]) == 0
