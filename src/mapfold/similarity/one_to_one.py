"""The best pairs first, and each row in one at most. That is a sequence of choices, so rank 0 makes them all."""

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.results.pieces import Pieces, rows_per_piece
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits, spans
from mapfold.similarity.measures import standing

_PAIR_BYTES = 80


def one_to_one(pieces: Pieces, rows: int) -> Pieces:
    """Ties go to the earlier rows. Collective."""
    parts: list[Entries] = []
    for wave in pieces.stream(lambda pairs: pairs):
        parts += wave
        count = world().broadcast(sum(map(len, parts)))
        require("choosing among the pairs", each=_PAIR_BYTES * count + rows, remedy="--top or a higher --threshold")
    pairs = Entries.join(parts)
    pairs = Entries(np.minimum(pairs.rows, pairs.columns), np.maximum(pairs.rows, pairs.columns), pairs.values).sorted()
    order, is_chosen = np.argsort(-standing(pairs.values), kind="stable"), np.zeros(len(pairs), bool)
    _choose(pairs.rows, pairs.columns, order, np.zeros(rows * bool(len(pairs)), bool), is_chosen)
    chosen = pairs.take(is_chosen)
    bands = spans(world().broadcast(len(chosen)), rows_per_piece(3))
    return Pieces.of(Splits([0] * len(bands), lambda band: chosen.take(bands[band])))


@lean_kernel
def _choose(lefts: Array, rights: Array, order: Array, is_taken: Array, is_chosen: Array) -> None:
    for pair in order:
        if not is_taken[lefts[pair]] and not is_taken[rights[pair]]:
            is_taken[lefts[pair]] = is_taken[rights[pair]] = is_chosen[pair] = True
