"""Settles the layout of a text table from its first lines: comments, titles, the header and the decimal mark.

Where two readings are plausible it asks, by an error that names the options. docs/formats.md states the rules.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, islice, zip_longest
from typing import NamedTuple

from mapfold.data.read_options import BLANKS, DOUBLE, ReadOptions
from mapfold.data.table import fold_name
from mapfold.data.types.numbers import DOUBTFUL, decimal_mark, is_missing, is_number, shown
from mapfold.data.types.spellings import shapes_of, spelling_of
from mapfold.io.csv.cells import Dialect, Record, is_whole_rows, records, refuse_misquoted
from mapfold.io.csv.delimiter import choose_delimiter, usual_width
from mapfold.io.files import File
from mapfold.io.text import Line, first_lines
from mapfold.runtime.errors import InputError

MOST_COLUMNS = 100_000
_MARKERS = ("#", "%")
_SAMPLE_LINES, _SAMPLE_BYTES, _LEAST_LINES = 1000, 1 << 16, 12
_MOST_TITLES, _FIRST_ROW_BYTES = 20, 1 << 10


@dataclass(frozen=True)
class Expect:
    """What a job knows about its table that helps to tell a header from a record."""

    headers: Sequence[Sequence[str]] = ()  # a row that holds all the names of one of these is the header
    edges: bool = False  # cells name nodes, so they recur
    names: bool = False  # a list of names, whose first is a header only if it is a usual one
    blanks: bool = True  # whether blanks may separate cells
    only_those: bool = False  # whether the job needs no other columns than those of the first of `headers`


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    start: int  # the offset of the first record
    names: list[str] | None
    decimal: str | None
    comments: list[str]
    titles: int
    sample: list[list[str]]
    numeric: list[bool]


class _Row(NamedTuple):
    line: Line
    record: Record
    cells: list[str]  # the record's, less a comment's marker


def words_of(name: str) -> list[str]:
    """Of a column's name, such as `fromCity` or `order_no`."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def settle_layout(file: File, options: ReadOptions, expect: Expect, like: Layout | None = None) -> Layout | None:
    """None if the file holds no rows. `like` is the layout of the job's first file, which later ones follow."""
    comments, lines = _head(file, options.skip_rows or 0)
    if not lines:
        if not comments or not _may_be_record(comments[-1]):
            return None
        lines = [comment for comment in comments if _may_be_record(comment)]  # as when every record is `#a,#b`
        comments = comments[: comments.index(lines[0])]
    text = "".join(line.text for line in lines)
    # A header that is all of the one name asked for heads one column, even if its cells hold commas.
    is_list = not expect.blanks and {fold_name(lines[0].text)} in ({*map(fold_name, names)} for names in expect.headers)
    delimiter = options.delimiter or ("\t" if is_list and not expect.names else None)
    quoting = options.quoting or DOUBLE
    delimiter = delimiter or choose_delimiter(text, file.path, quoting, blanks=expect.blanks)
    rows = _rows(lines, delimiter, quoting)
    for row in (row for row in rows if row.record.misquoted and '\\"' in row.record.text):
        refuse_misquoted(f"{file.path}, line {row.line.number:,}", has_backslashes=quoting == DOUBLE)
    if not rows:
        return None
    if like and like.names:
        expect = replace(expect, headers=[*expect.headers, like.names])
    reader = _TopRows(file.path, options, expect, delimiter, rows, like)
    comments = reader.reclaim(comments)
    titles, header = reader.find_header()
    body = reader.rows[titles + (header is not None) :]
    if header is not None and len(body) > 1 and reader.holds_units(body[0]):
        titles, body = titles + 1, body[1:]
    width = _width(file.path, header, [row.cells for row in body])
    sample = [row.cells[:width] for row in body if len(row.cells) >= width]
    numeric = numeric_columns(sample, width)
    is_proven = options.quoting or file.sheet or _proves_quoting(file, rows, delimiter, numeric)
    numbers = shapes_of(chain.from_iterable(compress(zip(*sample, strict=True), numeric)))
    bare = (cell for cell in numbers if ("." in cell or "," in cell) and not _has_unit(cell))
    return Layout(
        Dialect(delimiter, width, quoting, None if is_proven else tuple(numeric)),
        body[0].line.start if body else lines[-1].end,
        None if header is None else (header + [""] * width)[:width],
        options.decimal or file.decimal or decimal_mark(bare, delimiter),
        [comment.text.strip() for comment in comments],
        titles,
        sample,
        numeric,
    )


