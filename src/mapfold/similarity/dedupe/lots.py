"""Lots: some splits of one rank, which a task takes together. A shuffle has a part for each lot and partition."""

from collections.abc import Sequence

import numpy as np

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.splits import Splits
from mapfold.runtime.threads import thread_count

_LARGEST_LOT, _LOTS_PER_THREAD = 1 << 23, 4
#: A task may hold a few times its room.
_ROOMS = 4
#: Partitions are of this size, so that they fit the caches, until there are so many. Then they grow to the budget.
_CACHED_BYTES, _FEW_PARTITIONS, _LEAST_PART = 1 << 21, 512, 1 << 14


class Lots:
    """Collective. A window is a run of splits that holds about one lot for each rank."""

    def __init__(self, owners: Sequence[int], sizes: Sequence[int]) -> None:
        """`sizes` are in shingles."""
        self.room, self._threads = world().allreduce(working_bytes(), min), world().total(thread_count())
        self.split_owners, self.shingles = list(owners), sum(sizes)
        size = max(min(self.room // 4, _LARGEST_LOT, self.shingles // (_LOTS_PER_THREAD * self._threads)), 1)
        self._cheap_partitions = max(min(size // _LEAST_PART, _FEW_PARTITIONS), self._threads)
        members, totals = dict[tuple[int, int, int], list[int]](), dict[tuple[int, int], int]()
        for index, window in enumerate(((np.cumsum(sizes) - sizes) // (size * world().size)).tolist()):
            before = totals.get((window, owners[index]), 0)
            totals[window, owners[index]] = before + sizes[index]
            members.setdefault((window, owners[index], before // size), []).append(index)
        self.members, self.owners = list(members.values()), [owner for _, owner, _ in members]
        self.windows = np.array([window for window, _, _ in members], np.int64)
        self.of_split = np.zeros(len(owners), np.int64)
        for lot, own in enumerate(self.members):
            self.of_split[own] = lot

    def numbers(self) -> Splits[int]:
        return Splits(self.owners, lambda lot: lot)

    def partitions(self, size: float, copies: int) -> Splits[int]:
        """For so many bytes in all, of which a task holds so many copies."""
        count = max(min(size / _CACHED_BYTES, self._cheap_partitions), size * copies / (_ROOMS * self.room))
        return Splits.of(range(int(count) + 1)).dealt()
