"""`matmul`: the product of two matrices over a semiring, on dense tiles if both are arrays and else on sparse ones."""

from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from mapfold.algebra.dense_product import TILE, multiply_tiles
from mapfold.algebra.grid import Grid
from mapfold.algebra.semirings import SEMIRINGS, Semiring
from mapfold.algebra.sparse_product import meet, multiply_slabs, sort_entries
from mapfold.formats.matrix import Entries, Matrix
from mapfold.formats.matrix_result import MatrixForm, MatrixResult, Stripe
from mapfold.formats.read_matrix import open_matrix
from mapfold.formats.read_options import read_options, separate
from mapfold.formats.result import PIECE_BYTES, Pieces
from mapfold.mapreduce.batch import Stream
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import Job, note_method
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.store import Store
from mapfold.runtime.tasks import rounds
from mapfold.runtime.threads import releases_gil

_ROWS_PER_ROUND = 4 * TILE


def matmul(a: Any, b: Any, *, semiring: str = "plus-times", **options: Any) -> MatrixResult:
    """The product of two matrices, in float64. Collective.

    With "min-plus", an entry that a sparse matrix does not store is infinite. Other keywords are the reader's options
    and the common ones.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("matmul"):
        check_choice("--semiring", semiring, SEMIRINGS)
        ring = SEMIRINGS[semiring]
        left = open_matrix(a, read_options(reading), "the first matrix", ring.zero)
        right = open_matrix(b, read_options(reading), "the second matrix", ring.zero)
        if left.shape[1] != right.shape[0]:
            raise InputError(
                f"{left.name} has {left.shape[1]:,} columns but {right.name} has {right.shape[0]:,} rows; "
                "a product needs as many of each"
            )
        require("the result's row and column numbers", each=8 * (left.shape[0] + right.shape[1]))
        if left.dense is not None and right.dense is not None and left.dense.size and right.dense.size:
            note_method("outer products of dense tiles")
            stripes = _dense(left.dense, right.dense, ring)
        else:
            note_method("outer products of sparse tiles")
            stripes = _sparse(left, right, ring)
        rows = pa.array(np.arange(left.shape[0]) + left.first)
        columns = pa.array(np.arange(right.shape[1]) + right.first)
        form = MatrixForm(("row", "column", "value"), rows, columns, np.dtype(float), ring.zero)
        return MatrixResult(job, form, stripes)


def _sparse(left: Matrix, right: Matrix, semiring: Semiring) -> Pieces:
    def finish(rows: slice, entries: Entries) -> tuple[Stripe, int]:
        return Stripe(rows, sort_entries(entries)), entries.nbytes

    return multiply_slabs(meet(left, right, semiring), (left.shape[0], right.shape[1]), semiring, finish)


def _dense(left: Array, right: Array, semiring: Semiring) -> Pieces:
    require("a row of tiles of the product", each=2 * 8 * min(TILE, len(left)) * right.shape[1])
    inner, columns = spans(len(right), semiring.depth), spans(right.shape[1], TILE)
    bands, store = spans(len(left), _ROWS_PER_ROUND), Store()
    tile_count = len(spans(bands[0].stop, TILE)) * len(columns)
    grid = Grid.of(world().size if tile_count >= world().size else 1)

    @releases_gil
    def by_row(place: tuple[int, int], tile: Array) -> list[tuple[int, tuple[int, Array]]]:
        return [(place[0], (place[1], tile))]

    @releases_gil
    def cut(row: int, tiles: Any) -> list[Any]:
        block = np.hstack([tile for _, tile in sorted(tiles, key=lambda entry: entry[0])])
        parts = spans(len(block), max(1, PIECE_BYTES // block[0].nbytes))
        return [(row * TILE + part.start, block[part].copy()) for part in parts]

    @releases_gil
    def hold(top: int, block: Array) -> Any:
        return top, store.put(Stripe(slice(top, top + len(block)), block), block.nbytes)

    kept = []
    with threadpool_limits(1, "blas"):  # the threads are ours to share out, and BLAS's own would change the rounding
        for number in rounds("product", len(bands)):
            rows = {top // TILE: slice(top, top + TILE) for top in range(bands[number].start, bands[number].stop, TILE)}
            left_tiles = _tiles(left, rows, dict(enumerate(inner)))
            right_tiles = _tiles(right, dict(enumerate(inner)), dict(enumerate(columns)))
            product = multiply_tiles(left_tiles, right_tiles, len(inner), semiring, grid)
            kept += product.map(by_row).collate().reduce(cut).local_records(hold)
    return Pieces.of_stored(kept)


def _tiles(array: Array, rows: dict[int, slice], columns: dict[int, slice]) -> Pairs:
    def load(place: tuple[int, int]) -> Stream:
        return Stream(records=[(place, np.ascontiguousarray(array[rows[place[0]], columns[place[1]]], np.float64))])

    return Pairs(Splits.of([(row, column) for row in rows for column in columns]).then(load))
