"""Numbers distinct keys 0, 1, 2, ... in the order of first sight, so that their totals can live in plain arrays."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from mapfold.mapreduce.columns import Column, column_bytes, is_objects, objects, text_buffers
from mapfold.mapreduce.hashing import hash_texts, number_integers, number_texts, rehash
from mapfold.runtime.arrays import Array, grown, read_only


class Numbering(Protocol):
    count: int

    @property
    def nbytes(self) -> int: ...

    def number(self, keys: Column) -> Array: ...

    def keys(self) -> Column: ...


def numbering_for(keys: Column) -> Numbering:
    """For canonical keys of this kind."""
    if isinstance(keys, pa.Array):
        return _Texts(keys.type)
    return _Objects() if is_objects(keys) else _Numbers(keys.dtype)


class _Slots:
    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros((16, 2), np.int64)

    def _make_room(self, more: int) -> None:
        """Under half full keeps probes short."""
        if 2 * self.count + more >= len(self._slots):
            slots = np.zeros((2 << (2 * self.count + more).bit_length(), 2), np.int64)
            rehash(self._slots, slots)
            self._slots = slots


class _Numbers(_Slots):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self._dtype = dtype
        self._seen = np.empty(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._seen.nbytes

    def number(self, keys: Column) -> Array:
        self._make_room(len(keys))
        self._seen = grown(self._seen, self.count + len(keys))
        numbers = np.empty(len(keys), np.int64)
        self.count = number_integers(read_only(keys).view(np.int64), self._slots, self._seen, self.count, numbers)
        return numbers

    def keys(self) -> Column:
        return self._seen[: self.count].view(self._dtype)


class _Texts(_Slots):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__()
        self._kind = kind
        self._ends, self._seen = np.zeros(1, np.int64), np.empty(0, np.uint8)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._ends.nbytes + self._seen.nbytes

    def number(self, keys: Column) -> Array:
        offsets, data = text_buffers(keys)
        self._make_room(len(keys))
        self._ends = grown(self._ends, self.count + len(keys) + 1)
        self._seen = grown(self._seen, self._ends[self.count] + offsets[-1] - offsets[0])
        hashes, numbers = np.empty(len(keys), np.uint64), np.empty(len(keys), np.int64)
        hash_texts(offsets, data, hashes)
        self.count = number_texts(
            hashes.view(np.int64), offsets, data, self._slots, self._ends, self._seen, self.count, numbers
        )
        return numbers

    def keys(self) -> Column:
        return pa.Array.from_buffers(self._kind, self.count, [None, pa.py_buffer(self._ends), pa.py_buffer(self._seen)])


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
