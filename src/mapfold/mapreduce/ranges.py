"""Partitions by ranges of keys, for a global sort. The bounds come from an even sample, and so from the input alone."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from mapfold.mapreduce.batch import BATCH_BYTES, Batch, Stream, recut
from mapfold.mapreduce.columns import to_objects
from mapfold.mapreduce.keys import canonical, sort_key, sort_key_at
from mapfold.mapreduce.partitioning import default_partitions
from mapfold.mapreduce.sorting import sort_batches
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_SAMPLES_PER_PARTITION = 32


@dataclass(frozen=True)
class ByRange:
    bounds: list[Any]  # the sort key that opens each partition but the first
    owners: None = None

    @property
    def count(self) -> int:
        return len(self.bounds) + 1

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        ordered = batch.sorted()
        cuts = [bisect_left(range(len(batch)), bound, key=sort_key_at(ordered.keys)) for bound in self.bounds]
        for partition, (start, stop) in enumerate(pairwise([0, *cuts, len(batch)])):
            if start < stop:
                yield partition, ordered[start:stop].compacted()


def even_ranges(kept: Splits[Stream], lengths: list[int]) -> ByRange:
    """Collective. `lengths` are those of the splits, which can be read again."""
    partitions = default_partitions(len(kept))
    stride = max(1, sum(lengths) // (partitions * _SAMPLES_PER_PARTITION))
    firsts = [0, *accumulate(lengths)]

    def sample(index: int, stream: Stream) -> list[Any]:
        keys, position = [], firsts[index]
        for batch in stream.batches():
            if len(chosen := batch.keys[-position % stride :: stride]):
                keys += to_objects(canonical(chosen))
            position += len(batch)
        return keys

    keys = sorted(sort_key(key) for part in all_tasks("sort", kept, sample) for key in part)
    step = max(_SAMPLES_PER_PARTITION, -(-len(keys) // partitions))
    return ByRange(list(dict.fromkeys(keys[step::step])))


def in_key_order(stream: Stream) -> Stream:
    def batches() -> Iterator[Batch]:
        ordered, pair_bytes = sort_batches(stream.batches())
        yield from recut(ordered, max(1, int(BATCH_BYTES // max(pair_bytes, 1))))

    return Stream(batches=batches())
