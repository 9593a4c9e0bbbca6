"""From the inputs to rows that can be compared: features numbered from the rarest, and values weighted and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mapfold.data.matrix import Entries, Matrix
from mapfold.data.nodes.spread import Names
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits, row_spans
from mapfold.runtime.tasks import all_tasks, hold
from mapfold.similarity.measures import COSINE, DOT, EUCLIDEAN, Query
from mapfold.similarity.options import MEASURES
from mapfold.similarity.reading.batches import Batch
from mapfold.similarity.reading.blocking import in_blocks, with_features_by_block
from mapfold.similarity.reading.needs import require_room
from mapfold.similarity.reading.sources import Source, firsts
from mapfold.similarity.reading.vocabulary import Frequencies, numbered_features
from mapfold.similarity.rows import SparseRows

#: With more of its cells filled, a matrix is compared faster by dense products.
_DENSE_SHARE, _DENSE_COPIES = 0.15, 4
#: Bounds multiply masses, which must neither overflow nor vanish.
DOT_RANGE = 1e-70, 1e70


@dataclass(frozen=True)
class Vectors:
    """Rows are numbered through both sides, of which the second is that of `--against`."""

    sides: list[Splits[SparseRows]]
    counts: list[int]
    width: int
    frequencies: Frequencies | None  # None if the rows are dense
    has_blocks: bool = False  # which dense rows carry


def vectors(
    sources: Sequence[Source], blocks: Names | None, query: Query, *, tf_idf: bool, may_be_dense: bool = True
) -> Vectors:
    """Weights are those of all the rows, whatever their blocks. Collective."""
    whole = _unblocked(sources, query, tf_idf, may_be_dense)
    if blocks is None:
        return whole
    sides = [in_blocks(side, blocks) for side in whole.sides]
    if whole.frequencies is None:
        return replace(whole, sides=sides, has_blocks=True)
    sides, frequencies = with_features_by_block(sides, weighted=not query.of_sets)
    return Vectors(sides, whole.counts, frequencies.width, frequencies)


def _unblocked(sources: Sequence[Source], query: Query, tf_idf: bool, may_be_dense: bool) -> Vectors:
    counts = [len(source.names) for source in sources]
    starts, matrices = [0, counts[0]], [source.matrix for source in sources if source.matrix]
    has_origin = query.measure == EUCLIDEAN
    may_be_dense &= bool(matrices and matrices[0].shape[1]) and not query.of_sets
    if may_be_dense and (has_origin or all(map(_is_dense, matrices))):
        dtype = np.float32 if all(map(_is_narrow, matrices)) else np.float64

        def dense(start: int, band: tuple[int, Array]) -> SparseRows:
            cells = band[1].astype(dtype, copy=False)
            return _scaled(query, SparseRows.dense(start + band[0], cells, has_origin=has_origin))

        sides = [_filled(source).then(partial(dense, start)) for source, start in zip(sources, starts, strict=False)]
        return Vectors(sides, counts, matrices[0].shape[1], None)
    batches = [source.batches() for source in sources]
    if not sources[0].is_sized:
        require_room(Splits.chain(batches).then(lambda batch: [batch]))
    frequencies, numbers_of = numbered_features(Splits.chain(batches))
    weights = frequencies._replace(counts=np.log((1 + sum(counts)) / (1 + frequencies.counts)) + 1) if tf_idf else None
    weighted = tf_idf or world().any(any(batch.entries.stated is not None for batch in Splits.chain(batches).mine()))

    def numbered(side: Splits[Batch], start: int, earlier: int) -> Splits[SparseRows]:
        tops = firsts(side, start)

        def convert(index: int, batch: Batch) -> SparseRows:
            own = numbers_of(earlier + index)
            values = batch.entries.values if weighted and not query.of_sets else None
            values = values if weights is None or values is None else values * weights.of(own)[batch.entries.columns]
            rows = SparseRows.sparse(
                Entries(batch.entries.rows + np.int32(tops[index]), batch.entries.columns, values), own
            )
            if tf_idf and query.measure == DOT:
                return rows._replace(values=rows.values / np.repeat(np.sqrt(rows.masses()), np.diff(rows.offsets)))
            return _scaled(query, rows)

        return hold("map", side, convert)

    return Vectors(list(map(numbered, batches, starts, (0, len(batches[0])))), counts, frequencies.width, frequencies)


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


def dense_bands(source: Source) -> tuple[Splits[tuple[int, Array]], int]:
    """Whole rows of floats, each band with the number of its first; and the bytes of a value. Collective."""
    assert source.matrix is not None
    dtype = np.dtype(np.float32 if _is_narrow(source.matrix) else np.float64)
    return _filled(source).then(lambda band: (band[0], band[1].astype(dtype, copy=False))), dtype.itemsize


def _filled(source: Source) -> Splits[tuple[int, Array]]:
    assert source.matrix is not None
    if (bands := _bands(source.matrix)) is not None:
        return bands
    count, width = source.matrix.shape
    require(f"{source.name}, as dense rows", divided=_DENSE_COPIES * 8 * count * width)
    tops = firsts(batches := source.batches(), 0)

    def fill(index: int) -> tuple[int, Array]:
        batch = batches.load(index)
        cells = np.zeros((batch.rows, width))
        cells[batch.entries.rows, batch.features.to_numpy()[batch.entries.columns]] = batch.entries.values
        return tops[index], cells

    return Splits(batches.owners, fill)


def _scaled(query: Query, rows: SparseRows) -> SparseRows:
    """For cosine, each row times a power of two, which is exact, so that its squares neither overflow nor vanish."""
    if not len(rows.values) or rows.values.dtype == np.float32:
        return rows
    largest = np.maximum.reduceat(np.abs(rows.values), rows.offsets[:-1])
    least, most = largest.min(initial=1, where=largest > 0), largest.max()
    if DOT_RANGE[0] <= least and most <= DOT_RANGE[1]:
        return rows
    if most == np.inf:
        raise InputError("repeated entries add up to more than a float can hold; scale the values")
    if query.measure != COSINE:
        raise InputError(
            f"a row's largest value is {most if most > DOT_RANGE[1] else least:g}, "
            f"but {MEASURES[query.measure]} takes sizes from 1e-70 to 1e70; scale the values"
        )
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


def surveyed(sources: Sequence[Source], rows: Vectors) -> list[Survey]:
    """It also makes the job resumable. Collective."""
    surveys = list(map(_survey, rows.sides))
    for source, found in zip(sources, surveys, strict=True):
        note_rows(source.name, len(source.names), found.rows)
    revision = {"revision": 2} if rows.frequencies is None else {}
    identify(lambda: {"the input": fingerprint([found.checksums for found in surveys]), **revision})
    return surveys


def note_rows(name: str, count: int, filled: int) -> None:
    note(f"{name}: {plural(count, 'row')}" + (f", of which {count - filled:,} empty" if filled < count else ""))


def _survey(side: Splits[SparseRows]) -> Survey:
    def measure(_: int, rows: SparseRows) -> tuple[int, int, float, float, Any, int]:
        masses, mark = rows.masses(), checksum(*rows[: 5 if len(rows.blocks) else 4]) if settings().checkpoint else 0
        return rows.size, rows.nbytes, masses.min(initial=np.inf), masses.max(initial=0), (rows.values < 0).any(), mark

    parts = all_tasks("map", side, measure) or [(0, 0, np.inf, 0, False, 0)]
    rows, nbytes, least, most, signed, marks = zip(*parts, strict=True)
    return Survey(sum(rows), sum(nbytes), float(min(least)), float(max(most)), bool(any(signed)), list(marks))
