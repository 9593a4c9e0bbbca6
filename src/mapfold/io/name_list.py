"""A list of nodes: a file with one name a line, a table with a column of them, or a sequence."""

import math
import os
from bisect import bisect_left
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.frames import is_frame
from mapfold.data.graph import GraphData
from mapfold.data.nodes.names import as_names, comparable
from mapfold.data.read_options import ReadOptions
from mapfold.data.table import Rows, TableData, fold_name
from mapfold.data.types.inference import ColumnType
from mapfold.data.types.numbers import Place, check_values
from mapfold.io.csv.layout import Expect, words_of
from mapfold.io.files import is_path
from mapfold.io.read_table import open_table
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.tasks import all_tasks

USUAL_NAMES = ("node", "id", "vertex", "name", "nodes")
_SURE_NAMES = {"node", "vertex", "nodes"}
Headers = Iterable[list[str]]


def read_names(source: Any, encoding: str | None) -> list[pa.Array]:
    """The names in pieces, on every rank. Collective."""
    if not is_table(source):
        return [_listed(source)]
    return _names_in(_open_names(source, encoding))


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or (is_frame(source) and not isinstance(source, dict))


def _open_names(source: Any, encoding: str | None, headers: Headers = (), *, blanks: bool = False) -> TableData:
    expect = Expect([*([name] for name in USUAL_NAMES), *headers], names=True, blanks=blanks)
    return open_table(source, ReadOptions(encoding=encoding if is_path(source) else None), expect)


def _names_in(table: TableData) -> list[pa.Array]:
    rows = table.select([_column_of_names(table, 1)])
    return all_tasks("read", rows, lambda _, part: as_names(part.text(0).drop_null(), part.place, "the name"))


def read_nodes(source: Any, graph: GraphData, encoding: str | None, option: str) -> Array:
    """The numbers of the nodes that a file or a sequence names, as listed. Collective."""
    if is_table(source):
        table = _open_names(source, encoding)
        place = f"{option} {table.name}"
        _refuse_second_column(table, graph, place)
        names = [_skipped_nodes(table, graph, place), *_names_in(table)]
    elif not isinstance(source, Iterable) or is_frame(source) or np.asarray(source).dtype == bool:
        raise InputError(f"{option} takes a file or a list of the nodes' names, not {type(source).__name__} values")
    else:
        place, names = option, [_listed(source)]
    if not sum(map(len, names)):
        raise InputError(f"{place} lists no node; list at least one")
    return np.concatenate([find_nodes(part, graph, lambda _: place) for part in names])


def _refuse_second_column(table: TableData, graph: GraphData, place: str) -> None:
    """Beside another column of nodes, `id` or `name` may only tell the rows apart."""
    column, nodes = _column_of_names(table, 1), graph.names
    if table.width == 1 or fold_name(table.names[column]) in _SURE_NAMES:
        return
    others = [other for other in table.data_columns if other != column and table.names[other]]
    rows = table.head(others)
    for index, other in enumerate(others):
        if len(rows) and (_places(rows.text(index).cast(pa.large_string()), nodes.cast(pa.large_string())) >= 0).all():
            raise _two_columns(place, table, column, other)


def _two_columns(place: str, table: TableData, column: int, other: int) -> InputError:
    both = f"{table.names[column]!r} and {table.names[other]!r}"
    return InputError(f"{place}: both {both} may hold the nodes; head the right one 'node'")


def _skipped_nodes(table: TableData, graph: GraphData, place: str) -> pa.Array:
    """A line that looks like a comment is a node, if the graph has one of that name."""
    nodes, heading = graph.names.cast(pa.large_string()), table.names[:1] if table.has_header else []
    if len(table.names) == 1 and heading and pc.index(nodes, heading[0]).as_py() >= 0 and heading not in table.sample:
        raise InputError(
            f"{place}: the first line, {heading[0]!r}, may be a heading or a node; put 'node' or 'id' above it"
        )
    lines = pa.array(table.comments, pa.large_string())
    return lines.filter(_places(lines, nodes) >= 0)


def find_node(name: Any, graph: GraphData, option: str) -> int:
    """Nodes are in order, so a name that is spelled as the graph's is found by bisection."""
    names = graph.names
    if isinstance(name, int | np.integer) and not isinstance(name, bool) and names.type == pa.int64():
        node = int(names.to_numpy().searchsorted(name)) if abs(int(name)) < 2**63 else 0
    else:
        node = bisect_left(names, name, key=lambda own: str(own.as_py())) if isinstance(name, str) else len(names)
    if node < len(names) and names[node].as_py() == name:
        return node
    return int(read_nodes([name], graph, None, option)[0])


