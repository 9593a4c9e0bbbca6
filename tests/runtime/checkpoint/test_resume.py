"""Every job that is stopped part way goes on from its checkpoint, on other ranks, to the bytes of an unbroken run."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from support import BIN, RANKS, TIMEOUT, mapfold

import mapfold as mf
from mapfold.runtime.checkpoint import folder, journal, records

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.random((1200, 40))
TALL = RANDOM.random((30_000, 4))
SPARSE = scipy.sparse.random_array((1500, 1500), density=0.03, rng=RANDOM)
ROADS = scipy.sparse.random_array((700, 700), density=0.004, rng=RANDOM)
PATH = {"from": (order := RANDOM.permutation(5000))[1:], "to": order[:-1]}
JOBS = {
    "floyd-warshall": lambda: mf.distances(ROADS, method="floyd-warshall"),
    "sweeps": lambda: mf.distances(SPARSE, method="sweeps"),
    "near pairs": lambda: mf.distances(PATH, directed=True, cutoff=3),
    "centrality": lambda: mf.centrality(ROADS),
    "squaring": lambda: mf.distances(ROADS, method="squaring"),
    "sparse matmul": lambda: mf.matmul(SPARSE, SPARSE),
    "dense matmul": lambda: mf.matmul(DENSE, DENSE.T),
    "similar": lambda: mf.similar(SPARSE, threshold=0.1),
    "outer": lambda: mf.similar(SPARSE, threshold=0.1, method="outer"),
    "tree": lambda: mf.fit_tree(TALL, 1, min_leaf=5),
    "forest": lambda: mf.fit_tree(DENSE, 1, kind="forest", trees=6),
    "boosted": lambda: mf.fit_tree(
        TALL, TALL[:, 0] > 0.3, kind="boosted", trees=6, validation=(TALL[:99], TALL[:99, 0] > 0.4)
    ),
    "wordcount": lambda: mf.wordcount("site", split_bytes=50),
    "backlinks": lambda: mf.backlinks("site"),
    "pagerank": lambda: mf.pagerank(ROADS),
    "components": lambda: mf.components(PATH),
    "strong": lambda: mf.components(ROADS, strong=True),
    "structure": lambda: mf.structure(SPARSE),
    "communities": lambda: mf.communities(ROADS, largest_component=True),
    "spread": lambda: mf.spread(ROADS, labels={node: node % 27 for node in range(50)}, alpha=0.2),
    "kmeans": lambda: mf.kmeans(DENSE, clusters=7, iterations=6),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_stopped_job_resumes(file, name):
    for page in range(12):
        file(f"site/{page}.html", f'<a href="{page * 5 % 12}.html">page {page} links on</a>')

    def main(output, saves=None):
        def append(path, *rest, real=records.append_records):
            if saves is not None and len(done := calls.call_args_list) > saves:
                raise RuntimeError(f"stopped at save {len(done)}")
            return real(path, *rest)

        calls = mock.Mock(side_effect=append)
        with (
            mock.patch.object(folder, "append_records", calls),
            mock.patch.object(journal, "append_records", calls),
        ):
            result = JOBS[name]()
            result.save(output) if isinstance(result, mf.Model) else result.write(output)
        return result.stats

    whole = RANKS[1](main, "whole.parquet")
    # Blocks of a product are saved as they are finished, and some of these products have few.
    saves = {
        "dense matmul": 8,
        "outer": 1,
        "sparse matmul": 1,
        "strong": 1,
        "structure": 1,
        "communities": 8,
        "kmeans": 4,
    }.get(name, 2)
    with pytest.raises(RuntimeError, match="stopped at save"):
        RANKS[1 if "matmul" in name or name in ("outer", "near pairs") else 3](
            main, "never.parquet", saves, checkpoint="ck", checkpoint_every=0, threads=1
        )
    resumed = RANKS[2](main, "resumed.parquet", checkpoint="ck")
    assert (whole["tasks_restored"], resumed["tasks_restored"] > 0) == (0, True)
    assert Path("resumed.parquet").read_bytes() == Path("whole.parquet").read_bytes()
    assert not Path("never.parquet").exists()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (lambda: mf.pagerank(ROADS), lambda: mf.pagerank(ROADS, damping=0.5), "damping= was 0.85 and is now 0.5"),
        (lambda: mf.pagerank(ROADS), lambda: mf.pagerank(ROADS, personalize=[1]), "personalize= was absent"),
        (lambda: mf.distances(ROADS), lambda: mf.distances(ROADS * 2), "the graph was of checksum"),
        (lambda: mf.distances(ROADS), lambda: mf.distances(ROADS, dtype="float32"), "dtype= was float64"),
        (lambda: mf.fit_tree(DENSE, 1), lambda: mf.fit_tree(DENSE, 2), "the table was"),
        (lambda: mf.similar(DENSE, threshold=0.9), lambda: mf.similar(DENSE, threshold=0.95), "threshold= was 0.9"),
    ],
)
def test_other_inputs_or_options_are_refused(first, second, message):
    RANKS[1](first, checkpoint="ck")
    with pytest.raises(mf.InputError, match=message):
        RANKS[1](second, checkpoint="ck")
    RANKS[1](lambda: (first(), second()), checkpoint="both")  # one program may run both


def test_a_torn_journal_costs_only_the_damaged_work(file):
    path = file("words.txt", "a b c d e f\n" * 20)
    RANKS[1](mf.wordcount, path, checkpoint="ck", checkpoint_every=0, split_bytes=24)
    (saved,) = Path("ck").rglob("*.records")
    os.truncate(saved, saved.stat().st_size // 2 + 5)
    result = mf.wordcount(path, checkpoint="ck", split_bytes=24)
    assert result.stats["tasks_restored"] == 5
    assert result.to_arrow()["count"].to_pylist() == [20] * 6


@pytest.mark.parametrize("seed", [0])
def test_pagerank_killed_at_a_random_moment_on_three_ranks_resumes_on_two(seed):
    mapfold("generate", "graph", "--nodes", 3000, "--edges", 20000, "--weighted", "-o", "graph.csv")
    job = ["pagerank", "graph.csv", "--iterations", "400"]
    mapfold(*job, "-o", "whole.csv")
    job += ["--checkpoint", "ck", "--checkpoint-every", "0", "-o", "out.csv"]
    ranks = [BIN / "mpiexec", "-n", "3", "sh", "-c", 'echo $$ > pid$PMI_RANK; exec "$@"', "rank", BIN / "mapfold"]
    process = subprocess.Popen([*ranks, *job], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    moment = random.Random(seed)
    wanted = f"ranks-{moment.randint(3, 60):09}"
    while (
        process.poll() is None and max((path.name for path in Path("ck/pagerank").glob("ranks-*")), default="") < wanted
    ):
        time.sleep(0.002)
    pid = int(Path(f"pid{moment.randrange(3)}").read_text())
    own = {
        Path(line.split()[5]) for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "/dev/shm/mpich" in line
    }
    os.kill(pid, signal.SIGKILL)
    assert process.wait(TIMEOUT) != 0
    assert not Path("out.csv").exists()
    assert not any(path.exists() for path in own)
    mapfold(*job, "--ranks", 2, "--stats", "stats.json")
    assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert json.loads(Path("stats.json").read_text())["tasks_restored"] > 0
