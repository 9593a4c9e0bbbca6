"""What a model is to learn: each column's type and bins, the columns to leave out, and the classes.

It rests on a census of all cells, on all values of the columns that have few, and on a sample that is drawn by row
number. So it does not depend on the ranks, or on how the rows are cut into files.
"""

import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import ReadOptions
from mapfold.data.table import Rows, TableData
from mapfold.data.types.inference import (
    CATEGORY,
    DATE,
    NUMBER,
    ColumnType,
    column_type,
    count_numbers,
    kind_of,
    number_type,
)
from mapfold.io.csv.layout import words_of
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn
from mapfold.runtime.settings import settings
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import parallel
from mapfold.trees.bins import MOST_BINS, column_edges, few_values, sample_rows
from mapfold.trees.columns import MOST_CATEGORIES, ModelColumn, checked_numbers
from mapfold.trees.labelled import TARGET, Labelled, LabelledSplit
from mapfold.trees.options import CLASSIFICATION, REGRESSION

MOST_CLASSES = 1000
TEXT_REMEDY = ", or name the column in --categorical or --ignore"

_TASK_REMEDY = ", or give --task=classification"
_DOUBTFUL_CLASSES = 20
#: A column is an identifier if it has this many values, and this share of them are distinct. One of numbers must
#: also be whole and be named like one, since a count of days looks the same.
_LEAST_IDENTIFIERS, _DISTINCT_SHARE = 20, 0.9
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "key", "idx", "unnamed", "serial", "rowid", "rownumber"}
_IDENTIFIER_ENDS = {"index", "no", "nr", "num", "number", "row"}


@dataclass(frozen=True)
class Schema:
    features: list[ModelColumn]
    edges: Array  # features by 256
    classes: list[Any] | None
    target: ColumnType


def find_schema(
    labelled: Labelled,
    columns: list[int],
    categorical: Collection[int],
    task: str | None,
    bins: int,
    options: ReadOptions,
) -> Schema:
    """Collective."""
    table, ranks = labelled.table, world()
    features = [_typed(labelled, column, column in categorical, options) for column in columns]
    target = _target_type(labelled, task)
    samples, every = _survey(labelled, columns, features, target, task)

    def settle(index: int) -> tuple[ModelColumn, Array] | None:
        feature, sample = features[index], samples.pop(index)
        if columns[index] not in categorical and _is_identifier(feature, sample):
            return None
        if feature.type != CATEGORY:
            return feature, column_edges(
                sample, None if every[index] is None else np.sort(every[index]), bins, feature.type == DATE
            )
        return replace(feature, categories=_categories(sample, every[index])), np.append(np.arange(255) + 0.5, np.inf)

    settled = ranks.merge(dict(zip(own := list(samples), parallel(settle, own), strict=True)))
    for index in (index for index in range(len(columns)) if settled[index] is None):
        warn(f"{table.label(columns[index])} looks like an identifier, so it was left out")
    if not (kept := [pair for _, pair in sorted(settled.items()) if pair]):
        raise InputError(f"{table.name} has only identifiers to learn from; name one in --categorical to keep it")
    edges = np.array([edges for _, edges in kept])
    return Schema([feature for feature, _ in kept], edges, _classes(every[-1], task, target), target)


def named_column(table: TableData, column: int) -> ModelColumn:
    if table.has_header and table.names[column]:
        table.named(table.names[column])  # refuses a repeated name, which prediction could not match
    return ModelColumn(table.names[column] if table.has_header else None, column + 1 if column < table.width else None)


def _typed(labelled: Labelled, column: int, is_category: bool, options: ReadOptions) -> ModelColumn:
    table, found = labelled.table, labelled.censuses[column]
    label = f"{table.name}: {table.label(column)}"
    reading = ColumnType(CATEGORY) if is_category else column_type(found, label, options, TEXT_REMEDY)
    return named_column(table, column).read_as(reading)


def _target_type(labelled: Labelled, task: str | None) -> ColumnType:
    found = labelled.censuses[TARGET]
    numbers, are_numbers = count_numbers(found), kind_of(found) == NUMBER
    if task == CLASSIFICATION:
        are_numbers &= found.numbers == found.present and not found.units
    elif task is None:
        are_numbers |= found.present > numbers >= found.present / 2  # so text among them is more likely a slip
    if are_numbers or task == REGRESSION:
        return number_type(found, labelled.label(TARGET), _TASK_REMEDY)
    return ColumnType(CATEGORY)


