"""Each kind of input as blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.graph import GraphData
from mapfold.data.matrix import Entries, Matrix, check_side
from mapfold.data.nodes.names import as_names
from mapfold.data.nodes.spread import Counting, Names
from mapfold.data.read_options import ColumnName, ReadOptions
from mapfold.data.table import Rows
from mapfold.io.csv.layout import Expect
from mapfold.io.formats.lines import read_sets
from mapfold.io.read_table import names_among, open_table
from mapfold.jit.hashing import TEXT
from mapfold.runtime.arrays import run_starts, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import fits, keep, require
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold
from mapfold.similarity.blocks import Block, block_of, joined
from mapfold.similarity.needs import ROW_BYTES, require_room, similarity_needs
from mapfold.similarity.tokens import TOKENISERS, flattened, pieces

_BLOCK_ENTRIES, _JOINED_AT_ONCE = 1 << 17, 1 << 18


@dataclass(frozen=True)
class Source:
    """It has the texts of the rows if those are to be shown."""

    name: str
    names: Names
    blocks: Callable[[], Splits[Block]]  # collective
    matrix: Matrix | None = None
    texts: Names | None = None
    is_sized: bool = False  # whether room is already found for its vocabulary


@dataclass(frozen=True)
class Parsed:
    """Texts or sets, before the budget is known to hold them. A block that is costly to join is still in parts."""

    name: str
    parts: Splits[list[Block]]
    has_ids: bool = False
    has_texts: bool = False


def parse_texts(
    source: Any, options: ReadOptions, columns: Sequence[ColumnName], id: ColumnName | None, tokens: str, shown: bool
) -> Parsed:
    """Collective. Several columns are joined by blanks."""
    table = open_table(source, options, Expect([names_among([*columns, id])], blanks=False))
    wanted = [table.find(column, "--text") for column in columns] + ([] if id is None else [table.find(id, "--id")])

    def part(count: int, top: int, texts: pa.Array) -> Block:
        rows, features = TOKENISERS[tokens](texts)
        return block_of(count, rows + top, features, None, adds=True)

    def tokenise(_: int, rows: Rows) -> list[Block]:
        texts = _text(rows, 0)
        for column in range(1, len(columns)):
            texts = pc.binary_join_element_wise(texts, _text(rows, column), pa.scalar(" ", TEXT))
        ids = None if id is None else as_names(rows.column(len(columns)), rows.place, "the id")
        parts = [part(len(rows), *piece) for piece in (pieces(texts) if len(texts) else [(0, texts)])]
        parts[0] = replace(parts[0], ids=ids, texts=texts if shown else None)
        return [joined(parts)] if sum(len(own.features) for own in parts) <= _JOINED_AT_ONCE else parts

    return Parsed(table.name, hold("map", table.select(wanted), tokenise), id is not None, shown)


def parse_sets(source: Any, options: ReadOptions) -> Parsed:
    """Collective."""
    name, lists = read_sets(source, options)
    return Parsed(name, hold("map", lists, lambda _, sets: [block_of(len(sets), *flattened(sets), None, adds=False)]))


def from_parsed(inputs: Sequence[Parsed]) -> list[Source]:
    """Collective."""
    require_room(Splits.chain([parsed.parts for parsed in inputs]))
    return list(map(_source, inputs))


def _source(parsed: Parsed) -> Source:
    held = parsed.parts.then(joined)
    if world().any(any(len(parts) > 1 for parts in parsed.parts.mine())):
        held = hold("map", held, lambda _, block: block)
    check_side(count := firsts(held, 0)[-1], parsed.name)
    names = Names.of_splits(held.then(lambda block: block.ids)) if parsed.has_ids else Counting(0, count)
    texts = Names.of_splits(held.then(lambda block: block.texts)) if parsed.has_texts else None
    labels = names.nbytes + (0 if texts is None else texts.nbytes)
    keep(f"the rows of {parsed.name}", ROW_BYTES * count / world().size + labels)
    return Source(parsed.name, names, lambda: held, texts=texts, is_sized=True)


def from_graph(graph: GraphData, *, by_name: bool) -> Source:
    """`by_name`: whether features must match those of another graph."""
    features = graph.names.cast(TEXT) if by_name else None
    return Source(graph.name, graph.node_names, lambda: _whole_rows(graph.arcs, features, adds=graph.weighted))


def from_matrix(matrix: Matrix) -> Source:
    check_side(rows := matrix.shape[0], matrix.name)
    if world().any(not fits(each=ROW_BYTES * rows)):
        later = similarity_needs(max(matrix.shape), sum(matrix.survey(len)))
        require(f"the numbers of {rows:,} rows", each=ROW_BYTES * rows, later=later)
    names = Counting(matrix.first, rows) if matrix.row_names is None else Names.of_whole(matrix.row_names)
    return Source(matrix.name, names, lambda: _whole_rows(matrix, None, adds=True), matrix)


def firsts(blocks: Splits[Block], start: int) -> list[int]:
    """The number of each block's first row, and then of the row after the last. Collective."""
    return list(accumulate(all_tasks("map", blocks, lambda _, block: block.rows), initial=start))


def _text(rows: Rows, column: int) -> pa.Array:
    try:
        return rows.column(column).cast(TEXT).fill_null("")
    except pa.ArrowException:
        raise InputError(f"{rows.place(0)}: {rows.labels[column]} is not text; choose another --text") from None


def _whole_rows(matrix: Matrix, features: pa.Array | None, *, adds: bool) -> Splits[Block]:
    """Entries go to the ranks of their rows, in blocks of about as many entries each."""
    lengths = np.zeros(matrix.shape[0], np.int64)
    for part in (entries := matrix.entries.dealt()).mine():
        np.add.at(lengths, part.rows, 1)
    lengths = world().allreduce(lengths, np.add) + 1  # an empty row costs something too
    tops = run_starts((np.cumsum(lengths) - lengths) // _BLOCK_ENTRIES)
    blocks = Splits.of(list(pairwise(tops.tolist()))).dealt()
    block_by_row = np.repeat(np.arange(len(blocks), dtype=np.int32), np.diff(tops))

    def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
        return part.by_label(block_by_row[part.rows])

    arrived = shuffle("collate", entries, cut, blocks.owners)

    def assemble(block: int, _: int) -> Block:
        (top, bottom), whole = blocks.load(block), Entries.of_stored(arrived.pop(block, []))
        whole = whole if (whole.rows[1:] >= whole.rows[:-1]).all() else whole.take(stable_order(whole.rows))
        made = block_of(bottom - top, whole.rows - np.int32(top), pa.array(whole.columns), whole.stated, adds=adds)
        return replace(
            made, features=made.features.cast(pa.int64()) if features is None else features.take(made.features)
        )

    return hold("map", Splits(blocks.owners, lambda block: block), assemble)
