"""The results of `dedupe`. The kept rows are read from the input again as they are written, so they are never held."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.frames import is_pandas
from mapfold.data.matrix import Entries
from mapfold.data.nodes.routing import homes_by_range
from mapfold.data.nodes.spread import Names
from mapfold.data.table import TableData
from mapfold.io.formats.json_lines import typed_schema, typed_table
from mapfold.results.pieces import Pieces
from mapfold.results.result import Result, checked_root
from mapfold.results.writers import JSON_LINES
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import current_job
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks
from mapfold.similarity.measures import Query


@dataclass(frozen=True)
class Dropped:
    """By split of the table: its dropped rows, each with the row that it matches and their score."""

    splits: Splits[Entries]
    firsts: list[int]  # each split's first row, and then the number of rows
    count: int
    names: tuple[Names, Names]  # of the rows, and of their matches

    @staticmethod
    def of(parts: Splits[Entries], owners: list[int], firsts: list[int], names: tuple[Names, Names]) -> "Dropped":
        """From any division of them. Collective."""

        def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
            return part.by_label(homes_by_range(part.rows, firsts))

        arrived = shuffle("collate", parts, cut, owners)
        splits = Splits(owners, lambda index: Entries.of_stored(arrived.get(index, [])).sorted())
        return Dropped(
            splits, firsts, world().total(sum(len(part.get()) for own in arrived.values() for part in own)), names
        )

    def is_kept(self, index: int) -> Array:
        found = np.ones(self.firsts[index + 1] - self.firsts[index], bool)
        found[self.splits.load(index).rows - self.firsts[index]] = False
        return found


def dropped_list(dropped: Dropped, query: Query) -> Result:
    """Collective."""

    def table(pairs: Entries) -> pa.Table:
        rows, matches = dropped.names[0].take(pairs.rows), dropped.names[1].take(pairs.columns)
        return pa.table({"id": rows, "match": matches, **query.column(pairs.values)})

    return Result(table(Entries.join([])).schema, Pieces.of(dropped.splits).then_together(table))


def kept_rows(source: Any, table: TableData, dropped: Dropped) -> Result:
    """Collective."""

    def kept_lines(index: int) -> list[bytes]:
        assert lines is not None
        return [line for line, is_kept in zip(lines.load(index), dropped.is_kept(index), strict=True) if is_kept]

    if (lines := table.json_lines) is not None:
        return _KeptLines(table.name, lines, Splits(dropped.splits.owners, kept_lines))
    columns = [column for column, name in enumerate(table.names) if name or column < table.width]
    schema, splits = pa.schema([(table.names[own], table.type_of(own)) for own in columns]), table.select(columns)

    def load(index: int) -> pa.Table:
        rows = splits.load(index)
        cells = [rows.column(place) for place in range(len(columns))]
        if table.is_text:
            cells = [pc.if_else(pc.equal(own, ""), None, own) for own in cells]
        try:
            return pa.table(cells, schema.names).filter(dropped.is_kept(index)).cast(schema)
        except pa.ArrowException as error:
            raise InputError(
                f"{rows.place(0)}: a column has another type than in the first file ({error}); make them alike"
            ) from None

    pieces = Pieces.of(Splits(dropped.splits.owners, load))
    return (
        _KeptFrame(schema, pieces, source, dropped)
        if is_pandas(source) and source.ndim == 2
        else Result(schema, pieces)
    )


class _KeptFrame(Result):
    """A pandas frame comes back as its own rows, with its index and its types."""

    def __init__(self, schema: pa.Schema, pieces: Pieces, frame: Any, dropped: Dropped) -> None:
        super().__init__(schema, pieces)
        self._frame, self._dropped = frame.copy(deep=False), dropped

    def to_pandas(self, root: int | None = None) -> Any:
        with self._job.running("to_pandas"):
            marks = Splits(self._dropped.splits.owners, self._dropped.is_kept)
            is_kept = np.concatenate([np.empty(0, bool), *all_tasks("gather", marks, lambda _, own: own)])
            return self._frame[is_kept] if root is None or checked_root(root) == world().rank else None


class _KeptLines(Result):
    """JSON Lines are copied to JSON Lines. Only another use needs the columns' types, which take a pass to find."""

    def __init__(self, name: str, every: Splits[list[bytes]], kept: Splits[list[bytes]]) -> None:
        self._job, self._pieces, self._name, self._every = current_job(), Pieces.of(kept), name, every
        self._lines = Result(JSON_LINES, self._pieces.then(lambda lines: pa.table([lines], JSON_LINES)))

    def __repr__(self) -> str:
        return f"<Result: the kept rows of {self._name}>"

    @cached_property
    def _schema(self) -> pa.Schema:
        """Collective."""
        with self._job.together(), statistics.phase("read"):
            return typed_schema(self._name, self._every)

    def _table(self, piece: Any) -> pa.Table:
        return typed_table(piece, self._schema)

    def write(self, path: str | os.PathLike[str] | BinaryIO | None, *, verbatim: bool = False) -> None:
        is_copy = isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith((".jsonl", ".jsonl.gz"))
        Result.write(self._lines if is_copy else self, path, verbatim=verbatim)

    def write_parts(self, folder: str | os.PathLike[str], format: str = "parquet", *, verbatim: bool = False) -> None:
        result = self._lines if format.startswith("jsonl") else Result(self._schema, self._pieces.then(self._table))
        result._job = self._job
        result.write_parts(folder, format, verbatim=verbatim)
