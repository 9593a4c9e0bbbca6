"""Divides the making of histograms among a grid of ranks, by columns of the table as well as by rows.

The C ranks in a row of the grid lend each other their rows, once: each takes 1 / C of the columns of them all. Its
histograms are then 1 / C as large, and are summed only with those of the ranks that have the same columns. In return
they tell each other each tree's targets, and at each level which rows the nodes have. With C = 1, nothing is lent.
"""

import math
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.trees.data.examples import MOST_OWN_ROWS, Examples, padded
from mapfold.trees.growing.histograms import Targets

#: Each borrower looks at a lent row again for each node that maps it. That takes as long as sending so many bytes.
_VISIT_BYTES = 8
#: Below the root only the smaller of two siblings is mapped, which has about this share of their rows.
_MAPPED_SHARE = 0.4


def grid_width(rows: int, columns: int, histogram_bytes: int, nodes: float, trees: int) -> int:
    """The C that costs least, for trees that each map so many nodes."""
    size = world().size
    visits = 1 + _MAPPED_SHARE * math.log2(max(nodes, 1))

    def cost(width: int) -> float:
        summed = nodes * histogram_bytes * (1 / width - 1 / size)
        lent = rows / size * ((width - 1) * (8 + _VISIT_BYTES * visits) + columns * (1 - 1 / width) / trees)
        return summed + lent

    widths = (width for width in range(2, min(size, columns) + 1) if size % width == 0)
    return min([1, *(width for width in widths if 2 * rows * width // size < MOST_OWN_ROWS)], key=cost)


class Grid:
    """Methods are collective."""

    def __init__(self, examples: Examples, columns: int, width: int) -> None:
        ranks, height = world(), world().size // width
        row, column = divmod(ranks.rank, width)
        edges = [columns * place // ranks.size for place in range(ranks.size + 1)]
        slices = list(pairwise(edges[::height]))
        self.width, self._lenders = width, range(row * width, (row + 1) * width)
        #: The columns that this rank maps, and those of them that it reduces.
        self.mapped = slice(*slices[column])
        self.reduced = slice(*edges[column * height + row :][:2])
        #: For each rank that maps the same columns, those that it reduces, counted from the first.
        self.shares = {
            other * width + column: slice(start - self.mapped.start, stop - self.mapped.start)
            for other, (start, stop) in enumerate(pairwise(edges[column * height :][: height + 1]))
            if start < stop
        }
        self.by_row, self._firsts = examples.by_row, [0]
        if width > 1:
            own = examples.bins
            lent = {rank: own[:, start:stop].copy() for rank, (start, stop) in zip(self._lenders, slices, strict=True)}
            with statistics.phase("collate"):
                parts = list(ranks.exchange(lent).values())
            self._firsts = np.cumsum([0, *map(len, parts)]).tolist()
            self.by_row = padded(*parts)

    def targets(self, own: Targets) -> Targets:
        """Those of the rows in `by_row`."""
        if self.width == 1:
            return own
        with statistics.phase("collate"):
            parts = world().exchange(dict.fromkeys(self._lenders, own)).values()
        return Targets(*map(np.concatenate, zip(*parts, strict=True)))

    def rows(self, order: Array, bounds: Array) -> tuple[Array, Array]:
        """From some nodes' own rows, as an order and their bounds in it by node and segment, those in `by_row`."""
        if self.width == 1:
            return order, bounds

        def lists() -> dict[int, tuple[bytes, Array]]:
            rows = np.concatenate([order[start:stop] for start, stop in bounds.reshape(-1, 2).tolist()])
            return dict.fromkeys(self._lenders, (_packed(rows), np.diff(bounds).sum(axis=(1, 2))))

        with statistics.phase("collate"):
            parts, counts = zip(*world().exchange_in_step(lists, self._lenders).values(), strict=True)
            lent = zip(parts, counts, self._firsts, strict=False)
            rows = np.concatenate([_unpacked(part, own.sum()) + np.uint32(first) for part, own, first in lent])
        ends = np.cumsum(counts).reshape(len(counts), -1)
        return rows, np.stack([ends.T - np.transpose(counts), ends.T], axis=2)


def _packed(rows: Array) -> bytes:
    """A node's rows rise in small steps. With their first bytes together, and so on, they take a few bits each."""
    planes = np.diff(rows, prepend=np.uint32(0)).view(np.uint8).reshape(-1, 4).T.copy()
    return bytes(pa.compress(planes.tobytes(), "zstd", asbytes=True))


def _unpacked(data: bytes, count: int) -> Array:
    planes = np.frombuffer(pa.decompress(data, 4 * count, "zstd"), np.uint8).reshape(4, -1)
    return np.cumsum(np.stack(list(planes), axis=1).view(np.uint32), dtype=np.uint32)
