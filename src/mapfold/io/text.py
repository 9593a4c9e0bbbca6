"""Pieces of text: their lines, their words, and the line number of anything in them."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.io.files import BLOCK_BYTES, File
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.nesting import job_variable
from mapfold.runtime.settings import format_size
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks
from mapfold.runtime.threads import thread_count

BOM = b"\xef\xbb\xbf"
LONGEST_LINE = 1 << 28
#: A line ends at LF, at CRLF or at a bare CR.
LINE_END = re.compile(rb"\r\n?|\n")
_LF, _CR = 10, 13
#: A line up to this size is within the allowance for the interpreter. Reading one takes so many times its bytes.
_ORDINARY_LINE, _LINE_COPIES = 1 << 25, 12
_MOST_COMPRESSION = 1000

_line_cost = job_variable("line_cost", _LINE_COPIES)


@dataclass(frozen=True)
class Text:
    """Whole lines of a file, from `offset` in its decompressed UTF-8 text."""

    file: File
    offset: int
    data: bytes
    part: int = 0  # which of the job's files this is
    file_ends: tuple[int, ...] = ()  # where in the data a file ends
    joined: tuple["Text", ...] = ()  # the small files that it consists of, if there are several

    def place(self, line: int) -> str:
        """Names this piece's line, counted from 0. It rereads the file, so it is for errors only."""
        for own in self.joined:
            if line < (count := count_lines(own.data)) or own is self.joined[-1]:
                return own.place(line)
            line -= count
        before, seen, tail = 0, 0, b""
        for block in self.file.blocks(1 << 22) if self.offset else ():
            block = block[: self.offset - seen]
            before += count_lines(block) - (tail == b"\r" and block[:1] == b"\n")
            seen, tail = seen + len(block), block[-1:] or tail
            if seen >= self.offset:
                break
        return f"{self.file.path}, line {before + line + 1:,}"

    def decoded(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise InputError(
                f"{self.place(count_lines(self.data[: error.start]))}: byte 0x{self.data[error.start]:02x} is not "
                "UTF-8; name the file's encoding with --encoding, such as latin-1, cp1252 or utf-16"
            ) from None

    def check_encoding(self) -> None:
        if not self.data.isascii():
            try:
                self.as_array(np.array([0, len(self.data)])).validate(full=True)
            except pa.ArrowInvalid:
                self.decoded()

    def checked(self) -> "Text":
        """Known to be UTF-8, and without the byte-order marks that joining files leaves."""
        if self.data.isascii():
            return self
        self.check_encoding()
        may_have_bom = BOM[0] in self.data  # one byte is found many times faster
        return replace(self, data=self.data.replace(BOM, b"") if may_have_bom else self.data, file_ends=())

    def lines(self) -> list[bytes]:
        """With their ends."""
        return self.data.splitlines(keepends=True) if _CR in self.data else io.BytesIO(self.data).readlines()

    def as_array(self, offsets: Array) -> pa.Array:
        return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(self.data))

    def line_offsets(self) -> Array:
        """Where each line starts, and then where the last one ends."""
        data = np.frombuffer(self.data, np.uint8)
        ends = data == _LF
        if b"\r" in self.data:
            ends[:-1] |= (data[:-1] == _CR) & ~ends[1:]
        ends[-1:] = True
        return np.concatenate([[0], np.flatnonzero(ends) + 1])

    def words(self, *comments: str, keep_empty: bool = False) -> "Words":
        """The blank-separated words of each line, less the lines that start with one of `comments`."""
        text = self.checked()
        lines = pc.ascii_trim_whitespace(text.as_array(text.line_offsets()))
        filled = pc.binary_length(lines).to_numpy() > 0
        wanted = filled | keep_empty
        for comment in comments:
            wanted &= ~pc.starts_with(lines, comment).to_numpy(zero_copy_only=False)
        split = pc.ascii_split_whitespace(lines.filter(filled & wanted))
        counts = np.zeros(len(lines), np.int64)
        counts[filled & wanted] = pc.list_value_length(split).to_numpy()
        return Words(self, split.flatten(), counts[wanted], np.flatnonzero(wanted))


