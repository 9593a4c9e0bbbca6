"""This rank's running totals of time, bytes and tasks, by phase. Jobs report differences between two readings."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mapfold.runtime.forks import after_fork

#: Amounts by (phase, measure).
Reading = dict[tuple[str, str], float]

#: Opens the name of a measure that a user counts.
COUNTER = "counter "


class _Ledger:
    def __init__(self) -> None:
        self.lock, self.phases = threading.Lock(), ["other"]
        self.totals: Reading = defaultdict(int)
        self._since, self._used = time.perf_counter(), time.process_time()

    def add(self, measure: str, amount: float) -> None:
        with self.lock:
            self.totals[self.phases[-1], measure] += amount

    def charge_time(self) -> None:
        now, used = time.perf_counter(), time.process_time()
        self.totals[self.phases[-1], "seconds"] += now - self._since
        self.totals[self.phases[-1], "working_seconds"] += used - self._used
        self._since, self._used = now, used


_of_rank = _Ledger()
_ledger = ContextVar("mapfold_ledger", default=_of_rank)


def count(measure: str, amount: float) -> None:
    _ledger.get().add(measure, amount)
    if _ledger.get() is not _of_rank and measure.startswith(COUNTER):
        _of_rank.add(measure, amount)


def count_waiting(seconds: float, processor_seconds: float) -> None:
    """For other ranks. The processor's time in such a wait is not work."""
    count("waiting_seconds", seconds)
    count("working_seconds", -processor_seconds)


def count_restored_instead() -> None:
    """From within a task that finds its result saved."""
    count("tasks_restored", 1)
    count("tasks_run", -1)


class phase:
    """Charges a block to `name`, less what inner phases take. A class, since even a small job enters dozens."""

    def __init__(self, name: str) -> None:
        self._name, self._ledger = name, _ledger.get()

    def __enter__(self) -> None:
        with (ledger := self._ledger).lock:
            if ledger.phases[-1] != self._name:
                ledger.charge_time()
            ledger.phases.append(self._name)

    def __exit__(self, *_: object) -> None:
        with (ledger := self._ledger).lock:
            if ledger.phases[-1] != ledger.phases[-2]:
                ledger.charge_time()
            ledger.phases.pop()


@contextmanager
def apart() -> Iterator[None]:
    """For a job inside a task, whose phases are not those of the rank."""
    token = _ledger.set(_Ledger())
    try:
        yield
    finally:
        _ledger.reset(token)


def reading() -> Reading:
    ledger = _ledger.get()
    with ledger.lock:
        ledger.charge_time()
        return dict(ledger.totals)


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "linux":  # where getrusage would count the parent's, from before the exec
        with open("/proc/self/status", "rb") as file:
            return 1024 * int(file.read().partition(b"VmHWM:")[2].split()[0])
    elif sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _start_afresh() -> None:
    """Another thread may have held the lock at the fork."""
    vars(_of_rank).update(vars(_Ledger()), phases=_of_rank.phases)
    _ledger.set(_of_rank)


after_fork(_start_afresh)
