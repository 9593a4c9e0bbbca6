"""What users run today, as they would write it. A source is a path or data in memory.

Each function imports only what it needs, since the scripts' imports are timed too.
"""

import sys
from itertools import accumulate
from operator import itemgetter


def script(name, output, *sources):
    """Is the whole of a peer's script."""
    for unused in ("matplotlib", "plotly"):  # igraph would take 0.4 s to import them, if they are installed
        sys.modules[unused] = None
    save(globals()[name](*sources), output)


def save(result, path):
    if path.endswith(".npy"):
        import numpy as np

        np.save(path, result)
    elif isinstance(result, list):
        import csv

        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(result)
    elif hasattr(result, "save_model"):
        result.save_model(path)
    elif hasattr(result, "predict"):
        import joblib

        joblib.dump(result, path)
    elif hasattr(result, "write_csv"):
        result.write_csv(path)
    else:
        result.to_csv(path, index=False)


def _frame(source):
    import pandas as pd

    return pd.read_csv(source, keep_default_na=False) if isinstance(source, str) else source


def _lazy(source):
    import polars as pl

    return pl.scan_csv(source) if isinstance(source, str) else pl.from_arrow(source).lazy()


def _array(source):
    import numpy as np

    return np.load(source) if isinstance(source, str) else source


def _columns(**columns):
    import pandas as pd

    return pd.DataFrame(columns)


def _by_node(**columns):
    return _columns(node=range(len(next(iter(columns.values())))), **columns)


def _igraph(source):
    import igraph

    edges = _frame(source)
    return igraph.Graph(zip(edges["source"].tolist(), edges["target"].tolist(), strict=True)), edges["weight"].tolist()


def _matrix(source):
    import scipy.sparse

    edges = _frame(source)
    ends = edges["source"].to_numpy(), edges["target"].to_numpy()
    size = max(ends[0].max(), ends[1].max()) + 1
    return scipy.sparse.csr_array((edges["weight"].to_numpy(float), ends), (size, size))


def pagerank_igraph(source):
    graph, weights = _igraph(source)
    return _by_node(pagerank=graph.pagerank(weights=weights))


def components_igraph(source):
    return _by_node(component=_igraph(source)[0].connected_components().membership)


def components_scipy(source):
    from scipy.sparse import csgraph

    return _by_node(component=csgraph.connected_components(_matrix(source), directed=False)[1])


def strong_scipy(source):
    from scipy.sparse import csgraph

    return _by_node(component=csgraph.connected_components(_matrix(source), connection="strong")[1])


def structure_igraph(source):
    graph, _ = _igraph(source)
    table = _by_node(
        degree=graph.degree(), clustering=graph.transitivity_local_undirected(mode="zero"), core=graph.coreness()
    )
    return table.assign(triangles=(table["clustering"] * table["degree"] * (table["degree"] - 1) / 2).round())


def communities_igraph(source):
    graph, weights = _igraph(source)
    return _by_node(community=graph.community_leiden("modularity", weights).membership)


def spread_scipy(source, labels):
    import numpy as np
    import scipy.sparse

    links, known = _matrix(source), _frame(labels)
    scale = scipy.sparse.diags_array((links.sum(0) + links.sum(1)) ** -0.5)
    step, start = 0.9 * scale @ (links + links.T) @ scale, np.zeros((links.shape[0], known["label"].max() + 1))
    start[known["node"], known["label"]] = 0.1
    scores = start
    while abs((following := step @ scores + start) - scores).max() > 1e-11:
        scores = following
    return _by_node(label=scores.argmax(1), confidence=scores.max(1) / scores.sum(1).clip(1e-300))


def betweenness_igraph(source):
    graph, weights = _igraph(source)
    return _by_node(betweenness=graph.betweenness(weights=weights))


def distances_scipy(source):
    from scipy.sparse import csgraph

    return csgraph.shortest_path(_matrix(source), directed=False)


def route_igraph(source):
    graph, weights = _igraph(source)
    path = graph.get_shortest_path(0, 40, weights, output="epath")
    return _columns(distance=[0, *accumulate(weights[edge] for edge in path)])


def route_scipy(source):
    from scipy.sparse import csgraph

    distances, before = csgraph.dijkstra(_matrix(source), directed=False, indices=0, return_predecessors=True)
    path = [40]
    while path[-1] != 0:
        path.append(before[path[-1]])
    return _columns(node=path[::-1], distance=distances[path[::-1]])


