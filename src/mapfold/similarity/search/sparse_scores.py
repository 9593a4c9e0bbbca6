"""The exact score of two sparse rows. The product is summed in the order of the features, whichever row searches."""

from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel
from mapfold.jit.intrinsics import prefetch
from mapfold.runtime.arrays import Array
from mapfold.similarity.measures import Query, offer, score
from mapfold.similarity.rows import SparseRows

_SPARE_MATCHES = 1 << 16
#: So many rows are fetched together.
FETCHED = 32


class Searcher(NamedTuple):
    """The searching row, and the room for its matches."""

    id: int
    mass: float
    features: Array
    spread: Array  # its values, by feature
    rights: Array
    values: Array


class Matches(NamedTuple):
    """One thread's."""

    spread: Array  # 0 between searches
    lefts: Array
    rights: Array
    values: Array

    @staticmethod
    def of(rows: int, width: int) -> "Matches":
        room = rows + _SPARE_MATCHES
        return Matches(np.zeros(width), np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))


@helper
def entry_value(rows: SparseRows, entry: int) -> float:
    if len(rows.values):
        return float(rows.values[entry])
    return 1.0


@helper
def start_search(rows: SparseRows, masses: Array, row: int, matches: Matches, found: int) -> Searcher:
    start, stop = rows.offsets[row], rows.offsets[row + 1]
    for entry in range(start, stop):
        matches.spread[rows.features[entry]] = entry_value(rows, entry)
    room = matches.rights[found:], matches.values[found:]
    return Searcher(rows.ids[row], masses[row], rows.features[start:stop], matches.spread, *room)


@helper
def end_search(own: Searcher, matches: Matches, found: int, size: int) -> None:
    for feature in own.features:
        matches.spread[feature] = 0
    for match in range(found, found + size):
        matches.lefts[match] = own.id


@inlined_kernel
def fetch_rows(rows: SparseRows, masses: Array, others: Array) -> None:
    """Starts to load them all, so that `verify` does not wait for each in turn."""
    for other in others:
        prefetch(rows.offsets, other)
        prefetch(rows.ids, other)
        prefetch(masses, other)
    for other in others:
        for entry in (rows.offsets[other], rows.offsets[other + 1] - 1):
            prefetch(rows.features, entry)
            prefetch(rows.values, entry)


@inlined_kernel
def verify(query: Query, rows: SparseRows, masses: Array, own: Searcher, other: int, size: int) -> int:
    """Offers the other row to the searcher's `size` matches, and returns their number."""
    start, stop, dot = rows.offsets[other], rows.offsets[other + 1], 0.0
    if stop - start < 32 * len(own.features):
        for entry in range(start, stop):
            dot += entry_value(rows, entry) * own.spread[rows.features[entry]]
    else:
        for feature in own.features:
            high = stop - 1
            while start < high:
                middle = (start + high) // 2
                start, high = (middle + 1, high) if rows.features[middle] < feature else (start, middle)
            if rows.features[start] == feature:
                dot += entry_value(rows, start) * own.spread[feature]
    if rows.ids[other] == own.id:
        return size
    return offer(query, own.rights, own.values, size, rows.ids[other], score(query, dot, own.mass, masses[other]))
