"""What pandas, Polars, NetworkX and igraph write reads as their object in memory does, or else Mapfold asks."""

import re
from collections import Counter

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import RANKS, graph_read

import mapfold as mf

NAMES = {
    "integers": lambda n: n,
    "sparse integers": lambda n: 7919 * n + 10**6,
    "words": lambda n: f"w{n}",
    "odd": lambda n: (
        ("New York", "O'Hare", "a,b", "NA", "007", "né", "x&y", "<b>", "p;q", "1.5")[n % 10] + "z" * (n // 10)
    ),
}


def is_question(error):
    return re.search(r"\b[a-z_]+=|save the graph as GraphML", str(error))


def pick(draws, choices):
    return list(choices)[draws.integers(len(choices))]


def random_edges(draws):
    name, nodes = NAMES[pick(draws, NAMES)], draws.integers(3, 25)
    pairs = {tuple(sorted(pair)) for pair in draws.integers(0, nodes, (draws.integers(3, 60), 2)).tolist()}
    pairs = [pair[:: pick(draws, (1, -1))] for pair in sorted(pairs)]
    pairs = [pairs[n] for n in draws.permutation(len(pairs))] if draws.random() < 0.5 else pairs
    weights = draws.integers(1, 400, len(pairs)) / pick(draws, (1, 8))
    return [(name(a), name(b), weight) for (a, b), weight in zip(pairs, weights.tolist(), strict=True)]


def arcs(edges, directed, weighted):
    """The answer, by names as text."""
    both = [*edges, *((b, a, w) for a, b, w in edges if a != b and not directed)]
    return sorted((str(a), str(b), w if weighted else 1) for a, b, w in both)


def outcome(seed, attempt, expected):
    try:
        found = RANKS[3 if seed % 4 == 0 else 1](attempt, split_bytes=200)
    except mf.InputError as error:
        assert is_question(error), seed
        return "asked"
    assert found == expected, seed
    return "read"


def graph_outcome(seed, source, expected, **options):
    return outcome(seed, lambda: arcs(graph_read(source, **options)[1], True, True), expected)


NETWORKX = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "net": nx.write_pajek,
    "edgelist": nx.write_edgelist,
    "txt": nx.write_weighted_edgelist,
    "adjlist": nx.write_adjlist,
    "object": None,
}
IGRAPH = {"graphml": "graphml", "gml": "gml", "net": "pajek", "ncol": "ncol", "object": None}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("library", "ending"), [*(("networkx", e) for e in NETWORKX), *(("igraph", e) for e in IGRAPH)]
)
def test_graphs(library, ending):
    outcomes = Counter()
    for seed in range(40):
        draws = np.random.default_rng([seed, len(ending)])
        edges, directed, weighted = random_edges(draws), draws.random() < 0.5, draws.random() < 0.6
        attribute = pick(draws, ("weight", "length")) if ending in ("graphml", "gexf", "gml", "edgelist") else "weight"
        if library == "networkx":
            graph = (nx.DiGraph if directed else nx.Graph)(
                [(a, b, {attribute: w} if weighted else {}) for a, b, w in edges]
            )
            ending == "object" or NETWORKX[ending](graph, f"g.{ending}")
        else:
            edges = [
                (
                    str(a).replace(" ", "_" if ending == "ncol" else " "),
                    str(b).replace(" ", "_" if ending == "ncol" else " "),
                    w,
                )
                for a, b, w in edges
            ]
            graph = igraph.Graph.TupleList(edges, directed, edge_attrs=[attribute] * weighted)
            ending == "object" or graph.write(
                f"g.{ending}",
                IGRAPH[ending],
                **({"weights": attribute if weighted else None} if ending == "ncol" else {}),
            )
        options = {"directed": directed} if ending in ("edgelist", "txt", "adjlist", "ncol") else {}
        expected = arcs(edges, directed, weighted and ending != "adjlist")
        outcomes[graph_outcome(seed, graph if ending == "object" else f"g.{ending}", expected, **options)] += 1
    assert outcomes["read"] >= (20 if options else 40)


