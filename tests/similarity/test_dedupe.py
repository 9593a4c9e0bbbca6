"""`dedupe`, against a plain loop over Python's sets."""

import gzip
import json
import unicodedata
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RANKS, mapfold, rows

import mapfold as mf
from mapfold.similarity.dedupe import candidates, verdicts


def shingles(text, length):
    folded = unicodedata.normalize("NFKC", text).lower()
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in folded).split()
    return {tuple(words[start : start + length]) for start in range(max(len(words) - length + 1, min(len(words), 1)))}


def score(left, right, measure):
    shared, both = len(left & right), len(left) + len(right)
    return shared and Fraction(
        shared, {"jaccard": both - shared, "dice": Fraction(both, 2), "overlap": min(len(left), len(right))}[measure]
    )


def naive(texts, threshold, length=5, measure="jaccard", against=None, blocks=None):
    """Each dropped row, with the earliest kept row that it matches and their score."""
    kept, dropped = {n: shingles(text, length) for n, text in enumerate(against or ())}, []
    for row, own in enumerate(shingles(text, length) for text in texts):
        others = (n for n in kept if not blocks or None is not blocks[row] == blocks[n])
        if (match := next((n for n in others if score(own, kept[n], measure) >= threshold), None)) is not None:
            dropped.append((row, match, float(score(own, kept[match], measure))))
        elif against is None:
            kept[row] = own
    return dropped


def corpus(random, count, length, vocabulary, change):
    """Copies of earlier texts or of the last one, with words changed, cut and added."""
    pages = []
    for _ in range(count):
        page = random.integers(0, vocabulary, random.integers(0, 2 * length))
        if pages and random.random() < 0.85:
            source = pages[random.choice([-1, -1, 0, random.integers(len(pages))])]
            source = np.where(
                random.random(len(source)) < change * random.random(), random.integers(0, vocabulary), source
            )
            page = np.append(source[random.integers(2) :], page[: random.integers(2)])
        pages.append(page)
    return [" ".join(f"w{word}" for word in page) for page in pages]


def outcome(table, **options):
    kept = mf.dedupe(table, text="text", dropped="dropped.parquet", **options).to_arrow()
    return kept, list(zip(*pq.read_table("dropped.parquet").to_pydict().values(), strict=True))


@settings(max_examples=40)
@given(
    st.sampled_from([(1, 3, 5), (40, 4, 6), (150, 20, 30), (150, 60, 10**6)]),
    st.sampled_from([1, 2, 5]),
    st.sampled_from(["jaccard", "jaccard", "dice", "overlap"]),
    st.sampled_from(["alone", "alone", "against", "blocks"]),
    st.sampled_from([300, 3000, None]),
    st.integers(0, 2**32),
)
def test_exactly_the_rows_of_a_plain_loop(run, shape, length, measure, mode, split_bytes, seed):
    random = np.random.default_rng(seed)
    texts = corpus(random, *shape, 0.1)
    pairs = random.integers(0, len(texts), (30, 2))
    scores = [score(shingles(texts[a], length), shingles(texts[b], length), measure) for a, b in pairs]
    threshold = random.choice([own for own in scores if own] or [1])  # on a score
    against = texts[::3] if mode == "against" else None
    blocks = random.choice(["a", "a", "b", None], len(texts)).tolist() if mode == "blocks" else None
    table = {"n": list(range(len(texts))), "text": texts, **({"part": pa.array(blocks, pa.string())} if blocks else {})}
    options = {"threshold": float(threshold), "shingle": length, "measure": measure, "block": blocks and "part"}
    options["against"] = against and {"text": against}

    def main():
        with mock.patch.object(candidates, "_KEY_MASK", 7 if seed % 3 else 2**31 - 1):  # so that groups fall together
            return outcome(table, **options), mf.dedupe(table, text="text", **options).to_arrow()

    (kept, dropped), unlisted = run(main, split_bytes=split_bytes)
    assert dropped == naive(texts, threshold, length, measure, against, blocks)
    assert kept["n"].to_pylist() == sorted(set(range(len(texts))) - {row for row, _, _ in dropped})
    assert unlisted == kept


@settings(max_examples=40)
@given(
    st.lists(st.text("aB1 .Σς\u0301eé\u2019\xa0ﬁ漢😀İⅧ\u1100\u1161\0", max_size=9), min_size=2, max_size=12),
    st.sampled_from([1, 2]),
)
def test_shingles_are_of_normalised_words(texts, length):
    sets = [shingles(text, length) for text in texts]
    expected = [
        (a, b, float(score(sets[a], sets[b], "jaccard")))
        for b in range(len(sets))
        for a in range(b)
        if sets[a] & sets[b]
    ]
    assert rows(mf.similar({"text": texts}, text="text", shingle=length, threshold=1e-9)) == sorted(expected)


