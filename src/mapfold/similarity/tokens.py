"""Texts as the tokens that they hold: each token's row, and the token."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.runtime.arrays import Array

_BLANK, _CODE_BITS = ord(" "), 21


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
