"""Excel workbooks. A sheet is read as the CSV of its values, so titles, headers and types follow the same rules."""

import csv
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice, pairwise
from typing import IO, Any, BinaryIO

import pyarrow as pa

from mapfold.data.types.numbers import NOT_COMMA, decimal_mark, python_rows, spelled_cell
from mapfold.runtime.errors import InputError, missing_extra
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.supervision.cleanup import scratch_folder

MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1 << 20, 1 << 14, 32_767
_SAMPLE_ROWS = 1000
_EXACT_INTEGERS = 10**15  # a spreadsheet keeps 15 digits
_FORMULA, _PENDING = re.compile(rb"<(\w+:)?f[ >/]"), re.compile(rb'fullCalcOnLoad="(1|true)"')
_CREATED = datetime(2000, 1, 1)  # or the same result would not be the same bytes


def choose_sheet(stream: IO[bytes], path: str, wanted: str | None) -> tuple[str, str]:
    """Its title, and the decimal mark of the numbers that it holds as text."""
    with _workbook(stream, path) as book:
        names = [sheet.title for sheet in book.worksheets]
        if wanted is None:
            found = [sheet.title for sheet in book.worksheets if any(_extent(row) for row in _rows(sheet))] or names[:1]
        else:
            found = [name for name in names if name.casefold() == str(wanted).strip().casefold()]
        if len(found) != 1:
            raise InputError(f"{path} has the sheets {', '.join(map(repr, names))}; name one with --sheet")
        cells = (cell for row in islice(_rows(book[found[0]]), _SAMPLE_ROWS) for cell in row)
        mark = decimal_mark((cell.strip() for cell in cells if isinstance(cell, str)), ",")
    _refuse_bare_formulas(stream, path, found[0])
    return str(found[0]), mark or NOT_COMMA


def _refuse_bare_formulas(stream: IO[bytes], path: str, sheet: str) -> None:
    """A program that writes formulas leaves their values out, or puts 0 and asks for them to be calculated."""
    with _workbook(stream, path, values=False) as written, _workbook(stream, path) as computed:
        archive = zipfile.ZipFile(stream)
        if not any(_holds(archive, part, _FORMULA) for part in archive.namelist() if "worksheets/" in part):
            return
        is_pending = any(_holds(archive, part, _PENDING) for part in archive.namelist() if "workbook" in part)
        rows = zip(_rows(written[sheet]), _rows(computed[sheet]), strict=False)
        values = {value for row in rows for cell, value in zip(*row, strict=False) if cell != value}
    if values and values <= ({None, 0} if is_pending else {None}):
        raise InputError(f"{path} has formulas but not their values; open it in a spreadsheet and save it again")


def _holds(archive: zipfile.ZipFile, part: str, pattern: re.Pattern[bytes]) -> bool:
    with archive.open(part) as stream:
        blocks = iter(lambda: stream.read(1 << 20), b"")
        return any(pattern.search(before[-32:] + block) for before, block in pairwise(chain([b""], blocks)))


class SheetText:
    """A stream of the CSV, which has a line for each of the sheet's rows."""

    def __init__(self, stream: IO[bytes], path: str, sheet: str, decimal: str | None) -> None:
        self._lines = self._converted(stream, path, sheet, decimal)

    def read(self, size: int) -> bytes:
        block = bytearray()
        while len(block) < size and (line := next(self._lines, None)):
            block += line
        return bytes(block)

    @staticmethod
    def _converted(stream: IO[bytes], path: str, sheet: str, decimal: str | None) -> Iterator[bytes]:
        with _workbook(stream, path) as book:
            # A row ends at its last value, so a first pass finds the width, and the last row that holds anything.
            extents = [_extent(row) for row in _rows(book[sheet])]
            width, writer = max(extents, default=0), csv.writer(line := io.StringIO())
            for row in islice(_rows(book[sheet]), _extent(tuple(extent or None for extent in extents))):
                writer.writerow([*(spelled_cell(cell, decimal) for cell in row[:width]), *[""] * (width - len(row))])
                yield line.getvalue().encode(errors="replace")
                line.seek(line.truncate(0))


@contextmanager
def _workbook(stream: IO[bytes], path: str, *, values: bool = True) -> Iterator[Any]:
    with missing_extra("xlsx", "Excel files"):
        import openpyxl
    try:
        texts = sum(part.file_size for part in zipfile.ZipFile(stream).infolist() if "worksheets/" not in part.filename)
        require(f"the texts and styles of {path}", each=4 * texts)
        with warnings.catch_warnings(action="ignore"):  # about features that do not bear on values
            book = openpyxl.load_workbook(stream, read_only=True, data_only=values)
        yield book
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        KeyError,
        IndexError,
        ValueError,
        TypeError,
        SyntaxError,
        EOFError,
        zlib.error,
    ) as error:
        raise InputError(f"{path} is damaged or is not an .xlsx workbook ({error}); save it again as one") from None


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs declare the wrong ones
    for number, row in enumerate(sheet.iter_rows(values_only=True)):
        if number >= MOST_ROWS:
            raise ValueError(f"it has more than {MOST_ROWS:,} rows")
        yield tuple(row)


def _extent(row: tuple[Any, ...]) -> int:
    """The number of cells up to the last that holds something."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1] not in (None, "")), 0)


def too_many_rows(remedy: str = "") -> InputError:
    return InputError(
        f"a sheet holds {MOST_ROWS - 1:,} rows and {_MOST_COLUMNS:,} columns, and the result has more; "
        + ", or ".join(filter(None, ["write .csv or .parquet", remedy]))
    )


def writing_library() -> Any:
    with missing_extra("xlsx", "Excel files"):
        import xlsxwriter
    return xlsxwriter


def sheet_writer(schema: pa.Schema) -> Callable[[BinaryIO, Iterable[pa.Table]], None]:
    """Text is always typed as text, so no cell becomes a formula, a link or a number."""
    xlsxwriter = writing_library()

    def append(file: BinaryIO, tables: Iterable[pa.Table]) -> None:
        with scratch_folder() as folder:
            book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
            book.set_properties({"created": _CREATED})
            sheet, count = book.add_worksheet(), 1
            sheet.freeze_panes(1, 0)
            _write_row(sheet, 0, schema.names)
            for table in tables:
                if count + len(table) > MOST_ROWS or len(schema) > _MOST_COLUMNS:
                    raise too_many_rows()
                for number, row in enumerate(python_rows(table), count):
                    _write_row(sheet, number, row)
                count += len(table)
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None

    return append


def _write_row(sheet: Any, row: int, values: Iterable[Any]) -> None:
    for column, value in enumerate(values):
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif (isinstance(value, int) and abs(value) < _EXACT_INTEGERS) or (
            isinstance(value, float) and math.isfinite(value)
        ):
            sheet.write_number(row, column, value)
        elif value is not None:
            if len(text := str(value)) > _LONGEST_TEXT:
                raise InputError(
                    f"a sheet's cell holds {_LONGEST_TEXT:,} characters, and one has more; write .csv instead"
                )
            if text.startswith("<r>") and text.endswith("</r>"):  # the library would take it for its own markup
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            else:
                sheet.write_string(row, column, text)