def test_a_chain_loses_nothing_and_takes_few_rounds(run):
    texts = [" ".join(f"w{word}" for word in range(start, start + 50)) for start in range(0, 6000, 3)]

    def main():
        with mock.patch.object(verdicts, "_sweep", wraps=verdicts._sweep) as sweep:
            return rows(mf.dedupe({"text": texts})), sweep.call_count

    kept, sweeps = run(main)
    assert kept == [(text,) for text in texts[::2]]
    assert sweeps < 20


@pytest.mark.parametrize(("change", "body", "kept"), [(0.002, 0, 1), (0, 60, 3000)])
def test_near_copies_and_a_shared_header_take_few_comparisons(change, body, kept):
    random, page = np.random.default_rng(0), np.arange(340)
    pages = [np.where(random.random(340) < change, random.integers(999, 10**9), page) for _ in range(2999)]
    texts = [" ".join(map(str, [*own, *random.integers(10**9, size=body)])) for own in [page, *pages]]
    result = mf.dedupe({"text": texts})
    assert kept <= len(result.to_arrow()) <= kept + 3
    assert result.stats["phases"].get("compare", {"steps": [0]})["steps"][0] < 6000


def test_loose_copies_are_sifted_by_their_sketches_without_loss():
    random, page = np.random.default_rng(0), np.arange(300)
    pages = [
        np.where(random.random(300) < 0.04 * random.random(), random.integers(999, 1020), page) for _ in range(400)
    ]
    texts = [" ".join(map(str, own)) for own in pages]
    assert (
        outcome({"text": texts})[1]
        == outcome({"text": texts}, memory="400K", threads=1)[1]
        == naive(texts, Fraction(4, 5))
    )


def write_corpus(folder):
    texts = corpus(np.random.default_rng(1), 600, 40, 10**6, 0.05)
    lines = [json.dumps({"id": f"p{n}", "text": text, "n": n}) + "\n" for n, text in enumerate(texts)]
    Path(folder).mkdir()
    Path(folder, "a.jsonl").write_text("".join(lines[:300]))
    Path(folder, "b.jsonl.gz").write_bytes(gzip.compress("".join(lines[300:]).encode()))
    dropped = naive(texts, Fraction(4, 5))
    return "".join(line for n, line in enumerate(lines) if n not in {row for row, _, _ in dropped}), dropped


def test_the_same_bytes_on_any_ranks_and_budget_and_after_a_resume():
    expected, dropped = write_corpus("pages")

    def main(name, stop=None):
        calls, decide = iter(range(10**6)), verdicts.Verdicts._decide

        def interrupted(*arguments, **options):
            if next(calls) == stop:
                raise mf.JobError("stopped")
            return decide(*arguments, **options)

        with mock.patch.object(verdicts.Verdicts, "_decide", interrupted):
            result = mf.dedupe("pages", text="text", id="id", dropped=f"{name}.csv", split_bytes=9000)
        result.write(f"{name}.jsonl")
        result.write(f"{name}.parquet")
        return result.stats

    for size, threads in ((1, 2), (2, 1), (3, 2), (7, 1)):
        RANKS[size](main, size, threads=threads)
    assert RANKS[1](main, "small", memory="200K", threads=1)["bytes_spilled"]
    with pytest.raises(mf.JobError, match="stopped"):
        RANKS[3](main, "resumed", 2, checkpoint="ck", checkpoint_every=0)
    stats = RANKS[2](main, "resumed", checkpoint="ck")
    assert "resumed after 2 rounds" in str(stats["notes"])
    assert stats["tasks_restored"] > 10
    for ending in ("csv", "jsonl", "parquet"):
        assert len({path.read_bytes() for path in Path().glob(f"*.{ending}")}) == 1
    assert Path("1.jsonl").read_text() == expected
    assert pd.read_csv("1.csv").values.tolist() == [[f"p{a}", f"p{b}", pytest.approx(own)] for a, b, own in dropped]


