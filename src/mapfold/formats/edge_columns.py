"""Which columns of a table hold an edge's source, target and weight.

Names decide. Position decides only where the first rows leave no other likely reading, and otherwise this asks.
"""

import re
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pyarrow as pa

from mapfold.formats.census import Census, census
from mapfold.formats.column_types import DATE, ColumnType, count_numbers, kind_of, number_type
from mapfold.formats.layout import words_of
from mapfold.formats.numbers import holds_text, is_numeric, plain_floats, shown, spelled_cell
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.table import Rows, Table
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import advice

_USUAL_ENDS = (("source", "target"), ("from", "to"), ("src", "dst"))
_OTHER_ENDS = (("node1", "node2"), ("node_1", "node_2"), ("fromnodeid", "tonodeid"), ("origin", "destination"))
USUAL_HEADERS = (*_USUAL_ENDS, *_OTHER_ENDS)
_WEIGHT_WORDS = frozenset(
    "weight weights w wt length len distance dist cost km miles metres meters minutes seconds hours duration value "  # noqa: SIM905
    "count n size strength score similarity amount capacity flow freq frequency price".split()
)
#: What pandas, R and Polars call a column that has no name.
_NO_NAME = re.compile(r"(V|X|column_?)?\d+")
_MOST_LOOKED_AT, _MOST_BY_POSITION = 100, 6
_EVIDENT_ROWS, _CLEARLY_MORE = 10, 0.25


def index_first(table: Table) -> Table:
    """A pandas index with a name may hold ends of the edges, and comes first, as it does in the frame's CSV."""
    if not any(table.names[column] for column in table.index) or table.types is None:
        return table
    order = [*table.index, *range(table.width)]
    names, types = [table.names[column] for column in order], [table.types[column] for column in order]
    return replace(
        table, names=names, types=types, index=(), select=lambda wanted: table.select([order[c] for c in wanted])
    )


