"""Similar pairs by outer products (Algorithm 4 of the paper): the matrix times its transpose, above the diagonal.

Every two rows that share a feature are scored, so the work is the sum over features of (rows with it)^2 / 2, and
partial scores are shuffled. Only the matches of each block of the product are kept.
"""

from dataclasses import replace

import numpy as np

from mapfold.algebra.semirings import PLUS_TIMES
from mapfold.algebra.sparse_product import meet_transpose, multiply_slabs, only_diagonal
from mapfold.data.matrix import Entries, Matrix
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.similarity.best import best_of
from mapfold.similarity.measures import Query, scores
from mapfold.similarity.reading.vectors import Vectors
from mapfold.similarity.rows import SparseRows


def outer_search(vectors: Vectors, query: Query) -> list[Stored[Entries]]:
    """This rank's share of the matches. Two inputs are multiplied as one. Collective."""
    count, is_against = sum(vectors.counts), len(vectors.sides) > 1
    matrix = Matrix("the rows", (count, vectors.width), Splits.chain(vectors.sides).then(SparseRows.entries))
    slabs = meet_transpose(matrix, np.add)
    masses = _masses(slabs, count)

    def keep_matches(products: Entries) -> Entries:
        found = replace(
            products, stated=scores(query, products.values, masses[products.rows], masses[products.columns])
        )
        wanted = found.values >= query.least
        if is_against:
            wanted &= (found.rows < vectors.counts[0]) & (found.columns >= vectors.counts[0])
        found = found.take(np.flatnonzero(wanted))
        return best_of(found if is_against else found.mirrored(), query.top) if query.top else found

    blocks, store = multiply_slabs(slabs, (count, count), PLUS_TIMES, keep_matches, "pairs")[1], Store()
    return [store.put(block) for block in blocks.fetch(slice(0, blocks.count)).mine()]


def _masses(slabs: Pairs, count: int) -> Array:
    """Summed as the products are, so that identical rows score exactly 1."""
    masses = np.zeros(count)

    def record(diagonal: Entries) -> Entries:
        masses[diagonal.rows] = diagonal.values
        return Entries.join([])

    multiply_slabs(only_diagonal(slabs), (count, count), PLUS_TIMES, record, None)
    return world().allreduce(masses, np.maximum)
