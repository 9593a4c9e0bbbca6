"""The one shuffle. Parts wait in a Store, move in messages of which only a few are under way, and arrive in a Store.

Each part has a place, such as the number of its split, so a partition's order does not depend on who sent what.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks

T = TypeVar("T")
U = TypeVar("U")

#: On its way to or from a rank at once, however many ranks there are; and the messages that make this up.
_MOVING_BYTES, _MESSAGES = 1 << 24, 8
#: A partition, a place and a part.
_Parcel = tuple[Any, Any, Stored[Any]]


class Shuffle(Generic[T]):
    """`owners` has the rank of each partition. Without it, a partition is a rank."""

    def __init__(self, owners: Sequence[int] | None = None) -> None:
        self.owners = range(world().size) if owners is None else owners
        self._store, self._queues = Store(), dict[int, list[_Parcel]]()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(
        self, partition: Any, place: Any, part: T | Stored[T], nbytes: int | None = None, rank: int | None = None
    ) -> None:
        """From any thread. The part must own its memory. With its `rank`, a partition may be anything that sorts."""
        stored = part if isinstance(part, Stored) else self._store.put(part, nbytes)
        self._queues.setdefault(self.owners[partition] if rank is None else rank, []).append((partition, place, stored))

    def finish(self, phase: str = "collate") -> defaultdict[Any, list[Stored[T]]]:
        """The parts of this rank's partitions, in the order of their places. Collective."""
        ranks, queues, self._queues = world(), self._queues, {}
        arrived, store = queues.pop(ranks.rank, []), Store()
        limit = min(_MOVING_BYTES, budget() // 16)

        def messages() -> Iterator[tuple[int, list[Any]]]:
            while queues:
                for rank in sorted(queues, key=lambda rank: (rank - ranks.rank) % ranks.size):  # not all to one at once
                    yield rank, _take(queues[rank], limit // _MESSAGES)
                    if not queues[rank]:
                        del queues[rank]

        def receive(_: int, message: list[Any]) -> None:
            arrived.extend((partition, place, store.put(part, size)) for partition, place, part, size in message)

        with statistics.phase(phase):
            ranks.deliver(messages(), receive, limit)
        partitions = defaultdict[Any, list[Stored[T]]](list)
        for partition, _, stored in sorted(arrived, key=operator.itemgetter(0, 1)):
            partitions[partition].append(stored)
        return partitions


def shuffle(
    phase: str, splits: Splits[U], cut: Callable[[U], Iterable[tuple[int, T]]], owners: Sequence[int] | None = None
) -> defaultdict[int, list[Stored[T]]]:
    """Tasks cut the splits into (partition, part). Returns this rank's partitions, in split order. Collective."""
    parts = Shuffle[T](owners)

    def send(index: int, split: U) -> None:
        for number, (partition, part) in enumerate(cut(split)):
            parts.add(partition, (index, number), part)

    tasks(phase, splits, send)
    return parts.finish()


def _take(queue: list[_Parcel], cap: int) -> list[tuple[int, Any, Any, int]]:
    """Parts of so many bytes, or else one."""
    message: list[tuple[int, Any, Any, int]] = []
    while queue and (not message or cap >= queue[-1][2].nbytes):
        partition, place, stored = queue.pop()
        message.append((partition, place, stored.get(), stored.nbytes))
        cap -= stored.nbytes
    return message
