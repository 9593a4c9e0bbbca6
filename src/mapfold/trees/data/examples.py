"""The training rows of one rank, binned as they stream in."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mapfold.jit import sums
from mapfold.jit.hashing import SPARE_BYTES
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.settings import settings
from mapfold.runtime.tasks import all_tasks
from mapfold.trees.data.bins import bin_values, transposed
from mapfold.trees.data.columns import feature_values, target_values
from mapfold.trees.data.labelled import Labelled, LabelledSplit
from mapfold.trees.data.levelling import levelled
from mapfold.trees.data.schema import TEXT_REMEDY, Schema

MOST_OWN_ROWS = 2**32 - 1
#: How a column may be split. A prediction may not fall as a RISING column rises.
FALLING, ORDERED, RISING, UNORDERED, UNUSED = range(-1, 4)


class Columns(NamedTuple):
    kinds: Array
    sizes: Array  # a column's rows are in so many bins from the first, and in the last two


@dataclass(frozen=True)
class Examples:
    """Histograms read bins by row, and dividing a node reads them by column, so both are kept."""

    by_row: Array  # flat, and with spare bytes, since it is read a word at a time
    by_column: Array
    targets: Array  # numbers, or places among the classes
    weights: Array  # none if all are 1
    numbers: Array  # in the table, from 0
    codes: Array  # by row, the places among their categories of the schema's `encoded` features
    is_weighted: bool
    total_rows: int  # on all ranks

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def bins(self) -> Array:
        return self.by_row[:-SPARE_BYTES].reshape(self.by_column.shape[::-1])

    def row_weights(self) -> Array:
        """One for each row, even if all are 1."""
        return self.weights if self.is_weighted else np.broadcast_to(1.0, len(self))

    def with_bins(self, bins: Array) -> "Examples":
        return replace(self, by_row=padded(bins), by_column=transposed(bins))

    def with_weights(self, factors: Array) -> "Examples":
        return replace(self, weights=self.row_weights() * factors, is_weighted=True)

    def where(self, is_kept: Array) -> "Examples":
        """Collective."""
        rows = np.flatnonzero(is_kept)
        own = {name: getattr(self, name)[rows] for name in _by_row(self.is_weighted)}
        return replace(self.with_bins(self.bins.take(rows, axis=0)), **own, total_rows=world().total(len(rows)))

    def total_weight(self) -> float:
        """Collective."""
        return sums.exact_totals([self.weights])[0] if self.is_weighted else float(self.total_rows)

    def class_weights(self, classes: int) -> Array:
        """Collective."""
        states = np.zeros((classes, sums.FLOAT_WORDS), np.int64)
        sums.add_floats(states, self.targets.astype(np.int64), self.row_weights())
        return sums.float_totals(world().allreduce(states, sums.merged_floats))


def padded(*parts: Array) -> Array:
    return np.concatenate([*(bins.ravel() for bins in parts), np.zeros(SPARE_BYTES, np.uint8)])


def read_examples(labelled: Labelled, schema: Schema) -> tuple[Examples, str]:
    """With their fingerprint. Collective."""
    pieces = labelled.pieces([int(feature.position or 0) - 1 for feature in schema.features])
    places, count, width = {}, 0, len(schema.features)
    for index, owner in enumerate(pieces.owners):
        if owner == world().rank:
            places[index] = slice(count, count := count + labelled.firsts[index + 1] - labelled.firsts[index])
    if count > MOST_OWN_ROWS:
        raise InputError(f"a rank would hold {count:,} rows, and the limit is {MOST_OWN_ROWS:,}; use more ranks")
    examples = Examples(
        np.zeros(count * width + SPARE_BYTES, np.uint8),
        np.empty((width, count), np.uint8),
        np.empty(count),
        np.empty(count * labelled.is_weighted),
        np.empty(count, np.uint32 if labelled.count <= MOST_OWN_ROWS else np.int64),
        np.empty((count, len(schema.encoded)), np.int32),
        labelled.is_weighted,
        labelled.count,
    )
    arrays = [examples.bins, *(getattr(examples, name) for name in _by_row(labelled.is_weighted))]

    def convert(index: int, piece: LabelledSplit) -> int:
        own, values = places[index], feature_values(piece.rows, schema.features, TEXT_REMEDY)
        bin_values(values, schema.edges, examples.bins, examples.by_column, own.start)
        examples.targets[own] = target_values(piece.beside, schema.target, schema.classes)
        examples.numbers[own] = np.arange(piece.first, piece.first + len(values))
        examples.codes[own] = np.nan_to_num(values[:, list(schema.encoded)], nan=-1)
        if labelled.is_weighted:
            examples.weights[own] = labelled.weights(piece)
        return checksum(*(array[own] for array in arrays)) if settings().checkpoint else 0

    marks = all_tasks("bin", pieces, convert)
    mark = settings().checkpoint and fingerprint((marks, checksum(schema.edges), schema.features, schema.classes))
    counts = np.bincount(pieces.owners, np.diff(labelled.firsts), world().size).astype(np.int64)
    with statistics.phase("collate"):
        moved = levelled(arrays, counts)
    if moved is not None:
        others = dict[str, Any](zip(_by_row(labelled.is_weighted), moved[1:], strict=True))
        examples = replace(examples.with_bins(moved[0]), **others)
    return examples, mark or ""


def _by_row(is_weighted: bool) -> list[str]:
    return ["targets", "numbers", "codes", *(["weights"] if is_weighted else [])]
