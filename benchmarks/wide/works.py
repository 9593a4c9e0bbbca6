"""Each job, with its inputs, its options, its peers and the check of their results."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import mapfold as mf
from benchmarks.wide import checks, inputs, peers


@dataclass(frozen=True)
class Work:
    command: str  # with a place for each input
    inputs: list[Callable]
    call: Callable  # of the inputs, as paths or in memory
    peers: list[Callable]
    check: Callable = checks.same_values
    ending: str = field(default=".csv", kw_only=True)
    name: str = field(default="", kw_only=True)

    @property
    def title(self):
        return self.name or f"`{self.command.partition(' {')[0]}`"


def _loaded(model):
    return mf.load_model(model) if isinstance(model, str) else model


def _fit(options, peer, **keywords):
    def call(table):
        return mf.fit_tree(table, target="y", **keywords)

    command = f"tree fit {options} {{}} --target y".replace("  ", " ")
    return Work(command, [inputs.examples], call, [peer], checks.as_accurate, ending=".json")


def _orders(source, value="amount", key="customer"):
    return mf.Pairs.from_table(source, key=key, value=value)


def _in_a_shared_table(source):
    table = _orders(source).to_arrow(sort=False)
    keys, amounts = (column.to_numpy() for column in table.columns)
    sums = mf.SharedTable("sum", size=int(keys.max()) + 1)
    sums.update_many(keys, amounts)
    return sums.to_pairs()


def _by_launch(source):
    amounts = mf.SharedTable("replace", size=len(table := _orders(source).to_arrow(sort=False)))
    amounts.put_many(np.arange(len(table)), table["value"].to_numpy())
    totals = mf.launch(lambda partition, own: np.sqrt(own.arrays(partition)[1]).sum(), amounts)
    return mf.Result.from_table({"total": [sum(totals)]})


def _largest(keys, offsets, values):
    return keys, values[offsets[:-1]]


def _as_columns(importances):
    return {"feature": list(importances), "importance": list(importances.values())}


def _step(name, call, peer, check=checks.same_values, more=()):
    return Work("", [inputs.orders, *more], call, [peer], check, name=f"`{name}`")


_AGGREGATES = {"total": ("amount", "sum"), "mean": ("amount", "mean"), "shops": ("shop", "distinct")}

WORKS = [
    Work(
        "pagerank {} --undirected", [inputs.graph], lambda g: mf.pagerank(g, undirected=True), [peers.pagerank_igraph]
    ),
    Work(
        "components {}",
        [inputs.graph],
        mf.components,
        [peers.components_scipy, peers.components_igraph],
        checks.same_groups,
    ),
    Work(
        "components --strong {} --directed",
        [inputs.graph],
        lambda g: mf.components(g, strong=True, directed=True),
        [peers.strong_scipy],
        checks.same_groups,
    ),
    Work(
        "structure {} --undirected",
        [inputs.graph],
        lambda g: mf.structure(g, undirected=True),
        [peers.structure_igraph],
    ),
    Work("communities {}", [inputs.graph], mf.communities, [peers.communities_igraph], checks.as_modular),
    Work(
        "spread {} --labels {}",
        [inputs.graph, inputs.labels],
        lambda g, known: mf.spread(g, labels=known),
        [peers.spread_scipy],
        checks.same_labels,
    ),
    Work(
        "centrality {} --undirected --measures betweenness --weights-are length",
        [inputs.smaller_graph],
        lambda g: mf.centrality(g, undirected=True, measures=["betweenness"], weights_are="length"),
        [peers.betweenness_igraph],
    ),
    Work(
        "distances {} --undirected",
        [inputs.smaller_graph],
        lambda g: mf.distances(g, undirected=True),
        [peers.distances_scipy],
        ending=".npy",
    ),
    Work(
        "route {} 0 40 --undirected",
        [inputs.graph],
        lambda g: mf.route(g, 0, 40, undirected=True),
        [peers.route_scipy, peers.route_igraph],
        checks.same_length,
    ),
    Work(
        "similar --text text {} --threshold 0.8",
        [inputs.names],
        lambda table: mf.similar(table, text="text", threshold=0.8),
        [peers.names_scikit_learn],
        checks.same_rows,
        name="`similar --text`",
    ),
    Work(
        "similar --top 10 {} --measure euclidean",
        [inputs.vectors],
        lambda vectors: mf.similar(vectors, top=10, measure="euclidean"),
        [peers.nearest_faiss],
        checks.same_neighbours,
    ),
    Work(
        "dedupe {} --text text",
        [inputs.documents],
        lambda table: mf.dedupe(table, text="text"),
        [peers.dedupe_rensa],
        checks.nearly_same_texts,
    ),
    Work(
        "kmeans {} --init {} --iterations 20",
        [inputs.vectors, inputs.centres],
        lambda vectors, centres: mf.kmeans(vectors, init=centres, iterations=20),
        [peers.kmeans_scikit_learn],
        checks.same_inertia,
    ),
    _fit("", peers.tree_scikit_learn),
    _fit("--kind forest --trees 20", peers.forest_scikit_learn, kind="forest", trees=20),
    _fit("--kind boosted", peers.boosted_lightgbm, kind="boosted"),
    Work(
        "tree cv {} --target y",
        [inputs.examples],
        lambda table: mf.cross_validate(table, target="y"),
        [peers.cv_scikit_learn],
        checks.same_error,
    ),
    Work(
        "tree predict {} {}",
        [inputs.model, inputs.examples],
        lambda model, table: _loaded(model).predictions(table),
        [peers.predict_lightgbm],
    ),
    Work(
        "tree score {} {}",
        [inputs.model, inputs.examples],
        lambda model, table: _loaded(model).scores(table),
        [peers.score_lightgbm],
    ),
    Work(
        "tree explain {} {}",
        [inputs.model, inputs.fewer_examples],
        lambda model, table: _loaded(model).explain(table),
        [peers.explain_lightgbm],
    ),
    Work(
        "wordcount {}", [inputs.text], mf.wordcount, [peers.wordcount_python, peers.wordcount_polars], checks.same_rows
    ),
    Work("backlinks {}", [inputs.pages], mf.backlinks, [peers.backlinks_selectolax], checks.same_rows),
    Work(
        "tree importances {}",
        [inputs.model],
        lambda model: mf.Result.from_table(_as_columns(_loaded(model).importances())),
        [peers.importances_lightgbm],
        checks.same_rows,
    ),
    Work(
        "generate graph --edges {} --nodes 131072",
        [inputs.count],
        lambda edges: mf.generate_graph(1 << 17, int(edges)),
        [peers.graph_igraph],
        checks.alike_graphs,
        name="`generate graph`",
    ),
    Work(
        "generate table --rows {} --columns 5",
        [inputs.count],
        lambda rows: mf.generate_table(int(rows), 5),
        [peers.table_scikit_learn],
        checks.alike_tables,
        name="`generate table`",
    ),
    Work("matmul {} {}", [inputs.square] * 2, mf.matmul, [peers.matmul_numpy], ending=".npy"),
    Work(
        "matmul {} {}",
        [inputs.sparse] * 2,
        mf.matmul,
        [peers.sparse_scipy],
        checks.same_rows,
        name="`matmul`, sparse",
    ),
    _step("fold", lambda table: _orders(table).fold("sum").sort(), peers.fold_polars),
    _step("fold({...})", lambda table: _orders(table, None).fold(_AGGREGATES).sort(), peers.aggregates_polars),
    _step("distinct", lambda table: _orders(table, "shop").distinct().sort(), peers.distinct_polars, checks.same_rows),
    _step("sort", lambda table: _orders(table).sort(), peers.sort_polars),
    _step("top", lambda table: _orders(table).top(10), peers.top_polars, checks.same_rows),
    _step(
        "join",
        lambda table, other: _orders(table).join(_orders(other, "region")).sort(),
        peers.join_polars,
        more=[inputs.customers],
    ),
    _step("map", lambda table: _orders(table, key="shop").map(peers.by_shop).fold("sum").sort(), peers.map_python),
    _step("reduce", lambda table: _orders(table).collate().reduce(peers.median), peers.reduce_python),
    _step("filter", lambda table: _orders(table).filter(peers.is_large).sort(), peers.filter_python),
    _step("map_values", lambda table: _orders(table).map_values(round).fold("sum").sort(), peers.rounded_python),
    _step(
        "map_batches",
        lambda table: _orders(table).map_batches(lambda keys, values: (keys % 97, values**2)).fold("sum").sort(),
        peers.squares_polars,
    ),
    _step(
        "map_tables",
        lambda table: _orders(table).map_tables(peers.large_rows).sort(),
        peers.large_polars,
    ),
    _step("key_by", lambda table: _orders(table, None).key_by("shop", "amount").fold("max").sort(), peers.shops_polars),
    _step(
        "sort_values`, `reduce_batches",
        lambda table: _orders(table).collate().sort_values(reverse=True).reduce_batches(_largest).sort(),
        peers.largest_polars,
    ),
    _step("SharedTable", _in_a_shared_table, peers.sums_numpy),
    _step("launch", _by_launch, peers.roots_numpy),
    Work(
        "",
        [inputs.text],
        lambda path: mf.read_lines(path).count_by(peers.word_lengths),
        [peers.lengths_python],
        name="`count_by`",
    ),
]
