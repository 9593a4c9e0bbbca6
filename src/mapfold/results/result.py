"""What jobs return: rows in a fixed order, spread over the ranks until they are written or gathered."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, overload

import pyarrow as pa

import mapfold
from mapfold.data.frames import spread_table
from mapfold.data.read_options import Columns
from mapfold.data.table import TableData, TableSource
from mapfold.data.types.numbers import python_rows
from mapfold.results.atomic import TABLE_ENDINGS, whole_file, writing
from mapfold.results.parts import folder_of_parts
from mapfold.results.pieces import Pieces, rows_per_piece
from mapfold.results.report.overview import overview
from mapfold.results.report.page import html_table, write_report
from mapfold.results.shared_file import SharedFile, Sink
from mapfold.results.writers import Writer, output_ending, table_writer
from mapfold.runtime import statistics, terminal
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import check_whole
from mapfold.runtime.job import check_ranks, current_job
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import all_tasks, tasks

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")

_NOTEBOOK_ROWS = 10
#: A folder has up to so many parts before they grow, up to so many pieces.
_FEW_PARTS, _MOST_IN_A_PART = 128, 32


class Result(TableSource):
    """A table of results, spread over the ranks. Every method is collective.

    Any job takes it as a table, without gathering it. Polars, DuckDB and PyArrow take it too, and do gather it.
    """

    _endings: tuple[str, ...] = TABLE_ENDINGS

    _gathered: pa.Table | None = None

    def __init__(self, schema: pa.Schema, pieces: Pieces) -> None:
        self._job, self._schema, self._pieces = current_job(), schema, pieces

    @staticmethod
    def from_table(table: pa.Table | Mapping[str, Any]) -> "Result":
        """The result of the job in progress, from a table that every rank has. Collective.

        Args:
            table: An Arrow table, a data frame, or a dict of columns.
        """
        whole = table if isinstance(table, pa.Table) else pa.table(table)
        check_same(whole, "the result's table", "If each rank has its own rows, use graph.result or Pairs.to_result")
        bands = spans(len(whole), rows_per_piece(whole.num_columns))
        return Result(whole.schema, Pieces.of(Splits.of(bands).then(whole.__getitem__)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {', '.join(self._schema.names)}>"

    def _repr_html_(self) -> str | None:
        """For notebooks. Finding the rows is collective, so ranks get the plain form."""
        if self._job.ranks.size > 1:
            return None
        rows = self.head(_NOTEBOOK_ROWS + 1)
        cells = python_rows(rows[:_NOTEBOOK_ROWS])
        more = f"<p>The first {_NOTEBOOK_ROWS} rows; .to_pandas() gives all.</p>" if len(rows) > _NOTEBOOK_ROWS else ""
        return html_table(rows.column_names, ([terminal.cell(value) for value in row] for row in cells)) + more

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the job so far, and a picture of the result, as one HTML page.

        Args:
            path: The file to write.
        """
        stats, figures = self.stats, self._figures()
        with self._job.together():
            world().on_root(lambda: write_report(path, "A Mapfold job", stats, figures))

    def _figures(self) -> list[tuple[str, str]]:
        """Pictures of the result, each a title and SVG."""

        def each(measure: Callable[[pa.Table], T], most: int | None) -> list[T]:
            count = self._pieces.count
            waves = spans(count, 16) if most is None else [slice(n, n + 1) for n in range(0, count, count // most + 1)]
            fetched = (self._pieces.fetch(span) for span in waves)
            return [
                part for own in fetched for part in all_tasks("report", own, lambda _, p: measure(self._plain_table(p)))
            ]

        with self._job.together():
            return overview(self._schema, each)

    @property
    def stats(self) -> dict[str, Any]:
        """What `--stats` writes: the job so far, with any writing or gathering of this result."""
        return self._job.stats

    def write(self, path: str | os.PathLike[str] | BinaryIO | None, *, verbatim: bool = False) -> None:
        """Stream to a file, whose ending gives the format and which appears whole or not at all.

        Args:
            path: The file to write. An open binary file gets CSV, on rank 0.
            verbatim: Leave text that a spreadsheet would run as a formula unchanged.
        """
        call = f"write({os.fspath(path)})" if isinstance(path, str | os.PathLike) else "write"
        with self._job.running(call), statistics.phase("write"), ExitStack() as files:
            if isinstance(path, str | os.PathLike):
                name = os.path.expanduser(os.fspath(path))
                ending = output_ending(name, self._endings)
                file = self._open(files, name, ending) if world().rank == 0 else None
                writer, shared = (
                    self._writer(ending, verbatim),
                    world().broadcast(os.path.abspath(file.name) if file else ""),
                )
                if not writer.needs_real_file and not world().any(not os.access(shared, os.W_OK)):
                    with writing(name):
                        self._write_together(shared, ending, writer)
                    return
            else:
                writer, file = self._writer(".csv", verbatim), path if world().rank == 0 else None
            _append(file, writer, (piece for wave in self._pieces_for(writer).stream(writer.encode) for piece in wave))
            if file is not None:
                file.flush()

    def write_parts(self, folder: str | os.PathLike[str], format: str = "parquet", *, verbatim: bool = False) -> None:
        """A folder of files, in the order of the rows, which replaces an earlier one whole. All ranks write.

        Args:
            folder: The folder to write.
            format: The ending of its files, such as "csv".
            verbatim: Leave text that a spreadsheet would run as a formula unchanged.
        """
        name = os.path.expanduser(os.fspath(folder))
        with (
            self._job.running(f"write_parts({name})"),
            statistics.phase("write"),
            folder_of_parts(name, format, verbatim=verbatim) as write,
        ):
            length = min(self._pieces.count // _FEW_PARTS + 1, _MOST_IN_A_PART)
            for first, parts in self._pieces.then(self._plain_table).in_runs(length).waves():
                tasks("write", parts, lambda number, own, first=first: write(first + number, self._schema, own))  # type: ignore[misc]
            if not self._pieces.count and world().rank == 0:
                write(0, self._schema, [])

    @overload
    def to_arrow(self, root: None = None) -> pa.Table: ...
    @overload
    def to_arrow(self, root: int) -> pa.Table | None: ...
    def to_arrow(self, root: int | None = None) -> pa.Table | None:
        """The whole table, in memory.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
        """
        with self._job.running("to_arrow"), statistics.phase("gather"):
            schema = self._schema  # some results find it collectively, which no task may do
            waves = self._pieces.stream(self._plain_table, checked_root(root))
            table = pa.concat_tables([table for wave in waves for table in wave] or [schema.empty_table()])
            return answer(table, root)

    @overload
    def to_pandas(self, root: None = None) -> "pandas.DataFrame": ...
    @overload
    def to_pandas(self, root: int) -> "pandas.DataFrame | None": ...
    def to_pandas(self, root: int | None = None) -> "pandas.DataFrame | None":
        """The whole table, as a data frame.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
        """
        table = self.to_arrow(root)
        return None if table is None else table.to_pandas()

    def head(self, rows: int = 20) -> pa.Table:
        """The first rows, on every rank.

        Args:
            rows: How many.
        """
        with self._job.running("head"), statistics.phase("gather"):
            table = self._schema.empty_table()
            for wave in self._pieces.stream(lambda piece: self._plain_table(piece)[:rows]):
                table = world().broadcast(pa.concat_tables([table, *wave])[:rows].combine_chunks())
                if len(table) == rows:
                    break
            return table

    def to_pairs(self, key: Columns = None, value: Columns = None) -> "mapfold.Pairs":
        """A pair for each row, as from `Pairs.from_table`. Nothing is gathered.

        Args:
            key: A column, or a list of them for a tuple. By default, the row's number from 0.
            value: A column, or a list of them for a dict. By default, all the others.
        """
        return mapfold.Pairs.from_table(self, key, value)  # by its public name, as Pairs is built on this layer

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The whole table on every rank, for any library that speaks Arrow."""
        table = self._gathered if self._gathered is not None else self.to_arrow()
        if self._job.ranks.size > 1:  # DuckDB asks again from another thread, where no collective can run
            self._gathered = table
        return table.__arrow_c_stream__(requested_schema)

    def _as_table(self) -> TableData:
        """Jobs go over a table more than once, and a piece may be costly to make. So the pieces are held."""
        check_ranks(self._job.ranks, "a result")
        return spread_table("the result", self._schema, self._pieces.then(self._plain_table).held())

    def _write_together(self, path: str, ending: str, writer: Writer) -> None:
        """To a file that every rank sees. A piece's bytes stay on the rank that encoded them."""
        file = SharedFile(path)

        def pieces() -> Iterator[Any]:
            for wave in self._pieces_for(writer).stream(lambda piece: file.keep(writer.encode(piece)), are_small=True):
                yield from wave
                file.settle()

        _append(file if world().rank == 0 else None, writer, pieces())
        file.close()

    def _pieces_for(self, writer: Writer) -> Pieces:
        return self._pieces if writer.run == 1 else self._pieces.in_runs(writer.run)

    def _table(self, piece: Any) -> pa.Table:
        """Columns may be dictionary-encoded."""
        return piece

    def _plain_table(self, piece: Any) -> pa.Table:
        table = self._table(piece)
        return table if table.schema.equals(self._schema, check_metadata=True) else table.cast(self._schema)

    def _open(self, files: ExitStack, path: str, ending: str) -> BinaryIO:
        return files.enter_context(whole_file(path))

    def _writer(self, ending: str, verbatim: bool) -> Writer:
        writer = table_writer(ending, self._schema, verbatim=verbatim)
        if writer.run > 1:
            return replace(writer, encode=lambda run: writer.encode(pa.concat_tables(map(self._plain_table, run))))
        return replace(writer, encode=lambda piece: writer.encode(self._table(piece)))


def _append(file: Sink | None, writer: Writer, pieces: Iterator[Any]) -> None:
    """Only rank 0 has the file."""
    if file is not None:
        writer.append(file, pieces)
    for _ in pieces:  # the other ranks' part in the stream
        pass


def checked_root(root: int | None) -> int:
    check_whole("root", root or 0, 0, world().size - 1)
    return root or 0


def answer(value: T, root: int | None) -> T | None:
    """`value` is whole on the root, which is rank 0 if every rank is to get it."""
    if root is None:
        return world().broadcast(value)
    return value if world().rank == root else None
