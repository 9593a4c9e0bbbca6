"""What a model is to learn: each column's type and bins, the columns to leave out, and the classes.

It rests on a census of all cells, on all values of the columns that have few, and on a sample that is drawn by row
number. So it does not depend on the ranks, or on how the rows are cut into files.
"""

import threading
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import ReadOptions
from mapfold.data.table import Rows, TableData
from mapfold.data.types.census import Census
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
from mapfold.trees.data.bins import MOST_BINS, column_edges, few_values, sample_rows
from mapfold.trees.data.categories import category_edges, count_categories, text_counts, with_categories
from mapfold.trees.data.columns import OTHER, ModelColumn, checked_numbers, coded_text
from mapfold.trees.data.labelled import TARGET, Labelled, LabelledSplit
from mapfold.trees.options import CLASSIFICATION, REGRESSION, FitOptions

MOST_CLASSES = 1000
TEXT_REMEDY = ", or name the column in --categorical or --ignore"

_TASK_REMEDY = ", or give --task=classification"
_DOUBTFUL_CLASSES = 20
#: A column is an identifier if it has this many values, and this share of them are distinct. One of numbers must
#: also be whole and have no name, since a count of days looks the same.
_LEAST_IDENTIFIERS, _DISTINCT_SHARE = 20, 0.9
_NO_NAMES, _IDENTIFIER_WORDS = ("", "unnamed: 0"), {"id", "uid", "uuid", "idx", "rowid", "rownumber"}
#: More categories are counted in a pass of their own.
_MOST_SURVEYED = 1000


@dataclass(frozen=True)
class Schema:
    features: list[ModelColumn]
    edges: Array  # features by 256
    sizes: Array  # each feature's bins, other than those for rare and missing values
    classes: list[Any] | None
    target: ColumnType
    encoded: dict[int, int]  # the features that may get encodings, with how many of their categories are common


def find_schema(
    labelled: Labelled,
    columns: list[int],
    categorical: Collection[int],
    task: str | None,
    options: FitOptions,
    reading: ReadOptions,
) -> Schema:
    """Collective."""
    table = labelled.table
    features = [_typed(labelled, column, column in categorical, reading) for column in columns]
    target, bins = _target_type(labelled, task), options._learning(labelled.count).bins
    samples, every = _survey(labelled, columns, features, target, task)

    def settle(index: int) -> tuple[bool, Array | None]:
        """Whether it is an identifier, and the edges of one that is ordered."""
        feature, sample = features[index], samples.pop(index)
        if feature.type == CATEGORY:
            return columns[index] not in categorical and _hardly_repeats(sample, every[index], labelled.count), None
        values = None if every[index] is None else np.sort(list(every[index]))
        return _names_rows(feature, sample), column_edges(sample, values, bins, feature.type == DATE)

    settled = world().merge(dict(zip(own := list(samples), parallel(settle, own), strict=True)))
    kept = [
        index
        for index in range(len(columns))
        if not _is_left_out(labelled, features[index], settled[index][0], options)
    ]
    if not kept:
        raise InputError(f"{table.name} has only identifiers to learn from; name one in --categorical to keep it")
    many = [i for i in kept if features[i].type == CATEGORY and every[i] is None]
    counts = dict(
        zip(many, count_categories(labelled, [columns[index] for index in many]) if many else (), strict=True)
    )
    edges, sizes, encoded = np.empty((len(kept), 256)), np.empty(len(kept), np.int64), dict[int, int]()
    for place, index in enumerate(kept):
        if features[index].type != CATEGORY:
            edges[place] = settled[index][1]
            sizes[place] = np.isfinite(edges[place]).sum() + 1
            continue
        counted = counts.pop(index, every[index] or {})
        if settled[index][0] and every[index] is None:  # an identifier, whose every value would fill the model
            counted = {text: count for text, count in counted.items() if count > 1}
        features[index], common, is_telling = with_categories(features[index], counted)
        edges[place], sizes[place] = category_edges(common), common
        if is_telling:
            encoded[place] = common
    classes = _classes(None if every[-1] is None else list(every[-1]), task, target)
    return Schema([features[index] for index in kept], edges, np.minimum(sizes, OTHER), classes, target, encoded)


