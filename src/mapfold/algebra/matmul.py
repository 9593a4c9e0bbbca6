"""`matmul`: the product of two matrices over a semiring, on dense tiles if both are arrays and else on sparse ones."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.algebra.blocks import Blocks
from mapfold.algebra.dense_product import TILE, multiply_tiles
from mapfold.algebra.grid import Grid
from mapfold.algebra.options import MatmulOptions
from mapfold.algebra.row_product import held_size, multiply_whole
from mapfold.algebra.semirings import SEMIRINGS, Semiring
from mapfold.algebra.sparse_product import meet, multiply_slabs
from mapfold.data.matrix import Entries, Matrix
from mapfold.data.read_options import ReadOptions
from mapfold.io.read_matrix import open_matrix
from mapfold.mapreduce.columns.batch import Stream
from mapfold.mapreduce.pairs import Pairs
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.matrix_result import MatrixForm, MatrixResult, Stripe
from mapfold.results.pieces import PIECE_BYTES, Pieces
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.resume import identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note_method
from mapfold.runtime.memory.reservations import require, spare
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.processor import one_library_thread, processor_kind
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import rounds, tasks
from mapfold.runtime.threads import releases_gil
from mapfold.toolkit import job

#: For each row of the grid of ranks. Every round sends all of the right matrix.
_ROWS_PER_ROUND = 4 * TILE
_STRIPE_ENTRIES = PIECE_BYTES // 16
#: A round takes so many times the bytes of its rows of the product.
_ROUND_COPIES = 6


@job(MatmulOptions)
def matmul(options: MatmulOptions) -> MatrixResult:
    """The product of two matrices, in float64, which is also a table of `row`, `column` and `value`. Collective."""
    ring, reading = SEMIRINGS[options.semiring], ReadOptions.of(options)
    left = open_matrix(options.a, reading, "the first matrix", ring.zero)
    right = open_matrix(options.b, reading, "the second matrix", ring.zero)
    if left.shape[1] != right.shape[0]:
        raise InputError(
            f"{left.name} has {left.shape[1]:,} columns but {right.name} has {right.shape[0]:,} rows; "
            "a product needs as many of each"
        )
    require("the result's row and column numbers", each=8 * (left.shape[0] + right.shape[1]))
    dense = [m.dense for m in (left, right) if m.dense is not None and m.dense.size]
    held = None if len(dense) == 2 else held_size(left, right)
    tiles = "dense" if len(dense) == 2 else "sparse"
    note_method(method := f"outer products of {tiles} tiles" if held is None else "sparse rows")
    cells = left.shape[0] * right.shape[1]
    forecast(OutputSize(lambda: (0, cells), matrix_bytes=8 * cells))
    identity = {"the method": method}
    if len(dense) == 2 and options.semiring == "plus-times":
        identity["the processor"] = _common_processor()
    identify(lambda: {"A": left.fingerprint(), "B": right.fingerprint(), **identity})
    stripes = _dense(dense[0], dense[1], ring) if len(dense) == 2 else _sparse(left, right, ring, held)
    rows = pa.array(np.arange(left.shape[0]) + left.first)
    columns = pa.array(np.arange(right.shape[1]) + right.first)
    form = MatrixForm(("row", "column", "value"), rows, columns, np.dtype(float), ring.zero)
    return MatrixResult(form, stripes)


def _common_processor() -> str:
    """BLAS's kernels for two processors add in different orders. Collective."""
    if len(kinds := world().union({processor_kind()})) > 1:
        raise InputError(
            f"the ranks run on {' and on '.join(sorted(kinds))}, which round differently; "
            "choose nodes of one kind, or name the same kernels for all in OPENBLAS_CORETYPE"
        )
    return kinds.pop()


def _sparse(left: Matrix, right: Matrix, semiring: Semiring, held: int | None) -> Pieces:
    shape, store = (left.shape[0], right.shape[1]), Store()
    if held is None:
        bands, blocks = multiply_slabs(meet(left, right, semiring), shape, semiring, Entries.sorted, "sparse")
    else:
        bands, blocks = multiply_whole(left, right, held, semiring, Entries.sorted)

    def cut(index: int, block: Entries) -> list[tuple[int, Stored[Stripe]]]:
        """A block may be many times the size that is written at once."""
        tops = sorted({bands[index].start, *block.rows[_STRIPE_ENTRIES::_STRIPE_ENTRIES].tolist(), bands[index].stop})
        parts = (block.take(np.arange(*ends)) for ends in pairwise(np.searchsorted(block.rows, tops)))
        stripes = map(Stripe, map(slice, tops, tops[1:]), parts if len(tops) > 2 else [block])
        return [(stripe.rows.start, store.put(stripe, stripe.cells.nbytes)) for stripe in stripes]

    mine = tasks("product", blocks.fetch(slice(0, blocks.count)), cut)
    return Pieces.of_stored(stripe for stripes in mine.values() for stripe in stripes)


def _stripes(rows: list[slice], blocks: Pieces) -> Pieces:
    def fetch(span: slice) -> Splits[Stripe]:
        splits = blocks.fetch(span)
        return Splits(splits.owners, lambda index: Stripe(rows[span.start + index], splits.load(index)))

    return Pieces(blocks.count, fetch)


def _dense(left: Array, right: Array, semiring: Semiring) -> Pieces:
    require("a row of tiles of the product", each=2 * 8 * min(TILE, len(left)) * right.shape[1])
    inner, columns = spans(len(right), semiring.depth), spans(right.shape[1], TILE)
    affordable = world().allreduce(spare(), min) // (_ROUND_COPIES * 8 * TILE * right.shape[1]) * world().size
    round_rows = min(_ROWS_PER_ROUND * Grid.of(world().size).rows, max(affordable, 1) * TILE)
    bands, kept = spans(len(left), round_rows), Blocks("dense")
    height = min(1 << max(PIECE_BYTES // (8 * right.shape[1]), 1).bit_length() - 1, TILE)  # it divides a tile
    bands = [band for band in bands if not kept.restore(range(band.start, band.stop, height))]
    tile_count = len(spans(min(len(left), round_rows), TILE)) * len(columns)
    grid = Grid.of(world().size if tile_count >= world().size else 1)

    @releases_gil
    def by_row(place: tuple[int, int], tile: Array) -> list[tuple[int, tuple[int, Array]]]:
        return [(place[0], (place[1], tile))]

    @releases_gil
    def cut(row: int, tiles: Any) -> None:
        block = np.hstack([tile for _, tile in sorted(tiles, key=lambda entry: entry[0])])
        for part in spans(len(block), height):
            kept.add(row * TILE + part.start, block[part].copy())

    with one_library_thread():
        for number in rounds("product", len(bands)):
            rows = {top // TILE: slice(top, top + TILE) for top in range(bands[number].start, bands[number].stop, TILE)}
            left_tiles = _tiles(left, rows, dict(enumerate(inner)))
            right_tiles = _tiles(right, dict(enumerate(inner)), dict(enumerate(columns)))
            product = multiply_tiles(left_tiles, right_tiles, len(inner), semiring, grid)
            product.map(by_row).collate().scan(cut)
    return _stripes(spans(len(left), height), kept.pieces())


def _tiles(array: Array, rows: dict[int, slice], columns: dict[int, slice]) -> Pairs:
    def load(place: tuple[int, int]) -> Stream:
        return Stream(records=[(place, np.ascontiguousarray(array[rows[place[0]], columns[place[1]]], np.float64))])

    return Pairs(Splits.of([(row, column) for row in rows for column in columns]).then(load))
