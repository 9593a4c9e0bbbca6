"""The labels that a user has given to some nodes: a file or a table of names and labels, or a dict."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.frames import is_pandas
from mapfold.data.graph import GraphData
from mapfold.data.nodes.names import as_names, comparable, joined_names
from mapfold.data.read_options import ColumnName
from mapfold.data.table import Rows, TableData, fold_name
from mapfold.data.types.numbers import is_missing
from mapfold.io.name_list import USUAL_NAMES, find_nodes, is_table, open_node_values
from mapfold.io.read_table import names_among
from mapfold.jit.hashing import TEXT
from mapfold.runtime.arrays import Array, stable_order
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn
from mapfold.runtime.tasks import all_tasks

_USUAL_HEADINGS = ("label", "class", "category")


def read_node_labels(
    source: Any, graph: GraphData, encoding: str | None, option: str, column: ColumnName | None
) -> tuple[Array, Array, pa.Array]:
    """The labelled nodes in order, the place of each one's label, and the distinct labels in order. Collective."""
    if is_pandas(source) and source.shape[1:] == (1,) and fold_name(str(source.columns[0])) not in USUAL_NAMES:
        source = source.iloc[:, 0]
    is_dict = not is_table(source) and not _is_dict_of_columns(source)
    headers = [*([heading] for heading in (*_USUAL_HEADINGS, *names_among([column]))), ["", "0"]]  # pandas' is the last
    table = open_node_values(_as_columns(source, option) if is_dict else source, graph, encoding, headers)
    may_be_indexed = is_pandas(source) and not is_dict and not np.array_equal(source.index, np.arange(len(source)))
    named, column = _columns(table, column, may_be_indexed=may_be_indexed)

    def parse(_: int, rows: Rows) -> tuple[Array, pa.Array]:
        place, texts = (lambda _: option) if is_dict else rows.place, rows.text(1)
        nodes = find_nodes(as_names(rows.column(0), place, "the name"), graph, place)
        given = np.flatnonzero(texts.is_valid().to_numpy(zero_copy_only=False))
        if (cells := rows.column(1)).type == pa.bool_():
            return nodes[given], cells.take(given)
        return nodes[given], as_names(texts.take(given), lambda row: place(given[row]), "the label")

    parts = [part for part in all_tasks("read", table.select([named, column]), parse) if len(part[0])]
    if not parts:
        raise InputError(f"{option} gives no node a label; label at least one")
    nodes, given = np.concatenate([nodes for nodes, _ in parts]), joined_names([labels for _, labels in parts])
    if given.type == TEXT:
        given = as_names(comparable(given, ignore_case=False), lambda _: option, "a label")
    labels = pc.unique(given).sort()
    _warn_of_odd_labels(labels, option)
    order = stable_order(nodes)
    nodes, classes = nodes[order], pc.index_in(given, labels).to_numpy()[order]
    is_first = np.diff(nodes, prepend=-1) > 0
    if len(odd := np.flatnonzero(~is_first[1:] & (classes[1:] != classes[:-1]))):
        one, other = labels.take(classes[odd[0] : odd[0] + 2]).to_pylist()
        name = graph.names[nodes[odd[0]]].as_py()
        raise InputError(f"{option} gives the node {name!r} two labels, {one!r} and {other!r}; keep one")
    return nodes[is_first], classes[is_first], labels


def _is_dict_of_columns(source: Any) -> bool:
    if not isinstance(source, dict):
        return False
    headed = (own for key, own in source.items() if str(key).lower() in (*USUAL_NAMES, *_USUAL_HEADINGS))
    return any(np.ndim(own) == 1 for own in headed)


def _as_columns(source: Any, option: str) -> dict[str, list[Any]]:
    if not hasattr(source, "items"):
        raise InputError(
            f"{option} takes a file, a table or a dict from nodes to labels, not a {type(source).__name__}"
        )
    pairs = list(source.items())
    if any(isinstance(label, tuple | list | set | dict) for _, label in pairs):
        raise InputError(f"{option} gives a node several values; give each one label")
    return {"node": [str(name) for name, _ in pairs], "label": [label for _, label in pairs]}


def _columns(table: TableData, asked: ColumnName | None, *, may_be_indexed: bool) -> tuple[int, int]:
    """Those of the names and of the labels: by their headings, or else the first and second of two."""

    def headed(headings: Iterable[str]) -> int | None:
        return next((column for heading in headings if (column := table.named(heading)) is not None), None)

    labels = headed(_USUAL_HEADINGS) if asked is None else table.find(asked, "--label-column")
    columns = [column for column in table.data_columns if column != labels]
    if (names := headed(USUAL_NAMES)) is None or names == labels:
        if len(table.data_columns) != 2 or may_be_indexed:
            raise InputError(
                f"{table.name} has {table.listing()}; give a node's name and its label in each row, "
                "and head the names 'node' if there is any other column or an index"
            )
        names = columns[0]
    if labels is None:
        if len(others := [column for column in columns if column != names]) != 1:
            raise InputError(f"{table.name} has {table.listing()}; name that of the labels with --label-column")
        labels = others[0]
    return names, labels


def _warn_of_odd_labels(labels: pa.Array, option: str) -> None:
    spellings: dict[str, str] = {}
    for label in labels.to_pylist() if labels.type == TEXT else ():
        if is_missing(label):
            warn(f"{option}: {label!r} counts as a label; if it stands for none, leave the cell empty")
        if (twin := spellings.setdefault(fold_name(label), label)) != label:
            warn(f"{option}: {twin!r} and {label!r} count as two labels; if they are one, spell them alike")
