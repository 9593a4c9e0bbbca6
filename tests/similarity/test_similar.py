import shutil
import unicodedata
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from support import RANKS, data, mapfold, rows

import mapfold as mf
from mapfold.results.forecast import intending
from mapfold.runtime.job import Job


def sklearn_pairs(matrix, threshold):
    unit = normalize(matrix)
    scores = scipy.sparse.triu(unit @ unit.T, 1).tocsr().sorted_indices().tocoo()
    keep = scores.data >= threshold - 1e-13
    return scores.row[keep], scores.col[keep], scores.data[keep]


@pytest.mark.parametrize("scale", [1, 0.1, 1e-200, 1e200])
def test_rounding_at_the_threshold(run, scale):
    vectors = np.array([[1, 1, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1]]) * scale
    assert run(lambda: rows(mf.similar(vectors, threshold=1))) == [(0, 1, 1), (2, 3, 1)]


@pytest.mark.parametrize("method", ["auto", "outer"])
def test_long_identical_rows_score_exactly_one(run, method):
    vectors = np.tile(np.random.default_rng(0).normal(size=(4, 40_000)), (2, 1))  # they span several slabs
    assert run(lambda: rows(mf.similar(vectors, threshold=0.5, method=method))) == [
        (row, row + 4, 1) for row in range(4)
    ]


def test_copies_have_no_cap_and_cost_little(run, file):
    few, many = (file(f"{count}.csv", "name\n" + "Acme Ltd\n" * count) for count in (30, 66_000))
    assert len(run(lambda: rows(mf.similar(few, text="name", threshold=0.9)))) == 435
    groups = run(lambda: rows(mf.similar(many, text="name", threshold=0.9, groups=True)))
    assert groups == [(row, 0) for row in range(66_000)]
    assert run(lambda: rows(mf.similar(many, text="name", top=1)))[-1] == (65_999, 0, 1)


def test_too_many_pairs_for_the_disk_are_refused(file):
    path, free = file("names.csv", "name\n" + "Acme Ltd\n" * 66_000), shutil.disk_usage(".")._replace(free=10**9)
    with (
        mock.patch.object(shutil, "disk_usage", return_value=free),
        intending(Job(), "pairs.csv", dry_run=False),
        pytest.raises(mf.InputError, match=r"needs .*G.*groups=True.*top=.*higher threshold="),
    ):
        mf.similar(path, text="name", threshold=0.9)
    assert "rows: 2,177,967,000" in mapfold("similar", path, "--text", "name", "--threshold", 0.9, "--dry-run").stdout


@pytest.mark.parametrize("method", ["auto", "outer"])
def test_sets(run, file, method):
    ranges = [range(1, 80), range(21, 101), range(20, 101)]
    path, repeats = (
        file("a.txt", "".join(" ".join(map(str, r)) + " \n" for r in ranges)),
        file("b.txt", "x x x y\nx x x"),
    )
    expected = [(0, 2, 0.6), (1, 2, 80 / 81)]
    for source in (path, [set(items) for items in ranges]):
        assert run(lambda s: rows(mf.similar(s, sets=True, threshold=0.6, method=method)), source) == expected
    assert run(lambda: rows(mf.similar(repeats, sets=True, threshold=0.1, method=method))) == [(0, 1, 0.5)]


@pytest.mark.parametrize("text", ["milk,rye bread\n\nrye bread, milk,,\n", '"milk","rye bread"\r\n\r\nrye bread,milk'])
def test_items_between_commas(file, text):
    with pytest.raises(mf.InputError, match="delimiter='comma' or delimiter='blanks'"):
        mf.similar(file("baskets.csv", text), sets=True, threshold=1)
    assert rows(mf.similar("baskets.csv", sets=True, threshold=1, delimiter=",")) == [(0, 2, 1)]


def test_weights_are_of_the_whole_collection(run, file):
    path = file("texts.txt", "aa bb\naa cc\naa dd\nee ff\n")
    found = run(lambda: rows(mf.similar(path, format="lines", tokens="words", threshold=0.1)), split_bytes=6)
    assert found[0] == (0, 1, pytest.approx(0.289475, abs=1e-6))


