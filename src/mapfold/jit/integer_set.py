"""A set of integers that says where each stands among the members, such as the nodes that a rank's edges reach."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.intrinsics import bit_count, lowest_bit
from mapfold.runtime.arrays import Array, read_only

#: Bits and their counts take a fifth of a byte for each possible member, and may take 6 for each value given.
_MOST_SPARSE = 32


class Bits:
    """A bit for each integer from `least` on."""

    def __init__(self, span: int, least: int = 0) -> None:
        self.words, self._least = np.zeros(span // 64 + 1, np.uint64), least

    def add(self, values: Array) -> None:
        """From one thread, and before any question."""
        _set_bits(read_only(values), self._least, self.words)

    @cached_property
    def before(self) -> Array:
        """The members before each word, and then all."""
        return np.concatenate([[0], np.cumsum(np.bitwise_count(self.words), dtype=np.int64)]).astype(np.int32)

    def members(self, words: slice = slice(0, None)) -> Array:
        own = self.words[words]
        members = np.empty(self.before[words.start + len(own)] - self.before[words.start], np.int64)
        _list_bits(own, members)
        return members + (self._least + 64 * words.start) if len(members) else members

    def holds(self, values: Array) -> Array:
        bits = values - self._least
        return np.asarray(self.words.take(bits >> 6) >> (bits & 63).astype(np.uint8) & np.uint64(1), bool)

    def places(self, values: Array) -> Array:
        """How many members are less than each."""
        _count_below(read_only(values), self._least, self.words, self.before, places := np.empty(len(values), np.int32))
        return places


class IntegerSet:
    """Of int32 values from 0 to below `span`. Its memory follows their `count`, repeats included, and not the span."""

    def __init__(self, parts: Iterable[Array], count: int, span: int) -> None:
        self._bits = Bits(span) if span <= _MOST_SPARSE * count else None
        if self._bits is None:
            self.members: Array = np.unique(np.concatenate([np.empty(0, np.int32), *parts])).astype(np.int32)
            return
        for part in parts:
            self._bits.add(part.astype(np.int32, copy=False))
        self.members = self._bits.members().astype(np.int32)

    def __len__(self) -> int:
        return len(self.members)

    def places(self, values: Array) -> Array:
        """How many members are less than each of these, which are at most the span."""
        values = values.astype(np.int32, copy=False)
        return self._bits.places(values) if self._bits else np.searchsorted(self.members, values).astype(np.int32)


@lean_kernel
def _set_bits(values: Array, least: int, words: Array) -> None:
    for value in values:
        bit = np.uint64(value - least)
        words[bit >> np.uint64(6)] |= np.uint64(1) << (bit & np.uint64(63))


@lean_kernel
def _list_bits(words: Array, members: Array) -> None:
    count = 0
    for place in range(len(words)):
        word = words[place]
        while word:
            members[count], count = 64 * place + np.int64(lowest_bit(word)), count + 1
            word &= word - np.uint64(1)


@lean_kernel
def _count_below(values: Array, least: int, words: Array, before: Array, places: Array) -> None:
    for row in range(len(values)):
        bit = np.uint64(values[row] - least)
        lower = words[bit >> np.uint64(6)] & (np.uint64(1) << (bit & np.uint64(63))) - np.uint64(1)
        places[row] = before[bit >> np.uint64(6)] + np.int32(bit_count(lower))
