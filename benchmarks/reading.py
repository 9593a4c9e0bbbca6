"""Jobs from file to file, where reading is most of the work."""

import subprocess
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import igraph
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import mapfold as mf
from benchmarks.harness import MAPFOLD, race, ratio, row, seconds, table

NODES, EDGES, FILES = 10**6, 10**7, 20_000
#: How a node's number becomes its name.
NAMES = {
    "short text": lambda numbers: pl.select(pl.format("user_{}", pl.Series(numbers))).to_series(),
    "URLs": lambda numbers: pl.select(pl.format("https://example.org/wiki/Page_{}", pl.Series(numbers))).to_series(),
}


def edge_frame(name, edges=EDGES):
    """Sources are even, and targets as skewed as links are."""
    draws = np.random.default_rng(0)
    ends = draws.integers(0, NODES, edges), (NODES * draws.random(edges) ** 2).astype(np.int64)
    names = NAMES[name](draws.permutation(NODES))
    return pl.DataFrame({"source": names.gather(ends[0]), "target": names.gather(ends[1])})


def by_pandas(path):
    frame = pd.read_csv(path, engine="pyarrow")
    codes, names = pd.factorize(pd.concat([frame.source, frame.target]))
    return pl.from_pandas(names.to_series()), codes[: len(frame)], codes[len(frame) :]


def by_polars(path):
    kind = pl.Categorical(pl.Categories.random())
    frame = pl.read_csv(path, schema={"source": kind, "target": kind})
    sources, targets = (column.to_physical().to_numpy() for column in frame)
    numbers = pl.int_range(max(sources.max(), targets.max()) + 1, dtype=pl.UInt32, eager=True)
    return numbers.cat.to(kind).cast(pl.String), sources, targets


def adjacency(count, sources, targets):
    return scipy.sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (count, count))


def scipy_components(count, sources, targets):
    return connected_components(adjacency(count, sources, targets), connection="weak")[1]


def scipy_pagerank(count, sources, targets):
    links = adjacency(count, targets, sources).astype(float)
    shares, ranks = 0.85 / np.maximum(links.sum(axis=0), 1), np.full(count, 1 / count)
    while True:
        flowed = links @ (ranks * shares)
        ranks, before = flowed + (1 - flowed.sum()) / count, ranks
        if np.abs(ranks - before).sum() < 1e-10:
            return ranks


def as_igraph(count, sources, targets):
    return igraph.Graph(count, np.column_stack([sources, targets]), directed=True)


JOBS = {
    "components": {
        "SciPy": scipy_components,
        "igraph": lambda *edges: as_igraph(*edges).connected_components("weak").membership,
    },
    "pagerank": {
        "SciPy": scipy_pagerank,
        "igraph": lambda *edges: as_igraph(*edges).simplify(loops=False).pagerank(),
    },
}


def peer(read, compute, output):
    def run():
        names, sources, targets = read("edges.csv")
        pl.DataFrame({"node": names, "value": compute(len(names), sources, targets)}).write_csv(output)
        return output

    return run


def check(outputs):
    ours, *others = (pl.read_csv(path, new_columns=["node", "value"]).sort("node") for path in outputs.values())
    for theirs in others:
        assert ours["node"].equals(theirs["node"])
        if ours["value"].dtype == pl.String:
            assert ours["value"].equals(theirs.select(pl.col("node").min().over("value"))["node"])
        else:
            assert (ours["value"] - theirs["value"]).abs().sum() < 1e-8


def text_ids():
    """10M edges among 1M named nodes, from CSV to CSV on one core."""
    table("Names", "Job", "Mapfold", "Polars, SciPy", "pandas, SciPy", "pandas, igraph", "Against the fastest")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in NAMES:
            edge_frame(name).write_csv("edges.csv")
            for job, libraries in JOBS.items():
                ways = {
                    "ours": lambda job=job: getattr(mf, job)("edges.csv", directed=True).write("0.csv") or "0.csv",
                    "polars": peer(by_polars, libraries["SciPy"], "1.csv"),
                    "pandas": peer(by_pandas, libraries["SciPy"], "2.csv"),
                }
                if name == "short text":  # which shows that it is the slowest
                    ways["igraph"] = peer(by_pandas, libraries["igraph"], "3.csv")
                ours, *others = race(ways, check).values()
                row(name, f"`{job}`", *[*map(seconds, (ours, *others)), "-"][:4], ratio(min(others) / ours))


def small_files():
    """The same rows in one file and in 20,000, on one core."""
    table("Job", "Rows a file", "One file", "20,000 files", "Cost", "Cost as a command")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for rows in (100, 10):
            (frame := edge_frame("short text", rows * FILES)).write_csv("whole.tsv", separator="\t")
            Path(f"{rows}").mkdir()
            for number, part in enumerate(frame.iter_slices(rows)):
                part.write_csv(f"{rows}/{number:05}.tsv", separator="\t")
            for job in ("components", "wordcount"):
                one, many = both_ways(lambda path, job=job: getattr(mf, job)(path).to_arrow(), rows)
                commands = both_ways(partial(by_command, job), rows)
                row(f"`{job}`", rows, seconds(one), seconds(many), ratio(many / one), ratio(commands[1] / commands[0]))


def both_ways(run, rows):
    return list(race({path: partial(run, path) for path in ("whole.tsv", f"{rows}")}, same_but_for_headers).values())


def by_command(job, path):
    subprocess.run([MAPFOLD, job, path, "-o", "out.parquet", "--quiet"], check=True)
    return pl.read_parquet("out.parquet")


def same_but_for_headers(results):
    first, second = (pl.DataFrame(own).filter(~pl.first().is_in(["source", "target"])) for own in results.values())
    assert first.equals(second)


BENCHMARKS = (text_ids, small_files)
