"""A table, wherever it comes from: named columns, and rows in splits."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.read_options import ColumnName
from mapfold.data.types.numbers import Place
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

HEAD_ROWS = 1000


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

    def text(self, index: int) -> pa.Array:
        """Without blanks around it, as text files are read. Null where a cell is empty or NaN."""
        cells = self.column(index)
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, pc.add(cells, 0))
        try:
            text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
        except pa.ArrowException:
            raise InputError(f"{self.place(0)}: {self.labels[index]} holds {cells.type} values; leave it out") from None
        return pc.if_else(pc.equal(text, ""), None, text)


@dataclass(frozen=True)
class TableData:
    """An open table. Its rows are read by the job that uses them."""

    name: str
    names: list[str]  # positions from "1", where there is no header
    has_header: bool
    select: Callable[[list[int]], Splits[Rows]]
    types: Sequence[pa.DataType] | None = None  # None if its cells have no types of their own
    comments: list[str] = field(default_factory=list)
    sample: list[list[str]] = field(default_factory=list)  # the first rows, if they are text
    notes: list[str] = field(default_factory=list)
    index: Sequence[int] = ()  # the last columns, where they hold a pandas frame's index
    starts_with_ends: bool = False  # whether its first two columns are known to be the ends of edges
    json_lines: Splits[list[bytes]] | None = None  # the rows as they are written, if that is the format

    @property
    def is_text(self) -> bool:
        return self.types is None

    @property
    def width(self) -> int:
        """The number of columns, not counting those of a pandas index."""
        return len(self.names) - len(self.index)

    @property
    def data_columns(self) -> range:
        """The columns, less a pandas index and the row numbers that pandas and R write first."""
        is_numbered = self.has_header and self.names[0].lower() in ("", "unnamed: 0") and self.width > 2
        return range(1 if is_numbered else 0, self.width)

    def argument(self, column: int) -> str:
        """How an option would name it."""
        name = self.names[column]
        return name if name and not name.startswith("-") and self.names.count(name) == 1 else str(column + 1)

    def type_of(self, column: int) -> pa.DataType:
        return pa.large_string() if self.types is None else self.types[column]

    def head(self, columns: list[int]) -> Rows:
        """The first rows, on every rank. Collective."""
        labels = list(map(self.label, columns))
        if self.sample:
            cells = [pa.array([row[column] for row in self.sample], pa.large_string()) for column in columns]
        else:
            cells = _first_rows(self.select(columns), list(map(self.type_of, columns)))
        return Rows(cells, labels, lambda row: f"{self.name}, row {row + 1:,}")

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
        hint += ", or --header if its first row holds the names" if self.is_text and not self.has_header else ""
        raise InputError(f"{self.name} has no column {column!r} for {option}. It has {self.listing()}; {hint}")

    def label(self, index: int) -> str:
        return column_label(self.names if self.has_header else None, index)

    def listing(self) -> str:
        if not self.has_header:
            return f"{len(self.names):,} column(s) and no header"
        names = [name for column, name in enumerate(self.names) if name or column < self.width]
        return "the columns " + ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


class TableSource(ABC):
    """What jobs take as a table, while its rows stay where they are."""

    @abstractmethod
    def _as_table(self) -> TableData:
        """Collective."""


class Table(TableSource):
    """What `mf.read_table` returns: a table that any number of jobs can use."""

    def __init__(self, data: TableData) -> None:
        self._data = data

    def __repr__(self) -> str:
        return f"<Table {self._data.name}: {self._data.listing()}>"

    @property
    def names(self) -> list[str]:
        """The names of the columns or, if there is no header, their positions from "1"."""
        return list(self._data.names)

    def _as_table(self) -> TableData:
        return self._data


def _first_rows(splits: Splits[Rows], types: list[pa.DataType]) -> list[pa.Array]:
    """From as many splits as it takes, so that they do not depend on the cuts, unless a later file has other types."""
    parts, stop = list[list[pa.Array]](), 0
    while stop < len(splits) and sum(len(part[0]) for part in parts) < HEAD_ROWS:
        parts += all_tasks("read", splits.part(slice(stop, stop := 2 * stop + 1)), _first_cells)
    alike = [part for part in parts if [own.type for own in part] == [own.type for own in parts[0]]]
    if not alike:
        return [pa.array([], kind) for kind in types]
    return [pa.concat_arrays(list(column))[:HEAD_ROWS] for column in zip(*alike, strict=True)]


def _first_cells(_: int, rows: Rows) -> list[pa.Array]:
    return [pa.concat_arrays([rows.column(column)[:HEAD_ROWS]]) for column in range(len(rows.labels))]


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


def fold_name(name: str) -> str:
    return " ".join(name.split()).casefold()
