"""Copies of values, so that what a user's function emitted cannot change, and what it is given is its own."""

import datetime
import reprlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.column import Column, is_objects, objects
from mapfold.runtime.errors import InputError

_NUMBERS = (bool, int, float, complex, Decimal, Fraction, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD"))
_TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_IMMUTABLE = frozenset((*_NUMBERS, *_TIMES, str, bytes, np.str_, np.bytes_, range, type(None), object))
_DICTS = frozenset((dict, defaultdict, Counter, OrderedDict))

_all_immutable = _IMMUTABLE.issuperset


def own(value: Any) -> Any:
    """A deep copy, or the value itself if it cannot change."""
    try:
        return _copied(value)
    except RecursionError:  # it holds itself
        return deepcopy(value)


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is tuple:
        return value if _all_immutable(map(type, value)) else tuple(map(_copied, value))
    if kind is list:
        return value.copy() if _all_immutable(map(type, value)) else list(map(_copied, value))
    if kind in _DICTS:
        copy = value.copy()
        if not _all_immutable(map(type, value.values())):
            for name, part in value.items():
                copy[name] = _copied(part)
        return copy
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy(order="K")
    if kind in (set, frozenset):  # what can be hashed must not change
        return value.copy()
    if isinstance(value, tuple) and not hasattr(value, "__dict__") and _all_immutable(map(type, value)):
        return value
    if not kind.__module__.startswith(("mapfold.", "pyarrow.")):
        with suppress(TypeError):  # a generator or an open file may pass between two local steps
            return deepcopy(value)
    return value


def checked_pair(record: Any) -> tuple[Any, Any]:
    if not isinstance(record, tuple | list) or len(record) != 2:
        raise InputError(
            f"expected a (key, value) pair, but got {reprlib.repr(record)}; "
            "give a list of pairs, such as [(key, value)], or yield them"
        )
    return record[0], record[1]


def own_records(records: Iterable[Any], count: int | None = None) -> list[Any]:
    """The next `count`. Each is copied before the one after it is made, which may reuse its parts."""
    lot = []
    for record in islice(records, count):
        if type(record) is tuple and len(record) == 2:
            if type(record[1]) not in _IMMUTABLE:
                record = record[0], own(record[1])
        else:
            record = own(checked_pair(record))
        lot.append(record)
    return lot


def own_objects(column: Column) -> Column:
    """Other columns are left as they are, since their values become new objects at each use."""
    if not is_objects(column):
        return column
    items = column.tolist()
    kinds = set(map(type, items))
    if _all_immutable(kinds) or (kinds == {tuple} and _all_immutable(map(type, chain.from_iterable(items)))):
        return column
    return objects(list(map(own, items)))


def own_column(column: Column) -> Column:
    return column.copy() if isinstance(column, np.ndarray) and not is_objects(column) else own_objects(column)
