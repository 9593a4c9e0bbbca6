"""Sums by node or arc over batches of sources, which are tasks.

A task adds its sources in their order, and the tasks' sums are added in a form that no order changes. The ranks combine
theirs once, at the end or for a checkpoint: five words for each sum.
"""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from mapfold.jit import sums
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import LoopState, tasks, waves

BYTES_PER_SUM = 8 * sums.FLOAT_WORDS

#: Flat terms to add, and flat values of which the largest is kept.
Part = tuple[Array, Array]


def sum_over_sources(batches: Sequence[Array], sizes: tuple[int, int], work: Callable[[Array], Part]) -> Part:
    """Collective. `sizes` are the lengths of the two arrays that `work` gives for a batch."""
    states, largest = np.zeros((sizes[0], sums.FLOAT_WORDS), np.int64), np.zeros(sizes[1])
    places, lock = np.arange(sizes[0]), threading.Lock()

    def add(_: int, batch: Array) -> None:
        terms, values = work(batch)
        with lock:
            sums.add_floats(states, places, terms)
            np.maximum(largest, values, out=largest)

    def merge(left: Part, right: Part) -> Part:
        return sums.merged_floats(left[0], right[0]), np.maximum(left[1], right[1])

    def combined() -> Part:
        with statistics.phase("collate"):
            return world().allreduce((states, largest), merge)

    def load(saved: Part) -> None:
        if world().rank == 0:
            states[:], largest[:] = saved

    for span in waves("search", len(batches), LoopState.of_value("sums", combined, load)):
        tasks("search", Splits.of(batches[span]), add)
    states, largest = combined()
    return sums.float_totals(states), largest
