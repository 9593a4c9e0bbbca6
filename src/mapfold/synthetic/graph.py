"""R-MAT graphs, whose degrees follow a power law as a social network's do.

R-MAT drops each edge into a quarter of the matrix, then into a quarter of that, and so on. Here counts are split in
place of edges, and no part is given more than it has room for. So there are exactly as many edges as were asked for,
all different and none a loop, and each block of rows is made without the others.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import LARGEST_SIDE
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.pieces import Pieces
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.errors import check_whole
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits
from mapfold.synthetic.options import GenerateGraphOptions
from mapfold.toolkit import job

#: The chance of each quarter, as in Graph500.
_QUARTERS = np.array([[0.57, 0.19], [0.19, 0.05]])
_BLOCK_EDGES = 1 << 16


@job(GenerateGraphOptions, method="R-MAT")
def generate_graph(options: GenerateGraphOptions) -> Result:
    """A directed graph whose degrees follow a power law, as `source`, `target` and perhaps `weight`. Collective."""
    nodes, edges = options.nodes, options.edges
    check_whole("--nodes", nodes, 2, LARGEST_SIDE)
    check_whole("--edges=", edges, 1, nodes * (nodes - 1))
    require(f"the degrees of {nodes:,} nodes", each=80 * nodes)
    seed, levels = settings().seed, (int(nodes) - 1).bit_length()
    random = np.random.default_rng([seed, 0])
    names = random.permutation(nodes)  # or a node's number would give away its degree

    def rows_room(_: Array, start: Array, stop: Array) -> Any:
        return np.maximum(np.minimum(stop, nodes) - start, 0) * (nodes - 1)

    def columns_room(row: Array, start: Array, stop: Array) -> Any:
        return np.maximum(np.minimum(stop, nodes) - start, 0) - ((start <= row) & (row < stop))

    def left_chance(row: Array, bit: int) -> Any:
        return (_QUARTERS[:, 0] / _QUARTERS.sum(axis=1))[row >> bit & 1]

    _, rows, degrees = _scatter(
        random, np.zeros(1, int), np.array([edges]), levels, lambda *_: _QUARTERS[0].sum(), rows_room
    )
    blocks = list(pairwise(run_starts((np.cumsum(degrees) - degrees) // _BLOCK_EDGES).tolist()))
    schema = pa.schema({"source": pa.int64(), "target": pa.int64()})
    if options.weighted:
        schema = schema.append(pa.field("weight", pa.float64()))

    def make(block: tuple[int, int]) -> pa.Table:
        own = np.random.default_rng([seed, 1, block[0]])
        sources, targets, _ = _scatter(
            own, rows[slice(*block)], degrees[slice(*block)], levels, left_chance, columns_room
        )
        return pa.table([names[sources], names[targets], 1 - own.random(len(sources))][: len(schema)], schema=schema)

    forecast(OutputSize(lambda: (edges, edges), lambda: make(blocks[0]), remedy="ask for fewer --edges="))
    return Result(schema, Pieces.of(Splits.of(blocks).then(make)))


def _scatter(
    random: np.random.Generator,
    owners: Array,
    counts: Array,
    levels: int,
    chance: Callable[[Array, int], Any],
    room: Callable[[Array, Array, Array], Array],
) -> tuple[Array, Array, Array]:
    """Halve each owner's range until it is one position. Returns the owners, positions and counts that are left."""
    starts = np.zeros(len(owners), np.int64)
    for bit in reversed(range(levels)):
        middles = starts + (1 << bit)
        low = random.binomial(counts, chance(owners, bit))
        low = np.clip(low, counts - room(owners, middles, middles + (1 << bit)), room(owners, starts, middles))
        counts = np.column_stack([low, counts - low]).ravel()
        occupied = np.flatnonzero(counts)
        owners, starts, counts = (
            owners[occupied >> 1],
            starts[occupied >> 1] + ((occupied & 1) << bit),
            counts[occupied],
        )
    return owners, starts, counts
