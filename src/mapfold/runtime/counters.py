"""Named counts that users' functions add to from any thread and rank."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import collective, counted, refuse_in_task

T = TypeVar("T")

_noted: ContextVar[dict[str, int] | None] = ContextVar("mapfold_counts", default=None)
_ignored: ContextVar[bool] = ContextVar("mapfold_ignores_counts", default=False)


def count(name: str, amount: int = 1) -> None:
    """Add a whole number to a counter. A step that runs twice counts twice.

    Args:
        name: The counter's name.
        amount: What to add.
    """
    if _ignored.get():
        return
    statistics.count(statistics.COUNTER + name, operator.index(amount))
    if (own := _noted.get()) is not None:
        own[name] = own.get(name, 0) + operator.index(amount)


def noted(counts: dict[str, int], work: Callable[[], T]) -> T:
    """What `work` counts also goes to `counts`, so that a checkpoint can keep it."""
    token = _noted.set(counts)
    try:
        return work()
    finally:
        _noted.reset(token)


@contextmanager
def ignored() -> Iterator[None]:
    """For a task that runs only to be compared."""
    token = _ignored.set(True)
    try:
        yield
    finally:
        _ignored.reset(token)


def counters() -> dict[str, int]:
    """Each counter's total over all ranks since the program began, by name. Collective."""
    refuse_in_task("counters")
    with collective("counters"):
        return counted(world().allgather(statistics.reading()))
