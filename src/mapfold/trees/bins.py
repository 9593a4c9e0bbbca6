"""Cuts each column into bins of about equal numbers of rows, so that a value takes one byte."""

import numpy as np

from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.kernels import kernel

MOST_BINS = 255
MISSING_BIN = 255
_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 17, 1 << 24


def sample_rows(rows: int, columns: int, seed: int) -> Array:
    """The rows that decide the bins, in order."""
    size = min(rows, _SAMPLE_ROWS, max(_SAMPLE_CELLS // columns, 2048))
    return np.sort(np.random.default_rng(seed).choice(rows, size, replace=False, shuffle=False))


def column_edges(sample: Array, bins: int) -> Array:
    """Upper edges, padded with infinity to 256: bin b holds edges[b - 1] < x <= edges[b]."""
    ordered = np.sort(sample[~np.isnan(sample)]).astype(np.float64)
    starts = run_starts(ordered)
    values, counts = ordered[starts[:-1]], np.diff(starts).astype(np.float64)
    cuts = np.arange(len(values) - 1)
    if len(values) > bins:
        for _ in range(8):  # a common value fills one bin however common it is, which leaves more for the rest
            counts = np.minimum(counts, counts.sum() / bins)
        cuts = np.unique(np.searchsorted(np.cumsum(counts), np.arange(1, bins) * counts.sum() / bins))
        cuts = cuts[cuts < len(values) - 1]
    return np.pad(between(values[cuts], values[cuts + 1]), (0, 256 - len(cuts)), constant_values=np.inf)


def between(low: Array, high: Array) -> Array:
    """The middle, or `low` where there is no float between the two."""
    middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low) + 0.0


@kernel
def bin_values(values: Array, edges: Array, binned: Array) -> None:
    """A search without branches, in strips of rows so that one column's edges stay in the cache."""
    for top in range(0, len(values), 256):
        for column in range(values.shape[1]):
            own = edges[column]
            for row in range(top, min(top + 256, len(values))):
                value, position = values[row, column], np.uint64(0)
                for bit in range(7, -1, -1):
                    position += np.uint64(own[position + np.uint64((1 << bit) - 1)] < value) << np.uint64(bit)
                binned[row, column] = position if value == value else np.uint64(MISSING_BIN)
