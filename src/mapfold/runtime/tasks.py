"""The loops that every driver goes through. They supply the progress bar, the timing and checkpoints."""

import heapq
import operator
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, TypeVar

from mapfold.runtime import statistics, terminal
from mapfold.runtime.checkpoint.journal import Records
from mapfold.runtime.checkpoint.resume import current_checkpoint, next_series
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import JobError
from mapfold.runtime.job import current_job, note, plural
from mapfold.runtime.memory.mapped import drop_pages
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import ANYONE, Splits
from mapfold.runtime.supervision.signals import GRACE_SECONDS, saving_loop
from mapfold.runtime.threads import parallel, thread_count

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class LoopState:
    """What a loop needs to go on after a round. Its functions are collective, and none may depend on the ranks."""

    name: str
    save: Callable[[], Records]  # this rank's share
    load: Callable[[Mapping[str, Any]], None]
    is_current: Callable[[Mapping[str, Any]], bool] = lambda saved: True

    @staticmethod
    def of_value(name: str, get: Callable[[], Any], put: Callable[[Any], None]) -> "LoopState":
        """One value, which is the same on every rank."""
        return LoopState(name, lambda: from_root({name: get()}), lambda saved: put(saved[name]))


def from_root(values: dict[str, Any]) -> Records:
    """The records of values that every rank has."""
    return values.items() if world().rank == 0 else ()


def tasks(phase: str, splits: Splits[T], work: Callable[[int, T], R], *, threaded: bool = True) -> dict[int, R]:
    """Run work(index, split) once for each split: on its owner or, if it has none, on a rank that is idle.

    Collective. Returns this rank's results by index, in rising order. `work` must not communicate.
    """
    if (ranks := world()).size == 1 and len(splits) == 1:  # as most of a small job's are
        with statistics.phase(phase):
            (result,) = parallel(lambda index: _run(lambda: work(index, splits.load(index))), [0], 1)
        return {0: result}
    unowned = [index for index, owner in enumerate(splits.owners) if owner == ANYONE]
    owned = [index for index, owner in enumerate(splits.owners) if owner == ranks.rank]
    drawn = (unowned[ticket] for ticket in ranks.tickets(len(unowned)))
    indices = takewhile(lambda index: not ranks.halted(index), heapq.merge(owned, drawn))

    with statistics.phase(phase), _progress(phase, len(splits)) as show:

        def run(index: int) -> tuple[int, R]:
            try:
                result = _run(lambda: work(index, splits.load(index)))
            except Exception as error:
                ranks.report(error, index)
                raise
            show(index + 1)
            return index, result

        results = dict(parallel(run, indices, None if threaded and len(splits) > 1 else 1))
        ranks.barrier(f"the end of the {phase} tasks")
    return results


def all_tasks(phase: str, splits: Splits[T], work: Callable[[int, T], R], *, threaded: bool = True) -> list[R]:
    """As `tasks`, for small results that every rank needs: all of them, in split order."""
    mine = tasks(phase, splits, work, threaded=threaded)
    if world().size == 1:
        return list(mine.values())
    with statistics.phase(phase):
        merged = world().merge(mine)
    return [merged[index] for index in range(len(splits))]


def hold(phase: str, splits: Splits[T], work: Callable[[int, T], R]) -> Splits[R]:
    """As `tasks`, for results that later steps use: spread evenly over the ranks, and spilled past the budget."""
    dealt, store = splits.dealt(), Store()

    held = tasks(phase, dealt, lambda index, split: store.put(work(index, split)))
    return Splits(dealt.owners, held.__getitem__).then(Stored.get)


def rounds(phase: str, count: int, state: LoopState | None = None) -> Iterator[int]:
    """The numbers of up to `count` rounds that all ranks go through together.

    With `state`, a resumable job saves it between rounds, and starts after the last round that it has.
    """
    with _resumed(state, "round") as (first, save), statistics.phase(phase), _progress(phase, count) as show:
        for number in range(first, count):
            yield number
            show(number + 1)
            save(number + 1)


def waves(phase: str, count: int, state: LoopState) -> Iterator[slice]:
    """Spans that cover `count` tasks, whose results add up to `state` in a way that no order or grouping changes.

    There is one span, unless the job is resumable. Then the state is saved between spans, of a length that suits the
    interval, and the first starts where the saved state ends.
    """
    if (checkpoint := current_checkpoint()) is None:
        yield slice(0, count)
        return
    width = world().allreduce(thread_count(), operator.add)
    with _resumed(state, "task") as (first, save), _progress(phase, count) as show:
        while first < count:
            start = time.monotonic()
            yield slice(first, first := min(first + width, count))
            show(first)
            if world().broadcast(time.monotonic() - start < min(checkpoint.pace.interval, GRACE_SECONDS) / 4):
                width *= 2
            save(first)


@contextmanager
def _resumed(state: LoopState | None, unit: str) -> Iterator[tuple[int, Callable[[int], None]]]:
    """Loads the state. Yields how many units were done, and a function that takes that number and saves if due."""
    if state is None or (checkpoint := current_checkpoint()) is None:
        yield 0, lambda done: None
        return
    series, record, first, resume = next_series(state.name), f"{unit}s done", 0, current_job().resume
    if (saved := checkpoint.latest(series)) and state.is_current(saved):
        first = saved[record]
        with statistics.phase("checkpoint"):
            state.load(saved)
            statistics.count("tasks_restored", first if world().rank == 0 else 0)
        note(f"resumed after {plural(first, unit)}, from {checkpoint.folder}")

    def save(done: int) -> None:
        if is_due():
            checkpoint.save(series, chain(from_root({record: done}), state.save()))

    resume.is_in_saved_loop = True
    try:
        with saving_loop(), world().standing_vote(checkpoint.is_due) as is_due:
            yield first, save
    finally:
        resume.is_in_saved_loop = False


def _progress(phase: str, count: int) -> Any:
    return terminal.progress(phase, count, shown=world().rank == 0)


def _run(task: Callable[[], R]) -> R:
    """sys.exit(0) in a task would end the run with its work undone and a status that says otherwise."""
    try:
        result = task()
    except SystemExit as stop:
        raise JobError(f"a task called sys.exit({stop.code!r}) before the job was done") from None
    statistics.count("tasks_run", 1)
    drop_pages()
    return result
