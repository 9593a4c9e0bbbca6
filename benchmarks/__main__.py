"""Runs the benchmarks, prints their tables, and puts each in its place in docs/performance.md."""

import importlib
import os
import platform
import sys

from benchmarks import page

SUITES = (
    "distances",
    "paths",
    "roads",
    "similarity",
    "dedupe",
    "trees",
    "tables",
    "verbs",
    "programs",
    "mapreduce",
    "pagerank",
    "communities",
    "kmeans",
    "backend",
    "reading",
    "scale",
    "paper",
    "memory",
    "faults",
    "checkpoints",
    "startup",
)

# One core means one core for the peers' own thread pools too. They read these when they load.
for variable in (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
):
    os.environ[variable] = "1"
os.environ.setdefault("MPIEXEC_TIMEOUT", "1800")

print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for wanted in sys.argv[1:] or SUITES:
    name, _, only = wanted.partition(".")
    if name not in SUITES:
        sys.exit(f"no benchmark {name!r}; there are {', '.join(SUITES)}, and SUITE.FUNCTION runs one table")
    for benchmark in importlib.import_module(f"benchmarks.{name}").BENCHMARKS:
        if only in ("", benchmark.__name__):
            print(f"\n{name}.{benchmark.__name__}: {benchmark.__doc__}")
            page.lines.clear()
            benchmark()
            page.replace_tables(f"{name}.{benchmark.__name__}", page.lines)