def names_scikit_learn(source):
    import scipy.sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sp_matmul_rs import sp_matmul_topn

    rows = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(_frame(source)["text"])
    pairs = scipy.sparse.triu(sp_matmul_topn(rows, rows.T, top_n=200, threshold=0.8), 1)
    return _columns(left=pairs.row, right=pairs.col, similarity=pairs.data)


def dedupe_rensa(source):
    import re

    from rensa import RMinHash, RMinHashLSH

    table, index, kept = _frame(source), RMinHashLSH(0.8, 128, 16), {}
    for row, text in enumerate(table["text"]):
        words, sketch = re.findall(r"[^\W_]+", text.lower()), RMinHash(128, 0)
        sketch.update([" ".join(words[start : start + 5]) for start in range(max(len(words) - 4, 1))])
        if not any(kept[other].jaccard(sketch) >= 0.8 for other in index.query(sketch)):
            index.insert(row, sketch)
            kept[row] = sketch
    return table.iloc[list(kept)]


def nearest_faiss(source):
    import faiss
    import numpy as np

    vectors = _array(source)
    squares, others = (found[:, 1:].ravel() for found in faiss.knn(vectors, vectors, 11))
    columns = {"left": np.arange(len(vectors)).repeat(10), "right": others, "distance": np.sqrt(squares)}
    if isinstance(source, str):  # which spares a script the import of pandas
        return [tuple(columns), *zip(*(column.tolist() for column in columns.values()), strict=True)]
    return _columns(**columns)


def kmeans_scikit_learn(source, centres):
    from sklearn.cluster import KMeans

    model = KMeans(8, init=_array(centres), max_iter=20, tol=0)
    return _columns(distance=model.fit_transform(_array(source)).min(axis=1), cluster=model.labels_)


def _examples(source):
    table = _frame(source)
    return table.drop(columns="y"), table["y"]


def tree_scikit_learn(source):
    from sklearn.tree import DecisionTreeRegressor

    return DecisionTreeRegressor(max_depth=20, min_samples_leaf=20).fit(*_examples(source))


def forest_scikit_learn(source):
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(20, min_samples_leaf=5, max_features=1 / 3).fit(*_examples(source))


def boosted_lightgbm(source):
    import lightgbm

    return lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(*_examples(source)))


def cv_scikit_learn(source):
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.tree import DecisionTreeRegressor

    model, folds = DecisionTreeRegressor(max_depth=20, min_samples_leaf=20), KFold(5, shuffle=True, random_state=0)
    errors = -cross_val_score(model, *_examples(source), cv=folds, scoring="neg_root_mean_squared_error")
    return _columns(metric=["rmse"], mean=[errors.mean()])


def _booster(source):
    import lightgbm

    return lightgbm.Booster(model_file=source) if isinstance(source, str) else source


def predict_lightgbm(model, source):
    return _columns(prediction=_booster(model).predict(_examples(source)[0]))


def score_lightgbm(model, source):
    x, y = _examples(source)
    errors = _booster(model).predict(x) - y.to_numpy()
    scores = [(errors**2).mean() ** 0.5, abs(errors).mean(), 1 - (errors**2).mean() / y.var(ddof=0)]
    return _columns(metric=["rmse", "mae", "r2"], value=scores)


def explain_lightgbm(model, source):
    x, _ = _examples(source)
    return _columns(**dict(zip([*x.columns, "base"], _booster(model).predict(x, pred_contrib=True).T, strict=True)))


def importances_lightgbm(model):
    gains = (booster := _booster(model)).feature_importance("gain")
    return [("feature", "importance"), *zip(booster.feature_name(), (gains / gains.sum()).tolist(), strict=True)]


def graph_igraph(edges):
    import igraph

    graph = igraph.Graph.Static_Power_Law(1 << 17, int(edges), 2.1, 2.1)
    return [("source", "target"), *graph.get_edgelist()]


def table_scikit_learn(rows):
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(int(rows), 5, noise=1)
    return _columns(**{f"x{number}": column for number, column in enumerate(x.T, 1)}, y=y)


def lengths_python(path):
    from collections import Counter

    with open(path, encoding="utf-8") as file:
        return [("key", "value"), *sorted(Counter(size for line in file for size in word_lengths(0, line)).items())]


def word_lengths(place, line):
    return [len(word) for word in line.split()]


def wordcount_python(path):
    from collections import Counter

    with open(path, "rb") as file:
        counts = Counter(file.read().split())
    return [("word", "count"), *((word.decode(), count) for word, count in counts.most_common())]


