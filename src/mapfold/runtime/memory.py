"""The memory budget of a rank: how large it is, how it is divided, and refusing what cannot fit."""

import math

from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note_need
from mapfold.runtime.ranks import world
from mapfold.runtime.resources import node_memory, process_memory
from mapfold.runtime.settings import format_size, settings
from mapfold.runtime.threads import thread_count


def budget() -> int:
    """`--memory`, or this rank's share of the node less a fifth for the interpreter and the system."""
    return settings().memory or int(min(node_memory() // len(world().neighbours or [0]), process_memory())) * 4 // 5


def working_bytes() -> int:
    """How much one thread may gather to sort or combine. Doing so takes a few times as much."""
    return max(budget() // (10 * thread_count()), 1 << 10)


def require(what: str, *, divided: float = 0, each: float = 0, shared: float = 0, remedy: str = "") -> None:
    """Refuse a job that must hold `divided` bytes across the ranks, `each` on every rank and `shared` on every node."""
    each += shared / len(world().neighbours or [0])
    needed = divided / world().size + each
    note_need(what, needed)
    if needed <= budget():
        return
    remedies = [f"--memory {format_size(needed * 1.06)} if the machine has that much"]
    if divided and each < budget():
        remedies.append(f"{math.ceil(divided / (budget() - each)):,} ranks with the present budget each")
    raise InputError(
        f"{what} needs {format_size(needed)} of memory per rank, but the budget is {format_size(budget())}; "
        f"use {', or '.join(filter(None, [*remedies, remedy]))}"
    )
