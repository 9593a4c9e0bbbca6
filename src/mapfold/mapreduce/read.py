"""Pairs from files. A source is a file, a folder, a glob or a list of those, and every call here is collective.

Offsets count bytes of the decompressed text as UTF-8.
"""

import os
import re
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import TextReading
from mapfold.io.files import File, find_files, label, stamps
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import BOM, LINE_END, Text, check_plain_text, require_whole, whole_text
from mapfold.jit.hashing import TEXT, text_column
from mapfold.mapreduce.columns.batch import Batch, Stream, Values
from mapfold.mapreduce.columns.column import to_objects
from mapfold.mapreduce.pairs import Pairs
from mapfold.mapreduce.saved_steps import journalled
from mapfold.mapreduce.words import count_words
from mapfold.results.forecast import OutputSize, forecast
from mapfold.runtime.checkpoint.digests import LazyDigest
from mapfold.runtime.checkpoint.resume import fingerprint, identify, journal, next_series
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import collective, note, plural
from mapfold.runtime.splits import Splits, spans

_LINES_AT_ONCE = 1 << 12
_BLANK = re.compile(rb"[ \t-\r]")


def read_lines(source: Any, *, encoding: str | None = None) -> Pairs:
    """Pairs of ((path, byte offset), line), without the line end. Collective.

    Args:
        source: A file, a folder, a glob, or a list of those.
        encoding: Such as latin-1 or utf-16. By default, UTF-8.
    """
    with collective("read_lines"):
        files = text_files(source, encoding)
        return Pairs(split_text([Body(file) for file in files]).then(_lines), (LazyDigest(files, "lines"),))


def read_chunks(source: Any, *, ending: str | None = None, encoding: str | None = None) -> Pairs:
    """Pairs of ((path, byte offset), text), where a text is many whole lines or records. Collective.

    Args:
        source: A file, a folder, a glob, or a list of those.
        ending: What ends a record, if not a line break.
        encoding: Such as latin-1 or utf-16. By default, UTF-8.
    """
    with collective("read_chunks"):
        ends, reach = (LINE_END, 1) if ending is None else (_pattern(ending), len(ending.encode()))
        files = text_files(source, encoding)
        texts = split_text([Body(file, ends=ends, reach=reach) for file in files])
        chunks = texts.then(lambda t: Stream(records=[((t.file.path, t.offset), t.decoded())] if t.data else []))
        return Pairs(chunks, (LazyDigest(files, "chunks", ending),))


def read_words(source: Any, *, encoding: str | None = None) -> Pairs:
    """Pairs of (word, how often it occurs in one split), so that `.fold("sum")` counts the words. Collective.

    Words lie between ASCII white space. Within a job that has a checkpoint, finished splits are saved.

    Args:
        source: A file, a folder, a glob, or a list of those.
        encoding: Such as latin-1 or utf-16. By default, UTF-8.
    """
    with collective("read_words"):
        files = text_files(source, encoding)
        note(f"{label(source)}: {plural(len(files), 'file')}")
        forecast(OutputSize())
        identify(lambda: text_identity(files) | ({"revision": 2} if len(files) > 1 else {}))
        counts = split_text([Body(file, ends=_BLANK, kin=0) for file in files]).then(_words)
        return Pairs(journalled(counts, journal(next_series("counts"))), (LazyDigest(files, "words"),))


def read_files(source: Any, *, encoding: str | None = None) -> Pairs:
    """Pairs of (path, the file's whole text), a task for each file. Collective.

    Args:
        source: A file, a folder, a glob, or a list of those.
        encoding: Such as latin-1 or utf-16. By default, UTF-8.
    """
    with collective("read_files"):
        files = text_files(source, encoding)
        require_whole(files, 6, remedy="read_lines or read_chunks")
        texts = Splits.of(files).then(lambda file: Stream(records=[(file.path, whole_text(file))]))
        return Pairs(texts, (LazyDigest(files, "texts"),))


def list_files(source: Any) -> Pairs:
    """Pairs of (path, size in bytes), a task for each file, for a mapper that opens the files itself. Collective.

    Args:
        source: A file, a folder, a glob, or a list of those.
    """
    with collective("list_files"):
        files = find_files(source)
        sizes = Splits.of(files).then(lambda file: Stream(records=[(file.path, file.size)]))
        return Pairs(sizes, (LazyDigest(files, "sizes"),))


def text_files(source: Any, encoding: str | None) -> list[File]:
    return find_files(source, TextReading(encoding=encoding).encoding)


def text_identity(files: list[File]) -> dict[str, Any]:
    """For a checkpoint."""
    order = fingerprint([os.path.realpath(file.path) for file in files])
    return {**stamps(files), "the order of the files": order, "--encoding": files[0].encoding or "utf-8"}


def _pattern(ending: str) -> re.Pattern[bytes]:
    """Where an ending lies must not depend on where the search starts. For two line breaks, the whole run ends it."""
    if len(ending) > 1 and len(set(ending)) == 1:
        return re.compile(b"(?:%s){%d,}" % (re.escape(ending[0].encode()), len(ending)))
    if not ending or any(ending.endswith(ending[:length]) for length in range(1, len(ending))):
        raise InputError(f"the ending {ending!r} is empty or can overlap itself; shorten it so that it cannot")
    return re.compile(re.escape(ending.encode()))


def _lines(text: Text) -> Stream:
    text.check_encoding()
    offsets = text.line_offsets()
    lines = pc.ascii_rtrim(text.as_array(offsets), "\r\n")
    if not text.data.isascii():
        lines = pc.utf8_ltrim(lines, "\ufeff")  # as where files were joined
    lots = (
        zip(zip(repeat(text.file.path), (offsets[span] + text.offset).tolist()), to_objects(lines[span]), strict=True)
        for span in spans(len(lines), _LINES_AT_ONCE)
    )
    return Stream(records=chain.from_iterable(lots), values=Values.OWN)


def _words(text: Text) -> Stream:
    check_plain_text(text)
    offsets, data, counts = count_words(text.data)
    suspects = np.flatnonzero(data[:-2] == BOM[0])
    if ((data[suspects + 1] == BOM[1]) & (data[suspects + 2] == BOM[2])).any():  # as where files were joined
        offsets, data, counts = count_words(text.data.replace(BOM, b""))
    words = text_column(TEXT, offsets, data)
    try:
        words.validate(full=True)  # the distinct words are far less to check than the text
    except pa.ArrowInvalid:
        text.decoded()
    return Stream(batches=[Batch(words, counts)])
