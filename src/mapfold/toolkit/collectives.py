"""Messages between the ranks, for what neither a graph nor a shared table carries. One process needs no MPI."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import refuse_in_task

T = TypeVar("T")


def exchange(outgoing: Mapping[int, T]) -> dict[int, T]:
    """Send values to some ranks. Returns those that came, by sender in rising order. Collective.

    Args:
        outgoing: A value for each receiving rank, which may be this one. Arrays travel uncopied.
    """
    refuse_in_task("exchange")
    if not all(rank in range(world().size) for rank in outgoing):
        raise InputError(f"exchange takes a dict whose keys are ranks, from 0 to {world().size - 1}")
    return world().exchange(outgoing)


def allgather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks. Collective.

    Args:
        value: This rank's.
    """
    refuse_in_task("allgather")
    return world().allgather(value)


def allreduce(value: T, combine: Callable[[T, T], T]) -> T:
    """The ranks' values, combined into one that every rank gets. Collective.

    Args:
        value: This rank's. MPI itself combines arrays of integers or booleans by NumPy's add, minimum or maximum.
        combine: It must be exact, or the result depends on the number of ranks. For floats, use `exact_sum`.
    """
    refuse_in_task("allreduce")
    return world().allreduce(value, combine)
