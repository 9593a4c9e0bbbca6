"""Splits delimited text into cells.

`records` defines the syntax and knows line numbers, but is slow. `parse` hands text that is plainly regular to Arrow,
and anything else, errors included, to `records`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mapfold.formats.numbers import is_number
from mapfold.formats.read_options import BLANKS
from mapfold.formats.text import BOM, Text
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note

_PADDING = " \t\r\n\xa0"
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal")
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    width: int
    spare: int = 0  # empty cells that end each row, as after a trailing delimiter


@dataclass(frozen=True)
class Record:
    line: int  # of the text, from 0
    cells: list[str]
    unclosed: bool  # a cell opens a quote and does not close it


def records(text: str, delimiter: str) -> Iterator[Record]:
    """The rows that hold something, with blanks around cells removed."""
    line, cells, unclosed, breaks = 0, [], False, 0
    for found in _cell_pattern(delimiter).finditer(text):
        quoted, bare, end = found.groups()
        if quoted is None:
            unclosed |= bare.startswith('"') and bare.count('"') % 2 == 1
            cells.append(bare.strip(_PADDING))
        else:
            breaks += len(_LINE_END.findall(quoted))
            cells.append(quoted.replace('""', '"').strip(_PADDING))
        if end is not None:
            if any(cells):
                yield Record(line, cells, unclosed)
            line, cells, unclosed, breaks = line + breaks + 1, [], False, 0


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    quoted, line_end = r'"((?:[^"]++|"")*+)"', r"(\r\n?|\n|\Z)"
    if delimiter == BLANKS:
        return re.compile(rf"[ \t]*+(?:{quoted}|([^ \t\r\n]*+))(?:[ \t]*+{line_end}|[ \t])")
    mark = re.escape(delimiter)
    return re.compile(rf" *+(?:{quoted} *+|([^{mark}\r\n]*+))(?:{line_end}|{mark})")


def parse(text: Text, dialect: Dialect, wanted: list[int]) -> list[pa.Array]:
    """The wanted columns, as text."""
    text.check_encoding()
    columns = _by_blanks(text, dialect) if dialect.delimiter == BLANKS else _by_arrow(text, dialect)
    if columns is None:
        columns = _by_records(text, dialect)
    if text.is_last and len(columns[0]):
        _refuse_totals(text, dialect, columns)
    return [columns[column] for column in wanted]


def _refuse_totals(text: Text, dialect: Dialect, columns: list[pa.Array]) -> None:
    """A last row such as `Total,,,1200` would pass for a record."""
    cells = [column[-1].as_py() for column in columns[: dialect.width]]
    label, *others = filter(None, cells)
    if label.casefold().rstrip(":") in _TOTALS and "" in cells and others and all(map(is_number, others)):
        place = place_of_row(text, dialect, len(columns[0]) - 1)
        raise InputError(f"{place} looks like a row of totals; remove it or, if it is a record, move it up")


def place_of_row(text: Text, dialect: Dialect, row: int) -> str:
    return text.place(next(islice(records(text.decoded(), dialect.delimiter), row, None)).line)


def _by_blanks(text: Text, dialect: Dialect) -> list[pa.Array] | None:
    if any(odd in text.data for odd in (b'"', b"\v", b"\f", "\xa0".encode())):
        return None
    words = text.words()
    return words.columns(dialect.width, "") if (words.counts == dialect.width).all() else None


def _by_arrow(text: Text, dialect: Dialect) -> list[pa.Array] | None:
    # Arrow would drop a leading U+FEFF, and it reads a misplaced quote without complaint.
    if text.data.startswith(BOM) or (b'"' in text.data and not _quotes_are_regular(text, dialect.delimiter)):
        return None
    names = [str(column) for column in range(dialect.width + dialect.spare)]
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(text.data),
            pa.csv.ReadOptions(use_threads=False, column_names=names, block_size=len(text.data) + 1),
            pa.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    if any(pad.encode() in text.data for pad in _PADDING.replace(dialect.delimiter, "").replace("\r\n", "") + '"'):
        columns = [pc.utf8_trim(column, _PADDING) for column in columns]
    if any(_filled(column).any() for column in columns[dialect.width :]):
        return None
    if _filled(columns[0]).all():
        return columns
    filled = reduce(np.logical_or, map(_filled, columns))
    if not filled.all():
        note(f"{text.file.path}: rows whose cells are all empty were skipped")
    return [column.filter(filled) for column in columns]


def _filled(column: pa.Array) -> np.typing.NDArray[np.bool_]:
    return np.asarray(pc.binary_length(column).to_numpy() > 0)


def _quotes_are_regular(text: Text, delimiter: str) -> bool:
    mark = rf"\x{ord(delimiter):02x}"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {mark}\r\n][^{mark}\r\n]*)?)'
    whole = text.as_array(np.array([0, len(text.data)])).cast(pa.large_binary())
    return bool(pc.match_substring_regex(whole, rf"\A{cell}(?:[{mark}\r\n]{cell})*\z")[0].as_py())


def _by_records(text: Text, dialect: Dialect) -> list[pa.Array]:
    rows = []
    for record in records(text.decoded(), dialect.delimiter):
        if record.unclosed:
            raise InputError(
                f"{text.place(record.line)}: a quote opens a cell and nothing closes it; "
                "the file is truncated or this line needs correcting"
            )
        if len(record.cells) < dialect.width or any(record.cells[dialect.width :]):
            raise InputError(
                f"{text.place(record.line)}: expected {dialect.width:,} field(s), but found {len(record.cells):,}; "
                "the file is truncated or this line needs correcting, unless --delimiter or --skip-rows is needed"
            )
        rows.append(record.cells)
    return [pa.array([row[column] for row in rows], pa.large_string()) for column in range(dialect.width)]
