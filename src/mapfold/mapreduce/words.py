"""Counts the words of one piece of text. Words lie between ASCII white space.

A first pass finds where words start and end, 64 bytes at a time. A second hashes the words of a block
and fetches what they will need. A third looks each word up in a hash table of small
slots, which point to entries in the order of first sight: so the slots and the common words stay in the cache. An
entry holds its word's first 16 bytes, and nearly every word is matched by comparing those.
"""

import threading
from typing import Any

import numpy as np

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.jit.gather import pooled
from mapfold.jit.intrinsics import bit_count, blank_bits, load_bytes, lowest_bit, prefetch, store_bytes
from mapfold.runtime.arrays import Array, grown

_BLOCK = 1 << 11
_INLINE = 16
_LOW, _HIGH, _LENGTH, _COUNT = range(4)
_HASH = _COUNT  # in its place, for a word that has yet to be looked up
_FIRST_SLOTS, _BYTES_PER_SLOT = 1 << 14, 16
_MIX, _STIR = np.uint64(0xA0761D6478BD642F), np.uint64(0xE7037ED1A0B428DB)
_ONE, _HALF, _TOP = np.uint64(1), np.uint64(32), np.uint64(1 << 63)

_latest = threading.local()


def count_words(text: bytes) -> tuple[Array, Array, Array]:
    """The distinct words, as offsets and bytes, and their counts."""
    blanks = b" " * (64 - len(text) % 64 + _INLINE)  # every word ends, and can be loaded whole
    data = np.frombuffer(b"".join([text, blanks]), np.uint8)
    least = 1 << (len(data) // _BYTES_PER_SLOT).bit_length() - 1
    slots = np.zeros(max(_FIRST_SLOTS, least, min(getattr(_latest, "slots", 0), 8 * least)), np.uint32)
    entries, starts = pooled(2 * len(slots), np.uint64).reshape(-1, 4), pooled(len(slots) // 2)
    state, edges = np.zeros(3, np.int64), np.zeros(_BLOCK + 10, np.int64)
    staged = np.empty((_BLOCK // 2 + 1, 4), np.uint64)
    while not _count(data, slots, entries, starts, state, edges, staged):
        entries, starts, slots = (
            grown(entries, len(slots)),
            grown(starts, len(slots)),
            np.zeros(2 * len(slots), np.uint32),
        )
        _index(data, slots, entries[: state[1]], starts)
    entries = entries[: state[1]]
    _latest.slots = 1 << (2 * (len(entries) + _BLOCK)).bit_length()  # the next text is likely to need as many
    offsets, counts = np.zeros(len(entries) + 1, np.int64), np.empty(len(entries), np.int64)
    words = np.empty(int(entries[:, _LENGTH].sum()) + _INLINE, np.uint8)
    _spell(data, entries, starts, offsets, words, counts)
    return offsets, words[: offsets[-1]], counts


@helper
def _hash(data: Array, low: Any, high: Any, start: Any, length: Any) -> Any:
    mixed = (low ^ (high * _STIR)) * _MIX
    position = _INLINE
    while position < length:
        mixed = (mixed ^ (mixed >> _HALF) ^ load_bytes(data, start + position, length - position)) * _MIX
        position += 8
    return ((mixed ^ (mixed >> _HALF)) * _STIR) >> _HALF


@helper
def _same_tail(data: Array, start: int, other: int, length: Any) -> bool:
    position = _INLINE
    while position < length and data[start + position] == data[other + position]:
        position += 1
    return position >= length


@lean_kernel
def _count(data: Array, slots: Array, entries: Array, starts: Array, state: Array, edges: Array, staged: Array) -> bool:
    """False if the table must grow first. `state` is the position, the distinct words, and whether a word is open.

    A slot's low bits are its entry's number plus one, and the rest are those of the word's hash.
    """
    mask = np.uint64(len(slots) - 1)
    while state[0] < len(data):
        distinct, found = np.uint64(state[1]), np.uint64(state[2])
        if state[1] + _BLOCK > len(entries):
            return False
        inside = np.uint64(state[2])
        for position in range(state[0], min(state[0] + _BLOCK, len(data) - _INLINE), 64):
            letters = ~blank_bits(data, position)
            changes, inside = letters ^ (letters << _ONE | inside), letters >> np.uint64(63)
            at, found = found, found + np.uint64(bit_count(changes))
            while at < found:  # in eights, whose excess the next overwrite, so that few branches go either way
                for _ in range(8):
                    edges[at] = position + lowest_bit(changes | _TOP)
                    changes, at = changes & (changes - _ONE), at + _ONE
        for word in range(found >> _ONE):
            start = edges[word + word]
            length = edges[word + word + _ONE] - start
            low, high = load_bytes(data, start, length), load_bytes(data, start + 8, length - 8)
            hashed = _hash(data, low, high, start, length)
            staged[word, _LOW], staged[word, _HIGH] = low, high
            staged[word, _LENGTH], staged[word, _HASH] = length, hashed
            prefetch(slots, hashed & mask)
        for word in range(found >> _ONE):
            prefetch(entries, 4 * np.int64(slots[staged[word, _HASH] & mask] & mask) - 4)
        for word in range(found >> _ONE):
            low, high, hashed = staged[word, _LOW], staged[word, _HIGH], staged[word, _HASH]
            start, length, slot = edges[word + word], np.int64(staged[word, _LENGTH]), hashed & mask
            while slots[slot]:
                entry = (slots[slot] & mask) - _ONE
                if slots[slot] ^ hashed <= mask:
                    differences = (entries[entry, _LOW] ^ low) | (entries[entry, _HIGH] ^ high)
                    if not differences | (entries[entry, _LENGTH] ^ np.uint64(length)) and (
                        length <= _INLINE or _same_tail(data, start, starts[entry], length)
                    ):
                        entries[entry, _COUNT] += _ONE
                        break
                slot = (slot + _ONE) & mask
            else:
                entries[distinct, _LOW], entries[distinct, _HIGH], starts[distinct] = low, high, start
                entries[distinct, _LENGTH], entries[distinct, _COUNT] = length, 1
                distinct += _ONE
                slots[slot] = hashed & ~mask | distinct
        edges[0] = edges[found & ~_ONE]  # the start of a word that the block cut
        state[0], state[1], state[2] = state[0] + _BLOCK, distinct, inside
    return True


@lean_kernel
def _index(data: Array, slots: Array, entries: Array, starts: Array) -> None:
    mask = np.uint64(len(slots) - 1)
    for entry in range(len(entries)):
        hashed = _hash(
            data, entries[entry, _LOW], entries[entry, _HIGH], starts[entry], np.int64(entries[entry, _LENGTH])
        )
        slot = hashed & mask
        while slots[slot]:
            slot = (slot + _ONE) & mask
        slots[slot] = hashed & ~mask | np.uint64(entry + 1)


@lean_kernel
def _spell(data: Array, entries: Array, starts: Array, offsets: Array, words: Array, counts: Array) -> None:
    """Writes 16 bytes of each word whatever its length; the next word overwrites the excess."""
    for word in range(len(entries)):
        at, length = offsets[word], np.int64(entries[word, _LENGTH])
        store_bytes(words, at, entries[word, _LOW])
        store_bytes(words, at + 8, entries[word, _HIGH])
        for position in range(_INLINE, length):
            words[at + position] = data[starts[word] + position]
        offsets[word + 1], counts[word] = at + length, entries[word, _COUNT]
