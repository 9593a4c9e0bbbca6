"""What can be counted of a run on many ranks, however few cores they share: memory, bytes, calls and working time."""

import math
import os
import pickle
import re
import subprocess
import sys
import tempfile
import zlib
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import mapfold as mf
from benchmarks.graphs import planted
from benchmarks.harness import ratio, row, seconds, table
from benchmarks.kmeans import blobs
from benchmarks.mapreduce import zipf_text
from mapfold.runtime import statistics
from mapfold.runtime.job import Job
from mapfold.runtime.supervision.launcher import mpiexec

RANKS, MB = (1, 4, 16, 64), 2**20
#: The inputs that warm the kernels are so much smaller.
SMALL = 1 / 200


def texts(*parts):
    return pc.binary_join_element_wise(
        *(part if isinstance(part, str) else pa.array(part).cast("string") for part in parts), ""
    )


def links(scale):
    """Ten a page, in no order. Half stay in a site of 1,000 pages, and the others are as skewed as links are."""
    random, pages = np.random.default_rng(0), int(5_000_000 * scale)
    names = texts("site", np.arange(pages) // 1000, ".org/page", random.permutation(pages))
    with pyarrow.csv.CSVWriter(
        "links.csv",
        pa.schema({"source": pa.string(), "target": pa.string()}),
        write_options=pyarrow.csv.WriteOptions(quoting_style="none"),
    ) as writer:
        for _ in range(10):
            sources = random.integers(0, pages, pages)
            near, far = sources // 1000 * 1000 + random.integers(0, 1000, pages), pages * random.random(pages) ** 2
            targets = np.where(random.random(pages) < 0.5, near, far.astype(int))
            writer.write(pa.table([names.take(sources), names.take(targets)], ["source", "target"]))


def titles(scale):
    """Twelve words each, by Zipf's law. One in five is an earlier one with a word changed, or with none."""
    random, count = np.random.default_rng(0), int(2_500_000 * scale)
    words = np.exp(random.uniform(np.log(20), np.log(count), (12, count))).astype(int)
    later = np.arange(4, count, 5)
    words[:, later] = words[:, random.integers(0, later)]
    words[0, later[::2]] += 1
    columns = {
        "id": texts("title-", random.permutation(count)),
        "text": texts(*(p for own in words for p in (" w", own))),
    }
    pyarrow.csv.write_csv(pa.table(columns), "titles.csv")


def pages(scale):
    random, count = np.random.default_rng(0), int(20_000 * scale)
    Path("site").mkdir()
    for page in range(count):
        anchors = (f'<p>See <a href="{other}.html">page {other}</a>.</p>' for other in random.integers(0, count, 100))
        Path("site", f"{page}.html").write_text("\n".join(anchors))


def words(scale):
    with open("words.txt", "wb") as file:
        zipf_text(file, int(2.6e9 * scale), int(1e7 * scale))


def graph(name, nodes):
    def make(scale):
        count = int(nodes * scale**0.5)
        mf.generate_graph(count, 10 * count, weighted=True).write(name)

    return make


def rows(name, count):
    return lambda scale: mf.generate_table(int(count * scale), 90).write(name)


def square(nodes):
    return lambda scale: np.save(f"{nodes}.npy", np.random.default_rng(0).random([int(nodes * scale**0.5)] * 2))


def groups(scale):
    matrix, planted_groups = planted(int(10**6 * scale), int(10**7 * scale))
    pyarrow.parquet.write_table(pa.table(list(matrix.tocoo().coords), ["source", "target"]), "groups.parquet")
    nodes = np.flatnonzero(np.diff(matrix.indptr))[::100]
    pyarrow.parquet.write_table(pa.table({"node": nodes, "label": planted_groups[nodes] % 20}), "known.parquet")


def vectors(scale):
    np.save("vectors.npy", blobs(int(10**6 * scale), 128, 1000))


def eighths(path):
    read = mf.read_graph(path, directed=True)
    return mf.distances(read, targets=read.nodes[::8])


#: Each has what makes its input, its call, and the ending of its output.
JOBS = {
    "`pagerank`": (links, lambda: mf.pagerank("links.csv", directed=True), "parquet"),
    "`components`": (links, lambda: mf.components("links.csv"), "parquet"),
    "`similar`": (
        titles,
        lambda: mf.similar("titles.csv", text="text", id="id", tokens="words", threshold=0.8),
        "parquet",
    ),
    "`tree fit`": (rows("long.parquet", 3_000_000), lambda: mf.fit_tree("long.parquet", "y"), "json"),
    "`centrality`": (
        graph("small.parquet", 20_000),
        lambda: mf.centrality("small.parquet", directed=True, weights_are="length"),
        "parquet",
    ),
    "`distances`, by searches": (graph("large.parquet", 64_000), lambda: eighths("large.parquet"), "npy"),
    "`distances`, `floyd-warshall`": (square(5120), lambda: mf.distances("5120.npy", method="floyd-warshall"), "npy"),
    "`matmul`": (square(7000), lambda: mf.matmul("7000.npy", "7000.npy"), "npy"),
    "`wordcount`": (words, lambda: mf.wordcount("words.txt"), "parquet"),
    "`backlinks`": (pages, lambda: mf.backlinks("site"), "parquet"),
    "The paper's tree": (rows("paper.parquet", 500_000), lambda: mf.fit_tree("paper.parquet", "y"), "json"),
}
LONG_JOBS = list(JOBS)[:-1]
CLUSTERING_JOBS = {
    "`communities`": (groups, lambda: mf.communities("groups.parquet"), "parquet"),
    "`structure`": (groups, lambda: mf.structure("groups.parquet", undirected=True), "parquet"),
    "`components --strong`": (groups, lambda: mf.components("groups.parquet", directed=True, strong=True), "parquet"),
    "`spread`": (groups, lambda: mf.spread("groups.parquet", labels="known.parquet", alpha=0.5), "parquet"),
    "`kmeans`": (vectors, lambda: mf.kmeans("vectors.npy", clusters=256, iterations=5), "parquet"),
}
JOBS |= CLUSTERING_JOBS


@cache
def folder():
    made = tempfile.TemporaryDirectory()
    for size in ("small", "large"):
        Path(made.name, size).mkdir()
    return made


@cache
def make_input(make):
    for size, scale in (("small", SMALL), ("large", 1)):
        with chdir(Path(folder().name, size)), mf.options(quiet=True):
            make(scale)


def from_file_to_file(name):
    _, call, ending = JOBS[name]
    with Job().running(name) as job:
        result = call()
        (result.save if ending == "json" else result.write)(
            output := mf.world().broadcast(f"output-{os.getpid()}.{ending}")
        )
    if mf.world().rank == 0:
        with open(output, "rb") as file:
            job.stats["digest"] = [zlib.crc32(block) for block in iter(lambda: file.read(1 << 24), b"")]
        Path(output).unlink()
    return job.stats


def serve(top):
    """On the ranks. An idle rank has loaded the libraries and the kernels."""
    names, options = pickle.loads(Path(top, "jobs").read_bytes())
    found = {}
    for name in names:
        with chdir(Path(top, "small")), mf.options(threads=1, quiet=True):
            from_file_to_file(name)
            if mf.world().size > 1:  # where so small an input leaves some ranks without work
                with mf.options(comm=mf.world().comm.Split(mf.world().rank)):
                    from_file_to_file(name)
        idle = mf.world().allgather(statistics.peak_memory())
        with chdir(Path(top, "large")), mf.options(threads=1, quiet=True, **options):
            try:
                found[name] = {**from_file_to_file(name), "idle": idle}
            except mf.InputError as refusal:
                found[name] = {"refusal": str(refusal)}
    if mf.world().rank == 0:
        Path(top, "stats").write_bytes(pickle.dumps(found))


def measured(names, ranks, **options):
    """Each job's statistics, from one launch."""
    for name in names:
        make_input(JOBS[name][0])
    Path(top := folder().name, "jobs").write_bytes(pickle.dumps((names, options)))
    launcher = [*mpiexec(), "-n", str(ranks)] if ranks > 1 else []
    subprocess.run([*launcher, sys.executable, "-m", "benchmarks.scale", top], check=True, timeout=3600)
    return pickle.loads(Path(top, "stats").read_bytes())


def assert_same_bytes(runs):
    assert all(run["digest"] == runs[0]["digest"] for run in runs), "the results differ"


def longest_path(stats):
    """The busiest rank's working time in each phase, added up."""
    return sum(max(phase["working_seconds"]) for phase in stats["phases"].values())


def by_rank(stats, measure):
    return np.sum([phase[measure] for phase in stats["phases"].values()], axis=0)


def megabytes(size):
    return f"{size / MB:,.1f} MB" if size < 100 * MB else f"{size / MB:,.0f} MB"


def work(names=LONG_JOBS):
    """Every job from file to file, on one thread a rank."""
    runs = {ranks: measured(names, ranks) for ranks in (1, 2, *RANKS[1:])}
    for name in names:
        assert_same_bytes([found[name] for found in runs.values()])
    table("Job", "One rank", "Two ranks, by the clock", *(f"{ranks} ranks" for ranks in RANKS[1:]))
    for name in names:
        one, two = (runs[ranks][name] for ranks in (1, 2))
        gains = (ratio(longest_path(one) / longest_path(runs[ranks][name])) for ranks in RANKS[1:])
        row(name, seconds(one["seconds"]), ratio(one["seconds"] / two["seconds"]), *gains)
    table("Most sent by a rank; collectives", *(f"{ranks} ranks" for ranks in RANKS[1:]))
    for name in names:
        found = (runs[ranks][name] for ranks in RANKS[1:])
        row(name, *(f"{megabytes(by_rank(own, 'bytes_sent').max())}; {own['collectives']:,}" for own in found))


def memory(names=LONG_JOBS[:3], counts=(1, 4, 8, 16, 64)):
    """The largest rank's peak above an idle rank's."""
    table("Job", "One rank", *(f"{ranks} ranks" for ranks in counts[1:]))
    for name in names:
        assert_same_bytes(runs := [measured([name], ranks)[name] for ranks in counts])
        one, *others = (max(np.subtract(run["peak_memory"], run["idle"])) for run in runs)
        row(name, megabytes(one), *(f"{megabytes(own)}, 1/{one / own:.1f}" for own in others))


def clustering_memory():
    """The same, on 10M edges in planted groups and on 1M x 128 vectors."""
    memory(list(CLUSTERING_JOBS), (1, 8))


def small_budget():
    """The graph of 50M links between named pages, under --memory 256M."""
    table("Job", "One rank", "16 ranks: the largest peak, of 656 MB allowed")
    one, many = (measured(LONG_JOBS[:2], ranks, memory="256M") for ranks in (1, 16))
    for name in LONG_JOBS[:2]:
        advice = re.search(r"--memory=\S+|memory='\S+'", one[name]["refusal"])[0]
        row(name, f"Refused, with the advice `{advice}`", megabytes(max(many[name]["peak_memory"])))


def calls_in_loops(top):
    """The collectives that a further round and a further level take, with a checkpoint in force."""

    def collectives(call, **options):
        return call(checkpoint=mf.world().broadcast(tempfile.mkdtemp(dir=top)), **options).stats["collectives"]

    def ranked(**options):
        return mf.pagerank(Path(top, "small", "links.csv"), directed=True, placement="hash", **options)

    def fitted(**options):
        return mf.fit_tree(Path(top, "large", "paper.parquet"), "y", **options)

    with mf.options(threads=1, quiet=True):
        rounds = collectives(ranked, iterations=30) - collectives(ranked, iterations=10)
        # The grid of ranks may change with the depth, and takes some calls to set up.
        levels = np.median(np.diff([collectives(fitted, max_depth=depth) for depth in range(3, 7)]))
        return rounds / 20, levels, fitted().stats


def calls():
    """A round of PageRank, and one tree on 500,000 x 90."""
    for name in ("`pagerank`", "The paper's tree"):
        make_input(JOBS[name][0])
    table("Ranks", "Collectives in a round", "In a level", "Sent by a rank for the tree: the mean", "The most")
    for ranks in (2, *RANKS[1:]):
        rounds, levels, stats = mf.run(calls_in_loops, folder().name, ranks=ranks)
        sent = by_rank(stats, "bytes_sent")
        row(ranks, f"{rounds:g}", f"{levels:g}", megabytes(sent.mean()), megabytes(sent.max()))


def on_paper(ranks=4096, nodes=1e8, edges=1e9, name=40, size=2**40):
    """What the formulas give on 4,096 ranks. Nothing here was measured."""
    ghosts, splits = min(nodes, edges / ranks), size / 2**22
    table("Work", "Figure", "Formula", "For a rank")
    for work, figure, formula, value in (
        (
            "Reading named edges",
            "Memory",
            "(200 + 6b) n / P + 24m / P",
            ((200 + 6 * name) * nodes + 24 * edges) / ranks,
        ),
        ("", "Sent", "at most (2b + 32) m / P + 4bn / P", ((2 * name + 32) * edges + 4 * name * nodes) / ranks),
        ("`pagerank`", "Memory", "(64n + 20m) / P + 32g", (64 * nodes + 20 * edges) / ranks + 32 * ghosts),
        ("", "Sent in a round", "8g", 8 * ghosts),
        ("`components`", "Memory", "(48n + 4m) / P + 32g", (48 * nodes + 4 * edges) / ranks + 32 * ghosts),
        ("", "Sent in a round", "4g, and the hooks", 4 * ghosts),
        ("A shuffle", "Sent", "2D / P", 2 * size / ranks),
        ("", "Its parts' bookkeeping", "600 bytes x 2s√(s / 16) / P", 1200 * splits * math.sqrt(splits / 16) / ranks),
        ("", "On the way to it at once", "16 MB", 16 * MB),
    ):
        row(work, figure, formula, megabytes(value))


BENCHMARKS = (work, memory, clustering_memory, small_budget, calls, on_paper)

if __name__ == "__main__":
    serve(sys.argv[1])
