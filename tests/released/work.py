"""The work whose models and checkpoints are kept from each release.

At a release, `python tests/released/work.py` stores them in a folder named by the version. Inputs follow from formulas,
so that no change to a random generator can alter them.
"""

import csv
import os
import shutil
import sys
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse

import mapfold as mf

HERE = Path(__file__).resolve().parent


def scattered(count, modulus, start=0):
    numbers = np.arange(start, start + count, dtype=np.int64)
    return (numbers * numbers * 7919 + numbers * 104_729 + 13) % 1_000_003 % modulus


def graph(nodes, edges):
    ends = scattered(edges, nodes), scattered(edges, nodes, edges)
    return scipy.sparse.coo_array((scattered(edges, 90, 7) / 8 + 0.5, ends), (nodes, nodes))


def write_table(path):
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["size", "colour", "day", "postcode", "price", "sold", "grade"])
        for a, b, c in zip(*(scattered(200, 100, start).tolist() for start in (0, 200, 400)), strict=True):
            colour, price = ("red", "green", "blue", "")[b % 4], a / 4 + 9 * (b % 4 == 1) + c % 28 / 2 + c % 3
            features = [a / 4 if a % 11 else "", colour, f"{c % 28 + 1:02}/03/2021", f"0{2134 + c % 3}"]
            writer.writerow([*features, price, "yes" if price > 20 else "no", "ABC"[int(price) // 17]])


MODELS = {
    f"{kind}-{target}": {"kind": kind, "target": target, **({"trees": 3} if kind != "tree" else {})}
    for kind in ("tree", "forest", "boosted")
    for target in ("price", "sold", "grade")
}

FEATURES = scattered(1200, 1000).reshape(300, 4) / 10
CHAIN = np.argsort(scattered(300, 1_000_003), kind="stable")
JOBS = {
    "pagerank": lambda: mf.pagerank(graph(60, 300)),
    "components": lambda: mf.components({"from": CHAIN[1:], "to": CHAIN[:-1]}),
    "centrality": lambda: mf.centrality(graph(60, 300)),
    "squaring": lambda: mf.distances(graph(20, 40), method="squaring"),
    "dijkstra": lambda: mf.distances(graph(40, 120), method="dijkstra"),
    "matmul": lambda: mf.matmul(graph(30, 60), graph(30, 60)),
    "similar": lambda: mf.similar(graph(40, 120), threshold=0.3),
    "boosted": lambda: mf.fit_tree(FEATURES, 1, kind="boosted", trees=4, max_depth=2),
}


def outcome(result):
    """The bytes of a job's output."""
    path = Path("outcome.json" if isinstance(result, mf.Model) else "outcome.csv")
    result.save(path) if isinstance(result, mf.Model) else result.write(path)
    return path.read_bytes()


def program(last):
    """Runs the rounds that are left up to `last`. Returns the values that it restored, and what it has then."""
    words, totals = mf.SharedTable("sum", 3), mf.SharedTable("sum", size=4, shape=(2,))
    chosen = {"words": words, "totals": totals, "pairs": mf.Pairs.from_items([("start", Fraction(1, 3))])}
    saved = mf.restore(chosen, step=0.25)

    def kernel(partition, words, totals, number):
        words.update((number % 2, f"word {partition}"), 0.25 * number)
        totals.update(partition, np.array([1, number]))

    for number in range(saved.get("rounds", 0), last):
        mf.launch(kernel, words, totals, number)
        chosen["pairs"] = chosen["pairs"].add(mf.Pairs.from_items([(number, [number, None])]))
        mf.checkpoint(chosen, rounds=number + 1, seen={"a", "b"})
    return saved, words.to_pairs().collect(), totals.get_many(range(3)).tolist(), chosen["pairs"].collect(sort=False)


def steps():
    return mf.Pairs.from_tasks(4).map(lambda number, _: [(number % 2, number**2)]).fold("sum").collect()


def store(folder):
    folder.mkdir()
    os.chdir(folder)
    write_table("table.csv")
    for name, options in MODELS.items():
        others = {"price", "sold", "grade"} - {options["target"]}
        model = mf.fit_tree("table.csv", ignore=sorted(others), categorical="postcode", max_depth=3, **options)
        model.save(f"{name}.json")
        model.predictions("table.csv").write(f"{name}.csv.gz")
    with mf.options(checkpoint_every=0, threads=1):
        for name, job in JOBS.items():
            with mf.options(checkpoint=name):
                outcome(job())
        with mf.options(checkpoint="program"):
            program(3)
        with suppress(KeyError), mf.options(checkpoint="steps"):
            steps()
            raise KeyError
        stop = mock.patch("mapfold.results.partial_matrix.PartialMatrix.deliver", side_effect=KeyError)
        with stop, suppress(KeyError), mf.options(checkpoint="unfinished-npy"):
            JOBS["dijkstra"]().write("outcome.npy")
    for path in [*folder.glob("outcome.*"), *folder.rglob(".lock")]:
        path.unlink()


if __name__ == "__main__":
    shutil.rmtree(target := HERE / mf.__version__, ignore_errors=True)
    sys.exit(store(target))
