"""The ranks of a run. World itself is the single process, which never loads MPI; MpiWorld overrides it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from mapfold.runtime import terminal
from mapfold.runtime.errors import Failure

T = TypeVar("T")
K = TypeVar("K")


class World:
    """`rank` of `size` processes. Methods are collective unless they say otherwise."""

    rank = 0
    size = 1
    #: The lowest rank on this node.
    node_leader = 0

    def __init__(self) -> None:
        #: The cores that each rank on this node may use; None where this is the only one.
        self.neighbours: list[set[int]] | None = None
        #: The ranks' architectures, if there are several ranks.
        self.machines: list[str] = []

    @property
    def comm(self) -> Any:
        """The mpi4py communicator. Asking for it loads MPI."""
        from mpi4py import MPI

        return MPI.COMM_SELF

    def __repr__(self) -> str:
        return f"<rank {self.rank} of {self.size}>"

    def barrier(self, call: str = "barrier") -> None:
        """Wait for every rank; `call` names what they should all be doing, with a line for each of its options."""

    def exchange(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        """Send outgoing[r] to rank r. Returns what came, by sender in rising order."""
        return dict(outgoing)

    def broadcast(self, value: T | None, root: int = 0) -> T:
        return value  # type: ignore[return-value]

    def gather(self, value: T, root: int = 0) -> list[T]:
        """Every rank's value on the root; an empty list elsewhere."""
        return list(self.exchange({root: value}).values())

    def allgather(self, value: T) -> list[T]:
        return self.broadcast(self.gather(value))

    def allreduce(self, value: T, combine: Callable[[T, T], T]) -> T:
        """Combine up a binary tree, lower ranks on the left. `combine` must be exact, or ranks change the result."""
        step = 1
        while step < self.size:
            sends = self.rank % (2 * step) == step
            for received in self.exchange({self.rank - step: value} if sends else {}).values():
                value = combine(value, received)
            step *= 2
        return self.broadcast(value)

    def any(self, flag: bool) -> bool:
        return flag

    def union(self, items: set[T]) -> set[T]:
        return self.allreduce(items, lambda left, right: left | right)

    def merge(self, items: dict[K, T]) -> dict[K, T]:
        """All the ranks' dicts as one."""
        return {key: value for part in self.allgather(items) for key, value in part.items()}

    def on_root(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 and tell every rank its answer."""
        return self.broadcast(work() if self.rank == 0 else None)

    def tickets(self, count: int) -> Iterator[int]:
        """Numbers below `count`, each drawn by exactly one rank as it falls idle."""
        return iter(range(count))

    def report(self, error: BaseException, task: int) -> None:
        """Tell the other ranks at once that a task failed here. Not collective."""

    def halted(self, task: int) -> bool:
        """Whether something before this task has failed on some rank. Not collective."""
        return False

    def share(self, error: BaseException) -> BaseException:
        """Join the other ranks at their next collective, and return the earliest error, which they all raise."""
        return error

    def abort(self, failure: Failure) -> NoReturn:
        """End every rank with one message. Not collective."""
        terminal.complain(failure.message)
        sys.exit(failure.status)
