"""The local steps, each from one split's stream to another. They call the user's function and blame the record."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, count, repeat
from types import GeneratorType
from typing import Any

from mapfold.mapreduce.columns.batch import Batch, Record, Stream, Values
from mapfold.mapreduce.columns.column import Column, each_object, from_objects, to_objects
from mapfold.mapreduce.columns.copies import own_objects
from mapfold.mapreduce.columns.fields import as_column, for_user
from mapfold.mapreduce.columns.key_order import key_at
from mapfold.runtime.errors import InputError, is_users
from mapfold.runtime.nesting import job_variable
from mapfold.runtime.splits import spans
from mapfold.runtime.threads import releases_gil, runs_on_threads

Mapper = Callable[[Any, Any], Iterable[Record] | None]

_LOT = 1 << 12
_SHOWN = reprlib.Repr()
_SHOWN.maxstring = _SHOWN.maxother = 200


def blame(error: Exception, verb: str, key: Any, value: Any) -> None:
    error.add_note(f"while {verb} the key {_SHOWN.repr(key)} with {_SHOWN.repr(value)}")


class _Calls:
    """Calls one step's function for each record. What it emits passes on unseen, which is quickest."""

    def __init__(self, function: Callable[..., Any], verb: str, items_of: Callable[[Any], Iterator[Any]]) -> None:
        """`items_of` is a generator function, for an answer that is neither a list nor a generator."""
        self._function, self._verb, self._items_of = function, verb, items_of
        if (steps := _calls.get()) is not None:
            steps.append(self)
        self._open: tuple[Any, Any, Any] | None = None  # the generator that is being drained, and its record

    def emissions(self, records: Iterable[Record]) -> Iterator[Iterable[Record]]:
        function = self._function
        for key, value in records:  # which were checked to be pairs as they were copied
            try:
                emitted: Any = function(key, value)
            except Exception as error:
                blame(error, self._verb, key, value)
                raise
            if type(emitted) is list:
                yield emitted
            elif emitted is not None:
                if type(emitted) is not GeneratorType:
                    emitted = self._items_of(emitted)
                self._open = emitted, key, value
                yield emitted
                self._open = None

    def blame_if_failed(self, error: Exception) -> None:
        """A generator that has ended while it is still being drained must have raised."""
        if self._open and self._open[0].gi_frame is None:
            blame(error, self._verb, *self._open[1:])


_calls: ContextVar[list[_Calls] | None] = job_variable("calls", None)


@contextmanager
def blaming() -> Iterator[None]:
    """Around a task, so that an error in a user's generator shows its record too."""
    token = _calls.set(steps := list[_Calls]())
    try:
        yield
    except Exception as error:
        for step in steps:
            step.blame_if_failed(error)
        raise
    finally:
        _calls.reset(token)


def each_record(function: Mapper, records: Iterable[Record], verb: str, given: Values = Values.STORED) -> Stream:
    """`given` is for Mapfold's own functions, which may pass their input's values on."""
    calls = _Calls(function, verb, _pairs_of)
    values = Values.LENT if is_users(function) or given is Values.LENT else Values.STORED
    return Stream(records=chain.from_iterable(calls.emissions(records)), values=values)


def each_key(function: Callable[[Any, Any], Any], records: Iterable[Record]) -> Stream:
    """(key, 1) for each key that the function gives."""
    keys = chain.from_iterable(_Calls(function, "counting by", _keys_of).emissions(records))
    return Stream(records=zip(keys, repeat(1)), values=Values.OWN)


def with_new_values(function: Callable[[Any], Any], batches: Iterable[Batch]) -> Iterator[Batch]:
    """The keys stay in their columns."""
    for batch in batches:
        done, numbers = 0, count()
        values = chain.from_iterable(map(each_object, map(batch.values.__getitem__, spans(len(batch), _LOT))))
        try:
            for own in Stream(records=zip(numbers, map(function, values), strict=False), values=Values.LENT).batches():
                yield Batch(batch.keys[done : (done := done + len(own))], own.values)
        except Exception as error:
            row = next(numbers) - 1
            blame(error, "mapping", key_at(batch.keys, row), key_at(batch.values, row))
            raise


def _keys_of(emitted: Any) -> Iterator[Any]:
    """A text or a tuple would pass for several keys, and a Counter would lose its counts."""
    if isinstance(emitted, str | bytes | tuple | Mapping) or not hasattr(emitted, "__iter__"):
        raise InputError(f"the function of count_by gave {_SHOWN.repr(emitted)}; give a list of keys, or yield them")
    yield from emitted


def _pairs_of(emitted: Any) -> Iterator[Any]:
    """With tuples for keys and values, a dict or a bare (key, value) would pass for pairs."""
    if isinstance(emitted, tuple) and len(emitted) == 2:
        raise InputError(f"got the bare pair {_SHOWN.repr(emitted)}; give a list of pairs, such as [(key, value)]")
    if isinstance(emitted, Mapping):
        yield from emitted.items()
    else:
        yield from emitted if hasattr(emitted, "__iter__") else [emitted]


def applied(function: Callable[[Any], Any], batch: Batch) -> Column:
    """function(value) for each value, which it may change."""
    return from_objects(list(map(function, to_objects(own_objects(batch.values)))))


def visiting(visitor: Callable[[Any, Any], Any]) -> Mapper:
    def visit(key: Any, value: Any) -> None:
        visitor(key, value)

    return like(visitor, visit)


def like(function: Any, wrapper: Mapper) -> Mapper:
    """The wrapper, which stands for the function: it is the user's if that is, and allowed on threads if that is."""
    vars(wrapper)["__wrapped__"] = getattr(function, "__wrapped__", function)
    return releases_gil(wrapper) if runs_on_threads(function) else wrapper


def each_batch(function: Callable[..., Any], inputs: Iterable[tuple[Column, ...]], step: str) -> Iterator[Batch]:
    """The function gets copies of NumPy arrays, so it may work in place. It may also reuse those that it returns."""
    for columns in inputs:
        try:
            answer = function(*map(for_user, columns))
        except Exception as error:
            first = key_at(columns[0], 0)
            error.add_note(f"in {step}, on a batch of {len(columns[0]):,} keys that starts with {first}")
            raise
        if answer is None:
            continue
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise InputError(f"the function of {step} must return (keys, values), not {_SHOWN.repr(answer)}")
        yield batch_of(answer[0], answer[1], step, copy=is_users(function))


def batch_of(keys: Any, values: Any, step: str, *, copy: bool = False) -> Batch:
    batch = Batch(
        as_column(keys, f"the keys of {step}", copy=copy), as_column(values, f"the values of {step}", copy=copy)
    )
    if len(batch.keys) != len(batch.values):
        raise InputError(f"{step} has {len(batch.keys):,} keys but {len(batch.values):,} values; give as many of each")
    return batch
