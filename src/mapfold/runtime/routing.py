"""A shuffle of whole arrays: tasks cut their splits into parts, and each part goes to the rank of its destination."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from mapfold.runtime import ledger
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store, Stored, deliver
from mapfold.runtime.tasks import tasks

T = TypeVar("T")


def routed(
    phase: str, splits: Splits[T], cut: Callable[[T], Iterable[tuple[int, Any]]], owners: Sequence[int]
) -> dict[int, list[Stored[Any]]]:
    """The parts for this rank's destinations, in split order. Collective.

    `cut` gives (destination, part), where a part has `nbytes` and owns its memory. `owners` is by destination.
    """
    store = Store()

    def route(index: int, split: T) -> list[tuple[int, tuple[int, int], Stored[Any]]]:
        return [(owners[place], (place, index), store.put(part, part.nbytes)) for place, part in cut(split)]

    parcels, arrived = tasks(phase, splits, route), dict[int, list[Stored[Any]]]()
    with ledger.phase("collate"):
        for (place, _), part in sorted(deliver(p for i in list(parcels) for p in parcels.pop(i)), key=lambda p: p[0]):
            arrived.setdefault(place, []).append(part)
    return arrived
