"""`wordcount`: map each split to the counts of its own words, fold by word, and sort by count.

The work is linear in the text. A rank sends each of its distinct words once for the fold, and the sort then moves
each distinct word once more.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold import Result, read_words, releases_gil
from mapfold.text.options import WordCountOptions
from mapfold.toolkit import job

_TEXT, _BYTES = pa.large_string(), pa.large_binary()
_CEILING = np.iinfo(np.int64).max


@job(WordCountOptions, method="word count")
def wordcount(options: WordCountOptions) -> Result:
    """Each `word` with its `count`: by count, falling, and then by word. Collective.

    Words lie between ASCII white space.
    """
    words = read_words(options.files, encoding=options.encoding)
    counts = (words.map_batches(_lowered) if options.lower else words).fold("sum")
    ordered = counts.top(options.top) if options.top else counts.map_batches(_by_count).sort().map_batches(_by_word)
    return ordered.to_result(columns=pa.schema({"word": _TEXT, "count": pa.int64()}), sort=False)


@releases_gil
def _lowered(words: pa.Array, counts: Any) -> tuple[pa.Array, Any]:
    """As Python's str.lower, whose rules for such letters as the final sigma Arrow lacks."""
    special = pc.invert(pc.string_is_ascii(words))
    lowered = pa.array([word.lower() for word in words.filter(special).to_pylist()], _TEXT)
    return pc.replace_with_mask(pc.ascii_lower(words), special, lowered), counts


@releases_gil
def _by_count(words: pa.Array, counts: Any) -> tuple[pa.Array, Any]:
    """Keys whose bytes sort in the wanted order: eight for the count, and then the word."""
    prefixes = pa.py_buffer((_CEILING - counts).astype(">i8"))
    ranks = pa.Array.from_buffers(pa.binary(8), len(counts), [None, prefixes]).cast(_BYTES)
    return pc.binary_join_element_wise(ranks, words.view(_BYTES), pa.scalar(b"", _BYTES)), counts


@releases_gil
def _by_word(keys: pa.Array, counts: Any) -> tuple[pa.Array, Any]:
    return pc.binary_replace_slice(keys, 0, 8, b"").view(_TEXT), counts
