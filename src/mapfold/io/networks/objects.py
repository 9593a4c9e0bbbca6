"""Graphs in memory: those of NetworkX and igraph, and lists of edges."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count, islice
from numbers import Real
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from mapfold.data.read_options import ReadOptions
from mapfold.io.networks.network import Builder, Network, edge_table, edges_with, spelled_nodes
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

NAME = "the graph"
_LOOKED_AT = 100


def is_networkx(source: Any) -> bool:
    return hasattr(source, "is_directed") and hasattr(source, "adjacency")


def is_igraph(source: Any) -> bool:
    return hasattr(source, "is_directed") and hasattr(source, "get_edgelist")


def is_edge_list(source: Any) -> bool:
    return isinstance(source, Iterable) and not any(hasattr(source, name) for name in ("shape", "__array__"))


def refuse_adjacency_dict(source: Any) -> None:
    """A dict is a table's columns, whose names are not among its cells."""
    if not isinstance(source, dict) or hasattr(source, "tocoo"):
        return
    neighbours = [own for own in islice(source.values(), _LOOKED_AT) if isinstance(own, list | tuple | set | dict)]
    keys = {
        cell for own in neighbours for cell in islice(own, _LOOKED_AT) if isinstance(cell, str | int)
    } & source.keys()
    if len(keys) > 1 or any(isinstance(own, set | dict) for own in neighbours):
        raise InputError("the dict seems to give each node's neighbours; give networkx.DiGraph(it), or a list of edges")


def from_object(source: Any, options: ReadOptions) -> Network:
    if is_networkx(source):
        return _from_networkx(source, options)
    return _from_igraph(source, options) if is_igraph(source) else _from_list(source, options)


class Adjacent(NamedTuple):
    """The arcs of a NetworkX graph, by source. An undirected edge is there both ways."""

    places: dict[Any, int]  # of the nodes, in the graph's order
    offsets: Array
    targets: Array
    attributes: Iterator[Mapping[Any, Any]]

    @staticmethod
    def of(graph: Any) -> "Adjacent":
        # The length of a view may count neighbours that it hides.
        rows = {node: row if type(row) is dict else dict(row.items()) for node, row in graph.adjacency()}
        places, offsets = dict(zip(rows, count())), np.cumsum([0, *map(len, rows.values())])
        targets = np.fromiter(map(places.__getitem__, chain.from_iterable(rows.values())), np.int32, offsets[-1])
        attributes = chain.from_iterable(map(methodcaller("values"), rows.values()))
        if graph.is_multigraph():
            bundles = list(attributes)
            repeats = np.fromiter(map(len, bundles), np.int64, len(bundles))
            offsets, targets = np.append(0, np.cumsum(repeats))[offsets], np.repeat(targets, repeats)
            attributes = chain.from_iterable(map(methodcaller("values"), bundles))
        return Adjacent(places, offsets, targets, attributes)


def _from_networkx(source: Any, options: ReadOptions) -> Network:
    places, offsets, targets, attributes = Adjacent.of(source)
    ends = np.column_stack([np.repeat(np.arange(len(places)), np.diff(offsets)), targets])
    if not source.is_directed():
        is_first = ends[:, 0] <= ends[:, 1]
        ends, attributes = ends[is_first], compress(attributes, is_first.tolist())
    builder = Builder(NAME, places)
    for node, own in source.nodes(data=True) if options.node_names else ():
        builder.add_node(node, own)
    nodes = builder.nodes(options)
    return Network(
        nodes, edges_with(nodes, ends, [] if options.unweighted else list(attributes), options), source.is_directed()
    )


def _from_igraph(source: Any, options: ReadOptions) -> Network:
    attribute = options.node_names or "name"
    is_named = attribute in source.vs.attributes()
    if not is_named and attribute not in ("name", "id"):
        raise InputError(f"the graph's vertices have no attribute {attribute!r}; correct node_names")
    nodes = spelled_nodes(NAME, source.vs[attribute] if is_named else range(source.vcount()))
    edges = edge_table(nodes, source.get_edgelist(), source.es.attributes(), source.es.__getitem__, options)
    return Network(nodes, edges, source.is_directed())


def _from_list(source: Iterable[Any], options: ReadOptions) -> Network:
    """Each edge is two nodes, and perhaps a weight or a dict of attributes."""
    edges, builder = list(source), Builder(NAME)
    if _may_be_matrix(edges):
        raise InputError("a square list of lists could be edges or a matrix; give edges as tuples, or a NumPy array")
    for number, edge in enumerate(edges):
        if isinstance(edge, str) or not isinstance(edge, Sequence | np.ndarray) or len(edge) not in (2, 3):
            raise InputError(
                f"edge {number:,} (from 0) is not (source, target) or (source, target, weight); correct it"
            )
        if any(end is None or end != end or isinstance(end, list | dict | set) for end in edge[:2]):
            raise InputError(f"edge {number:,} (from 0) has an end that is missing or cannot be a name; correct it")
        more = edge[2] if len(edge) == 3 else {}
        builder.add_edge(edge[0], edge[1], more if isinstance(more, Mapping) else {"3": more})
    return builder.finish(options, None)


def _may_be_matrix(rows: list[Any]) -> bool:
    is_square = all(isinstance(row, list | np.ndarray) and len(row) == len(rows) for row in rows)
    return bool(rows) and is_square and all(isinstance(cell, Real) for row in rows for cell in row)
