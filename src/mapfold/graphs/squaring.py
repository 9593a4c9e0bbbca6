"""Distances by repeated squaring (Algorithm 2 of the paper), on the two-phase product.

After r rounds every path of up to 2^r edges is known, and a round that changes nothing ends the job. A round is n^3
steps. It replaces the matrix block by block, so no second matrix is held; blocks that are already new only help.
"""

import numpy as np

from mapfold.algebra.dense_product import TILE, multiply_tiles
from mapfold.algebra.semirings import MIN_PLUS
from mapfold.graphs.tiled import TiledMatrix
from mapfold.mapreduce.columns.batch import Stream
from mapfold.mapreduce.pairs import Pairs
from mapfold.mapreduce.plan import map_in_place
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import rounds
from mapfold.runtime.threads import releases_gil

#: Blocks may not follow the ranks, as they decide the rounding. Their width in tiles divides evenly among most grids.
_BLOCKS_PER_SIDE, _LEAST_HEIGHT, _WIDTH_STEP = 4, 2, 8
#: Sums of one path in another order differ in their last bits. Such changes need no further round: if no distance
#: falls by more than this many epsilons, none is further than that times log2(n) from the truth.
_ROUNDING = {4: 2, 8: 16}


def tile_side(nodes: int) -> int:
    return TILE


def squaring(matrix: TiledMatrix, negative: bool) -> None:
    """Collective. `negative`: whether any edge is, in which case a small change may matter."""
    dtype = matrix.cells.dtype
    slack = None if negative or dtype.kind != "f" else 1 - _ROUNDING[dtype.itemsize] * np.finfo(dtype).eps
    everything = range(matrix.tiles)
    side = -(-matrix.tiles // _BLOCKS_PER_SIDE)
    height, width = max(side, _LEAST_HEIGHT), -(-side // _WIDTH_STEP) * _WIDTH_STEP
    blocks = [(everything[r], everything[c]) for r in spans(matrix.tiles, height) for c in spans(matrix.tiles, width)]

    @releases_gil
    def replace(place: tuple[int, int], tile: Array) -> bool:
        old = matrix.at(*place)
        changed = bool((tile < (old if slack is None else old * slack)).any())
        old[:] = tile
        return changed

    for _ in rounds("squaring", (matrix.size - 1).bit_length(), matrix.state()):
        changes = []
        for rows, columns in blocks:
            left, right = _tiles(matrix, rows, everything), _tiles(matrix, everything, columns)
            product = multiply_tiles(left, right, matrix.tiles, MIN_PLUS, matrix.grid)
            changes += map_in_place(product._plan, replace)
        if not world().any(any(changes)):
            break


def _tiles(matrix: TiledMatrix, rows: range, columns: range) -> Pairs:
    places = [(row, column) for row in rows for column in columns]
    owners = [matrix.grid.owner(*place) for place in places]
    return Pairs(Splits(owners, lambda index: Stream(records=[(places[index], matrix.at(*places[index]))])))
