"""The training rows of one rank, binned as they stream in."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mapfold.data.types.inference import ColumnType, number_type
from mapfold.jit import sums
from mapfold.jit.hashing import SPARE_BYTES
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.settings import settings
from mapfold.runtime.tasks import all_tasks
from mapfold.trees.bins import bin_values
from mapfold.trees.columns import checked_numbers, feature_values, target_values
from mapfold.trees.labelled import WEIGHT, Labelled, LabelledSplit
from mapfold.trees.levelling import OwnRows, levelled
from mapfold.trees.schema import TEXT_REMEDY, Schema

MOST_OWN_ROWS = 2**32 - 1


@dataclass(frozen=True)
class Examples:
    """Histograms read bins by row, and dividing a node reads them by column, so both are kept."""

    by_row: Array  # flat, and with spare bytes, since it is read a word at a time
    by_column: Array
    targets: Array  # numbers, or places among the classes
    weights: Array | None
    spans: list[tuple[int, slice]]  # of neighbours: the first one's number in the table, and their rows here
    total_rows: int  # on all ranks
    total_weight: float
    fingerprint: str

    def __len__(self) -> int:
        return len(self.targets)


def read_examples(labelled: Labelled, schema: Schema) -> Examples:
    """Collective."""
    pieces = labelled.pieces([int(feature.position or 0) - 1 for feature in schema.features])
    places, count, width = {}, 0, len(schema.features)
    for index, owner in enumerate(pieces.owners):
        if owner == world().rank:
            places[index] = slice(count, count := count + labelled.firsts[index + 1] - labelled.firsts[index])
    if count > MOST_OWN_ROWS:
        raise InputError(f"a rank would hold {count:,} rows, and the limit is {MOST_OWN_ROWS:,}; use more ranks")
    flat, by_column = np.zeros(count * width + SPARE_BYTES, np.uint8), np.empty((width, count), np.uint8)
    by_row, targets = flat[: count * width].reshape(count, width), np.empty(count)
    weights = np.empty(count) if WEIGHT in labelled.censuses else None
    weighing = ColumnType() if weights is None else number_type(labelled.censuses[WEIGHT], labelled.label(WEIGHT))

    def convert(index: int, piece: LabelledSplit) -> int:
        own, values = places[index], feature_values(piece.rows, schema.features, TEXT_REMEDY)
        bin_values(read_only(values, np.float64), schema.edges, by_row, by_column, own.start)
        targets[own] = target_values(piece.beside, schema.target, schema.classes)
        if weights is not None:
            weights[own] = _weights(piece, weighing)
        parts = (by_row, targets) if weights is None else (by_row, targets, weights)
        return checksum(*(part[own] for part in parts)) if settings().checkpoint else 0

    marks = all_tasks("bin", pieces, convert)
    total = float(labelled.count) if weights is None else sums.exact_totals([weights])[0]
    if not total:
        raise InputError("every weight is zero, so there is nothing to learn from; check --weight")
    arrays = [by_row, targets] if weights is None else [by_row, targets, weights]
    runs = [(labelled.firsts[index], own.stop - own.start) for index, own in places.items()]
    counts = np.bincount(pieces.owners, np.diff(labelled.firsts), world().size).astype(np.int64)
    with statistics.phase("collate"):
        parts = levelled(OwnRows(runs, arrays), counts)
    if len(parts) > 1 or len(parts[0].arrays[0]) < count:
        bins, *others = zip(*(part.arrays for part in parts), strict=True)
        flat = np.concatenate([*map(np.ravel, bins), flat[-SPARE_BYTES:]])
        by_column = flat[:-SPARE_BYTES].reshape(-1, width).T.copy()
        targets, weights = np.concatenate(others[0]), None if weights is None else np.concatenate(others[1])
    runs = [run for part in parts for run in part.runs]
    ends = accumulate(length for _, length in runs)
    spans = [(first, slice(end - length, end)) for (first, length), end in zip(runs, ends, strict=True)]
    mark = fingerprint((marks, checksum(schema.edges), schema.features, schema.classes))
    return Examples(flat, by_column, targets, weights, spans, labelled.count, total, mark)


def _weights(piece: LabelledSplit, reading: ColumnType) -> Array:
    what = f"the weight ({piece.beside.labels[1]})"
    weights = checked_numbers(reading.values(piece.beside, 1), piece.beside, what)
    if len(odd := np.flatnonzero((weights < 0) | ((weights > 0) & (weights < 1e-100)))):
        raise InputError(f"{piece.rows.place(odd[0])}: {what} is {weights[odd[0]]:g}; it must be 0, or at least 1e-100")
    return weights
