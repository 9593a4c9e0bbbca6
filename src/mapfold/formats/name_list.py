"""A list of nodes: a file with one name a line, a table with a column of them, or a sequence."""

import os
from typing import Any

import pyarrow as pa

from mapfold.formats.layout import Expect
from mapfold.formats.names import as_names
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.read_table import open_table
from mapfold.runtime.errors import InputError
from mapfold.runtime.tasks import all_tasks

_USUAL_NAMES = ("node", "id", "vertex", "name", "nodes")


def read_names(source: Any, encoding: str | None) -> list[pa.Array]:
    """The names in pieces, on every rank. Collective."""
    if not isinstance(source, str | os.PathLike):
        return [as_names(pa.array([str(name) for name in source], pa.large_string()), lambda _: "nodes", "an entry")]
    expect = Expect([[name] for name in _USUAL_NAMES], names=True)
    table = open_table(source, ReadOptions(encoding=encoding), expect)
    column = next((column for name in _USUAL_NAMES if (column := table.named(name)) is not None), None)
    if column is None and len(table.names) > 1:
        raise InputError(
            f"{table.name} has {table.listing()}; list one name a line, in quotes if it holds a comma, "
            "or head the column of names with 'node'"
        )
    return all_tasks(
        "read", table.select([column or 0]), lambda _, rows: as_names(rows.column(0), rows.place, "the name")
    )