def test_json_lines_keep_their_values(run, file):
    first = '{"text": " A b\ufeff c ", "n": 1, "x": 1.50, "big": 12345678901234567890, "tags": ["a"], "meta": {"k": 1}}'
    last = '{"n":3,"x":2,"text":"other","late":true,"tags":[]}'
    file("t.jsonl", f'\ufeff{first}\r\n\r\n{{"text": "a B c!", "n": 2}}\r\n{last}')

    def main():
        (result := mf.dedupe("t.jsonl", text="text", split_bytes=50)).write("kept.jsonl")
        result.write_parts("lines", "jsonl.gz")
        result.write_parts("parts")
        return result.to_arrow()

    table = run(main)
    assert Path("kept.jsonl").read_text() == f"{first}\n{last}\n"
    assert (
        b"".join(gzip.decompress(path.read_bytes()) for path in sorted(Path("lines").iterdir())).decode()
        == f"{first}\n{last}\n"
    )
    assert table.to_pydict() == {
        "text": [" A b\ufeff c ", "other"],
        "n": [1, 3],
        "x": [1.5, 2],
        "big": ["12345678901234567890", None],
        "tags": [["a"], []],
        "meta": ['{"k": 1}', None],
        "late": [None, True],
    }
    assert pq.read_table("parts").to_pydict() == table.to_pydict()


def test_parquet_keeps_its_types(run):
    table = pa.table(
        {"text": ["a b", None, "A, b", None], "at": pa.array([1, 2, 3, 4], pa.timestamp("ms")), "s": [{"k": [1]}] * 4}
    )
    pq.write_table(table, "t.parquet", 1)
    run(lambda: mf.dedupe("t.parquet", text="text").write("kept.parquet"))
    assert pq.read_table("kept.parquet").to_pylist() == table.take([0, 1, 3]).to_pylist()


def test_a_frame_keeps_its_index_and_types(run):
    frame = pd.DataFrame({"text": ["a", "A", "b"], 5: pd.array([2**60 + 1, 1, None], "Int64")}, [30, 20, 10])
    frame["month"] = pd.period_range("2020-01", periods=3, freq="M")
    pd.testing.assert_frame_equal(run(lambda: mf.dedupe(frame, text="text").to_pandas()), frame.iloc[[0, 2]])
    mf.dedupe(frame, text="text").write("kept.csv")
    assert Path("kept.csv").read_text() == f"text,5,month\na,{2**60 + 1},2020-01\nb,,2020-03\n"


def test_half_a_surrogate_pair_is_found(file):
    with pytest.raises(mf.InputError, match="line 2 holds half of a surrogate pair"):
        mf.dedupe(file("t.jsonl", '{"text": "a"}\n{"text": " cut \\ud83d"}\n'), text="text")


def test_other_measures(run):
    table = {"name": ["Acme Limited", "Zenith", "ACME Limited.", "Zenith"], "v": [[0, 0], [0, 2], [0, 1], [0, 0]]}
    assert (
        run(lambda: mf.dedupe(table, text="name", tokens="trigrams", threshold=0.7).to_arrow()["name"].to_pylist())
        == table["name"][:2]
    )
    run(lambda: mf.dedupe(table, vector="v", measure="euclidean", threshold=1, dropped="d.csv"))
    assert Path("d.csv").read_text() == "id,match,distance\n2,0,1\n3,0,0\n"


def test_the_command(file):
    file("t.csv", "id;text;note\n7;Café au lait;\n8;CAFE au lait!;x\n9;tea;y\n")
    job = ["dedupe", "t.csv", "--text", "text", "--fold-accents"]
    assert (
        mapfold(*job, "--id", "id", "--dropped", "d.csv", "--ranks", 2).stdout
        == "id,text,note\n7,Café au lait,\n9,tea,y\n"
    )
    assert Path("d.csv").read_text() == "id,match,similarity\n8,7,1\n"
    assert "also reads or writes" in mapfold(*job, "--dropped", "k.csv", "-o", "k.csv", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": True}, "give text= or vector="),
        ({"text": "a", "dropped": "t.csv"}, "also reads it"),
        ({"text": "a", "dropped": "d.txt"}, "the ending .txt"),
        ({"text": "a", "threshold": 80}, "at most 1"),
        ({"text": "a", "tokens": "words", "shingle": 3}, "shingle= applies only"),
        ({"vector": "a", "measure": "euclidean"}, "give threshold="),
    ],
)
def test_wrong_requests(file, options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.dedupe(file("t.csv", "a,b\nx,y\nx,z\n"), **options)


def test_a_table_without_rows_or_words(run, file):
    file("t.csv", "text,n\n")
    assert run(lambda: rows(mf.dedupe("t.csv", text="text", dropped="d.csv"))) == []
    assert run(lambda: rows(mf.dedupe({"text": ["", "!", "!"]}))) == [("",), ("!",), ("!",)]
