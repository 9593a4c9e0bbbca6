"""Blocked Floyd-Warshall on a two-dimensional grid of ranks (Algorithm 3 of the paper, with tiles for entries).

Round k closes the diagonal tile k, extends row k of tiles by it, and then lowers every other row by the product of
column k and row k. The work is n^3 steps, nearly all in the min-plus kernel. Each round sends column k along the
grid's rows and row k along its columns, so a rank receives about 2n^2 / sqrt(ranks) values in all.
"""

import numpy as np

from mapfold.algebra import min_plus
from mapfold.graphs.tiled import TiledMatrix
from mapfold.jit.compiler import kernel
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import rounds, tasks
from mapfold.runtime.threads import thread_count


def tile_side(nodes: int) -> int:
    """Closing a diagonal tile is serial, so small graphs get small tiles."""
    return 128 if nodes <= 8192 else 256


def floyd_warshall(matrix: TiledMatrix, negative: bool) -> None:
    """Collective."""
    grid = matrix.grid
    for k in rounds("pivots", matrix.tiles, matrix.state()):
        in_row, in_column = k % grid.rows == matrix.grid_row, k % grid.columns == matrix.grid_column
        pivot = _closed(matrix.at(k, k)) if in_row and in_column else None
        if pivot is not None:
            matrix.at(k, k)[:] = pivot
        column = _share(matrix.cells[:, matrix.own_columns(k)] if in_column else None, grid.along_row(matrix.grid_row))
        pivot_rows = matrix.own_rows(k) if in_row else slice(0, 0)
        row = matrix.cells[pivot_rows]
        _lower(row, column[pivot_rows], row, skip=slice(0, 0))
        row = _share(row if in_row else None, grid.along_column(matrix.grid_column))
        _lower(matrix.cells, column, row, skip=pivot_rows)


def _share(panel: Array | None, line: list[int]) -> Array:
    """From the one rank in a line of the grid that has the panel, a copy for each."""
    with statistics.phase("collate"):
        (received,) = world().exchange({} if panel is None else dict.fromkeys(line, panel.copy())).values()
        return received


def _lower(target: Array, left: Array, right: Array, skip: slice) -> None:
    """Collective. Bands divide a tile, so that each lies inside the skipped rows or outside them."""
    height = 64 if len(target) >= 256 * thread_count() else 16
    bands = [band for band in spans(len(target), height) if not skip.start <= band.start < skip.stop and target.size]
    packed = min_plus.pack(right)
    tasks("pivots", Splits.own(bands), lambda _, band: min_plus.relax(target[band], left[band], packed))


def _closed(tile: Array) -> Array:
    closed = tile.copy()
    _close(closed, np.empty_like(closed[0]))
    return closed


@kernel
def _close(tile: Array, via: Array) -> None:
    for k in range(len(tile)):
        for column in range(len(tile)):  # a copy, so that the compiler knows it is not the row being lowered
            via[column] = tile[k, column]
        for source in range(len(tile)):
            row, reach = tile[source], tile[source, k]
            for column in range(len(tile)):
                through = tile.dtype.type(reach + via[column])
                row[column] = through if through < row[column] else row[column]
