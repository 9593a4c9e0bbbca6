"""Deduplicates by any measure: `similar` finds all matches, and rank 0 goes through them in the order of the rows.

Identical rows cost nothing, but n near copies make n² / 2 matches.
"""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.results.forecast import OutputSize, forecast
from mapfold.results.pieces import Pieces, rows_per_piece
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks
from mapfold.similarity.copies import Copies
from mapfold.similarity.dedupe.kept import Dropped
from mapfold.similarity.measures import Query
from mapfold.similarity.options import DedupeOptions
from mapfold.similarity.reading.inputs import Input, open_sources
from mapfold.similarity.reading.vectors import surveyed, vectors
from mapfold.similarity.search.pruned import PrunedSearch

_ROW_BYTES = 64


def dropped_by_pairs(inputs: list[Input], kind: str, options: DedupeOptions) -> Dropped:
    """Collective."""
    sources, blocks = open_sources(inputs, kind, options, show_text=False)
    rows = vectors(sources, blocks, query := Query.of(options), tf_idf=kind == "text")
    search, count = PrunedSearch(rows, surveyed(sources, rows), query, None), rows.counts[0]
    require(f"the decisions on {count:,} rows", each=_ROW_BYTES * sum(rows.counts))
    forecast(OutputSize(lambda: (0, count)))
    found = _decided(_by_later_row(search.matches(), count, len(sources) > 1), search.expansion.copies, count)
    found = Entries(found.rows, found.columns - count * (len(sources) - 1), found.stated)
    splits = inputs[0].table.select([0]).dealt()
    firsts = list(accumulate(all_tasks("read", splits, lambda _, own: len(own)), initial=0))
    return Dropped.of(Splits([0], lambda _: found), list(splits.owners), firsts, (sources[0].names, sources[-1].names))


def _by_later_row(found: list[Stored[Entries]], count: int, is_against: bool) -> Pieces:
    """Each match as the row that it may drop and the other, in that order. Collective."""
    total = world().total(sum(part.nbytes for part in found)) // 16
    pieces = Splits.of(range(min(total // rows_per_piece(2), count) + 1)).dealt()

    def cut(part: Stored[Entries]) -> Iterator[tuple[int, Entries]]:
        own = part.get()
        if not is_against:
            own = Entries(np.maximum(own.rows, own.columns), np.minimum(own.rows, own.columns), own.values)
        return own.by_label(own.rows.astype(np.int64) * len(pieces) // max(count, 1))

    arrived = shuffle("collate", Splits.own(found), cut, pieces.owners)
    return Pieces.of(pieces.then(lambda piece: Entries.of_stored(arrived.get(piece, [])).sorted()))


def _decided(matches: Pieces, copies: Copies, count: int) -> Entries:
    """The dropped rows, on rank 0. A copy matches what its first row does or, if that is kept, that row. Collective."""
    size = copies.rows * (world().rank == 0)
    partners, scores = np.full(size, -1, np.int32), np.zeros(size)
    for wave in matches.stream(lambda own: own):
        for own in wave:
            _take_first_kept(own.rows, own.columns, own.values, partners, scores)
    classes = np.concatenate([np.empty(0, np.int32), *world().gather(copies.firsts_of_own())])[:count]
    partners, scores = partners[classes], scores[classes]
    rows = np.flatnonzero((partners >= 0) & (partners != np.arange(len(classes)))).astype(np.int32)
    return Entries(rows, partners[rows], scores[rows])


@lean_kernel
def _take_first_kept(rows: Array, others: Array, values: Array, partners: Array, scores: Array) -> None:
    """A kept row has no partner, or itself."""
    for pair in range(len(rows)):
        row, other = rows[pair], others[pair]
        if partners[row] < 0 and (partners[other] < 0 or partners[other] == other):
            partners[row], scores[row] = other, values[pair]
