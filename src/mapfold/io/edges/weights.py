"""Which column of a table holds its edges' weights. Unless its name or its place makes that plain, this asks."""

from typing import Any

import numpy as np

from mapfold.data.read_options import ReadOptions
from mapfold.data.table import TableData
from mapfold.data.types.inference import count_numbers
from mapfold.data.types.numbers import shown
from mapfold.data.types.sample import Sample
from mapfold.io.csv.layout import words_of
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import advice

_WORDS = frozenset(
    "weight weights w wt length len distance dist cost km miles metres meters minutes seconds hours duration value "  # noqa: SIM905
    "count n size bytes strength score similarity amount capacity flow freq frequency price".split()
)
_MOST_LOOKED_AT = 100


def weight_column(sample: Sample, options: ReadOptions, ends: tuple[int, int]) -> int | None:
    """Collective."""
    if options.unweighted:
        return None
    if (named := named_weight(sample.table, options)) is not None:
        return named
    amounts = _amounts_beside(sample, ends)
    if not amounts or _is_plain(sample, amounts[0], ends):
        return next(iter(amounts), None)
    table = sample.table
    lines = [
        f"{table.name}: {' and '.join(map(table.label, amounts[:4]))} may hold weights or something else. "
        f"{first_row(sample)}. Name the weights with --weight-column, or give --unweighted."
    ]
    if (column := _likeliest(sample, amounts)) is not None:
        lines.append(
            f"If that edge weighs {shown(sample.first(column))}, {advice(weight_column=table.argument(column))}"
        )
    raise InputError("\n".join([*lines, f"If every edge counts 1, {advice(unweighted=True)}"]))


def weight_advice(sample: Sample, options: ReadOptions, ends: tuple[int, int]) -> tuple[str, dict[str, Any]]:
    """For a question about the ends: words on the first edge's weight, and options that spare a second question."""
    is_settled = options.unweighted or named_weight(sample.table, options) is not None
    amounts = [] if is_settled else _amounts_beside(sample, ends)
    if not amounts or _is_plain(sample, amounts[0], ends):
        return "", {}
    if (column := _likeliest(sample, amounts)) is None:
        return " and has no weight", {"unweighted": True}
    return f" and weighs {shown(sample.first(column))}", {"weight_column": sample.table.argument(column)}


def named_weight(table: TableData, options: ReadOptions) -> int | None:
    if options.weight_column is None:
        return table.named("weight")
    return table.find(options.weight_column, "--weight-column")


def is_called_weight(sample: Sample, column: int) -> bool:
    words = words_of(sample.table.names[column])
    return not _WORDS.isdisjoint(words) and "id" not in words and sample.may_hold_amounts(column)


def first_row(sample: Sample) -> str:
    cells = [shown(sample.first(column)) for column in range(min(sample.table.width, 8))]
    return f"Its first row is {', '.join(cells)}" + (", ..." if sample.table.width > len(cells) else "")


def _amounts_beside(sample: Sample, ends: tuple[int, int]) -> list[int]:
    table = sample.table
    spare = [
        column for column in table.data_columns if column not in ends and "id" not in words_of(table.names[column])
    ]
    return [column for column in spare[:_MOST_LOOKED_AT] if sample.may_hold_amounts(column)]


def _is_plain(sample: Sample, column: int, ends: tuple[int, int]) -> bool:
    if len(sample.table.data_columns) != 3:
        return False
    return (
        column > max(ends) and _is_like_weights(sample, column)
        if sample.is_unnamed(column)
        else is_called_weight(sample, column)
    )


def _is_like_weights(sample: Sample, column: int) -> bool:
    """Not years, days or moments written as one long number, or the keys of parallel edges, which are mostly 0."""
    if (values := sample.numbers(column)) is None:
        return True
    are_times = (values >= 1e7).all() or np.isin(values, np.arange(1800, 2101)).all()
    are_keys = 2 * np.count_nonzero(values) < len(values) and (values == np.floor(values)).all()
    return not (are_times or are_keys)


def _likeliest(sample: Sample, amounts: list[int]) -> int | None:
    numbers = [column for column in amounts if count_numbers(sample.census(column))]
    called = [column for column in numbers if is_called_weight(sample, column)]
    unnamed = [
        column for column in numbers if column > 1 and sample.is_unnamed(column) and _is_like_weights(sample, column)
    ]
    return next(iter(called or unnamed), None)
