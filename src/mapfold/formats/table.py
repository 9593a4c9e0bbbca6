"""A table, wherever it comes from: named columns, and rows in splits."""

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mapfold.formats.layout import fold_name
from mapfold.formats.numbers import Place, to_floats
from mapfold.formats.read_options import ColumnName
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits


@dataclass(frozen=True)
class Rows:
    """The wanted columns of one split. Text files give text, and other sources their own types."""

    columns: Sequence[pa.Array] | Array  # a NumPy array is rows by columns
    labels: Sequence[str]
    place: Place
    decimal: str | None = None

    def __len__(self) -> int:
        return len(self.columns if isinstance(self.columns, np.ndarray) else self.columns[0])

    def column(self, index: int) -> pa.Array:
        return pa.array(self.columns[:, index]) if isinstance(self.columns, np.ndarray) else self.columns[index]

    def floats(self, index: int, remedy: str = "") -> Array:
        """float64, with NaN where a value is missing."""
        return to_floats(self.column(index), self.place, self.labels[index], self.decimal, remedy)

    def matrix(self, width: int, remedy: str = "") -> Array:
        """The first `width` columns as numbers, rows by columns. A NumPy table's are not copied."""
        if isinstance(self.columns, np.ndarray):
            return self.columns[:, :width]
        return np.stack([self.floats(index, remedy) for index in range(width)]).T


@dataclass(frozen=True, repr=False)
class Table:
    """What `mf.read_table` returns. Rows are read by the job that uses them."""

    name: str
    names: list[str]  # positions from "1", where there is no header
    has_header: bool
    numeric: list[bool]  # going by the types, or by the first rows of text
    select: Callable[[list[int]], Splits[Rows]]
    comments: list[str] = field(default_factory=list)
    sample: list[list[str]] = field(default_factory=list)  # the first rows, if they are text
    notes: list[str] = field(default_factory=list)
    is_text: bool = False  # whether its cells have no types of their own
    booleans: Collection[int] = ()  # the columns of that type, which are numeric too

    def __repr__(self) -> str:
        return f"<Table {self.name}: {self.listing()}>"

    def named(self, name: str) -> int | None:
        """The column of that name, if there is one. The exact spelling wins over another letter case."""
        if not self.has_header:
            return None
        exact = [index for index, own in enumerate(self.names) if own == name]
        found = exact or [index for index, own in enumerate(self.names) if fold_name(own) == fold_name(name)]
        if len(found) > 1:
            raise InputError(
                f"{self.name}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}; "
                "rename one, or give its position"
            )
        return found[0] if found else None

    def find(self, column: ColumnName, option: str) -> int:
        if (index := self.named(str(column))) is not None:
            return index
        position = str(column).strip()
        if position.isascii() and position.isdigit() and 1 <= int(position) <= len(self.names):
            return int(position) - 1
        close = difflib.get_close_matches(position, self.names, 1) if self.has_header else []
        hint = f"did you mean {close[0]!r}?" if close else "give a name, or a position from 1"
        hint += ", or --header if its first row holds the names" * (self.is_text and not self.has_header)
        raise InputError(f"{self.name} has no column {column!r} for {option}. It has {self.listing()}; {hint}")

    def label(self, index: int) -> str:
        return column_label(self.names if self.has_header else None, index)

    def listing(self) -> str:
        if not self.has_header:
            return f"{len(self.names):,} column(s) and no header"
        return "the columns " + ", ".join(map(repr, self.names[:12])) + (", ..." if len(self.names) > 12 else "")


def column_label(names: Sequence[str] | None, index: int) -> str:
    return f"column {names[index]!r}" if names and names[index] else f"column {index + 1}"


def positions(width: int) -> list[str]:
    return [str(position) for position in range(1, width + 1)]


def align(names: list[str], others: list[str], path: str, first_path: str) -> list[int]:
    """Where a later file keeps each column of the first."""
    folded = [fold_name(name) for name in others]
    wanted = [fold_name(name) for name in names]
    if folded == wanted:
        return list(range(len(names)))
    if sorted(folded) != sorted(wanted) or len(set(wanted)) < len(wanted):
        raise InputError(f"{path} has the columns {others[:12]}, but {first_path} has {names[:12]}; make them alike")
    return [folded.index(name) for name in wanted]


def boolean_columns(schema: pa.Schema) -> list[int]:
    return [column for column, kind in enumerate(schema.types) if pa.types.is_boolean(kind)]
