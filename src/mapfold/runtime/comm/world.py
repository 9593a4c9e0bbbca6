"""The ranks of a run. World itself is the single process, which never loads MPI; MpiWorld overrides it."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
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
    #: How many of the ranks are on this node.
    node_size = 1
    #: Whether it is the `inner` of another.
    is_inner = False
    #: Whether its communicator has been freed.
    is_closed = False

    def __init__(self, neighbours: list[set[int]] | None = None) -> None:
        #: The cores that each process of the launch on this node may use; None where this is the only one.
        self.neighbours = neighbours
        #: For things that the ranks make together, such as tables.
        self.serial_numbers = count()
        #: The ranks' architectures, if there are several ranks.
        self.machines: list[str] = []

    @property
    def comm(self) -> Any:
        """The mpi4py communicator. Asking for it loads MPI."""
        from mpi4py import MPI

        return MPI.COMM_SELF

    @cached_property
    def inner(self) -> "World":
        """This rank alone, as the calls inside its tasks see it."""
        (alone := World(self.neighbours)).is_inner = True
        return alone

    def __repr__(self) -> str:
        return f"<rank {self.rank} of {self.size}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """What is sent or saved belongs to no ranks."""
        return World, ()

    def barrier(self, call: str = "barrier") -> None:
        """Wait for every rank; `call` names what they should all be doing, with a line for each of its options."""

    def add_up(self, numbers: Sequence[int]) -> list[int]:
        """The ranks' totals of up to five numbers, each within ±2⁴⁰. It costs no more than a barrier."""
        return list(numbers)

    def deliver(
        self,
        outgoing: Iterable[tuple[int, T]],
        receive: Callable[[int, T], None],
        limit: int = 1 << 62,
        number: int = 0,
    ) -> int:
        """Send each (rank, value), and call receive(sender, value) for what comes, in no fixed order.

        About `limit` bytes are on their way to or from a rank at once. Returns the ranks' total of `number`.
        """
        for _, value in outgoing:
            receive(0, value)
        return number

    def exchange(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        """Send outgoing[r] to rank r. Returns what came, by sender in rising order."""
        received: dict[int, T] = {}
        self.deliver(outgoing.items(), received.__setitem__)
        return dict(sorted(received.items()))

    def exchange_in_step(self, make: Callable[[], Mapping[int, T]], partners: Collection[int]) -> dict[int, T]:
        """As `exchange` of make(), between ranks that each have all the others as partners. No other rank takes part.

        Calls "in step" have no roll call. They are for a driver's inner loop, where the ranks cannot differ in their
        calls. A failure in `make` travels with the data. One elsewhere since the last collective ends the run.
        This one must be followed by a call that is not in step.
        """
        return dict(make())

    def allreduce_in_step(self, fill: Callable[[Any], None], totals: Any, combine: Any) -> None:
        """fill(totals) gives this rank's part of an array, which NumPy's `add` or `maximum` then combines in place."""
        fill(totals)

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
        return bool(self.add_up([bool(flag)])[0])

    def total(self, number: int) -> int:
        """Of the ranks' counts."""
        high, low = self.add_up(divmod(number, 1 << 40))
        return (high << 40) + low

    def total_before(self, number: int) -> int:
        """Of the counts of the ranks before this one."""
        return sum(self.allgather(number)[: self.rank])

    @contextmanager
    def standing_vote(self, ballot: Callable[[], bool]) -> Iterator[Callable[[], bool]]:
        """Yields a function like any(ballot()), which reads the answer from the last collective if that is new."""
        yield ballot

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
