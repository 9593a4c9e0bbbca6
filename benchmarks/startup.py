"""How long a command takes when there is next to nothing to do."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import MAPFOLD, row, seconds, table, timed

COMMANDS = (
    "--help",
    "distances graph.csv",
    "distances graph.csv --method squaring",
    "similar graph.csv --graph --threshold 0.5",
    "tree fit table.csv --target y -o model.json",
    "wordcount table.csv",
    "pagerank graph.csv",
)


def tiny_jobs():
    """Whole commands on 50 nodes or 200 rows. The first run has an empty kernel cache."""
    table("mapfold ...", "First run", "Later runs")
    with tempfile.TemporaryDirectory() as folder:

        def run(command, cache):
            environment = {**os.environ, "NUMBA_CACHE_DIR": str(Path(folder, cache))}
            arguments = [MAPFOLD, *command.split()]
            return timed(
                lambda: subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)
            )[0]

        run("generate graph --nodes 50 --edges 400 --weighted -o graph.csv", "setup")
        run("generate table --rows 200 --columns 5 -o table.csv", "setup")
        for number, command in enumerate(COMMANDS):
            first, *later = (run(command, f"cache{number}") for _ in range(6))
            row(f"`{command}`", seconds(first), seconds(statistics.median(later)))


BENCHMARKS = (tiny_jobs,)
