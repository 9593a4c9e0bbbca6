"""Numbers distinct keys of any kind in the order of first sight.

A key becomes a few words of 64 bits: one for a number or a time, and two for a text. A text too long for those is
numbered first, and its number stands for it.
"""

from collections.abc import Hashable
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.hashing import (
    BYTES,
    LONG,
    SHORT_BYTES,
    SPARE_BYTES,
    TEXT,
    hash_rows,
    text_buffers,
    text_column,
    texts_to_words,
    words_to_texts,
)
from mapfold.jit.numbering import Texts, Words
from mapfold.mapreduce.columns.column import (
    Column,
    column_bytes,
    is_objects,
    is_valid,
    objects,
    storage_kind,
    take,
    to_arrow,
    with_gaps,
)
from mapfold.mapreduce.columns.keys import as_words
from mapfold.mapreduce.columns.structs import from_leaves, leaves
from mapfold.runtime.arrays import Array, plain, read_only
from mapfold.runtime.splits import spans

_MASK_BITS = 63


def numbering_for(keys: Column, expected: int = 0) -> "KeyNumbering | ObjectNumbering":
    """For canonical keys that are `like` these, of which about `expected` will be distinct."""
    return ObjectNumbering() if is_objects(keys) else KeyNumbering(keys, expected)


def like(keys: Column) -> tuple[Hashable, bool]:
    """One numbering takes the keys that agree in this: their storage kind, and whether any part is missing."""
    return storage_kind(keys), isinstance(keys, pa.Array) and any(leaf.null_count for leaf in leaves(keys))


class KeyWords:
    """Turns keys into columns of words, and back."""

    def __init__(self, example: Column) -> None:
        self._kind, self._has_gaps = like(example)
        self._leaves = [_leaf_for(column) for column in leaves(example)]
        #: If parts may be missing, further words have a bit for each.
        self._masks = spans(len(self._leaves), _MASK_BITS) if self._has_gaps else []
        self.width = sum(leaf.width for leaf in self._leaves) + len(self._masks)

    @property
    def nbytes(self) -> int:
        return sum(leaf.nbytes for leaf in self._leaves)

    def words(self, keys: Column, *, adds: bool = True) -> list[Array]:
        """Unless it `adds` long texts, those that are unknown get words that no key has."""
        columns = leaves(keys)
        words = [word for leaf, own in zip(self._leaves, columns, strict=True) for word in leaf.words(own, adds)]
        for span in self._masks:
            words.append(mask := np.zeros(len(keys), np.int64))
            for bit, column in enumerate(columns[span]):
                mask |= (~is_valid(column)).astype(np.int64) << bit if column.null_count else 0
        return words

    def hashes(self, words: list[Array]) -> Array:
        """They do not depend on the numbers that long texts have here."""
        rest = iter(words)
        own = [word for leaf in self._leaves for word in leaf.impersonal(*islice(rest, leaf.width))]
        hash_rows(tuple(map(read_only, [*own, *rest])), hashes := np.empty(len(words[0]), np.uint64))
        return hashes

    def keys(self, rows: Array) -> Column:
        words = map(plain, rows.T)
        if isinstance(self._kind, tuple):
            return next(words).view(self._kind[0])
        columns = [leaf.column(*islice(words, leaf.width)) for leaf in self._leaves]
        for span, mask in zip(self._masks, words, strict=True):
            for bit, at in enumerate(range(span.start, span.stop)):
                columns[at] = with_gaps(columns[at], (mask >> bit & 1) != 0)
        return from_leaves(self._kind, iter(columns))

    def without_unknown_gaps(self, keys: Column, numbers: Array) -> Array:
        """A missing part has the words of a 0 or an empty text, unless this has a bit for it."""
        for column in leaves(keys) if not self._has_gaps and isinstance(keys, pa.Array) else ():
            if column.null_count:
                numbers[~is_valid(column)] = -1
        return numbers


