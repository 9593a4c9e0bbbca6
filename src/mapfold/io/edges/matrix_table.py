"""A graph from a table with a row and a column for each node, as `networkx.to_pandas_adjacency` makes it."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from mapfold.data.graph import GraphData
from mapfold.data.matrix import Entries
from mapfold.data.nodes.named_graph import named_graph
from mapfold.data.nodes.names import as_names, comparable
from mapfold.data.nodes.numbering import NamedEdges
from mapfold.data.read_options import TABLE_OPTIONS, ReadOptions
from mapfold.data.table import TableData
from mapfold.data.types.inference import ColumnType
from mapfold.data.types.numbers import check_values
from mapfold.data.types.sample import EVIDENT_ROWS, Sample
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import advice
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks


def read_matrix_table(table: TableData, options: ReadOptions, more_nodes: list[pa.Array]) -> GraphData:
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
    entries = graph.arcs.entries.then(Entries.without_zero_diagonal)
    return replace(graph, arcs=replace(graph.arcs, entries=entries), weighted=True)


def refuse_matrix(sample: Sample) -> None:
    """Before a table's first columns are taken for the ends of edges. Collective."""
    table = sample.table
    labels = table.index[0] if table.index else 0
    names = {table.names[column] for column in range(table.width) if column != labels}
    is_long_enough = len(names) > 1 and sample.rows >= min(len(names), EVIDENT_ROWS)
    is_labelled = table.has_header and is_long_enough and names.issuperset(sample.cells(labels))
    if is_labelled or (sample.rows == table.width > 2 and _is_like_matrix(sample)):
        raise InputError(
            f"{table.name} looks like a matrix, with a row and a column for each node. If it is one in which 0 is no "
            f"edge, {advice(no_edge=0)}\nIf its rows are edges, name --source-column and --target-column"
        )


def _is_like_matrix(sample: Sample) -> bool:
    """Three edges with their weights are square too."""
    columns = [sample.numbers(column) for column in range(min(sample.rows, 4))]
    if any(values is None or len(values) < sample.rows for values in columns):
        return False
    cells = np.array(columns)
    return (
        sample.rows > 3 or not cells.diagonal().any() or (cells == cells.T).all() or bool(np.isin(cells, (0, 1)).all())
    )


def _names(texts: list[str], table: str) -> pa.Array:
    return as_names(pa.array(texts, pa.large_string()), lambda _: table, "the label of a row or a column")


def _keys(names: pa.Array) -> set[str]:
    return set(comparable(names, ignore_case=False).to_pylist())
