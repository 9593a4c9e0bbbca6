"""Opens a table for fitting: which columns are the target, the weights and the features, and what each holds."""

from typing import Any

from mapfold.data.read_options import DATE_OPTIONS, ReadOptions, listed
from mapfold.data.types.inference import CATEGORY, DATE, NUMBER, count_numbers, kind_of
from mapfold.io.csv.layout import Expect
from mapfold.io.read_table import names_among, open_table
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural, warn
from mapfold.trees.data.columns import loosely
from mapfold.trees.data.labelled import TARGET, Labelled, beside, names_a_column, read_labelled
from mapfold.trees.data.schema import Schema, find_schema
from mapfold.trees.options import REGRESSION, FitOptions

_MOST_COMPARED = 1000


def open_training(options: FitOptions, reading: ReadOptions) -> tuple[Labelled, Schema]:
    """Collective."""
    table, target = options.table, options.target
    ignored, categories = listed(options.ignore), listed(options.categorical)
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
    categorical = {source.find(column, "--categorical") for column in categories}
    labelled = read_labelled(source, besides, columns)
    schema = find_schema(labelled, columns, categorical, _task(labelled, options), options, reading)
    _note_schema(schema, labelled.count)
    return labelled, schema


def _task(labelled: Labelled, options: FitOptions) -> str | None:
    """A loss says that the target holds amounts."""
    found = labelled.censuses[TARGET]
    if options.loss and kind_of(found) != NUMBER and count_numbers(found) < found.present / 2:
        raise InputError(f"--loss={options.loss} is for amounts, but {labelled.label(TARGET)} holds text; leave it out")
    return REGRESSION if options.loss else options.task


def _note_schema(schema: Schema, rows: int) -> None:
    classes = f", in {len(schema.classes):,} class(es)" if schema.classes else ""
    note(f"{plural(rows, 'row')} of {plural(len(schema.features), 'feature')}{classes}")
    listed = {"the target": schema.classes, **{feature.label: feature.categories for feature in schema.features}}
    for label, texts in listed.items():
        spellings: dict[str, Any] = {}
        for text in (texts or [])[:_MOST_COMPARED]:
            if (first := spellings.setdefault(loosely(str(text)), text)) != text:
                warn(f"{label} holds both {first!r} and {text!r}, which count as different")
                break
    for kind, plural_name in ((CATEGORY, "categories"), (DATE, "dates")):
        if labels := [feature.label for feature in schema.features if feature.type == kind]:
            note(f"read as {plural_name}: {', '.join(labels[:12])}" + (", ..." if len(labels) > 12 else ""))
