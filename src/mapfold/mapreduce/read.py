"""Pairs from files."""

from itertools import chain, repeat
from typing import Any

import pyarrow.compute as pc

from mapfold.formats.files import find_files
from mapfold.formats.read_options import read_options
from mapfold.formats.splitting import Body, split_text
from mapfold.formats.text import Text
from mapfold.mapreduce.batch import Stream
from mapfold.mapreduce.columns import to_objects
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.job import collective
from mapfold.runtime.splits import spans

_LINES_AT_ONCE = 1 << 12


def read_lines(source: Any, *, encoding: str | None = None) -> Pairs:
    """Pairs of ((path, byte offset), line), without line ends, from a file, folder, glob or list of those. Collective.

    The offset counts bytes of the decompressed text as UTF-8.
    """
    with collective("read_lines"):
        files = find_files(source, read_options({"encoding": encoding}).encoding)
        return Pairs(split_text([Body(file) for file in files]).then(_lines))


def _lines(text: Text) -> Stream:
    text.check_encoding()
    offsets = text.line_offsets()
    lines = pc.ascii_rtrim(text.as_array(offsets), "\r\n")
    lots = (
        zip(zip(repeat(text.file.path), (offsets[span] + text.offset).tolist()), to_objects(lines[span]), strict=True)
        for span in spans(len(lines), _LINES_AT_ONCE)
    )
    return Stream(records=chain.from_iterable(lots))
