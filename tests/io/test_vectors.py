"""Vectors in tables and in word2vec's text give what their array does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import data, mapfold, rows

import mapfold as mf

VECTORS = np.random.default_rng(0).integers(-40, 40, (30, 4)) / 8
NAMES = [f"w{number}" for number in range(30)]


def best(source, **options):
    return rows(mf.similar(source, top=2, **options))


def named(pairs, names):
    return [(names[left], names[right], pytest.approx(score, rel=1e-12)) for left, right, score in pairs]


@pytest.mark.parametrize("form", ["frame", "polars", "parquet", "jsonl", "csv"])
def test_a_column_of_lists(run, form):
    frame = pd.DataFrame({"word": NAMES, "v": list(VECTORS), "other": 1})
    frame.to_parquet("t.parquet"), frame.to_csv("t.csv"), frame.to_json("t.jsonl", orient="records", lines=True)
    narrow = pl.DataFrame({"word": NAMES, "v": VECTORS.astype(np.float32)})
    source = {"frame": frame, "polars": narrow}.get(form, f"t.{form}")
    assert run(lambda: best(source, vector="v", id="word"), split_bytes=200) == named(best(VECTORS), NAMES)
    with pytest.raises(mf.InputError, match=r"id=|vector="):
        best(source)


@pytest.mark.parametrize("measure", ["cosine", "jaccard"])
def test_a_table_of_numbers(run, measure):
    frame = pd.DataFrame(VECTORS, columns=list("abcd"))
    frame.to_csv("t.csv"), frame.to_parquet("t.parquet"), np.savetxt("t.txt", VECTORS)
    for source in (frame, "t.csv", "t.parquet", "t.txt"):
        found = run(lambda own: best(own, measure=measure), source, split_bytes=300)
        assert found == named(best(VECTORS, measure=measure), range(30))


def test_two_tables_are_matched_by_their_columns_names():
    frame = pd.DataFrame(VECTORS, columns=list("abcd"))
    assert best(frame, against=frame[list("dbca")]) == best(VECTORS, against=VECTORS)


@pytest.mark.parametrize("top", ["30 4\n", ""])
def test_word2vec_and_glove(run, file, top):
    names = ['"', "#", ",", *NAMES[3:]]
    path = file(
        "w.txt", top + "".join(f"{name} {' '.join(map(str, row))} \n" for name, row in zip(names, VECTORS, strict=True))
    )
    assert run(lambda: best(path, format=None if top else "word2vec"), split_bytes=99) == named(best(VECTORS), names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 2\na 1 2\nb 3 4\n", "declares 3 vectors but holds 2"),
        ("2 2\na 1 2\nb 3\n", "line 3: expected a name and 2 numbers"),
        ("1 2\n2 3\n", "format='csv'.*graph=True"),
        ("source,target\n1,2\n", "hardly a feature.*graph=True"),
        ("id,a,b\n7,0.5,2\n", "'id' is hardly a feature; give it as id="),
        ("a,b\n1,0.5\n2,\n", "line 3: column 'b' is missing"),
        ('{"v": [1, 2]}\n{"v": [1]}\n', "line 2: .* has 1 values, but the first row has 2"),
    ],
)
def test_what_is_refused(run, file, text, message):
    with pytest.raises(mf.InputError, match=message):
        run(best, file("t.txt", text))


def test_public_embeddings():
    table = np.loadtxt(path := data("similarity/karate.emb"), skiprows=1)
    assert (table.shape, best(path)) == ((34, 129), named(best(table[:, 1:]), table[:, 0]))
    table = np.loadtxt(path := data("similarity/vecs.tsv"))
    assert (table.shape, best(path)) == ((586, 10), named(best(table), range(586)))
    assert mapfold("similar", path, "--top", 1).stdout.count("\n") == 587
