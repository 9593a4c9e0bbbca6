"""Blocks: only rows that agree in some columns can match. A row that lacks a value there is in none."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.matrix import Entries
from mapfold.data.nodes.spread import Names
from mapfold.data.table import Rows
from mapfold.jit.hashing import TEXT
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import plural, warn
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold, tasks
from mapfold.similarity.reading.batches import Batch, batch_of
from mapfold.similarity.reading.folding import fold
from mapfold.similarity.reading.needs import require_room
from mapfold.similarity.reading.vocabulary import Frequencies, numbered_features
from mapfold.similarity.rows import SparseRows


def block_keys(rows: Rows, columns: Sequence[int], fold_accents: bool) -> pa.Array:
    """Letter case and surrounding blanks make no difference, nor does the .0 that pandas puts after a year."""
    parts = []
    for column in columns:
        coded = rows.text(column).dictionary_encode()
        folded = pa.array([fold(text, fold_accents) for text in coded.dictionary.to_pylist()], TEXT)
        parts.append(pc.replace_substring_regex(folded, r"^(-?\d+)[.,]0{1,2}$", r"\1").take(coded.indices))
    return pc.binary_join_element_wise(*parts, pa.scalar("\0", TEXT))


def warn_of_missing(own: int) -> None:
    """Collective."""
    if count := world().total(own):
        warn(f"{plural(count, 'row')} without a value for --block can match nothing")


def numbered_blocks(keys: Splits[pa.Array]) -> Names:
    """By row, its block's number or -1. Collective."""

    def batch(_: int, own: pa.Array) -> Batch:
        return batch_of(len(own), np.flatnonzero(own.is_valid()), own.drop_null(), None, adds=False)

    def numbers(index: int, own: Batch) -> pa.Array:
        found = np.full(own.rows, -1)
        found[own.entries.rows] = numbers_of(index)[own.entries.columns]
        return pa.array(found)

    numbers_of = numbered_features(batches := hold("map", keys, batch))[1]
    warn_of_missing(sum(own.rows - len(own.entries) for own in batches.mine()))
    return Names.of_splits(hold("map", batches, numbers))


def in_blocks(side: Splits[SparseRows], blocks: Names) -> Splits[SparseRows]:
    """The rows that are in a block, with its number. Collective."""
    ids = tasks("map", side := side.dealt(), lambda _, rows: rows.ids)
    found = blocks.take(np.concatenate([np.empty(0, np.int32), *ids.values()])).cast(pa.int64()).to_numpy()
    by_split = dict(zip(ids, np.split(found, np.cumsum(list(map(len, ids.values())), dtype=int)), strict=False))

    def load(index: int) -> SparseRows:
        own = by_split[index]
        return side.load(index)._replace(blocks=own.astype(np.uint32)).take(np.flatnonzero(own >= 0))

    return Splits(side.owners, load)


def with_features_by_block(
    sides: list[Splits[SparseRows]], weighted: bool
) -> tuple[list[Splits[SparseRows]], Frequencies]:
    """Each block gets features of its own, so that a search never meets the others. Collective."""

    def batch(_: int, rows: SparseRows) -> Batch:
        entries, blocks = rows.entries(), np.repeat(rows.blocks.astype(np.int64), np.diff(rows.offsets))
        return batch_of(rows.size, entries.rows, pa.array(blocks << 32 | entries.columns), entries.stated, adds=False)

    def convert(index: int, own: Batch) -> SparseRows:
        values: Array | None = own.entries.values if weighted else None
        return SparseRows.sparse(Entries(own.entries.rows, own.entries.columns, values), numbers_of(index))

    batches = hold("map", Splits.chain(sides), batch)
    require_room(batches.then(lambda own: [own]))
    frequencies, numbers_of = numbered_features(batches)
    both, first = hold("map", batches, convert), len(sides[0])
    return [both.part(slice(0, first)), both.part(slice(first, len(both)))][: len(sides)], frequencies
