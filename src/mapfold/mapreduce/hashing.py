"""Kernels that hash keys, and hash tables that number distinct keys in the order of first sight.

The tables use open addressing. A lookup is a cache miss, so each loop asks for the slot of a later key in advance.
"""

from typing import Any

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.runtime.kernels import helper, kernel
from mapfold.runtime.prefetch import prefetch

_AHEAD = 16
_MULTIPLIER, _STIR = np.uint64(0xA0761D6478BD642F), np.uint64(0xE7037ED1A0B428DB)


@helper
def _mix(bits: Any) -> Any:
    bits *= _MULTIPLIER
    return (bits ^ (bits >> np.uint64(32))) * _STIR


@helper
def _home(key: Any, slots: Array) -> Any:
    return np.int64(_mix(np.uint64(key)) >> np.uint64(24)) & (len(slots) - 1)


@kernel
def hash_texts(offsets: Array, data: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        state = np.uint64(stop - start)
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for position in range(first, min(first + 8, stop)):
                word = word << np.uint64(8) | np.uint64(data[position])
            state = _mix(state ^ word)
            state ^= state >> np.uint64(29)
        hashes[row] = state


@kernel
def number_integers(keys: Array, slots: Array, seen: Array, count: int, numbers: Array) -> int:
    """A slot is (key, number + 1). `slots` and `seen` have room for every key to be new. Returns the new count."""
    for row in range(len(keys)):
        if row + _AHEAD < len(keys):
            prefetch(slots, _home(keys[row + _AHEAD], slots))
        key = keys[row]
        slot = _home(key, slots)
        while slots[slot, 0] != key and slots[slot, 1]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot, 1]:
            seen[count] = key
            count += 1
            slots[slot, 0], slots[slot, 1] = key, count
        numbers[row] = slots[slot, 1] - 1
    return count


@kernel
def number_texts(
    hashes: Array, offsets: Array, data: Array, slots: Array, ends: Array, seen: Array, count: int, numbers: Array
) -> int:
    """As `number_integers`, but a slot holds a hash; text number n is seen[ends[n]:ends[n + 1]]."""
    for row in range(len(hashes)):
        if row + _AHEAD < len(hashes):
            prefetch(slots, _home(hashes[row + _AHEAD], slots))
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        slot = _home(hashes[row], slots)
        while slots[slot, 1]:
            number = slots[slot, 1] - 1
            if slots[slot, 0] == hashes[row] and ends[number + 1] - ends[number] == length:
                position = 0
                while position < length and seen[ends[number] + position] == data[start + position]:
                    position += 1
                if position == length:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot, 1]:
            for position in range(length):
                seen[ends[count] + position] = data[start + position]
            ends[count + 1] = ends[count] + length
            count += 1
            slots[slot, 0], slots[slot, 1] = hashes[row], count
        numbers[row] = slots[slot, 1] - 1
    return count


@kernel
def rehash(old: Array, slots: Array) -> None:
    for row in range(len(old)):
        if row + _AHEAD < len(old):
            prefetch(slots, _home(old[row + _AHEAD, 0], slots))
        if old[row, 1]:
            slot = _home(old[row, 0], slots)
            while slots[slot, 1]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = old[row, 0], old[row, 1]
