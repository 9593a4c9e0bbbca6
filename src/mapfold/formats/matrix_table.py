"""A graph from a table with a row and a column for each node, as `networkx.to_pandas_adjacency` makes it."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from mapfold.formats.column_types import ColumnType
from mapfold.formats.graph import Graph
from mapfold.formats.named_graph import named_graph
from mapfold.formats.names import as_names, comparable
from mapfold.formats.node_numbers import NamedEdges
from mapfold.formats.numbers import check_values
from mapfold.formats.read_options import TABLE_OPTIONS, ReadOptions
from mapfold.formats.table import Table
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks


def read_matrix_table(table: Table, options: ReadOptions, more_nodes: list[pa.Array]) -> Graph:
    """Collective. An empty cell is no edge. Rows that have no labels are in the order of the columns."""
    allowed = (*TABLE_OPTIONS, "sheet", "directed", "unweighted", "no_edge", "nodes")
    options.refuse_for("a table that --no-edge says is a matrix", allowed=allowed)
    firsts = [0, *accumulate(all_tasks("read", table.select([0]), lambda _, rows: len(rows)))]
    is_labelled = table.width == firsts[-1] + 1
    if table.width - is_labelled != firsts[-1]:
        raise InputError(
            f"{table.name} has {firsts[-1]:,} rows and {table.width:,} columns, but --no-edge is for a square matrix; "
            "leave it out for a list of edges, or give --header if the first row names the nodes"
        )
    columns = list(range(is_labelled, table.width))
    names = [table.names[column] if table.has_header else str(column - is_labelled) for column in columns]
    labels, nodes = [0] if is_labelled else list(table.index), _names(names, table.name)
    if labels:
        found = all_tasks("read", table.select(labels), lambda _, rows: rows.text(0).fill_null("").to_pylist())
        row_names = _names([name for part in found for name in part], table.name)
        nodes = nodes if table.has_header else row_names
        # pandas numbers the rows of a frame that was given only the columns' names.
        if table.index and row_names.equals(pa.array(np.arange(len(nodes)))) and _keys(row_names) != _keys(nodes):
            row_names = nodes
    else:
        row_names = nodes
    if _keys(row_names) != _keys(nodes) or len(_keys(nodes)) < len(nodes):
        raise InputError(f"{table.name} does not name each node once in its rows and once in its columns; correct it")
    splits = table.select(columns)

    def load(index: int) -> NamedEdges:
        rows = splits.load(index)
        cells = np.column_stack([ColumnType().values(rows, column) for column in range(len(columns))])
        sources, targets = np.nonzero((cells != options.no_edge) & ~np.isnan(cells))
        check_values(
            weights := cells[sources, targets], lambda edge: rows.place(sources[edge]), "a cell", infinity=True
        )
        return NamedEdges(row_names.take(sources + firsts[index]), nodes.take(targets), weights)

    graph = named_graph(table.name, Splits(splits.owners, load), [*more_nodes, nodes], options, True, " in a matrix")
    # Zeros on the diagonal only say that a node is no distance from itself.
    entries = graph.arcs.entries.then(lambda part: part.take((part.rows != part.columns) | (part.values != 0)))
    return replace(graph, arcs=replace(graph.arcs, entries=entries), weighted=True)


def _names(texts: list[str], table: str) -> pa.Array:
    return as_names(pa.array(texts, pa.large_string()), lambda _: table, "the label of a row or a column")


def _keys(names: pa.Array) -> set[str]:
    return set(comparable(names, ignore_case=False).to_pylist())
