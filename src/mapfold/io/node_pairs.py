"""Pairs of nodes, such as trips: a table with a source and a target in each row, or a list of pairs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.frames import is_frame
from mapfold.data.graph import GraphData
from mapfold.data.nodes.names import as_names
from mapfold.data.read_options import ReadOptions
from mapfold.data.table import Rows, TableData
from mapfold.io.csv.layout import Expect
from mapfold.io.edges.ends import PAIR_HEADERS, ends_of_pairs
from mapfold.io.files import is_path
from mapfold.io.name_list import find_nodes, has_blanks
from mapfold.io.read_table import open_table
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.tasks import tasks

#: The pair, its place in an order by source, and its distance.
_PAIR_BYTES = 64


def read_pairs(source: Any, graph: GraphData, encoding: str | None) -> tuple[Array, Array]:
    """The numbers of the sources and of the targets, on every rank. Collective."""
    if not is_path(source) and not is_frame(source):
        source = _as_columns(source)
    expect = Expect(PAIR_HEADERS, names=True, blanks=not has_blanks(graph))
    table = open_table(source, ReadOptions(encoding=encoding if is_path(source) else None), expect)

    def parse(_: int, rows: Rows) -> Array:
        names = (as_names(rows.column(end), rows.place, what) for end, what in enumerate(("the source", "the target")))
        return np.array([find_nodes(own, graph, rows.place, "source,target") for own in names], np.uint32)

    own = tasks("read", table.select(_columns(table)), parse)
    count = world().total(sum(part.shape[1] for part in own.values()))
    require(f"the {count:,} pairs of {table.name}", each=_PAIR_BYTES * count)
    parts = sorted(world().merge(own).items())
    sources, targets = np.concatenate([np.empty((2, 0), np.uint32), *(part for _, part in parts)], axis=1)
    return sources, targets


def _as_columns(source: Any) -> dict[str, Any]:
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.shape[1] == 2:
        return {"source": source[:, 0], "target": source[:, 1]}
    pairs = list(source) if isinstance(source, Iterable) else [source]
    if not all(isinstance(own, Sequence | np.ndarray) and not isinstance(own, str) and len(own) == 2 for own in pairs):
        raise InputError("--pairs takes a file, a table, or a list of (source, target)")
    columns = ([None if pair[end] is None else str(pair[end]) for pair in pairs] for end in (0, 1))
    return {name: pa.array(own, pa.large_string()) for name, own in zip(("source", "target"), columns, strict=True)}


def _columns(table: TableData) -> list[int]:
    if (ends := ends_of_pairs(table)) is None:
        raise InputError(
            f"{table.name} has {table.listing()}; for --pairs, give a source and a target in each row, "
            "and head them 'source' and 'target' if there are other columns or another order"
        )
    if not table.has_header and table.sample[:1] == [["0", "1"]]:
        raise InputError(
            f"{table.name} starts with 0 and 1, which may be a trip or the header that pandas writes; "
            "put 'source' and 'target' above a trip, or in place of a header"
        )
    if table.has_header and [table.names[end] for end in ends] != ["source", "target"]:
        note(f"{table.name}: from {table.label(ends[0])} to {table.label(ends[1])}")
    return list(ends)
