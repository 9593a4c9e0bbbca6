"""Splits delimited text into cells.

`records` defines the syntax and knows line numbers, but is slow. `parse` hands regular text to a kernel, and anything
else, errors included, to `records`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from mapfold.data.read_options import BACKSLASH, BLANKS, DOUBLE, NO_QUOTING
from mapfold.data.types.numbers import is_missing, is_number
from mapfold.io.csv.regular_cells import Cut, cut_cells
from mapfold.io.text import Text, count_lines
from mapfold.runtime.errors import InputError

_PADDING = " \t\r\n\xa0"
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal")
_MAY_BE_TOTALS = re.compile("|".join(_TOTALS).encode(), re.IGNORECASE)
_LAST_BYTES = 1 << 16
_LINE_END, _LINE, _BLANKS = re.compile(r"\r\n?|\n"), re.compile(r"[^\r\n]*+(?:\r\n?|\n|\Z)"), re.compile(r"[ \t]+")
_QUOTED = {DOUBLE: r'"((?:[^"]++|"")*+)"', BACKSLASH: r'"((?:[^"\\]++|\\["\\]?+)*+)"', NO_QUOTING: r"((?!))"}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    width: int
    quoting: str = DOUBLE
    #: Which columns hold numbers, if nothing has shown that the file's quotes are meant to enclose cells.
    unproven_quotes: tuple[bool, ...] | None = None


class Record(NamedTuple):
    line: int  # of the text, from 0
    cells: list[str]
    text: str
    has_breaks: bool
    misquoted: bool  # a cell opens a quote and does not close it, or escapes one in another way


def records(text: str, delimiter: str, quoting: str = DOUBLE) -> Iterator[Record]:
    """The rows that hold something or are just `""`, with blanks around cells removed."""
    if '"' not in text:
        return _bare_records(text, delimiter)
    return _any_records(text, delimiter, quoting)


def _bare_records(text: str, delimiter: str) -> Iterator[Record]:
    for line, found in enumerate(_LINE.finditer(text)):
        cells = _BLANKS.split(found[0].strip(" \t\r\n")) if delimiter == BLANKS else found[0].split(delimiter)
        if any(cells := [cell.strip(_PADDING) for cell in cells]):
            yield Record(line, cells, found[0], False, False)


def _any_records(text: str, delimiter: str, quoting: str) -> Iterator[Record]:
    line, start, cells, misquoted, breaks = 0, 0, [], False, 0
    for found in _cell_pattern(delimiter, quoting).finditer(text):
        quoted, bare, end = found.groups()
        if quoted is None:
            is_opened = quoting != NO_QUOTING and bare.startswith('"')
            misquoted |= is_opened and (bare.count('"') % 2 == 1 or '\\"' in bare[:-1])
            cells.append(bare.strip(_PADDING))
        else:
            breaks += len(_LINE_END.findall(quoted))
            quoted = quoted.replace('""', '"') if quoting == DOUBLE else re.sub(r'\\(["\\])', r"\1", quoted)
            cells.append(quoted.strip(_PADDING))
        if end is not None:
            if any(cells) or (len(cells) == 1 and quoted is not None):
                yield Record(line, cells, text[start : found.end()], breaks > 0, misquoted)
            line, start, cells, misquoted, breaks = line + breaks + 1, found.end(), [], False, 0


@cache
def _cell_pattern(delimiter: str, quoting: str) -> re.Pattern[str]:
    quoted, line_end = _QUOTED[quoting], r"(\r\n?|\n|\Z)"
    if delimiter == BLANKS:
        return re.compile(rf"[ \t]*+(?:{quoted}|([^ \t\r\n]*+))(?:[ \t]*+{line_end}|[ \t])")
    mark = re.escape(delimiter)
    return re.compile(rf" *+(?:{quoted} *+|([^{mark}\r\n]*+))(?:{line_end}|{mark})")


def parse(text: Text, dialect: Dialect, wanted: list[int]) -> Cut:
    """The wanted columns, as text."""
    _refuse_totals(text, dialect)
    text, line_breaks = text.checked(), dialect.unproven_quotes is None
    cut = cut_cells(text.data, dialect.delimiter, dialect.quoting, dialect.width, wanted, line_breaks=line_breaks)
    return cut or _by_records(text, dialect, wanted)


def rows_of(text: Text, dialect: Dialect) -> Iterator[Record]:
    found = records(text.checked().decoded(), dialect.delimiter, dialect.quoting)
    return (record for record in found if dialect.width == 1 or any(record.cells))


def place_of_row(text: Text, dialect: Dialect, row: int) -> str:
    return text.place(next(islice(rows_of(text, dialect), row, None)).line)


def is_whole_rows(record: Record, delimiter: str, numeric: tuple[bool, ...]) -> bool:
    """Whether each of its lines would be a row of its own, were its quotes just characters."""

    def fits(cells: list[str]) -> bool:
        numbers = (cell for is_numeric, cell in zip(numeric, cells, strict=False) if is_numeric)
        return len(cells) == len(numeric) and all(is_number(cell) or is_missing(cell) for cell in numbers)

    lines = list(records(record.text, delimiter, NO_QUOTING))
    # CSV proper often has a cell of two lines that fit by chance, but seldom one that ends as inches do.
    if delimiter in ",;" and len(lines) == 2 and not re.search(r'\d"', lines[1].text):
        return False
    return all(fits(line.cells) for line in lines)


def refuse_misquoted(place: str, *, has_backslashes: bool) -> None:
    if has_backslashes:
        raise InputError(f'{place}: a quoted cell holds \\"; if that stands for a quote, give --quoting=backslash')
    raise InputError(
        f"{place}: a quote opens a cell and nothing closes it; the file is truncated or this line needs correcting, "
        "unless its quotes are just characters, for which give --quoting=none"
    )


def _refuse_totals(text: Text, dialect: Dialect) -> None:
    """A last row such as `Total,,,1200` would pass for a record."""
    start = 0
    for end in text.file_ends:
        tail = text.data[max(start, end - _LAST_BYTES) : end].rstrip(b" \t\r\n" + dialect.delimiter.encode())
        last = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
        if _MAY_BE_TOTALS.search(last) and not last.count(b'"') % 2:
            cells = next(records(last.decode(errors="replace"), dialect.delimiter, dialect.quoting)).cells
            label, *others = filter(None, cells)
            if label.casefold().rstrip(":") in _TOTALS and others and all(map(is_number, others)):
                place = text.place(count_lines(text.data[: text.data.rindex(last, start, end)]))
                raise InputError(f"{place} looks like a row of totals; remove it or, if it is a record, move it up")
        start = end


def _by_records(text: Text, dialect: Dialect, wanted: list[int]) -> Cut:
    rows, numeric = [], dialect.unproven_quotes
    for record in rows_of(text, dialect):
        if record.misquoted:
            refuse_misquoted(text.place(record.line), has_backslashes=dialect.quoting == DOUBLE and b'\\"' in text.data)
        if record.has_breaks and numeric and is_whole_rows(record, dialect.delimiter, numeric):
            raise InputError(
                f"{text.place(record.line)}: a quote here is closed only on a later line, and each line looks like a "
                "row; give --quoting=none if they are rows, or --quoting=double if they are one cell"
            )
        if len(record.cells) < dialect.width or any(record.cells[dialect.width :]):
            raise InputError(
                f"{text.place(record.line)}: expected {dialect.width:,} field(s), but found {len(record.cells):,}; "
                "the file is truncated or this line needs correcting, unless its --delimiter or --quoting is another"
            )
        rows.append([record.cells[column] for column in wanted])
    return Cut([pa.array([row[place] for row in rows], pa.large_string()) for place in range(len(wanted))], 0)
