"""`fit_tree`: reads a table, bins it and grows a tree. Rows stay on the rank that read them."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.layout import Expect
from mapfold.formats.read_options import ColumnName, read_options, separate
from mapfold.formats.read_table import names_among, open_table
from mapfold.formats.table import Rows, Table
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.errors import InputError, check_choice, check_whole
from mapfold.runtime.job import Job, note, note_method, plural
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import resumable
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, tasks
from mapfold.runtime.threads import parallel
from mapfold.trees.bins import MOST_BINS, bin_values, column_edges, sample_rows
from mapfold.trees.grower import HISTOGRAM_BYTES, Examples, Limits, grow
from mapfold.trees.labelled import Labelled, read_labelled, target_array
from mapfold.trees.model import Model
from mapfold.trees.model_file import Contents, ModelColumn

_MOST_CLASSES = 20
_BYTES_PER_ROW = 56  # its target and its place in the order, and their copies while a level is divided


def fit_tree(
    table: Any,
    target: Any = None,
    *,
    task: str | None = None,
    max_depth: int = 20,
    min_leaf: int = 20,
    min_gain: float = 0.0,
    bins: int = MOST_BINS,
    ignore: ColumnName | Iterable[ColumnName] | None = None,
    **options: Any,
) -> Model:
    """Fit a regression tree to numeric columns. Collective.

    `target` is a column's name, its position from 1, or an array with a number for each row. No leaf gets fewer than
    `min_leaf` rows, and no split is made that lowers the mean squared error by less than `min_gain`. Other keywords are
    the reader's options and the common ones.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("fit_tree"):
        limits = _limits(task, max_depth, min_leaf, min_gain, bins)
        if target is None:
            raise InputError("give --target, the column to predict")
        ignored = [ignore] if isinstance(ignore, str | int) else list(ignore or ())
        named = isinstance(target, str | Integral)
        source = open_table(
            table, read_options(reading), Expect([names_among([*([target] if named else []), *ignored])])
        )
        goal = source.find(target, "--target") if named else target_array(target)
        left_out = {source.find(column, "--ignore") for column in ignored} | (
            {goal} if isinstance(goal, int) else set()
        )
        features = [column for column in range(len(source.names)) if column not in left_out]
        if not features:
            raise InputError(f"{source.name} has no column left to learn from; check --ignore and --delimiter")
        columns = [_column(source, column) for column in features]
        note_method("regression tree, by levels")
        labelled = read_labelled(source, features, goal, _refuse_infinities)
        if task is None:
            _refuse_classes(labelled)
        chosen = {**asdict(limits), "bins": int(bins), "seed": int(settings().seed)}
        flags = {f"--{name.replace('_', '-')}": value for name, value in chosen.items()}
        with resumable("tree", lambda: {"the table": labelled.fingerprint(), **flags}):
            examples = _binned(labelled, len(features), bins)
            labelled = replace(labelled, splits=Splits.of([]))  # frees the raw values
            tree = grow(examples, limits)
        leaves = "1 leaf" if tree.leaf_count == 1 else f"{tree.leaf_count:,} leaves"
        note(f"a tree with {leaves}, from {plural(int(tree.rows[0]), 'row')} of {plural(len(features), 'column')}")
        goal_column = _column(source, goal) if isinstance(goal, int) else ModelColumn(None, None)
        return Model(Contents(columns, goal_column, len(source.names), chosen, tree), job)


def _limits(task: str | None, max_depth: int, min_leaf: int, min_gain: float, bins: int) -> Limits:
    check_choice("--task", task or "regression", ("regression",))
    check_whole("--max-depth", max_depth, 0)
    check_whole("--min-leaf", min_leaf, 1, 2**60)
    check_whole("--bins", bins, 2, MOST_BINS)
    if not isinstance(min_gain, Real) or not 0 <= float(min_gain) < np.inf:
        raise InputError(f"--min-gain must be a number of at least 0, not {min_gain!r}")
    return Limits(int(max_depth), int(min_leaf), float(min_gain))


def _column(table: Table, column: int) -> ModelColumn:
    if table.has_header:
        if not table.names[column]:
            raise InputError(
                f"{table.name}: column {column + 1} has no name, and may be a row number; "
                f"name it, or leave it out with --ignore {column + 1}"
            )
        table.named(table.names[column])  # refuses a repeated name, which prediction could not match
    return ModelColumn(table.names[column] if table.has_header else None, column + 1)


def _refuse_infinities(rows: Rows, values: Array) -> None:
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(f"{rows.place(row)}: {rows.labels[column]} is infinite; give it a finite number or none")


def _refuse_classes(labelled: Labelled) -> None:
    few = all_tasks("read", labelled.splits, lambda _, split: np.unique(split[1])[: _MOST_CLASSES + 1])
    values = np.unique(np.concatenate(few))
    if len(values) == 2 or (2 < len(values) <= _MOST_CLASSES and (values == np.floor(values)).all()):
        raise InputError(
            f"the target has only {len(values)} different values, so it may name classes, and trees predict numbers "
            "only; give --task regression to treat it as a number"
        )


def _binned(labelled: Labelled, width: int, bins: int) -> Examples:
    ranks, firsts = world(), labelled.firsts
    require(
        f"{firsts[-1]:,} binned rows", divided=firsts[-1] * (width + _BYTES_PER_ROW), each=3 * width * HISTOGRAM_BYTES
    )
    forecast(OutputSize())
    edges = _edges(labelled, width, bins)
    places, count = {}, 0
    for index, owner in enumerate(labelled.splits.owners):
        if owner == ranks.rank:
            places[index] = slice(count, count := count + firsts[index + 1] - firsts[index])
    examples = Examples(np.empty((count, width), np.uint8), np.empty(count), np.arange(count), edges)

    def convert(index: int, split: tuple[Array, Array]) -> None:
        bin_values(read_only(split[0], np.float64), edges, examples.binned[places[index]])
        examples.targets[places[index]] = split[1] + 0.0

    tasks("bin", labelled.splits, convert)
    return examples


def _edges(labelled: Labelled, width: int, bins: int) -> Array:
    """Each rank gets the sample of a share of the columns."""
    ranks, firsts = world(), labelled.firsts
    chosen = sample_rows(firsts[-1], width, settings().seed)

    def pick(index: int, split: tuple[Array, Array]) -> Any:
        return split[0][chosen[slice(*np.searchsorted(chosen, firsts[index : index + 2]))] - firsts[index]].T

    own = np.concatenate([np.empty((width, 0)), *tasks("bin", labelled.splits, pick).values()], axis=1)
    sample = np.concatenate(list(ranks.exchange(dict(enumerate(np.array_split(own, ranks.size)))).values()), axis=1)
    edges = parallel(lambda column: column_edges(column, bins), sample)
    return np.array([column for part in ranks.allgather(edges) for column in part])
