"""Rows of a collection, sparse or dense, in the form in which they are compared and sent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.intrinsics import prefetch
from mapfold.jit.vectors import dense_dot
from mapfold.runtime.arrays import Array, plain, run_starts, stable_order

_NO_FEATURES, NO_VALUES = np.empty(0, np.uint32), np.empty(0)
_AHEAD = 16


class SparseRows(NamedTuple):
    """Sparse rows list their features from the rarest; dense ones list none. Only for distances may a row be empty."""

    ids: Array  # int32: places in the input
    offsets: Array  # int64
    features: Array  # uint32
    values: Array  # none if all are 1
    blocks: Array = _NO_FEATURES  # of dense rows, if only those of one block can match

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    @staticmethod
    def sparse(entries: Entries, features: Array) -> "SparseRows":
        """The entries are by row, and their columns are places in `features`."""
        offsets, values = run_starts(entries.rows), NO_VALUES if entries.stated is None else plain(entries.stated)
        rows = SparseRows(entries.rows[offsets[:-1]], offsets, np.empty(len(entries), np.uint32), np.empty_like(values))
        columns, order = plain(entries.columns).view(np.uint32), stable_order(features)
        ends = np.empty(len(features), np.int64)
        counts = np.bincount(entries.columns, minlength=len(features))[order]
        ends[order] = np.cumsum(counts) - counts
        by_feature = np.empty(len(entries), np.uint32), np.empty_like(values)
        _order_features(rows, columns, values, ends, *by_feature, offsets.copy(), features[order], counts)
        return rows

    @staticmethod
    def dense(first: int, cells: Array, *, has_origin: bool) -> "SparseRows":
        filled = np.flatnonzero(has_origin | cells.any(axis=1))
        offsets, values = (
            np.arange(len(filled) + 1) * cells.shape[1],
            cells if len(filled) == len(cells) else cells[filled],
        )
        return SparseRows((first + filled).astype(np.int32), offsets, _NO_FEATURES, plain(values).ravel())

    @staticmethod
    def join(parts: "Sequence[SparseRows]") -> "SparseRows":
        if not parts:
            return SparseRows(np.empty(0, np.int32), np.zeros(1, np.int64), _NO_FEATURES, NO_VALUES)
        ids, _, *others = zip(*parts, strict=True)
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
        return SparseRows(np.concatenate(ids), offsets, *map(np.concatenate, others))

    def part(self, span: slice) -> "SparseRows":
        offsets = self.offsets[span.start : span.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        arrays = self.features[entries], self.values[entries], self.blocks[span]
        return SparseRows(self.ids[span], offsets - offsets[0], *arrays)

    def take(self, rows: Array) -> "SparseRows":
        starts = self.offsets[rows]
        offsets = np.concatenate([[0], np.cumsum(self.offsets[rows + 1] - starts)])

        def taken(array: Array) -> Array:
            _copy_runs(array, starts, offsets, copy := np.empty(offsets[-1] if len(array) else 0, array.dtype))
            return copy

        blocks = self.blocks[rows] if len(self.blocks) else self.blocks
        return SparseRows(self.ids[rows], offsets, taken(self.features), taken(self.values), blocks)

    def entries(self) -> Entries:
        lengths = np.diff(self.offsets)
        columns = self.features if len(self.features) else np.arange(self.offsets[-1]) % lengths.max(initial=1)
        values = self.values.astype(np.float64, copy=False) if len(self.values) else None
        return Entries(np.repeat(self.ids, lengths), columns.astype(np.int32), values)

    def masses(self) -> Array:
        """Squared norms, summed as a row's product with its copy is."""
        masses = np.diff(self.offsets).astype(np.float64)
        if len(self.values):
            (_masses if len(self.features) else _dense_masses)(self.offsets, self.values, masses)
        return masses


@lean_kernel
def _order_features(
    rows: SparseRows,
    columns: Array,
    values: Array,
    ends: Array,
    holders: Array,
    held: Array,
    row_ends: Array,
    features: Array,
    counts: Array,
) -> None:
    """A counting sort by feature, into `holders` and `held`, and another back to the rows."""
    for row in range(len(rows.ids)):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            place = ends[columns[entry]]
            ends[columns[entry]], holders[place] = place + 1, row
            if len(values):
                held[place] = values[entry]
    start = 0
    for feature in range(len(features)):
        for entry in range(start, start + counts[feature]):
            place = row_ends[holders[entry]]
            row_ends[holders[entry]], rows.features[place] = place + 1, features[feature]
            if len(values):
                rows.values[place] = held[entry]
        start += counts[feature]


@lean_kernel
def _copy_runs(source: Array, starts: Array, offsets: Array, copy: Array) -> None:
    for row in range(len(starts) if len(copy) else 0):
        prefetch(source, starts[np.uint64(min(row + _AHEAD, len(starts) - 1))])
        start, place = np.uint64(starts[row]), np.uint64(offsets[row])
        for entry in range(np.uint64(offsets[row + 1]) - place):
            copy[place + entry] = source[start + entry]


@lean_kernel
def _masses(offsets: Array, values: Array, masses: Array) -> None:
    for row in range(len(masses)):
        mass = 0.0
        for value in values[offsets[row] : offsets[row + 1]]:
            mass += np.float64(value) * np.float64(value)
        masses[row] = mass


@lean_kernel
def _dense_masses(offsets: Array, values: Array, masses: Array) -> None:
    for row in range(len(masses)):
        own = values[offsets[row] : offsets[row + 1]]
        masses[row] = dense_dot(own, own)
