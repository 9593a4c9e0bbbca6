"""Adds up the weights of some nodes' edges by the labels of their far ends, in a hash table that fits the cache."""

from typing import Any, NamedTuple

import numpy as np

from mapfold.graphs.arrays import Floats, Integers
from mapfold.toolkit import compiled, lean, prefetch

_LEAST_SLOTS, _SLOTS_PER_LABEL = 1 << 10, 4
_GOLDEN = 0x9E3779B97F4A7C1
CACHED_LABELS, _FEW_LABELS = 1 << 18, 1 << 15


class Rows(NamedTuple):
    """Edges by row. Weights are whole numbers, so their sums are exact in any order."""

    offsets: Integers
    neighbours: Integers
    weights: Floats  # none if all are 1


class Tally(NamedTuple):
    labels: Integers  # by slot; -1 if it is free
    sums: Floats
    used: Integers  # the slots


@compiled
def new_tally(most: int | np.int64, size: int) -> Tally:
    """For up to so many edges at a time, whose labels are below `size`."""
    slots = size if size <= _FEW_LABELS else mask_for(most, size) + 1
    labels, sums = np.empty(slots, np.int32), np.empty(slots)
    for slot in range(slots):
        labels[slot], sums[slot] = -1, 0.0
    return Tally(labels, sums, np.empty(min(most, size) + 1, np.uint32))


@lean
def mask_for(edges: int | np.int64, size: int) -> int:
    """0 where each label has a slot of its own."""
    if size <= _FEW_LABELS:
        return 0
    slots = _LEAST_SLOTS
    while slots < _SLOTS_PER_LABEL * min(edges, size):
        slots *= 2
    return slots - 1


@lean
def add_row(tally: Tally, mask: int, count: Any, rows: Rows, row: Any, labels: Integers, skipped: Any) -> Any:
    """Adds the row's edges, but those to the node `skipped`, to the `count` labels so far. Returns their new count."""
    for edge in range(rows.offsets[np.uint64(row)], rows.offsets[np.uint64(row + 1)]):
        other = rows.neighbours[np.uint64(edge)]
        if other == skipped:
            continue
        label = labels[np.uint32(other)]
        slot = np.uint32(label * _GOLDEN >> 24 & mask) if mask else np.uint32(label)
        held = tally.labels[slot]
        # Whether the slot is taken, and by another label, in one test that seldom passes.
        while mask and np.uint32(held ^ label) - np.uint64(1) < 0x7FFFFFFF:
            slot = np.uint32(slot + 1 & mask)
            held = tally.labels[slot]
        tally.labels[slot], tally.used[np.uint64(count)] = label, slot
        tally.sums[slot] += rows.weights[np.uint64(edge)] if len(rows.weights) else 1.0
        count += held < 0
    return count


@lean
def taken(tally: Tally, place: int) -> tuple[Any, Any]:
    """A label and its sum, which leave the table. All must be taken before the next row is added."""
    slot = tally.used[np.uint64(place)]
    label, total = tally.labels[slot], tally.sums[slot]
    tally.labels[slot], tally.sums[slot] = -1, 0.0
    return label, total


@lean
def look_ahead(rows: Rows, order: Integers, place: int, labels: Integers) -> None:
    """Starts to load what the next few of these rows will need."""
    last = len(order) - 1
    prefetch(rows.offsets, order[np.uint64(min(place + 6, last))])
    start = rows.offsets[np.uint32(order[np.uint64(min(place + 3, last))])]
    prefetch(rows.neighbours, start)
    prefetch(rows.neighbours, start + 16)
    if len(rows.weights):
        prefetch(rows.weights, start)
        prefetch(rows.weights, start + 8)
    if len(labels) > CACHED_LABELS:
        row = np.uint32(order[np.uint64(min(place + 1, last))])
        for edge in range(rows.offsets[row], rows.offsets[row + np.uint32(1)]):
            prefetch(labels, rows.neighbours[np.uint64(edge)])
