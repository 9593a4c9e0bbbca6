"""The experiments of the paper, at sizes and rank counts of your choice: `python -m benchmarks.paper --help`.

Seconds mean something only with a core for each rank. Bytes and steps are true however the ranks share the cores.
"""

import argparse
import math
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import mapfold as mf
from benchmarks.harness import row, table
from mapfold.algebra.grid import Grid
from mapfold.results.report import charts
from mapfold.results.report.page import html_table, page
from mapfold.runtime.job import plural
from mapfold.runtime.supervision.launcher import mpiexec

PAPERS_RANKS = 4096
#: The sizes in the paper: the nodes of its largest graph for distances, LiveJournal, and its table.
PAPERS_SIZES = argparse.Namespace(
    nodes=1024, similar_nodes=4_847_571, similar_edges=68_993_773, rows=500_000, columns=90
)
PAPERS_SECONDS = {"squaring": (21.36, 57.22, 152.47), "floyd-warshall": (147.91, 534.19, 1187.81)}
THRESHOLD = 0.5


def sent_by_floyd_warshall(sizes, ranks):
    grid = Grid.of(ranks)
    return 8 * sizes.nodes**2 * (grid.rows + grid.columns - 2) / ranks


def sent_by_squaring(sizes, ranks):
    return 4 * math.log2(sizes.nodes) * sent_by_floyd_warshall(sizes, ranks)


def sent_by_similar(sizes, ranks):
    grid, edges, nodes = Grid.of(ranks), sizes.similar_edges, sizes.similar_nodes
    return ((4 * edges + 20 * nodes) * (1 + grid.rows + grid.columns) / ranks + 16 * edges / ranks + 16 * nodes) * (
        1 - 1 / ranks
    )


def sent_by_tree(sizes, ranks):
    """With the best C, though Mapfold takes a smaller one where that saves work."""
    summed, own = 4096 * sizes.columns * min(128, sizes.rows / 4096), sizes.rows / ranks
    widths = (width for width in range(1, sizes.columns + 1) if ranks % width == 0)
    grid = min(summed * (1 / c - 1 / ranks) + own * (10 * (c - 1) + sizes.columns * (1 - 1 / c)) for c in widths)
    return grid + (own * (sizes.columns + 8) + 1.5 * sizes.rows + 2**25 / ranks) * (1 - 1 / ranks)


#: For each job: a rank's mean bytes, in words and as a function, and the same for all the ranks' steps.
FORMULAS = {
    "floyd-warshall": ("8n²(R + C - 2) / P", sent_by_floyd_warshall, "at most n³", lambda s: s.nodes**3),
    "squaring": (
        "at most 4 log₂ n times that",
        sent_by_squaring,
        "at most n³ log₂ n",
        lambda s: s.nodes**3 * math.log2(s.nodes),
    ),
    "similar": ("((4m + 20n)(1 + R + C) + 16m) / P + 16n", sent_by_similar, "depends on the data", None),
    "tree": (
        "4 KB x columns x 128 / C + rows x (2 columns + 10C) / P + 1.5 x rows + 32 MB / P",
        sent_by_tree,
        "about rows x columns x 12",
        lambda s: 12 * s.rows * s.columns,
    ),
}


def job_stats(name, sizes, folder):
    if name == "tree":
        return mf.fit_tree(Path(folder, "table.parquet"), "y").stats
    if name in ("similar", "outer"):
        method = "outer" if name == "outer" else "auto"
        return mf.similar(
            Path(folder, "social.parquet"), graph=True, directed=True, threshold=THRESHOLD, method=method
        ).stats
    path = Path(folder, f"{sizes.nodes}.parquet")
    return mf.distances(path, method=name, directed=True, nodes=range(sizes.nodes)).stats


def on_ranks(launcher, ranks, jobs, folder, runs):
    """The statistics of each (name, sizes), from the last of so many runs."""
    Path(folder, "jobs").write_bytes(pickle.dumps((jobs, runs)))
    command = shlex.split(launcher.format(ranks=ranks)) if launcher else [*mpiexec(), "-n", str(ranks)]
    environment = {"MPIEXEC_TIMEOUT": "1800", **os.environ}
    subprocess.run([*command, sys.executable, "-m", "benchmarks.paper", "--serve", folder], check=True, env=environment)
    return pickle.loads(Path(folder, "stats").read_bytes())


def serve(folder):
    jobs, runs = pickle.loads(Path(folder, "jobs").read_bytes())
    with mf.options(threads=1, quiet=True):
        stats = [[job_stats(name, sizes, folder) for _ in range(runs)][-1] for name, sizes in jobs]
    if mf.world().rank == 0:
        Path(folder, "stats").write_bytes(pickle.dumps(stats))


