"""The frame around every public call: its options, its statistics, and one error for all ranks."""

import os
import shlex
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile
from numbers import Number
from typing import Any
from weakref import WeakKeyDictionary

from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import neighbours_so_far, refuse_other_threads, world, world_so_far
from mapfold.runtime.comm.world import World
from mapfold.runtime.errors import InputError, InputWarning
from mapfold.runtime.flags import flag, respelled
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.nesting import afresh, job_variable
from mapfold.runtime.options import OptionGroup, Options
from mapfold.runtime.settings import SeedSeries, changed, in_force, settings
from mapfold.runtime.threads import in_task, thread_count, threads_at_work

_MEASURES = ("bytes_sent", "messages", "bytes_spilled", "tasks_run", "tasks_restored")
_BY_RANK = (*_MEASURES[:4], "steps", "collectives")
_TIMES = ("seconds", "working_seconds", "waiting_seconds")
_BRIEF_SECONDS = 0.005
_PLAIN, _LONGEST_OPTION = (str, Number, os.PathLike, type, type(None)), 1000
#: A rank's measures, threads, peak memory, notes and warnings. After a brief call, the peak is looked up on request.
_Report = tuple[statistics.Reading, int, int | None, list[str], list[str]]
_enclosing: ContextVar[tuple["Job", ...]] = job_variable("jobs", ())


@dataclass
class ResumeState:
    """What a job's checkpoint needs to know of it."""

    name: str = ""  # of its folder; empty if it saves nothing
    options: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    #: Each describes a further input. That may be slow, so it waits until a checkpoint is used.
    undescribed: list[Callable[[], dict[str, Any]]] = field(default_factory=list)
    checkpoint: Any = None
    series: Counter[str] = field(default_factory=Counter)  # how often each name has been used
    is_in_saved_loop: bool = False
    is_users: bool = False


class Job:
    """Work that is reported as one. A result keeps its Job, so that writing it counts as well."""

    def __init__(self, options: Options | None = None) -> None:
        with alone_in_task(), together():
            self._settings = changed(settings(), options) if options else settings()
            self.ranks = world()
        self.method: str | None = None
        self.notes: list[str] = []
        self.warnings: list[str] = []  # those of the notes that a user must know
        self.is_summarised = False  # whether a command will print them
        self.command: list[str] = []  # its words, if it is one that takes the reader's options
        self.needs: dict[str, float] = {}  # bytes on a rank, by what they hold
        self.kept: dict[str, float] = {}
        self.owned: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # kept while the key is alive
        self.reserved = 0.0  # the largest of its own needs, as against those of jobs within it
        self._stats: dict[str, Any] = {}
        self._unread: tuple[str | None, list[_Report]] | None = None
        self._told: list[str] = []
        self.resume = ResumeState()
        self._checks: list[Callable[[], None]] = []
        self._spent: statistics.Reading = defaultdict(int)

    def __getstate__(self) -> dict[str, Any]:
        """Results and models are pickled with their job. A copy owns nothing, and weak references cannot be pickled."""
        return self.__dict__ | {"owned": {}}

    @property
    def stats(self) -> dict[str, Any]:
        """As of the end of its last call. They are put together only for those who ask."""
        if unread := self._unread:
            self._stats, self._unread = _summarised(*unread), None
        return self._stats

    @contextmanager
    def together(self) -> Iterator[None]:
        """The job's options, for work that its statistics leave out."""
        with self._at_home(), in_force(self._settings), together():
            yield

    def _at_home(self) -> AbstractContextManager[None]:
        """A result keeps the ranks that made it, unless it is used in one of their tasks."""
        if in_task():
            check_ranks(self.ranks, "a result")
        if self.ranks.is_closed:
            raise InputError("the communicator of this result has been freed; write or gather the result before that")
        return alone_in_task()

    @contextmanager
    def running(self, call: str, options: OptionGroup | None = None) -> Iterator["Job"]:
        """Collective. `stats` is up to date, and the same on every rank, after the block.

        Ranks that differ in a plain one of the `options` are refused.
        """
        with self._at_home(), self._running(call, options):
            yield self

    @contextmanager
    def _running(self, call: str, options: OptionGroup | None) -> Iterator[None]:
        token = _enclosing.set((*_enclosing.get(), self))
        before, start = statistics.reading(), time.perf_counter()
        try:
            with in_force(self._settings), collective(call, options):
                if (scope := self._settings.checkpoint) and scope.lock:
                    scope.lock.acquire()
                yield
                for check in self._checks:
                    check()
                world().barrier(f"the end of {call}")
                for key, amount in statistics.reading().items():
                    if amount != before.get(key, 0):
                        self._spent[key] += amount - before.get(key, 0)
                lines = list(self.notes), list(self.warnings)
                is_brief = world().size == 1 and time.perf_counter() - start < _BRIEF_SECONDS
                peak = None if is_brief else statistics.peak_memory()
                reports = world().allgather((dict(self._spent), thread_count(), peak, *lines))
                self._unread = self.method, reports
                told, self._told = self._told, sorted({line for *_, warned in reports for line in warned})
                if world().rank == 0 and _enclosing.get() == (self,) and not self.is_summarised:
                    _issue([line for line in self._told if line not in told])
        finally:
            _enclosing.reset(token)