class KeyNumbering:
    def __init__(self, example: Column, expected: int = 0) -> None:
        self.coding = KeyWords(example)
        self._words = Words(self.coding.width, expected)

    @property
    def count(self) -> int:
        return self._words.count

    @property
    def nbytes(self) -> int:
        return self._words.nbytes + self.coding.nbytes

    def number(self, keys: Column, *, adds: bool = True) -> Array:
        """Unless it `adds` them, unknown keys get -1, and threads may call at once."""
        numbers = self._words.number(self.coding.words(keys, adds=adds), adds=adds)
        return numbers if adds else self.coding.without_unknown_gaps(keys, numbers)

    def keys(self) -> Column:
        return self.coding.keys(self._words.keys())


class RowNumbering(Words):
    """For keys that are already rows of words."""

    def number(self, columns: Any, *, adds: bool = True) -> Array:
        return super().number(columns.T, adds=adds)


def _leaf_for(column: Column) -> "_Fixed | _Text":
    kind = column.type if isinstance(column, pa.Array) else pa.int64()
    return _Text(kind) if kind in (TEXT, BYTES) else _Fixed(kind)


class _Fixed:
    width, nbytes = 1, 0

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind

    def words(self, column: Column, adds: bool) -> list[Array]:
        return [as_words(column)]

    def impersonal(self, *words: Array) -> tuple[Array, ...]:
        return words

    def column(self, *words: Array) -> pa.Array:
        return from_words(words[0], self._kind)


def from_words(words: Array, kind: pa.DataType) -> pa.Array:
    """The reverse of `as_words`."""
    if kind == pa.null():
        return pa.nulls(len(words))
    if kind == pa.bool_():
        return to_arrow(words != 0)
    if pa.types.is_decimal(kind):
        return pa.Array.from_buffers(kind, len(words), [None, pa.py_buffer(np.column_stack([words, words >> 63]))])
    return pa.Array.from_buffers(kind, len(words), [None, pa.py_buffer(words.astype(f"i{kind.byte_width}"))])


class _Text:
    width = 2

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind
        self._long: Texts | None = None
        self._spelled = pa.array([], kind)

    @property
    def nbytes(self) -> int:
        return 2 * self._long.nbytes if self._long else 0  # they are spelled out again in the end

    def words(self, column: pa.Array, adds: bool) -> list[Array]:
        if column.null_count:
            column = pc.fill_null(column, b"" if self._kind == BYTES else "")
        low, high = np.empty((2, len(column)), np.int64)
        if texts_to_words(*text_buffers(column), low, high):
            rows = np.flatnonzero(high == LONG)
            if adds and self._long is None:
                self._long = Texts(self._kind, 0)
            texts = column if len(rows) == len(column) else take(column, rows)
            low[rows] = self._long.number(texts, adds=adds) if self._long else -1
        return [low, high]

    def impersonal(self, *words: Array) -> tuple[Array, ...]:
        if self._long is None:
            return words
        low, rows = words[0].copy(), np.flatnonzero(words[1] == LONG)
        low[rows] = self._long.hashes[low[rows]]
        return low, words[1]

    def column(self, *words: Array) -> pa.Array:
        low, high = words
        offsets, data = np.zeros(len(low) + 1, np.int64), np.empty(SHORT_BYTES * len(low) + SPARE_BYTES, np.uint8)
        words_to_texts(low, high, offsets, data)
        short = text_column(self._kind, offsets, data[: offsets[-1]])
        if self._long is None:
            return short
        if len(self._spelled) < self._long.count:
            self._spelled = self._long.keys()
        positions, rows = np.arange(len(low)), np.flatnonzero(high == LONG)
        positions[rows] = len(low) + np.arange(len(rows))
        return take(pa.concat_arrays([short, take(self._spelled, low[rows])]), positions)


class ObjectNumbering:
    _ENTRY_BYTES = 100

    def __init__(self) -> None:
        self.count = self.nbytes = 0
        self._numbers: dict[Any, int] = {}

    def number(self, keys: Column, *, adds: bool = True) -> Array:
        known = self._numbers
        if not adds:
            return np.array([known.get(key, -1) for key in keys.tolist()], np.int64)
        numbers = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
        self.nbytes += (len(known) - self.count) * (self._ENTRY_BYTES + column_bytes(keys) // max(len(keys), 1))
        self.count = len(known)
        return numbers

    def keys(self) -> Column:
        return objects(list(self._numbers))
