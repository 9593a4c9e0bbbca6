"""Counts the words of one piece of text. Words lie between ASCII white space.

A first pass finds where words start and end, without a branch. A second looks each word up in a hash table that holds
its first 16 bytes in the slot itself, so that nearly every word is matched by two comparisons and one cache line.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from mapfold.runtime.arrays import Array
from mapfold.runtime.kernels import helper, kernel
from mapfold.runtime.prefetch import prefetch

_BLOCK = 1 << 12
_INLINE = 16
# A slot is four words. The last two hold where the word first stood, with its length, and its count.
_LOW, _HIGH, _PLACE, _COUNT = range(4)
_FIRST_SLOTS = 1 << 14
_MIX, _STIR = np.uint64(0xA0761D6478BD642F), np.uint64(0xE7037ED1A0B428DB)


def count_words(text: bytes) -> tuple[Array, Array, Array]:
    """The distinct words, as offsets and bytes, and their counts."""
    data = np.frombuffer(b"".join([text, b" " * _INLINE]), np.uint8)  # every word ends, and can be loaded whole
    slots, state = np.zeros((_FIRST_SLOTS, 4), np.uint64), np.zeros(3, np.int64)
    edges, batch = np.zeros(_BLOCK + 2, np.int64), np.empty((_BLOCK // 2 + 1, 3), np.uint64)
    while not _count(data, slots, state, edges, batch):
        larger = np.zeros((4 * len(slots), 4), np.uint64)
        _move(data, slots, larger)
        slots = larger
    slots = slots.take(np.flatnonzero(slots[:, _COUNT]), axis=0).view(np.int64)
    offsets = np.concatenate([[0], np.cumsum(slots[:, _PLACE] & 0xFFFFFFFF)])
    words = np.empty(offsets[-1] + _INLINE, np.uint8)
    _spell(data, slots, offsets, words)
    return offsets, words[: offsets[-1]], slots[:, _COUNT].copy()


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(typing: Any, data: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return numba.uint64(data, numba.intp), generate


@helper
def _first_bytes(word: Any, count: int) -> Any:
    """In two shifts, because one of 64 bits is undefined."""
    half = np.uint64(4 * min(max(count, 0), 8))
    return word & ((np.uint64(1) << half << half) - np.uint64(1))


@helper
def _hash(data: Array, low: Any, high: Any, start: Any, length: Any) -> Any:
    mixed = (low ^ (high * _STIR)) * _MIX
    for position in range(_INLINE, length, 8):
        mixed = (
            mixed ^ (mixed >> np.uint64(32)) ^ _first_bytes(_eight_bytes(data, start + position), length - position)
        ) * _MIX
    return ((mixed ^ (mixed >> np.uint64(32))) * _STIR) >> np.uint64(32)


@helper
def _same_tail(data: Array, start: int, other: Any, length: int) -> bool:
    position = _INLINE
    while position < length and data[start + position] == data[other + position]:
        position += 1
    return position >= length


@kernel
def _count(data: Array, slots: Array, state: Array, edges: Array, batch: Array) -> bool:
    """False if the table must grow first. `state` is the position, the distinct words, and the edges carried over."""
    mask = np.uint64(len(slots) - 1)
    while state[0] < len(data):
        if 2 * (state[1] + _BLOCK) > len(slots):
            return False
        found = np.uint64(state[2])
        for position in range(np.uint64(state[0]), np.uint64(min(state[0] + _BLOCK, len(data)))):
            blank = (data[position] == 32) | (np.uint8(data[position] - 9) < 5)
            edges[found] = position
            found += np.uint64(blank) ^ (~found & np.uint64(1)) & np.uint64(1)
        words = np.int64(found) >> 1
        for word in range(words):
            start, length = edges[2 * word], edges[2 * word + 1] - edges[2 * word]
            low, high = (
                _first_bytes(_eight_bytes(data, start), length),
                _first_bytes(_eight_bytes(data, start + 8), length - 8),
            )
            home = _hash(data, low, high, start, length) & mask
            batch[word, 0], batch[word, 1], batch[word, 2] = low, high, home
            prefetch(slots, np.int64(home))
        distinct = state[1]
        for word in range(words):
            start, length = edges[2 * word], edges[2 * word + 1] - edges[2 * word]
            low, high, slot = batch[word, 0], batch[word, 1], batch[word, 2]
            while slots[slot, _COUNT]:
                place = np.int64(slots[slot, _PLACE])
                alike = (slots[slot, _LOW] == low) & (slots[slot, _HIGH] == high) & (place & 0xFFFFFFFF == length)
                if alike and _same_tail(data, start, place >> 32, length):
                    break
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot, _COUNT]:
                slots[slot, _LOW], slots[slot, _HIGH], slots[slot, _PLACE] = low, high, start << 32 | length
                distinct += 1
            slots[slot, _COUNT] += np.uint64(1)
        edges[0] = edges[2 * words]  # the start of a word that the block cut
        state[0], state[1], state[2] = state[0] + _BLOCK, distinct, np.int64(found) & 1
    return True


@kernel
def _move(data: Array, old: Array, slots: Array) -> None:
    mask = np.uint64(len(slots) - 1)
    for row in range(len(old)):
        if old[row, _COUNT]:
            place = np.int64(old[row, _PLACE])
            slot = _hash(data, old[row, _LOW], old[row, _HIGH], place >> 32, place & 0xFFFFFFFF) & mask
            while slots[slot, _COUNT]:
                slot = (slot + np.uint64(1)) & mask
            for field in range(4):
                slots[slot, field] = old[row, field]


@kernel
def _spell(data: Array, slots: Array, offsets: Array, words: Array) -> None:
    """Writes 16 bytes of each word whatever its length; the next word overwrites the excess."""
    for word in range(len(slots)):
        at, start = np.uint64(offsets[word]), slots[word, _PLACE] >> 32
        for position in range(8):
            words[at + np.uint64(position)] = slots[word, _LOW] >> 8 * position
            words[at + np.uint64(position + 8)] = slots[word, _HIGH] >> 8 * position
        for position in range(_INLINE, offsets[word + 1] - offsets[word]):
            words[offsets[word] + position] = data[start + position]
