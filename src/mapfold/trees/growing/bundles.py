"""Columns of few values share a byte, which numbers the combinations of them that occur.

A row is then added to one histogram for all of them, and theirs are summed from that. It changes no result.
"""

from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.trees.data.bins import transposed
from mapfold.trees.data.examples import Columns, Examples, padded

FEW_BINS, _ROWS_PER_COMBINATION, _MOST_COMBINATIONS = 16, 32, 250


class Bundles(NamedTuple):
    """Rows are added to the first `width` histograms. Those of the bundles' members come after them."""

    by_row: Array
    width: int
    places: Array  # of each column's histogram
    sizes: Array  # of each histogram, as in Columns
    sources: Array  # by member, its bundle's histogram
    bins: Array  # by member and combination

    @staticmethod
    def none(by_row: Array, columns: Columns) -> "Bundles":
        width = len(columns.sizes)
        return Bundles(
            by_row, width, np.arange(width), columns.sizes, np.empty(0, np.int64), np.empty((0, 256), np.uint8)
        )

    @staticmethod
    def of(examples: Examples, columns: Columns) -> "Bundles":
        groups, codes = _grouped(examples.by_column, columns.sizes)
        if not groups:
            return Bundles.none(examples.by_row, columns)
        members = [column for group in groups for column in group]
        others = np.setdiff1d(np.arange(len(columns.sizes)), members)
        width, places = len(groups) + len(others), np.empty_like(columns.sizes)
        places[others], places[members] = np.arange(len(groups), width), np.arange(len(members)) + width
        sources, bins = (
            np.repeat(np.arange(len(groups)), list(map(len, groups))),
            np.zeros((len(members), 256), np.uint8),
        )
        for bundle, own in enumerate(codes):
            examples_of = np.zeros(256, np.int64)  # a row for each combination
            examples_of[own] = np.arange(len(own))
            bins[sources == bundle] = examples.bins[examples_of][:, groups[bundle]].T
        sizes = np.concatenate([[int(own.max()) + 1 for own in codes], columns.sizes[others], columns.sizes[members]])
        return Bundles(
            padded(transposed(np.vstack([*codes, examples.by_column[others]]))), width, places, sizes, sources, bins
        )


def _grouped(by_column: Array, sizes: Array) -> tuple[list[list[int]], list[Array]]:
    """Each bundle's columns, and its rows' combinations. Neighbours are tried together, as often related."""
    rows, groups, codes = by_column.shape[1], list[list[int]](), list[Array]()
    most, numbers = min(rows // _ROWS_PER_COMBINATION, _MOST_COMBINATIONS), np.empty((256, 256), np.uint8)
    for column in np.flatnonzero(sizes <= FEW_BINS).tolist():
        numbers.fill(255)
        if groups and _combine(codes[-1], by_column[column], most, numbers, wider := np.empty(rows, np.uint8)):
            groups[-1].append(column)
            codes[-1] = wider
        else:
            groups.append([column])
            codes.append(by_column[column])
    kept = [number for number, group in enumerate(groups) if len(group) > 1]
    return [groups[number] for number in kept], [codes[number] for number in kept]


@lean_kernel
def _combine(codes: Array, bins: Array, most: int, numbers: Array, combined: Array) -> bool:
    count = 0
    for row in range(len(codes)):
        if numbers[codes[row], bins[row]] == 255:
            if count == most:
                return False
            numbers[codes[row], bins[row]], count = count, count + 1
        combined[row] = numbers[codes[row], bins[row]]
    return True
