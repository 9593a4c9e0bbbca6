"""Kernels that cut delimited text into columns, as `cells.records` would, where its rows are all regular.

One pass marks the bytes that may end a cell, and another finds the bounds. Each wanted column is then copied out.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.data.read_options import BACKSLASH, NO_QUOTING
from mapfold.io.text import count_lines
from mapfold.jit.compiler import helper, lean_kernel, signed
from mapfold.jit.hashing import text_column
from mapfold.jit.intrinsics import load_bytes, lowest_bit, matching_bits, store_bytes
from mapfold.runtime.arrays import Array

_QUOTE, _BACKSLASH, _SPACE, _TAB, _LF, _CR = b'"\\ \t\n\r'
_HARD_SPACE = tuple("\xa0".encode())
_IRREGULAR = -1
_LONG_BYTES = 1 << 23  # below it, room that is never touched costs less than counting the lines


class Cut(NamedTuple):
    columns: list[pa.Array]
    skipped: int  # empty rows that may stand for missing values


def cut_cells(
    data: bytes, delimiter: str, quoting: str, width: int, wanted: list[int], *, line_breaks: bool
) -> Cut | None:
    """None if a row is irregular, as it is with a line break in a cell unless `line_breaks` allows that."""
    padded = np.empty(64 * (len(data) // 64 + 3), np.uint8)
    padded[: len(data)], padded[len(data) :] = np.frombuffer(data, np.uint8), _LF
    distinct = list(dict.fromkeys(wanted))
    places = np.full(width + 1, len(distinct))  # cells that are not wanted go to a spare place
    places[distinct] = np.arange(len(distinct))
    most_rows = len(data) // width if len(data) < _LONG_BYTES else count_lines(data)
    bounds = np.empty((most_rows + 2, len(distinct) + 1, 2), np.int32)
    escape = {NO_QUOTING: 0, BACKSLASH: _BACKSLASH}.get(quoting, _QUOTE)
    marks = np.empty(len(padded) // 8, np.uint8)
    rows, skipped = _find_cells(padded, marks, len(data), ord(delimiter), escape, line_breaks, places, bounds)
    if rows == _IRREGULAR:
        return None
    columns, scratch = {}, np.empty(len(padded), np.uint8)
    for place, column in enumerate(distinct):
        ends = np.empty(rows + 1, np.int64)
        _copy_cells(padded, bounds, place, escape, ends, scratch)
        columns[column] = text_column(pa.large_string(), ends, scratch[: ends[-1]].copy())
    return Cut([columns[column] for column in wanted], skipped)


@helper
def _bare_end(marks: Array, at: int) -> int:
    while True:
        later = load_bytes(marks, at >> 3, 8) >> np.uint64(at & 7)
        if later:
            return at + lowest_bit(later)
        at += 56


@helper
def _after_blanks(data: Array, at: int, delimiter: int) -> int:
    while data[np.uint64(at)] == _SPACE or (delimiter == _SPACE and data[np.uint64(at)] == _TAB):
        at += 1
    return at


@helper
def _is_blank(byte: int) -> bool:
    return byte in (_SPACE, _TAB, _LF, _CR)


@helper
def _trimmed(data: Array, start: int, stop: int) -> tuple[int, int]:
    while start < stop and (_is_blank(data[start]) or (data[start], data[start + 1]) == _HARD_SPACE):
        start += 1 if _is_blank(data[start]) else 2
    while start < stop and (_is_blank(data[stop - 1]) or (data[stop - 2], data[stop - 1]) == _HARD_SPACE):
        stop -= 1 if _is_blank(data[stop - 1]) else 2
    return start, stop


@helper
def _closing_quote(data: Array, at: int, size: int, escape: int, line_breaks: bool) -> tuple[int, bool]:
    """Where it is, or `size`; and whether anything is escaped on the way."""
    has_escapes = False
    while at < size:
        byte = data[np.uint64(at)]
        if byte == escape and (data[at + 1] == _QUOTE or data[at + 1] == escape):
            has_escapes = True
            at += 1
        elif byte == _QUOTE:
            return at, has_escapes
        elif not line_breaks and byte in (_LF, _CR):
            break
        at += 1
    return size, has_escapes


@lean_kernel
def _find_cells(
    data: Array, marks: Array, size: int, delimiter: int, escape: int, line_breaks: bool, places: Array, bounds: Array
) -> tuple[int, int]:
    """Fills in each cell's start and stop; the start is inverted if it has escapes. Returns the rows, kept and not."""
    ends = (delimiter, _TAB if delimiter == _SPACE else delimiter, signed(_LF), signed(_CR))
    for block in range(len(data) // 64):
        store_bytes(marks, 8 * block, matching_bits(data, 64 * block, ends))
    at = rows = skipped = blank_lines = 0
    width = len(places) - 1
    while at < size:
        column = filled = 0
        is_quoted = False
        while True:
            start = stop = at = _after_blanks(data, at, delimiter)
            is_quoted, has_escapes = escape != 0 and data[np.uint64(at)] == _QUOTE, False
            if is_quoted:
                start += 1
                stop, has_escapes = _closing_quote(data, start, size, escape, line_breaks)
                at = stop + 1 if delimiter == _SPACE else _after_blanks(data, stop + 1, delimiter)
                if stop >= size or _bare_end(marks, at) != at:
                    return _IRREGULAR, 0
            else:
                stop = at = _bare_end(marks, at)
            first, last = data[np.uint64(start)], data[stop - 1]
            if (first <= _SPACE) | (last <= _SPACE) | (first == _HARD_SPACE[0]) | (last == _HARD_SPACE[1]):
                start, stop = _trimmed(data, start, stop)
            if column >= width and start < stop:
                return _IRREGULAR, 0
            place = np.uint64(places[np.uint64(min(column, width))])
            bounds[np.uint64(rows), place, 0], bounds[np.uint64(rows), place, 1] = (
                ~start if has_escapes else start,
                stop,
            )
            filled |= stop - start
            column += 1
            if delimiter == _SPACE:
                at = _after_blanks(data, at, delimiter)
            if data[np.uint64(at)] == _LF or data[np.uint64(at)] == _CR:
                break
            at += delimiter != _SPACE
        at += 1 + (data[np.uint64(at)] == _CR and data[np.uint64(at + 1)] == _LF)
        if filled or (is_quoted and column == width == 1):
            if column < width:
                return _IRREGULAR, 0
            rows, skipped, blank_lines = rows + 1, skipped + blank_lines, 0
        elif column > 1:
            skipped += 1
        else:
            blank_lines += width == 1
    return rows, skipped


@lean_kernel
def _copy_cells(data: Array, bounds: Array, place: int, escape: int, ends: Array, copied: Array) -> None:
    end = ends[0] = 0
    for row in range(len(ends) - 1):
        start, stop = bounds[row, place, 0] + 0, bounds[row, place, 1] + 0  # as int64
        if start < 0:
            start = ~start
            while start < stop:
                start += data[start] == escape and (data[start + 1] == _QUOTE or data[start + 1] == escape)
                copied[end] = data[start]
                start, end = start + 1, end + 1
        else:
            for done in range(0, stop - start, 16):
                store_bytes(copied, end + done, load_bytes(data, start + done, 8))
                store_bytes(copied, end + done + 8, load_bytes(data, start + done + 8, 8))
            end += stop - start
        ends[row + 1] = end
