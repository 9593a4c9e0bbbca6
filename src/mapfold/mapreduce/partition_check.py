"""Checks that a user's `partition_by` sends equal keys to one partition, on every rank and at every call.

Each key is folded with the least and the greatest partition that it was sent to, which costs a second, small shuffle.
"""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from mapfold.mapreduce.batch import Batch, Stream
from mapfold.mapreduce.columns import to_objects
from mapfold.mapreduce.keys import hash_keys
from mapfold.mapreduce.partitioning import ByKey, by_number
from mapfold.mapreduce.rank_totals import RankTotals
from mapfold.runtime import statistics
from mapfold.runtime.errors import InputError
from mapfold.runtime.tasks import all_tasks


class CheckedByKey:
    def __init__(self, by_key: ByKey) -> None:
        self._by_key, self.count, self.owners = by_key, by_key.count, by_key.owners
        self._extremes = RankTotals("min", ByKey(min(by_key.count, 64)))

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        numbers = self._by_key.numbers(batch.keys)
        self._extremes.add(0, Batch(batch.keys, np.column_stack([numbers, -numbers]).astype(np.int32)))
        return by_number(batch, numbers)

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
            parts = self._extremes.finish()
        return sum(total for part in parts for total in all_tasks("collate", part, check)) % 2**64


def two_partitions(key: Any) -> InputError:
    return InputError(
        f"partition_by gave the key {reprlib.repr(key)} two different partitions. It must give equal keys one answer "
        "in every process, which Python's hash does not do for text; return the text itself, and Mapfold hashes it"
    )
