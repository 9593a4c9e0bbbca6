"""The loops that every driver goes through. They supply the progress bar, the timing and checkpoints."""

import heapq
import operator
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain, takewhile
from typing import Any, TypeVar

from mapfold.runtime import ledger, terminal
from mapfold.runtime.errors import JobError
from mapfold.runtime.job import note, plural
from mapfold.runtime.mapped import drop_pages
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import Keeping, State, current_checkpoint, journal
from mapfold.runtime.signals import GRACE_SECONDS, saving_loop
from mapfold.runtime.splits import ANYONE, Splits
from mapfold.runtime.store import Store, Stored
from mapfold.runtime.threads import parallel, thread_count

T = TypeVar("T")
R = TypeVar("R")

_ROUNDS_DONE, _TASKS_DONE = "rounds done", "tasks done"


def tasks(
    phase: str,
    splits: Splits[T],
    work: Callable[[int, T], R],
    *,
    threaded: bool = True,
    keeping: Keeping[R] | None = None,
) -> dict[int, R]:
    """Run work(index, split) once for each split: on its owner or, if it has none, on a rank that is idle.

    Collective. Returns this rank's results by index, in rising order. `work` must not communicate.
    With `keeping`, a resumable job saves the results, and runs no task whose result it has.
    """
    ranks, done = world(), journal(keeping.name if keeping else None)
    unowned = [index for index, owner in enumerate(splits.owners) if owner == ANYONE]
    owned = [index for index, owner in enumerate(splits.owners) if owner == ranks.rank]
    drawn = (unowned[ticket] for ticket in ranks.tickets(len(unowned)))
    indices = takewhile(lambda index: not ranks.halted(index), heapq.merge(owned, drawn))

    with ledger.phase(phase), terminal.progress(phase, len(splits), shown=ranks.rank == 0) as show:

        def run(index: int) -> tuple[int, R]:
            try:
                if keeping and (name := str(keeping.label(index))) in done.saved:
                    result, measure = keeping.load(done.saved[name]), "tasks_restored"
                else:
                    result, measure = _without_exit(lambda: work(index, splits.load(index))), "tasks_run"
                    if keeping:
                        done.add(name, lambda: keeping.save(result))
            except Exception as error:
                ranks.report(error, index)
                raise
            ledger.count(measure, 1)
            drop_pages()
            show(index + 1)
            return index, result

        results = dict(parallel(run, indices, None if threaded and len(splits) > 1 else 1))
        done.close()
        ranks.barrier(f"the end of the {phase} tasks")
    return results


def all_tasks(phase: str, splits: Splits[T], work: Callable[[int, T], R], *, threaded: bool = True) -> list[R]:
    """As `tasks`, for small results that every rank needs: all of them, in split order."""
    mine = tasks(phase, splits, work, threaded=threaded)
    with ledger.phase(phase):
        merged = world().merge(mine)
    return [merged[index] for index in range(len(splits))]


def hold(phase: str, splits: Splits[T], work: Callable[[int, T], R], size: Callable[[R], int]) -> Splits[R]:
    """As `tasks`, for results that later steps use: spread evenly over the ranks, and spilled past the budget."""
    dealt, store = splits.dealt(), Store()

    def run(index: int, split: T) -> Stored[R]:
        return store.put(result := work(index, split), size(result))

    return Splits(dealt.owners, tasks(phase, dealt, run).__getitem__).then(Stored.get)


def rounds(phase: str, count: int, state: State | None = None) -> Iterator[int]:
    """The numbers of up to `count` rounds that all ranks go through together.

    With `state`, a resumable job saves it between rounds, and starts after the last round that it has.
    """
    ranks, first = world(), 0
    checkpoint = current_checkpoint() if state else None
    if state and checkpoint and (saved := checkpoint.latest(state.name)):
        first = saved[_ROUNDS_DONE]
        with ledger.phase("checkpoint"):
            state.load(saved)
            ledger.count("tasks_restored", first if ranks.rank == 0 else 0)
        note(f"resumed after {plural(first, 'round')}, from {checkpoint.folder}")
    saves = saving_loop() if checkpoint else nullcontext()
    with saves, ledger.phase(phase), terminal.progress(phase, count, shown=ranks.rank == 0) as show:
        for number in range(first, count):
            yield number
            show(number + 1)
            if state and checkpoint:
                checkpoint.save_if_due(state.name, partial(_snapshot, state, _ROUNDS_DONE, number + 1))


def waves(phase: str, count: int, state: State) -> Iterator[slice]:
    """Spans that cover `count` tasks, whose results add up to `state` in a way that no order or grouping changes.

    There is one span, unless the job is resumable. Then the state is saved between spans, of a length that suits the
    interval, and the first starts where the saved state ends.
    """
    ranks, checkpoint = world(), current_checkpoint()
    if checkpoint is None:
        yield slice(0, count)
        return
    first, width = 0, ranks.allreduce(thread_count(), operator.add)
    if saved := checkpoint.latest(state.name):
        first = saved[_TASKS_DONE]
        with ledger.phase("checkpoint"):
            state.load(saved)
            ledger.count("tasks_restored", first if ranks.rank == 0 else 0)
        note(f"resumed after {plural(first, 'task')}, from {checkpoint.folder}")
    with saving_loop(), terminal.progress(phase, count, shown=ranks.rank == 0) as show:
        while first < count:
            start = time.monotonic()
            yield slice(first, stop := min(first + width, count))
            first = stop
            show(first)
            if ranks.broadcast(time.monotonic() - start < min(checkpoint.pace.interval, GRACE_SECONDS) / 4):
                width *= 2
            checkpoint.save_if_due(state.name, partial(_snapshot, state, _TASKS_DONE, first))


def _snapshot(state: State, name: str, done: int) -> Iterator[tuple[str, Any]]:
    return chain([(name, done)] * (world().rank == 0), state.save())


def _without_exit(task: Callable[[], R]) -> R:
    """sys.exit(0) in a task would end the run with its work undone and a status that says otherwise."""
    try:
        return task()
    except SystemExit as stop:
        raise JobError(f"a task called sys.exit({stop.code!r}) before the job was done") from None
