"""A table's chosen columns, with a target and weights that are columns of it or arrays beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mapfold.data.table import Rows, TableData
from mapfold.data.types.census import Census, census
from mapfold.data.types.inference import number_type
from mapfold.data.types.numbers import is_numeric
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Local, Splits, unwrap
from mapfold.runtime.tasks import all_tasks
from mapfold.runtime.threads import thread_count
from mapfold.trees.data.columns import checked_numbers

#: A column's place in the table, or its values.
Beside: TypeAlias = int | pa.Array
TARGET, WEIGHT = -1, -2


@dataclass(frozen=True)
class LabelledSplit:
    """`beside` has a column for the target, and one for any weights."""

    first: int
    rows: Rows
    beside: Rows


@dataclass(frozen=True)
class Labelled:
    table: TableData
    besides: Sequence[Beside]
    firsts: list[int]  # each split's first row, and then the number of rows
    censuses: dict[int, Census]  # by column, and then by TARGET and WEIGHT

    @property
    def count(self) -> int:
        return self.firsts[-1]

    @property
    def is_weighted(self) -> bool:
        return WEIGHT in self.censuses

    def weights(self, piece: LabelledSplit) -> Array:
        what, reading = f"the weight ({piece.beside.labels[1]})", number_type(self.censuses[WEIGHT], self.label(WEIGHT))
        weights = checked_numbers(reading.values(piece.beside, 1), piece.beside, what)
        if len(odd := np.flatnonzero((weights < 0) | ((weights > 0) & (weights < 1e-100)))):
            raise InputError(
                f"{piece.rows.place(odd[0])}: {what} is {weights[odd[0]]:g}; it must be 0, or at least 1e-100"
            )
        return weights

    def label(self, key: int) -> str:
        """For messages about TARGET or WEIGHT."""
        given = self.besides[-1 - key]
        return f"{self.table.name}: {self.table.label(given) if isinstance(given, int) else 'an array beside it'}"

    def reading_bytes(self, columns: int) -> int:
        """What the threads' splits take while they are converted, past what an ordinary one does."""
        rows = max(bottom - top for top, bottom in pairwise(self.firsts))
        return thread_count() * max(32 * rows * columns - (1 << 24), 0)

    def pieces(self, columns: list[int]) -> Splits[LabelledSplit]:
        """Each use reads the table again. A split always goes to the same rank."""
        own = [beside for beside in self.besides if isinstance(beside, int)]
        splits = self.table.select([*columns, *own]).dealt()

        def load(index: int) -> LabelledSplit:
            rows, span = splits.load(index), slice(*self.firsts[index : index + 2])
            places = [len(columns) + own.index(beside) if isinstance(beside, int) else None for beside in self.besides]
            cells = [b[span] if p is None else rows.column(p) for b, p in zip(self.besides, places, strict=True)]  # type: ignore[index]
            labels = ["an array" if place is None else rows.labels[place] for place in places]
            return LabelledSplit(span.start, rows, Rows(cells, labels, rows.place, rows.decimal))

        return Splits(splits.owners, load)


def names_a_column(given: Any) -> bool:
    return isinstance(given, str | Integral)


def beside(table: TableData, given: Any, option: str) -> Beside:
    """Collective."""
    if names_a_column(given):
        return table.find(given, option)
    part = unwrap(given)[0]
    try:
        cells = np.asarray(part)
        array = pa.array(cells.ravel(), from_pandas=True)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"the values for {option} must be all numbers or all text: {error}") from None
    if cells.ndim == 0 or cells.size != len(cells):
        raise InputError(f"{option} must be a column, or one value a row, not an array of shape {cells.shape}")
    if isinstance(given, Local):
        parts = [part for part in world().allgather(array) if len(part)] or [array]
        kind = pa.unify_schemas([pa.schema([("", part.type)]) for part in parts], promote_options="permissive")[0].type
        return pa.concat_arrays([part.cast(kind) for part in parts])
    check_same(array, f"the array for {option}")
    return array


def read_labelled(table: TableData, besides: Sequence[Beside], counted: list[int]) -> Labelled:
    """Counts the rows, and takes a census of these columns and of those beside. Collective."""
    kinds = {column: table.type_of(column) for column in counted}
    known = {column for column, kind in kinds.items() if is_numeric(kind) and not pa.types.is_boolean(kind)}
    named = {column for column, kind in kinds.items() if pa.types.is_dictionary(kind)}
    asked = [column for column in counted if column not in known and column not in named] + [
        b for b in besides if isinstance(b, int)
    ]

    def count(_: int, rows: Rows) -> tuple[int, list[Census]]:
        return len(rows), [census(rows, index) for index in range(len(asked))]

    parts = all_tasks("read", table.select(asked or [0]), count)
    firsts = [0, *accumulate(rows for rows, _ in parts)]
    if besides and not firsts[-1]:
        raise InputError(f"{table.name} is empty: it holds no rows")
    for array in besides:
        if not isinstance(array, int) and len(array) != firsts[-1]:
            raise InputError(
                f"{table.name} has {firsts[-1]:,} rows but {len(array):,} targets or weights; give one a row"
            )
    censuses = dict.fromkeys(known, Census()) | dict.fromkeys(named, Census(named=1))
    censuses |= {column: Census.total(own[index] for _, own in parts) for index, column in enumerate(asked)}
    for key, given in zip((TARGET, WEIGHT), besides, strict=False):
        censuses[key] = censuses[given] if isinstance(given, int) else census(Rows([given], ["an array"], str), 0)
    return Labelled(table, besides, firsts, censuses)
