"""Drains Python records of one shape straight into columns: numbers and texts, in tuples and dicts.

A Python loop would spend several times longer on each record than the user's generator does. This kernel keeps the GIL
and calls the interpreter through its stable ABI; objects are their addresses. It reads an object's type and a tuple's
items from where Python says that they are.
"""

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numba.types import ExternalFunction, float64, int32, intp, void

from mapfold.jit.compiler import helper, kernel
from mapfold.jit.hashing import TEXT
from mapfold.jit.intrinsics import load_word
from mapfold.runtime.arrays import Array

_CELLS, _TEXT_BYTES = 3 << 16, 1 << 20
_TYPES = (int, float, str, bool, tuple, dict)
_INT, _FLOAT, _TEXT, _BOOL, _TUPLE, _DICT = range(len(_TYPES))
_ARROW = {_INT: pa.int64(), _FLOAT: pa.float64(), _TEXT: TEXT, _BOOL: pa.bool_()}
#: The columns of a program, which has a row for each node.
_KIND, _TYPE, _WIDTH, _PARENT, _POSITION, _NAME, _BUFFER = range(7)
_TYPE_AT, _SIZE_AT = object.__basicsize__ - 8, object.__basicsize__

_next = ExternalFunction("PyIter_Next", intp(intp))
_release = ExternalFunction("Py_DecRef", void(intp))
_dict_size = ExternalFunction("PyDict_Size", intp(intp))
_dict_next = ExternalFunction("PyDict_Next", int32(intp, intp, intp, intp))
_compare = ExternalFunction("PyUnicode_Compare", int32(intp, intp))
_append = ExternalFunction("PyList_Append", int32(intp, intp))
_as_integer = ExternalFunction("PyLong_AsLongLongAndOverflow", intp(intp, intp))
_as_float = ExternalFunction("PyFloat_AsDouble", float64(intp))
_as_utf8 = ExternalFunction("PyUnicode_AsUTF8AndSize", intp(intp, intp))
_clear_error = ExternalFunction("PyErr_Clear", void())
_fetch_error = ExternalFunction("PyErr_Fetch", void(intp, intp, intp))
_copy = ExternalFunction("memcpy", intp(intp, intp, intp))
_raise_error = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


@dataclass(frozen=True)
class Node:
    """A part of a record. Nodes are listed with each tuple or dict before its parts, and the record's tuple first."""

    type: type
    width: int = 0  # of a tuple or a dict
    parent: int = 0
    position: int = 0
    name: str | None = None  # within a dict


