"""A text's shingles, which are its runs of so many words, as hashes of 56 bits.

Each word is hashed once, and a shingle's hash is a polynomial of its words' that rolls along the text.
"""

import numpy as np
import pyarrow as pa

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.jit.hashing import mixed, text_buffers
from mapfold.jit.intrinsics import blank_bits, load_bytes, lowest_bit
from mapfold.runtime.arrays import Array, read_only
from mapfold.similarity.reading.folding import PADDING, spaced_words

SHINGLE_BITS = 56
_BASE = np.uint64(0xD1342543DE82EF95)


def shingles(texts: pa.Array, length: int, fold_accents: bool, salts: Array | None = None) -> tuple[Array, Array]:
    """Where each text's start, and the hashes, with repeats. Texts of different salts have none in common."""
    offsets, data = text_buffers(spaced_words(texts, fold_accents))
    if len(data) < offsets[-1] + PADDING:
        data = read_only(np.pad(data, (0, PADDING)))
    ends, hashes = np.zeros(len(offsets), np.int64), np.empty((len(data) + len(offsets)) // 2, np.uint64)
    edges = np.empty(int(np.diff(offsets).max(initial=0)) + 2, np.uint32)
    salts = np.zeros(len(texts), np.uint64) if salts is None else salts
    _shingle(offsets, data, length, np.uint64(pow(int(_BASE), length, 2**64)), salts, edges, ends, hashes)
    hashes.resize(ends[-1], refcheck=False)
    return ends, hashes


@helper
def _find_edges(data: Array, start: int, stop: int, edges: Array) -> int:
    """Where each word starts and ends, counted from `start`. Returns the number of words."""
    count, before = np.uint64(0), np.uint64(0)
    for place in range(start, stop + 1, 64):
        inside = ~blank_bits(data, place)
        if stop - place < 64:
            inside &= (np.uint64(1) << np.uint64(stop - place)) - np.uint64(1)
        changes, before = inside ^ (inside << np.uint64(1) | before), inside >> np.uint64(63)
        while changes:
            edges[count] = place - start + lowest_bit(changes)
            count, changes = count + np.uint64(1), changes & changes - np.uint64(1)
    return int(np.int64(count)) // 2


@lean_kernel
def _shingle(
    offsets: Array, data: Array, length: int, power: np.uint64, salts: Array, edges: Array, ends: Array, hashes: Array
) -> None:
    for row in range(len(salts)):
        words = hashes[ends[row] : ends[row] + _find_edges(data, offsets[row], offsets[row + 1], edges)]
        for word in range(len(words)):
            start, stop = offsets[row] + edges[2 * word], offsets[row] + edges[2 * word + 1]
            state = mixed(load_bytes(data, start, stop - start), 0)
            for place in range(start + 8, stop, 8):
                state = mixed(state, load_bytes(data, place, stop - place))
            words[word] = state
        rolled, count = np.uint64(0), max(len(words) - length + 1, min(len(words), 1))
        for word in words[:length]:
            rolled = rolled * _BASE + word
        for place in range(count):
            leaving, words[place] = words[place], rolled + salts[row] >> np.uint64(64 - SHINGLE_BITS)
            rolled = rolled * _BASE + (words[np.uint64(min(place + length, len(words) - 1))] - leaving * power)
        ends[row + 1] = ends[row] + count