@settings(max_examples=30)
@given(
    st.lists(st.text("ab Σİé\u0301\t\xa0ﬁ漢😀-_1", max_size=8), min_size=1, max_size=12),
    st.sampled_from(["trigrams", "words"]),
    st.sampled_from(["cosine", "dot"]),
)
def test_text_is_weighted_as_by_scikit_learn(run, texts, tokens, measure):
    def words(text):
        return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower()).split()

    analyzer = {"trigrams": {"analyzer": "char_wb", "ngram_range": (3, 3)}, "words": {"analyzer": words}}[tokens]
    matrix = TfidfVectorizer(**analyzer).fit_transform(unicodedata.normalize("NFKC", t) for t in [*texts, "ab a"])
    options = {"against": {"name": ["ab a"]}, "text": "name", "tokens": tokens, "threshold": 1e-9, "measure": measure}
    found = run(lambda: mf.similar({"name": texts}, **options).to_scipy())
    np.testing.assert_allclose(found.toarray(), (matrix[:-1] @ matrix[-1].T).toarray(), rtol=1e-12)


def test_two_tables_are_linked_for_review(file):
    file("a.csv", "code,Name,town\n007,=Acme Ltd,Rome\nNA,Zed,Oslo\n")
    file("b.csv", "firm;n\nCafé;1\n=ACME  ltd;2\n".encode("latin-1"))
    job = ["similar", "a.csv", "--against", "b.csv", "--text", "name", "--id", "code", "--threshold", 0.9]
    job += ["--against-text", "firm", "--against-id", "n", "--against-encoding", "latin-1"]
    pairs = "left,right,similarity,left_text,right_text\n007,2,1,'=Acme Ltd,'=ACME  ltd\n"
    assert mapfold(*job, "--show-text", "--ranks", 2).stdout == pairs
    groups = "id,group,side,group_side\n007,007,left,left\nNA,NA,left,left\n1,1,right,right\n2,007,right,left\n"
    assert mapfold(*job, "--groups").stdout == groups


def test_graphs_and_libsvm_files_match_features_by_name(file):
    graphs = [{"from": ["p", "p"], "to": ["x", "y"]}, {"from": ["a", "a", "q", "q"], "to": ["b", "c", "x", "y"]}]
    assert rows(mf.similar(graphs[0], against=graphs[1], graph=True, directed=True, top=1)) == [("p", "q", 1)]
    left, right = file("a.svm", "1 2:1\n"), file("b.svm", "1 0:1 9:1\n1 1:1\n1 2:5\n")
    assert rows(mf.similar(left, against=right, top=3)) == [(0, 2, 1)]