class EdgeColumns:
    """Methods are collective, since they may read the first rows."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table, self._options = table, options
        self._censuses: dict[int, Census] = {}
        is_numbered = table.has_header and table.names[0].lower() in ("", "unnamed: 0") and table.width > 2
        self._columns = list(range(is_numbered, table.width))

    def ends(self) -> tuple[int, int]:
        table, options = self._table, self._options
        if table.width < 2:
            raise InputError(f"{table.name} has one column, but an edge needs two; check the file, or give --delimiter")
        weight, asked = self._named_weight(), (options.source_column, options.target_column)
        ends = list(self._named_ends() if None in asked else (None, None))
        for end, flag in enumerate(("--source-column", "--target-column")):
            if (column := asked[end]) is not None:
                ends[end] = table.find(column, flag)
        others = [column for column in self._columns if column not in (*ends, weight)]
        if ends == [None, None]:
            self._refuse_matrix()
        if len(others) > ends.count(None) > 0:
            others = [column for column in others if not self._is_called_weight(column)]
        if len(others) > ends.count(None) > 0 and (any(asked) or not self._are_first_two_plain(others)):
            raise self._question_of_ends([column for column in self._columns if column != weight], ends)
        source, target = (others.pop(0) if end is None and others else end for end in ends)
        if source is None or target is None or len({source, target, weight}) < 3:
            raise InputError(
                f"{table.name} has {table.listing()}, but needs different ones for the source, the target and any "
                "weight; name them with --source-column and --target-column"
            )
        return source, target

    def weight(self, ends: tuple[int, int]) -> int | None:
        if self._options.unweighted:
            return None
        if (named := self._named_weight()) is not None:
            return named
        if doubtful := self._doubtful_weights(ends):
            raise self._question_of_weights(doubtful)
        return next(iter(self._numeric_besides(ends)), None)

    def weight_type(self, column: int) -> ColumnType:
        kind = self._table.type_of(column)
        if not holds_text(kind):
            return ColumnType(DATE) if pa.types.is_duration(kind) else ColumnType()
        return number_type(self._census(column), f"{self._table.name}: {self._table.label(column)}")

    def first_cell(self, column: int) -> str:
        return next(iter(self._cells(column)), "")

    # What the names say

    def _named_weight(self) -> int | None:
        if self._options.weight_column is None:
            return self._table.named("weight")
        return self._table.find(self._options.weight_column, "--weight-column")

    def _named_ends(self) -> tuple[int | None, int | None]:
        """The usual names or, failing those, the only two columns with such a word in theirs, as `from_city`."""
        table, words = self._table, list(map(words_of, self._table.names))
        pairs = [([table.named(source)], [table.named(target)]) for source, target in USUAL_HEADERS]
        for source, target in _USUAL_ENDS:
            pairs.append(
                ([c for c in self._columns if source in words[c]], [c for c in self._columns if target in words[c]])
            )
        for sources, targets in pairs:
            if len(sources) == len(targets) == 1 and None not in (*sources, *targets) and sources != targets:
                are_dates = table.width > 3 and kind_of(self._census(sources[0] or 0)) == DATE  # as `valid_from` is
                return (None, None) if are_dates else (sources[0], targets[0])
        return None, None

    def _is_called_weight(self, column: int) -> bool:
        return not _WEIGHT_WORDS.isdisjoint(words_of(self._table.names[column])) and self._may_be_weight(column)

    def _is_unnamed(self, column: int) -> bool:
        return bool(_NO_NAME.fullmatch(self._table.names[column]))

    # What the first rows say

    @cached_property
    def _head(self) -> Rows:
        return self._table.head(list(range(min(len(self._table.names), _MOST_LOOKED_AT + 3))))

    def _rows(self, column: int) -> tuple[Rows, int]:
        return (self._head, column) if column < len(self._head.labels) else (self._table.head([column]), 0)

    def _census(self, column: int) -> Census:
        if column not in self._censuses:
            self._censuses[column] = census(*self._rows(column))
        return self._censuses[column]

    def _cells(self, column: int) -> list[str]:
        rows, index = self._rows(column)
        return [spelled_cell(cell, None).removesuffix(".0") for cell in rows.column(index).to_pylist()]

    def _numbers(self, column: int) -> Array | None:
        """None unless they are all plain ones."""
        return plain_floats(pa.array(list(filter(None, self._cells(column))), pa.large_string()))

    def _may_be_weight(self, column: int) -> bool:
        kind = self._table.type_of(column)
        if "id" in words_of(self._table.names[column]):
            return False
        if not holds_text(kind):
            is_amount = is_numeric(kind) and not pa.types.is_boolean(kind) and not pa.types.is_null(kind)
            return is_amount or pa.types.is_duration(kind)
        found = self._census(column)
        return 0 < found.present <= 2 * (found.numbers + found.worded)

    def _may_be_times(self, column: int) -> bool:
        """Years, or days and moments written as one long number."""
        values = self._numbers(column)
        return values is not None and bool((values >= 1e7).all() or np.isin(values, np.arange(1800, 2101)).all())

    def _numeric_besides(self, ends: tuple[int, int]) -> list[int]:
        spare = [column for column in self._columns if column not in ends]
        return [column for column in spare[:_MOST_LOOKED_AT] if self._may_be_weight(column)]

    def _doubtful_weights(self, ends: tuple[int, int]) -> list[int]:
        """Empty if there is no column of numbers, or if the one other column plainly holds weights."""
        numeric = self._numeric_besides(ends)
        is_plain = numeric and len(self._columns) == 3 and self._is_plain_weight(numeric[0], ends)
        return [] if is_plain else numeric

    def _is_plain_weight(self, column: int, ends: tuple[int, int]) -> bool:
        if not self._is_unnamed(column):
            return self._is_called_weight(column)
        return column > max(ends) and not self._may_be_times(column)

    def _sort_of_name(self, column: int) -> str | None:
        """None if its cells can hardly be names."""
        found, values = self._census(column), self._numbers(column)
        if values is not None:
            return "integer" if (values == np.floor(values)).all() else None
        return None if kind_of(found) == DATE or count_numbers(found) == found.present else "text"

    def _overlap(self, pair: tuple[int, int]) -> float:
        """How far the two columns hold the same names."""
        first, second = map(self._cells, pair)
        both = set(first) & set(second)
        return min(sum(cell in both for cell in cells) for cells in (first, second)) / max(len(first), 1)

    def _pairs(self, columns: list[int]) -> list[tuple[int, int]]:
        """Those that could be the ends."""
        sorts = {column: self._sort_of_name(column) for column in columns[: 2 * _MOST_BY_POSITION]}
        return [(a, b) for a, b in combinations(sorts, 2) if sorts[a] and sorts[a] == sorts[b]]

    def _may_number_rows(self, column: int) -> bool:
        cells, values = self._cells(column), self._numbers(column)
        if not self._is_unnamed(column):
            return len(set(cells)) == len(cells)
        return len(cells) >= _EVIDENT_ROWS and values is not None and bool((np.diff(values) > 0).all())

    def _are_first_two_plain(self, columns: list[int]) -> bool:
        first, pairs = (columns[0], columns[1]), self._pairs(columns)
        if len(columns) > _MOST_BY_POSITION or not all(map(self._sort_of_name, first)):
            return False
        if not any(map(self._sort_of_name, columns[2:])):
            return True
        if first not in pairs:
            return False
        rivals = [pair for pair in pairs if pair != first]
        if not rivals:
            return self._overlap(first) > 0 or (len(columns) == 3 and self._sort_of_name(first[0]) == "text")
        if self._may_number_rows(first[0]):
            return False
        own, (second, third) = self._overlap(first), columns[1:3]
        if len(self._columns) == 3 and self._is_unnamed(third) and self._sort_of_name(third) == "integer":
            # Small weights are also the names of the first nodes, which a sorted list starts with.
            rivals = [(second, third)] if own else rivals
            return max(map(self._overlap, rivals)) <= own + _CLEARLY_MORE
        return own > max(map(self._overlap, rivals))

    def _refuse_matrix(self) -> None:
        table, rows = self._table, len(self._head)
        labels = table.index[0] if table.index else 0
        others = [column for column in range(table.width) if column != labels]
        is_labelled = table.has_header and rows >= min(len(others), _EVIDENT_ROWS) and len(others) > 1
        is_labelled = is_labelled and {table.names[column] for column in others}.issuperset(self._cells(labels))
        if is_labelled or (rows == table.width > 2 and self._is_like_matrix()):
            raise InputError(
                f"{table.name} looks like a matrix, with a row and a column for each node. If it is one in which 0 is "
                f"no edge, {advice('--no-edge', '0')}\nIf its rows are edges, name --source-column and --target-column"
            )

    def _is_like_matrix(self) -> bool:
        """Three edges with their weights are square too."""
        columns = [self._numbers(column) for column in range(min(self._table.width, _MOST_BY_POSITION))]
        if any(values is None or len(values) < len(self._head) for values in columns):
            return False
        cells = np.array(columns)[:, : len(columns)]
        return (
            len(cells) > 3
            or not cells.diagonal().any()
            or (cells == cells.T).all()
            or bool(np.isin(cells, (0, 1)).all())
        )

    # Questions

    def _first_row(self) -> str:
        cells = [shown(self.first_cell(column)) for column in range(min(self._table.width, 8))]
        return f"Its first row is {', '.join(cells)}" + ", ..." * (self._table.width > len(cells))

    def _argument(self, column: int) -> str:
        name = self._table.names[column]
        return name if name and not name.startswith("-") and self._table.names.count(name) == 1 else str(column + 1)

    def _question_of_ends(self, columns: list[int], known: list[int | None]) -> InputError:
        table = self._table
        pairs = [pair for pair in self._pairs(columns) if all(end in (None, *pair) for end in known)]
        pairs = [pair for pair in pairs if not any(map(self._is_called_weight, pair))]
        question = f"{table.name} has {table.listing()}, and it is not plain which are the ends of an edge. "
        question += f"{self._first_row()}. Name them with --source-column and --target-column"
        if table.is_text and "blank-separated" in table.notes[0]:
            question += "; or, if names hold blanks, save the file with another delimiter"
        if not pairs:
            return InputError(question)
        pair = max(pairs, key=lambda own: (not self._counts_rows(own[0]), self._overlap(own), own[0]))
        source, target = pair[::-1] if pair[1] == known[0] or pair[0] == known[1] else pair
        edge = f"from {shown(self.first_cell(source))} to {shown(self.first_cell(target))}"
        flags = ["--source-column", self._argument(source), "--target-column", self._argument(target)]
        is_open = not self._options.unweighted and self._named_weight() is None
        if is_open and (doubtful := self._doubtful_weights((source, target))):
            weight = self._likely_weight(doubtful)
            edge += " and has no weight" if weight is None else f" and weighs {shown(self.first_cell(weight))}"
            flags += ["--unweighted"] if weight is None else ["--weight-column", self._argument(weight)]
        return InputError(f"{question}.\nIf that row leads {edge}, {advice(*flags)}")

    def _question_of_weights(self, numeric: list[int]) -> InputError:
        table = self._table
        lines = [
            f"{table.name}: {' and '.join(map(table.label, numeric[:4]))} may hold weights or something else. "
            f"{self._first_row()}. Name the weights with --weight-column, or give --unweighted."
        ]
        if (column := self._likely_weight(numeric)) is not None:
            weight = shown(self.first_cell(column))
            lines.append(f"If that edge weighs {weight}, {advice('--weight-column', self._argument(column))}")
        return InputError("\n".join([*lines, f"If every edge counts 1, {advice('--unweighted')}"]))

    def _likely_weight(self, numeric: list[int]) -> int | None:
        called = filter(self._is_called_weight, numeric)
        later = (column for column in numeric if column > 1 and not self._may_be_times(column))
        return next(called, next((column for column in later if not self._counts_rows(column)), None))

    def _counts_rows(self, column: int) -> bool:
        values = self._numbers(column)
        return values is not None and len(values) > 2 and bool((np.diff(values) == 1).all())