def wordcount_polars(path):
    import polars as pl

    lines = pl.scan_csv(path, separator="\x01", quote_char=None, has_header=False, new_columns=["word"])
    words = lines.select(pl.col("word").str.split(" ").explode()).filter(pl.col("word") != "")
    return words.group_by("word").len("count").sort(["count", "word"], descending=[True, False]).collect()


def backlinks_selectolax(folder):
    from pathlib import Path
    from urllib.parse import urldefrag, urljoin

    from selectolax.lexbor import LexborHTMLParser

    links = set()
    for page in Path(folder).rglob("*.html"):
        name = str(page.relative_to(folder))
        found = {link.attributes["href"] for link in LexborHTMLParser(page.read_text("utf-8")).css("a[href]")}
        links |= {(target, name) for href in found if (target := urldefrag(urljoin(name, href)).url) != name}
    return [("target", "source"), *sorted(links)]


def matmul_numpy(left, right):
    return _array(left) @ _array(right)


def sparse_scipy(left, right):
    import scipy.io

    first = isinstance(left, str)  # Matrix Market counts from 1
    product = (scipy.io.mmread(left) @ scipy.io.mmread(right) if first else left @ right).tocoo()
    return _columns(row=product.row + first, column=product.col + first, value=product.data)


def fold_polars(source):
    import polars as pl

    return _lazy(source).group_by("customer").agg(pl.col("amount").sum()).sort("customer").collect()


def aggregates_polars(source):
    import polars as pl

    wanted = {"total": pl.col("amount").sum(), "mean": pl.col("amount").mean(), "shops": pl.col("shop").n_unique()}
    return _lazy(source).group_by("customer").agg(**wanted).sort("customer").collect()


def distinct_polars(source):
    return _lazy(source).select("customer", "shop").unique().sort("customer", "shop").collect()


def sort_polars(source):
    return _lazy(source).select("customer", "amount").sort("customer", maintain_order=True).collect()


def top_polars(source):
    return _lazy(source).select("customer", "amount").top_k(10, by="amount").collect()


def join_polars(source, other):
    orders = _lazy(source).select("customer", "amount")
    return orders.join(_lazy(other), "customer").sort("customer", maintain_order=True).collect()


def by_shop(shop, amount):
    return [(shop[-2:], amount)] if amount > 1 else []


def median(key, values):
    return [(key, sorted(values)[len(values) // 2])]


def reduce_python(source):
    from collections import defaultdict

    groups = defaultdict(list)
    for customer, amount in _lazy(source).select("customer", "amount").collect().iter_rows():
        groups[customer].append(amount)
    return [("key", "value"), *sorted(pair for key, values in groups.items() for pair in median(key, values))]


def is_large(customer, amount):
    return amount > 50


def filter_python(source):
    rows = _lazy(source).select("customer", "amount").collect().iter_rows()
    return [("key", "value"), *sorted((row for row in rows if is_large(*row)), key=itemgetter(0))]


def rounded_python(source):
    from collections import defaultdict

    totals = defaultdict(int)
    for customer, amount in _lazy(source).select("customer", "amount").collect().iter_rows():
        totals[customer] += round(amount)
    return [("key", "value"), *sorted(totals.items())]


def squares_polars(source):
    import polars as pl

    return _lazy(source).group_by(pl.col("customer") % 97).agg((pl.col("amount") ** 2).sum()).sort("customer").collect()


def large_rows(table):
    import pyarrow.compute as pc

    return table.filter(pc.greater(table["amount"], 50))


def large_polars(source):
    import polars as pl

    large = _lazy(source).select("customer", "amount").filter(pl.col("amount") > 50)
    return large.sort("customer", maintain_order=True).collect()


def shops_polars(source):
    import polars as pl

    return _lazy(source).group_by("shop").agg(pl.col("amount").max()).sort("shop").collect()


def largest_polars(source):
    import polars as pl

    largest = pl.col("amount").sort(descending=True).first()
    return _lazy(source).group_by("customer").agg(largest).sort("customer").collect()


def roots_numpy(source):
    import numpy as np

    return [("total",), (np.sqrt(_lazy(source).select("amount").collect()["amount"].to_numpy()).sum(),)]


def sums_numpy(source):
    import numpy as np

    table = _lazy(source).select("customer", "amount").collect()
    sums = np.bincount(table["customer"].to_numpy(), table["amount"].to_numpy())
    return _by_node(value=sums)


def map_python(source):
    from collections import defaultdict

    totals, table = defaultdict(float), _lazy(source).select("shop", "amount").collect()
    for shop, amount in table.iter_rows():
        for key, value in by_shop(shop, amount):
            totals[key] += value
    return [("key", "value"), *sorted(totals.items())]
