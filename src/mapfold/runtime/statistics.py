"""This rank's running totals of time, bytes and tasks, by phase. Jobs report differences between two readings."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from mapfold.runtime.forks import after_fork

#: Amounts by (phase, measure).
Reading = dict[tuple[str, str], float]

#: Opens the name of a measure that a user counts.
COUNTER = "counter "

_lock = threading.Lock()
_totals: Reading = defaultdict(int)
_phases = ["other"]
_since = time.perf_counter()


def count(measure: str, amount: float) -> None:
    with _lock:
        _totals[_phases[-1], measure] += amount


def count_restored_instead() -> None:
    """From within a task that finds its result saved."""
    count("tasks_restored", 1)
    count("tasks_run", -1)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Charge the block to `name`, less what inner phases take."""
    with _lock:
        _charge_time()
        _phases.append(name)
    try:
        yield
    finally:
        with _lock:
            _charge_time()
            _phases.pop()


def reading() -> Reading:
    with _lock:
        _charge_time()
        return dict(_totals)


def _start_afresh() -> None:
    """Another thread may have held the lock at the fork."""
    global _lock
    _lock = threading.Lock()
    _totals.clear()


after_fork(_start_afresh)


def _charge_time() -> None:
    global _since
    now = time.perf_counter()
    _totals[_phases[-1], "seconds"] += now - _since
    _since = now
