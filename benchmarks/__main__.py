"""Runs the benchmarks, prints their tables, and puts each in its place in docs/performance.md."""

import importlib
import os
import platform
import sys

from benchmarks import page

SUITES = (
    "wide",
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
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
os.environ.setdefault("MPIEXEC_TIMEOUT", "1800")

print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for wanted in sys.argv[1:] or SUITES:
    name, _, only = wanted.partition(".")
    if name not in SUITES:
        sys.exit(f"no benchmark {name!r}; there are {', '.join(SUITES)}, and SUITE.FUNCTION runs one table")
    suite = importlib.import_module(f"benchmarks.{name}")
    on_request = getattr(suite, "ON_REQUEST", ())  # which have no place in the manual
    for benchmark in (*suite.BENCHMARKS, *on_request):
        if only == benchmark.__name__ or not (only or benchmark in on_request):
            print(f"\n{name}.{benchmark.__name__}: {benchmark.__doc__}")
            page.lines.clear()
            benchmark()
            if benchmark not in on_request:
                page.replace_tables(f"{name}.{benchmark.__name__}", page.lines)
