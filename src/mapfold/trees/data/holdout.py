"""Which rows are held out of training. That depends on the seed and on their numbers in the table alone."""

from dataclasses import dataclass

import numpy as np

from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.settings import settings

_BLOCK = 1 << 14


@dataclass(frozen=True)
class Share:
    """The rows whose places, in a seeded shuffle of each block of rows, lie from `low` up to `high` of the block."""

    low: float
    high: float
    rows: int  # in the table
    series: int = 0  # shares of one series do not overlap by chance

    def holds(self, numbers: Array) -> Array:
        is_held = np.empty(len(numbers), bool)
        for block, at in positions_by_label(numbers.astype(np.int64) // _BLOCK):
            size = min(self.rows - block * _BLOCK, _BLOCK)
            places = np.random.default_rng([settings().seed, self.series, block]).permutation(size)
            own = places[numbers[at] % _BLOCK]
            is_held[at] = (round(self.low * size) <= own) & (own < round(self.high * size))
        return is_held
