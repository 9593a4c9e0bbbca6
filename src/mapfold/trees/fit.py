"""`fit_tree`: reads a table's types, bins its rows as they stream, and grows a tree, a forest or boosted trees."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from mapfold.formats.column_types import CATEGORY, DATE
from mapfold.formats.files import is_path
from mapfold.formats.forecast import OutputSize, forecast
from mapfold.formats.layout import Expect
from mapfold.formats.read_options import DATE_OPTIONS, ColumnName, ReadOptions, read_options, separate
from mapfold.formats.read_table import names_among, open_table
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import Job, note, note_method, plural, warn
from mapfold.runtime.memory import require
from mapfold.runtime.resume import resumable
from mapfold.runtime.threads import thread_count
from mapfold.trees.bins import MOST_BINS
from mapfold.trees.columns import ModelColumn, loosely
from mapfold.trees.ensembles import Learner
from mapfold.trees.examples import read_examples
from mapfold.trees.labelled import beside, is_column, read_labelled
from mapfold.trees.level_search import histogram_bytes
from mapfold.trees.matching import match
from mapfold.trees.model import Model
from mapfold.trees.model_file import TASKS, TREE, Contents
from mapfold.trees.recipe import recipe_for
from mapfold.trees.schema import Schema, find_schema, named_column
from mapfold.trees.scoring import Validation

Columns = ColumnName | Iterable[ColumnName] | None


def fit_tree(
    table: Any,
    target: Any = None,
    *,
    task: str | None = None,
    kind: str = TREE,
    max_depth: int | None = None,
    min_leaf: int = 20,
    min_gain: float = 0.0,
    bins: int = MOST_BINS,
    ignore: Columns = None,
    categorical: Columns = None,
    weight: Any = None,
    trees: int | None = None,
    learning_rate: float | None = None,
    max_features: float | None = None,
    validation: Any = None,
    patience: int | None = None,
    **options: Any,
) -> Model:
    """Fit a "tree", a "forest" or "boosted" trees, for regression or classification. Collective.

    `target` and `weight` are each a column's name, its position from 1, or an array with a value for each row.
    `validation` is a table like the first, or a pair of features and targets; boosting stops when the loss on it has
    not fallen for `patience` rounds. Other keywords are the reader's options and the common ones. docs/trees.md
    describes them all.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("fit_tree", locals()):
        check_choice("--task", task or TASKS[0], TASKS)
        given = {"max_depth": max_depth, "min_leaf": min_leaf, "min_gain": min_gain, "bins": bins, "trees": trees}
        given |= {"learning_rate": learning_rate, "max_features": max_features, "patience": patience}
        recipe = recipe_for(kind, given, validates=validation is not None)
        if target is None:
            raise InputError("give --target, the column to predict")
        if (
            hasattr(table, "columns")
            and isinstance(name := getattr(target, "name", None), str)
            and name in table.columns
        ):
            target = name if table[name].equals(target) else target  # or the answer would be among the features
        ignored, categories, how = _listed(ignore), _listed(categorical), read_options(reading)
        named = names_among([*filter(is_column, (target, weight)), *ignored, *categories])
        source = open_table(table, how, Expect([named]), also=DATE_OPTIONS)
        besides = [
            beside(source, one, flag) for one, flag in ((target, "--target"), (weight, "--weight")) if one is not None
        ]
        left_out = {source.find(column, "--ignore") for column in ignored} | {b for b in besides if isinstance(b, int)}
        for column in (column for column in source.index if source.names[column] and column not in left_out):
            warn(f"{source.label(column)} is the frame's index, so it was left out; reset_index() makes it a feature")
        if not (columns := [column for column in range(source.width) if column not in left_out]):
            raise InputError(f"{source.name} has no column left to learn from; check --ignore and --delimiter")
        labelled = read_labelled(source, besides, columns)
        schema = find_schema(
            labelled, columns, {source.find(c, "--categorical") for c in categories}, task, recipe.bins, how
        )
        _note_schema(schema, labelled.count)
        note_method(f"{kind}, by levels")
        histogram = histogram_bytes(recipe.layout(schema, labelled.count, weight is not None), len(schema.features))
        goal = named_column(source, besides[0]) if isinstance(besides[0], int) else ModelColumn(None, None)
        goal = replace(goal, unit=schema.target.unit)
        chosen = {name: value for name, value in asdict(recipe).items() if value is not None and name != "kind"}
        contents = Contents(kind, schema.classes, [], schema.features, goal, source.width, chosen, [])
        held_out = None if validation is None else _held_out(contents, validation, how)
        size = labelled.count * (2 * len(schema.features) + recipe.bytes_per_row(schema))
        model_bytes = recipe.model_bytes(schema, labelled.count)
        require(
            f"{labelled.count:,} binned rows, with histograms and the model",
            divided=size + (held_out.score_bytes if held_out else 0),
            each=(3 + 2 * thread_count()) * histogram + model_bytes + labelled.reading_bytes(len(columns)),
        )
        forecast(OutputSize())
        examples = read_examples(labelled, schema)

        def identity() -> dict[str, Any]:
            flags = {f"--{name.replace('_', '-')}": value for name, value in asdict(recipe).items()}
            return {"the table": examples.fingerprint, "--validation": held_out and held_out.fingerprint(), **flags}

        with resumable("tree", identity):
            base, grown = Learner(examples, schema, recipe).learn(held_out.loss if held_out else None)
        note((model := Model(replace(contents, base=base, trees=grown), job)).description())
        return model


def _listed(columns: Columns) -> list[ColumnName]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def _note_schema(schema: Schema, rows: int) -> None:
    classes = f", in {len(schema.classes):,} class(es)" if schema.classes else ""
    note(f"{plural(rows, 'row')} of {plural(len(schema.features), 'feature')}{classes}")
    listed = {"the target": schema.classes, **{feature.label: feature.categories for feature in schema.features}}
    for label, texts in listed.items():
        spellings: dict[str, Any] = {}
        if twin := next((text for text in texts or () if spellings.setdefault(loosely(str(text)), text) != text), None):
            warn(f"{label} holds both {spellings[loosely(str(twin))]!r} and {twin!r}, which count as different")
    for kind, plural_name in ((CATEGORY, "categories"), (DATE, "dates")):
        if labels := [feature.label for feature in schema.features if feature.type == kind]:
            note(f"read as {plural_name}: {', '.join(labels[:12])}" + ", ..." * (len(labels) > 12))


def _held_out(contents: Contents, validation: Any, options: ReadOptions) -> Validation:
    is_pair = isinstance(validation, tuple) and len(validation) == 2 and not is_path(validation)
    table, target = validation if is_pair else (validation, None)
    if not is_path(table):
        options = ReadOptions(**{name: getattr(options, name) for name in DATE_OPTIONS})
    return Validation(contents, match(contents, table, options), target)
