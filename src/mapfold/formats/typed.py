"""Gives the columns of a text table their types, for programs that take its rows as they are.

A type is chosen from the whole column, so it cannot change late in a file: integers if every cell is a plain one, else
floats if every cell is a number, and else text. Nothing that a number would spell differently, such as `007` or a
20-digit id, makes a column of numbers.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.numbers import ANY_NUMBER, shown, without_missing
from mapfold.formats.table import Rows, Table
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

_INTEGER = r"\A(?:0|-?[1-9][0-9]{0,17})\z"
_IDENTIFIER = r"\A(?:[-+]?0[0-9]+|[-+]?[0-9]{19,})\z"
_PAST_FLOATS = r"\A[-+]?[0-9]{16,}\z"
_FEW = 0.05


@dataclass(frozen=True)
class _Census:
    """How many cells of a column are of each sort, in one split."""

    present: int
    integers: int
    numbers: int
    identifiers: int
    long: int  # integers that a float might round
    stray: int  # the first row that holds other text


def typed_rows(table: Table, columns: list[int], text: Collection[int]) -> Splits[tuple[int, list[pa.Array]]]:
    """Each split's first row number and columns. Collective. Columns in `text` stay text."""
    splits = table.select(columns)
    open_columns = [n for n, column in enumerate(columns) if table.is_text and column not in text]
    counted = all_tasks("read", splits, lambda _, rows: (len(rows), [_census(rows.column(n)) for n in open_columns]))
    firsts = [0, *accumulate(rows for rows, _ in counted)]
    types = {n: _type(splits, n, [censuses[at] for _, censuses in counted]) for at, n in enumerate(open_columns)}

    def convert(rows: Rows, n: int) -> pa.Array:
        if types.get(n) == pa.int64():
            return without_missing(rows.column(n)).cast(pa.int64())
        if types.get(n) == pa.float64():
            return pa.array(floats := rows.floats(n), mask=np.isnan(floats))
        return rows.column(n).cast(pa.large_string()) if columns[n] in text else rows.column(n)

    def load(index: int) -> tuple[int, list[pa.Array]]:
        rows = splits.load(index)
        return firsts[index], [convert(rows, n) for n in range(len(columns))]

    return Splits(splits.owners, load)


def _census(cells: pa.Array) -> _Census:
    cells = without_missing(cells)
    present = len(cells) - cells.null_count
    integers = pc.match_substring_regex(cells, _INTEGER).true_count
    long = pc.match_substring_regex(cells, _PAST_FLOATS).true_count
    if integers == present:
        return _Census(present, present, present, 0, long, -1)
    numbers = pc.match_substring_regex(cells, rf"\A(?:{ANY_NUMBER})\z")
    identifiers = pc.match_substring_regex(cells, _IDENTIFIER).true_count
    return _Census(present, integers, numbers.true_count, identifiers, long, pc.index(numbers, False).as_py())


def _type(splits: Splits[Rows], column: int, censuses: list[_Census]) -> pa.DataType:
    present, numbers = sum(c.present for c in censuses), sum(c.numbers for c in censuses)
    if not present or any(c.identifiers for c in censuses) or present - numbers >= _FEW * present:
        return pa.large_string()
    if numbers < present:
        index = next(index for index, census in enumerate(censuses) if census.stray >= 0)

        def complain(_: int, rows: Rows) -> None:
            row = censuses[index].stray
            raise InputError(
                f"{rows.place(row)}: {rows.labels[column]} is {shown(rows.column(column)[row].as_py())} among numbers; "
                "correct the cell, or name the column in text=[...] to keep all of it as text"
            )

        all_tasks("read", splits.part(slice(index, index + 1)), complain)
    if sum(c.integers for c in censuses) == present:
        return pa.int64()
    return pa.large_string() if any(c.long for c in censuses) else pa.float64()