def unzip(records: Iterator[Any], nodes: list[Node]) -> tuple[list[pa.Array], list[Any]]:
    """A lot of records as a column for each plain node, and the record that ended it by not fitting, if one did.

    None fits a plain node within a key or a value, but not the key or the value itself.
    """
    names = [node.name and sys.intern(node.name) for node in nodes]  # as literals are, so addresses mostly tell
    buffers = np.cumsum([node.type is str for node in nodes])
    program = np.array(
        [
            (_TYPES.index(node.type), id(node.type), node.width, node.parent, node.position, id(name), buffer - 1)
            for node, name, buffer in zip(nodes, names, buffers, strict=True)
        ]
    )
    cells = np.empty((len(nodes), _CELLS // len(nodes) + 1), np.int64)
    cells[:, 0] = 0
    texts, missing = np.empty((buffers[-1], _TEXT_BYTES), np.uint8), np.zeros(cells.shape, bool)
    misfits: list[Any] = []
    error, work = np.zeros(3, np.int64), np.zeros((len(nodes), 4), np.int64)
    known = (id(None), id(True), id(str), id(misfits), tuple.__basicsize__)
    count = _drain(id(records), program, known, (cells, texts, missing), work, error)
    if error[0]:
        _raise_error(*error.tolist())
    plain = ((at, kind, buffer) for at, (kind, *_, buffer) in enumerate(program.tolist()) if kind in _ARROW)
    return [
        _column(kind, cells[at, : count + 1], texts[buffer] if kind == _TEXT else None, missing[at, :count])
        for at, kind, buffer in plain
    ], misfits


def _column(kind: int, cells: Array, text: Array | None, missing: Array) -> pa.Array:
    validity = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing.any() else None
    if text is not None:
        data = [cells.copy(), text[: cells[-1]].copy()]
    else:
        data = [np.packbits(cells[1:], bitorder="little") if kind == _BOOL else cells[1:].copy()]
    return pa.Array.from_buffers(_ARROW[kind], len(missing), [validity, *map(pa.py_buffer, data)])


@helper
def _part(program: Array, node: Any, known: tuple[int, ...], work: Array) -> int:
    """The node's object, or 0 if a dict has another name there. `work` has each node's object and a dict's cursor."""
    parent = np.uint64(program[node, _PARENT])
    if program[parent, _KIND] == _TUPLE:
        return int(load_word(work[parent, 0] + known[4] + 8 * program[node, _POSITION]))
    cursor = work.ctypes.data + 32 * program[node, _PARENT] + 8
    _dict_next(work[parent, 0], cursor, cursor + 8, cursor + 16)
    name, wanted = work[parent, 2], program[node, _NAME]
    is_named_so = name == wanted or (load_word(name + _TYPE_AT) == known[2] and _compare(name, wanted) == 0)
    return int(work[parent, 3]) if is_named_so else 0


@helper
def _store_text(thing: int, cells: Array, node: Any, row: Any, texts: Array, buffer: int) -> bool:
    """The cell after the row's gets where the text ends. The call first writes its length there."""
    after = row + np.uint64(1)
    text = _as_utf8(thing, cells.ctypes.data + 8 * np.int64(node * np.uint64(cells.shape[1]) + after))
    if not text:  # a lone surrogate
        _clear_error()
    if not text or cells[node, row] + cells[node, after] > _TEXT_BYTES:
        return False
    _copy(texts.ctypes.data + buffer * _TEXT_BYTES + cells[node, row], text, cells[node, after])
    cells[node, after] += cells[node, row]
    return True


@helper
def _store(record: int, row: Any, program: Array, known: tuple[int, ...], columns: Any, work: Array) -> bool:
    cells, texts, missing = columns
    after = row + np.uint64(1)
    for number in range(len(program)):
        node = np.uint64(number)
        thing, kind = _part(program, node, known, work) if number else record, program[node, _KIND]
        if not thing or load_word(thing + _TYPE_AT) != program[node, _TYPE]:
            if thing != known[0] or kind >= _TUPLE or program[node, _PARENT] == 0:
                return False
            missing[node, row], cells[node, after] = True, cells[node, row] if kind == _TEXT else 0
        elif kind == _TEXT:
            if not _store_text(thing, cells, node, row, texts, program[node, _BUFFER]):
                return False
        elif kind == _INT:
            cells[node, after] = _as_integer(thing, work.ctypes.data + 8)  # the record's tuple needs no cursor
            if work[0, 1]:
                return False
        elif kind >= _TUPLE:
            work[node, 0], work[node, 1] = thing, 0
            if (load_word(thing + _SIZE_AT) if kind == _TUPLE else _dict_size(thing)) != program[node, _WIDTH]:
                return False
        else:
            cells[node, after] = np.float64(_as_float(thing)).view(np.int64) if kind == _FLOAT else thing == known[1]
    return True


def _drain(records: int, program: Array, known: tuple[int, ...], columns: Any, work: Array, error: Array) -> int:
    rows = columns[0].shape[1] - 1
    for row in range(rows):
        record = _next(records)
        if not record:
            _fetch_error(error.ctypes.data, error.ctypes.data + 8, error.ctypes.data + 16)
            return row
        fits = _store(record, np.uint64(row), program, known, columns, work)
        if not fits and _append(known[3], record):
            _fetch_error(error.ctypes.data, error.ctypes.data + 8, error.ctypes.data + 16)
        _release(record)
        if not fits:
            return row
    return int(rows)


_drain = kernel(_drain, nogil=False, lean=True)