def named_column(table: TableData, column: int) -> ModelColumn:
    if table.has_header and table.names[column]:
        table.named(table.names[column])  # refuses a repeated name, which prediction could not match
    return ModelColumn(table.names[column] if table.has_header else None, column + 1 if column < table.width else None)


def _typed(labelled: Labelled, column: int, is_category: bool, options: ReadOptions) -> ModelColumn:
    table, found = labelled.table, labelled.censuses[column]
    label = f"{table.name}: {table.label(column)}"
    reading = ColumnType(CATEGORY) if is_category else column_type(found, label, options, TEXT_REMEDY)
    feature = named_column(table, column).read_as(reading)
    return replace(feature, stored_as=_stored_as(table, column, found)) if reading.kind == CATEGORY else feature


def _stored_as(table: TableData, column: int, found: Census) -> str | None:
    """As which of Python's types, other than text, a frame would hold these categories."""
    if table.is_text:
        return "int" if found.integers == found.present else None
    kind = getattr(table.type_of(column), "value_type", table.type_of(column))
    tests = {"bool": pa.types.is_boolean, "int": pa.types.is_integer, "float": pa.types.is_floating}
    return next((name for name, test in tests.items() if test(kind)), None)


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
    """The samples of this rank's share of the features. And all the values of each and of the target, or None.

    Categories come with their counts.
    """
    chosen, ranks = sample_rows(labelled.count, len(columns), settings().seed), world()
    limits = [_MOST_SURVEYED if f.type == CATEGORY else MOST_BINS for f in features] + [MOST_CLASSES]
    every: list[Any] = [*(Counter() if f.type == CATEGORY else set() for f in features), set()]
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
        texts, seen = {}, dict[int, Any]()
        seen[len(features)] = None if every[-1] is None else _labels(piece.beside, target, task)
        for index, feature in enumerate(features):
            if feature.type == CATEGORY:
                distinct, codes = coded_text(rows, index)
                texts[index] = pa.concat_arrays([distinct, pa.nulls(1, distinct.type)]).take(codes[picked])
                seen[index] = None if every[index] is None else text_counts(distinct, codes, _MOST_SURVEYED)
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
    return samples, united


def _joined(parts: list[Any]) -> Any:
    return (
        parts[0]
        if len(parts) == 1
        else pa.concat_arrays(parts)
        if isinstance(parts[0], pa.Array)
        else np.concatenate(parts)
    )


def _united(known: Any, more: Any, most: int) -> Any:
    if known is None or more is None:
        return None
    both = known + more if isinstance(known, Counter) else known.union(more)
    return both if len(both) <= most else None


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


def _hardly_repeats(sample: pa.Array, counts: Counter[str] | None, rows: int) -> bool:
    """A repeat is the less likely to show, the smaller the sample's share of the rows."""
    if counts is not None:
        return counts.total() >= _LEAST_IDENTIFIERS and len(counts) > _DISTINCT_SHARE * counts.total()
    present = len(sample) - sample.null_count
    repeats = (present - pc.count_distinct(sample).as_py()) * rows / len(sample)
    return bool(repeats < (1 - _DISTINCT_SHARE) * present)


def _names_rows(feature: ModelColumn, sample: Array) -> bool:
    if feature.type != NUMBER or feature.name is None:
        return False
    if feature.name.lower() not in _NO_NAMES and not _IDENTIFIER_WORDS.intersection(words_of(feature.name)):
        return False
    is_many = len(sample) >= _LEAST_IDENTIFIERS or feature.name.lower() in _NO_NAMES
    return is_many and bool((sample == np.floor(sample)).all()) and len(np.unique(sample)) == len(sample)


def _is_left_out(labelled: Labelled, feature: ModelColumn, is_identifier: bool, options: FitOptions) -> bool:
    if not is_identifier or options.keep_identifiers:
        return False
    label = labelled.table.label(int(feature.position or 0) - 1)
    if feature.type == CATEGORY or str(feature.name).lower() in _NO_NAMES:
        warn(f"{label} looks like an identifier, so it was left out")
        return True
    warn(f"{label} may be an identifier, but it is among the features; --ignore leaves it out")
    return False
