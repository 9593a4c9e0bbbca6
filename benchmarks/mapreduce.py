"""MapReduce beside DuckDB, Polars and Dask."""

import filecmp
import math
import os
import tempfile
import time
import zlib
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import mapfold as mf
from benchmarks.harness import DATA, SCALING, in_child, peak_megabytes, race, ratio, row, scaling, seconds, table, timed
from mapfold.mapreduce.columns import batch
from mapfold.mapreduce.columns.key_order import key_order
from mapfold.runtime.arrays import stable_order

# DuckDB's fastest way to split at ASCII white space; regexp_split_to_array takes several times as long.
WORDS_SQL = r"""
SELECT word, count(*) AS count FROM (
    SELECT unnest(string_split(replace(replace(replace(line, e'\t', ' '), chr(11), ' '), e'\f', ' '), ' ')) AS word
    FROM read_csv(?, columns = {'line': 'VARCHAR'}, delim = e'\x01', quote = '', escape = '', header = false,
                  auto_detect = false)
) WHERE word <> '' GROUP BY word ORDER BY count DESC, word
"""


def duck():
    import duckdb

    return duckdb.connect(config={"threads": 1}).execute("SET enable_progress_bar = false")


@contextmanager
def text_file(write, size):
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/text.txt", "wb") as file:
            write(file, size)
        yield path


