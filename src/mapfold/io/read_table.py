"""The one way in for tables."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

from mapfold.data.frames import open_frame
from mapfold.data.read_options import (
    TABLE_INPUT,
    TABLE_OPTIONS,
    ColumnName,
    ReadOptions,
    TableReading,
    with_own_options,
)
from mapfold.data.table import Table, TableData, TableSource
from mapfold.io.csv.delimited import open_delimited
from mapfold.io.csv.layout import Expect
from mapfold.io.detect import detect_format
from mapfold.io.files import File, find_files, is_path, label
from mapfold.io.formats.json_lines import open_json_lines
from mapfold.io.formats.lines import open_lines
from mapfold.io.formats.sheets import choose_sheet
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note, running_job
from mapfold.runtime.options import Options, takes

TABLE_FORMATS = ("csv", "parquet", "jsonl", "xlsx", "lines")


class ReadTableOptions(TableReading, Options):
    source: Annotated[Any, TABLE_INPUT]


@takes(ReadTableOptions)
def read_table(options: ReadTableOptions) -> Table:
    """Settle how a table is to be read, for use in any number of jobs. Collective.

    The options for dates are given to the job.
    """
    with running_job("read_table", options):
        return Table(open_table(options.source, ReadOptions.of(options)))


def open_table(
    source: Any, options: ReadOptions, expect: Expect | None = None, also: tuple[str, ...] = ()
) -> TableData:
    """Collective. `also` names the options, beyond a table's own, that the caller acts on."""
    with statistics.phase("read"):
        table = _open(*with_own_options(source, options), expect or Expect(), also)
    for line in table.notes:
        note(line)
    return table


def _open(source: Any, options: ReadOptions, expect: Expect, also: tuple[str, ...]) -> TableData:
    if not is_path(source):
        if isinstance(source, TableSource):
            options.refuse_for("a table that is already open", allowed=also)
            return source._as_table()
        options.refuse_for("a table in memory", allowed=("decimal", *also))
        return open_frame(source, options.decimal)
    files = find_files(source, options.encoding, is_table=True)
    return open_files(label(source), files, options, expect, also)


def open_files(name: str, files: list[File], options: ReadOptions, expect: Expect, also: tuple[str, ...]) -> TableData:
    """Collective."""
    format_name = detect_format(files, options, TABLE_FORMATS, "a table", "csv")
    if format_name == "lines":
        options.refuse_for("one text a line", allowed=("format", "encoding", "skip_rows", "header", *also))
        return open_lines(name, files, options)
    if format_name == "jsonl":
        options.refuse_for("JSON Lines", allowed=("format", "encoding", "decimal", *also))
        return open_json_lines(name, files, options.decimal, expect.headers[0] if expect.only_those else ())
    if format_name == "xlsx":
        options.refuse_for("a workbook", allowed=("format", "sheet", "decimal", "skip_rows", "header", *also))
        files = world().on_root(lambda: [_with_sheet(file, options) for file in files])
        return open_delimited(name, files, replace(options, delimiter=","), expect)
    if format_name == "parquet":
        from mapfold.io.formats.parquet import open_parquet

        options.refuse_for("a Parquet table", allowed=("format", "decimal", *also))
        return open_parquet(name, files, options.decimal)
    options.refuse_for("a table", allowed=(*TABLE_OPTIONS, *also))
    return open_delimited(name, files, options, expect)


def _with_sheet(file: File, options: ReadOptions) -> File:
    with file.open_seekable() as stream:
        sheet, decimal = choose_sheet(stream, file.path, options.sheet)
    return replace(file, sheet=sheet, decimal=options.decimal or decimal)


def names_among(columns: Iterable[ColumnName | None]) -> list[str]:
    """Of the columns that a user asked for, those given by name."""
    return [column for column in columns if isinstance(column, str) and not column.strip().isdigit()]
