"""What a checkpoint costs at the default interval."""

import filecmp
import shutil
import tempfile
from contextlib import chdir

import numpy as np
import scipy.sparse

import mapfold as mf
from benchmarks import memory
from benchmarks.distances import dense_graph, rmat_graph
from benchmarks.harness import one_core, race, row, seconds, table

SCALES = {f"w{number}": number % 7 for number in range(100_000)}


def make_inputs():
    mf.generate_graph(200_000, 4 * 10**6).write("large.parquet")
    known = np.array(mf.read_graph("large.parquet").nodes[:100])
    memory.csv("known.csv", node=known, label=memory.named(known % 5))
    mf.generate_graph(16_000, 160_000, weighted=True).write("graph.parquet")
    mf.generate_graph(3600, 200_000, weighted=True).write("small.parquet")
    mf.generate_table(10**6, 20).write("table.parquet")
    mf.fit_tree("table.parquet", "y", kind="boosted", trees=30).save("model.json")
    memory.lines("words.txt", memory.draws().zipf(1.2, (10**6, 10)) % 10**6)
    memory.lines("texts.txt", memory.draws().zipf(1.2, (30_000, 10)) % 10**6)
    memory.site("site", 1000, 500)
    np.save("a.npy", memory.draws().random((4000, 4000)))
    sparse = scipy.sparse.random_array((10**6, 10**6), density=3e-6, rng=memory.draws(), format="csr")
    scipy.sparse.save_npz("a.npz", sparse)


def count_words():
    return mf.read_lines("words.txt").map(lambda _, line: ((word, 1) for word in line.split())).fold("sum")


def look_up_words():
    lines = mf.read_lines("words.txt").map(lambda place, line: [(place[1], line.split())])
    return lines.map_values(lambda words: sum(SCALES.get(word, 0) for word in words))


def shuffle_batches():
    def draw(keys, _):
        numbers = np.random.default_rng(int(keys[0])).integers(0, 10**6, 10**6)
        return numbers, numbers

    groups = mf.Pairs.from_tasks(40).map_batches(draw).collate()
    return groups.reduce_batches(lambda keys, offsets, _: (keys, np.diff(offsets)))


def rounds_on_a_table():
    totals = mf.SharedTable("sum", 4, size=10**6)

    def add(partition, totals):
        totals.update_many(own := totals.key_range(partition), np.ones(len(own)))

    with mf.options(checkpoint_every=60):
        for number in range(mf.restore({"totals": totals}).get("rounds", 0), 60):
            mf.launch(add, totals)
            mf.checkpoint({"totals": totals}, rounds=number + 1)
    return totals.to_pairs()


#: Each gives a result, which is written to a file with this ending.
JOBS = {
    "`distances`, by searches": (lambda: mf.distances("graph.parquet"), "npy"),
    "`distances`, with a cutoff": (lambda: mf.distances("graph.parquet", cutoff=0.35), "parquet"),
    "`distances`, `floyd-warshall`": (lambda: mf.distances("small.parquet", method="floyd-warshall"), "npy"),
    "`centrality`": (lambda: mf.centrality("graph.parquet", weights_are="length", sample=3000), "parquet"),
    "`pagerank`": (lambda: mf.pagerank("large.parquet", iterations=400), "parquet"),
    "`components`": (lambda: mf.components("large.parquet"), "parquet"),
    "`structure`": (lambda: mf.structure("large.parquet"), "parquet"),
    "`communities`": (lambda: mf.communities("large.parquet"), "parquet"),
    "`spread`": (lambda: mf.spread("large.parquet", labels="known.csv"), "parquet"),
    "`kmeans`": (lambda: mf.kmeans("table.parquet", clusters=50, iterations=20), "parquet"),
    "`dedupe`": (lambda: mf.dedupe("words.txt", format="lines"), "parquet"),
    "`similar`": (lambda: mf.similar("texts.txt", format="lines", tokens="words", top=10), "parquet"),
    "`tree fit`": (lambda: mf.fit_tree("table.parquet", "y", kind="boosted", trees=50)._importance_table(), "csv"),
    "`tree predict`": (lambda: mf.load_model("model.json").predictions("table.parquet"), "parquet"),
    "`wordcount`": (lambda: mf.wordcount("words.txt"), "parquet"),
    "`backlinks`": (lambda: mf.backlinks("site"), "parquet"),
    "`matmul`, dense": (lambda: mf.matmul("a.npy", "a.npy"), "npy"),
    "`matmul`, sparse": (lambda: mf.matmul("a.npz", "a.npz"), "parquet"),
    "Word count in plain Python": (count_words, "parquet"),
    "A mapper with a dict of 100,000 words": (look_up_words, "parquet"),
    "A shuffle of batches": (shuffle_batches, "parquet"),
    "Rounds on a shared table": (rounds_on_a_table, "parquet"),
}


def cost(name):
    job, ending = JOBS[name]

    def run(output, checkpoint):
        with mf.options(checkpoint=checkpoint):
            job().write(output)
        shutil.rmtree("progress", ignore_errors=True)
        return output

    def check(outputs):
        assert filecmp.cmp(*outputs.values(), shallow=False)

    ways = {"without": lambda: run(f"without.{ending}", None), "with": lambda: run(f"with.{ending}", "progress")}
    times = race(ways, check, runs=5)
    row(name, *map(seconds, times.values()), f"{times['with'] / times['without'] - 1:+.1%}")


def every_job():
    """Each job without a checkpoint and with one, on one core."""
    table("Job", "Without", "With", "Cost")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with one_core():
            make_inputs()
        for name in JOBS:
            cost(name)


def long_jobs():
    """Jobs of over a minute on two threads, which save while they run."""
    table("Job", "Time", "In checkpoints", "Share")
    for name, job in (
        ("`floyd-warshall`, 9,728 nodes", lambda: mf.distances(dense_graph(9728), method="floyd-warshall")),
        ("PageRank, 10M edges, 8,000 rounds", lambda: mf.pagerank(rmat_graph(10**6, 10**7, False), iterations=8000)),
    ):
        with tempfile.TemporaryDirectory() as folder, mf.options(checkpoint=folder, threads=2):
            stats = job().stats
        saving = stats["phases"]["checkpoint"]["seconds"][0]
        row(name, f"{stats['seconds']:.0f} s", f"{saving:.2f} s", f"{saving / stats['seconds']:.1%}")


BENCHMARKS = (every_job, long_jobs)
