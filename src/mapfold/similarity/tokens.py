"""Texts as the tokens that they hold: each token's row, and the token."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.hashing import text_buffers
from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.threads import thread_count

#: The most that a text's tokens take, with their vocabulary.
BYTES_PER_LETTER = 64

_PIECE_BYTES = 1 << 19
_BLANK, _CODE_BITS = ord(" "), 21
_BLANKS = re.compile(rb"\s")
_LONGEST_WORD = 1 << 20


def pieces(texts: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """A few texts at a time, or a part of a long one, with the first one's row. Tokens take many times their text."""
    offsets, data = text_buffers(texts)
    is_long = np.diff(offsets) > _PIECE_BYTES
    labels = (offsets[:-1] - offsets[0]) // _PIECE_BYTES + np.cumsum(is_long)
    for top, bottom in pairwise(run_starts(labels).tolist()):
        if not is_long[top]:
            yield top, texts[top:bottom]
            continue
        start, end = offsets[top : top + 2].tolist()
        while start < end:
            found = _BLANKS.search(data.data, min(start + _PIECE_BYTES, end), end)
            stop = found.end() if found else end
            if stop - start > _LONGEST_WORD:
                each = BYTES_PER_LETTER * thread_count()
                require("a text without blanks", each=each * (stop - start), later=each * int(np.diff(offsets).max()))
            yield top, pa.array([data[start:stop].tobytes()], pa.large_binary()).view(pa.large_string())
            start = stop


def _folded(texts: pa.Array) -> list[str]:
    return [unicodedata.normalize("NFKC", text).lower() for text in texts.to_pylist()]


def trigrams(texts: pa.Array) -> tuple[Array, pa.Array]:
    """Those of each word with a blank on either side. So each character but a blank is the middle of one."""
    spaced = [" ".join(text.split()) for text in _folded(texts)]
    codes = np.frombuffer(f" {' '.join(spaced)} ".encode("utf-32-le"), "<u4").astype(np.int64)
    rows = np.repeat(np.arange(len(spaced), dtype=np.int32), np.fromiter(map(len, spaced), int, len(spaced)) + 1)
    middles = np.flatnonzero(codes[1:-1] != _BLANK)
    return rows[middles], pa.array((codes[:-2] << 2 * _CODE_BITS | codes[1:-1] << _CODE_BITS | codes[2:])[middles])


def words(texts: pa.Array) -> tuple[Array, pa.Array]:
    """Runs of letters, marks and digits."""
    spaced = pc.replace_substring_regex(pa.array(_folded(texts), pa.large_string()), r"[^\pL\pM\pN ]+", " ")
    return flattened(pc.ascii_split_whitespace(spaced))


def flattened(lists: pa.Array) -> tuple[Array, pa.Array]:
    """Less the empty items."""
    items = lists.flatten().cast(pa.large_string())
    filled = pc.binary_length(items).fill_null(0).to_numpy() > 0
    return pc.list_parent_indices(lists).to_numpy()[filled].astype(np.int32), items.filter(filled)


TOKENISERS: dict[str, Callable[[pa.Array], tuple[Array, pa.Array]]] = {"trigrams": trigrams, "words": words}