def find_nodes(names: pa.Array, graph: GraphData, place: Place, header: str = "node") -> Array:
    if names.type == graph.names.type == pa.int64():
        nodes = np.minimum((known := graph.names.to_numpy()).searchsorted(names.to_numpy()), len(known) - 1)
        if (known[nodes] == names.to_numpy()).all():
            return nodes
    kind = names.type if names.type == graph.names.type else pa.large_string()
    nodes = _places(names.cast(kind), graph.names.cast(kind))
    if (nodes < 0).any():
        wanted, known = (comparable(own, ignore_case=graph.ignores_case) for own in (names, graph.names))
        nodes = np.where(nodes < 0, _places(wanted, known), nodes)
    if len(odd := np.flatnonzero(nodes < 0)):
        where = place(int(odd[0]))
        remedy = "correct or remove it" + (f", or if it is a header make it {header!r}" * where.endswith("line 1"))
        raise InputError(
            f"{where}: {names[odd[0]].as_py()!r} is not a node of {graph.name}, whose names are spelled "
            f"like {graph.names[0].as_py()!r}; {remedy}"
            + (", or leave out --largest-component" if graph.is_cut else "")
        )
    return nodes


def _places(wanted: pa.Array, known: pa.Array) -> Array:
    """Where each is first among the known, or -1. Only the wanted are hashed, since a table of all nodes is large."""
    hits = np.flatnonzero(pc.is_in(known, wanted).to_numpy(zero_copy_only=False))
    return np.append(hits, -1)[pc.index_in(wanted, known.take(hits)).fill_null(-1).to_numpy()]


def read_node_weights(source: Any, graph: GraphData, encoding: str | None, option: str) -> tuple[Array, Array]:
    """The nodes in a file, dict or list, in order, and their shares. A name alone weighs 1. Collective."""
    if is_table(source):
        parts = _weights_in_table(source, graph, encoding)
    elif not isinstance(source, Iterable):
        raise InputError(f"{option} takes a file, a table, a list or a dict, not {type(source).__name__} values")
    else:
        given = list(source.items()) if hasattr(source, "items") else [(name, 1) for name in source]
        if len({str(name) for name, _ in given}) < len(given):
            raise InputError(f"{option} lists a node twice; it takes the nodes' names, or a dict of their weights")
        weights = np.array([weight if isinstance(weight, Real) else np.nan for _, weight in given], float)
        parts = [_weighted_nodes(_listed(name for name, _ in given), weights, lambda _: option, graph)]
    listed, weights = map(np.concatenate, zip((np.empty(0, np.int64), np.empty(0)), *parts, strict=True))
    nodes, places = np.unique(listed, return_inverse=True)
    shares = np.bincount(places, weights)
    if not 0 < (total := math.fsum(shares[shares > 0])) < math.inf:
        raise InputError(f"{option} gives no node any weight; list at least one")
    return nodes, shares / total


def open_node_values(source: Any, graph: GraphData, encoding: str | None, headers: Headers = ()) -> TableData:
    """Blanks part a name from its value, unless the graph's names hold blanks. Collective."""
    return _open_names(source, encoding, headers, blanks=not has_blanks(graph))


def has_blanks(graph: GraphData) -> bool:
    return graph.names.type == pa.large_string() and bool(pc.any(pc.match_substring(graph.names, " ")).as_py())


def _weights_in_table(source: Any, graph: GraphData, encoding: str | None) -> list[tuple[Array, Array]]:
    column = _column_of_names(table := open_node_values(source, graph, encoding), 2)
    others = [other for other in range(table.width) if other != column and table.names[other]]
    if len(others) > 1:
        if (weight := table.named("weight")) is None:
            raise InputError(f"{table.name} has {table.listing()}; keep only names and weights, or head those 'weight'")
        others = [weight]

    def parse(_: int, rows: Rows) -> tuple[Array, Array]:
        weights = ColumnType().values(rows, 1) if others else np.ones(len(rows))
        return _weighted_nodes(as_names(rows.column(0), rows.place, "the name"), weights, rows.place, graph)

    return all_tasks("read", table.select([column, *others]), parse)


def _weighted_nodes(names: pa.Array, weights: Array, place: Place, graph: GraphData) -> tuple[Array, Array]:
    check_values(weights, place, "the weight", infinity=False)
    nodes = find_nodes(names, graph, place)
    if len(odd := np.flatnonzero(weights < 0)):
        raise InputError(f"{place(int(odd[0]))}: {names[odd[0]].as_py()!r} has a negative weight; correct or remove it")
    return nodes, weights


def _listed(names: Iterable[Any]) -> pa.Array:
    if isinstance(names, range) or (isinstance(names, np.ndarray) and names.ndim == 1 and names.dtype.kind == "i"):
        return pa.array(np.asarray(names, np.int64))
    return as_names(pa.array([str(name) for name in names], pa.large_string()), lambda _: "the list", "an entry")


def _column_of_names(table: TableData, most_unnamed: int) -> int:
    column = next((column for name in USUAL_NAMES if (column := table.named(name)) is not None), None)
    if column is None and table.width > most_unnamed:
        raise InputError(
            f"{table.name} has {table.listing()}; list one name a line, in quotes if it holds a comma, "
            "or head the column of names with 'node'"
        )
    if column is not None and fold_name(table.names[column]) not in _SURE_NAMES:
        for other, name in enumerate(table.names):
            if words_of(name) in (["node", "id"], ["vertex", "id"], ["vertex"], ["nodes"]):
                raise _two_columns(table.name, table, column, other)
    return int(table.has_header and not table.names[0]) if column is None else column  # past a column of row numbers
