"""Cuts each column into bins of about equal numbers of rows, so that a value takes one byte."""

from typing import Any

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array, read_only, run_starts

MOST_BINS = MISSING_BIN = 255
_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 17, 1 << 22
_SLOTS = 1024
_ODD = np.uint64(0x9E3779B97F4A7C15)
_STRIP = 128
_DAY = 86_400


def sample_rows(rows: int, columns: int, seed: int) -> Array:
    """The rows that decide the bins, in order."""
    size = min(rows, _SAMPLE_ROWS, max(_SAMPLE_CELLS // columns, 2048))
    return np.sort(np.random.default_rng(seed).choice(rows, size, replace=False, shuffle=False))


def few_values(column: Array) -> Array | None:
    """The distinct values other than NaN, or None if there are more than bins."""
    slots = np.full(_SLOTS, np.nan)
    is_few = _collect(read_only(column + 0.0, np.float64).view(np.uint64), slots.view(np.uint64))
    return np.sort(slots[~np.isnan(slots)]) if is_few else None


@lean_kernel
def _collect(values: Array, slots: Array) -> bool:
    vacant, count = slots[0], 0
    for value in values:
        slot = value * _ODD >> np.uint64(54)
        while slots[slot] != value and slots[slot] != vacant:
            slot = (slot + np.uint64(1)) % np.uint64(_SLOTS)
        if slots[slot] != value:
            slots[slot], count = value, count + 1
            if count > MOST_BINS + 1:  # one may be a NaN of other bits
                return False
    return True


def column_edges(sample: Array, every: Array | None, bins: int, is_date: bool = False) -> Array:
    """Upper edges, padded with infinity to 256: bin b holds edges[b - 1] < x <= edges[b].

    `every` has all of the column's values, if it has few.
    """
    if every is not None and len(every) <= bins:
        low, high = every[:-1], every[1:]
    else:
        ordered = np.sort(sample)
        starts = run_starts(ordered[: np.searchsorted(ordered, np.nan)])
        values, counts = ordered[starts[:-1]], np.diff(starts).astype(np.float64)
        cuts = np.arange(len(values) - 1)
        if len(values) > bins:
            # A common value fills one bin however common it is, which leaves more for the rest.
            for _ in range(8 * bool(counts.max() > counts.sum() / bins)):
                counts = np.minimum(counts, counts.sum() / bins)
            cuts = np.unique(np.searchsorted(np.cumsum(counts), np.arange(1, bins) * counts.sum() / bins))
            cuts = cuts[cuts < len(values) - 1]
        low, high = values[cuts], values[cuts + 1]
    return np.pad(between(low, high, is_date), (0, 256 - len(low)), constant_values=np.inf)


def between(low: Array, high: Array, is_date: Any = False) -> Array:
    """A number of few digits near the middle, or midnight between dates; `low` if no float lies between."""
    with np.errstate(all="ignore"):
        middle, digits = low / 2 + high / 2, np.clip(1 - np.floor(np.log10(high - low)), -20, 20)
        powers = np.array([float(10**power) for power in range(21)])[np.abs(np.nan_to_num(digits)).astype(int)]
        short = np.where(digits < 0, np.rint(middle / powers) * powers, np.rint(middle * powers) / powers)
        midnight = np.where(is_date, np.floor(middle / _DAY) * _DAY, np.nan)
    best = low
    for choice in (middle, short, midnight):
        best = np.where((low <= choice) & (choice < high), choice, best)
    return best + 0.0


@lean_kernel
def bin_values(values: Array, edges: Array, by_row: Array, by_column: Array, first: int) -> None:
    """A search without branches, in strips of rows so that one column's edges stay in the cache."""
    for top in range(0, len(values), _STRIP):
        strip, rows = values[top : top + _STRIP], by_row[first + top :]
        for column in range(values.shape[1]):
            own, bins = edges[column], by_column[column, first + top :]
            for row in range(len(strip)):
                value, position = strip[row, column], np.uint64(0)
                for bit in range(7, -1, -1):
                    position += np.uint64(own[position + np.uint64((1 << bit) - 1)] < value) << np.uint64(bit)
                rows[row, column] = bins[row] = position if value == value else np.uint64(MISSING_BIN)