def likeness(file: File, layout: Layout, expect: Expect) -> Callable[[File], bool]:
    """A quick test of whether a later file starts as this one does, and so has its layout."""
    dialect, usual_names = layout.dialect, {fold_name(name) for names in expect.headers for name in names}
    top = file.start(layout.start) if layout.start <= _SAMPLE_BYTES else None

    def is_alike(other: File) -> bool:
        if top is None or other.sheet or not (start := other.start(len(top) + _FIRST_ROW_BYTES)).startswith(top):
            return False
        if layout.decimal == DOUBTFUL and re.search(rb"\d[.,]\d", start[len(top) :]):
            return False  # it may prove its decimal mark
        if layout.names and top.strip():
            return True
        line = start[len(top) :].partition(b"\n")[0].decode(errors="replace")
        cells = [cell.strip() for cell in line.split(None if dialect.delimiter == BLANKS else dialect.delimiter)]
        if len(cells) != dialect.width or not all(cells) or not cells[0][0].isalnum():
            return False
        kinds = zip(layout.numeric, cells, strict=True)
        return all(is_number(cell) if numeric else fold_name(cell) not in usual_names for numeric, cell in kinds)

    return is_alike


def _proves_quoting(file: File, rows: list[_Row], delimiter: str, numeric: list[bool]) -> bool:
    """Whether quotes enclose cells, as against standing for inches or speech. In one column, only `.csv` says so."""

    def proves(record: Record) -> bool:
        if record.has_breaks:
            return not is_whole_rows(record, delimiter, tuple(numeric))
        return any(delimiter in cell or ('"' in cell and cell not in record.text) for cell in record.cells)

    return (len(numeric) == 1 and file.ending == ".csv") or any(
        '"' in row.record.text and proves(row.record) for row in rows
    )


def _head(file: File, skip: int) -> tuple[list[Line], list[Line]]:
    """The comments above the first row, and a sample of the lines from there on."""
    lines: Iterator[Line] = islice(first_lines(file), skip, None)
    comments: list[Line] = []
    sample: list[Line] = []
    for line in lines:
        if line.text.lstrip().startswith(_MARKERS):
            comments.append(line)
        elif line.text.strip(' \t\r\n,;|"'):
            for later in chain([line], lines):
                sample.append(later)
                if len(sample) >= (_LEAST_LINES if later.end - line.start > _SAMPLE_BYTES else _SAMPLE_LINES):
                    break
            break
    return comments, sample


def _may_be_record(comment: Line) -> bool:
    second = comment.text.lstrip()[1:2]
    return second.isalnum() or second == "_"


def _rows(lines: list[Line], delimiter: str, quoting: str) -> list[_Row]:
    found = records("".join(line.text for line in lines), delimiter, quoting)
    return [_Row(lines[record.line], record, record.cells) for record in found]


def numeric_columns(rows: list[list[str]], width: int) -> list[bool]:
    """Whether at least half of the values present are numbers. NaN counts as one."""
    columns = islice(zip_longest(*rows, fillvalue=""), width)
    numeric = [_is_numeric(shapes_of(cells)) for cells in columns]
    return numeric + [False] * (width - len(numeric))


def _is_numeric(shapes: Counter[str]) -> bool:
    numbers = sum(count for shape, count in shapes.items() if is_number(shape))
    others = sum(count for shape, count in shapes.items() if _is_text(shape))
    return numbers >= max(others, 1)


