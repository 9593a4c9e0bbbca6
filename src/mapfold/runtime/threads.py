"""A rank's threads. They run kernels, which release the GIL; plain Python gains nothing from them."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.forks import after_fork
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.nesting import job_variable
from mapfold.runtime.resources import share_of_cores
from mapfold.runtime.settings import settings

T = TypeVar("T")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_THREAD_BYTES, _ALWAYS_ALLOWED = 1 << 27, 4

#: How many threads are running tasks with this one; 0 outside a task.
_inside = job_variable("inside_task", 0)


def thread_count() -> int:
    """A task needs room for its split, so a small budget allows only so many at once."""
    wanted = wanted_threads()
    return wanted if wanted <= _ALWAYS_ALLOWED else min(wanted, max(budget() // _THREAD_BYTES, _ALWAYS_ALLOWED))


def wanted_threads() -> int:
    return settings().threads or _default_threads()


@cache
def _default_threads() -> int:
    return share_of_cores(world().neighbours)


def in_task() -> bool:
    return bool(_inside.get())


def threads_at_work() -> int:
    return _inside.get()


def releases_gil(function: F) -> F:
    """Mark a function as safe to call from several threads, and as spending its time in NumPy, Arrow or Numba.

    Args:
        function: A mapper, a reducer, a table kernel or a task. It is returned.
    """
    vars(function)["releases_gil"] = True
    return function


def runs_on_threads(function: Any) -> bool:
    return bool(getattr(function, "releases_gil", False) or getattr(function, "targetoptions", {}).get("nogil"))


class PerThread(threading.local):
    """Working space that each thread makes once and keeps between tasks. Other ranks receive it empty."""

    def get(self, name: str, make: Callable[[], T]) -> T:
        if name not in vars(self):
            vars(self)[name] = make()
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, ()


def parallel(work: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> list[R]:
    """work(item) for each item, in the items' order. Threads take the next item as they fall idle.

    After an error no item is started, and the earliest item's error is raised.
    """
    if in_task():
        return [work(item) for item in items]
    if (threads := threads or thread_count()) == 1 or (isinstance(items, Sized) and len(items) < 2):
        return contextvars.copy_context().run(_in_turn, work, items)
    queue: Iterator[tuple[int, T]] = enumerate(items)
    lock = threading.Lock()
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        _inside.set(extra + 1)
        position = -1
        try:
            while not errors:
                with lock:
                    entry = next(queue, None)
                if entry is None:
                    return
                position = entry[0]
                results[position] = work(entry[1])
        except BaseException as error:
            errors[position] = error

    extra = threads - 1
    helpers = [_pool(extra).submit(contextvars.copy_context().run, drain) for _ in range(extra)]
    contextvars.copy_context().run(drain)
    for error in list(errors.values()):
        if isinstance(error, KeyboardInterrupt):
            raise error
    wait(helpers)
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(results))]


def _in_turn(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    _inside.set(1)
    return [work(item) for item in items]


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "mapfold")


def _leave_in_child() -> None:
    """Threads do not survive a fork, and the task that forked is the parent's."""
    _pool.cache_clear()
    _inside.set(0)


after_fork(_leave_in_child)
