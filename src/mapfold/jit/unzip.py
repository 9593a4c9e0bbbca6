"""Drains Python pairs of numbers and texts straight into columns.

A Python loop would spend several times longer on each pair than the user's generator does. This kernel keeps the GIL
and calls the interpreter, through its stable ABI only; objects are their addresses.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.types import ExternalFunction, float64, int32, intp, void

from mapfold.jit.compiler import helper, kernel
from mapfold.jit.hashing import TEXT, text_column
from mapfold.runtime.arrays import Array

_ROWS, _TEXT_BYTES = 1 << 16, 1 << 20
_INT, _FLOAT, _TEXT = range(3)
_TYPES = (int, float, str)

_next = ExternalFunction("PyIter_Next", intp(intp))
_type_of = ExternalFunction("PyObject_Type", intp(intp))
_release = ExternalFunction("Py_DecRef", void(intp))
_length = ExternalFunction("PyTuple_Size", intp(intp))
_item = ExternalFunction("PyTuple_GetItem", intp(intp, intp))
_append = ExternalFunction("PyList_Append", int32(intp, intp))
_as_integer = ExternalFunction("PyLong_AsLongLongAndOverflow", intp(intp, intp))
_as_float = ExternalFunction("PyFloat_AsDouble", float64(intp))
_as_utf8 = ExternalFunction("PyUnicode_AsUTF8AndSize", intp(intp, intp))
_clear_error = ExternalFunction("PyErr_Clear", void())
_fetch_error = ExternalFunction("PyErr_Fetch", void(intp, intp, intp))
_copy = ExternalFunction("memcpy", intp(intp, intp, intp))
_raise_error = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


def simple_kind(column: Any) -> int | None:
    """Which of the kinds that `unzip` can make this is, if any."""
    if isinstance(column, np.ndarray):
        return {"int64": _INT, "float64": _FLOAT}.get(column.dtype.name)
    return _TEXT if column.type == TEXT else None


def unzip(records: Iterator[Any], key_kind: int, value_kind: int) -> tuple[Any, Any, list[Any]]:
    """A lot of keys and values, and the record that ended it by not fitting, if one did."""
    keys, values = (
        (np.zeros(_ROWS + 1, np.int64), np.empty(_TEXT_BYTES if k == _TEXT else 0, np.uint8))
        for k in (key_kind, value_kind)
    )
    misfits: list[Any] = []
    error = np.zeros(3, np.int64)
    kinds = (key_kind, id(_TYPES[key_kind]), value_kind, id(_TYPES[value_kind]), id(tuple))
    count = _drain(id(records), kinds, keys, values, id(misfits), error)
    if error[0]:
        _raise_error(*error.tolist())
    return _column(key_kind, *keys, count), _column(value_kind, *values, count), misfits


def _column(kind: int, numbers: Array, data: Array, count: int) -> Any:
    if kind == _TEXT:
        return text_column(TEXT, numbers[: count + 1].copy(), data[: numbers[count]].copy())
    return numbers[1 : count + 1].view(np.int64 if kind == _INT else np.float64).copy()


@helper
def _is_a(thing: int, wanted: int) -> bool:
    found = _type_of(thing)
    _release(found)
    return bool(found == wanted)


@helper
def _store(thing: int, kind: int, wanted: int, column: tuple[Array, Array], row: int) -> bool:
    """numbers[row + 1] gets the number, or where the text ends. The calls also write their second answer there."""
    numbers, data = column
    answer = numbers.ctypes.data + 8 * (row + 1)
    if not _is_a(thing, wanted):
        return False
    if kind == _FLOAT:
        numbers[row + 1] = np.float64(_as_float(thing)).view(np.int64)
        return True
    if kind == _INT:
        value = _as_integer(thing, answer)
        overflowed, numbers[row + 1] = numbers[row + 1], value
        return bool(overflowed == 0)
    text = _as_utf8(thing, answer)
    if not text:  # a lone surrogate
        _clear_error()
    if not text or numbers[row] + numbers[row + 1] > len(data):
        return False
    _copy(data.ctypes.data + numbers[row], text, numbers[row + 1])
    numbers[row + 1] += numbers[row]
    return True


def _drain(
    records: int,
    kinds: tuple[int, ...],
    keys: tuple[Array, Array],
    values: tuple[Array, Array],
    misfits: int,
    error: Array,
) -> int:
    for row in range(_ROWS):
        record = _next(records)
        if not record:
            _fetch_error(error.ctypes.data, error.ctypes.data + 8, error.ctypes.data + 16)
            return row
        fits = (
            _is_a(record, kinds[4])
            and _length(record) == 2
            and _store(_item(record, 0), kinds[0], kinds[1], keys, row)
            and _store(_item(record, 1), kinds[2], kinds[3], values, row)
        )
        if not fits and _append(misfits, record):
            _fetch_error(error.ctypes.data, error.ctypes.data + 8, error.ctypes.data + 16)
        _release(record)
        if not fits:
            return row
    return _ROWS


_drain = kernel(_drain, nogil=False, lean=True)
