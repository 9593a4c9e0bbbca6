"""The two-phase product on dense tiles (Algorithm 1 of Selvitopi, Demirci, Turk and Aykanat).

Phase 1 brings column k of the left tiles and row k of the right ones together. Phase 2 forms their outer product, and
folds the partial tiles. Each outer product is cut by a grid of ranks, so that a partial tile is made where its sum
will live: the second shuffle then sends nothing, and a rank receives about 2n^2 / sqrt(ranks) values. On a grid of one
cell, whole outer products go to different ranks instead, as in the paper; that suits a small result of a long sum.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from mapfold.algebra.grid import Grid
from mapfold.algebra.semirings import Semiring
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.threads import releases_gil

TILE = 256
_LEFT, _RIGHT = 0, 1
_PARTITIONS_PER_RANK = 8


def multiply_tiles(left: Pairs, right: Pairs, depth: int, semiring: Semiring, grid: Grid) -> Pairs:
    """Pairs of ((row, column), tile) in and out. The inner dimension is `depth` tiles. Collective."""
    ranks = world().size

    @releases_gil
    def by_column(place: tuple[int, int], tile: Array) -> list[Any]:
        return [((place[1], cell), (_LEFT, place[0], tile)) for cell in grid.along_row(place[0])]

    @releases_gil
    def by_row(place: tuple[int, int], tile: Array) -> list[Any]:
        return [((place[0], cell), (_RIGHT, place[1], tile)) for cell in grid.along_column(place[1])]

    @releases_gil
    def partition_of(key: tuple[int, int]) -> int:
        """Partitions rise with k, which fixes the order of a sum whatever the grid."""
        return key[0] * ranks + (key[1] if grid.size == ranks else key[0] % ranks)

    @releases_gil
    def outer_product(_: Any, tiles: Sequence[tuple[int, int, Array]]) -> Iterator[Any]:
        lefts = [(row, tile) for side, row, tile in tiles if side == _LEFT]
        for side, column, tile in tiles:
            if side == _RIGHT and lefts:
                times = semiring.times(tile)
                yield from (((row, column), times(other)) for row, other in lefts)

    @releases_gil
    def add(total: Array, partial: Array) -> Any:
        return semiring.add(total, partial)

    @releases_gil
    def home(place: tuple[int, int]) -> int:
        return (place[0] // grid.rows + place[1] // grid.columns) * ranks + grid.owner(*place)

    met = left.map(by_column).add(right.map(by_row)).collate(depth * ranks, partition_of)
    return met.reduce(outer_product).fold(add, _PARTITIONS_PER_RANK * ranks, home, any_order=semiring.any_order)
