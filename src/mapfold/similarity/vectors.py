"""From the inputs to rows that can be compared: features numbered from the rarest, and values weighted and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mapfold.data.matrix import Entries, Matrix
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits, row_spans
from mapfold.runtime.tasks import all_tasks, hold
from mapfold.similarity.blocks import Block
from mapfold.similarity.measures import DOT, Query
from mapfold.similarity.needs import require_room
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.sources import Source, firsts
from mapfold.similarity.vocabulary import Frequencies, numbered_features

#: With more of its cells filled, a matrix is compared faster by dense products.
_DENSE_SHARE = 0.15
#: Bounds multiply masses, which must neither overflow nor vanish.
DOT_RANGE = 1e-70, 1e70


@dataclass(frozen=True)
class Vectors:
    """Rows are numbered through both sides, of which the second is that of `--against`."""

    sides: list[Splits[SparseRows]]
    counts: list[int]
    width: int
    frequencies: Frequencies | None  # None if the rows are dense


def vectors(sources: Sequence[Source], query: Query, *, tf_idf: bool) -> Vectors:
    """Collective."""
    counts = [len(source.names) for source in sources]
    starts, matrices = [0, counts[0]], [source.matrix for source in sources if source.matrix]
    if matrices and matrices[0].shape[1] and not query.of_sets and all(map(_is_dense, matrices)):
        dtype = np.float32 if all(map(_is_narrow, matrices)) else np.float64
        sides = [_dense_rows(source, start, dtype) for source, start in zip(sources, starts, strict=False)]
        return Vectors([s.then(partial(_scaled, query)) for s in sides], counts, matrices[0].shape[1], None)
    blocks = [source.blocks() for source in sources]
    if not sources[0].is_sized:
        require_room(Splits.chain(blocks).then(lambda block: [block]))
    frequencies, numbers_of = numbered_features(Splits.chain(blocks))
    weights = frequencies._replace(counts=np.log((1 + sum(counts)) / (1 + frequencies.counts)) + 1) if tf_idf else None
    weighted = tf_idf or world().any(any(block.entries.stated is not None for block in Splits.chain(blocks).mine()))

    def numbered(side: Splits[Block], start: int, earlier: int) -> Splits[SparseRows]:
        tops = firsts(side, start)

        def convert(index: int, block: Block) -> SparseRows:
            own = numbers_of(earlier + index)
            values = block.entries.values if weighted and not query.of_sets else None
            values = values if weights is None or values is None else values * weights.of(own)[block.entries.columns]
            rows = SparseRows.sparse(
                Entries(block.entries.rows + np.int32(tops[index]), block.entries.columns, values), own
            )
            if tf_idf and query.measure == DOT:
                return rows._replace(values=rows.values / np.repeat(np.sqrt(rows.masses()), np.diff(rows.offsets)))
            return _scaled(query, rows)

        return hold("map", side, convert)

    return Vectors(list(map(numbered, blocks, starts, (0, len(blocks[0])))), counts, frequencies.width, frequencies)


def _bands(matrix: Matrix) -> Splits[tuple[int, Array]] | None:
    if (array := matrix.dense) is None:
        return matrix.bands
    return Splits.of(row_spans(len(array), array.nbytes)).then(lambda band: (band.start, array[band]))


def _is_narrow(matrix: Matrix) -> bool:
    bands = _bands(matrix)
    return bands is not None and all(all_tasks("read", bands, lambda _, band: band[1].dtype == np.float32))


def _is_dense(matrix: Matrix) -> bool:
    if (bands := _bands(matrix)) is None:
        filled = sum(matrix.survey(len))
    else:
        filled = sum(all_tasks("read", bands, lambda _, band: int(np.count_nonzero(band[1]))))
    return filled > _DENSE_SHARE * matrix.shape[0] * matrix.shape[1]


def _dense_rows(source: Source, start: int, dtype: type) -> Splits[SparseRows]:
    assert source.matrix is not None
    bands, width = _bands(source.matrix), source.matrix.shape[1]
    if bands is not None:
        return bands.then(lambda band: SparseRows.dense(start + band[0], band[1].astype(dtype, copy=False)))
    tops = firsts(blocks := source.blocks(), start)

    def fill(index: int) -> SparseRows:
        block = blocks.load(index)
        cells = np.zeros((block.rows, width))
        cells[block.entries.rows, block.features.to_numpy()[block.entries.columns]] = block.entries.values
        return SparseRows.dense(tops[index], cells)

    return Splits(blocks.owners, fill)


def _scaled(query: Query, rows: SparseRows) -> SparseRows:
    """For cosine, each row times a power of two, which is exact, so that its squares neither overflow nor vanish."""
    if not len(rows.values) or rows.values.dtype == np.float32:
        return rows
    largest = np.maximum.reduceat(np.abs(rows.values), rows.offsets[:-1])
    if DOT_RANGE[0] <= largest.min() and largest.max() <= DOT_RANGE[1]:
        return rows
    if largest.max() == np.inf:
        raise InputError("repeated entries add up to more than a float can hold; scale the values")
    if query.measure == DOT:
        odd = largest.max() if largest.max() > DOT_RANGE[1] else largest.min()
        raise InputError(f"a row's largest value is {odd:g}, but dot takes sizes from 1e-70 to 1e70; scale the values")
    return rows._replace(values=np.ldexp(rows.values, np.repeat(-np.frexp(largest)[1], np.diff(rows.offsets))))


@dataclass(frozen=True)
class Survey:
    """Of one side."""

    rows: int  # that are not empty
    nbytes: int
    least_mass: float
    most_mass: float
    signed: bool
    checksums: list[int]  # if the job is resumable


def survey(side: Splits[SparseRows]) -> Survey:
    """Collective."""

    def measure(_: int, rows: SparseRows) -> tuple[int, int, float, float, Any, int]:
        masses, mark = rows.masses(), checksum(*rows) if settings().checkpoint else 0
        return rows.size, rows.nbytes, masses.min(initial=np.inf), masses.max(initial=0), (rows.values < 0).any(), mark

    parts = all_tasks("map", side, measure) or [(0, 0, np.inf, 0, False, 0)]
    rows, nbytes, least, most, signed, marks = zip(*parts, strict=True)
    return Survey(sum(rows), sum(nbytes), float(min(least)), float(max(most)), bool(any(signed)), list(marks))
