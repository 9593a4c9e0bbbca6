"""How a rank's budget is divided, and refusing what cannot fit.

A job says what it must hold before it does. What is left is spare, and stores and shuffles take their shares of that.
"""

import math
from collections.abc import Callable
from typing import Any

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import jobs_in_progress
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.settings import format_size
from mapfold.runtime.threads import thread_count, wanted_threads

#: Taken from the allowance for the interpreter, so that a job that just fits does not crawl.
_LEAST_SPARE = 1 << 26

#: Called when less is spare than before.
on_shrinking: list[Callable[[], None]] = []


def spare() -> int:
    reserved = max((job.reserved for job in jobs_in_progress()), default=0)
    return int(max(budget() - reserved, min(budget(), _LEAST_SPARE)))


def working_bytes() -> int:
    """How much one thread may gather to sort or combine. Doing so takes a few times as much."""
    return max(spare() // (10 * thread_count()), 1 << 10)


def keep(what: str, size: float) -> None:
    """The job holds this on every rank until it ends, beside whatever it requires."""
    for job in jobs_in_progress()[-1:]:
        job.kept[what] = size


def hold(what: str, *, divided: float = 0, each: float = 0, later: float = 0, owner: object = None) -> None:
    """As `require`, for what then stays until the job ends, or its `owner` is freed.

    A further call with that owner, or else of the same name, replaces this one.
    """
    kept: Any = {}
    for job in jobs_in_progress()[-1:]:
        kept = job.kept if owner is None else job.owned
    key = what if owner is None else owner
    kept.pop(key, None)
    require(what, divided=divided, each=each, later=later)
    kept[key] = divided / world().size + each


def fits(*, each: float = 0, shared: float = 0) -> bool:
    return _needed(0, each, shared) <= budget()


def require(
    what: str, *, divided: float = 0, each: float = 0, shared: float = 0, later: float = 0, remedy: str = ""
) -> None:
    """Refuse a job that must hold `divided` bytes across the ranks, `each` on every rank and `shared` on every node.

    `later` bounds what a rank may need in the job's further steps, so that the advised budget is enough for those too.
    """
    needed = _needed(divided, each, shared)
    for job in jobs_in_progress():
        job.needs[what] = needed
    if needed <= budget():
        _reserve(needed)
        return
    # A larger budget would let more threads run, and they would need more again.
    threads = f" --threads={thread_count()}" if thread_count() < wanted_threads() else ""
    advised = format_size(1.06 * max(needed, _needed(0, later, 0)))
    remedies = [f"--memory={advised}{threads} if the machine has that much"]
    remedies[0] += ", which allows for the job's later steps" if later > needed else ""
    if divided and (room := budget() - _needed(0, each, shared)) > 0:
        remedies.append(f"{math.ceil(divided / room):,} ranks with the present budget each")
    raise InputError(
        f"{what} needs {format_size(needed)} of memory per rank, but the budget is {format_size(budget())}; "
        f"use {', or '.join(filter(None, [*remedies, remedy]))}"
    )


def _needed(divided: float, each: float, shared: float) -> float:
    kept = sum(size for job in jobs_in_progress() for size in (*job.kept.values(), *job.owned.values()))
    return divided / world().size + each + shared / world().node_size + kept


def _reserve(size: float) -> None:
    for job in jobs_in_progress()[-1:]:
        if size > job.reserved:
            job.reserved = size
            for shrink in on_shrinking:
                shrink()
