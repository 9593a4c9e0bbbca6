"""Input cut into numbered pieces. The cut depends on the input alone; only who loads a piece depends on the ranks."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, NoReturn, TypeVar

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.settings import settings

T = TypeVar("T")
U = TypeVar("U")

#: The owner of a split that any rank can load.
ANYONE = -1


@dataclass(frozen=True)
class Splits(Generic[T]):
    owners: Sequence[int]
    load: Callable[[int], T]

    @staticmethod
    def of(items: Sequence[U]) -> "Splits[U]":
        """Items that every rank has."""
        return Splits([ANYONE] * len(items), items.__getitem__)

    @staticmethod
    def of_local(items: Sequence[U]) -> "Splits[U]":
        """Each rank's own items, in the order of the ranks. Collective."""
        counts = world().allgather(len(items))
        first = sum(counts[: world().rank])
        return Splits([rank for rank, count in enumerate(counts) for _ in range(count)], lambda i: items[i - first])

    def __len__(self) -> int:
        return len(self.owners)

    def __iter__(self) -> NoReturn:
        raise TypeError("these are spread over the ranks, so they cannot be looped over; give them to toolkit.tasks")

    @staticmethod
    def own(items: Sequence[U]) -> "Splits[U]":
        """Work that concerns this rank alone. The other ranks have their own, under the same numbers."""
        return Splits([world().rank] * len(items), items.__getitem__)

    @staticmethod
    def chain(parts: "Sequence[Splits[U]]") -> "Splits[U]":
        firsts = [0, *accumulate(map(len, parts))]

        def load(index: int) -> U:
            part = bisect_right(firsts, index) - 1
            return parts[part].load(index - firsts[part])

        return Splits([owner for part in parts for owner in part.owners], load)

    def then(self, step: Callable[[T], U]) -> "Splits[U]":
        return Splits(self.owners, lambda index: step(self.load(index)))

    def part(self, span: slice) -> "Splits[T]":
        return Splits(self.owners[span], lambda index: self.load(span.start + index))

    def mine(self) -> Iterator[T]:
        """The splits that this rank owns."""
        return (self.load(index) for index, owner in enumerate(self.owners) if owner == world().rank)

    def dealt(self) -> "Splits[T]":
        """With a fixed owner for each split, for data that stays where it is loaded."""
        size = world().size
        return Splits([i % size if owner == ANYONE else owner for i, owner in enumerate(self.owners)], self.load)


@dataclass(frozen=True)
class Local:
    part: Any


def local(part: Any) -> Local:
    """Say that an object in memory is this rank's part of the input, and not the whole. Parts join in rank order.

    Args:
        part: A table, a matrix, an array or a list.
    """
    return Local(part)


def unwrap(source: Any) -> tuple[Any, Callable[[Sequence[Any]], Splits[Any]]]:
    """An object in memory, and the function that makes Splits of pieces of it."""
    return (source.part, Splits.of_local) if isinstance(source, Local) else (source, Splits.of)


def split_size(total_bytes: int) -> int:
    """Small enough to keep many ranks busy, large enough that a task's overhead does not show."""
    return settings().split_bytes or min(max(total_bytes // 256, 1 << 18), 1 << 22)


def spans(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def row_spans(rows: int, total_bytes: int) -> list[slice]:
    """Rows in memory need no parsing, so their splits are of the largest size."""
    size = settings().split_bytes or min(max(total_bytes // 32, 1 << 20), 1 << 22)
    return spans(rows, max(1, size * rows // max(total_bytes, 1)))


def balanced(work: Sequence[int], count: int) -> list[int]:
    """One of `count` places for each piece of work: the largest first, to the place with the least."""
    loads, places = [(0, place) for place in range(count)], [0] * len(work)
    for piece in sorted(range(len(work)), key=lambda piece: -work[piece]):
        load, places[piece] = loads[0]
        heapq.heapreplace(loads, (load + work[piece], places[piece]))
    return places
