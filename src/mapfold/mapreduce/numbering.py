"""Numbers distinct keys 0, 1, 2, ... in the order of first sight, so that their totals can live in plain arrays."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns import Column, column_bytes, is_objects, objects, text_column
from mapfold.mapreduce.keys import hash_keys
from mapfold.runtime.arrays import Array, grown, read_only
from mapfold.runtime.hashing import SPARE_BYTES, index_seen, number_integers, number_texts, text_buffers


class Numbering(Protocol):
    count: int

    @property
    def nbytes(self) -> int: ...

    def number(self, keys: Column) -> Array: ...

    def keys(self) -> Column: ...


def numbering_for(keys: Column, expected: int) -> Numbering:
    """For canonical keys of this kind, of which about `expected` will be distinct."""
    if isinstance(keys, pa.Array):
        return _Texts(keys.type, expected)
    return _Objects() if is_objects(keys) else _Numbers(keys.dtype, expected)


class _Slots:
    """Slots are so small that they can be mostly empty, which keeps probes short and predictable."""

    def __init__(self, expected: int) -> None:
        self.count = 0
        self._seen = np.empty(0, np.int64)
        self._make_room(max(expected, 256))

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._seen.nbytes

    def _make_room(self, keys: int) -> None:
        self._seen = grown(self._seen, keys)
        self._slots = np.zeros(4 << (len(self._seen) - 1).bit_length(), np.uint32)
        index_seen(self._seen[: self.count], self._slots)

    def _number(self, rows: int, step: Callable[[int, Array], tuple[int, int]]) -> Array:
        """step(first row, its numbers) runs the kernel until the table is full."""
        numbers, first = np.empty(rows, np.int64), 0
        while True:
            done, self.count = step(first, numbers[first:])
            if (first := first + done) == rows:
                return numbers
            self._make_room(2 * self.count)


class _Numbers(_Slots):
    def __init__(self, dtype: np.dtype[Any], expected: int) -> None:
        super().__init__(expected)
        self._dtype = dtype

    def number(self, keys: Column) -> Array:
        bits = read_only(keys).view(np.int64)
        return self._number(
            len(bits), lambda at, out: number_integers(bits[at:], self._slots, self._seen, self.count, out)
        )

    def keys(self) -> Column:
        return self._seen[: self.count].view(self._dtype)


class _Texts(_Slots):
    def __init__(self, kind: pa.DataType, expected: int) -> None:
        super().__init__(expected)
        self._kind = kind
        self._ends, self._spelled = np.zeros(1, np.int64), np.empty(0, np.uint8)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._ends.nbytes + int(self._ends[self.count])

    def number(self, keys: Column) -> Array:
        offsets, data = text_buffers(keys)
        self._spelled = grown(self._spelled, self._ends[self.count] + offsets[-1] - offsets[0] + SPARE_BYTES)
        hashes = hash_keys(keys).view(np.int64)

        def step(at: int, numbers: Array) -> tuple[int, int]:
            self._ends = grown(self._ends, len(self._seen) + 1)
            kept = self._ends, self._spelled
            return number_texts(hashes[at:], (offsets[at:], data), self._slots, self._seen, kept, self.count, numbers)

        return self._number(len(keys), step)

    def keys(self) -> Column:
        return text_column(self._kind, self._ends[: self.count + 1], self._spelled)


class _Objects:
    _ENTRY_BYTES = 100

    def __init__(self) -> None:
        self.count = self.nbytes = 0
        self._numbers: dict[Any, int] = {}

    def number(self, keys: Column) -> Array:
        known = self._numbers
        numbers = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
        self.nbytes += (len(known) - self.count) * (self._ENTRY_BYTES + column_bytes(keys) // len(keys))
        self.count = len(known)
        return numbers

    def keys(self) -> Column:
        return objects(list(self._numbers))
