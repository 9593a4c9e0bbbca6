"""Every job on inputs that are large in one dimension each, at a small budget and then at any that it advises."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse

import mapfold as mf
from benchmarks.harness import MAPFOLD, row, table
from mapfold.runtime.settings import parse_size

SMALL, ALLOWANCE = "100M", 400
#: A child's peak counts its parent's memory before the exec, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)
"""
PROGRAMS = {
    "rows.py": "mf.Pairs.from_table('group.parquet', key='a', value='b').fold('sum').write('out.csv')",
    "lists.py": "import operator\n"
    "pairs = mf.Pairs.from_tasks(1).map(lambda _, __: ((n % 50_000, [f'{n:0100}']) for n in range(4_000_000)))\n"
    "pairs.fold(operator.iadd).map_values(len).write('out.csv')",
    "texts.py": "mf.Pairs.from_table('repeats.parquet', key='a', value='b').count()",
    "wide.py": "mf.Pairs.from_table('wide.csv', key='c0', value='c1').count()",
    "line.py": "mf.read_lines('line.txt').map_values(len).count()",
    "file.py": "mf.read_files('line.txt').map_values(len).count()",
}


def draws():
    return np.random.default_rng(0)


def named(numbers, width=0):
    return pc.binary_join_element_wise("w", pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0"), "")


def csv(path, **columns):
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def edges(path, count, nodes, name=lambda numbers: numbers):
    ends = draws().integers(0, nodes, (2, count))
    csv(path, source=name(ends[0]), target=name(ends[1]))


def known_nodes(path):
    nodes = pc.unique(pyarrow.csv.open_csv(made("edges.csv")).read_next_batch()["source"][:1000]).to_numpy()
    csv(path, node=nodes, label=named(nodes % 10))


def text(numbers):
    return " ".join(named(numbers).to_pylist())


def lines(path, numbers):
    """Each row of numbers as a line of words."""
    words = pc.binary_join_element_wise(*(named(column) for column in numbers.T), " ")
    Path(path).write_text("\n".join(words.to_pylist()) + "\n")


def described(path, start, edge, end=""):
    """A graph file with 1M weighted edges."""
    ends = draws().integers(1, 200_000, (10**6, 3)).tolist()
    Path(path).write_text(start + "".join(edge.format(*own) for own in ends) + end)


def embeddings(path):
    cells = pa.array(draws().standard_normal(10_000 * 4000, np.float32))
    pq.write_table(
        pa.table({"name": named(np.arange(10_000)), "v": pa.FixedSizeListArray.from_arrays(cells, 4000)}), path
    )


def classes(path, rows):
    x = draws().random((rows, 4))
    pq.write_table(pa.table({**{f"x{n}": x[:, n] for n in range(4)}, "y": named((x[:, 0] * 1000).astype(int))}), path)


def model(path, **options):
    mf.fit_tree(made("few-classes.parquet"), "y", quiet=True, **options).save(path)


def site(path, pages, links):
    os.mkdir(path)
    for page in range(pages):
        targets = draws().integers(0, 1000, links) + 100_000 + page
        Path(path, f"{page}.html").write_text("".join(f'<a href="{target}.html">on</a>' for target in targets))


INPUTS = {
    "edges.csv": lambda path: edges(path, 10**7, 3 * 10**6),
    "names.csv": lambda path: edges(path, 600_000, 10**7, lambda numbers: named(numbers, 199)),
    "ids.csv": lambda path: edges(path, 3 * 10**6, 3 * 10**6, lambda numbers: numbers * 10**9),
    "known.csv": known_nodes,
    "trips.csv": lambda path: edges(path, 5 * 10**6, 4000),
    "small.csv": lambda path: edges(path, 40_000, 4000),
    "group.parquet": lambda path: pq.write_table(
        pa.table({"a": draws().integers(0, 1000, 4 * 10**7), "b": draws().random(4 * 10**7)}), path, 4 * 10**7
    ),
    "repeats.parquet": lambda path: pq.write_table(
        pa.table({"a": np.arange(1500), "b": pa.array(["x" * 500_000] * 1500)}), path
    ),
    "wide.csv": lambda path: csv(path, **{f"c{column}": np.arange(100) % 10 for column in range(40_000)}),
    "two.txt": lambda path: Path(path).write_text(
        "".join(text(part) + "\n" for part in draws().integers(0, 90_000, (2, 4 * 10**6)))
    ),
    "words.txt": lambda path: lines(path, np.arange(5 * 10**6).reshape(-1, 100)),
    "one.txt": lambda path: Path(path).write_text(text(np.arange(5 * 10**6)) + "\nw1\n"),
    "short.txt": lambda path: lines(path, draws().integers(0, 300_000, (2 * 10**6, 3))),
    "line.txt": lambda path: Path(path).write_text(text(draws().integers(0, 10**5, 10**6)) * 20),
    "vectors.npy": lambda path: np.save(path, draws().standard_normal((10_000, 4000), np.float32)),
    "vectors.parquet": embeddings,
    "g.graphml": lambda path: described(
        path,
        '<graphml><graph edgedefault="directed">',
        '<edge source="{}" target="{}"><data key="weight">{}</data></edge>',
        "</graph></graphml>",
    ),
    "g.net": lambda path: described(path, "*Vertices 200000\n*Arcs\n", "{} {} {}\n"),
    "a.npy": lambda path: np.save(path, draws().random((4000, 4000))),
    "a.npz": lambda path: scipy.sparse.save_npz(
        path, scipy.sparse.random_array((10**6, 10**6), density=4e-6, rng=draws(), format="csr")
    ),
    "table.parquet": lambda path: mf.generate_table(3 * 10**6, 20, quiet=True).write(path),
    "wide.parquet": lambda path: mf.generate_table(20_000, 2000, quiet=True).write(path),
    "few-classes.parquet": lambda path: classes(path, 100_000),
    "classes.json": lambda path: model(path, max_depth=6),
    "large.json": lambda path: model(path, kind="forest", trees=12, min_leaf=20, max_depth=20),
    "table.json": lambda path: mf.fit_tree(made("table.parquet"), "y", max_depth=4, quiet=True).save(path),
    "site": lambda path: site(path, 2000, 500),
    "page": lambda path: site(path, 1, 1_150_000),
    **{name: lambda path: Path(path).write_text(f"import mapfold as mf\n{PROGRAMS[path]}\n") for name in PROGRAMS},
}
GRAPHS = {"10M edges": "edges.csv", "names of 200 letters": "names.csv", "3M scattered integer names": "ids.csv"}
GRAPH_JOBS = {
    "components": "",
    "pagerank": "--directed --iterations 3",
    "centrality": "--directed --sample 8 --measures closeness",
    "distances": "--directed --cutoff 1",
    "similar": "--directed --graph --threshold 0.9",
}
#: The job, what is large, and the rest of the command.
CASES = [
    *((job, large, f"{path} {rest}") for job, rest in GRAPH_JOBS.items() for large, path in GRAPHS.items()),
    ("pagerank", "1M edges in GraphML", "g.graphml"),
    ("pagerank", "1M edges in Pajek", "g.net"),
    ("route", "10M edges", "edges.csv 1 2 --undirected"),
    ("components", "10M edges, `--strong`", "edges.csv --strong --directed"),
    ("structure", "10M edges", "edges.csv --undirected"),
    ("communities", "10M edges", "edges.csv --undirected"),
    ("spread", "10M edges, 10 classes", "edges.csv --undirected --labels known.csv --alpha 0.1"),
    ("distances", "5M trips", "small.csv --directed --pairs trips.csv"),
    ("distances", "4,000 nodes, `floyd-warshall`", "small.csv --directed --method floyd-warshall -o out.npy"),
    ("similar", "two texts of 27 MB", "two.txt --format lines --threshold 0.5"),
    ("similar", "5M distinct words", "words.txt --format lines --tokens words --threshold 0.5"),
    ("similar", "5M distinct words in one text", "one.txt --format lines --tokens words --threshold 0.5"),
    ("similar", "2M short texts", "short.txt --format lines --tokens words --threshold 0.9"),
    ("similar", "2M sets", "short.txt --sets --threshold 0.9"),
    ("similar", "vectors of 4,000 numbers", "vectors.npy --top 3"),
    ("similar", "the same in a column of Parquet", "vectors.parquet --vector v --id name --top 3"),
    ("dedupe", "2M short texts", "short.txt --format lines"),
    ("dedupe", "5M distinct words", "words.txt --format lines"),
    ("dedupe", "two texts of 27 MB", "two.txt --format lines"),
    ("kmeans", "3M rows", "table.parquet --clusters 10 --iterations 3"),
    ("kmeans", "vectors of 4,000 numbers", "vectors.npy --clusters 100 --iterations 3"),
    ("tree fit", "3M rows", "table.parquet --target y --max-depth 8 -o out.json"),
    ("tree fit", "2,000 columns", "wide.parquet --target y --max-depth 4 -o out.json"),
    ("tree fit", "1,000 classes", "few-classes.parquet --target y -o out.json"),
    ("tree cv", "3M rows", "table.parquet --target y --max-depth 4"),
    ("tree predict", "3M rows", "table.json table.parquet"),
    ("tree explain", "3M rows", "table.json table.parquet"),
    ("tree predict", "1,000 classes, 4 threads", "classes.json few-classes.parquet --threads 4"),
    ("tree score", "1,000 classes, 4 threads", "classes.json few-classes.parquet --threads 4"),
    ("tree score", "a model of 160 MB", "large.json few-classes.parquet"),
    ("tree predict", "a model of 160 MB", "large.json few-classes.parquet"),
    ("wordcount", "5M distinct words", "words.txt"),
    ("wordcount", "a line of 130 MB", "line.txt"),
    ("backlinks", "1M links", "site"),
    ("backlinks", "one page of 33 MB", "page"),
    ("matmul", "4,000 x 4,000, dense", "a.npy a.npy -o out.npy"),
    ("matmul", "4M entries, sparse", "a.npz a.npz"),
    ("generate graph", "10M edges", "--nodes 3000000 --edges 10000000"),
    ("generate table", "3M rows", "--rows 3000000 --columns 20"),
    ("run", "a Parquet row group of 40M rows", "rows.py"),
    ("run", "1,500 equal texts of 500 KB in Parquet", "texts.py"),
    ("run", "40,000 columns of CSV", "wide.py"),
    ("run", "lists that `fold` joins, in one split", "lists.py"),
    ("run", "`read_lines` on a line of 130 MB", "line.py"),
    ("run", "`read_files` on a file of 130 MB", "file.py"),
]


def made(path):
    if not os.path.exists(path):
        INPUTS[path](path)
    return path


def attempt(job, rest, budget):
    """The peak in megabytes, and the advised budget if the job was refused."""
    for path in INPUTS:
        if path in rest.split() or f"'{path}'" in PROGRAMS.get(rest, ""):
            made(path)
    command = [MAPFOLD, *job.split(), *rest.split(), "--memory", budget]
    command += ["--threads", "2"] * ("--threads" not in rest)
    command += ["-o", "out.parquet"] * (job != "run" and " -o" not in rest)
    done = subprocess.run([sys.executable, "-c", MEASURE, *command], capture_output=True, text=True, timeout=1800)
    advice = re.search(r"use --memory (\S+) if", done.stderr)
    assert done.returncode == (2 if advice else 0), (command, done.stderr)
    return float(done.stdout), advice and advice[1]


def measure(job, large, rest):
    """Prints a row, and returns whether the promise held."""
    peak, advice = attempt(job, rest, SMALL)
    has_held, cells = peak <= (parse_size(SMALL) >> 20) + ALLOWANCE, ["", ""]
    if advice:
        second, again = attempt(job, rest, advice)
        has_held &= not again and second <= (parse_size(advice) >> 20) + ALLOWANCE
        cells = [f"{parse_size(advice) >> 20:,} MB", f"{second:,.0f} MB" + ", refused again" * bool(again)]
    row(f"`{job}`", large, f"{peak:,.0f} MB" + ", refused" * bool(advice), *cells)
    return has_held


def budgets():
    """Peak resident memory of each command, on two threads unless the row says otherwise."""
    table("Job", "What is large", f"Peak at `--memory {SMALL}`", "Advised budget", "Peak at that")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        broken = [case for case in CASES if not measure(*case)]
    assert not broken, broken


BENCHMARKS = (budgets,)
