"""What a key may be, and a hash that is the same in every process.

Keys are equal when Python says so, so 1, 1.0 and True hash alike whatever kind of column holds them. Checkpoints hold
tables by partition, so a key's hash must never change.
"""

import reprlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.jit.hashing import BYTES, TEXT, hashes_of
from mapfold.mapreduce.columns.column import (
    Column,
    from_arrow,
    from_objects,
    is_objects,
    is_valid,
    plain_array,
    to_arrow,
    to_objects,
    unambiguous,
)
from mapfold.mapreduce.columns.structs import is_struct, is_tuples, struct_of
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError

_SIMPLE = frozenset((int, str, bytes, bool, type(None), date, timedelta))
_CANONICAL, _INTEGERS = (TEXT, BYTES, pa.bool_(), pa.null()), pa.int64()
#: A float holds so many digits exactly, so such decimals can be hashed as the floats that they are nearest to.
_EXACT_DIGITS = 15
_INT64 = 2**63
_NAN = "NaN cannot be a key or be sorted by, as it is not equal to itself; filter those pairs out or use None"
_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}


def canonical(column: Column) -> Column:
    """Checked keys: int64 or float64; in Arrow, also text, bytes, booleans, times and tuples of those; or objects."""
    if isinstance(column, np.ndarray) and column.ndim == 2 and column.shape[1] and column.dtype.kind in "iuf":
        column = struct_of([to_arrow(part) for part in column.T]) if to_arrow(column[:0, 0]) is not None else column
    if (checked := canonical_column(column)) is not None:
        return checked
    is_rows = isinstance(column, np.ndarray) and column.ndim == 2
    items = list(map(checked_key, map(tuple, column.tolist()) if is_rows else to_objects(column)))
    compact = plain_array(items) if items and isinstance(items[0], date) else from_objects(items)
    if compact is None or is_objects(compact):
        return from_objects(items)
    return canonical_column(compact)


def canonical_column(column: Column) -> Column | None:
    """None if they must be checked as objects."""
    if isinstance(column, pa.Array):
        return _canonical_array(column)
    if column.ndim != 1:
        return None
    if column.dtype.kind == "f":
        if np.isnan(column).any():
            raise InputError(_NAN)
        return column.astype(np.float64, copy=False) + 0.0  # -0.0 is 0.0
    if column.dtype.kind == "i" or (column.dtype.kind == "u" and column.max(initial=0) < _INT64):
        return column.astype(np.int64, copy=False)
    if column.dtype.kind in "mM" and np.datetime_data(column.dtype) in [(unit, 1) for unit in (*_MICROSECONDS, "ns")]:
        return pa.array(column)
    if column.dtype == "datetime64[D]":
        return pa.array(column)
    return to_arrow(column) if column.dtype == bool else None


def _canonical_array(array: pa.Array) -> Column | None:
    kind = array.type
    if kind in _CANONICAL:
        return array
    if is_struct(array):
        if not is_tuples(array) or array.null_count:
            return None
        if all(field.type in _CANONICAL or field.type == _INTEGERS for field in kind):
            return array
        fields = [_canonical_array(field) for field in array.flatten()]
        return None if any(field is None for field in fields) else struct_of(list(map(to_arrow, fields)))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = canonical_column(from_arrow(pc.fill_null(array, 0) if array.null_count else array))
        return pa.array(numbers, mask=~is_valid(array)) if array.null_count and numbers is not None else numbers
    if pa.types.is_date(kind):
        return array.cast(pa.date32())
    if pa.types.is_time(kind):
        if kind.unit == "ns" and (as_words(array) % 1000).any():
            raise InputError("a time of day cannot be a key if it is finer than a microsecond; round those times")
        return array.cast(pa.time64("us"))
    if pa.types.is_decimal128(kind) and 0 <= kind.scale <= _EXACT_DIGITS:
        low, high = _decimal_words(array)
        return array if (high == low >> 63).all() and np.abs(low / 1.0).max(initial=0) < 10**_EXACT_DIGITS else None
    return array if pa.types.is_timestamp(kind) or pa.types.is_duration(kind) else None


def checked_key(key: Any) -> Any:
    kind = type(key)
    if kind in _SIMPLE or (kind is tuple and _SIMPLE.issuperset(map(type, key))):
        return key
    if isinstance(key, tuple):
        parts = tuple(map(checked_key, key))
        return key if hasattr(key, "_fields") else parts  # a named tuple keeps its names
    if isinstance(key, float | np.floating | Decimal):
        if key != key:
            raise InputError(_NAN)
        return key if isinstance(key, Decimal) else float(key) + 0.0
    if isinstance(key, np.datetime64 | np.timedelta64):
        return pa.array(np.array([key]))[0].as_py() if np.datetime_data(key.dtype)[0] == "ns" else _item_of(key)
    if isinstance(key, np.integer | np.bool_ | np.str_ | np.bytes_):
        return key.item()
    if isinstance(key, date | timedelta):  # such as pandas' own
        return None if key != key else unambiguous(key) if isinstance(key, datetime) else key
    if isinstance(key, int | str | bytes) or (isinstance(key, time) and key.tzinfo is None):
        return key  # such as an enumeration's member
    raise _not_a_key(key)


