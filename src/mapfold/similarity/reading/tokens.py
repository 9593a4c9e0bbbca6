"""Texts as the tokens that they hold: each token's row, and the token."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.hashing import text_buffers
from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.threads import thread_count
from mapfold.similarity.options import SHINGLES, TRIGRAMS
from mapfold.similarity.reading.folding import fold, spaced_words
from mapfold.similarity.reading.shingles import shingles

#: The most that a text's tokens take, with their vocabulary.
BYTES_PER_LETTER = 64
BYTES_PER_SHINGLED_LETTER = 24

_PIECE_BYTES = 1 << 19
_BLANK, _CODE_BITS = ord(" "), 21
_BLANKS = re.compile(rb"\s")
_LONGEST_WORD = 1 << 20


def _pieces(texts: pa.Array, *, may_cut: bool) -> Iterator[tuple[int, pa.Array]]:
    """A few texts at a time, or a part of a long one, with the first one's row. Tokens take many times their text."""
    offsets, data = text_buffers(texts)
    is_long = np.diff(offsets) > _PIECE_BYTES
    labels = (offsets[:-1] - offsets[0]) // _PIECE_BYTES + np.cumsum(is_long)
    for top, bottom in pairwise(run_starts(labels).tolist()):
        if is_long[top] and not may_cut:
            require_whole_text(int(np.diff(offsets).max()))
        if not is_long[top] or not may_cut:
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


@dataclass(frozen=True)
class Tokeniser:
    kind: str
    shingle: int = 1
    fold_accents: bool = False

    def pieces(self, texts: pa.Array) -> Iterator[tuple[int, Array, pa.Array]]:
        """For some texts at a time: the first one's row, and each token's row from there, and the tokens."""
        for top, piece in _pieces(texts, may_cut=self.kind != SHINGLES) if len(texts) else [(0, texts)]:
            if self.kind == SHINGLES:
                ends, hashes = shingles(piece, self.shingle, self.fold_accents)
                yield top, np.repeat(np.arange(len(piece)), np.diff(ends)), pa.array(hashes.view(np.int64))
            else:
                yield top, *(_trigrams if self.kind == TRIGRAMS else _words)(piece, self.fold_accents)


def require_whole_text(size: int) -> None:
    """For the shingles of one of so many bytes."""
    if size > _PIECE_BYTES:
        require("the longest text", each=BYTES_PER_SHINGLED_LETTER * thread_count() * size)


def _trigrams(texts: pa.Array, fold_accents: bool) -> tuple[Array, pa.Array]:
    """Those of each word with a blank on either side. So each character but a blank is the middle of one."""
    spaced = [" ".join(fold(text, fold_accents).split()) for text in texts.to_pylist()]
    codes = np.frombuffer(f" {' '.join(spaced)} ".encode("utf-32-le"), "<u4").astype(np.int64)
    rows = np.repeat(np.arange(len(spaced), dtype=np.int32), np.fromiter(map(len, spaced), int, len(spaced)) + 1)
    middles = np.flatnonzero(codes[1:-1] != _BLANK)
    return rows[middles], pa.array((codes[:-2] << 2 * _CODE_BITS | codes[1:-1] << _CODE_BITS | codes[2:])[middles])


def _words(texts: pa.Array, fold_accents: bool) -> tuple[Array, pa.Array]:
    return flattened(pc.ascii_split_whitespace(spaced_words(texts, fold_accents)))


def flattened(lists: pa.Array) -> tuple[Array, pa.Array]:
    """Less the empty items."""
    items = lists.flatten().cast(pa.large_string())
    filled = pc.binary_length(items).fill_null(0).to_numpy() > 0
    return pc.list_parent_indices(lists).to_numpy()[filled].astype(np.int32), items.filter(filled)
