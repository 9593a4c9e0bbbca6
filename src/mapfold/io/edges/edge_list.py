"""Graphs from tables of edges, with what SNAP's and KONECT's comments and Gephi's Type column declare."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.frames import open_frame
from mapfold.data.graph import GraphData
from mapfold.data.matrix import check_side
from mapfold.data.needs import require_nodes
from mapfold.data.nodes.named_graph import named_graph
from mapfold.data.nodes.names import as_names
from mapfold.data.nodes.numbering import NamedEdges
from mapfold.data.read_options import ReadOptions
from mapfold.data.table import Rows, TableData
from mapfold.data.types.numbers import check_values, shown
from mapfold.data.types.sample import Sample
from mapfold.io.edges.ends import end_columns, index_first
from mapfold.io.edges.matrix_table import read_matrix_table
from mapfold.io.edges.weights import weight_column
from mapfold.io.networks.network import Network
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits

_DIRECTIONS = ("directed", "undirected")


@dataclass(frozen=True)
class _Declared:
    directed: bool | None = None
    weights: str | None = None  # KONECT's word for its third column
    edges: int = 0
    nodes: int = 0


def read_edge_list(table: TableData, options: ReadOptions, more_nodes: list[pa.Array]) -> GraphData:
    """Collective."""
    table = index_first(table)
    if options.no_edge is not None:
        return read_matrix_table(table, options, more_nodes)
    declared, sample = _declared(table), Sample(table)
    starts_with_ends = table.starts_with_ends or (declared.weights and table.width > 1)
    if starts_with_ends and options.source_column is None and options.target_column is None:
        ends = (0, 1)
    else:
        ends = end_columns(sample, options)
    if declared.weights and options.weight_column is None:
        weight = 2 if declared.weights != "unweighted" and table.width > 2 and not options.unweighted else None
    else:
        weight = weight_column(sample, options, ends)
    kind = _type_column(sample, ends) if options.directed is None else None
    named = _named_edges(sample, ends, weight, options, kind, _undirected_rows)
    if declared.nodes:
        more_nodes = [*more_nodes, pa.array(np.arange(1, declared.nodes + 1))]
    weights = "" if weight is None else f", with weights in {table.label(weight)}"
    about = f" from {table.label(ends[0])} to {table.label(ends[1])}{weights}"
    graph = named_graph(table.name, named, more_nodes, options, declared.directed, about, declared.edges)
    holds_counts = declared.weights == "positive" and options.weight_column is None
    return replace(
        graph,
        weighted=weight is not None or holds_counts,
        holds_counts=holds_counts,
        notes=[*table.notes, *graph.notes],
    )


def read_network(name: str, network: Network, options: ReadOptions, more_nodes: list[pa.Array]) -> GraphData:
    """Collective. An edge that the source calls undirected has no first end, so `--directed` cannot make it one-way."""
    is_declared = network.directed is not None
    if is_declared and options.directed:
        options = replace(options, directed=None)
    edges, kind = network.edges, None
    if network.both_ways is not None and options.directed is None:
        edges, kind = edges.append_column("", pa.array(network.both_ways)), edges.num_columns
    frame = open_frame(edges, options.decimal)

    def with_places(rows: Rows) -> Rows:
        return replace(rows, place=lambda row: f"{name}, the edge from {rows.column(0)[row]} to {rows.column(1)[row]}")

    table = replace(
        frame,
        name=name,
        index=() if kind is None else [kind],
        select=lambda wanted: frame.select(wanted).then(with_places),
    )
    sample = Sample(table)
    weight = weight_column(sample, options, (0, 1)) if len(edges) else None
    named = _named_edges(sample, (0, 1), weight, options, kind, _flags)
    nodes = [*more_nodes, as_names(network.nodes, lambda _: name, "a node")]
    about = "" if weight is None else f", with weights in {table.label(weight)}"
    graph = named_graph(name, named, nodes, options, network.directed, about, as_written=is_declared)
    return replace(graph, weighted=weight is not None)


def _named_edges(
    sample: Sample,
    ends: tuple[int, int],
    weight: int | None,
    options: ReadOptions,
    kind: int | None,
    are_undirected: Callable[[Rows], Array],
) -> Splits[NamedEdges]:
    """`kind` is a column that gives each edge's direction."""
    reading = None if weight is None else sample.amount_type(weight)

    def parse(rows: Rows) -> NamedEdges:
        sources, targets = (as_names(rows.column(end), rows.place, rows.labels[end]) for end in (0, 1))
        weights = None if reading is None else _checked(reading.values(rows, 2), rows, options.default_weight)
        return NamedEdges(sources, targets, weights, None if kind is None else are_undirected(rows))

    return sample.table.select([*ends, *(column for column in (weight, kind) if column is not None)]).then(parse)


def _checked(weights: Array, rows: Rows, default: float | None) -> Array:
    what = f"the weight in {rows.labels[2]}"
    if (is_missing := np.isnan(weights)).any():
        if default is None:
            raise InputError(
                f"{rows.place(int(is_missing.argmax()))}: {what} is missing or NaN; "
                "fill it in, or say what such an edge weighs with --default-weight"
            )
        weights = np.where(is_missing, default, weights)
    check_values(weights, rows.place, what, infinity=True)
    return weights


def _declared(table: TableData) -> _Declared:
    comments = "\n".join(table.comments)
    if konect := re.match(
        r"%\s*(sym|asym|bip)\s+(\w+)[^\n]*(?:\n%\s*(\d{1,30})\s+(\d{1,30})\s+\d+\s*$)?", comments, re.M
    ):
        if konect[1] == "bip":
            raise InputError(
                f"{table.name} is a bipartite KONECT graph, whose two columns number different nodes; "
                "rename the nodes of one side and remove the first line"
            )
        if konect[2] == "dynamic":
            raise InputError(
                f"{table.name} is a dynamic KONECT graph, whose lines add and remove edges over time; "
                "save the edges of one moment"
            )
        nodes = int(konect[4] or 0)
        check_side(nodes, table.name)
        require_nodes(table.name, 64 * nodes, nodes, int(konect[3] or 0))
        return _Declared(konect[1] == "asym", konect[2], int(konect[3] or 0), nodes)
    snap = re.search(r"^#\s*Nodes:\s*\d+\s+Edges:\s*(\d{1,30})", comments, re.M)
    return _Declared(edges=int(snap[1]) if snap else 0)


def _type_column(sample: Sample, ends: tuple[int, int]) -> int | None:
    """Gephi's, unless the file uses the name for something else."""
    column = sample.table.named("type")
    return None if column is None or column in ends or sample.first(column).lower() not in _DIRECTIONS else column


def _undirected_rows(rows: Rows) -> Array:
    cells = rows.column(len(rows.labels) - 1).cast(pa.large_string()).fill_null("")
    kinds = pc.index_in(pc.ascii_lower(cells), pa.array(_DIRECTIONS, pa.large_string()))
    if kinds.null_count:
        row = pc.index(kinds.is_null(), True).as_py()
        raise InputError(
            f"{rows.place(row)}: the type is {shown(cells[row].as_py())}, not Directed or Undirected; "
            "correct it, or give --directed or --undirected"
        )
    return np.asarray(kinds.to_numpy() == 1)


def _flags(rows: Rows) -> Array:
    return np.asarray(rows.column(len(rows.labels) - 1).to_numpy(zero_copy_only=False))