def _item_of(moment: Any) -> Any:
    if isinstance(item := moment.item(), int):  # Python has no type for it
        raise _not_a_key(moment)
    return item


def _not_a_key(key: Any) -> InputError:
    return InputError(
        "a key must be None, a number, text, bytes, a date, a time or a tuple of those, "
        f"not {type(key).__name__}: {reprlib.repr(key)}"
    )


def as_words(column: Column) -> Array:
    """The bits of canonical numbers, decimals, booleans or times, as int64. A missing one is 0."""
    if isinstance(column, np.ndarray):
        return column.view(np.int64)
    kind = column.type
    if pa.types.is_null(kind):
        return np.zeros(len(column), np.int64)
    if pa.types.is_boolean(kind):
        return pc.fill_null(column, False).to_numpy(zero_copy_only=False).astype(np.int64)
    if pa.types.is_decimal(kind):
        return _decimal_words(column)[0]
    stored = np.int64 if kind.byte_width == 8 else np.int32
    words = np.frombuffer(column.buffers()[1] or b"", stored, len(column), column.offset * kind.byte_width)
    return np.where(is_valid(column), words, np.int64(0)) if column.null_count else words.astype(np.int64, copy=False)


def _decimal_words(column: pa.Array) -> Array:
    words = np.frombuffer(column.buffers()[1] or b"", np.int64, 2 * len(column), 16 * column.offset).reshape(-1, 2).T
    return np.where(is_valid(column), words, 0)


def hash_keys(keys: Column) -> Array:
    """uint64 hashes of canonical keys."""
    if is_objects(keys):
        return _hash_objects(keys.tolist())
    if is_struct(keys):
        return _combined(list(map(hash_keys, keys.flatten())), len(keys))
    if isinstance(keys, np.ndarray):
        return hashes_of(keys if keys.dtype == np.int64 else _whole_as_integers(keys))
    hashes = hashes_of(keys if keys.type in (TEXT, BYTES) else _hashed_words(keys))
    return np.where(is_valid(keys), hashes, np.uint64(0)) if keys.null_count else hashes


def _hashed_words(keys: pa.Array) -> Array:
    words = as_words(keys)
    if keys.type == pa.float64():
        return _whole_as_integers(words.view(np.float64))
    if pa.types.is_decimal(keys.type):
        return _whole_as_integers(words / 10**keys.type.scale)
    unit = getattr(keys.type, "unit", "us")
    return words if unit == "us" else words // 1000 if unit == "ns" else words * _MICROSECONDS[unit]


def _whole_as_integers(floats: Array) -> Array:
    whole = (floats == np.floor(floats)) & (floats >= -_INT64) & (floats < _INT64)
    return np.where(whole, np.where(whole, floats, 0).astype(np.int64), floats.view(np.int64))


def _combined(parts: list[Array], rows: int) -> Array:
    combined = np.full(rows, len(parts), np.uint64)
    for hashes in parts:
        combined ^= hashes
        combined = hashes_of(combined.view(np.int64))
    return combined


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
            parts = [_hash_objects(list(part)) for part in zip(*members, strict=True)]
            hashes[positions] = _combined(parts, len(members))
        elif family is not None:
            hashes[positions] = hash_keys(from_objects(list(map(family, members))))
    return hashes


def _family(key: Any) -> Callable[[Any], Any] | None:
    """The function that turns the key into a plain int, float or bytes that hashes as it should."""
    if key is None:
        return None
    if isinstance(key, str | bytes):
        return _as_bytes
    if isinstance(key, date | time | timedelta):
        return _since_1970
    is_whole = isinstance(key, int | np.integer | np.bool_) or (isinstance(key, Decimal) and key == key.to_integral())
    return int if is_whole and -_INT64 <= key < _INT64 else _as_float


def _as_bytes(key: str | bytes) -> bytes:
    return key.encode(errors="surrogatepass") if isinstance(key, str) else bytes(key)


def _since_1970(key: date | time | timedelta) -> int:
    """In days for a date, and otherwise in microseconds."""
    if isinstance(key, time):
        key = datetime.combine(date(1970, 1, 1), key)
    if isinstance(key, datetime):
        key = key - datetime(1970, 1, 1, tzinfo=UTC if key.tzinfo else None)
    if isinstance(key, date):
        return (key - date(1970, 1, 1)).days
    return (key // _MICROSECOND + _INT64) % (2 * _INT64) - _INT64


def _as_float(key: Any) -> float:
    with suppress(OverflowError):
        return float(key) + 0.0
    return 0.0
