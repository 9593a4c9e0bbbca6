"""Jobs keep to their budget, or are refused within it and with a budget that is enough."""

import re
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import RANKS, mapfold

import mapfold as mf
from benchmarks import memory
from mapfold.data.nodes import extent
from mapfold.runtime import statistics
from mapfold.runtime.job import Job
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.memory.store import Store
from mapfold.runtime.options import Options
from mapfold.runtime.settings import parse_size
from mapfold.runtime.splits import Splits
from mapfold.similarity.options import TOKENS
from mapfold.similarity.reading import sources, tokens

KINDS = {
    "similar": ("two texts of 27 MB", "5M distinct words"),
    "components": ("10M edges", "names of 200 letters"),
    "run": ("a Parquet row group of 40M rows",),
    "route": ("10M edges",),
    "tree predict": ("1,000 classes, 4 threads",),
    "backlinks": ("one page of 33 MB",),
}


@pytest.mark.parametrize(("job", "large"), [(job, large) for job in KINDS for large in KINDS[job]])
def test_the_peak_is_within_the_budget(job, large):
    (case,) = (case for case in memory.CASES if case[:2] == (job, large))
    assert memory.measure(*case)


def at_the_advised_budget(run, call):
    with pytest.raises(mf.InputError, match="use memory=") as refusal:
        run(call, memory="64K")
    return run(call, memory=re.search(r"memory='(\S+)'", str(refusal.value))[1])


JOBS = {
    "components": lambda: mf.components("edges.csv"),
    "pagerank": lambda: mf.pagerank("edges.csv", undirected=True),
    "communities": lambda: mf.communities("edges.csv"),
    "spread": lambda: mf.spread("edges.csv", labels="known.csv"),
    "structure": lambda: mf.structure("edges.csv", directed=True),
    "centrality": lambda: mf.centrality("edges.csv", undirected=True, sample=20),
    "distances": lambda: mf.distances("edges.csv", undirected=True, cutoff=2),
    "similar nodes": lambda: mf.similar("edges.csv", graph=True, undirected=True, top=2),
    "similar texts": lambda: mf.similar("edges.csv", text="source", id="target", top=1, tokens="words"),
}


@pytest.mark.parametrize("spelling", ["{}", "{}000000", "node {}"])
@pytest.mark.parametrize("job", JOBS)
def test_the_first_advice_is_enough_and_changes_no_result(run, file, job, spelling):
    ends = np.random.default_rng(0).integers(1, 4000, (6000, 2))
    file("edges.csv", "source,target\n" + "".join(f"{spelling},{spelling}\n".format(*pair) for pair in ends))
    file("known.csv", "node,label\n" + "".join(f"{spelling.format(node)},c{node % 9}\n" for node in set(ends[:30, 0])))
    assert at_the_advised_budget(run, lambda: JOBS[job]().to_arrow()) == JOBS[job]().to_arrow()


def test_the_advice_allows_for_strong_components_that_gather_every_edge(run):
    ends = np.sort(np.random.default_rng(0).integers(0, 1000, (100_000, 2)), axis=1)  # so there is no cycle
    edges = {"source": ends[:, 0], "target": ends[:, 1]}
    found = at_the_advised_budget(run, lambda: mf.components(edges, strong=True, directed=True).to_arrow())
    assert found["node"] == found["component"]


def test_kmeans_is_advised_little_more_than_its_rows_take(run):
    rows = np.random.default_rng(0).random((20_000, 50))
    with pytest.raises(mf.InputError) as refusal:
        run(lambda: mf.kmeans(rows, clusters=2), memory="64K")
    assert parse_size(re.search(r"memory='(\S+)'", str(refusal.value))[1]) < 1.6 * rows.nbytes


def test_the_advice_is_for_the_largest_file(run, file):
    for number, size in enumerate((20_000, 900_000, 50_000)):
        file(f"texts/{number}.txt", "x" * size)
    assert at_the_advised_budget(run, lambda: mf.read_files("texts").count()) == 3


def test_stores_make_room_for_what_a_job_requires():
    def spilled():
        return sum(amount for (_, measure), amount in statistics.reading().items() if measure == "bytes_spilled")

    with Job(Options(memory="400M")).running("test"):
        before, store = spilled(), Store()
        items = [store.put(np.full(1 << 20, number), 8 << 20) for number in range(12)]
        assert spilled() == before
        require("a matrix", each=390 << 20)
        assert spilled() - before > 64 << 20
        assert [item.get()[-1] for item in items] == list(range(12))


