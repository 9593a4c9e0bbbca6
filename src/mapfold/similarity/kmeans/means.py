"""The sums of each cluster's rows, in which order cannot matter. So a round adds and subtracts only the rows that move.

A value is cut into two integers on a grid that is fixed for its column. They keep 124 - 2 log₂(rows) bits below the
column's largest value. A round sends 16 bytes for each value of a centre.
"""

import threading
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.comm.ranks import world

_LEAST_EXPONENT = -900


class _Grid(NamedTuple):
    scales: Array  # by column, to the first integer
    step: float  # from what that leaves to the second


class Sums:
    """By cluster, the first integers, the second ones, and the count."""

    def __init__(self, clusters: int, rows: int, largest: Array) -> None:
        bits, self._shape = 62 - rows.bit_length(), (clusters, 2 * len(largest) + 1)
        self._grid = _Grid(np.ldexp(1.0, bits - np.maximum(np.frexp(largest)[1], _LEAST_EXPONENT)), 2.0**bits)
        self._by_thread: dict[int, Array] = {}

    def move(self, cells: Array, old: Array, new: Array, sums: Array | None = None) -> None:
        """Rows go from their old clusters, or from -1, to their new ones: in `sums`, or else in this thread's share."""
        if sums is None and (sums := self._by_thread.get(thread := threading.get_ident())) is None:
            sums = self._by_thread[thread] = np.zeros(self._shape, np.int64)
        _move(read_only(cells), old, new, self._grid, sums)

    def totals(self) -> Array:
        """Collective."""
        return world().allreduce(sum(self._by_thread.values(), np.zeros(self._shape, np.int64)), np.add)

    def means(self, totals: Array, before: Array) -> Array:
        """An empty cluster keeps its centre from before. Equal rows have just their own value."""
        _means(totals, self._grid, centres := before.copy())
        return centres


@inlined_kernel
def _add(values: Array, sign: float, grid: _Grid, sums: Array) -> None:
    firsts, seconds = sums[: len(values)], sums[len(values) :]
    for column in range(len(values)):
        scaled = sign * values[column] * grid.scales[column]
        first = np.rint(scaled)
        firsts[column] += np.int64(first)
        seconds[column] += np.int64(np.rint((scaled - first) * grid.step))
    sums[len(sums) - 1] += np.int64(sign)


@lean_kernel
def _move(cells: Array, old: Array, new: Array, grid: _Grid, sums: Array) -> None:
    for row in range(len(cells)):
        if old[row] != new[row]:
            for cluster, sign in ((old[row], -1.0), (new[row], 1.0)):
                if cluster >= 0:
                    _add(cells[row], sign, grid, sums[cluster])


@lean_kernel
def _means(totals: Array, grid: _Grid, centres: Array) -> None:
    width = centres.shape[1]
    for cluster in range(len(centres)):
        count = totals[cluster, 2 * width]
        for column in range(width if count else 0):
            first, rest = divmod(totals[cluster, column], count)
            second, least = divmod(totals[cluster, width + column], count)
            fraction = rest / count + (second + least / count) / grid.step
            centres[cluster, column] = (first + fraction) / grid.scales[column]
