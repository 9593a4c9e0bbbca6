import io
import json
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from support import execute, mapfold

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture(params=[1, 3])
def example(request, file):
    file("text/a.txt", "To be or\nnot to be\n")
    file("text/b.txt", "be quick")
    return lambda name, *arguments: mapfold("run", "--ranks", request.param, EXAMPLES / name, *arguments).stdout


def json_lines(path):
    return [list(json.loads(line).values()) for line in Path(path).read_text().splitlines()]


def test_sum_of_squares(example, file):
    assert example("sum_of_squares.py", file("numbers.txt", "1\n2\n\n3\n4\n10000000000\n")) == f"{10**20 + 30}\n"


def test_word_count(example):
    example("word_count.py", "text", "out.csv")
    assert Path("out.csv").read_text() == "word,count\nTo,1\nbe,3\nnot,1\nor,1\nquick,1\nto,1\n"


def test_reverse_links(example, file):
    file("site/a.html", '<a href="c.html#top">c</a> <a href=c.html>again</a> <a href="#here">self</a>')
    file("site/b.html", '<a href="c.html">c</a> <a href="a.html">a</a>')
    example("reverse_links.py", "site", "out.jsonl")
    assert json_lines("out.jsonl") == [["a.html", ["site/b.html"]], ["c.html", ["site/a.html", "site/b.html"]]]


def test_grep(example):
    example("grep.py", "be$|^be", "text", "out.csv")
    assert Path("out.csv").read_text() == "file,offset,line\ntext/a.txt,9,not to be\ntext/b.txt,0,be quick\n"


def test_inverted_index(example):
    example("inverted_index.py", "text", "out.jsonl")
    a, b = "text/a.txt", "text/b.txt"
    assert json_lines("out.jsonl") == [["be", [a, b]], ["not", [a]], ["or", [a]], ["quick", [b]], ["to", [a]]]


def test_sessions_tf_idf_and_revenue(file):
    visits = ["09:00:00 ann /a", "10:00:00 ann /c", "09:20:00 ann /b", "09:21:00 bo /a"]
    mapfold("run", EXAMPLES / "sessions.py", file("log", "".join(f"2024-05-01T{own}\n" for own in visits)), "out.csv")
    sessions = pd.read_csv("out.csv").drop(columns="start").values.tolist()
    assert sessions == [["ann", "/a", 2, 1200], ["ann", "/c", 1, 0], ["bo", "/a", 1, 0]]

    mapfold("run", EXAMPLES / "tf_idf.py", file("a.txt", "To be to"), file("b.txt", "be"), "out.csv")
    assert pd.read_csv("out.csv")["weight"].tolist() == pytest.approx([0, 2 / 3 * np.log(2), 0])

    orders = file("orders.csv", "customer,year,product,amount\n1,2024,tea,2\n2,2024,tea,4\n3,2024,jam,9\n")
    mapfold("run", EXAMPLES / "revenue.py", orders, file("people.csv", "customer,country\n1,UK\n2,UK\n"), "out.csv")
    assert Path("out.csv").read_text() == "country,year,revenue,typical,products,orders\nUK,2024,6,3,1,2\n"


def test_pagerank_with_a_checkpoint(example, file):
    links = {
        "a/1": ["a/2", "b/1"],
        "a/2": ["a/1"],
        "b/1": ["b/2", "a/1", "c/1"],
        "b/2": [],
        "c/1": ["c/1"],
        "c/2": ["a/1"],
    }
    file("links.txt", "".join(" ".join([page, *targets]) + "\n" for page, targets in links.items()))
    for name in ("first.csv", "restored.csv"):
        example("pagerank.py", "links.txt", "ranks.csv", "--checkpoint", "ck")
        Path("ranks.csv").rename(name)
    assert Path("first.csv").read_bytes() == Path("restored.csv").read_bytes()
    expected = nx.pagerank(nx.DiGraph(links), tol=1e-12, max_iter=500)
    assert dict(pd.read_csv("first.csv").values) == pytest.approx(expected, abs=1e-6)


def test_kmeans(example):
    points = make_blobs(600, 3, centers=4, random_state=0)[0]
    np.save("points.npy", points)
    example("kmeans.py", "points.npy", 4, "centres.csv")
    expected = KMeans(4, init=points[:4], n_init=1, tol=0).fit(points).cluster_centers_
    np.testing.assert_allclose(pd.read_csv("centres.csv", index_col=0), expected)


def test_label_propagation_finds_planted_communities_and_resumes_to_the_same_bytes():
    graph = nx.planted_partition_graph(8, 30, 0.5, 0.004, seed=1)
    nx.write_edgelist(graph, "graph.txt", data=False)

    def propagate(*options):
        done = execute(
            sys.executable, EXAMPLES / "label_propagation.py", "graph.txt", "--stats", "stats.json", *options
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    whole = propagate()
    communities = pd.read_csv(io.StringIO(whole)).groupby("community")["node"].apply(set)
    assert sorted(communities, key=min) == graph.graph["partition"]
    saving = ["--checkpoint", "ck", "--checkpoint-every", 0]
    assert propagate("--ranks", 3, *saving) == whole
    assert propagate(*saving) == whole
    assert json.loads(Path("stats.json").read_text())["tasks_restored"] > 0
