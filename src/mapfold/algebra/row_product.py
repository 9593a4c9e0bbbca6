"""The product of sparse matrices that every rank can hold whole: blocks of rows are tasks, and nothing is shuffled.

The choice depends on the matrices alone, since the two-phase product adds in another order.
"""

from collections.abc import Callable

import numpy as np

from mapfold.algebra.blocks import Blocks
from mapfold.algebra.semirings import Semiring
from mapfold.algebra.sparse_product import Kernels, Slab, even_blocks
from mapfold.data.matrix import Entries, Matrix
from mapfold.results.pieces import Pieces
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, tasks

#: Of both matrices' entries and the right one's rows. Each takes up to so many bytes while they are arranged.
_MOST_HELD, _HELD_BYTES = 1 << 22, 64
_BLOCK_STEPS = 1 << 17


def held_size(left: Matrix, right: Matrix) -> int | None:
    """None if they are too large for `multiply_whole`. Collective."""
    size = sum(left.survey(len)) + sum(right.survey(len)) + right.shape[0]
    return size if size <= _MOST_HELD else None


def multiply_whole(
    left: Matrix, right: Matrix, size: int, semiring: Semiring, finish: Callable[[Entries], Entries]
) -> tuple[list[slice], Pieces]:
    """As `multiply_slabs`. Collective."""
    kernels = Kernels((left.shape[0], right.shape[1]), semiring, _HELD_BYTES * size)
    own, other = (
        Entries.join(all_tasks("read", matrix.entries, lambda _, entries: entries)).sorted(semiring.add)
        for matrix in (left, right)
    )
    ends = np.cumsum(lengths := np.bincount(other.rows, minlength=right.shape[0]))
    stops, steps = ends.take(own.columns), lengths.take(own.columns)
    slab = Slab(own.rows, own.values, stops - steps, stops, other.columns, other.values)
    blocks, kept = even_blocks(np.bincount(own.rows, steps, left.shape[0]), _BLOCK_STEPS), Blocks("sparse")
    wanted = Splits.of([rows for rows in blocks if not kept.restore([rows.start])])
    tasks("product", wanted, lambda _, rows: kept.add(rows.start, finish(kernels.multiply(slab, rows))))
    return blocks, kept.pieces()
