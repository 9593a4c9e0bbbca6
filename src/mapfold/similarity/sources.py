"""Each kind of input as blocks of whole rows, whose features are still named as the input names them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.graph import Graph
from mapfold.formats.layout import Expect
from mapfold.formats.lines import read_sets
from mapfold.formats.matrix import Entries, Matrix, check_side
from mapfold.formats.names import as_names
from mapfold.formats.read_options import ColumnName, ReadOptions
from mapfold.formats.read_table import names_among, open_table
from mapfold.formats.table import Rows as Cells
from mapfold.runtime.arrays import Array, positions_by_label, run_starts, stable_order
from mapfold.runtime.errors import InputError
from mapfold.runtime.kernels import lean_kernel
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.routing import routed
from mapfold.runtime.sharing import shared_from_root
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold, tasks
from mapfold.similarity.tokens import TOKENISERS, flattened

T = TypeVar("T")

TEXT = pa.large_string()
_BLOCK_ENTRIES = 1 << 17


@dataclass(frozen=True)
class Block:
    """Entries by row, without repeats or zeros. Rows count from 0; columns index `features`."""

    rows: int
    entries: Entries
    features: pa.Array
    ids: pa.Array | None = None
    texts: pa.Array | None = None

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes + sum(a.nbytes for a in (self.features, self.ids, self.texts) if a is not None)


@dataclass(frozen=True)
class Source:
    """Every rank has the names of the rows, and their texts if those are to be shown."""

    name: str
    names: pa.Array
    blocks: Callable[[], Splits[Block]]  # collective
    matrix: Matrix | None = None
    texts: pa.Array | None = None


def from_texts(
    source: Any, options: ReadOptions, columns: Sequence[ColumnName], id: ColumnName | None, tokens: str, keep: bool
) -> Source:
    """Collective. Several columns are joined by blanks."""
    table = open_table(source, options, Expect([names_among([*columns, id])], blanks=False))
    wanted = [table.find(column, "--text") for column in columns] + ([] if id is None else [table.find(id, "--id")])

    def tokenise(rows: Cells) -> Block:
        texts = _text(rows, 0)
        for column in range(1, len(columns)):
            texts = pc.binary_join_element_wise(texts, _text(rows, column), pa.scalar(" ", TEXT))
        ids = None if id is None else as_names(rows.column(len(columns)), rows.place, "the id")
        return replace(
            _block(len(rows), *TOKENISERS[tokens](texts), None, adds=True), ids=ids, texts=texts if keep else None
        )

    held = _held(table.name, table.select(wanted), tokenise)
    count = _row_count(table.name, held)
    names = pa.array(np.arange(count)) if id is None else _whole(held, lambda block: block.ids)
    return Source(table.name, names, lambda: held, texts=_whole(held, lambda block: block.texts) if keep else None)


def from_sets(source: Any, options: ReadOptions) -> Source:
    """Collective."""
    name, lists = read_sets(source, options)
    held = _held(name, lists, lambda sets: _block(len(sets), *flattened(sets), None, adds=False))
    return Source(name, pa.array(np.arange(_row_count(name, held))), lambda: held)


def from_graph(graph: Graph, *, by_name: bool) -> Source:
    """`by_name`: whether features must match those of another graph."""
    features = graph.names.cast(TEXT) if by_name else None
    return Source(graph.name, graph.names, lambda: _whole_rows(graph.arcs, features, adds=graph.weighted))


def from_matrix(matrix: Matrix) -> Source:
    _require_rows(matrix.name, matrix.shape[0])
    names = pa.array(np.arange(matrix.first, matrix.first + matrix.shape[0]))
    return Source(matrix.name, names, lambda: _whole_rows(matrix, None, adds=True), matrix)


def firsts(blocks: Splits[Block], start: int) -> list[int]:
    """The number of each block's first row, and then of the row after the last. Collective."""
    return list(accumulate(all_tasks("map", blocks, lambda _, block: block.rows), initial=start))


def _text(rows: Cells, column: int) -> pa.Array:
    try:
        return rows.column(column).cast(TEXT).fill_null("")
    except pa.ArrowException:
        raise InputError(f"{rows.place(0)}: {rows.labels[column]} is not text; choose another --text") from None