@pytest.mark.parametrize("count", [0, 100, 300_000])
@pytest.mark.parametrize("kind", [pa.int64(), pa.large_string()])
def test_distinct_values_are_counted_to_a_few_percent(run, kind, count):
    def main():
        columns = Splits.of(range(6)).dealt().then(lambda n: [pa.array(np.arange(count * n // 5)).cast(kind)])
        return extent.extent(columns, 10**9, 10**10).count

    assert run(main, memory="1M") == pytest.approx(count, rel=0.04)


@pytest.mark.parametrize("budget", ["100K", "1G"])
@pytest.mark.parametrize("groups", [1, 2, 7])
def test_a_row_group_in_pieces_gives_every_row_once_and_in_order(run, groups, budget):
    table = pa.table({"n": np.arange(7000), "text": [None if n % 9 == 0 else f"t{n % 50}" for n in range(7000)]})
    pq.write_table(table, "rows.parquet", 7000 // groups)

    def main():
        splits = mf.read_table("rows.parquet")._as_table().select([0])
        backwards = [splits.load(index).column(0).to_pylist() for index in reversed(range(len(splits)))]
        assert len(backwards) > 4 * groups
        assert [number for part in backwards[::-1] for number in part] == list(range(7000))
        return mf.Pairs.from_table("rows.parquet", key="n", value="text").collect(sort=False)

    assert run(main, split_bytes=2000, threads=3, memory=budget) == list(enumerate(table["text"].to_pylist()))


def test_an_error_in_a_later_piece_names_its_row():
    pq.write_table(pa.table({"source": ["a"] * 4999 + [None], "target": ["b"] * 5000}), "edges.parquet")
    with pytest.raises(mf.InputError, match="row 5,000"):
        mf.components("edges.parquet", split_bytes=1000)


@pytest.mark.parametrize("joined_at_once", [0, 10**6])
@pytest.mark.parametrize("kind", TOKENS)
def test_texts_in_pieces_score_as_whole_ones_do(kind, joined_at_once):
    words = ["ΟΔΟΣ", "ﬁne", "cafe\u0301", "a-b", "x", "\u0301y", "\t", "北京"]
    draws = np.random.default_rng(0)
    texts = {"text": [" ".join(draws.choice(words, length)) for length in draws.choice([0, 1, 2, 5, 60], 80)]}

    def pairs():
        shingle = 2 if kind == "shingles" else None
        return mf.similar(texts, text="text", tokens=kind, shingle=shingle, threshold=0.1).to_arrow()

    whole = pairs()
    with mock.patch.object(tokens, "_PIECE_BYTES", 30), mock.patch.object(sources, "_JOINED_AT_ONCE", joined_at_once):
        assert pairs() == whole
    assert len(whole) > 100


def test_one_pair_both_ways_is_found_among_more_edges_than_fit():
    count = 300_000
    sources, targets = np.append(np.arange(count), count - 1), np.append(np.arange(count) + 1, count - 2)
    pq.write_table(pa.table({"source": sources, "target": targets}), "edges.parquet", 10_000)
    assert RANKS[3](lambda: mf.read_graph("edges.parquet").directed, memory="8M")
    assert mf.read_graph("edges.parquet", memory="8M").directed


def test_a_small_budget_runs_fewer_threads():
    def threads(budget):
        return mf.components({"source": [1], "target": [2]}, threads=16, memory=budget).stats["threads"]

    assert [threads(budget) for budget in ("100M", "1G", "4G")] == [4, 8, 16]


def test_a_few_long_names_do_not_make_the_output_seem_huge():
    memory.edges("edges.csv", 20_000, 10**7, lambda numbers: memory.named(numbers, 199))
    dry = mapfold("distances", "edges.csv", "--directed", "--cutoff", 1, "--dry-run", "-o", "out.parquet").stdout
    assert parse_size(re.search(r"(\S+) in out.parquet", dry)[1]) < 100 << 20


def test_the_advice_is_enough_where_it_would_let_more_threads_run():
    texts = {"text": ["x" * (1 << 21), "x"]}
    with pytest.raises(mf.InputError, match="use memory=") as refusal:
        mf.similar(texts, text="text", top=1, threads=16, memory="100M")
    budget, threads = re.search(r"memory='(\S+)' threads=(\d+)", str(refusal.value)).groups()
    assert not len(mf.similar(texts, text="text", top=1, threads=int(threads), memory=budget).to_arrow())


@pytest.mark.parametrize("kind", TOKENS)
def test_texts_without_a_vocabulary(run, kind):
    assert run(lambda: len(mf.similar({"text": ["", " "]}, text="text", tokens=kind, top=1).to_arrow())) == 0


def test_a_row_group_of_long_repeated_texts_is_cut():
    texts = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 5000])
    pq.write_table(pa.table({"text": texts}), "texts.parquet", store_schema=False)
    assert mf.read_table("texts.parquet")._as_table().select([0]).load(0).column(0).nbytes < 8 << 20
