"""The one shuffle. Parts wait in a Store, move in waves that bound the memory in transit, and arrive in a Store.

Each part has a place, such as the number of its split, so a partition's order does not depend on who sent what.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks

T = TypeVar("T")
U = TypeVar("U")

_WAVE_BYTES = 1 << 25
#: A partition, a place and a part.
_Parcel = tuple[int, Any, Stored[Any]]


class Shuffle(Generic[T]):
    """`owners` has the rank of each partition. Without it, a partition is a rank."""

    def __init__(self, owners: Sequence[int] | None = None) -> None:
        self.owners = range(world().size) if owners is None else owners
        self._store, self._parcels = Store(), list[_Parcel]()

    def __bool__(self) -> bool:
        return bool(self._parcels)

    def add(self, partition: int, place: Any, part: T | Stored[T], nbytes: int | None = None) -> None:
        """From any thread. The part must own its memory."""
        stored = part if isinstance(part, Stored) else self._store.put(part, nbytes)
        self._parcels.append((partition, place, stored))

    def finish(self, phase: str = "collate") -> defaultdict[int, list[Stored[T]]]:
        """The parts of this rank's partitions, in the order of their places. Collective."""
        ranks, queues = world(), defaultdict[int, list[_Parcel]](list)
        while self._parcels:  # so that a part is freed once it is sent
            queues[self.owners[self._parcels[-1][0]]].append(self._parcels.pop())
        arrived, store = queues.pop(ranks.rank, []), Store()
        # A wave has this much, or else one part, for each pair of ranks.
        cap = min(_WAVE_BYTES, budget() // 16) // ranks.size
        with statistics.phase(phase):
            while ranks.any(any(queues.values())):
                outgoing = {rank: _take(queue, cap) for rank, queue in queues.items() if queue}
                for wave in ranks.exchange(outgoing).values():
                    arrived += [(partition, place, store.put(part, size)) for partition, place, part, size in wave]
        partitions = defaultdict[int, list[Stored[T]]](list)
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
    wave: list[tuple[int, Any, Any, int]] = []
    while queue and (not wave or cap >= queue[-1][2].nbytes):
        partition, place, stored = queue.pop()
        wave.append((partition, place, stored.get(), stored.nbytes))
        cap -= stored.nbytes
    return wave
