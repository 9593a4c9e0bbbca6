"""Cuts each column into bins of about equal numbers of rows, so that a value takes one byte."""

import numpy as np

from mapfold.data.types.numerals import POWERS_OF_TEN
from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.runtime.arrays import Array, read_only, run_starts, strided

MOST_BINS = MISSING_BIN = 255
_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 16, 1 << 22
_SLOTS = 1024
_ODD = np.uint64(0x9E3779B97F4A7C15)
_STRIP = 128
_DAY = 86_400


def sample_rows(rows: int, columns: int, seed: int) -> Array:
    """The rows that decide the bins, in order."""
    size = min(rows, _SAMPLE_ROWS, max(_SAMPLE_CELLS // columns, 2048))
    if size == rows:
        return np.arange(rows)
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
    edges = np.full(256, np.inf)
    _between(read_only(low, np.float64), read_only(high, np.float64), is_date, POWERS_OF_TEN, edges)
    return edges


@lean_kernel
def _between(lows: Array, highs: Array, is_date: bool, powers: Array, edges: Array) -> None:
    """A number of few digits near the middle, or midnight between dates; the low one if no float lies between."""
    for place in range(len(lows)):
        low, high = lows[place], highs[place]
        middle, digits = low / 2 + high / 2, 1 - np.floor(np.log10(high - low))
        power = powers[int(abs(digits)) if abs(digits) < 20 else 20]
        short = np.rint(middle / power) * power if digits < 0 else np.rint(middle * power) / power
        midnight = np.floor(middle / _DAY) * _DAY if is_date else np.nan
        best = low
        for choice in (middle, short, midnight):
            best = choice if low <= choice < high else best
        edges[place] = best + 0.0


def bin_values(values: Array, edges: Array, by_row: Array, by_column: Array, first: int) -> None:
    """Into both forms of the bins, from their row `first` on."""
    counts = np.count_nonzero(edges < np.inf, axis=1)
    _bin_strips(*strided(values), edges, counts, by_row[first : first + len(values)], by_column, first)


@lean_kernel
def _bin_strips(
    cells: Array, down: int, across: int, edges: Array, counts: Array, by_row: Array, by_column: Array, first: int
) -> None:
    for top in range(0, len(by_row), _STRIP):
        rows = by_row[top : top + _STRIP]
        for column in range(len(edges)):
            bins = by_column[column, first + top :][: len(rows)]
            count_below(cells[top * down + column * across :], down, edges[column], counts[column], bins)
            for row in range(len(rows)):
                rows[row, column] = bins[row]


@inlined_kernel
def count_below(cells: Array, step: int, edges: Array, count: int, bins: Array) -> None:
    """How many of the `count` finite edges lie below every `step`th cell, by a search without branches."""
    if count < 4:
        _search(cells, step, edges, 2, bins)
    elif count < 16:
        _search(cells, step, edges, 4, bins)
    elif count < 32:
        _search(cells, step, edges, 5, bins)
    else:
        _search(cells, step, edges, 8, bins)


@helper
def _search(cells: Array, step: int, edges: Array, bits: int, bins: Array) -> None:
    for row in range(len(bins)):
        value, position = np.float64(cells[np.uint64(row * step)]), np.uint64(0)
        for bit in range(bits - 1, -1, -1):
            position += np.uint64(edges[position + np.uint64((1 << bit) - 1)] < value) << np.uint64(bit)
        bins[row] = position if value == value else np.uint64(MISSING_BIN)


def transposed(by_row: Array) -> Array:
    _transpose(by_row, by_column := np.empty(by_row.shape[::-1], np.uint8))
    return by_column


@lean_kernel
def _transpose(by_row: Array, by_column: Array) -> None:
    for top in range(0, len(by_row), 256):
        strip = by_row[top : top + 256]
        for column in range(len(by_column)):
            bins = by_column[column, top:]
            for row in range(len(strip)):
                bins[row] = strip[row, column]
