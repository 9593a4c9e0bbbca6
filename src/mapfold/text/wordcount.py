"""`wordcount`: map each split to the counts of its own words, fold by word, and sort by count.

The work is linear in the text. A rank sends each of its distinct words once for the fold, and the sort then moves
each distinct word once more.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.files import label
from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.result import Result
from mapfold.formats.splitting import Body, split_text
from mapfold.formats.text import BOM, Text, check_plain_text
from mapfold.mapreduce.batch import Batch, Stream
from mapfold.mapreduce.columns import BYTES, TEXT
from mapfold.mapreduce.pairs import Pairs
from mapfold.mapreduce.read import text_files, text_identity
from mapfold.mapreduce.saved_splits import journalled
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import check_whole
from mapfold.runtime.hashing import text_column
from mapfold.runtime.job import Job, note, note_method, plural
from mapfold.runtime.resume import journal, resumable
from mapfold.runtime.threads import releases_gil
from mapfold.text.tokens import count_words

_BLANK = re.compile(rb"[ \t-\r]")
_COLUMNS = ("word", "count")
_CEILING = np.iinfo(np.int64).max


def wordcount(
    files: Any, *, lower: bool = False, top: int | None = None, encoding: str | None = None, **options: Any
) -> Result:
    """Each word with its count: by count, falling, and then by word. Collective.

    Words lie between ASCII white space. `lower` counts them in lower case, and `top` keeps only the commonest.
    Other keywords are common options.
    """
    with (job := Job(**options)).running("wordcount", locals()):
        if top is not None:
            check_whole("--top", top, 1)
        found = text_files(files, encoding)
        note(f"{label(files)}: {plural(len(found), 'file')}")
        note_method("word count")
        forecast(OutputSize())
        with resumable("wordcount", lambda: {**text_identity(found), **({"revision": 2} if len(found) > 1 else {})}):
            done = journal("counts")
        words = Pairs(journalled(split_text([Body(file, ends=_BLANK, kin=0) for file in found]).then(_count), done))
        counts = (words.map_batches(_lowered) if lower else words).fold("sum")
        done.close()
        ordered = counts.map_batches(_by_count).sort().map_batches(_by_word) if top is None else counts.top(top)
        return ordered.as_result(job, _COLUMNS, pa.schema(zip(_COLUMNS, (TEXT, pa.int64()), strict=True)))


def _count(text: Text) -> Stream:
    check_plain_text(text)
    offsets, data, counts = count_words(text.data if text.data.isascii() else text.data.replace(BOM, b""))
    words = text_column(TEXT, offsets, data)
    try:
        words.validate(full=True)  # the distinct words are far less to check than the text
    except pa.ArrowInvalid:
        text.decoded()
    return Stream(batches=[Batch(words, counts)])


@releases_gil
def _lowered(words: pa.Array, counts: Array) -> tuple[pa.Array, Array]:
    """As Python's str.lower, whose rules for such letters as the final sigma Arrow lacks."""
    special = pc.invert(pc.string_is_ascii(words))
    lowered = pa.array([word.lower() for word in words.filter(special).to_pylist()], TEXT)
    return pc.replace_with_mask(pc.ascii_lower(words), special, lowered), counts


@releases_gil
def _by_count(words: pa.Array, counts: Array) -> tuple[pa.Array, Array]:
    """Keys whose bytes sort in the wanted order: eight for the count, and then the word."""
    prefixes = pa.py_buffer((_CEILING - counts).astype(">i8"))
    ranks = pa.Array.from_buffers(pa.binary(8), len(counts), [None, prefixes]).cast(BYTES)
    return pc.binary_join_element_wise(ranks, words.view(BYTES), pa.scalar(b"", BYTES)), counts


@releases_gil
def _by_word(keys: pa.Array, counts: Array) -> tuple[pa.Array, Array]:
    return pc.binary_replace_slice(keys, 0, 8, b"").view(TEXT), counts
