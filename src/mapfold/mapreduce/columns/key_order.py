"""How canonical keys sort. The columns of a tuple become integer ranks, which are joined into one integer."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.hashing import BYTES, TEXT, text_buffers
from mapfold.jit.integer_order import integer_order
from mapfold.jit.text_order import text_order
from mapfold.mapreduce.columns.column import Column, is_objects, is_valid, take, to_objects
from mapfold.mapreduce.columns.keys import as_words
from mapfold.mapreduce.columns.numbering import KeyNumbering
from mapfold.mapreduce.columns.structs import is_struct, leaves
from mapfold.runtime.arrays import Array, run_starts

#: Integers from 0 that sort as the keys do, and a bound on them.
Ranks = tuple[Array, int]

_FAMILIES = (int | float, str, bytes, date, datetime, time, timedelta, tuple)
_LARGEST = 2**63 - 1
_SAMPLED_ROWS = 1 << 12


def sort_key(key: Any) -> tuple[Any, ...]:
    """None, and then in the order of _FAMILIES. Times with a zone follow those without."""
    if key is None:
        return (0,)
    if isinstance(key, tuple):
        return (len(_FAMILIES), tuple(map(sort_key, key)))
    if isinstance(key, datetime):
        return (1 + _FAMILIES.index(datetime), key.tzinfo is not None, key)
    return (next((place for place, kind in enumerate(_FAMILIES, 1) if isinstance(key, kind)), 1), key)


def sort_key_at(keys: Column) -> Callable[[int], tuple[Any, ...]]:
    if isinstance(keys, np.ndarray):
        return lambda position: sort_key(keys.item(position))
    if is_struct(keys):
        fields = list(map(sort_key_at, keys.flatten()))
        return lambda position: (len(_FAMILIES), tuple(field(position) for field in fields))
    is_zoned = getattr(keys.type, "tz", None)
    return lambda position: sort_key(key_at(keys, position) if is_zoned else keys[position].as_py())


def key_order(keys: Column) -> Array:
    """The stable order of canonical keys."""
    if is_objects(keys):
        return _object_order(keys.tolist())
    if isinstance(keys, np.ndarray):
        return integer_order(ordered_words(keys))
    if keys.type in (TEXT, BYTES) and not keys.null_count and not _repeat_often(keys):
        return text_order(*text_buffers(keys))
    if not len(keys):
        return np.arange(0)
    ranks, bound = _ranks((columns := leaves(keys))[0])
    for column in columns[1:]:
        finer, finer_bound = _ranks(column)
        if bound * finer_bound > _LARGEST:
            (ranks, bound), (finer, finer_bound) = _dense(ranks), _dense(finer)
        ranks, bound = ranks * finer_bound + finer, bound * finer_bound
    return integer_order(ranks)


def ordered_words(keys: Column) -> Array:
    """int64 that sort as these numbers, booleans or times do."""
    words = as_words(keys)
    is_float = keys.dtype == np.float64 if isinstance(keys, np.ndarray) else keys.type == pa.float64()
    return words ^ (words >> 63 & _LARGEST) if is_float else words


def _repeat_often(texts: pa.Array) -> bool:
    """Then it is quicker to sort only the distinct ones."""
    if len(texts) < 4 * _SAMPLED_ROWS:
        return False
    sample = take(texts, np.arange(_SAMPLED_ROWS) * (len(texts) // _SAMPLED_ROWS))
    (numbering := KeyNumbering(sample)).number(sample)
    repeats = _SAMPLED_ROWS - numbering.count
    return repeats * len(texts) > 2 * _SAMPLED_ROWS**2  # as when each occurs four times


def _ranks(column: pa.Array) -> Ranks:
    if column.type in (TEXT, BYTES):
        texts = pc.fill_null(column, b"" if column.type == BYTES else "") if column.null_count else column
        numbers = (numbering := KeyNumbering(texts)).number(texts)
        places = np.empty(numbering.count, np.int64)
        places[text_order(*text_buffers(numbering.keys()))] = np.arange(numbering.count)
        ranks, bound = places[numbers], numbering.count
    else:
        words = ordered_words(column)
        low, high = int(words.min()), int(words.max())
        ranks, bound = (words - low, high - low + 1) if high - low < _LARGEST // 2 else _dense(words)
    return (np.where(is_valid(column), ranks + 1, 0), bound + 1) if column.null_count else (ranks, bound)


def _dense(words: Array) -> Ranks:
    order, ranks = integer_order(words), np.empty(len(words), np.int64)
    ordered = words[order]
    ranks[order] = np.cumsum(np.concatenate([[False], ordered[1:] != ordered[:-1]]))
    return ranks, int(ranks[order[-1]]) + 1


def _object_order(items: list[Any]) -> Array:
    try:
        distinct = list(dict.fromkeys(items))
    except TypeError:  # `sort_values` may sort by lists
        return np.array(sorted(range(len(items)), key=items.__getitem__), np.int64)
    try:
        distinct.sort()  # where Python can compare the keys, it agrees with sort_key and is far faster
    except TypeError:
        distinct.sort(key=sort_key)
    rank_of = {key: rank for rank, key in enumerate(distinct)}
    return integer_order(np.fromiter(map(rank_of.__getitem__, items), np.int64, len(items)))


def group_starts(keys: Column) -> Array:
    """Where each run of equal keys starts, and then where the last one ends."""
    if isinstance(keys, np.ndarray):
        return run_starts(keys)
    starts = np.zeros(len(keys) + 1, bool)
    starts[[0, -1]] = True
    for column in leaves(keys):
        if column.type in (TEXT, BYTES):
            starts[1:-1] |= pc.fill_null(pc.not_equal(column[1:], column[:-1]), False).to_numpy(zero_copy_only=False)
        else:
            words = as_words(column)
            starts[1:-1] |= words[1:] != words[:-1]
        if column.null_count:
            starts[1:-1] |= np.diff(is_valid(column))
    return np.flatnonzero(starts)


def key_at(keys: Column, row: int) -> Any:
    return keys[row] if isinstance(keys, range) else to_objects(keys[row : row + 1])[0]
