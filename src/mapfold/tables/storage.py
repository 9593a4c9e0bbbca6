"""What the two ways of storing a table have in common."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from mapfold.mapreduce.columns.batch import Batch
from mapfold.mapreduce.columns.column import Column
from mapfold.runtime.arrays import Array
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits

#: Writes in order: each is a verb and its pairs.
Writes = list[tuple[str, Batch]]
Staged = list[tuple[str, Stored[Batch]]]
Accumulate = str | Callable[[Any, Any], Any]


class Storage(ABC):
    """`parts` holds this rank's partitions or, if the table is replicated, all. A partition that is absent is empty."""

    def __init__(self, accumulate: Accumulate, partitions: int) -> None:
        self.accumulate, self.partitions = accumulate, partitions
        self.parts: dict[int, Any] = {}
        self._store: weakref.ref[Store] | None = None

    @abstractmethod
    def checked(self, keys: Any) -> Column:
        """A user's keys, as the other methods take them."""

    @abstractmethod
    def partitions_of(self, keys: Column) -> Array: ...

    @abstractmethod
    def find(self, partition: int, key: Any, absent: Any) -> Any:
        """The key's value, or `absent` if it is not in that partition."""

    @abstractmethod
    def find_many(self, partition: int, keys: Column) -> tuple[Array, Column]:
        """Which of the keys are in that partition, and the values of those."""

    @abstractmethod
    def batch(self, partition: int) -> Batch:
        """The partition's pairs, in key order. They may be the table's own arrays."""

    @abstractmethod
    def stage(self, writes: Writes) -> Staged:
        """Take in one kernel's writes, on its thread. Returns those that must wait for the barrier in their order."""

    @abstractmethod
    def commit(self, writes: Splits[Staged], owners: list[int]) -> None:
        """Apply the puts and removals, and then the updates. Collective."""

    @abstractmethod
    def fill(self, partition: int, batch: Batch) -> None:
        """Set a partition to what `batch` returned, here or on another rank."""

    def hold(self, batch: Batch, nbytes: int) -> Stored[Batch]:
        """Until the barrier, within the budget. The scratch file goes with the last batch in it."""
        store = self._store() if self._store else None
        self._store = weakref.ref(store := store or Store())
        return store.put(batch, nbytes)

    def discard(self) -> None:  # noqa: B027
        """Forget what was staged, after a kernel has failed."""

    def bytes_of(self, partition: int) -> int:
        return int(self.parts[partition].nbytes) if partition in self.parts else 0
