"""A matrix of distances, dealt in tiles to a grid of ranks. A rank keeps all its tiles in one array."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mapfold.algebra.grid import Grid
from mapfold.algebra.min_plus import infinity
from mapfold.data.graph import GraphData
from mapfold.data.matrix import Entries
from mapfold.results.matrix_result import Stripe
from mapfold.results.pieces import PIECE_BYTES, Pieces
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import LoopState
from mapfold.runtime.threads import parallel


class TiledMatrix:
    def __init__(self, size: int, tile: int, dtype: np.dtype[Any]) -> None:
        self.size, self.tile, self.tiles = size, tile, -(-size // tile)
        self.grid = Grid.of(world().size)
        self.grid_row, self.grid_column = self.grid.place(world().rank)
        self.rows, self.columns = self._nodes_of(world().rank)
        self.cells: Array = np.empty((len(self.rows), len(self.columns)), dtype)
        self.infinity = infinity(dtype)

    def own_rows(self, tile: int) -> slice:
        """Where a row of tiles lies in `cells`, on the ranks that have part of it."""
        return slice(tile // self.grid.rows * self.tile, (tile // self.grid.rows + 1) * self.tile)

    def own_columns(self, tile: int) -> slice:
        return slice(tile // self.grid.columns * self.tile, (tile // self.grid.columns + 1) * self.tile)

    def at(self, row: int, column: int) -> Array:
        return self.cells[self.own_rows(row), self.own_columns(column)]

    def diagonal(self) -> tuple[Array, Array, Array]:
        """The nodes whose distance to themselves is here, with their rows and columns in `cells`."""
        return np.intersect1d(self.rows, self.columns, assume_unique=True, return_indices=True)

    def each_band(self, work: Callable[[slice], Any]) -> list[Any]:
        """work(rows) over this rank's rows, on its threads, in bands that fit the cache."""
        return parallel(work, spans(len(self.cells), max(1, (1 << 16) // max(len(self.columns), 1))))

    def fill(self, graph: GraphData) -> None:
        """The lightest edge between each two nodes, and zeros on the diagonal. Collective."""
        with statistics.phase("collate"):
            if graph.arcs.dense is None:
                self._fill_from_entries(graph.arcs.entries)
            else:
                self._fill_from_array(graph.arcs.dense, graph.no_edge)
            self.cells[self.diagonal()[1:]] = 0

    def state(self) -> LoopState:
        """For checkpoints: tile by tile, so that another grid can take it up."""
        own = [
            (row, column)
            for row in range(self.grid_row, self.tiles, self.grid.rows)
            for column in range(self.grid_column, self.tiles, self.grid.columns)
        ]

        def load(saved: Mapping[str, Any]) -> None:
            for row, column in own:
                self.at(row, column)[:] = saved[f"{row},{column}"]

        return LoopState(
            self.cells.dtype.name, lambda: ((f"{row},{column}", self.at(row, column)) for row, column in own), load
        )

    def stripes(self, dtype: np.dtype[Any], sources: Array, width: int = 0) -> Pieces:
        """These whole rows, of the given floating type, a few at a time. `width` is what they will be made into."""
        bands, ranks = spans(len(sources), max(1, PIECE_BYTES // (8 * max(self.size, width)))), world()
        columns_of = [self._nodes_of(rank)[1] for rank in range(ranks.size)]
        grid_rows = sources // self.tile % self.grid.rows

        def fetch(span: slice) -> Splits[Stripe]:
            wanted = bands[span]
            outgoing: dict[int, dict[int, Array]] = {}
            for index, band in enumerate(wanted):
                part = self._own_rows_of(sources[band][grid_rows[band] == self.grid_row])
                if part.size:
                    outgoing.setdefault(index % ranks.size, {})[index] = part
            incoming = ranks.exchange(outgoing)

            def assemble(index: int) -> Stripe:
                band = wanted[index]
                if ranks.size == 1:
                    return Stripe(band, self._widened(incoming[0][index], dtype))
                block = np.empty((band.stop - band.start, self.size), self.cells.dtype)
                for rank, parts in incoming.items():
                    if index in parts:
                        rows = np.flatnonzero(grid_rows[band] == self.grid.place(rank)[0])
                        block[np.ix_(rows, columns_of[rank])] = parts[index]
                return Stripe(band, self._widened(block, dtype))

            return Splits([index % ranks.size for index in range(len(wanted))], assemble)

        return Pieces(len(bands), fetch)

    def _own_rows_of(self, nodes: Array) -> Array:
        """Not copied, if they follow one another."""
        rows = np.searchsorted(self.rows, nodes)
        return self.cells[rows[0] : rows[-1] + 1] if len(rows) and (np.diff(rows) == 1).all() else self.cells[rows]

    def _widened(self, block: Array, dtype: np.dtype[Any]) -> Array:
        if block.dtype == dtype:
            return block
        wide = block.astype(dtype)
        np.copyto(wide, np.inf, where=block == self.infinity)
        return wide

    def _narrowed(self, weights: Array) -> Array:
        """-0.0 becomes 0.0, or the order of a minimum's terms would show."""
        return np.minimum(weights + 0.0, float(self.infinity)).astype(self.cells.dtype, copy=False)

    def _nodes_of(self, rank: int) -> tuple[Array, Array]:
        tile_of, (row, column) = np.arange(self.size) // self.tile, self.grid.place(rank)
        return np.flatnonzero(tile_of % self.grid.rows == row), np.flatnonzero(tile_of % self.grid.columns == column)

    def _fill_from_array(self, array: Array, no_edge: float) -> None:
        def fill(band: slice) -> None:
            block = array[self.rows[band]]
            block = (block if self.grid.columns == 1 else block[:, self.columns]).astype(np.float64, copy=False)
            self.cells[band] = self._narrowed(block if no_edge == np.inf else np.where(block == no_edge, np.inf, block))

        self.each_band(fill)

    def _fill_from_entries(self, entries: Splits[Entries]) -> None:
        grid, tile = self.grid, self.tile

        def cut(part: Entries) -> Iterable[tuple[int, Entries]]:
            return part.by_label(part.rows // tile % grid.rows * grid.columns + part.columns // tile % grid.columns)

        self.cells.fill(self.infinity)
        for span in spans(len(entries), 8 * world().size):  # a few at a time, since edges may outweigh the matrix
            for stored in shuffle("collate", entries.part(span), cut)[world().rank]:
                piece = stored.get()
                cells = np.searchsorted(self.rows, piece.rows) * len(self.columns) + np.searchsorted(
                    self.columns, piece.columns
                )
                np.minimum.at(self.cells.reshape(-1), cells, self._narrowed(piece.values))
