"""The local steps, each from one split's stream to another. They call the user's function and blame the record."""

import reprlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from mapfold.mapreduce.batch import Batch, Record, checked_pair
from mapfold.mapreduce.columns import Column, as_column
from mapfold.runtime.errors import InputError
from mapfold.runtime.threads import releases_gil, runs_on_threads

Mapper = Callable[[Any, Any], Iterable[Record] | None]

_USUAL = (GeneratorType, list)
_SHOWN = reprlib.Repr()
_SHOWN.maxstring = _SHOWN.maxother = 200


def blame(error: Exception, verb: str, key: Any, value: Any) -> None:
    error.add_note(f"while {verb} the key {_SHOWN.repr(key)} with {_SHOWN.repr(value)}")


def each_record(function: Mapper, records: Iterable[Record], verb: str) -> Iterator[Record]:
    for record in records:
        if type(record) is not tuple or len(record) != 2:  # the usual case, tested quickly
            record = checked_pair(record)
        try:
            emitted: Any = function(*record)
            if emitted is not None:
                yield from emitted if type(emitted) in _USUAL or hasattr(emitted, "__iter__") else [emitted]
        except Exception as error:
            blame(error, verb, *record)
            raise


def visit_each(visitor: Callable[[Any, Any], Any], records: Iterable[Record]) -> None:
    def visit(key: Any, value: Any) -> None:
        visitor(key, value)

    deque(each_record(visit, records, "visiting"), maxlen=0)


def like(function: Any, wrapper: Mapper) -> Mapper:
    """The wrapper, allowed on threads if the user's function is."""
    return releases_gil(wrapper) if runs_on_threads(function) else wrapper


def each_batch(function: Callable[..., Any], inputs: Iterable[tuple[Column, ...]], step: str) -> Iterator[Batch]:
    """The function gets copies of NumPy arrays, so it may work in place."""
    for columns in inputs:
        try:
            answer = function(*(column.copy() if isinstance(column, np.ndarray) else column for column in columns))
        except Exception as error:
            error.add_note(f"in {step}, on a batch of {len(columns[0]):,} keys that starts with {columns[0][0]}")
            raise
        if answer is None:
            continue
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise InputError(f"the function of {step} must return (keys, values), not {_SHOWN.repr(answer)}")
        yield batch_of(answer[0], answer[1], step)


def batch_of(keys: Any, values: Any, step: str) -> Batch:
    batch = Batch(as_column(keys, f"the keys of {step}"), as_column(values, f"the values of {step}"))
    if len(batch.keys) != len(batch.values):
        raise InputError(f"{step} has {len(batch.keys):,} keys but {len(batch.values):,} values; give as many of each")
    return batch