@pytest.mark.filterwarnings("error")
def test_scikit_learn_clusters_the_result():
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(6, 8)), 9, axis=0) + random.normal(size=(54, 8)) / 9
    vectors[1] = vectors[0]
    distances = mf.similar(vectors, threshold=0.98).to_scipy(distances=True)
    expected = DBSCAN(eps=0.02, min_samples=4, metric="cosine").fit_predict(vectors)
    assert DBSCAN(eps=0.02, min_samples=4, metric="precomputed").fit_predict(distances).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"name": ["a"]}, {"text": "nmae"}, "no column 'nmae' for text=.*did you mean 'name'"),
        (np.eye(2), {"against": np.eye(3)}, "has 2 columns but the other matrix has 3"),
        (np.eye(2), {"id": "x"}, "id= does not apply to a matrix"),
        (np.eye(2), {"sets": True, "graph": True}, "contradict"),
        (np.eye(2) * 1e200, {"measure": "dot"}, "scale the values"),
    ],
)
def test_wrong_requests(run, source, options, message):
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.similar(source, threshold=0.5, **options))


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
        (np.eye(2), None, "give threshold="),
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


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.tsv", "whole milk\trye\nwhole wheat\toats\n", {}, "delimiter='tab' or delimiter='blanks'"),
        ("a.csv", "1,0,0\n0,1,1\n", {"delimiter": ","}, "matrix of 0 and 1"),
        ("a.csv", '"a\nb",c\n', {"delimiter": ","}, "line 1: a quote opens"),
        ("a.jsonl", '{"a": 1}\n', {}, "in the format of jsonl"),
    ],
)
def test_files_that_are_not_plainly_sets(file, name, text, options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.similar(file(name, text), sets=True, threshold=0.1, **options)


def test_sets_in_other_forms(file):
    assert rows(mf.similar(iter([{1, 2}, {2, 1}]), sets=True, threshold=1)) == [(0, 1, 1)]
    assert rows(mf.similar(file("a.txt", 'a\xa0b c\na b c\n"z z"\n'), sets=True, threshold=0.1)) == [(0, 1, 1)]
    with pytest.raises(mf.InputError, match="measure= jaccard"):
        mf.similar(np.eye(3), sets=True, threshold=0.5)


def test_names_with_commas_and_repeated_ids(file):
    path = file("names.csv", "name\nSmith, John\nSmith, John\nRoe, Mary\n")
    assert rows(mf.similar(path, text="name", threshold=0.9)) == [(0, 1, 1)]
    with pytest.raises(mf.InputError, match="'Smith, John' is repeated"):
        mf.similar(path, text="name", id="name", threshold=0.9, groups=True)


def test_a_small_product_of_large_rows_is_not_noise():
    vectors = np.array([[1e8, 0, 5, 0], [0, 1e8, 5, 0], [0, 0, 0, -1]])
    assert rows(mf.similar(vectors, measure="dot", threshold=10)) == [(0, 1, 25)]


@pytest.mark.parametrize("compared", [{"text": "name"}, {"vector": "v"}, {"vector": "v", "measure": "euclidean"}])
@pytest.mark.parametrize("linked", [False, True])
def test_blocks_leave_the_pairs_that_agree_in_them(run, compared, linked):
    random, count = np.random.default_rng(0), 150
    table = pd.DataFrame({"name": ["".join(random.choice(list("abc "), 5)) for _ in range(count)]})
    table["v"] = list(random.integers(1, 4, (count, 3)).astype(float))
    table["town"], table["year"] = (
        random.choice(["Ghent", "GHENT ", "Oslo", None], count),
        random.choice([1999, 2000], count),
    )
    other = table[::2].assign(when=table.year * 1.0) if linked else table
    keys = [list(zip(own.town.str.strip().str.lower(), own.year, strict=True)) for own in (table, other)]
    options = {**compared, "against": other if linked else None}
    every = rows(mf.similar(table, top=count, **options))
    allowed = [pair for pair in every if keys[0][pair[0]] == keys[1][pair[1]] and pd.notna(table.town[pair[0]])]
    expected = [pair for row in range(count) for pair in [pair for pair in allowed if pair[0] == row][:3]]
    options |= {"block": ["town", "year"], "against_block": ["town", "when"] if linked else None}
    found = run(lambda: rows(mf.similar(table, top=3, **options)), split_bytes=1500)
    assert found == [(*pair[:2], pytest.approx(pair[2], 1e-13)) for pair in expected]


@pytest.mark.parametrize("linked", [False, True])
def test_one_to_one_takes_the_best_pairs_first(run, linked):
    cells = np.random.default_rng(0).integers(0, 4, (90, 3))
    options = {"measure": "dot", "threshold": 9, "against": cells[:40] + 1 if linked else None}
    taken, expected = set(), []
    for left, right, score in sorted(rows(mf.similar(cells, **options)), key=lambda pair: -pair[2]):
        if taken.isdisjoint(ends := {left, right + 90 * linked}):
            taken |= ends
            expected.append((left, right, score))
    assert run(lambda: rows(mf.similar(cells, one_to_one=True, **options))) == sorted(expected)


@pytest.mark.parametrize("tokens", ["trigrams", "words", "shingles"])
def test_accents_can_be_folded(tokens):
    texts = {"text": ["Łódź Zoë Ångström", "lodz zoe angstrom", "がっこう", "かっこう"]}
    assert rows(mf.similar(texts, text="text", tokens=tokens, threshold=0.9)) == []
    assert rows(mf.similar(texts, text="text", tokens=tokens, threshold=0.9, fold_accents=True)) == [(0, 1, 1)]
