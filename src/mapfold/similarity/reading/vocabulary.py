"""Numbers the features from the rarest. A rank holds its share of the vocabulary, and only while it is numbered."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.data.nodes.directory import Directory
from mapfold.data.nodes.spread import in_order
from mapfold.jit.hashing import TEXT
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits
from mapfold.similarity.reading.batches import Batch


class Frequencies(NamedTuple):
    """How many rows hold each feature. Equal counts come in runs, of which n entries can make at most √(2n)."""

    starts: Array  # each run's first feature, and then the number of features
    counts: Array

    @property
    def width(self) -> int:
        return int(self.starts[-1])

    def of(self, features: Array) -> Array:
        return self.counts[np.searchsorted(self.starts, features, "right") - 1]


def numbered_features(batches: Splits[Batch]) -> tuple[Frequencies, Callable[[int], Array]]:
    """The function gives the numbers of the features of one of this rank's batches. Ties go by name. Collective."""
    has_text = world().any(any(batch.features.type == TEXT for batch in batches.mine()))
    directory = Directory(TEXT if has_text else pa.int64())

    def enter(_: int, batch: Batch) -> tuple[int, list[Array]]:
        return directory.code([batch.features], np.bincount(batch.entries.columns, minlength=len(batch.features)))

    coded = directory.hold("map", batches, enter)
    with statistics.phase("collate"):
        require("numbering the features", divided=directory.extent().table_bytes * world().size)
        features, counts = directory.contents()
        keys, numbers = in_order(pa.array(counts << 31 | in_order(features)[1]))
        meanings = directory.answer(numbers)
        rising = keys.own.to_numpy() >> 31
        firsts = run_starts(rising)[:-1]
        starts, counts = np.concatenate(world().allgather(np.array([keys.start + firsts, rising[firsts]])), axis=1)

    def numbers_of(index: int) -> Array:
        dictionary, (places,) = coded.load(index)
        return meanings(dictionary).take(places)

    return Frequencies(np.append(starts, len(keys)), counts), numbers_of