def _summarised(method: str | None, reports: list[_Report]) -> dict[str, Any]:
    readings, threads, peaks, notes, warned = zip(*reports, strict=True)
    names = dict.fromkeys(name for reading in readings for name, _ in reading)

    def total(reading: statistics.Reading, measure: str) -> float:
        return sum(reading.get((name, measure), 0) for name in names)

    def by_rank(name: str) -> dict[str, Any]:
        counts = {m: [int(reading.get((name, m), 0)) for reading in readings] for m in _BY_RANK}
        return {m: [_seconds(reading.get((name, m), 0)) for reading in readings] for m in _TIMES} | counts

    return {
        "ranks": len(reports),
        "threads": threads[0],
        "method": method,
        "seconds": round(max(total(reading, "seconds") for reading in readings), 6),
        **{measure: int(sum(total(reading, measure) for reading in readings)) for measure in _MEASURES},
        "collectives": int(max(total(reading, "collectives") for reading in readings)),
        **{measure: [_seconds(total(reading, measure)) for reading in readings] for measure in _TIMES[1:]},
        "peak_memory": [peak or statistics.peak_memory() for peak in peaks],
        "phases": {name: by_rank(name) for name in names},
        "counters": counted(readings),
        "notes": list(dict.fromkeys(line for lines in notes for line in lines)),
        "warnings": sorted({line for lines in warned for line in lines}),
    }


def _seconds(amount: float) -> float:
    """A wait is taken off the phase in which it ends, which may leave a short one below zero."""
    return round(max(amount, 0), 6)


@contextmanager
def running_job(name: str, options: OptionGroup) -> Iterator[Job]:
    """A public call with these options. Its progress is saved under the name. Collective."""
    job = Job(options if isinstance(options, Options) else None)
    job.resume = ResumeState(name, options._identity())
    with job.running(name, options):
        yield job


def current_job() -> Job:
    """The one that a result made now belongs to."""
    jobs = _enclosing.get()
    return jobs[-1] if jobs and not jobs[-1].is_summarised else Job()


def counted(readings: Sequence[statistics.Reading]) -> dict[str, int]:
    """The totals of users' counters."""
    totals: dict[str, int] = defaultdict(int)
    for (_, measure), amount in (entry for reading in readings for entry in reading.items()):
        if measure.startswith(statistics.COUNTER):
            totals[measure.removeprefix(statistics.COUNTER)] += int(amount)
    return dict(sorted(totals.items()))


@contextmanager
def together() -> Iterator[None]:
    """An error in the block, on any rank, is raised on all of them: here, or at their next collective."""
    if not in_task() and not ((own := settings().world) and own.is_inner):
        refuse_other_threads()
    ranks = world()
    try:
        yield
    except (GeneratorExit, SystemExit):
        raise
    except BaseException as error:
        if in_task():
            raise
        if isinstance(error, KeyboardInterrupt) and (journals := sys.modules.get("mapfold.runtime.checkpoint.journal")):
            journals.flush_journals()  # a job that has any has imported that
        first = ranks.share(error)
        if first is error:
            raise
        raise first from None


@contextmanager
def collective(call: str, options: OptionGroup | None = None) -> Iterator[None]:
    """A public call that every rank must make. It returns on all of them, or raises on all of them."""
    with alone_in_task(), together():
        if world().size > 1:
            _agree(call, vars(options) if options else {})
        yield
        world().barrier(f"the end of {call}")


def alone_in_task() -> AbstractContextManager[None]:
    """A public call inside a task runs on this rank alone, with the task's share of its threads and memory."""
    return _alone() if in_task() else nullcontext()