WRITERS = {
    "pandas": lambda frame: frame,
    "pandas csv": lambda frame: frame.to_csv("t.csv", index=False) or "t.csv",
    "pandas csv, numbered": lambda frame: frame.to_csv("t.csv") or "t.csv",
    "pandas tsv": lambda frame: frame.to_csv("t.tsv", sep="\t", index=False, na_rep="N/A") or "t.tsv",
    "pandas, decimal commas": lambda frame: frame.to_csv("t.csv", sep=";", decimal=",", index=False) or "t.csv",
    "pandas parquet": lambda frame: frame.to_parquet("t.parquet", row_group_size=16) or "t.parquet",
    "pandas xlsx": lambda frame: frame.to_excel("t.xlsx", index=False) or "t.xlsx",
    "pandas jsonl": lambda frame: (
        frame.to_json("t.jsonl", orient="records", lines=True, date_format="iso") or "t.jsonl"
    ),
    "polars": lambda frame: pl.from_pandas(frame).lazy(),
    "polars csv": lambda frame: pl.from_pandas(frame).write_csv("t.csv") or "t.csv",
    "polars parquet": lambda frame: pl.from_pandas(frame).write_parquet("t.parquet") or "t.parquet",
    "polars jsonl": lambda frame: pl.from_pandas(frame).write_ndjson("t.jsonl") or "t.jsonl",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_tables_of_edges(writer):
    outcomes = Counter()
    for seed in range(30):
        draws = np.random.default_rng([seed, len(writer)])
        edges, weight = random_edges(draws), pick(draws, (None, "weight", "km"))
        ends = pick(draws, (("source", "target"), ("from_city", "to_city"), ("u", "v"), ("start", "end")))
        frame = pd.DataFrame(edges, columns=[*ends, weight]).iloc[:, : 2 + bool(weight)]
        others = {"trip": np.arange(len(frame)) + 1, "year": 2020, "kind": draws.choice(["pp", "pd"], len(frame))}
        if other := pick(draws, (None, None, *others)):
            frame.insert(draws.integers(frame.shape[1] + 1), other, others[other])
        outcomes[graph_outcome(seed, WRITERS[writer](frame), arcs(edges, True, weight), directed=True)] += 1
    assert outcomes["read"] >= 10


COLUMNS = {
    "integers": lambda values: values,
    "floats": lambda values: values / 8,
    "money": lambda values: [f"${value * 99.5:,.2f}" for value in values],
    "shares": lambda values: [f"{value}%" for value in values],
    "marks": lambda values: [str(value) if value % 5 else "-" for value in values],
    "texts": lambda values: [("a b", 'say "hi"', "x,y", "né", "two\nlines", "NA")[value % 6] for value in values],
    "codes": lambda values: [f"{value % 4:03}" for value in values],
    "booleans": lambda values: values % 3 == 0,
    "days": lambda values: pd.Timestamp("2021-03-04") + pd.to_timedelta(values, "D"),
    "times": lambda values: pd.Timestamp("2021-03-04") + pd.to_timedelta(values * 97, "min"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_tables_for_trees(writer):
    outcomes = Counter()
    for seed in range(12):
        draws = np.random.default_rng([seed, len(writer)])
        count, kinds = draws.integers(8, 60), draws.choice(list(COLUMNS), 3, replace=False).tolist()
        frame = pd.DataFrame({kind: COLUMNS[kind](draws.integers(1, 15, count)) for kind in kinds})
        if kinds[0] in ("floats", "money", "days", "integers"):
            frame[kinds[0]] = frame[kinds[0]].mask(draws.random(count) < 0.2)
        frame["y"] = draws.permutation(count) + 0.5

        def predictions(source, frame=frame):
            model = mf.fit_tree(source, "y", min_leaf=2)
            return model.features, model.predict(source).tolist(), model.predict(frame).tolist()

        source, expected = WRITERS[writer](frame), (kinds, *predictions(frame)[1:])
        outcomes[outcome(seed, lambda own=source, call=predictions: call(own), expected)] += 1
    assert outcomes["read"] >= 6
