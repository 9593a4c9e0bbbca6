import gzip
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS, data, mapfold

import mapfold as mf


def test_tasks_files_and_chunks(run, file):
    file("in/a.txt", "\ufeffone\n\n\ntwo\nlines\n\nthree")
    file("in/b.txt", "")

    def main():
        chunks = [
            mf.read_chunks("in", ending=ending).map(lambda _, text: [(0, text)]) for ending in (None, "\n\n", "es")
        ]
        whole = mf.Pairs.from_tasks(3).collect(), mf.list_files("in").collect(), mf.read_files("in").collect()
        return *whole, [[text for _, text in pairs.collect()] for pairs in chunks]

    tasks, sizes, texts, (lines, paragraphs, others) = run(main, split_bytes=1)
    assert (tasks, sizes) == ([(0, 3), (1, 3), (2, 3)], [("in/a.txt", 25), ("in/b.txt", 0)])
    assert texts == [("in/a.txt", "one\n\n\ntwo\nlines\n\nthree"), ("in/b.txt", "")]
    assert lines == texts[0][1].splitlines(keepends=True)
    assert paragraphs == ["one\n\n\n", "two\nlines\n\n", "three"]
    assert others == ["one\n\n\ntwo\nlines", "\n\nthree"]


@given(st.text("ab\n", max_size=30), st.sampled_from([None, "a", "\n\n", "ab\n"]), st.integers(1, 9), st.booleans())
def test_chunks_lose_nothing_and_end_where_records_do(file, text, ending, size, compressed):
    path = file("text.gz", gzip.compress(text.encode())) if compressed else file("text.txt", text)
    with mf.options(split_bytes=size):
        chunks = [chunk for _, chunk in mf.read_chunks(path, ending=ending).collect()]
    assert "".join(chunks) == text
    assert all(chunk.endswith(ending or "\n") for chunk in chunks[:-1])


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
def test_joins_match_pandas(run, how):
    left, right = [("a", 1), ("b", 2), ("a", 3)], [("c", 4), ("a", 5), ("a", 6)]
    found = run(lambda: mf.Pairs.from_items(left).join(mf.Pairs.from_items(right), how).collect())
    merged = pd.DataFrame(left).merge(pd.DataFrame(right), how, 0).replace(np.nan, None).values.tolist()
    assert found == sorted((key, (a, b)) for key, a, b in merged)


def test_top_by_a_function(run):
    pairs = [("c", "xx"), ("b", "x"), ("a", "yy"), ("d", "zzz")]
    assert run(lambda: mf.Pairs.from_items(pairs).top(2, len).collect(sort=False)) == [("d", "zzz"), ("a", "yy")]
    with pytest.raises(mf.InputError, match="NaN"):
        run(lambda: mf.Pairs.from_items([(1, np.nan), (2, 1.0)]).top(1))


def test_gather_and_scan():
    def main():
        seen = []
        mf.Pairs.from_tasks(6).gather(2).scan(lambda number, _: seen.append(number) or "ignored")
        mf.Pairs.from_items([(2, "a"), (2, "b")]).collate(3, int).scan(lambda *group: seen.append(group))
        return seen

    assert RANKS[3].each(main) == [[0, 1, 2], [3, 4, 5], [(2, ["a", "b"])]]


def test_broadcast(run):
    assert run.each(lambda: mf.Pairs.from_tasks(2).broadcast()) == [{0: 2, 1: 2}] * run.size
    with pytest.raises(mf.InputError, match="key 1 more than once"):
        run(lambda: mf.Pairs.from_items([(1, 1), (1.0, 2)]).broadcast())


def test_keep_runs_its_steps_once_and_counters_add_up(file):
    script = """
import mapfold as mf
def note(number, _):
    mf.count("mapped")
    mf.count("sum", number)
    yield number, 0
kept = mf.Pairs.from_tasks(10).map(note).keep()
assert kept.count() == kept.count() == 10
assert mf.counters() == {"mapped": 10, "sum": 45}
"""
    assert "mapped: 10\nsum: 45\n" in mapfold("run", file("job.py", script), "--ranks", 3, "--stats", "s.json").stderr
    assert json.loads(Path("s.json").read_text())["counters"] == {"mapped": 10, "sum": 45}


def test_an_error_shows_the_users_traceback_and_the_record(file):
    script = """
import mapfold as mf
def parse(number, line):
    yield number, int(line)
mf.Pairs.from_items([(0, "")]).map(lambda *_: enumerate(["4"] * 5000 + ["oops"])).map(parse).fold("sum")
"""
    message = mapfold("run", file("job.py", script), "--ranks", 3, "--quiet", status=1).stderr
    assert message.count("Traceback") == message.count("in parse\n    yield number, int(line)") == 1
    assert message.endswith("\nwhile mapping the key 5000 with 'oops'\n")
    assert "mapfold/" not in message


def test_a_slow_rank_is_given_fewer_tasks_with_no_change_to_the_result():
    def main():
        def task(number, _):
            while number == 1 and not os.path.exists("last"):  # rank 1's first task lasts until the others are done
                time.sleep(0.01)
            if number == 39:
                Path("last").touch()
            return [(0, (number, mf.world().rank))]

        return mf.Pairs.from_tasks(40).map(task).collate().collect()[0][1]

    assert RANKS[2](main) == [(number, int(number == 1)) for number in range(40)]


