"""Adjacency lists (a node, then its neighbours, between blanks), and their kin in memory, NetworkX graphs."""

from itertools import takewhile
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.files import File
from mapfold.formats.graph import Graph, finite_edges
from mapfold.formats.matrix import Matrix
from mapfold.formats.names import NamedEdges, as_names, number_nodes, read_named
from mapfold.formats.numbers import check_values
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.splitting import Body, split_text
from mapfold.formats.text import Text, first_lines
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world
from mapfold.runtime.sameness import check_same
from mapfold.runtime.splits import Splits


def read_adjacency(name: str, files: list[File], more_nodes: list[pa.Array]) -> Graph:
    """Collective. The lists are of out-neighbours."""
    bodies = world().on_root(lambda: [Body(file, _after_comments(file)) for file in files])
    graph = _named_graph(name, split_text(bodies).then(_parse), more_nodes, weighted=False)
    if not len(graph):
        raise InputError(f"{name} is empty: it holds no nodes; check the path")
    return graph


def _after_comments(file: File) -> int:
    comments = takewhile(lambda line: line.text.lstrip()[:1] in ("#", "%", ""), first_lines(file))
    return max((line.end for line in comments), default=0)


def _parse(text: Text) -> NamedEdges:
    words = text.words()
    rows, is_head = words.rows(), words.positions() == 0
    names = as_names(words.flat, lambda word: words.place(rows[word]), "a node")
    heads = names.filter(is_head)
    return NamedEdges(heads.take(rows[~is_head]), names.filter(~is_head), lone=heads)


def is_networkx(source: Any) -> bool:
    return hasattr(source, "is_directed") and hasattr(source, "adjacency")


def from_networkx(source: Any, options: ReadOptions) -> Graph:
    """Collective. Weights are the attribute `weight`, or the one that `weight_column` names; it defaults to 1."""
    nodes = list(source.nodes)
    names = as_names(pa.array([str(node) for node in nodes], pa.large_string()), lambda _: "the graph", "a node")
    if len(names.unique()) < len(nodes):
        raise InputError("two nodes of the graph are spelled alike, as 1 and '1' are; relabel them")
    attribute = options.weight_column or "weight"
    edges = list(source.edges(data=attribute))
    weighted = not options.unweighted and any(weight is not None for _, _, weight in edges)
    if options.weight_column and edges and not weighted:
        raise InputError(f"no edge of the graph has the attribute {attribute!r}; correct weight_column")
    if not weighted and not options.unweighted:
        named = (
            name for *_, known in source.edges(data=True) for name, value in known.items() if isinstance(value, Real)
        )
        if other := next(named, None):
            raise InputError(
                f"the graph's edges have no 'weight', but {other!r} may be one; give weight_column, or unweighted=True"
            )
    check_same((nodes, edges), "the graph")
    try:
        weights = np.array([1 if weight is None else weight for _, _, weight in edges], float) if weighted else None
    except (TypeError, ValueError) as error:
        raise InputError(f"the graph's {attribute!r} attribute must be a number: {error}") from None
    if weights is not None:
        check_values(weights, lambda edge: f"the graph, edge {edges[edge][:2]}", "the weight", infinity=True)
    position = {node: index for index, node in enumerate(nodes)}
    sources, targets = (names.take(np.array([position[edge[end]] for edge in edges], int)) for end in (0, 1))
    graph = _named_graph("the graph", Splits.of([NamedEdges(sources, targets, weights)]), [names], weighted=weighted)
    return graph if source.is_directed() else graph.as_undirected()


def _named_graph(name: str, edges: Splits[NamedEdges], more_nodes: list[pa.Array], *, weighted: bool) -> Graph:
    names, entries = number_nodes(name, read_named(edges), more_nodes)
    return Graph(names, Matrix(name, (len(names), len(names)), entries.then(finite_edges)), True, weighted)
