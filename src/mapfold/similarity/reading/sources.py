"""Each kind of input as batches of rows."""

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
from mapfold.data.read_options import ReadOptions
from mapfold.data.table import Rows, TableData
from mapfold.io.formats.lines import read_sets
from mapfold.jit.hashing import TEXT
from mapfold.runtime.arrays import run_starts, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import keep
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold
from mapfold.similarity.reading.batches import Batch, batch_of, joined
from mapfold.similarity.reading.needs import ROW_BYTES, require_room
from mapfold.similarity.reading.tokens import Tokeniser, flattened

_BATCH_ENTRIES, _JOINED_AT_ONCE = 1 << 17, 1 << 18


@dataclass(frozen=True)
class Source:
    """It has the texts of the rows if those are to be shown."""

    name: str
    names: Names
    batches: Callable[[], Splits[Batch]]  # collective
    matrix: Matrix | None = None
    texts: Names | None = None
    is_sized: bool = False  # whether room is already found for its vocabulary


@dataclass(frozen=True)
class Parsed:
    """Texts or sets, before the budget is known to hold them. A batch that is costly to join is still in parts."""

    name: str
    parts: Splits[list[Batch]]
    has_ids: bool = False
    has_texts: bool = False


def parse_texts(table: TableData, columns: list[int], id: int | None, tokeniser: Tokeniser, shown: bool) -> Parsed:
    """Collective."""
    wanted = columns if id is None else [*columns, id]

    def tokenise(_: int, rows: Rows) -> list[Batch]:
        texts = joined_text(rows, len(columns))
        ids = None if id is None else as_names(rows.column(len(columns)), rows.place, "the id")
        parts = [batch_of(len(rows), top + own, found, None, adds=True) for top, own, found in tokeniser.pieces(texts)]
        parts[0] = replace(parts[0], ids=ids, texts=texts if shown else None)
        return [joined(parts)] if sum(len(own.features) for own in parts) <= _JOINED_AT_ONCE else parts

    return Parsed(table.name, hold("map", table.select(wanted), tokenise), id is not None, shown)


def parse_sets(source: Any, options: ReadOptions) -> Parsed:
    """Collective."""
    name, lists = read_sets(source, options)
    return Parsed(name, hold("map", lists, lambda _, sets: [batch_of(len(sets), *flattened(sets), None, adds=False)]))


def from_parsed(inputs: Sequence[Parsed]) -> list[Source]:
    """Collective."""
    require_room(Splits.chain([parsed.parts for parsed in inputs]))
    return list(map(_source, inputs))


def _source(parsed: Parsed) -> Source:
    held = parsed.parts.then(joined)
    if world().any(any(len(parts) > 1 for parts in parsed.parts.mine())):
        held = hold("map", held, lambda _, batch: batch)
    check_side(count := firsts(held, 0)[-1], parsed.name)
    names = Names.of_splits(held.then(lambda batch: batch.ids)) if parsed.has_ids else Counting(0, count)
    texts = Names.of_splits(held.then(lambda batch: batch.texts)) if parsed.has_texts else None
    labels = names.nbytes + (0 if texts is None else texts.nbytes)
    keep(f"the rows of {parsed.name}", ROW_BYTES * count / world().size + labels)
    return Source(parsed.name, names, lambda: held, texts=texts, is_sized=True)


def from_graph(graph: GraphData, *, by_name: bool) -> Source:
    """`by_name`: whether features must match those of another graph."""
    features = graph.names.cast(TEXT) if by_name else None
    return Source(graph.name, graph.node_names, lambda: _whole_rows(graph.arcs, features, adds=graph.weighted))


def from_matrix(matrix: Matrix) -> Source:
    check_side(rows := matrix.shape[0], matrix.name)
    names = Counting(matrix.first, rows) if matrix.row_names is None else Names.of_whole(matrix.row_names)
    return Source(matrix.name, names, lambda: _whole_rows(matrix, None, adds=True), matrix)


def firsts(batches: Splits[Batch], start: int) -> list[int]:
    """The number of each batch's first row, and then of the row after the last. Collective."""
    return list(accumulate(all_tasks("map", batches, lambda _, batch: batch.rows), initial=start))


def joined_text(rows: Rows, columns: int) -> pa.Array:
    """So many of the first columns, with blanks between them."""
    texts = [_text(rows, column) for column in range(columns)]
    return texts[0] if columns == 1 else pc.binary_join_element_wise(*texts, pa.scalar(" ", TEXT))


def _text(rows: Rows, column: int) -> pa.Array:
    try:
        (texts := rows.column(column).cast(TEXT).fill_null("")).validate(full=True)
        return texts
    except pa.ArrowException:
        raise InputError(f"{rows.place(0)}: {rows.labels[column]} is not text; choose another --text") from None


def _whole_rows(matrix: Matrix, features: pa.Array | None, *, adds: bool) -> Splits[Batch]:
    """Entries go to the ranks of their rows, in batches of about as many entries each."""
    lengths = np.zeros(matrix.shape[0], np.int64)
    for part in (entries := matrix.entries.dealt()).mine():
        np.add.at(lengths, part.rows, 1)
    lengths = world().allreduce(lengths, np.add) + 1  # an empty row costs something too
    tops = run_starts((np.cumsum(lengths) - lengths) // _BATCH_ENTRIES)
    batches = Splits.of(list(pairwise(tops.tolist()))).dealt()
    batch_by_row = np.repeat(np.arange(len(batches), dtype=np.int32), np.diff(tops))

    def cut(part: Entries) -> Iterator[tuple[int, Entries]]:
        return part.by_label(batch_by_row[part.rows])

    arrived = shuffle("collate", entries, cut, batches.owners)

    def assemble(batch: int, _: int) -> Batch:
        (top, bottom), whole = batches.load(batch), Entries.of_stored(arrived.pop(batch, []))
        whole = whole if (whole.rows[1:] >= whole.rows[:-1]).all() else whole.take(stable_order(whole.rows))
        made = batch_of(bottom - top, whole.rows - np.int32(top), pa.array(whole.columns), whole.stated, adds=adds)
        return replace(
            made, features=made.features.cast(pa.int64()) if features is None else features.take(made.features)
        )

    return hold("map", Splits(batches.owners, lambda batch: batch), assemble)
