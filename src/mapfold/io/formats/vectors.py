"""Vectors in a table, as a column of lists or as columns of numbers, and in word2vec's text."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.matrix import Entries, Matrix, check_side, dense_entries
from mapfold.data.nodes.names import as_names, joined_names
from mapfold.data.read_options import ColumnName
from mapfold.data.table import Rows, TableData, fold_name
from mapfold.data.types.inference import ColumnType, count_numbers
from mapfold.data.types.numbers import Place, check_values, holds_text, is_numeric, to_floats
from mapfold.data.types.sample import Sample
from mapfold.io.csv.layout import words_of
from mapfold.io.files import File
from mapfold.io.formats.size_line import check_count, only_file
from mapfold.io.splitting import Body, split_text
from mapfold.io.text import Text, first_lines
from mapfold.jit.hashing import TEXT
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import warn
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold

_NOT_FEATURES = frozenset(("id", "unnamed", "source", "from", "src"))
_LABEL_COPIES = 3


@dataclass(frozen=True)
class Wanted:
    """What a job that compares vectors asks of a table."""

    other_uses: str  # ends a refusal
    vector: ColumnName | None = None
    id: ColumnName | None = None
    like: list[str] | None = None  # the columns of the vectors that these are compared with


@dataclass(frozen=True)
class _Band:
    cells: Array
    ids: pa.Array | None

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + (0 if self.ids is None else self.ids.nbytes)


def is_word2vec(file: File) -> bool:
    """Its first line gives the number of vectors and their length."""
    lines = [line.text.split() for line in islice(first_lines(file), 2)]
    return len(lines) == 2 and _has_sizes(lines[0]) and 2 < len(lines[1]) == int(lines[0][1]) + 1


def read_word2vec(files: list[File]) -> Matrix:
    """Collective. Each line has a name and its numbers. GloVe's files lack the first line."""
    file = only_file(files, "word2vec")
    top = world().on_root(lambda: next(first_lines(file), None))
    words = top.text.split() if top else []
    start, width = (top.end, int(words[1])) if top and _has_sizes(words) else (0, max(len(words) - 1, 1))

    def parse(text: Text) -> _Band:
        lines = text.words()
        lines.check_width(width + 1, f"a name and {width:,} numbers")
        is_name = lines.positions() == 0
        cells = _finite(lines.flat.filter(~is_name), width, lines.place, "a value")
        return _Band(cells, as_names(lines.flat.filter(is_name), lines.place, "the name"))

    matrix = _stacked(file.path, split_text([Body(file, start)]).then(parse), width)
    if start:
        check_count(file.path, int(words[0]), matrix.shape[0], "vectors")
    return matrix


def read_vector_table(table: TableData, wanted: Wanted) -> Matrix:
    """Collective. Without a column of vectors, every column but the ids must hold numbers."""
    sample, ids = Sample(table), [] if wanted.id is None else [table.find(wanted.id, "--id")]
    columns, names = [column for column in table.data_columns if column not in ids], None
    if wanted.vector is not None:
        columns = [table.find(wanted.vector, "--vector")]
    if wanted.vector is not None or (len(columns) == 1 and _holds_lists(sample.column(columns[0]))):
        width = int(_lists(table.head(columns))[1][:1].sum())
        cells = partial(_of_lists, width=width)
    else:
        columns = _in_order(table, columns, wanted.like)
        width, cells = len(columns), partial(_of_columns, readings=_readings(sample, columns, wanted.other_uses))
        names = [table.names[column] for column in columns] if table.has_header else None

    def parse(rows: Rows) -> _Band:
        return _Band(cells(rows), as_names(rows.column(len(columns)), rows.place, "the id") if ids else None)

    return replace(_stacked(table.name, table.select([*columns, *ids]).then(parse), width), column_names=names)


def _in_order(table: TableData, columns: list[int], like: list[str] | None) -> list[int]:
    if not like or not table.has_header:
        return columns
    places = {fold_name(table.names[column]): column for column in columns}
    if len(columns) == len(like) and sorted(places) == sorted(map(fold_name, like)):
        return [places[fold_name(name)] for name in like]
    warn(f"{table.name} names its columns otherwise than the first table does, so they are matched by position")
    return columns


def _has_sizes(words: list[str]) -> bool:
    return len(words) == 2 and all(word.isdecimal() and len(word) < 11 for word in words)


