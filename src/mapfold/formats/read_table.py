"""The one way in for tables."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mapfold.formats.delimited import open_delimited
from mapfold.formats.detect import detect_format
from mapfold.formats.files import File, find_files, is_path, label
from mapfold.formats.frames import open_frame
from mapfold.formats.json_lines import open_json_lines
from mapfold.formats.layout import Expect
from mapfold.formats.lines import open_lines
from mapfold.formats.read_options import TABLE_OPTIONS, ColumnName, ReadOptions, read_options, separate
from mapfold.formats.sheets import choose_sheet
from mapfold.formats.table import Table
from mapfold.runtime import ledger
from mapfold.runtime.job import Job, note
from mapfold.runtime.ranks import world

TABLE_FORMATS = ("csv", "parquet", "jsonl", "xlsx", "lines")


def read_table(source: Any, **options: Any) -> Table:
    """Settle how a table is to be read, for use in any number of jobs. Collective.

    Options: format, encoding, delimiter, decimal, quoting, skip_rows, header, sheet, and the common ones. Those for
    dates are given to the job.
    """
    reading, common = separate(options)
    with Job(**common).running("read_table", locals()):
        return open_table(source, read_options(reading))


def open_table(source: Any, options: ReadOptions, expect: Expect | None = None, also: tuple[str, ...] = ()) -> Table:
    """Collective. `also` names the options, beyond a table's own, that the caller acts on."""
    with ledger.phase("read"):
        table = _open(source, options, expect or Expect(), also)
    for line in table.notes:
        note(line)
    return table


def _open(source: Any, options: ReadOptions, expect: Expect, also: tuple[str, ...]) -> Table:
    if not is_path(source):
        if isinstance(source, Table):
            options.refuse_for("a table that is already open", allowed=also)
            return source
        options.refuse_for("a table in memory", allowed=("decimal", *also))
        return open_frame(source, options.decimal)
    files = find_files(source, options.encoding, is_table=True)
    return open_files(label(source), files, options, expect, also)


def open_files(name: str, files: list[File], options: ReadOptions, expect: Expect, also: tuple[str, ...]) -> Table:
    """Collective."""
    format_name = detect_format(files, options, TABLE_FORMATS, "a table", "csv")
    if format_name == "lines":
        options.refuse_for("one text a line", allowed=("format", "encoding", "skip_rows", "header", *also))
        return open_lines(name, files, options)
    if format_name == "jsonl":
        options.refuse_for("JSON Lines", allowed=("format", "encoding", "decimal", *also))
        return open_json_lines(name, files, options.decimal)
    if format_name == "xlsx":
        options.refuse_for("a workbook", allowed=("format", "sheet", "decimal", "skip_rows", "header", *also))
        files = world().on_root(lambda: [_with_sheet(file, options) for file in files])
        return open_delimited(name, files, replace(options, delimiter=","), expect)
    if format_name == "parquet":
        from mapfold.formats.parquet import open_parquet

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
