"""`fit_tree`: reads a table's types, bins its rows as they stream, and grows a tree, a forest or boosted trees."""

from dataclasses import replace
from typing import Any

from mapfold.data.read_options import DATE_OPTIONS, ReadOptions, listed
from mapfold.data.table import TableData
from mapfold.data.types.inference import CATEGORY, DATE
from mapfold.io.csv.layout import Expect
from mapfold.io.files import is_path
from mapfold.io.read_table import names_among, open_table
from mapfold.results.forecast import OutputSize, forecast
from mapfold.runtime.checkpoint.resume import identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, note_method, plural, warn
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.settings import settings
from mapfold.runtime.threads import thread_count
from mapfold.toolkit import job
from mapfold.trees.columns import ModelColumn, loosely
from mapfold.trees.ensembles import Learner, bin_layout, output_count
from mapfold.trees.examples import read_examples
from mapfold.trees.labelled import beside, names_a_column, read_labelled
from mapfold.trees.level_search import histogram_bytes
from mapfold.trees.matching import match
from mapfold.trees.model import Model
from mapfold.trees.model_file import Contents
from mapfold.trees.options import BOOSTED, FitOptions
from mapfold.trees.schema import Schema, find_schema, named_column
from mapfold.trees.scoring import Validation

#: The options that a model's file records.
_RECORDED = "max_depth min_leaf min_gain bins seed trees learning_rate max_features patience".split()  # noqa: SIM905
_NODE_BYTES = 130


@job(FitOptions, name="tree")
def fit_tree(options: FitOptions) -> Model:
    """Fit a tree, a forest or boosted trees, for regression or classification. Collective."""
    reading = ReadOptions.of(options)
    source, besides, columns, categories = _open(options, reading)
    labelled = read_labelled(source, besides, columns)
    schema = find_schema(labelled, columns, categories, options.task, options.bins, reading)
    _note_schema(schema, labelled.count)
    note_method(f"{options.kind}, by levels")
    goal = named_column(source, besides[0]) if isinstance(besides[0], int) else ModelColumn(None, None)
    goal, given = replace(goal, unit=schema.target.unit), {**vars(options), "seed": settings().seed}
    recorded = {name: given[name] for name in _RECORDED if given[name] is not None}
    contents = Contents(options.kind, schema.classes, [], schema.features, goal, source.width, recorded, [])
    held_out = None if options.validation is None else _held_out(contents, options.validation, reading)
    _require_room(options, schema, labelled.count, labelled.reading_bytes(len(columns)), held_out)
    forecast(OutputSize())
    examples = read_examples(labelled, schema)
    identify(lambda: {"the table": examples.fingerprint, "--seed": settings().seed})
    identify(lambda: {"--validation": held_out and held_out.fingerprint()})
    base, grown = Learner(examples, schema, options).learn(held_out.loss if held_out else None)
    note((model := Model(replace(contents, base=base, trees=grown)))._description())
    return model


def _open(options: FitOptions, reading: ReadOptions) -> tuple[TableData, list[Any], list[int], set[int]]:
    """The table, its target and any weights, the columns to learn from, and those that are to be categories."""
    table, target, ignored, categories = (
        options.table,
        options.target,
        listed(options.ignore),
        listed(options.categorical),
    )
    name = getattr(target, "name", None)
    if isinstance(name, str) and name in getattr(table, "columns", ()) and table[name].equals(target):
        target = name  # or the answer would be among the features
    named = names_among([*filter(names_a_column, (target, options.weight)), *ignored, *categories])
    source = open_table(table, reading, Expect([named]), also=DATE_OPTIONS)
    besides = [beside(source, target, "--target")]
    if options.weight is not None:
        besides.append(beside(source, options.weight, "--weight"))
    left_out = {source.find(column, "--ignore") for column in ignored} | {b for b in besides if isinstance(b, int)}
    for column in (column for column in source.index if source.names[column] and column not in left_out):
        warn(f"{source.label(column)} is the frame's index, so it was left out; reset_index() makes it a feature")
    if not (columns := [column for column in range(source.width) if column not in left_out]):
        raise InputError(f"{source.name} has no column left to learn from; check --ignore and --delimiter")
    return source, besides, columns, {source.find(column, "--categorical") for column in categories}


def _require_room(options: FitOptions, schema: Schema, rows: int, reading: float, held_out: Validation | None) -> None:
    """Every rank holds the whole model. Leaves have about twice the fewest rows that they may."""
    outputs, is_boosted = output_count(schema), options.kind == BOOSTED
    nodes = min(rows / options.min_leaf, 2.0 ** min((options.max_depth or 0) + 1, 62)) * (options.trees or 1)
    model = nodes * (outputs * _NODE_BYTES if is_boosted else _NODE_BYTES + 8 * outputs)
    histogram = histogram_bytes(
        bin_layout(options.kind, schema, rows, options.weight is not None), len(schema.features)
    )
    row_bytes = (2 if world().size == 1 else 3) * len(schema.features) + 28 + (24 * outputs if is_boosted else 0)
    require(
        f"{rows:,} binned rows, with histograms and the model",
        divided=rows * row_bytes + (held_out.score_bytes if held_out else 0),
        each=(3 + 2 * thread_count()) * histogram + model + reading,
    )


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
            note(f"read as {plural_name}: {', '.join(labels[:12])}" + (", ..." if len(labels) > 12 else ""))


def _held_out(contents: Contents, validation: Any, options: ReadOptions) -> Validation:
    is_pair = isinstance(validation, tuple) and len(validation) == 2 and not is_path(validation)
    table, target = validation if is_pair else (validation, None)
    if not is_path(table):
        options = ReadOptions(**{name: getattr(options, name) for name in DATE_OPTIONS})
    return Validation(contents, match(contents, table, options), target)