def make_inputs(sizes, folder):
    for nodes in (sizes.nodes // 4, sizes.nodes // 2, sizes.nodes):
        mf.generate_graph(nodes, 10 * nodes, weighted=True).write(Path(folder, f"{nodes}.parquet"))
    mf.generate_graph(sizes.similar_nodes, sizes.similar_edges).write(Path(folder, "social.parquet"))
    mf.generate_table(sizes.rows, sizes.columns).write(Path(folder, "table.parquet"))


def table_2(sizes, folder):
    steps = [(sizes.nodes >> shift, sizes.ranks[0] << 2 - shift) for shift in (2, 1, 0)]
    columns = [
        on_ranks(sizes.launcher, ranks, [(name, argparse.Namespace(nodes=nodes)) for name in PAPERS_SECONDS], folder, 2)
        for nodes, ranks in steps
    ]
    own = [
        [name, *(f"{column[place]['seconds']:.3g} s" for column in columns)]
        for place, name in enumerate(PAPERS_SECONDS)
    ]
    theirs = [[f"{name} in the paper", *(f"{time:,} s" for time in times)] for name, times in PAPERS_SECONDS.items()]
    header = ["", *(f"{nodes:,} nodes, {plural(ranks, 'rank')}" for nodes, ranks in steps)]
    caption = "<p>The paper has 256, 512 and 1,024 nodes on 128, 256 and 512 cores.</p>"
    return "Table 2: squaring against Floyd-Warshall", html_table(header, own + theirs) + caption


def figures(first, what, runs):
    labels = [plural(stats["ranks"], "rank") for stats in runs]
    phases = {phase: None for stats in runs for phase in stats["phases"]}
    means = {p: [sum(s["phases"].get(p, {}).get("seconds", [0])) / s["ranks"] for s in runs] for p in phases}
    yield f"Figure {first}: seconds for {what}", charts.bars(labels, {"seconds": [stats["seconds"] for stats in runs]})
    yield f"Figure {first + 1}: the same by phase, as the ranks' mean", charts.bars(labels, means)


def traffic_rows(sizes, measured):
    """`measured` has the statistics by rank count and job."""
    for name, (_, sent, _, _) in FORMULAS.items():
        for ranks, jobs in measured.items():
            steps = [sum(own) for own in zip(*(phase["steps"] for phase in jobs[name]["phases"].values()), strict=True)]
            megabytes = (f"{size / 2**20:.3g} MB" for size in (jobs[name]["bytes_sent"] / ranks, sent(sizes, ranks)))
            yield [
                name,
                ranks,
                *megabytes,
                f"{sum(steps) / ranks / 1e6:,.1f}M",
                f"{max(steps) * ranks / sum(steps):.2f}",
            ]


def on_paper_rows():
    for name, (words, sent, step_words, steps) in FORMULAS.items():
        each = f"{steps(PAPERS_SIZES) / PAPERS_RANKS / 1e6:.2g}M" if steps else ""
        yield [name, words, f"{sent(PAPERS_SIZES, PAPERS_RANKS) / 2**20:.3g} MB", step_words, each]


TRAFFIC = ("Job", "Ranks", "Sent by a rank", "By the formula", "Steps of a rank", "The busiest over the mean")
ON_PAPER = ("Job", "Bytes from a rank, with P = R x C ranks", "At 4,096", "Steps in all", "Of a rank at 4,096")


def measure_traffic(sizes, folder):
    jobs = [(name, sizes) for name in FORMULAS]
    return {
        ranks: dict(zip(FORMULAS, on_ranks(sizes.launcher, ranks, jobs, folder, 1), strict=True))
        for ranks in sizes.count_on
    }


def options(arguments):
    def counts(text):
        return [int(count) for count in text.split(",")]

    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.paper", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--ranks", type=counts, default="1,2", help="for the figures; Table 2 doubles the first twice")
    parser.add_argument("--count-on", type=counts, default="1,2,4,8,16,32", help="ranks, for bytes and steps")
    parser.add_argument("--nodes", type=int, default=1024, help="of the largest graph for distances")
    parser.add_argument("--similar-nodes", type=int, default=32_768, help="of the graph for similarity")
    parser.add_argument("--similar-edges", type=int, default=466_000, help="of the same")
    parser.add_argument("--rows", type=int, default=500_000, help="of the table")
    parser.add_argument("--columns", type=int, default=90, help="of the same")
    parser.add_argument("--launcher", help="such as 'srun --mpi=pmi2 -n {ranks}', in place of ranks on this machine")
    parser.add_argument("-o", "--output", default="paper.html", help="the page; inputs are made beside it")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    return parser.parse_args(arguments)


def main():
    sizes = options(sys.argv[1:])
    if sizes.serve:
        serve(sizes.serve)
        return
    with tempfile.TemporaryDirectory(dir=Path(sizes.output).resolve().parent) as folder:
        make_inputs(sizes, folder)
        jobs = [(name, sizes) for name in ("outer", "similar", "tree")]
        outer, pruned, trees = zip(
            *(on_ranks(sizes.launcher, ranks, jobs, folder, 2) for ranks in sizes.ranks), strict=True
        )
        sections = [
            (
                "The machine",
                f"<p>{os.cpu_count()} cores here. Seconds mean something only with a core for each rank.</p>",
            ),
            table_2(sizes, folder),
            *figures(1, "similarity by outer products, as in the paper", outer),
            *figures(1, "similarity by the default method", pruned),
            *figures(3, "a tree of depth 20", trees),
            ("Bytes and work, measured", html_table(TRAFFIC, traffic_rows(sizes, measure_traffic(sizes, folder)))),
            ("On paper only: the formulas at the paper's sizes and 4,096 ranks", html_table(ON_PAPER, on_paper_rows())),
        ]
    Path(sizes.output).write_text(page("The paper's experiments", sections), encoding="utf-8")


def traffic():
    """Distances of 1,024 nodes, similarity of 32,768 nodes with 466,000 edges, and a tree on 500,000 x 90."""
    table(*TRAFFIC)
    with tempfile.TemporaryDirectory() as folder:
        make_inputs(sizes := options([]), folder)
        for cells in traffic_rows(sizes, measure_traffic(sizes, folder)):
            row(*cells)


def on_paper():
    """What the formulas give at the paper's sizes and 4,096 ranks. Nothing here was measured."""
    table(*ON_PAPER)
    for cells in on_paper_rows():
        row(*cells)


BENCHMARKS = (traffic, on_paper)

if __name__ == "__main__":
    main()