def _width(path: str, header: list[str] | None, body: list[list[str]]) -> int:
    """Without the empty cells that end each row, as after a trailing delimiter."""
    cells = usual_width(body or [header or []])
    if cells > MOST_COLUMNS:
        raise InputError(f"{path} has {cells:,} columns, and the limit is {MOST_COLUMNS:,}; check --delimiter")
    return max(1, *(_extent(row) for row in [header or [], *(row for row in body if len(row) == cells)]))


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last one that holds something."""
    count = len(cells)
    while count and not cells[count - 1]:
        count -= 1
    return count


def _has_unit(cell: str) -> bool:
    """Such a number speaks only for its own column."""
    return bool((spelling := spelling_of(cell)) and spelling.unit)


def _is_unit(cell: str) -> bool:
    spelling = spelling_of(f"1 {cell.strip('()[]')}")
    return spelling is not None and spelling.digits == "1" and bool(spelling.unit) and not spelling.is_word


def _is_text(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


class _TopRows:
    """Decides what each of the first rows is."""

    def __init__(
        self, path: str, options: ReadOptions, expect: Expect, delimiter: str, rows: list[_Row], like: Layout | None
    ) -> None:
        self.path, self.options, self.expect, self.delimiter, self.like = path, options, expect, delimiter, like
        self.rows = rows
        cells = usual_width([row.cells for row in rows])
        self.width = max(_extent(row.cells) for row in rows if len(row.cells) == cells)
        later = [row.cells for row in rows[min(_MOST_TITLES, (len(rows) + 1) // 2) :]]
        self.later = later or [rows[0].cells]
        self.numeric = numeric_columns(self.later, self.width)
        if not any(self.numeric) and len(rows) < _MOST_TITLES:  # its few numbers may be in the earlier rows
            self.numeric = numeric_columns([row.cells for row in rows[1:]], self.width)

    def reclaim(self, comments: list[Line]) -> list[Line]:
        """Moves the lines that only look like comments, such as `#,Name` and `#metoo,#timesup`, back to the rows."""
        while comments:
            row = (_rows(comments[-1:], self.delimiter, self.options.quoting or DOUBLE) or [self.rows[0]])[0]
            if _extent(row.cells) != self.width or self.width == 1 or self._is_named(self.rows[0]):
                break
            unmarked = row._replace(cells=[row.cells[0][1:].strip() or row.cells[0], *row.cells[1:]])
            if self._is_named(row) or self._is_named(unmarked) or self._heads_numbers(row):
                if self.options.header is not False and not self._heads_numbers(self.rows[0]):
                    self.rows.insert(0, row if self._is_named(row) and not self._is_named(unmarked) else unmarked)
                    comments.pop()
                break
            if not _may_be_record(row.line) or self.numeric[0] or self._heads_numbers(self.rows[0]):
                break
            if self._is_wordy(row):
                break
            marked = any(cell.startswith(_MARKERS) for cell in chain(row.cells[1:], *(r.cells for r in self.rows)))
            if not (marked or any(self.numeric) or self.options.header is not None):
                raise InputError(
                    f"{self._place(row)} may be a comment or a row; "
                    f"give --skip-rows={row.line.number} for a comment, or else --header or --no-header"
                )
            self.rows.insert(0, row)
            comments.pop()
        return comments

    def find_header(self) -> tuple[int, list[str] | None]:
        """The number of title rows, and the header below them if there is one."""
        titles, top = self._count_titles(), self.rows[0]
        if titles == 1 and 1 < len(top.cells) == self.width - 1 == top.record.text.count('"') // 2:
            return 0, ["", *top.cells]  # R leaves out the name of its rows' names
        if titles and self.options.header is not False and (self.options.header or self._is_header(titles)):
            return titles, self.rows[titles].cells
        if titles:
            last = self.rows[titles - 1]
            # Text above a column of numbers cannot be a broken record, though it may be a header that lacks a name.
            if self.numeric[0] and not 1 < _extent(last.cells) == self.width - 1:
                return titles, None
            if len(last.cells) < self.width or _extent(last.cells) > self.width:
                raise InputError(
                    f"{self._place(last)} has {len(last.cells):,} field(s) and the rows below have {self.width:,}; "
                    f"correct the line or, if it is a title, give --skip-rows={last.line.number}"
                )
            return 0, None
        is_header = self._is_header(0) if self.options.header is None else self.options.header
        return 0, self.rows[0].cells if is_header else None

    def holds_units(self, row: _Row) -> bool:
        """Such as `-,,kg,$`: units above columns of numbers, and no other value."""
        filled = [column for column, cell in enumerate(row.cells[: self.width]) if cell.strip("-")]
        return bool(filled) and all(self.numeric[column] and _is_unit(row.cells[column]) for column in filled)

    def _count_titles(self) -> int:
        if self.options.skip_rows is not None:
            return 0
        top = self.rows[: min(_MOST_TITLES, len(self.rows) - 1)]
        full = [(index, row) for index, row in enumerate(self.rows[: len(top) + 1]) if _extent(row.cells) >= self.width]
        for index, row in full:
            if self._is_named(row) and all(self._is_title(r) or not self._is_record(r, index) for r in top[:index]):
                return index
        for index, row in full:
            if self._heads_numbers(row) and all(self._is_title(r) or self._is_caption(r, row) for r in top[:index]):
                return index
        return next((index for index, row in enumerate(top) if not self._is_title(row)), len(top))

    def _is_title(self, row: _Row) -> bool:
        filled = sum(map(bool, row.cells))
        odd = len(row.cells) < self.width or _extent(row.cells) > self.width
        sparse = self.width > 1 and bool(row.cells[0]) and (filled == 1 or 2 * filled <= self.width)
        wordy = self._is_wordy(row)
        return any(map(_is_text, row.cells)) and (odd or (sparse and (wordy or not self._has_numbers(row))))

    def _is_caption(self, row: _Row, header: _Row) -> bool:
        """Such as `Exported,today,,`: it fills fewer cells than the header, and has no number where records do."""
        return sum(map(bool, row.cells)) < sum(map(bool, header.cells)) and not self._has_numbers(row)

    def _is_record(self, row: _Row, header: int) -> bool:
        """Whether a row above a likely header fits the rows below it."""
        if any(self.numeric):
            return not self._is_wordy(row)
        return self._recurs(row, header + 1)

    def _is_header(self, index: int) -> bool:
        row = self.rows[index]
        if self._is_named(row):
            return True
        if self.numeric[0] and not row.cells[0] and all(map(_is_text, row.cells[1:])):
            return True  # as pandas and R write it, above their row numbers
        if not row.cells[0] and {other.cells[0] for other in self.rows[index + 1 :]} <= set(row.cells[1:]):
            return len(self.rows) > index + 1  # the labels of a matrix
        if self._heads_numbers(row) and not (self.expect.edges and self._recurs(row, index + 1)):
            return True
        if self._is_pandas_default(row):
            return True
        wordy = self._is_wordy(row)
        if self.expect.edges and (not wordy or self._recurs(row, index + 1)):
            # Lists between blanks seldom have a header, and in a short one few names recur.
            are_words = all(cell.replace("_", "").isalpha() for cell in row.cells)
            is_bare_list = self.delimiter == BLANKS and (len(self.rows) < _MOST_TITLES or not are_words)
            if self._has_numbers(row) or self._recurs(row, index + 1) or is_bare_list:
                return False
        elif not wordy and self._has_numbers(row) and not self._numbers_columns(index):
            return False
        if self.expect.names or (self.like is not None and self.like.names is None and not wordy):
            return False
        raise InputError(
            f"{self._place(row)} ({shown(row.line.text.strip())}) may be a header or a record; "
            "say which with --header or --no-header"
        )

    def _is_named(self, row: _Row) -> bool:
        cells = {fold_name(cell) for cell in row.cells}
        return any(names and all(fold_name(name) in cells for name in names) for names in self.expect.headers)

    def _heads_numbers(self, row: _Row) -> bool:
        """Whether the row has text, and no number, above the columns of numbers."""
        if row.line.text.lstrip().startswith(_MARKERS) and (self.delimiter == BLANKS or ":" in row.line.text):
            return False  # prose that happens to have as many words as there are columns
        return self._is_wordy(row) and not self._has_numbers(row)

    def _is_wordy(self, row: _Row) -> bool:
        """Whether it has text above a column of numbers."""
        return any(not is_missing(cell) and not self._fits(column, cell) for column, cell in self._above_numbers(row))

    def _has_numbers(self, row: _Row) -> bool:
        return any(self._fits(column, cell) for column, cell in self._above_numbers(row))

    def _above_numbers(self, row: _Row) -> Iterator[tuple[int, str]]:
        return ((column, cell) for column, cell in enumerate(row.cells[: self.width]) if self.numeric[column])

    def _fits(self, column: int, cell: str) -> bool:
        """Whether it is a number like those below. Above bare ones, `25%` and `7 days` are names."""
        below = (cells[column] for cells in self.later if len(cells) > column)
        return is_number(cell) and (not _has_unit(cell) or any(map(_has_unit, below)))

    def _is_pandas_default(self, row: _Row) -> bool:
        """0, 1, 2 and so on, after an empty cell or above text."""
        cells = row.cells[not row.cells[0] :]
        counts = len(cells) > 1 and cells == list(map(str, range(len(cells))))
        return counts and len(self.rows) > 2 and (not row.cells[0] or not all(self.numeric))

    def _recurs(self, row: _Row, below: int) -> bool:
        names = set(row.cells[:2])
        return "" not in names and any(not names.isdisjoint(other.cells) for other in self.rows[below:])

    def _numbers_columns(self, index: int) -> bool:
        """Whether the row counts 0, 1, 2 or 2019, 2020, 2021 as column names do, and the next rows do not."""

        def counts_up(row: _Row) -> bool:
            cells = [cell for numeric, cell in zip(self.numeric, row.cells, strict=False) if numeric and cell]
            numbers = [int(cell) for cell in cells if cell.isascii() and cell.isdigit() and len(cell) < 10]
            is_enough = len(cells) >= 3 or (len(numbers) == 2 and 1900 <= numbers[0] <= 2100)
            return is_enough and bool(numbers) and numbers == list(range(numbers[0], numbers[0] + len(cells)))

        return counts_up(self.rows[index]) and not any(map(counts_up, self.rows[index + 1 : index + 3]))

    def _place(self, row: _Row) -> str:
        return f"{self.path}, line {row.line.number:,}"