def _holds_lists(cells: pa.Array) -> bool:
    if holds_text(cells.type):
        return bool(pc.all(pc.starts_with(cells, "[")).as_py())
    return bool(
        pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type) or pa.types.is_fixed_size_list(cells.type)
    )


def _readings(sample: Sample, columns: list[int], other_uses: str) -> list[ColumnType]:
    table = sample.table
    if not columns:
        raise InputError(f"{table.name} has no column of numbers{other_uses}")
    for column in columns:
        label, kind = f"{table.name}: {table.label(column)}", table.type_of(column)
        if not is_numeric(kind) and _holds_lists(sample.column(column)):
            raise InputError(f"{label} holds lists; to compare those, name the column with --vector")
        if not is_numeric(kind) and 2 * count_numbers(sample.census(column)) < sample.census(column).present:
            raise InputError(f"{label} does not hold numbers; if it names the vectors, give it as --id{other_uses}")
        is_called_id = table.has_header and not _NOT_FEATURES.isdisjoint(words_of(table.names[column])[-1:])
        if is_called_id or (table.is_text and not column and sample.counts_rows(column)):
            raise InputError(f"{label} is hardly a feature; give it as --id, or drop it{other_uses}")
    return list(map(sample.amount_type, columns))


def _of_columns(rows: Rows, readings: list[ColumnType]) -> Array:
    values = [reading.values(rows, place) for place, reading in enumerate(readings)]
    for place, own in enumerate(values):
        check_values(own, rows.place, rows.labels[place], infinity=False)
    return np.column_stack(values)


def _lists(rows: Rows) -> tuple[pa.Array, Array]:
    """All the items of the first column, and how many each row has. Text is as JSON, Python or NumPy prints a list."""
    lists = rows.column(0)
    if len(lists) and holds_text(lists.type):
        bare = pc.ascii_trim(pc.replace_substring(lists.cast(TEXT), ",", " "), "[]() \t\r\n")
        lists = pc.ascii_split_whitespace(bare)
    elif not len(lists):
        return pa.array([], pa.float64()), np.empty(0, np.int64)
    elif not _holds_lists(lists):
        raise InputError(
            f"{rows.place(0)}: {rows.labels[0]} holds {lists.type} values, not lists; choose another --vector"
        )
    return lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()


def _of_lists(rows: Rows, width: int) -> Array:
    items, lengths = _lists(rows)
    if len(odd := np.flatnonzero((lengths != width) | (lengths == 0))):
        raise InputError(
            f"{rows.place(odd[0])}: {rows.labels[0]} has {lengths[odd[0]]:,} values, but the first row has {width:,}; "
            "give every row a vector of one length"
        )
    return _finite(items, width, rows.place, f"a value of {rows.labels[0]}")


def _finite(items: pa.Array, width: int, place: Place, what: str) -> Array:
    def place_of_item(item: int) -> str:
        return place(item // width)

    is_narrow = items.type == pa.float32()
    values = np.array(items.to_numpy(zero_copy_only=False)) if is_narrow else to_floats(items, place_of_item, what)
    check_values(values, place_of_item, what, infinity=False)
    return values.reshape(-1, max(width, 1))


def _stacked(name: str, splits: Splits[_Band], width: int) -> Matrix:
    """Each band stays on the rank that read it. Every rank gets the ids."""
    bands = hold("read", splits, lambda _, band: band)
    sizes = all_tasks(
        "read", bands, lambda _, band: (len(band.cells), band.nbytes - band.cells.nbytes, band.ids is not None)
    )
    tops = [0, *accumulate(rows for rows, _, _ in sizes)]
    if not tops[-1]:
        raise InputError(f"{name} is empty: it holds no rows")
    check_side(max(tops[-1], width), name)
    names = None
    if sizes[0][2]:
        require(f"the ids of {name}", each=_LABEL_COPIES * sum(size for _, size, _ in sizes))
        names = joined_names(all_tasks("read", bands, lambda _, band: band.ids))
    placed = Splits(bands.owners, lambda index: (tops[index], bands.load(index).cells))
    entries: Splits[Entries] = placed.then(lambda band: dense_entries(band[1], band[0], 0))
    return Matrix(name, (tops[-1], width), entries, bands=placed, row_names=names)
