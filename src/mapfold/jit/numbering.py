"""Numbers distinct keys 0, 1, 2, ... in the order of first sight, so that their totals can live in plain arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.hashing import (
    HEAD_BYTES,
    SPARE_BYTES,
    hashes_of,
    index_records,
    index_rows,
    number_rows,
    number_texts,
    text_buffers,
    text_column,
    texts_of_records,
)
from mapfold.runtime.arrays import Array, grown, read_only

_TINY, _SPARSE_UP_TO = 1 << 11, 1 << 14


class _Slots(ABC):
    """Slots are so small that they can be mostly empty, which keeps probes short and predictable."""

    def __init__(self, expected: int, shape: tuple[int, ...] = ()) -> None:
        self.count = 0
        self._seen = np.empty((0, *shape), np.int64)
        self._make_room(max(expected, 256))

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._seen.nbytes

    def _make_room(self, keys: int) -> None:
        self._seen = grown(self._seen, keys)
        self._slots = self._indexed(1 << (len(self._seen) - 1).bit_length())

    @abstractmethod
    def _indexed(self, room: int) -> Array: ...

    def _number(self, rows: int, step: Callable[[int, Array], tuple[int, int]]) -> Array:
        """step(first row, its numbers) runs the kernel until the table is full."""
        numbers, first = np.empty(rows, np.int64), 0
        while True:
            done, self.count = step(first, numbers[first:])
            if (first := first + done) == rows:
                return numbers
            self._make_room(2 * self.count)


class Words(_Slots):
    """Each key is so many int64."""

    def __init__(self, width: int, expected: int) -> None:
        super().__init__(expected, (width,))

    def number(self, columns: Sequence[Array], *, adds: bool = True) -> Array:
        """Unless it `adds` them, unknown keys get -1, and threads may call at once."""
        words = [read_only(column) for column in columns]

        def step(at: int, numbers: Array) -> tuple[int, int]:
            rest = tuple(column[at:] for column in words)
            return number_rows(rest, self._slots, self._seen.reshape(-1), self.count, numbers, adds)

        return self._number(len(words[0]), step)

    def keys(self) -> Array:
        """A row for each."""
        return self._seen[: self.count]

    def _indexed(self, room: int) -> Array:
        slots = np.zeros(room * (16 if room <= _TINY else 4), np.uint32)
        index_rows(self.keys(), slots)
        return slots


class Texts(_Slots):
    def __init__(self, kind: pa.DataType, expected: int) -> None:
        self._kind = kind
        self._starts, self._records = np.ones(1, np.int64), np.empty(0, np.uint8)  # no record is at 0, as no slot is 0
        super().__init__(expected)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._starts.nbytes + int(self._starts[self.count])

    @property
    def text_bytes(self) -> int:
        return int(self._starts[self.count]) - HEAD_BYTES * self.count

    def number(self, keys: Any, *, adds: bool = True) -> Array:
        offsets, data = text_buffers(keys)
        more = offsets[-1] - offsets[0] + HEAD_BYTES * len(keys) + SPARE_BYTES if adds else 0
        self._records = grown(self._records, self._starts[self.count] + more)
        hashes = hashes_of(keys).view(np.int64)

        def step(at: int, numbers: Array) -> tuple[int, int]:
            self._starts = grown(self._starts, len(self._seen) + 1)
            texts, kept = (offsets[at:], data), (self._starts, self._records)
            return number_texts(hashes[at:], texts, self._slots, self._seen, kept, self.count, numbers, adds)

        return self._number(len(keys), step)

    @property
    def hashes(self) -> Array:
        """By number."""
        return self._seen[: self.count]

    def keys(self) -> Any:
        ends = np.zeros(self.count + 1, np.int64)
        texts = np.empty(self.text_bytes + SPARE_BYTES, np.uint8)
        texts_of_records(self._starts, self._records, ends, texts)
        return text_column(self._kind, ends, texts)

    def _indexed(self, room: int) -> Array:
        slots = np.zeros(room * (4 if room <= _SPARSE_UP_TO else 2), np.uint64)
        index_records(self._seen[: self.count], self._starts, slots)
        return slots
