"""How long a command takes when there is next to nothing to do."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import MAPFOLD, one_core, row, seconds, table, timed

COMMANDS = (
    "--help",
    "pagerank graph.csv",
    "communities graph.csv",
    "distances graph.csv",
    "centrality graph.csv --weights-are length",
    "similar graph.csv --graph --threshold 0.5",
    "kmeans table.csv --clusters 3",
    "tree fit table.csv --target y -o model.json",
    "tree fit table.csv --target y --kind boosted -o model.json",
    "wordcount table.csv",
)


def tiny_jobs():
    """Whole commands on 50 nodes or 200 rows, and one core. The first run has an empty kernel cache."""
    table("mapfold ...", "First run", "First run after `compile`", "Later runs")
    with tempfile.TemporaryDirectory() as folder, one_core():

        def run(command, cache):
            environment = {**os.environ, "NUMBA_CACHE_DIR": str(Path(folder, cache))}
            arguments = [MAPFOLD, *command.split()]
            return timed(
                lambda: subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)
            )[0]

        row("`compile`", seconds(run("compile", "ahead")), "-", "-")
        run("generate graph --nodes 50 --edges 400 --weighted -o graph.csv", "ahead")
        run("generate table --rows 200 --columns 5 -o table.csv", "ahead")
        for number, command in enumerate(COMMANDS):
            first, *later = (run(command, f"cache{number}") for _ in range(6))
            row(f"`{command}`", *map(seconds, (first, run(command, "ahead"), statistics.median(later))))


BENCHMARKS = (tiny_jobs,)
