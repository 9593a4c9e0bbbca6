"""Small runs of each job, on its usual kinds of input and by each of its methods, which compile its kernels."""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import mapfold as mf
from mapfold.runtime.nesting import afresh

Save = Callable[[str, Any], str]


def try_out(name: str) -> None:
    """Collective. All ranks use the folder of rank 0, which on a cluster they must be able to see."""
    with tempfile.TemporaryDirectory(dir="." if mf.world().size > 1 else None) as own, warnings.catch_warnings():
        warnings.simplefilter("ignore", mf.InputWarning)
        folder = mf.world().broadcast(os.path.abspath(own))

        def save(file: str, table: Any) -> str:
            (table if isinstance(table, mf.Result) else mf.Result.from_table(table)).write(path := f"{folder}/{file}")
            return path

        for threads in (1, 2):
            with afresh(), mf.options(threads=threads, quiet=True):  # their notes are of no interest
                SAMPLES[name](save)
        mf.world().barrier()


def _draws() -> np.random.Generator:
    return np.random.default_rng(0)


def _words(count: int, most: int = 5000) -> Any:
    """A few are common, as in real text. Some are long, and some are not ASCII."""
    numbers = _draws().zipf(1.2, count) % most
    return np.char.add(np.array(["w", "Straße", "a-word-of-many-letters-"])[numbers % 11 // 5], numbers.astype(str))


def _texts(count: int, words: int) -> list[str]:
    """With some copies and near copies."""
    texts = [" ".join(row) for row in _words(count * words).reshape(count, words)]
    return texts + texts[::10] + [f"{text} more" for text in texts[::7]]


def _edges(nodes: int, edges: int) -> dict[str, Any]:
    ends = (nodes * _draws().random((2, edges)) ** 2).astype(np.int64)
    return {"source": ends[0], "target": ends[1]}


def _streets(side: int, bends: int = 1) -> dict[str, Any]:
    """A grid, with so many nodes along each street."""
    corners = np.arange(side * side).reshape(side, side)
    starts, ends = np.append(corners[:-1], corners[:, :-1]), np.append(corners[1:], corners[:, 1:])
    streets = np.column_stack([starts, corners.size + np.arange(len(starts) * bends).reshape(-1, bends), ends])
    return {"source": streets[:, :-1].ravel(), "target": streets[:, 1:].ravel()}


def _weighed(edges: dict[str, Any]) -> list[dict[str, Any]]:
    """Without weights, with whole ones and with others."""
    weights = 1 + 9 * _draws().random(len(edges["source"]))
    return [edges, *({**edges, "weight": own} for own in (weights.round(), (1e4 * weights).round(), weights))]


def _graphs(save: Save) -> list[Any]:
    """Tiny and not, with names of each kind."""
    few, many = _edges(50, 200), _edges(20_000, 70_000)
    named = {end: np.char.add("node, ", nodes.astype(str)) for end, nodes in many.items()}
    named["weight"] = np.char.add(_draws().integers(1, 9, 70_000).astype(str), ",5")
    scattered = {end: nodes * 1_000_003 for end, nodes in few.items()}
    return [
        *_weighed(few),
        *_weighed(many)[::3],
        _edges(150_000, 140_000),
        save("named.csv", named),
        save("few.csv", _weighed(few)[1]),
        scattered,
    ]


def _on_graphs(job: Callable[[Any], mf.Result]) -> Callable[[Save], None]:
    def run(save: Save) -> None:
        for graph in _graphs(save):
            for directed in (True, False):
                save("result.csv", job(mf.read_graph(graph, directed=directed)))
        mf.read_graph(_edges(50, 30), directed=True, largest_component=True)

    return run


def _components(graph: mf.Graph) -> mf.Result:
    mf.components(graph).to_arrow()
    return mf.components(graph, strong=True)


def _spread(graph: mf.Graph) -> mf.Result:
    nodes = graph.nodes
    mf.spread(graph, labels={node: place % 20 for place, node in enumerate(nodes[::2])}, alpha=0.1).to_arrow()
    return mf.spread(graph, labels={nodes[0]: "a", nodes[1]: "b"}, alpha=0.1)


def _path_graphs(save: Save) -> list[mf.Graph]:
    tables = [own for edges in (_edges(50, 200), _edges(700, 5000), _streets(17)) for own in _weighed(edges)]
    tables[-1] = save("streets.csv", tables[-1])  # type: ignore[call-overload]
    return [mf.read_graph(table, directed=directed) for table in tables for directed in (True, False)]


def _distances(save: Save) -> None:
    for graph in _path_graphs(save):
        some = graph.nodes[::3]
        for method in ("auto", "dijkstra", "sweeps", "floyd-warshall" if len(graph) < 100 else "auto"):
            mf.distances(graph, method=method).to_numpy()
        mf.distances(graph, sources=some, targets=some).to_numpy()
        mf.distances(graph, pairs={"source": some, "target": some[::-1]}).to_arrow()
        mf.distances(graph, sources=some[:5], nearest=2).to_arrow()
        mf.distances(graph, sources=some, cutoff=5).to_arrow()
        save("result.csv", mf.distances(graph, sources=some[:2]))


def _route(save: Save) -> None:
    for graph in _path_graphs(save):
        nodes = graph.nodes
        save("result.csv", mf.route(graph, nodes[0], nodes[-1]))
        mf.route(graph, pairs={"source": nodes, "target": nodes[::-1]}).to_arrow()


def _centrality(save: Save) -> None:
    roads = _weighed(_streets(22, bends=8))[-1]
    mf.centrality(roads, undirected=True, weights_are="length").to_arrow()
    for graph in _path_graphs(save):
        lengths: dict[str, Any] = {"weights_are": "length"} if graph.weighted else {}
        save("result.csv", mf.centrality(graph, **lengths))
        mf.centrality(graph, measures=["closeness"], **lengths).to_arrow()
        mf.centrality(graph, measures=["betweenness"], sample=20, **lengths).to_arrow()
        mf.centrality(graph, edges=True, **lengths).to_arrow()


def _vectors(save: Save) -> list[Any]:
    values = _draws().standard_normal((1500, 24))
    table = save("vectors.csv", {f"x{number}": column for number, column in enumerate(values[:200].T)})
    return [values, values.astype(np.float32), values[:, :2].copy(), values[:100].astype(np.float32), table]


def _similar(save: Save) -> None:
    names = save("names.csv", {"text": (texts := _texts(1500, 3)), "id": _words(len(texts))})
    inputs: list[tuple[Any, dict[str, Any]]] = [
        (names, {"text": "text"}),
        (names, {"text": "text", "against": names, "tokens": "words", "id": "id"}),
        ({"text": _texts(300, 80)}, {"text": "text", "tokens": "shingles"}),
        ([set(text.split()) for text in _texts(1000, 8)], {"sets": True}),
        (_edges(1000, 9000), {"graph": True}),
        *((vectors, {"measure": measure}) for vectors in _vectors(save) for measure in ("cosine", "euclidean")),
        (_draws().random((5000, 2)), {"measure": "euclidean"}),
        (_draws().standard_normal((3000, 384), np.float32), {}),
    ]
    for source, options in inputs:
        save("result.csv", mf.similar(source, top=5, **options))
        mf.similar(source, threshold=0.02 if options.get("measure") == "euclidean" else 0.99, **options).to_arrow()
    mf.similar(names, text="text", threshold=0.8, one_to_one=True).to_arrow()
    mf.similar(names, text="text", threshold=0.8, groups=True).to_arrow()


def _dedupe(save: Save) -> None:
    for file in ("pages.jsonl", "pages.csv"):
        save(f"kept-{file}", mf.dedupe(save(file, {"text": _texts(2000, 100)}), text="text"))


def _kmeans(save: Save) -> None:
    for vectors in _vectors(save):
        for clusters in (3, 70):
            save("result.csv", mf.kmeans(vectors, clusters=clusters, iterations=5))


def _examples(rows: int) -> dict[str, Any]:
    values = _draws().random((6, rows))
    columns = {f"x{number}": column for number, column in enumerate(values)}
    amounts = {
        "price": np.char.add("$", values[0].round(2).astype(str)),
        "gaps": pa.array(values[1], mask=values[2] > 0.9),
    }
    return {**columns, **amounts, "few": _words(rows, 5), "many": _words(rows, 900), "flag": values[3] > 0.5}


def _tree(save: Save) -> None:
    for rows in (300, 20_000):
        features = _examples(rows)
        amounts = features["x0"] + features["x1"]
        for target in (amounts, amounts > 1, np.char.add("class ", (2 * amounts).astype(int).astype(str))):
            table = {**features, "y": target}
            for options in ({}, {"kind": "forest", "trees": 2}, {"kind": "boosted", "trees": 2, "validation": 0.2}):
                model = mf.fit_tree(table, target="y", **options)  # type: ignore[arg-type]
                model.predictions(table).to_arrow()
                if rows < 1000:
                    model.scores(path := save("table.csv", table)).to_arrow()
                    save("result.csv", model.explain(path))
    for rows, columns in ((100, 4), (20_000, 70), (300_000, 30)):
        x = _draws().random((rows, columns))
        mf.fit_tree(x[:100], target=1, kind="boosted", trees=2, loss="absolute", monotone={2: "up"})
        for kind in ("tree", "boosted"):
            trees: dict[str, Any] = {"trees": 2} if kind == "boosted" else {"max_depth": 6}
            mf.fit_tree(x, target=1, kind=kind, **trees).predict(x[:1, 1:])


def _wordcount(save: Save) -> None:
    path = save("words.csv", {"text": [*_texts(3000, 10), *map(str, range(100_000))]})
    save("result.csv", mf.wordcount(path))
    mf.wordcount(path, lower=True, top=5).to_arrow()


def _backlinks(save: Save) -> None:
    folder = os.path.dirname(save("none.csv", {"page": [0]}))
    mf.world().on_root(lambda: Path(folder, "page.html").write_text('<a href="other.html">on</a>'))
    save("result.csv", mf.backlinks(folder))


def _matmul(save: Save) -> None:
    import scipy.sparse

    dense, ends = _draws().random((600, 600)), _draws().integers(0, 2000, (2, 20_000), np.int32)
    sparse = scipy.sparse.csr_array((np.ones(20_000), tuple(ends)), (2000, 2000))
    long = scipy.sparse.coo_array((np.ones(20_000), tuple(ends)), (2000, 10**7))  # which takes two phases
    for semiring in ("plus-times", "min-plus"):
        mf.matmul(dense[:, :50], dense[:50], semiring=semiring).to_arrow()
        mf.matmul(dense, sparse[:600, :9], semiring=semiring).to_arrow()
        save("result.csv", mf.matmul(sparse, sparse, semiring=semiring))
        mf.matmul(long, long.T, semiring=semiring).to_arrow()


def _pairs(save: Save) -> None:
    for rows in (100, 20_000):
        numbers = _draws().integers(0, rows // 2, (2, rows))
        table = {"number": numbers[0], "text": _words(rows, rows), "count": numbers[1] % 9, "amount": numbers[1] / 7}
        path = save("table.csv", table)
        for key in ("number", "text", ["text", "count"]):
            amounts = mf.Pairs.from_table(path, key, "amount").keep()
            for pairs in (amounts, mf.Pairs.from_table(table, key, "number")):
                for how in ("sum", "min", "max", "count"):
                    pairs.fold(how).to_arrow()
            totals = amounts.fold("sum").keep()
            for result in (amounts.sort(), amounts.distinct(), amounts.top(3), amounts.join(totals)):
                save("result.csv", result.to_result())
            named = {how: ("amount", how) for how in ("sum", "min", "max", "mean", "count", "distinct")}
            mf.Pairs.from_table(table, key).fold(named).sort("sum").to_arrow()
            amounts.map(lambda key, value: [(key, 1)]).collate().reduce(
                lambda key, values: [(key, len(values))]
            ).count()


def _many_pairs(save: Save) -> None:
    _pairs(save)
    numbers = np.arange(400_000)
    table = {"number": numbers, "text": numbers.astype(str), "count": numbers % 9, "amount": numbers / 7}
    for key in ("number", "text", ["text", "count"]):
        pairs = mf.Pairs.from_table(table, key, "amount")
        pairs.fold("sum").count()
        pairs.distinct().count()


def _generate(save: Save) -> None:
    save("graph.csv", mf.generate_graph(100, 500, weighted=True))
    save("table.csv", mf.generate_table(100, 5))


#: The slowest to compile come first, so that several processes end together.
SAMPLES: dict[str, Callable[[Save], None]] = {
    "tree": _tree,
    "similar": _similar,
    "centrality": _centrality,
    "distances": _distances,
    "pairs": _many_pairs,
    "communities": _on_graphs(mf.communities),
    "route": _route,
    "dedupe": _dedupe,
    "kmeans": _kmeans,
    "structure": _on_graphs(mf.structure),
    "components": _on_graphs(_components),
    "spread": _on_graphs(_spread),
    "pagerank": _on_graphs(mf.pagerank),
    "wordcount": _wordcount,
    "backlinks": _backlinks,
    "matmul": _matmul,
    "generate": _generate,
}
