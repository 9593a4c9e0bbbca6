"""Matrix Market files: coordinate and array; real, integer and pattern; general, symmetric and skew-symmetric."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mapfold.data.matrix import Entries, Matrix, check_side, held_entries
from mapfold.data.types.numbers import check_values, shown, to_floats, to_indices
from mapfold.io.files import File
from mapfold.io.formats.size_line import check_count, only_file, size_line, sizes
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, first_lines
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_FIELDS = ("real", "double", "integer", "unsigned-integer", "pattern")


@dataclass(frozen=True)
class _Header:
    start: int
    shape: tuple[int, int]
    count: int | None  # None for the array form
    pattern: bool
    mirror_sign: int


@dataclass(frozen=True)
class MarketFile:
    content: Matrix | Array
    symmetric: bool
    pattern: bool


def read_matrix_market(files: list[File], *, infinity: bool) -> MarketFile:
    """Collective. `infinity`: whether a value may be infinite."""
    file = only_file(files, "Matrix Market")
    header = world().on_root(lambda: _header(file))
    texts = split_text([Body(file, header.start)])
    if header.count is None:
        return MarketFile(_array(file, header, texts, infinity), header.mirror_sign == 1, False)

    def parse(text: Text) -> Entries:
        words = text.words("%")
        cells = words.columns(3 - header.pattern, "a row and a column" if header.pattern else "row, column and value")
        rows = to_indices(cells[0], words.place, "the row", 1, header.shape[0])
        columns = to_indices(cells[1], words.place, "the column", 1, header.shape[1])
        values = None if header.pattern else to_floats(cells[2], words.place, "the value")
        if values is not None:
            check_values(values, words.place, "the value", infinity=infinity and header.mirror_sign >= 0)
        return Entries(rows, columns, values)

    entries = held_entries(file.path, texts, parse)
    check_count(file.path, header.count, world().total(sum(map(len, entries.mine()))), "entries")
    if header.mirror_sign:
        entries = entries.then(lambda part: part.mirrored(sign=header.mirror_sign))
    return MarketFile(Matrix(file.path, header.shape, entries, first=1), header.mirror_sign == 1, header.pattern)


def _header(file: File) -> _Header:
    lines = first_lines(file)
    banner = size_line(file, lines, "\0", "%%MatrixMarket")
    words = banner.text.lower().split()
    known = (("%%matrixmarket", "%matrixmarket"), ("matrix",), ("coordinate", "array"), _FIELDS, _MIRROR_SIGNS)
    if len(words) != len(known) or not all(word in choices for word, choices in zip(words, known, strict=True)):
        raise InputError(
            f"{file.path}, line {banner.number}: expected a banner such as '%%MatrixMarket matrix coordinate real "
            f"general' (real, integer or pattern), but found {shown(banner.text.strip())}; correct it or check --format"
        )
    count, expected = (3, "ROWS COLUMNS ENTRIES") if words[2] == "coordinate" else (2, "ROWS COLUMNS")
    line = size_line(file, lines, "%", expected)
    rows, columns, *entries = sizes(file, line, line.text.split(), range(count, count + 1), expected)
    check_side(columns, f"{file.path}, line {line.number:,}")
    if _MIRROR_SIGNS[words[4]] and rows != columns:
        raise InputError(f"{file.path}, line {line.number:,}: a {words[4]} matrix must be square; correct the banner")
    return _Header(line.end, (rows, columns), next(iter(entries), None), words[3] == "pattern", _MIRROR_SIGNS[words[4]])


def _array(file: File, header: _Header, texts: Splits[Text], infinity: bool) -> Array:
    """Values come column by column, and from the diagonal down if the matrix is symmetric."""
    rows, columns = header.shape
    require(file.path, each=2 * 8 * rows * columns)

    def parse(_: int, text: Text) -> Array:
        words = text.words("%")
        values = to_floats(words.columns(1, "one value")[0], words.place, "the value")
        check_values(values, words.place, "the value", infinity=infinity and header.mirror_sign >= 0)
        return values

    values = np.concatenate([[], *all_tasks("read", texts, parse)])
    if not header.mirror_sign:
        check_count(file.path, rows * columns, len(values), "values")
        return values.reshape(columns, rows).T
    heights = range(rows - (header.mirror_sign < 0), 0, -1)
    check_count(file.path, sum(heights), len(values), "values")
    array = np.zeros(header.shape)
    for column, (height, end) in enumerate(zip(heights, accumulate(heights), strict=True)):
        array[column, rows - height :] = header.mirror_sign * values[end - height : end]
        array[rows - height :, column] = values[end - height : end]
    return array