def real_text(file, size):
    """Three books and 20 Newsgroups, as UTF-8 with LF, over and over."""
    books = {"moby-dick-2701-0.txt": "utf-8-sig", "don-quijote-2000-8.txt": "latin-1", "debian-faq.zh-cn.txt": "utf-8"}
    text = "".join((DATA / "text" / name).read_text(encoding) for name, encoding in books.items()).encode()
    text += pa.input_stream(DATA / "similarity/20newsgroups-train.tab.gz").read().replace(b"\r", b"")
    for _ in range(-(-size // len(text))):
        file.write(text)


def zipf_text(file, size, distinct=10_000_000):
    """Random words of 6 to 12 letters, ten a line. Each occurs once, and the rest are drawn with chance 1 / rank."""
    random = np.random.default_rng(0)
    letters = random.integers(97, 123, (distinct, 13), np.uint8)
    codes = random.choice(26**6, distinct, replace=False)
    letters[:, :6] = 97 + codes[:, None] // 26 ** np.arange(6) % 26
    lengths = random.integers(6, 13, distinct)
    draws = np.exp(random.uniform(0, np.log(distinct), size // 10 - distinct)).astype(np.int32) - 1
    tokens = random.permutation(np.concatenate([np.arange(distinct, dtype=np.int32), draws]))
    for start in range(0, len(tokens), 1_000_000):
        lot = tokens[start : start + 1_000_000]
        cells = letters[lot]
        cells[np.arange(len(lot)), lengths[lot]] = np.where(np.arange(len(lot)) % 10 == 9, 10, 32)
        file.write(cells[np.arange(13) <= lengths[lot, None]].tobytes())


def same_tables(results, tolerance=0):
    (keys, values), *others = ([column.combine_chunks() for column in found.columns] for found in results.values())
    for other_keys, other_values in others:
        assert other_keys.cast(keys.type).equals(keys)
        np.testing.assert_allclose(other_values.cast(values.type), values, rtol=tolerance)


def versus(name, times):
    best = min(value for peer, value in times.items() if peer != "Mapfold")
    row(name, *map(seconds, times.values()), ratio(best / times["Mapfold"]))


def wordcount():
    """From a file of 1 GB to a table of words sorted by count, one core."""
    import polars as pl

    def with_polars(path):
        lines = pl.scan_csv(path, has_header=False, separator="\x01", quote_char=None, schema={"word": pl.String})
        words = lines.select(pl.col("word").str.replace_many(["\t", "\v", "\f"], [" "] * 3).str.split(" ").explode())
        counts = words.filter(pl.col("word") != "").group_by("word").len()
        return counts.sort(["len", "word"], descending=[True, False]).collect(engine="streaming").to_arrow()

    table("Text", "DuckDB", "Polars", "Mapfold", "Ratio to the faster")
    for name, write in (("Real", real_text), ("Zipf, 10M distinct words", zipf_text)):
        with text_file(write, 10**9) as path:
            contenders = {
                "DuckDB": lambda path=path: duck().sql(WORDS_SQL, params=[path]).to_arrow_table(),
                "Polars": partial(with_polars, path),
                "Mapfold": lambda path=path: mf.wordcount(path).to_arrow(),
            }
            versus(name, race(contenders, same_tables))


def python_counts(path):
    return mf.read_lines(path).map(lambda _, line: ((word, 1) for word in line.split())).fold("sum").collect(root=0)


def counts_by(path):
    return mf.read_lines(path).count_by(lambda _, line: line.split()).collect(root=0)


def plain_python():
    """Word count with plain Python functions on 100 MB of real text."""
    import dask.bag

    def with_dask(path):
        words = dask.bag.read_text(path, blocksize="16MB").map(str.split).flatten()
        return sorted(words.frequencies().compute(scheduler="synchronous"))

    def same_counts(results):
        assert results["dask.bag"] == results["Mapfold"]

    with text_file(real_text, 10**8) as path:
        table("One core", "dask.bag", "Mapfold", "Ratio")
        for name, count in (("`count_by`", counts_by), ("`map` and `fold`", python_counts)):
            versus(name, race({"dask.bag": partial(with_dask, path), "Mapfold": partial(count, path)}, same_counts))
    with text_file(real_text, 4 * 10**8) as path:
        print()
        table(*SCALING)
        digest = lambda path: zlib.crc32(repr(python_counts(path)).encode())  # noqa: E731
        warm_up = partial(digest, DATA / "text/debian-faq.zh-cn.txt")
        scaling("400 MB", lambda: partial(digest, path), lambda: warm_up, threads=False)


def out_of_core():
    """Collate, reduce and write pairs of two 8-byte numbers, 20 a key, one thread, each run in a fresh process."""

    def job(size, memory, path):
        count, lot = size // 16, 1 << 18

        def make(tasks, _):
            random = np.random.default_rng(tasks[0])
            return random.integers(0, count // 20, lot), random.random(lot)

        def run(tasks):
            groups = mf.Pairs.from_tasks(tasks).map_batches(make).collate()
            groups.reduce_batches(lambda keys, at, values: (keys, np.add.reduceat(values, at[:-1]))).write(path)

        with mf.options(threads=1, memory=memory):
            run(2)
            return timed(lambda: run(count // lot))[0], peak_megabytes()

    def median(*arguments):
        return np.median([in_child(partial(job, *arguments)) for _ in range(3)], axis=0)

    table("Data", "Budget", "Time", "Peak memory", "Budget + 400 MB", "Time beside the row above")
    with tempfile.TemporaryDirectory() as folder:
        previous = None
        for size, budget in ((640, 16384), (640, 64), (6400, 64)):
            spent, peak = median(size << 20, budget << 20, f"{folder}/{size}-{budget}.parquet")
            figures = (f"{size:,} MB", f"{budget:,} MB", seconds(spent), f"{peak:.0f} MB", f"{budget + 400:,} MB")
            row(*figures, ratio(spent / previous) if previous else "-")
            previous = spent
        assert filecmp.cmp(Path(folder, "640-16384.parquet"), Path(folder, "640-64.parquet"), shallow=False)


def balance():
    """A map of busy Python tasks on two ranks, one of which takes ten times as long for each."""

    def main(count, cost, slow):
        def task(number, _):
            until = time.perf_counter() + cost * (10 if mf.world().rank == slow else 1)
            while time.perf_counter() < until:
                pass
            return [(0, number)]

        mf.Pairs.from_tasks(2).fold("sum").collect()
        spent, total = timed(lambda: mf.Pairs.from_tasks(count).map(task).fold("sum").collect())
        assert total == [(0, sum(range(count)))]
        return spent

    table("Tasks", "Slow rank", "Ideal", "Time", "Ratio")
    for count, cost in ((200, 0.02), (2000, 0.002)):
        for slow in (0, 1):
            spent, ideal = np.median([mf.run(main, count, cost, slow, ranks=2) for _ in range(3)]), count * cost / 1.1
            row(f"{count:,} of {cost * 1000:g} ms", slow, seconds(ideal), seconds(spent), ratio(spent / ideal))


def own_kernels():
    """Code that stands in for a library call, beside that call, on 2M words or numbers and one core."""
    random = np.random.default_rng(0)
    numbers = random.integers(0, 10**6, 2 * 10**6)
    words = [f"word{number}" for number in (random.zipf(1.2, len(numbers)) % 10**6).tolist()]
    texts = pa.array(words, pa.large_string())

    def drained(least):
        with mock.patch.object(batch, "_WORTH_A_KERNEL", least):
            stream = batch.Stream(records=((word, 1) for word in words), values=batch.Values.LENT)
            return batch.Batch.join(list(stream.batches())).keys

    def are_equal(results):
        assert pa.array(results["plain"]).cast(results["own"].type) == results["own"]

    rows = {
        "Python pairs to columns (`unzip.py`)": (partial(drained, math.inf), partial(drained, batch._WORTH_A_KERNEL)),
        "Sorting texts": (lambda: pc.sort_indices(texts), lambda: pa.array(key_order(texts))),
        "Sorting integers stably": (
            lambda: np.argsort(numbers, kind="stable"),
            lambda: pa.array(stable_order(numbers)),
        ),
    }
    table("Work", "With Python, Arrow or NumPy", "Mapfold", "Ratio")
    for name, (plain, own) in rows.items():
        times = race({"plain": plain, "own": own}, are_equal, runs=5)
        row(name, *map(seconds, times.values()), ratio(times["plain"] / times["own"]))


BENCHMARKS = (own_kernels, out_of_core, balance, *((wordcount, plain_python) if os.path.isdir(DATA) else ()))
if not DATA.is_dir():
    print("The word counts are skipped, because ../shared/data is absent.")
