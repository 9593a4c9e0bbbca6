"""Which columns of a table hold an edge's source, target and weight. Where the table suggests otherwise, it asks."""

import re
from typing import Any

from mapfold.formats.numbers import is_number
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.table import Table
from mapfold.runtime.errors import InputError

_USUAL_ENDS = (("source", "target"), ("from", "to"), ("src", "dst"))
USUAL_HEADERS = (*_USUAL_ENDS, ("node1", "node2"), ("node_1", "node_2"), ("fromnodeid", "tonodeid"))
_INDEX_NAMES = ("", "id", "index", "edge", "edge_id", "unnamed: 0")
_EVIDENT_COUNTER = 10
_AMOUNT = re.compile(r"[$€£¥] ?[-+]?\d[\d.,]*|[-+]?\d[\d.,]* ?(?:[$€£¥%]|[a-z]{1,5})|.*'weight':.*")
_IS_MATRIX = "looks like a matrix, but a table is read as a list of edges; give a matrix as a NumPy array or .npy"


def without_index(source: Any) -> Any:
    """A pandas frame with its named index as columns, since that may be an end of the edges."""
    if not type(source).__module__.startswith("pandas"):
        return source
    if len(source.columns) > 1 and source.index.equals(source.columns) and not source.to_numpy().diagonal().any():
        raise InputError(f"the table {_IS_MATRIX}")
    return source.reset_index() if any(source.index.names) else source


def end_columns(table: Table, options: ReadOptions) -> tuple[int, int]:
    if len(table.names) < 2:
        raise InputError(f"{table.name} has one column, but an edge needs two; check the file, or give --delimiter")
    source, target = _named_ends(table)
    if options.source_column is not None:
        source = table.find(options.source_column, "--source-column")
    if options.target_column is not None:
        target = table.find(options.target_column, "--target-column")
    weight = _named_weight(table, options)
    if source is None and target is None:
        _refuse_matrix(table)
        _refuse_edge_ids(table, weight)
    others = (column for column in range(len(table.names)) if column not in (source, target, weight))
    source, target = (next(others, None) if end is None else end for end in (source, target))
    if source is None or target is None or len({source, target, weight}) < 3:
        raise InputError(
            f"{table.name} has {table.listing()}, but needs different ones for the source, the target and any weight"
        )
    return source, target


def weight_column(table: Table, options: ReadOptions, ends: tuple[int, int], declared: bool | None) -> int | None:
    """`declared`: whether the format says that the third column holds weights."""
    if options.weight_column is None and (options.unweighted or declared is not None):
        return 2 if declared and not options.unweighted else None
    if (named := _named_weight(table, options)) is not None:
        return named
    is_index = table.has_header and not table.names[0]
    spare = [column for column in range(is_index, len(table.names)) if column not in ends]
    numeric = [column for column in spare if table.numeric[column]]
    if numeric == spare == [2 + is_index]:
        return numeric[0]
    if doubtful := numeric or [c for c in spare if table.sample and all(_AMOUNT.fullmatch(r[c]) for r in table.sample)]:
        remedy = "name the one that does with --weight-column" if numeric else "save them as plain numbers"
        raise InputError(
            f"{table.name}: {' and '.join(map(table.label, doubtful[:4]))} may hold weights; "
            f"{remedy}, or give --unweighted"
        )
    return None


def _named_weight(table: Table, options: ReadOptions) -> int | None:
    if options.weight_column is None:
        return table.named("weight")
    return table.find(options.weight_column, "--weight-column")


def _named_ends(table: Table) -> tuple[int | None, int | None]:
    """The usual names or, failing those, the only two columns with such a word in theirs, as `from_city`."""
    for pair in _USUAL_ENDS:
        if None not in (ends := (table.named(pair[0]), table.named(pair[1]))):
            return ends
    words = [re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) for name in table.names]
    for pair in _USUAL_ENDS:
        sources, targets = ([column for column, own in enumerate(words) if word in own] for word in pair)
        if len(sources) == len(targets) == 1 and sources != targets:
            return sources[0], targets[0]
    return None, None


def _refuse_matrix(table: Table) -> None:
    rows, width = table.sample, len(table.names)
    labelled = table.has_header and [row[0] for row in rows] == table.names[1 : len(rows) + 1]
    hollow = all(table.numeric) and all(not row[n].strip("0.,") for n, row in enumerate(rows[:width]))
    if (
        width > 2
        and min(width - 1, _EVIDENT_COUNTER) <= len(rows) <= width
        and (labelled or (hollow and len(rows) > 2))
    ):
        raise InputError(f"{table.name} {_IS_MATRIX}, or name its --source-column and --target-column")


def _refuse_edge_ids(table: Table, weight: int | None) -> None:
    """A first column that is called an id, or that counts the rows, may not be a node."""
    if len(table.names) < 3 or weight == 2:
        return
    rows = table.sample
    counts = [row[0] for row in rows] in ([str(n) for n in range(first, first + len(rows))] for first in (0, 1))
    third_may_be_node = table.numeric[1] == table.numeric[2] and not any(
        is_number(row[2]) and row[1].isdigit() and not row[2].isdigit() for row in rows
    )
    is_called_id = table.has_header and table.names[0].lower() in _INDEX_NAMES
    is_spare = len(table.names) > 3 or not table.numeric[2]
    if third_may_be_node and (is_called_id or (is_spare and counts and len(rows) >= _EVIDENT_COUNTER)):
        raise InputError(
            f"{table.name}: {table.label(0)} may number the edges and not name a node; "
            "name the edge with --source-column and --target-column"
        )
