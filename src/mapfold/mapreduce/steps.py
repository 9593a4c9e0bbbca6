"""The local steps, each from one split's stream to another. They call the user's function and blame the record."""

import reprlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from types import GeneratorType
from typing import Any

import numpy as np

from mapfold.mapreduce.batch import Batch, Record, checked_pair
from mapfold.mapreduce.columns import Column, as_column
from mapfold.runtime.errors import InputError
from mapfold.runtime.threads import releases_gil, runs_on_threads

Mapper = Callable[[Any, Any], Iterable[Record] | None]

_LOT = 64
_SHOWN = reprlib.Repr()
_SHOWN.maxstring = _SHOWN.maxother = 200


def blame(error: Exception, verb: str, key: Any, value: Any) -> None:
    error.add_note(f"while {verb} the key {_SHOWN.repr(key)} with {_SHOWN.repr(value)}")


def each_record(function: Mapper, records: Iterable[Record], verb: str) -> Iterator[Record]:
    return chain.from_iterable(_lots(function, records, verb))


def _lots(function: Mapper, records: Iterable[Record], verb: str) -> Iterator[Iterable[Record]]:
    """What the function emits, in lists: passing each pair through this generator would cost as much as making it.

    A generator's pairs are gathered only while the values are numbers, since others may each be large.
    """
    lot = 1
    for record in records:
        if type(record) is not tuple or len(record) != 2:  # the usual case, tested quickly
            record = checked_pair(record)
        try:
            emitted: Any = function(*record)
            if type(emitted) is list:
                yield emitted
            elif emitted is not None:
                rest = emitted if type(emitted) is GeneratorType else _pairs_of(emitted, record[0])
                while len(pairs := list(islice(rest, lot))) == lot:
                    last = pairs[-1]
                    lot = _LOT if type(last) is tuple and last and type(last[-1]) in (int, float) else 1
                    yield pairs
                yield pairs
        except Exception as error:
            blame(error, verb, *record)
            raise


def _pairs_of(emitted: Any, key: Any) -> Iterator[Any]:
    """With tuples for keys, a dict or a bare (key, value) would pass for pairs."""
    if isinstance(emitted, Mapping):
        return iter(emitted.items())
    if type(emitted) is tuple and len(emitted) == 2 and emitted[0] is key:
        raise InputError(f"got the bare pair {_SHOWN.repr(emitted)}; give a list of pairs, such as [(key, value)]")
    return iter(emitted if hasattr(emitted, "__iter__") else [emitted])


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