@pytest.mark.parametrize("keys", [1, 300_000], ids=["one hot key", "many keys"])
def test_a_rank_sends_each_key_once(file, keys):
    script = f"""
import numpy as np, mapfold as mf
assert mf.Pairs.from_arrays(np.arange(6_000_000) % {keys}, np.ones(6_000_000, int)).fold("sum").count() == {keys}
"""
    mapfold("run", file("job.py", script), "--ranks", 2, "--threads", 2, "--stats", "s.json")
    sent = json.loads(Path("s.json").read_text())["phases"]["collate"]["bytes_sent"]
    assert max(sent) < 20_000 + 1.05 * 24 * keys / 2  # a key and its 128-bit sum, for the other rank's half


def test_a_tables_columns_get_their_types_from_all_rows(run, file):
    path = file("t.csv", "Zip;n;price;name\n" + "10;1;2;NA\n" * 40 + "007;;0,5;x\n")

    def main():
        table = mf.Pairs.from_table
        return (
            table(path).collect()[-2:],
            table(path, "zip", "price").fold("sum").collect(),
            table(path, ["n", 4], "price", text="price").distinct().collect(),
        )

    last, sums, distinct = run(main, split_bytes=50)
    assert ascii(last) == ascii(
        [
            (39, {"Zip": "10", "n": 1, "price": 2.0, "name": "NA"}),
            (40, {"Zip": "007", "n": None, "price": 0.5, "name": "x"}),
        ]
    )
    assert sums == [("007", 0.5), ("10", 80)]
    assert distinct == [((None, "x"), "0,5"), ((1, "NA"), "2")]


def test_a_stray_cell_among_numbers_is_shown(run, file):
    path = file("t.csv", "k,v\n" + "a,1\n" * 40 + "a,tbd\n")
    with pytest.raises(mf.InputError, match="line 42: column 'v' is 'tbd', which is not a number"):
        run(mf.Pairs.from_table, path, "k", "v", split_bytes=50)


def test_a_public_table_folds_as_in_pandas(run):
    frame = pd.read_csv(path := data("tables/housing.csv"))
    frame.to_parquet("housing.parquet")
    expected = frame.groupby("ocean_proximity")["total_bedrooms"].sum().to_dict()

    def total(source):
        bedrooms = mf.Pairs.from_table(source, "ocean_proximity", "total_bedrooms")
        return bedrooms.filter(lambda _, value: value is not None).fold("sum").broadcast()

    assert [run(total, source) for source in (path, "housing.parquet", frame)] == [expected] * 3


def test_a_folder_of_parts_is_replaced_whole(run):
    run(lambda: mf.Pairs.from_tasks(9).write_parts("out", "csv"))
    assert len(os.listdir("out")) == 9
    run(lambda: mf.Pairs.from_items([(2, 0.5), (1, 1)]).write_parts("out/"))
    assert pq.read_table("out").to_pydict() == {"key": [2, 1], "value": [0.5, 1]}
    assert run(lambda: mf.Pairs.from_table("out", "key", "value").collect()) == [(1, 1), (2, 0.5)]
    with pytest.raises(ZeroDivisionError):
        run(lambda: mf.Pairs.from_tasks(9).map(lambda number, _: [(number, 1 / (number - 5))]).write_parts("out"))
    assert (os.listdir(), sorted(os.listdir("out"))) == (["out"], ["part-0000000.parquet", "part-0000001.parquet"])
    run(lambda: mf.Pairs.from_tasks(0).write_parts("out", "csv"))
    assert [path.read_text() for path in Path("out").iterdir()] == ["key,value\n"]


def test_a_folder_that_holds_other_files_is_not_replaced(run, file):
    file("out/thesis.tex", "years of work")
    with pytest.raises(mf.InputError, match=r"thesis\.tex in it is not a part"):
        run(lambda: mf.Pairs.from_tasks(1).write_parts("out"))
    assert (os.listdir(), os.listdir("out")) == (["out"], ["thesis.tex"])


def test_long_ids_never_become_floats(file):
    ids = ["+5", "123456789012345678", "123456789012345679"]
    assert mf.Pairs.from_table(file("t.csv", "\n".join(["id", *ids])), "id").collect() == [(own, None) for own in ids]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda p: p([(1, np.ones(2)), (1, np.ones(1))]).fold("sum").collect(), r"shapes \(2,\) and \(1,\)"),
        (lambda p: p([(7, 0)]).join(p([("7", 0), ("A1", 0)])), "nothing could match"),
        (lambda p: p([((1, 2), (3, 4))]).collate().reduce(lambda key, own: (key, own[0])).count(), "bare pair"),
        (lambda p: p([(1, {"a": 1}), (2, {"b": 2})]).write("out.csv"), "columns"),
        (lambda p: p([(1, 1.0), (2, None)]).top(1), "None or NaN"),
    ],
)
def test_a_slip_that_would_give_a_wrong_answer_is_refused(run, slip, message):
    with pytest.raises(mf.InputError, match=message):
        run(slip, mf.Pairs.from_items)


def test_a_mapper_may_return_a_dict():
    assert mf.Pairs.from_tasks(1).map(lambda *_: {("a", "b"): 2}).collect() == [(("a", "b"), 2)]
