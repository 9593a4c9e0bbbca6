"""Each dense row's best K among the others, from half of the products: a pair's bound serves both of its rows.

Bands of rows meet as in a round-robin tournament, so no two tasks of a round share a row. Every rank holds all rows,
and shortlists of its own for them. It sends its matches only at the end, and the best of all ranks' are the best.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.algebra.integer_product import in_tiles
from mapfold.data.matrix import Entries
from mapfold.jit.dot_tile import LIFT
from mapfold.runtime import statistics
from mapfold.runtime.checkpoint.journal import Records
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import fits
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import LoopState, rounds, tasks
from mapfold.runtime.threads import parallel, thread_count
from mapfold.similarity.search.dense_index import DenseIndex, DenseSearch, IntegerSweep
from mapfold.similarity.search.shortlists import Shortlists, row_bytes, score_shortlists

_LEAST_BAND, _MOST_BANDS = 512, 512
#: Each rank scores every row's shortlist, which takes as long as multiplying the row with about so many.
_SCORING_ROWS, _TASKS_PER_THREAD = 10_000, 3


def is_worthwhile(search: DenseSearch, rows: int, size: int) -> bool:
    """For so many rows of so many bytes in all. Collective."""
    threads = world().total(thread_count())
    has_work = len(_bands(rows)) >= 2 * _TASKS_PER_THREAD * threads and rows >= _SCORING_ROWS * (world().size - 1)
    has_room = fits(each=2 * (search.held_bytes(size) + rows * row_bytes(search.query)))
    return not world().any(not (has_work and has_room))


def mutual_matches(index: DenseIndex) -> list[Stored[Entries]]:
    """This rank's share. The index has all rows, as integers. Collective."""
    query, other, store, restored = index.search.query, index.side, Store(), list[Stored[Entries]]()
    bands, unit = _bands(count := len(other.ids)), index.frame.unit
    assert unit is not None
    left, terms = index.frame.packed_rows(other.cells, other.masses)
    index = replace(index, tests=index.tests.copy())
    index.tests[:, LIFT] = in_tiles(np.full(count, np.inf), unit.columns)
    lists = Shortlists.of(query, index.frame, terms, np.zeros(count, np.int64), np.arange(count), index.tests)
    sweep = IntegerSweep(index, unit, left, own := other._replace(terms=terms), lists)

    def meet(_: int, pair: tuple[int, int]) -> None:
        rows, columns = bands[pair[0]], bands[pair[1]]
        for _paused in sweep.runs(rows, columns):
            pass
        statistics.count("steps", (rows.stop - rows.start) * (columns.stop - columns.start))

    def scored(band: slice) -> Stored[Entries]:
        score_shortlists(query, lists, own, other, band.start, band.stop)
        return store.put(lists.matches(own.ids, band))

    def save() -> Records:
        for number, part in enumerate(map(Stored.get, [*restored, *parallel(scored, bands)])):
            yield f"matches {world().rank} {number}", (part.rows, part.columns, part.values)

    def load(saved: Mapping[str, Any]) -> None:
        names = sorted(name for name in saved if name.startswith("matches "))
        restored.extend(store.put(Entries(*saved[name])) for name in names[world().rank :: world().size])

    for number in rounds("search", len(bands), LoopState("tournament", save, load)):
        pairs = [(band, partner) for band in range(len(bands)) if (partner := (number - band) % len(bands)) <= band]
        tasks("search", Splits.of(pairs).dealt(), meet)
    with statistics.phase("search"):
        return [*restored, *parallel(scored, bands)]


def _bands(rows: int) -> list[slice]:
    return spans(rows, _LEAST_BAND * -(-max(rows, 1) // (_LEAST_BAND * _MOST_BANDS)))
