"""The kernel that this thread is running, if any, and what it has written so far."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import Batch
from mapfold.mapreduce.columns.column import Column, from_objects, stacked, to_objects
from mapfold.mapreduce.columns.copies import own
from mapfold.runtime.forks import after_fork
from mapfold.runtime.nesting import job_variable
from mapfold.tables.placement import Placement

PUT, REMOVE, UPDATE = "put", "remove", "update"


class Log:
    """Writes to one table, in the order in which they were made."""

    def __init__(self, checked: Callable[[Any], Column]) -> None:
        self._checked = checked
        self._entries: list[tuple[str, Batch]] = []
        self._verb = PUT
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def add(self, verb: str, key: Any, value: Any) -> None:
        if verb != self._verb:
            self._close()
            self._verb = verb
        self._keys.append(key)
        self._values.append(own(value))

    def add_batch(self, verb: str, batch: Batch) -> None:
        self._close()
        if len(batch):
            self._entries.append((verb, batch))

    def entries(self) -> list[tuple[str, Batch]]:
        """Updates are applied after puts and removals, so one that a later put or removal overrides is dropped."""
        self._close()
        verbs = [verb for verb, _ in self._entries]
        first_update = verbs.index(UPDATE) if UPDATE in verbs else len(verbs)
        kept, overridden = [], set()
        for verb, batch in reversed(self._entries[first_update:]):
            if verb != UPDATE:
                overridden.update(_listed(batch.keys))
            elif overridden:
                batch = Batch(np.asarray(batch.keys) if isinstance(batch.keys, range) else batch.keys, batch.values)
                batch = batch.take(np.flatnonzero([key not in overridden for key in _listed(batch.keys)]))
            kept.append((verb, batch))
        return [*self._entries[:first_update], *(entry for entry in reversed(kept) if len(entry[1]))]

    def _close(self) -> None:
        if self._keys:
            self._entries.append((self._verb, Batch(self._checked(self._keys), value_column(self._values))))
            self._keys, self._values = [], []


def _listed(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, range) else to_objects(keys)


def with_default(dtype: np.dtype[Any], default: Any) -> np.dtype[Any]:
    """A type that holds both the table's numbers and this one."""
    if dtype.kind in "iu" and isinstance(default, int) and not np.iinfo(dtype).min <= default <= np.iinfo(dtype).max:
        return np.result_type(dtype, np.min_scalar_type(default))
    return np.result_type(dtype, default if isinstance(default, int | float) else np.asarray(default))


def value_column(values: list[Any]) -> Column:
    return stacked(from_objects(values))


@dataclass
class RunningKernel:
    partition: int
    placement: Placement
    logs: dict[int, Log] = field(default_factory=dict)  # by the table's number


running: ContextVar[RunningKernel | None] = job_variable("kernel", None)
after_fork(lambda: running.set(None))