def _block(count: int, rows: Array, features: pa.Array, values: Array | None, *, adds: bool) -> Block:
    """The entries are by row. Repeats add up, or else count once."""
    rows, (distinct, columns) = rows.astype(np.int32), _encoded(features)
    values = np.ones(len(rows)) if values is None else np.array(values)
    kept = _merge_repeats(rows, columns, values, np.zeros(len(distinct), np.int64), adds)
    entries = Entries(rows, columns, values).take(slice(kept))
    entries = entries if entries.values.all() else entries.take(entries.values != 0)
    return Block(count, replace(entries, stated=None) if (entries.values == 1).all() else entries, distinct)


def _encoded(features: pa.Array) -> tuple[pa.Array, Array]:
    """The distinct features, and each one's place among them. Small numbers need no hashing."""
    if features.type == pa.int32() and (width := features.to_numpy().max(initial=0) + 1) <= 4 * len(features):
        present = np.zeros(width, bool)
        present[features.to_numpy()] = True
        return pa.array(np.flatnonzero(present)), (np.cumsum(present, dtype=np.int32) - 1).take(features.to_numpy())
    encoded = features.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().copy()


@lean_kernel
def _merge_repeats(rows: Array, columns: Array, values: Array, last: Array, adds: bool) -> int:
    """In place. `last` holds where each column was put last."""
    count = 0
    for entry in range(len(rows)):
        row, column, place = rows[entry], columns[entry], last[columns[entry]]
        if place < count and rows[place] == row and columns[place] == column:
            values[place] += values[entry] * adds
        else:
            rows[count], columns[count], values[count], last[column] = row, column, values[entry], count
            count += 1
    return count


def _held(name: str, splits: Splits[T], parse: Callable[[T], Block]) -> Splits[Block]:
    return hold("map", f"the rows of {name}", splits, lambda _, split: parse(split), lambda block: block.nbytes)


def _row_count(name: str, blocks: Splits[Block]) -> int:
    _require_rows(name, count := firsts(blocks, 0)[-1])
    return count


def _require_rows(name: str, count: int) -> None:
    check_side(count, name)
    require(f"the numbers of {count:,} rows", each=48 * count)


def _whole(blocks: Splits[Block], column: Callable[[Block], pa.Array]) -> pa.Array:
    gathered = world().gather(tasks("map", blocks, lambda _, block: column(block)))

    def join() -> pa.Array:
        parts = [part for _, part in sorted((pair for own in gathered for pair in own.items()), key=lambda p: p[0])]
        kind = parts[0].type if len({part.type for part in parts}) == 1 else TEXT
        return pa.chunked_array([part.cast(kind) for part in parts], kind).combine_chunks()

    return shared_from_root(join)


def _whole_rows(matrix: Matrix, features: pa.Array | None, *, adds: bool) -> Splits[Block]:
    """Entries go to the ranks of their rows, in blocks of about as many entries each."""
    lengths = np.ones(matrix.shape[0], np.int64) * (world().rank == 0)
    for part in (entries := matrix.entries.dealt()).mine():
        np.add.at(lengths, part.rows, 1)
    lengths = world().allreduce(lengths, np.add)
    tops = run_starts((np.cumsum(lengths) - lengths) // _BLOCK_ENTRIES)
    blocks = Splits.of(list(pairwise(tops.tolist()))).dealt()
    block_of = np.repeat(np.arange(len(blocks), dtype=np.int32), np.diff(tops))

    def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
        return ((block, part.take(at)) for block, at in positions_by_label(block_of[part.rows]))

    arrived = routed("collate", entries, cut, blocks.owners)

    def assemble(block: int) -> Block:
        (top, bottom), joined = blocks.load(block), Entries.join([piece.get() for piece in arrived.pop(block, [])])
        joined = joined if (joined.rows[1:] >= joined.rows[:-1]).all() else joined.take(stable_order(joined.rows))
        made = _block(bottom - top, joined.rows - np.int32(top), pa.array(joined.columns), joined.stated, adds=adds)
        return replace(
            made, features=made.features.cast(pa.int64()) if features is None else features.take(made.features)
        )

    return _held(matrix.name, Splits(blocks.owners, lambda block: block), assemble)