@contextmanager
def _alone() -> Iterator[None]:
    outer, sharers = settings(), threads_at_work()
    held = max((job.reserved for job in _enclosing.get()), default=0)
    own = replace(
        outer,
        world=world().inner,
        threads=thread_count() if sharers == 1 else 1,
        memory=int(max(budget() - held, budget() / 4)) // sharers,
        checkpoint=None,
        quiet=True,
        is_on_threads=outer.is_on_threads or sharers > 1,
        seed_series=(SeedSeries(outer.seed, is_fixed=True), SeedSeries(outer.seed, is_fixed=True)),
    )
    with afresh(), in_force(own), statistics.apart():
        yield


@contextmanager
def in_this_process() -> Iterator[None]:
    """For a call that knows nothing of ranks, as one through another library. It saves and prints nothing."""
    if in_task():
        yield
        return
    (alone := World(neighbours_so_far())).is_inner = True
    with afresh(), in_force(replace(settings(), world=alone, checkpoint=None, quiet=True)):
        yield


def calling_ranks() -> World:
    """Those on which a public call would run now."""
    return world().inner if in_task() else world()


def check_ranks(ranks: World, what: str) -> None:
    """What is spread over some ranks cannot be used by others."""
    present = world_so_far()  # joining the launch's ranks could wait for ever for those that are not in a group
    if present and ranks is (present.inner if in_task() else present):
        return
    if in_task() or ranks.is_inner or (present and present.is_inner):
        raise InputError(
            f"{what} cannot be used across the edge of a mapper, a reducer or a task, since calls inside one run on "
            "that rank alone; make it where it is used, or pass plain data, such as to_arrow() or collect() gives"
        )
    raise InputError(f"{what} was made on another communicator; make it and use it under the same mf.options(comm=)")


def refuse_in_task(call: str) -> None:
    if in_task():
        raise InputError(f"{call} is collective, so it cannot be called from inside a mapper, a reducer or a task")


def _agree(call: str, arguments: Mapping[str, Any]) -> None:
    chosen = settings()
    compared = {name: value for name, value in arguments.items() if name not in Options._declared}
    compared |= {"seed": chosen.seed, "split_bytes": chosen.split_bytes}
    compared["checkpoint"] = chosen.checkpoint and chosen.checkpoint.path
    world().barrier("\n".join([call, *(_spelled(*option) for option in compared.items() if _is_plain(option[1]))]))
    if len(machines := world().machines) > 1:
        raise InputError(
            f"the ranks run on {' and '.join(machines)}, which round differently; choose nodes of one kind"
        )


def _spelled(name: str, value: Any) -> str:
    return f"{name}={os.fspath(value) if isinstance(value, os.PathLike) else value!r}".replace("\n", " ")


def _is_plain(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return len(parts) <= _LONGEST_OPTION and all(isinstance(part, _PLAIN) for part in parts)


def check_at_end(check: Callable[[], None]) -> None:
    """Have the innermost job in progress run `check` after its work, and after any later work of its result."""
    for job in _enclosing.get()[-1:]:
        job._checks.append(check)


def note(line: str) -> None:
    """Add a line to the summary of the job in progress, and to its `stats["notes"]`.

    Args:
        line: What the user may want to know, such as how many rounds were needed.
    """
    line = respelled(line)
    for job in _enclosing.get():
        if line not in job.notes:
            job.notes.append(line)


def warn(line: str) -> None:
    """As `note`. Python prints no summary, so there it is an InputWarning when the outermost job ends.

    Args:
        line: What the user must know.
    """
    note(line := respelled(line))
    for job in _enclosing.get():
        if line not in job.warnings:
            job.warnings.append(line)


def warn_now(line: str) -> None:
    """As `warn`, for a call that is too quick to be a job of its own."""
    if _enclosing.get():
        warn(line)
    else:
        _issue([line])


def _issue(lines: list[str]) -> None:
    for line in lines:
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
        own = takewhile(lambda module: module.startswith(("mapfold.", "contextlib")), modules)
        warnings.warn(line, InputWarning, stacklevel=len(list(own)) + 1)


def note_method(method: str) -> None:
    """Say in the summary which algorithm the job in progress has chosen.

    Args:
        method: Its name.
    """
    for job in _enclosing.get():
        job.method = method


def advice(**options: Any) -> str:
    """How to run the job with these further options: under a command, as a line to copy."""
    command = next((job.command for job in _enclosing.get() if job.command), None)
    if command is None:
        return "give " + ", ".join(f"{name}={value!r}" for name, value in options.items())
    words = ([flag(name)] if value is True else [flag(name), str(value)] for name, value in options.items())
    return f"run: {shlex.join(chain(command, *words))}"


def jobs_in_progress() -> tuple[Job, ...]:
    """The innermost last."""
    return _enclosing.get()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
