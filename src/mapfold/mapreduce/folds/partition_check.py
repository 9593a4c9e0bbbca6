"""Checks that a user's `partition_by` sends equal keys to one partition, on every rank and at every call.

Each key is folded with the least and the greatest partition that it was sent to, which costs a second, small shuffle.
"""

import reprlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import Batch, Stream
from mapfold.mapreduce.columns.column import Column, to_objects
from mapfold.mapreduce.columns.keys import hash_keys
from mapfold.mapreduce.folds.rank_totals import RankTotals
from mapfold.mapreduce.partitioning import ByKey, Partitioner, by_key, by_number
from mapfold.mapreduce.plan import Plan
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError, is_users
from mapfold.runtime.tasks import all_tasks

_EXTREMES = ("min", "int32", (2,))


def partitioned(
    plan: Plan[Stream], step: Callable[[Partitioner], Plan[Stream]], partitions: int | None, partition_by: Any
) -> Plan[Stream]:
    """What the step, which shuffles this plan, makes of it. Collective."""
    partitioner = by_key(len(plan.splits), partitions, partition_by)
    if not is_users(partition_by):
        return step(partitioner)
    outcome = step(checked := _CheckedByKey(partitioner))
    places = checked.verify()
    return replace(outcome, origin=outcome.origin and (*outcome.origin, places))


class _CheckedByKey:
    def __init__(self, by_key: ByKey) -> None:
        self._by_key, self.count, self.owners = by_key, by_key.count, by_key.owners
        self._extremes = RankTotals(ByKey(min(by_key.count, 64)))

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        return by_number(batch, self.numbers(batch.keys))

    def numbers(self, keys: Column) -> Array:
        numbers = self._by_key.numbers(keys)
        self._extremes.add(0, _EXTREMES, Batch(keys, np.column_stack([numbers, -numbers]).astype(np.int32)))
        return numbers

    def verify(self) -> int:
        """After the shuffle. Returns a checksum of where the keys went, which another run may not share. Collective."""

        def check(_: int, stream: Stream) -> int:
            total = 0
            for batch in stream.batches():
                least, greatest = batch.values[:, 0], -batch.values[:, 1]
                if len(odd := np.flatnonzero(least != greatest)):
                    raise two_partitions(to_objects(batch.keys[odd[0] : odd[0] + 1])[0])
                total += int((hash_keys(batch.checked().keys) * (least + 1).astype(np.uint64)).sum())
            return total

        with statistics.phase("collate"):
            parts = [totals.in_any_order() for totals in self._extremes.finish().values()]
        return sum(total for part in parts for total in all_tasks("collate", part, check)) % 2**64


def two_partitions(key: Any) -> InputError:
    return InputError(
        f"partition_by gave the key {reprlib.repr(key)} two different partitions. It must give equal keys one answer "
        "in every process, which Python's hash does not do for text; return the text itself, and Mapfold hashes it"
    )
