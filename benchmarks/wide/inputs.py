"""Each kind of input in three sizes. No other benchmark uses them, and no method or threshold was chosen on them."""

import gzip
import random
import shutil
from dataclasses import dataclass
from functools import cache
from typing import Any

import igraph
import lightgbm
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.io
import scipy.sparse
from sklearn import datasets

import mapfold as mf
from benchmarks.corpora import KEPT
from benchmarks.harness import DATA

SIZES = ("Tiny", "Medium", "Large")


@dataclass
class Input:
    """In a file, and the same in memory. A peer may need it in a form of its own."""

    path: str
    data: Any
    of_peers: "Input | None" = None


def _path(name, size):
    (KEPT / "wide").mkdir(parents=True, exist_ok=True)
    return str(KEPT / "wide" / f"{size.lower()}-{name}")


def _table(name, size, frame):
    frame.to_csv(path := _path(f"{name}.csv", size), index=False)
    return Input(path, pd.read_csv(path, keep_default_na=False))


def _of_size(size, *values):
    return values[SIZES.index(size)]


def _edges(name, size, ends):
    """Simple and connected, with nodes from 0, and weights from 1 to 9."""
    graph = igraph.Graph.TupleList(ends).simplify().connected_components().giant()
    draws = np.random.default_rng(0)
    ends = draws.permuted(draws.permutation(graph.get_edgelist()), axis=1)
    weights = draws.integers(1, 10, len(ends))
    return _table(name, size, pd.DataFrame({"source": ends[:, 0], "target": ends[:, 1], "weight": weights}))


@cache
def graph(size):
    if size == "Tiny":
        return _edges("graph", size, nx.powerlaw_cluster_graph(50, 4, 0.3, seed=0).edges)
    if size == "Medium":
        return _edges("graph", size, zip(*scipy.io.mmread(DATA / "graphs" / "Lederberg.mtx").coords, strict=True))
    random.seed(0)
    return _edges("graph", size, igraph.Graph.Static_Power_Law(200_000, 2_000_000, 2.5).get_edgelist())


@cache
def smaller_graph(size):
    """For work on all pairs of nodes."""
    if size == "Tiny":
        return graph(size)
    name = _of_size(size, None, "asoiaf-all-edges.csv", "soc-sign-bitcoinotc.csv.gz")
    return _edges("paths", size, pd.read_csv(DATA / "graphs" / name).iloc[:, :2].to_numpy().tolist())


@cache
def labels(size):
    nodes = np.arange(0, graph(size).data[["source", "target"]].max(axis=None), 10)
    return _table("labels", size, pd.DataFrame({"node": nodes, "label": nodes // 10 % 3}))


@cache
def names(size):
    firms = pd.read_csv(DATA / "similarity" / "oui.csv")
    texts = pd.concat([firms["Organization Name"], firms["Organization Address"]]).dropna().str.normalize("NFKC")
    texts = texts[texts.str.strip() != ""].drop_duplicates()
    return _table("names", size, pd.DataFrame({"text": texts[: _of_size(size, 100, 5000, None)]}))


def _novel():
    return (DATA / "text" / "moby-dick-2701-0.txt").read_text("utf-8-sig")


@cache
def documents(size):
    if size == "Large":
        with gzip.open(DATA / "similarity" / "20newsgroups-train.tab.gz", "rt") as file:
            texts = [line.partition("\t")[2] for line in file]
    else:
        texts = _novel().split("\n\n")
    texts = [" ".join(text.split()) for text in texts if len(text) > 200][: _of_size(size, 90, None, None)]
    return _table("documents", size, pd.DataFrame({"text": texts + texts[::9]}))


@cache
def text(size):
    lines = [" ".join(line.split()) + "\n" for line in _novel().splitlines()]
    with open(path := _path("text.txt", size), "w", encoding="utf-8") as file:
        file.writelines(_of_size(size, lines[1000:1100], lines, lines * 50))
    return Input(path, None)


@cache
def pages(size):
    shutil.rmtree(folder := _path("pages", size), ignore_errors=True)
    left_out = shutil.ignore_patterns(*_of_size(size, ["[b-z]*", "ap-[pf]*"], [], []))
    for copy in range(_of_size(size, 1, 1, 40)):
        shutil.copytree(DATA / "text" / "debian-policy", f"{folder}/site{copy}", ignore=left_out)
    return Input(folder, None)


def _saved(name, size, array):
    np.save(path := _path(f"{name}.npy", size), array)
    return Input(path, array)


@cache
def vectors(size):
    shape = _of_size(size, (100, 8), (5000, 32), (40_000, 64))
    return _saved("vectors", size, datasets.make_blobs(*shape, centers=30, random_state=0)[0].astype(np.float32))


@cache
def centres(size):
    return _saved("centres", size, vectors(size).data[:8])


@cache
def square(size):
    return _saved("square", size, np.random.default_rng(0).random((_of_size(size, 50, 500, 3000),) * 2))


@cache
def sparse(size):
    rows = _of_size(size, 50, 5000, 200_000)
    matrix = scipy.sparse.random_array((rows, rows), density=5 / rows, format="csr", rng=0)
    scipy.io.mmwrite(path := _path("sparse.mtx", size), matrix)
    return Input(path, matrix)


@cache
def _examples(size):
    """Twice the rows: to fit, and to test."""
    if size == "Tiny":
        return datasets.load_diabetes(as_frame=True).frame[:200].rename(columns={"target": "y"})
    rows, columns = _of_size(size, None, (20_000, 12), (400_000, 20))
    x, y = datasets.make_regression(rows, columns, n_informative=6, noise=30, random_state=0)
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(y=(y + 40 * x[:, 0] * abs(x[:, 1])).round(4))


@cache
def examples(size):
    return _table("examples", size, _examples(size)[::2])


@cache
def held_out(size):
    return _examples(size)[1::2]


@cache
def fewer_examples(size):
    return _table("explained", size, examples(size).data[: _of_size(size, 100, 1000, 10_000)])


@cache
def model(size):
    fitted = mf.fit_tree(examples(size).data, target="y", kind="boosted")
    fitted.save(path := _path("model.json", size))
    fitted.export(exported := _path("model.txt", size))
    return Input(path, fitted, Input(exported, lightgbm.Booster(model_file=exported)))


def count(size):
    rows = _of_size(size, 200, 50_000, 2_000_000)
    return Input(str(rows), rows)


def _in_arrow(found):
    return Input(found.path, pa.Table.from_pandas(found.data))


@cache
def orders(size):
    draws, rows = np.random.default_rng(0), _of_size(size, 100, 100_000, 5_000_000)
    shops = np.char.add("shop-", np.arange(300).astype(str))[draws.zipf(1.3, rows) % 300]
    columns = {"customer": draws.integers(0, rows // 20, rows), "shop": shops, "amount": draws.gamma(2, 9, rows)}
    return _in_arrow(_table("orders", size, pd.DataFrame(columns).round(6)))


@cache
def customers(size):
    numbers = np.arange(len(orders(size).data) // 20)
    return _in_arrow(_table("customers", size, pd.DataFrame({"customer": numbers, "region": numbers % 17})))