def _survey(
    labelled: Labelled, columns: list[int], features: list[ModelColumn], target: ColumnType, task: str | None
) -> tuple[dict[int, Any], list[Any]]:
    """The samples of this rank's share of the features. And all the values of each and of the target, or None."""
    chosen, ranks = sample_rows(labelled.count, len(columns), settings().seed), world()
    limits = [MOST_CATEGORIES if f.type == CATEGORY else MOST_BINS for f in features] + [MOST_CLASSES]
    every: list[Any] = [set() for _ in limits]
    pieces, lock = labelled.pieces(columns), threading.Lock()
    bounds = np.searchsorted(chosen, labelled.firsts)
    starts = np.cumsum([0, *(np.diff(bounds) * (np.array(pieces.owners) == ranks.rank))])
    numbers = np.empty((len(features), starts[-1]))  # this rank's rows of the sample

    def survey(split: int, piece: LabelledSplit) -> dict[int, pa.Array]:
        """Returns the samples of the categories."""
        rows, picked = piece.rows, chosen[bounds[split] : bounds[split + 1]] - piece.first
        own = numbers[:, starts[split] : starts[split + 1]]
        array = rows.columns[:, : len(features)] if isinstance(rows.columns, np.ndarray) else None
        _refuse_infinities(piece, array, 0)
        if array is not None:
            own[:] = array[picked].T
        texts, seen = {}, {len(features): _labels(piece.beside, target, task) if every[-1] is not None else None}
        for index, feature in enumerate(features):
            if feature.type == CATEGORY:
                texts[index] = (text := rows.text(index)).take(picked)
                seen[index] = None if every[index] is None else pc.unique(text).drop_null().to_pylist()
                continue
            values = feature.numbers(rows, index, TEXT_REMEDY) if array is None else array[:, index]
            if array is None:
                _refuse_infinities(piece, values[:, None], index)
                own[index] = values[picked]
            seen[index] = None if every[index] is None or (few := few_values(values)) is None else few.tolist()
        with lock:
            every[:] = [_united(known, seen[index], limits[index]) for index, known in enumerate(every)]
        return texts

    parts = list(tasks("bin", pieces, survey).values())

    def sample(index: int) -> Any:
        return _joined([part.pop(index) for part in parts]) if features[index].type == CATEGORY else numbers[index]

    shares = np.array_split(np.arange(len(features)), ranks.size)
    outgoing = {rank: {int(i): sample(i) for i in share if parts} for rank, share in enumerate(shares)}
    incoming = list(filter(None, ranks.exchange(outgoing).values()))
    samples = {int(index): _joined([part[index] for part in incoming]) for index in shares[ranks.rank]}
    united = ranks.allreduce(every, lambda left, right: list(map(_united, left, right, limits)))
    return samples, [None if values is None else list(values) for values in united]


def _joined(parts: list[Any]) -> Any:
    return (
        parts[0]
        if len(parts) == 1
        else pa.concat_arrays(parts)
        if isinstance(parts[0], pa.Array)
        else np.concatenate(parts)
    )


def _united(known: set[Any] | None, more: Any, most: int) -> set[Any] | None:
    return None if known is None or more is None or len(both := known.union(more)) > most else both


def _refuse_infinities(piece: LabelledSplit, values: Array | None, first: int) -> None:
    if values is not None and values.dtype.kind == "f" and np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        label = piece.rows.labels[first + column]
        raise InputError(f"{piece.rows.place(row)}: {label} is infinite; give it a finite number or none")


def _labels(rows: Rows, target: ColumnType, task: str | None) -> list[Any] | None:
    """The distinct targets."""
    if task == REGRESSION:
        return None
    if pa.types.is_boolean(rows.column(0).type):
        return list(pc.unique(rows.column(0)).drop_null().to_pylist())
    if target.kind == CATEGORY:
        return list(pc.unique(rows.text(0)).drop_null()[: MOST_CLASSES + 1].to_pylist())
    values = checked_numbers(target.values(rows, 0, _TASK_REMEDY), rows, f"the target ({rows.labels[0]})")
    if task == CLASSIFICATION and np.abs(values).max(initial=0) >= 2**53:
        raise InputError(f"the target ({rows.labels[0]}) has numbers too long to tell apart; give the classes as text")
    return list(np.unique(values)[: MOST_CLASSES + 1].tolist()) if task else _few_numbers(values)


def _few_numbers(values: Array) -> list[Any] | None:
    return None if (few := few_values(values)) is None else list(few.tolist())


def _classes(labels: list[Any] | None, task: str | None, target: ColumnType) -> list[Any] | None:
    if labels is None:
        if task == CLASSIFICATION or target.kind == CATEGORY:
            raise InputError(f"the target has more than {MOST_CLASSES:,} classes, which is the limit; check --target")
        return None
    if not labels:
        raise InputError("the target is missing in every row; check --target")
    if not isinstance(labels[0], float):
        return sorted(labels)
    is_whole = all(label.is_integer() for label in labels)
    if task is None and 2 < len(labels) <= _DOUBTFUL_CLASSES and is_whole:
        raise InputError(
            f"the target has {len(labels)} different whole numbers, which may be amounts or may name classes; "
            "give --task=regression or --task=classification"
        )
    return sorted(map(int, labels) if is_whole else labels) if task or len(labels) == 2 else None


def _is_identifier(feature: ModelColumn, sample: Any) -> bool:
    if feature.type == CATEGORY:
        present, distinct = len(sample) - sample.null_count, pc.count_distinct(sample).as_py()
        return feature.name == "" or bool(present >= _LEAST_IDENTIFIERS and distinct > _DISTINCT_SHARE * present)
    words = words_of(feature.name or "")
    if feature.name == "" or feature.type != NUMBER or not words:
        return feature.name == ""
    if not (_IDENTIFIER_WORDS.intersection(words) or words[-1] in _IDENTIFIER_ENDS):
        return False
    is_whole = bool((sample == np.floor(sample)).all())
    return is_whole and len(sample) >= _LEAST_IDENTIFIERS and len(np.unique(sample)) == len(sample)


def _categories(sample: pa.Array, every: list[str] | None) -> list[str]:
    """All of them, or the commonest in the sample."""
    if every is not None:
        return sorted(every)
    counts = pc.value_counts(sample.drop_null()).to_pylist()
    commonest = sorted(counts, key=lambda entry: (-entry["counts"], entry["values"]))[:MOST_CATEGORIES]
    return sorted(entry["values"] for entry in commonest)
