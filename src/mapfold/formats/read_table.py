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

    Options: format, encoding, delimiter, decimal, skip_rows, header, sheet, and the common ones.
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
        options.refuse_for("a table that is already in memory or open", allowed=also)
        return source if isinstance(source, Table) else open_frame(source)
    files = find_files(source, options.encoding)
    format_name = detect_format(files, options, TABLE_FORMATS, "a table", "csv")
    if format_name == "lines":
        options.refuse_for("one text a line", allowed=("format", "encoding", "skip_rows", "header", *also))
        return open_lines(label(source), files, options)
    if format_name == "jsonl":
        options.refuse_for("JSON Lines", allowed=("format", "encoding", *also))
        return open_json_lines(label(source), files)
    if format_name == "xlsx":
        options.refuse_for("a workbook", allowed=("format", "sheet", "decimal", "skip_rows", "header", *also))
        files = world().on_root(lambda: [_with_sheet(file, options.sheet) for file in files])
        return open_delimited(label(source), files, replace(options, delimiter=","), expect)
    if format_name == "parquet":
        from mapfold.formats.parquet import open_parquet

        options.refuse_for("a Parquet table", allowed=("format", *also))
        return open_parquet(label(source), files)
    options.refuse_for("a table", allowed=(*TABLE_OPTIONS, *also))
    return open_delimited(label(source), files, options, expect)


def _with_sheet(file: File, wanted: str | None) -> File:
    with file.open_seekable() as stream:
        return replace(file, sheet=choose_sheet(stream, file.path, wanted))


def names_among(columns: Iterable[ColumnName | None]) -> list[str]:
    """Of the columns that a user asked for, those given by name."""
    return [column for column in columns if isinstance(column, str) and not column.strip().isdigit()]
