"""Where rows meet. The ranks form a grid: each of its columns indexes a share of the rows, and each of its rows
searches with a share of them. So two rows meet whole, on one rank, and no partial score is ever sent.

Both shares are dealt by estimated work, from partitions that are random samples, so a popular feature spreads evenly.
On an R x C grid a rank holds 1 / C of the index, and the collection is sent R + C times. The grid is as square as the
number of ranks allows, or wider if the index would not fit.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mapfold.formats.matrix import Entries
from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.budget import budget
from mapfold.runtime.memory import require
from mapfold.runtime.processor import one_library_thread
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import journal
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.store import Store, Stored, deliver
from mapfold.runtime.tasks import all_tasks, rounds, tasks
from mapfold.runtime.threads import thread_count
from mapfold.similarity.dense_index import DenseSearch
from mapfold.similarity.rows import Rows
from mapfold.similarity.sparse_index import SparseSearch

Search = SparseSearch | DenseSearch

#: A band holds about this share of the work, within these bounds on its steps. It has some rows for each tile.
_BAND_SHARE, _LEAST_BAND_WORK, _MOST_BAND_WORK, _LEAST_DENSE_ROWS = 1 / 128, 1 << 21, 1 << 25, 256
#: The sample is this share of the rows, within these bounds.
_SAMPLE_SHARE, _LEAST_SAMPLE, _MOST_SAMPLE = 1 / 64, 500, 4000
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
    partitions: Splits[tuple[Rows, Array]]  # with their turns
    sizes: list[int]
    bytes: list[int]
    work: list[int]
    row_work: Splits[Array]


class Meeting:
    """Every method is collective. `reduce` may shrink the matches that one band has found so far."""

    def __init__(self, search: Search, sides: Sequence[Splits[Rows]], reduce: Callable[[Entries], Entries] | None):
        surveyed = [_survey(search, side) for side in sides]
        self._search, self._left, self._right, self._reduce = search, surveyed[0], surveyed[-1], reduce
        self._columns = self._grid_columns()
        self._store, self._journal = Store(), journal("matches")
        self._index = self._build_index()
        self.sample, self.rest = self._bands()
        self.searching = sum(self._left.sizes)

    def matches(self, bands: list[Band]) -> list[Stored[Entries]]:
        """This rank's share of the matches of these bands, as classes."""
        ranks, saved = world(), self._journal.saved
        restored = [band for band in bands if band.name in saved][ranks.rank :: ranks.size]
        found = [self._stored(Entries(*part)) for band in restored for part in saved[band.name]]
        ledger.count("tasks_restored", len(restored))
        wanted = [band for band in bands if band.name not in saved]
        # On a wider grid, a band can be saved only once its ranks have met.
        in_waves = self._journal.is_kept and self._columns > 1
        waves = spans(len(wanted), ranks.allreduce(_SAVED_WAVE * thread_count(), int.__add__) if in_waves else 1 << 62)
        with one_library_thread() if isinstance(self._search, DenseSearch) else nullcontext():
            for wave in rounds("search", len(waves)):
                found += self._wave(wanted[waves[wave]], in_waves)
        self._journal.close()
        return found

    def _wave(self, bands: list[Band], in_waves: bool) -> list[Stored[Entries]]:
        ranks, columns = world(), self._columns
        grid_rows = _balanced([band.work for band in bands], ranks.size // columns)

        def search(_: int, parcel: tuple[int, Stored[tuple[Rows, Array]]]) -> tuple[int, list[Stored[Entries]]]:
            parts = [self._stored(part) for part in self._reduced(self._index.matches(*parcel[1].get())) if len(part)]
            if not in_waves:
                self._save(bands[parcel[0]], parts)
            return parcel[0], parts

        with ledger.phase("collate"):
            arrived = deliver(self._parcels(bands, [range(row * columns, (row + 1) * columns) for row in grid_rows]))
        arrived.sort(key=lambda parcel: -bands[parcel[0]].work)
        searched = tasks("search", Splits.own(arrived), search).values()
        if not in_waves:
            return [part for _, parts in searched for part in parts]
        keepers = [row * columns + number % columns for number, row in enumerate(grid_rows)]
        kept: dict[int, list[Stored[Entries]]] = {n: [] for n, keeper in enumerate(keepers) if keeper == ranks.rank}
        with ledger.phase("collate"):
            for number, part in deliver((keepers[n], n, part) for n, parts in searched for part in parts):
                kept[number].append(part)
        for number, parts in kept.items():
            self._save(bands[number], parts)
        return [part for parts in kept.values() for part in parts]

    def _parcels(self, bands: list[Band], ranks: list[range]) -> Iterator[tuple[int, int, Stored[tuple[Rows, Array]]]]:
        partitions, by_partition = self._left.partitions, dict[int, list[int]]()
        for number, band in enumerate(bands):
            by_partition.setdefault(band.partition, []).append(number)
        for partition, numbers in by_partition.items():
            if partitions.owners[partition] == world().rank:
                rows, turns = partitions.load(partition)
                for number in numbers:
                    span = slice(bands[number].start, bands[number].stop)
                    parcel = self._store.put((part := rows.part(span), turns[span]), part.nbytes)
                    yield from ((rank, number, parcel) for rank in ranks[number])

    def _reduced(self, parts: Iterator[Entries]) -> Iterator[Entries]:
        pending: list[Entries] = []
        for part in parts:
            pending.append(part)
            if sum(map(len, pending[bool(self._reduce) :])) > max(1 << 16, len(pending[0]) * bool(self._reduce)):
                if not self._reduce:
                    yield Entries.join(pending)
                pending = [self._reduce(Entries.join(pending))] if self._reduce else []
        yield self._reduce(Entries.join(pending)) if self._reduce else Entries.join(pending)

    def _stored(self, part: Entries) -> Stored[Entries]:
        return self._store.put(part, part.nbytes)

    def _save(self, band: Band, parts: list[Stored[Entries]]) -> None:
        self._journal.add(band.name, lambda: [(p.rows, p.columns, p.stated) for p in map(Stored.get, parts)])

    def _grid_columns(self) -> int:
        size, rows = world().size, sum(self._right.sizes)
        held, each = self._search.held_bytes(sum(self._right.bytes)), thread_count() * self._search.thread_bytes(0)
        held += thread_count() * self._search.thread_bytes(rows) - each
        require(f"the index of {rows:,} distinct rows", divided=held, each=each)
        divisors = [columns for columns in range(1, size + 1) if size % columns == 0]
        squarest = max(columns for columns in divisors if columns * columns <= size)
        fitting = min((columns for columns in divisors if held / columns + each <= budget() / 2), default=size)
        return world().allreduce(max(squarest, fitting), max)

    def _build_index(self) -> Any:
        ranks, partitions = world(), self._right.partitions
        shares = _balanced(self._right.work, self._columns)

        def parcels() -> Iterator[tuple[int, int, Stored[tuple[Rows, Array]]]]:
            for partition, owner in enumerate(partitions.owners):
                if owner == ranks.rank:
                    parcel = self._store.put(partitions.load(partition), self._right.bytes[partition])
                    yield from (
                        (rank, partition, parcel) for rank in range(shares[partition], ranks.size, self._columns)
                    )

        with ledger.phase("collate"):
            parts = [parcel.get() for _, parcel in sorted(deliver(parcels()), key=lambda parcel: parcel[0])]
        with ledger.phase("index"):
            rows = Rows.join([rows for rows, _ in parts if rows.size])
            turns = np.concatenate([np.empty(0, np.int64), *(turns for _, turns in parts)])
            parts.clear()
            return self._search.index(rows, turns)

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


def _survey(search: Search, partitions: Splits[Rows]) -> _Side:
    sizes = all_tasks("index", partitions, lambda _, rows: (rows.size, rows.nbytes))
    before = [0, *accumulate(size for size, _ in sizes)]
    own = tasks("index", partitions, lambda partition, rows: search.turns_and_work(rows, before[partition]))
    with_turns = Splits(partitions.owners, lambda partition: (partitions.load(partition), own[partition][0]))
    row_work = Splits(partitions.owners, lambda partition: own[partition][1])
    work = all_tasks("index", row_work, lambda _, each: int(each.sum()))
    return _Side(with_turns, [size for size, _ in sizes], [nbytes for _, nbytes in sizes], work, row_work)


def _balanced(work: list[int], count: int) -> list[int]:
    """One of `count` places for each piece of work: the largest first, to the place with the least."""
    loads, places = [(0, place) for place in range(count)], [0] * len(work)
    for piece in sorted(range(len(work)), key=lambda piece: -work[piece]):
        load, places[piece] = loads[0]
        heapq.heapreplace(loads, (load + work[piece], places[piece]))
    return places