@dataclass(frozen=True)
class Words:
    """Rows of words, all in one array."""

    text: Text
    flat: pa.Array
    counts: Array
    lines: Array  # each row's line in the text

    def place(self, row: int) -> str:
        return self.text.place(int(self.lines[row]))

    def rows(self) -> Array:
        """The row of each word."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def positions(self) -> Array:
        """Each word's position in its row."""
        firsts: Array = np.cumsum(self.counts) - self.counts
        return np.arange(len(self.flat)) - firsts[self.rows()]

    def check_width(self, width: int, expected: str) -> None:
        if len(odd := np.flatnonzero(self.counts != width)):
            raise InputError(
                f"{self.place(odd[0])}: expected {expected}, but found {self.counts[odd[0]]:,} field(s); "
                "the file is truncated or this line needs correcting"
            )

    def columns(self, width: int, expected: str) -> list[pa.Array]:
        self.check_width(width, expected)
        return [self.flat.take(np.arange(column, len(self.flat), width)) for column in range(width)]


class Line(NamedTuple):
    number: int
    start: int
    end: int  # where the next line starts
    text: str


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


@contextmanager
def costly_lines(bytes_per_byte: int) -> Iterator[None]:
    """Around the reading of a job that may need more for a long line than reading it does, for a refusal's advice."""
    token = _line_cost.set(bytes_per_byte)
    try:
        yield
    finally:
        _line_cost.reset(token)


def check_record(file: File, length: int) -> None:
    """As the end of a record is looked for, and `length` bytes have not brought it."""
    if length > LONGEST_LINE:
        raise InputError(
            f"{file.path} holds a line or quoted cell longer than {format_size(LONGEST_LINE)}, which is the limit; "
            "check that it is a text file and that its quotes are closed"
        )
    if length > _ORDINARY_LINE:
        longest = min(LONGEST_LINE, file.size + BLOCK_BYTES) if file.seekable else LONGEST_LINE
        at_once = min(thread_count(), max(file.size // length, 1))
        each = _LINE_COPIES * (length - _ORDINARY_LINE) * at_once
        later = _line_cost.get() * min(thread_count() * longest, max(file.size, longest))
        require(f"a line of {file.path}", each=each, later=later)


def check_plain_text(text: Text) -> None:
    """UTF-16 without a byte-order mark is valid UTF-8, but full of zero bytes."""
    if (position := text.data.find(0)) >= 0:
        text.decoded()
        raise InputError(
            f"{text.place(count_lines(text.data[:position]))}: a zero byte shows that this is not plain text; "
            "if it is UTF-16 give --encoding, and otherwise check the path and the format"
        )


def measure(file: File, mark: bytes) -> tuple[int, int]:
    """The bytes of its text, and how many of them are this mark."""
    counts = [(len(block), block.count(mark)) for block in file.blocks(1 << 20)]
    return sum(size for size, _ in counts), sum(marks for _, marks in counts)


def require_whole(
    files: Sequence[File], per_byte: int, mark: bytes = b"\0", per_mark: int = 0, remedy: str = ""
) -> None:
    """Refuses files that are each read whole, unless the largest fits. Collective."""

    def need(_: int, file: File) -> tuple[int, str]:
        size, marks = measure(file, mark) if per_mark or not file.seekable else (file.size, 0)
        return per_byte * size + per_mark * marks, file.path

    room = world().allreduce(budget(), min) / (per_byte + per_mark)
    doubtful = [file for file in files if file.size * (1 if file.seekable else _MOST_COMPRESSION) > room / 2]
    if doubtful:
        largest, path = max(all_tasks("read", Splits.of(doubtful), need))
        require(f"the whole text of {path}", each=largest, remedy=remedy)


def whole_text(file: File) -> str:
    text = Text(file, 0, b"".join(file.blocks(1 << 20)).removeprefix(BOM))
    check_plain_text(text)
    return text.decoded()


def first_lines(file: File) -> Iterator[Line]:
    """A file's lines one by one, with their line ends, for settling its layout."""
    offset = 0
    for number, data in enumerate(_raw_lines(file), 1):
        start = offset + len(BOM) if offset == 0 and data.startswith(BOM) else offset
        if data.isascii() and 0 not in data:
            text = data.decode()
        else:
            check_plain_text(piece := Text(file, start, data[start - offset :]))
            text = piece.decoded().replace("\ufeff", "")
        offset += len(data)
        yield Line(number, start, offset, text)


def _raw_lines(file: File) -> Iterator[bytes]:
    pending: list[bytes] = []
    for block in file.blocks():
        pending.append(block)
        if b"\n" in block or b"\r" in block:
            *whole, rest = b"".join(pending).splitlines(keepends=True)
            yield from whole
            pending = [rest]
        else:
            check_record(file, len(pending) * len(block))
    yield from b"".join(pending).splitlines(keepends=True)
