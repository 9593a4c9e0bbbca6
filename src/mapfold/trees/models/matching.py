"""Finds a model's columns in another table: by name or, where either has no header, by position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mapfold.data.read_options import DATE_OPTIONS, ColumnName, ReadOptions
from mapfold.data.table import HEAD_ROWS, Rows, TableData
from mapfold.data.types.census import whole_census
from mapfold.data.types.inference import CATEGORY, DATE, NUMBER, date_type, proved_mark
from mapfold.data.types.numbers import DOUBTFUL, is_numeric
from mapfold.data.types.sample import Sample
from mapfold.io.csv.layout import Expect
from mapfold.io.read_table import names_among, open_table
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn
from mapfold.trees.data.columns import ModelColumn, feature_values
from mapfold.trees.data.labelled import Beside, beside
from mapfold.trees.models.model_file import Contents

_UNSEEN = statistics.COUNTER + "cells with a category that the model does not list"


@dataclass(frozen=True)
class Matched:
    table: TableData
    columns: list[int]
    features: list[ModelColumn]  # as this table spells them

    def values(self, rows: Rows) -> Array:
        values = feature_values(rows, self.features)
        if categories := [index for index, feature in enumerate(self.features) if feature.type == CATEGORY]:
            unseen = [np.count_nonzero(values[:, at] == len(self.features[at].categories or ())) for at in categories]
            statistics.count(_UNSEEN, int(sum(unseen)))
            for index in np.array(categories)[np.array(unseen) > 0]:
                warn(unlisted(rows.labels[index]))
        return values


def unlisted(label: str) -> str:
    return f"{label} holds categories that the model does not list, which count as rare ones"


def match(contents: Contents, source: Any, options: ReadOptions, also: ColumnName | None = None) -> Matched:
    """Collective. `also` is a further column that the table must have."""
    names = [feature.name for feature in contents.features if feature.name]
    table = open_table(source, options, Expect([names, names_among([also])]), also=DATE_OPTIONS)
    columns, features = _columns(contents, table), list(contents.features)
    if dated := [index for index, feature in enumerate(features) if feature.type == DATE]:
        for index, found in zip(dated, whole_census(table, [columns[index] for index in dated]), strict=True):
            label = f"{table.name}: {table.label(columns[index])}"
            features[index] = features[index].read_as(date_type(found, label, options, features[index].reading))
    sample = Sample(table)
    for index, feature in enumerate(features):
        if feature.type == NUMBER and not is_numeric(table.type_of(columns[index])):
            features[index] = replace(feature, decimal=_decimal_mark(sample, columns[index], feature.decimal))
    return Matched(table, columns, features)


def _decimal_mark(sample: Sample, column: int, learned: str | None) -> str | None:
    """A model that learned decimal commas asks about `1.234`, unless this table settles it."""
    mark = proved_mark(sample.census(column))
    if learned and not mark and sample.rows >= HEAD_ROWS:
        mark = proved_mark(whole_census(sample.table, [column])[0])
    return mark or (DOUBTFUL if learned == "," else learned)


def target_of(contents: Contents, table: TableData, given: Any) -> Beside:
    target = contents.target
    if given is not None:
        return beside(table, given, "--target")
    if target.name is not None and _by_name(contents, table):
        return _named(table, target)
    if target.position is None or table.width != contents.width:
        raise InputError(f"{table.name} has no column that the model knows as its target; name one with --target")
    return target.position - 1


def _by_name(contents: Contents, table: TableData) -> bool:
    return table.has_header and contents.features[0].name is not None


def _columns(contents: Contents, table: TableData) -> list[int]:
    if _by_name(contents, table):
        return [_named(table, feature) for feature in contents.features]
    if (columns := by_position(contents, table.width)) is None:
        raise InputError(
            f"{table.name} has {table.width:,} column(s), which cannot be matched by name; give it the "
            f"{contents.width:,} of the training table, or the model's {len(contents.features):,} features, in order"
        )
    return list(columns)


def by_position(contents: Contents, width: int) -> Sequence[int] | None:
    if width == len(contents.features):
        return range(width)
    positions = [int(feature.position or 0) - 1 for feature in contents.features]
    if width == contents.width:
        return positions
    if contents.target.position and width == contents.width - 1:
        return [position - (position >= contents.target.position) for position in positions]
    return None


def _named(table: TableData, column: ModelColumn) -> int:
    if (found := table.named(str(column.name))) is None:
        raise InputError(f"{table.name} lacks the model's column {column.name!r}; add it. It has {table.listing()}")
    return found
