"""A picture of a result, chosen by its columns: the top rows, the largest groups, or how its values are spread."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.types.numbers import is_numeric, python_rows, python_values
from mapfold.results.report import charts
from mapfold.runtime.arrays import Array

#: A title, and SVG.
Figure = tuple[str, str]
#: each(measure, most) gives measure(table) for the pieces of a result: all, or so many that are evenly spread.
Each = Callable[[Callable[[pa.Table], Any], int | None], list[Any]]

_SHOWN, _MOST_WHOLE_BINS = 15, 40
_SAMPLED_PIECES, _SAMPLED_VALUES = 16, 1 << 16
_NAMES = ("node", "word", "feature", "metric")
_GROUPS = {
    "component": "The largest components",
    "community": "The largest communities",
    "cluster": "The largest clusters",
    "group": "The largest groups",
}


def overview(schema: pa.Schema, each: Each) -> list[Figure]:
    """Collective."""
    names, numbers = schema.names, [field.name for field in schema if is_numeric(field.type)]
    if "prediction" in names:  # first, because a column beside it has a name of the user's
        is_number = names[-1] == "prediction"
        return _spread("prediction", each) if is_number else _commonest("The predicted classes", "prediction", each)
    if group := next((name for name in names if name in _GROUPS), None):
        return _commonest(_GROUPS[group], group, each)
    if names == ["node", "label", "confidence"]:
        return _commonest("The commonest labels", "label", each) + _spread("confidence", each)
    if names == ["target", "source"]:
        return _commonest("The most linked pages", "target", each)
    if names[0] in _NAMES or "betweenness" in names:
        keys = names[:1] if names[0] in _NAMES else names[:2]
        scores = [name for name in numbers if name not in keys and not name.endswith(("_error", "_normalized"))]
        degrees = _spread("degree", each) if "degree" in scores else []
        return degrees + [figure for name in scores[:3] for figure in _top(keys, name, each)]
    return _spread(numbers[-1], each) if numbers else []


def _commonest(title: str, column: str, each: Each) -> list[Figure]:
    def count(table: pa.Table) -> pa.Table:
        return table.group_by(column, use_threads=False).aggregate([([], "count_all")])

    if not (parts := each(count, None)):
        return []
    counts = pa.concat_tables(parts).group_by(column, use_threads=False).aggregate([("count_all", "sum")])
    counts = counts.sort_by([("count_all_sum", "descending")])[:_SHOWN]
    labels, sizes = (
        ["(none)" if own is None else own for own in python_values(counts[column])],
        counts["count_all_sum"].to_pylist(),
    )
    return [(title, charts.bars(labels, {"rows": sizes}))] if counts else []


def _top(keys: list[str], column: str, each: Each) -> list[Figure]:
    def best(table: pa.Table) -> pa.Table:
        return table.select([*keys, column]).sort_by([(column, "descending")])[:_SHOWN]

    if not (parts := each(best, None)):
        return []
    found = best(pa.concat_tables(parts))
    rows = [dict(zip(found.column_names, row, strict=True)) for row in python_rows(found)]
    labels = [" \N{RIGHTWARDS ARROW} ".join(str(row[key]) for key in keys) for row in rows]
    return [(f"The highest by {column}", charts.bars(labels, {column: [row[column] for row in rows]}))]


def _spread(column: str, each: Each) -> list[Figure]:
    def sample(table: pa.Table) -> tuple[Array, Array]:
        values = np.asarray(table[column].to_numpy(), float)
        values = values[np.isfinite(values)]
        some = np.random.default_rng(0).choice(values, min(len(values), _SAMPLED_VALUES), replace=False)
        return some, np.full(len(some), len(values) / max(len(some), 1))

    values, weights = np.hstack([np.empty((2, 0)), *each(sample, _SAMPLED_PIECES)])
    if not len(values):
        return []
    least, greatest = values.min(), values.max()
    if (values == np.floor(values)).all() and greatest - least < _MOST_WHOLE_BINS and abs(greatest) < 2**40:
        edges = np.arange(least - 0.5, greatest + 1).tolist()
    else:
        edges = charts.round_edges(least, greatest)
    counts = np.histogram(values, edges, weights=weights)[0]
    return [
        (
            f"How {column} is spread, in a sample of {len(values):,} rows",
            charts.histogram(edges, counts.tolist()),
        )
    ]
