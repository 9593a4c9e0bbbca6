"""Weighted quantiles of groups of values that lie on many ranks, found a byte at a time (radix selection)."""

import math

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world

_SIGN = np.uint64(1 << 63)


def whole_weights(weights: Array, rows: int) -> Array:
    """As integers, whose sums no order changes. Collective."""
    heaviest = world().allreduce(float(weights.max(initial=0)), max)
    return np.rint(np.ldexp(weights, 52 - rows.bit_length() - math.frexp(heaviest)[1])).astype(np.int64)


def group_quantiles(groups: Array, count: int, values: Array, weights: Array, share: float, digits: int = 8) -> Array:
    """For each group, the least value up to which lies that share of its weight. Collective.

    Only the first `digits` bytes of each are found, which rounds it towards 0. `weights` are whole, or there are none.
    """
    bits = values.view(np.uint64)
    keys, rows = np.where(bits >= _SIGN, ~bits, bits | _SIGN), np.arange(len(values))
    found, wanted = np.zeros(count, np.uint64), np.empty(0)
    for digit in range(digits):
        shift, tallies = 56 - 8 * digit, np.zeros((count, 256), np.int64)
        rows = rows[: _tally(groups, keys, weights, found, shift, rows, tallies)]
        ends = world().allreduce(tallies, np.add).cumsum(axis=1)
        wanted = wanted if digit else np.ceil(share * ends[:, -1]).astype(np.int64)
        chosen = (ends >= wanted[:, None]).argmax(axis=1)
        wanted -= np.where(chosen > 0, ends[np.arange(count), chosen - 1], 0)
        found |= chosen.astype(np.uint64) << np.uint64(shift)
    known = ~np.uint64((1 << 64 - 8 * digits) - 1)
    quantiles = (np.where(found >= _SIGN, found ^ _SIGN, ~found) & known).view(np.float64)
    return np.nan_to_num(quantiles) + 0.0  # NaN is of a group without weight


@lean_kernel
def _tally(groups: Array, keys: Array, weights: Array, found: Array, shift: int, rows: Array, tallies: Array) -> int:
    """Keeps the rows that agree with the bytes found so far, and returns their number."""
    kept = 0
    for row in rows:
        group = np.uint64(groups[row])
        difference = (keys[row] ^ found[group]) >> np.uint64(shift)
        if difference < np.uint64(256):
            tallies[group, difference] += weights[row] if len(weights) else 1
            rows[kept], kept = row, kept + 1
    return kept
