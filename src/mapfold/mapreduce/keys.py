"""What a key may be, how keys sort, and a hash that is the same in every process.

Keys are equal when Python says so, so 1, 1.0 and True hash alike whatever kind of column holds them.
"""

import reprlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.hashing import BYTES, TEXT, hashes_of, text_buffers
from mapfold.jit.text_order import text_order
from mapfold.mapreduce.columns import Column, from_objects, is_objects, to_objects
from mapfold.runtime.arrays import Array, run_starts, stable_order
from mapfold.runtime.errors import InputError

_SIMPLE = frozenset((int, str, bytes, bool, type(None)))
_INT64 = 2**63
_NAN = "NaN cannot be a key, as it is not equal to itself; filter those pairs out or use None"


def canonical(column: Column) -> Column:
    """Checked keys, as int64, float64, text, bytes, or objects of the built-in types."""
    if isinstance(column, pa.Array):
        if column.type in (TEXT, BYTES) and not column.null_count:
            return column
    elif column.ndim == 1 and column.dtype.kind == "f":
        if np.isnan(column).any():
            raise InputError(_NAN)
        return column.astype(np.float64) + 0.0  # -0.0 is 0.0
    elif column.ndim == 1 and (
        column.dtype.kind == "i" or (column.dtype.kind == "u" and column.max(initial=0) < _INT64)
    ):
        return column.astype(np.int64, copy=False)
    items = (
        list(map(tuple, column.tolist())) if isinstance(column, np.ndarray) and column.ndim == 2 else to_objects(column)
    )
    checked = from_objects(list(map(checked_key, items)))
    return checked if is_objects(checked) else canonical(checked)


def checked_key(key: Any) -> Any:
    kind = type(key)
    if kind in _SIMPLE or (kind is tuple and _SIMPLE.issuperset(map(type, key))):
        return key
    if isinstance(key, tuple):
        parts = tuple(map(checked_key, key))
        return key if hasattr(key, "_fields") else parts  # a named tuple keeps its names
    if isinstance(key, float | np.floating):
        if key != key:
            raise InputError(_NAN)
        return float(key) + 0.0
    if isinstance(key, np.integer | np.bool_ | np.str_ | np.bytes_) and not isinstance(key, np.timedelta64):
        return key.item()
    if isinstance(key, int | str | bytes):  # such as an enumeration's member
        return key
    raise InputError(
        f"a key must be None, a number, text, bytes or a tuple of those, not {kind.__name__}: {reprlib.repr(key)}"
    )


def sort_key(key: Any) -> tuple[Any, ...]:
    """None, numbers, text, bytes, tuples."""
    if key is None:
        return (0,)
    if isinstance(key, tuple):
        return (4, tuple(map(sort_key, key)))
    return (2 if isinstance(key, str) else 3 if isinstance(key, bytes) else 1, key)


def sort_key_at(keys: Column) -> Callable[[int], tuple[Any, ...]]:
    if isinstance(keys, np.ndarray):
        return lambda position: sort_key(keys.item(position))
    return lambda position: sort_key(keys[position].as_py())


def key_order(keys: Column) -> Array:
    """The stable order of canonical keys."""
    if isinstance(keys, pa.Array):
        return text_order(*text_buffers(keys))
    if keys.dtype == np.float64:
        bits = keys.view(np.int64)
        return stable_order(np.where(bits < 0, bits ^ (_INT64 - 1), bits))
    if keys.dtype == np.int64:
        return stable_order(keys)
    items = keys.tolist()
    try:
        distinct = list(dict.fromkeys(items))
    except TypeError:  # `sort_values` may sort by lists
        return np.array(sorted(range(len(items)), key=items.__getitem__), np.int64)
    try:
        distinct.sort()  # where Python can compare the keys, it agrees with sort_key and is far faster
    except TypeError:
        distinct.sort(key=sort_key)
    rank_of = {key: rank for rank, key in enumerate(distinct)}
    return stable_order(np.fromiter(map(rank_of.__getitem__, items), np.int64, len(items)))


def group_starts(keys: Column) -> Array:
    """Where each run of equal keys starts, and then where the last one ends."""
    if isinstance(keys, np.ndarray):
        return run_starts(keys)
    changes = pc.not_equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(keys)]])


def hash_keys(keys: Column) -> Array:
    """uint64 hashes of canonical keys."""
    if isinstance(keys, pa.Array):
        return hashes_of(keys)
    if keys.dtype == np.float64:
        whole = (keys == np.floor(keys)) & (keys >= -_INT64) & (keys < _INT64)
        keys = np.where(whole, np.where(whole, keys, 0).astype(np.int64), keys.view(np.int64))
    return hashes_of(keys) if keys.dtype == np.int64 else _hash_objects(keys.tolist())


def _hash_objects(items: list[Any]) -> Array:
    """Sorts the keys into plain columns and hashes each; tuples go position by position."""
    if not is_objects(column := from_objects(items)):
        return hash_keys(column)
    families: dict[Any, list[int]] = defaultdict(list)
    for position, key in enumerate(items):
        families[len(key) if isinstance(key, tuple) else _family(key)].append(position)
    hashes = np.zeros(len(items), np.uint64)
    for family, positions in families.items():
        members = [items[position] for position in positions]
        if isinstance(family, int):
            combined = np.full(len(members), family, np.uint64)
            for parts in zip(*members, strict=True):
                combined = hashes_of((combined ^ _hash_objects(list(parts))).view(np.int64))
            hashes[positions] = combined
        elif family is not None:
            hashes[positions] = hash_keys(from_objects(list(map(family, members))))
    return hashes


def _family(key: Any) -> Callable[[Any], Any] | None:
    """The function that turns the key into a plain int, float or bytes that hashes as it should."""
    if key is None:
        return None
    if isinstance(key, str | bytes):
        return _as_bytes
    return int if isinstance(key, int | np.integer | np.bool_) and -_INT64 <= key < _INT64 else _as_float


def _as_bytes(key: str | bytes) -> bytes:
    return key.encode(errors="surrogatepass") if isinstance(key, str) else bytes(key)


def _as_float(key: Any) -> float:
    with suppress(OverflowError):
        return float(key) + 0.0
    return 0.0
