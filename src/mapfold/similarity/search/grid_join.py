"""Joins rows on a grid of ranks: each of its columns indexes a share of the rows, and each of its rows searches with a
share of them. So two rows meet whole, on one rank, and no partial score is ever sent.

Both shares are dealt by estimated work, from partitions that are random samples, so a popular feature spreads evenly.
On an R x C grid a rank holds 1 / C of the index, and the collection is sent R + C times. The grid is as square as the
number of ranks allows, or wider if the index would not fit. On many ranks, a large index gets the longer side.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, positions_by_label, run_starts
from mapfold.runtime.checkpoint.resume import journal
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.processor import one_library_thread
from mapfold.runtime.splits import Splits, balanced, spans
from mapfold.runtime.tasks import all_tasks, rounds, tasks
from mapfold.runtime.threads import thread_count
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.search.dense_index import DenseSearch
from mapfold.similarity.search.sparse_index import SparseSearch

Search = SparseSearch | DenseSearch
#: Rows, with the turn of each in the order of the search.
_Turned = tuple[SparseRows, Array]

#: A band holds about this share of the work, within these bounds on its steps. It has some rows for each tile.
_BAND_SHARE, _LEAST_BAND_WORK, _MOST_BAND_WORK, _LEAST_DENSE_ROWS = 1 / 128, 1 << 21, 1 << 25, 256
#: The sample is this share of the rows, within these bounds.
_SAMPLE_SHARE, _LEAST_SAMPLE, _MOST_SAMPLE = 1 / 64, 500, 4000
_LEAST_PART = 1 << 16
_MANY_RANKS, _SMALL_INDEX_BYTES = 8, 1 << 25
_SAVED_WAVE = 8  # bands for each thread


@dataclass(frozen=True)
class Band:
    """Rows of one partition. Bands depend on the input alone, so a checkpoint names them."""

    partition: int
    start: int
    stop: int
    work: int

    @property
    def name(self) -> str:
        return f"{self.partition}:{self.start}"


@dataclass(frozen=True)
class _Side:
    partitions: Splits[_Turned]
    sizes: list[int]
    bytes: list[int]
    work: list[int]
    row_work: Splits[Array]


class GridJoin:
    """Every method is collective. `reduce` may shrink the matches that one band has found so far.

    With `is_whole`, every rank indexes all rows.
    """

    def __init__(
        self,
        search: Search,
        sides: Sequence[Splits[SparseRows]],
        reduce: Callable[[Entries], Entries] | None,
        *,
        is_whole: bool,
    ):
        surveyed = [_survey(search, side) for side in sides]
        self._search, self._left, self._right, self._reduce = search, surveyed[0], surveyed[-1], reduce
        self._columns = self._grid_columns(is_whole)
        self._store, self._results = Store(), SavedResults(journal("matches"), Entries)
        self.index = self._build_index()
        self.sample, self.rest = self._bands()
        self.searching = sum(self._left.sizes)

    def matches(self, bands: list[Band]) -> list[Stored[Entries]]:
        """This rank's share of the matches of these bands, as classes."""
        ranks = world()
        restored = self._results.restored([band.name for band in bands if band.name in self._results])
        found = [part for parts in restored.values() for part in parts]
        wanted = [band for band in bands if band.name not in self._results]
        # On a wider grid, a band can be saved only once its ranks have met.
        in_waves = self._results.journal.is_kept and self._columns > 1
        waves = spans(len(wanted), ranks.allreduce(_SAVED_WAVE * thread_count(), int.__add__) if in_waves else 1 << 62)
        with one_library_thread() if isinstance(self._search, DenseSearch) else nullcontext():
            for wave in rounds("search", len(waves)):
                found += self._wave(wanted[waves[wave]], in_waves)
        self._results.journal.close()
        return found

    def _wave(self, bands: list[Band], in_waves: bool) -> list[Stored[Entries]]:
        ranks, columns = world(), self._columns
        grid_rows = balanced([band.work for band in bands], ranks.size // columns)

        def search(_: int, number: int) -> tuple[int, list[Stored[Entries]]]:
            matches = self._reduced(self.index.matches(*arrived[number * columns + ranks.rank % columns][0].get()))
            parts = [self._store.put(part) for part in matches if len(part)]
            if not in_waves:
                self._results.add(bands[number].name, parts)
            return number, parts

        # A band goes to each rank in its row of the grid.
        sent = Shuffle[_Turned]([row * columns + column for row in grid_rows for column in range(columns)])
        for number, rows in self._own_rows(bands):
            for column in range(columns):
                sent.add(number * columns + column, 0, rows)
        arrived = sent.finish()
        numbers = sorted((copy // columns for copy in arrived), key=lambda number: -bands[number].work)
        searched = tasks("search", Splits.own(numbers), search).values()
        if not in_waves:
            return [part for _, parts in searched for part in parts]
        united = Shuffle[Entries]([row * columns + number % columns for number, row in enumerate(grid_rows)])
        for number, parts in searched:
            for part in parts:
                united.add(number, ranks.rank, part)
        mine = united.finish()
        for number in (number for number, owner in enumerate(united.owners) if owner == ranks.rank):
            self._results.add(bands[number].name, mine[number])
        return [part for parts in mine.values() for part in parts]

    def _own_rows(self, bands: list[Band]) -> Iterator[tuple[int, Stored[_Turned]]]:
        """The number and the rows of each band whose partition is on this rank."""
        partitions = self._left.partitions
        for partition, numbers in positions_by_label(np.array([band.partition for band in bands])):
            if partitions.owners[partition] == world().rank:
                rows, turns = partitions.load(partition)
                for number in numbers.tolist():
                    span = slice(bands[number].start, bands[number].stop)
                    yield number, self._store.put((rows.part(span), turns[span]))

    def _reduced(self, parts: Iterator[Entries]) -> Iterator[Entries]:
        """Small parts are joined. With `reduce` there is one, which is shrunk again whenever it has doubled."""
        kept, pending = Entries.join([]), list[Entries]()
        for part in parts:
            pending.append(part)
            if sum(map(len, pending)) > max(_LEAST_PART, len(kept)):
                if self._reduce:
                    kept = self._reduce(Entries.join([kept, *pending]))
                else:
                    yield Entries.join(pending)
                pending = []
        yield self._reduce(Entries.join([kept, *pending])) if self._reduce else Entries.join(pending)

    def _grid_columns(self, is_whole: bool) -> int:
        size, rows = world().size, sum(self._right.sizes)
        held, each = self._search.held_bytes(sum(self._right.bytes)), thread_count() * self._search.thread_bytes(0)
        held += thread_count() * self._search.thread_bytes(rows) - each
        require(f"the index of {rows:,} distinct rows", divided=held, each=each)
        if is_whole:
            return 1
        divisors = [columns for columns in range(1, size + 1) if size % columns == 0]
        squarest = max(columns for columns in divisors if columns * columns <= size)
        fitting = min((columns for columns in divisors if held / columns + each <= budget() / 2), default=size)
        is_large = size >= _MANY_RANKS and held / squarest > _SMALL_INDEX_BYTES
        wanted = min(columns for columns in divisors if columns * columns >= size) if is_large else squarest
        return world().allreduce(max(wanted, fitting), max)

    def _build_index(self) -> Any:
        ranks, partitions = world(), self._right.partitions
        shares = balanced(self._right.work, self._columns)

        sent = Shuffle[_Turned]()
        for partition in (partition for partition, owner in enumerate(partitions.owners) if owner == ranks.rank):
            stored = self._store.put(partitions.load(partition))
            for rank in range(shares[partition], ranks.size, self._columns):
                sent.add(rank, partition, stored)
        parts = [stored.get() for stored in sent.finish()[ranks.rank]]
        with statistics.phase("index"):
            rows = SparseRows.join([rows for rows, _ in parts if rows.size])
            turns = np.concatenate([np.empty(0, np.int64), *(turns for _, turns in parts)])
            parts.clear()
            if isinstance(self._search, DenseSearch):
                return self._search.index(rows, turns)
            return self._search.index(rows, turns, is_whole=self._columns == 1)

    def _bands(self) -> tuple[list[Band], list[Band]]:
        """Those of the sample, from the middle of each partition, and the others."""
        side, total = self._left, max(sum(self._left.sizes), 1)
        share = min(max(_SAMPLE_SHARE * total, _LEAST_SAMPLE), _MOST_SAMPLE, total) / total
        step = int(min(max(sum(side.work) * _BAND_SHARE, _LEAST_BAND_WORK), _MOST_BAND_WORK))
        least_rows = _LEAST_DENSE_ROWS if isinstance(self._search, DenseSearch) else 1

        def cut(partition: int, work: Array) -> list[tuple[bool, Band]]:
            before = np.concatenate([[0], np.cumsum(work)])
            count = len(work)
            first = int(count * (1 - share) / 2)
            last = min(first + max(round(count * share), 1), count)
            cuts = run_starts(before[:-1] // step) // least_rows * least_rows
            edges = sorted({0, first, last, count, *cuts.tolist()})
            return [(first <= a < last, Band(partition, a, b, int(before[b] - before[a]))) for a, b in pairwise(edges)]

        bands = [entry for entries in all_tasks("index", side.row_work, cut) for entry in entries]
        return [band for sampled, band in bands if sampled], [band for sampled, band in bands if not sampled]


def _survey(search: Search, partitions: Splits[SparseRows]) -> _Side:
    sizes = all_tasks("index", partitions, lambda _, rows: (rows.size, rows.nbytes))
    before = [0, *accumulate(size for size, _ in sizes)]
    own = tasks("index", partitions, lambda partition, rows: search.turns_and_work(rows, before[partition]))
    with_turns = Splits(partitions.owners, lambda partition: (partitions.load(partition), own[partition][0]))
    row_work = Splits(partitions.owners, lambda partition: own[partition][1])
    work = all_tasks("index", row_work, lambda _, each: int(each.sum()))
    return _Side(with_turns, [size for size, _ in sizes], [nbytes for _, nbytes in sizes], work, row_work)
