"""The sums of each cluster's rows, in which order cannot matter. So a round adds and subtracts only the rows that move.

A value is cut into integers on a grid that is fixed for its column: as many as hold every digit of every value, which
is usually two. A round sends those for each value of a centre.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import keep
from mapfold.runtime.threads import thread_count

#: Beside the least that the largest value may be, a smaller one needs no digits.
_NEGLIGIBLE = 1e-90


class _Grid(NamedTuple):
    scales: Array  # by column, to the first integer
    step: float  # from what one integer leaves to the next


class Sums:
    """By cluster, each column's first integer, then each one's second and so on, and last the count."""

    def __init__(self, clusters: int, rows: int, sizes: Array, digits: int) -> None:
        """`sizes` are each column's least above 0 and its largest, of floats with so many binary digits."""
        bits, (least, largest) = 62 - rows.bit_length(), np.frexp(np.maximum(sizes, _NEGLIGIBLE))[1]
        count = -(-int((largest - np.minimum(least, largest)).max() + digits) // bits)
        self._grid, self._shape = _Grid(np.ldexp(1.0, bits - largest), 2.0**bits), (clusters, count * len(least) + 1)
        self._by_thread: dict[int, Array] = {}
        keep("the sums of the clusters", 8 * math.prod(self._shape) * (thread_count() + 2))

    def move(self, cells: Array, old: Array, new: Array, sums: Array | None = None) -> None:
        """Rows go from their old clusters, or from -1, to their new ones: in `sums`, or else in this thread's share."""
        if sums is None and (sums := self._by_thread.get(thread := threading.get_ident())) is None:
            sums = self._by_thread[thread] = np.zeros(self._shape, np.int64)
        _move(read_only(cells), old, new, self._grid, np.empty(cells.shape[1]), sums)

    def totals(self) -> Array:
        """Collective."""
        return world().allreduce(sum(self._by_thread.values(), np.zeros(self._shape, np.int64)), np.add)

    def means(self, totals: Array, before: Array) -> Array:
        """An empty cluster keeps its centre from before. Equal rows have just their own value."""
        _means(totals, self._grid, centres := before.copy())
        return centres


@inlined_kernel
def _add(values: Array, sign: float, grid: _Grid, rests: Array, sums: Array) -> None:
    for column in range(len(rests)):
        rests[column] = sign * values[column] * grid.scales[column]
    for start in range(0, len(sums) - 1, len(rests)):
        integers = sums[start:]
        for column in range(len(rests)):
            whole = np.rint(rests[column])
            integers[column] += np.int64(whole)
            rests[column] = (rests[column] - whole) * grid.step
    sums[len(sums) - 1] += np.int64(sign)


@lean_kernel
def _move(cells: Array, old: Array, new: Array, grid: _Grid, rests: Array, sums: Array) -> None:
    for row in range(len(cells)):
        if old[row] != new[row]:
            for cluster, sign in ((old[row], -1.0), (new[row], 1.0)):
                if cluster >= 0:
                    _add(cells[row], sign, grid, rests, sums[cluster])


@lean_kernel
def _means(totals: Array, grid: _Grid, centres: Array) -> None:
    width, last = centres.shape[1], totals.shape[1] - 1
    for cluster in range(len(centres)):
        count = totals[cluster, last]
        if not count:
            continue
        for column in range(width):
            mean = 0.0
            for place in range(last - width + column, -1, -width):
                whole, rest = divmod(totals[cluster, place], count)
                mean = whole + (rest / count + mean / grid.step)
            centres[cluster, column] = mean / grid.scales[column]
