"""Numbers distinct keys of any kind in the order of first sight.

A key becomes a few words of 64 bits: one for a number or a time, and two for a text. A text too long for those is
numbered first, and its number stands for it.
"""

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
    text_buffers,
    text_column,
    texts_to_words,
    words_to_texts,
)
from mapfold.jit.numbering import Texts, Words
from mapfold.mapreduce.columns import Column, column_bytes, is_objects, is_valid, objects, take, to_arrow
from mapfold.mapreduce.keys import as_words
from mapfold.mapreduce.structs import from_leaves, leaves
from mapfold.runtime.arrays import Array, plain


def numbering_for(keys: Column, expected: int = 0) -> "KeyNumbering | ObjectNumbering":
    """For canonical keys of this storage kind, of which about `expected` will be distinct."""
    return ObjectNumbering() if is_objects(keys) else KeyNumbering(keys, expected)


class KeyNumbering:
    def __init__(self, like: Column, expected: int = 0) -> None:
        self._kind = like.dtype if isinstance(like, np.ndarray) else like.type
        self._leaves = [_leaf_for(column) for column in leaves(like)]
        #: The leaves in which a key has been missing. Each adds a word that says so.
        self._nullable: list[int] = []
        self._words = Words(sum(leaf.width for leaf in self._leaves), expected)

    @property
    def count(self) -> int:
        return self._words.count

    @property
    def nbytes(self) -> int:
        return self._words.nbytes + sum(leaf.nbytes for leaf in self._leaves)

    def number(self, keys: Column, *, adds: bool = True) -> Array:
        """Unless it `adds` them, unknown keys get -1, and threads may call at once."""
        columns = leaves(keys)
        fresh = [at for at, own in enumerate(columns) if getattr(own, "null_count", 0) and at not in self._nullable]
        for at in fresh if adds else ():
            self._nullable.append(at)
            self._words.widen()
        words = [word for leaf, own in zip(self._leaves, columns, strict=True) for word in leaf.words(own, adds)]
        words += [(~is_valid(columns[at])).astype(np.int64) for at in self._nullable]
        numbers = self._words.number(words, adds=adds)
        for at in () if adds else fresh:
            numbers[~is_valid(columns[at])] = -1
        return numbers

    def keys(self) -> Column:
        words = iter(self._words.keys().T)
        if isinstance(self._kind, np.dtype):
            return next(words).view(self._kind)
        columns = [leaf.column(*(plain(next(words)) for _ in range(leaf.width))) for leaf in self._leaves]
        for at, missing in zip(self._nullable, words, strict=True):
            columns[at] = columns[at].take(pa.array(np.arange(self.count), mask=missing != 0))
        return from_leaves(self._kind, iter(columns))


def _leaf_for(column: Column) -> "_Fixed | _Text":
    kind = column.type if isinstance(column, pa.Array) else pa.int64()
    return _Text(kind) if kind in (TEXT, BYTES) else _Fixed(kind)


class _Fixed:
    width, nbytes = 1, 0

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind

    def words(self, column: Column, adds: bool) -> list[Array]:
        return [as_words(column)]

    def column(self, *words: Array) -> pa.Array:
        return from_words(words[0], self._kind)


def from_words(words: Array, kind: pa.DataType) -> pa.Array:
    """The reverse of `as_words`."""
    if kind == pa.null():
        return pa.nulls(len(words))
    if kind == pa.bool_():
        return to_arrow(words != 0)
    return pa.Array.from_buffers(kind, len(words), [None, pa.py_buffer(words.astype(f"i{kind.byte_width}"))])


class _Text:
    width = 2

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind
        self._long: Texts | None = None

    @property
    def nbytes(self) -> int:
        return self._long.nbytes if self._long else 0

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

    def column(self, *words: Array) -> pa.Array:
        low, high = words
        offsets, data = np.zeros(len(low) + 1, np.int64), np.empty(SHORT_BYTES * len(low) + SPARE_BYTES, np.uint8)
        words_to_texts(low, high, offsets, data)
        short = text_column(self._kind, offsets, data[: offsets[-1]])
        if self._long is None:
            return short
        positions = np.where(high == LONG, len(low) + low, np.arange(len(low)))
        return take(pa.concat_arrays([short, self._long.keys()]), positions)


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
