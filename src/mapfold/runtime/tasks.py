"""The two loops that every driver goes through. They supply the progress bar, the timing and the task count."""

import heapq
import threading
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import TypeVar

from mapfold.runtime import ledger, terminal
from mapfold.runtime.errors import JobError
from mapfold.runtime.memory import budget, require
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import ANYONE, Splits
from mapfold.runtime.threads import parallel

T = TypeVar("T")
R = TypeVar("R")


def tasks(phase: str, splits: Splits[T], work: Callable[[int, T], R], *, threaded: bool = True) -> dict[int, R]:
    """Run work(index, split) once for each split: on its owner or, if it has none, on a rank that is idle.

    Collective. Returns this rank's results by index, in rising order. `work` must not communicate.
    """
    ranks = world()
    unowned = [index for index, owner in enumerate(splits.owners) if owner == ANYONE]
    owned = [index for index, owner in enumerate(splits.owners) if owner == ranks.rank]
    drawn = (unowned[ticket] for ticket in ranks.tickets(len(unowned)))
    indices = takewhile(lambda index: not ranks.halted(index), heapq.merge(owned, drawn))

    with ledger.phase(phase), terminal.progress(phase, len(splits), shown=ranks.rank == 0) as show:

        def run(index: int) -> tuple[int, R]:
            try:
                result = _without_exit(lambda: work(index, splits.load(index)))
            except Exception as error:
                ranks.report(error, index)
                raise
            ledger.count("tasks_run", 1)
            show(index + 1)
            return index, result

        results = dict(parallel(run, indices, None if threaded and len(splits) > 1 else 1))
        ranks.barrier(f"the end of the {phase} tasks")
    return results


def all_tasks(phase: str, splits: Splits[T], work: Callable[[int, T], R], *, threaded: bool = True) -> list[R]:
    """As `tasks`, for small results that every rank needs: all of them, in split order."""
    mine = tasks(phase, splits, work, threaded=threaded)
    with ledger.phase(phase):
        merged = world().merge(mine)
    return [merged[index] for index in range(len(splits))]


def hold(phase: str, what: str, splits: Splits[T], work: Callable[[int, T], R], size: Callable[[R], int]) -> Splits[R]:
    """As `tasks`, for results that stay in memory, spread evenly over the ranks.

    As soon as they pass the budget, the job is refused with an estimate of the whole.
    """
    dealt = splits.dealt()
    sizes: list[int] = []
    share = max(1, sum(owner == world().rank for owner in dealt.owners))
    lock, total = threading.Lock(), 0

    def run(index: int, split: T) -> R:
        nonlocal total
        result = work(index, split)
        with lock:
            sizes.append(size(result))
            total += sizes[-1]
            if total > budget():
                require(what, divided=total / len(sizes) * share * world().size)
        return result

    return Splits(dealt.owners, tasks(phase, dealt, run).__getitem__)


def rounds(phase: str, count: int) -> Iterator[int]:
    """The numbers of up to `count` rounds that all ranks go through together."""
    with ledger.phase(phase), terminal.progress(phase, count, shown=world().rank == 0) as show:
        for number in range(count):
            yield number
            show(number + 1)


def _without_exit(task: Callable[[], R]) -> R:
    """sys.exit(0) in a task would end the run with its work undone and a status that says otherwise."""
    try:
        return task()
    except SystemExit as stop:
        raise JobError(f"a task called sys.exit({stop.code!r}) before the job was done") from None
