"""What a table is made with, checked, and the storage that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.mapreduce.partitioning import MOST_PARTITIONS
from mapfold.runtime.errors import InputError, check_choice, check_whole
from mapfold.runtime.memory.reservations import require
from mapfold.tables.dense_storage import DenseStorage
from mapfold.tables.sorted_storage import SortedStorage
from mapfold.tables.storage import Accumulate, Storage


@dataclass(frozen=True)
class Design:
    accumulate: Accumulate
    partitions: int | None
    partition_by: Callable[[Any], Any] | None
    size: int | Sequence[int] | None
    shape: tuple[int, ...]
    dtype: Any
    replicated: bool

    def storage(self) -> Storage:
        if not callable(self.accumulate):
            check_choice("accumulate", self.accumulate, ("sum", "min", "max", "replace"))
        if self.partitions is not None:
            check_whole("partitions", self.partitions, 1, MOST_PARTITIONS)
        partitions = self.partitions or 64
        if self.size is None:
            if self.shape or self.dtype is not None:
                raise InputError("shape and dtype are for a table with a size; any other takes them from its values")
            return SortedStorage(self.accumulate, partitions, self.partition_by)
        if self.partition_by is not None or callable(self.accumulate):
            raise InputError(
                "a table with a size is cut into ranges, and has a built-in accumulator; leave the size out"
            )
        if isinstance(self.size, Sequence):
            bounds = [int(bound) for bound in self.size]
            if (
                len(bounds) < 2
                or bounds[0]
                or bounds != sorted(bounds)
                or self.partitions not in (None, len(bounds) - 1)
            ):
                raise InputError(
                    "a size that is a list holds each partition's first key, rising from 0, and then the end"
                )
        else:
            check_whole("size", self.size, 0)
            bounds = [int(self.size) * number // partitions for number in range(partitions + 1)]
        if (dtype := np.dtype(self.dtype or np.float64)).kind not in "biuf":
            raise InputError(f"a table with a size holds real numbers, not {dtype}")
        dense = DenseStorage(self.accumulate, bounds, tuple(np.atleast_1d(self.shape).astype(int).tolist()), dtype)
        values = bounds[-1] * (dtype.itemsize * int(np.prod(dense.shape)) + 1)
        require("the table", divided=values + dense.update_bytes, each=values if self.replicated else 0)
        return dense
