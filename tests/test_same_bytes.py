"""Every job writes the same bytes on any ranks and threads, on inputs that are generated here."""

from pathlib import Path

import numpy as np
import scipy.sparse
from support import RANKS

import mapfold as mf

SPARSE = scipy.sparse.random_array((300, 300), density=0.03, rng=np.random.default_rng(0))
DENSE = np.random.default_rng(0).normal(size=(300, 12))
JOBS = {
    "generate graph": lambda: mf.generate_graph(300, 2000, weighted=True),
    "generate table": lambda: mf.generate_table(2000, 6),
    "searches": lambda: mf.distances("graph.csv", method="dijkstra"),
    "floyd-warshall": lambda: mf.distances(SPARSE, method="floyd-warshall"),
    "squaring": lambda: mf.distances(SPARSE, method="squaring"),
    "route": lambda: mf.route(SPARSE, 1, 2),
    "trips": lambda: mf.distances(SPARSE, pairs=np.arange(300).reshape(-1, 2)),
    "nearest": lambda: mf.distances(SPARSE, sources=range(9), nearest=2),
    "centrality": lambda: mf.centrality(SPARSE),
    "pagerank": lambda: mf.pagerank("graph.csv", iterations=5),
    "components": lambda: mf.components(mf.similar(DENSE, threshold=0.75)),
    "strong": lambda: mf.components(SPARSE > 0.8, strong=True),
    "structure": lambda: mf.structure("graph.csv", largest_component=True),
    "communities": lambda: mf.communities("graph.csv"),
    "spread": lambda: mf.spread(SPARSE, labels={node: node % 7 for node in range(30)}, alpha=0.1),
    "kmeans": lambda: mf.kmeans(DENSE, clusters=5, iterations=5),
    "similar texts": lambda: mf.similar("words.txt", format="lines", top=3),
    "dedupe": lambda: mf.dedupe("words.txt", format="lines", shingle=2, threshold=0.4),
    "outer": lambda: mf.similar(SPARSE, threshold=0.2, method="outer"),
    "tree": lambda: mf.fit_tree("table.csv", "y", max_depth=5).predictions("table.csv"),
    "forest": lambda: mf.fit_tree(DENSE, 1, kind="forest", trees=2).scores(DENSE),
    "boosted": lambda: mf.fit_tree(DENSE, DENSE[:, 0] > 0, kind="boosted", trees=2).predictions(DENSE),
    "wordcount": lambda: mf.wordcount("words.txt"),
    "backlinks": lambda: mf.backlinks("site"),
    "sparse matmul": lambda: mf.matmul(SPARSE, SPARSE),
    "dense matmul": lambda: mf.matmul(DENSE, DENSE.T),
}


def write_all(folder):
    for name, job in JOBS.items():
        job().write(f"{folder}/{name}.csv")


def test_every_job(file):
    JOBS["generate graph"]().write("graph.csv")
    JOBS["generate table"]().write("table.csv")
    words = np.random.default_rng(0).zipf(1.5, (300, 6)) % 999
    file("words.txt", "".join(" ".join(f"w{word}" for word in line) + "\n" for line in words))
    for page, line in enumerate(words[:25]):
        file(f"site/{page}.html", "".join(f'<a href="{word}.html">x</a>' for word in line))
    outputs = []
    for ranks, threads in ((RANKS[1], 1), (RANKS[1], 2), (RANKS[3], 2), (RANKS[7], 1)):
        (folder := Path(f"{ranks.size}x{threads}")).mkdir()
        ranks(write_all, folder, threads=threads, split_bytes=8000, quiet=True)
        outputs.append({path.stem: path.read_bytes() for path in folder.iterdir()})
    assert all(content.count(b"\n") > 1 for content in outputs[0].values())
    for other in outputs[1:]:
        assert [name for name in JOBS if other[name] != outputs[0][name]] == []
