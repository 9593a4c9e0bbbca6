"""Counts every shingle, and keeps the texts whose shingles recur enough for a match.

The counters are one table, with a few cells for each shingle, whose partitions are filled one at a time. Shingles that
share a cell add up. So a count may be too high, but it is the same wherever the shingle occurs, and 1 proves it unique.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel, signed
from mapfold.jit.intrinsics import prefetch
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks
from mapfold.similarity.dedupe.lots import Lots
from mapfold.similarity.measures import DICE, Query
from mapfold.similarity.reading.shingles import SHINGLE_BITS
from mapfold.similarity.rows import SparseRows

_CELLS_PER_SHINGLE, _MOST_COUNTED = 4, 2**16 - 1
#: A count as one byte, exact up to 32. Only their order matters.
_COUNTS = np.arange(_MOST_COUNTED + 1)
_GRADES = np.minimum(_COUNTS, 20 * np.log2(np.maximum(_COUNTS, 32) / 32) + 32).astype(np.uint8)
_HALF, _AHEAD, _FEW_SHINGLES = SHINGLE_BITS // 2, 48, 24


class Shingled(NamedTuple):
    offsets: Array
    hashes: Array

    def sizes(self) -> tuple[int, int, int]:
        """Its rows, those that are not empty, and its shingles."""
        return len(self.offsets) - 1, int(np.count_nonzero(np.diff(self.offsets))), len(self.hashes)


class Texts(NamedTuple):
    """Each has its shingles that recur, as their grade and hash in one rising number. So the rarest come first."""

    rows: Array
    sizes: Array  # with the unique ones
    offsets: Array
    shingles: Array

    @staticmethod
    def join(parts: "list[Texts]") -> "Texts":
        rows, sizes, _, shingles = map(np.concatenate, zip(*parts, strict=True))
        return Texts(rows, sizes, np.cumsum(np.concatenate([[0], *(np.diff(own.offsets) for own in parts)])), shingles)

    def take(self, places: Array) -> "Texts":
        own = SparseRows(self.rows, self.offsets, self.shingles, np.empty(0)).take(places)
        return Texts(own.ids, self.sizes[places], own.offsets, own.features)


@dataclass(frozen=True)
class Suspects:
    """They are numbered in the order of their rows."""

    texts: dict[int, Stored[Texts]]  # of this rank's lots
    firsts: Array  # each split's first number, and then their count
    lots: Lots
    shingles: int

    @property
    def count(self) -> int:
        return int(self.firsts[-1])

    def numbers(self, lot: int) -> Array:
        return np.concatenate(
            [np.arange(*self.firsts[own : own + 2], dtype=np.int32) for own in self.lots.members[lot]]
        )

    def homes(self, numbers: Array) -> Array:
        return self.lots.of_split[np.searchsorted(self.firsts, numbers, "right") - 1]


def least_jaccard(query: Query) -> float:
    """For bounds."""
    return (query.least / (2 - query.least) if query.measure == DICE else query.least) * (1 - 1e-9)


def find_suspects(splits: Splits[Stored[Shingled]], lots: Lots, firsts: list[int], query: Query) -> Suspects:
    """`firsts` has each split's first row. Collective."""
    partitions, store = lots.partitions(2 * _CELLS_PER_SHINGLE * lots.shingles, 1), Store()
    cells = min(_CELLS_PER_SHINGLE * lots.shingles // len(partitions) + 1, 1 << _HALF)
    questions, answers = Shuffle[tuple[int, Array]](partitions.owners), Shuffle[Array](lots.owners)

    def ask(lot: int, _: int) -> Array:
        """Returns where each partition's answers will start."""
        own, bounds = (
            [splits.load(index).get().hashes for index in lots.members[lot]],
            np.zeros(len(partitions) + 1, int),
        )
        for hashes in own:
            _count_partitions(hashes, bounds[1:])
        bounds = np.cumsum(bounds)
        places, ends = np.empty(bounds[-1], np.uint32), bounds[:-1].copy()
        for hashes in own:
            _scatter_cells(hashes, cells, ends, places)
        for partition in np.flatnonzero(np.diff(bounds)).tolist():
            questions.add(partition, lot, (lot, places[bounds[partition] : bounds[partition + 1]].copy()))
        return bounds[:-1].astype(np.uint32)

    def answer(partition: int, _: int) -> None:
        parts, counters = asked.pop(partition, []), np.zeros(cells, np.uint16)
        for part in parts:
            _count_cells(part.get()[1], counters)
        for lot, places in map(Stored.get, parts):
            _grade_cells(places, counters, _GRADES, grades := np.empty(len(places), np.uint8))
            answers.add(lot, partition, grades)

    def sift(lot: int, _: int) -> tuple[Stored[Texts], dict[int, int], int]:
        grades = np.concatenate([np.empty(0, np.uint8), *map(Stored.get, answered.pop(lot, []))])
        cursors, members = starts.pop(lot), lots.members[lot]
        parts = [
            _sifted(splits.load(index).get(), firsts[index], grades, cursors, least_jaccard(query)) for index in members
        ]
        counts = {index: len(part.rows) for index, part in zip(members, parts, strict=True)}
        return store.put(whole := Texts.join(parts)), counts, len(whole.shingles)

    starts = tasks("count", lots.numbers(), ask)
    asked = questions.finish()
    tasks("count", partitions, answer)
    answered = answers.finish()
    sifted = tasks("count", lots.numbers(), sift)
    counts = world().merge({index: count for _, own, _ in sifted.values() for index, count in own.items()})
    numbers = np.cumsum([0, *(counts[index] for index in range(len(splits)))])
    shingles = world().total(sum(count for _, _, count in sifted.values()))
    return Suspects({lot: texts for lot, (texts, _, _) in sifted.items()}, numbers, lots, shingles)


def _sifted(texts: Shingled, first: int, grades: Array, cursors: Array, least: float) -> Texts:
    offsets, shingles = np.zeros(len(texts.offsets), np.int64), np.empty(len(texts.hashes) + 1, np.uint64)
    _keep_recurring(texts, grades, cursors, least, offsets, shingles)
    rows = np.flatnonzero(np.diff(offsets))
    found = Texts(
        (rows + first).astype(np.int32),
        np.diff(texts.offsets)[rows].astype(np.int32),
        np.append(offsets[rows], offsets[-1]),
        shingles,
    )
    longest = int(np.diff(offsets).max(initial=0))
    _sort_each(found, np.empty(longest, np.uint64), np.empty(max(longest, 256) + 1, np.uint32))
    _drop_repeats(found)
    return found._replace(shingles=shingles[: found.offsets[-1]].copy())


@helper
def _partition(shingle: np.uint64, count: int) -> np.uint64:
    return (shingle >> np.uint64(_HALF)) * np.uint64(count) >> np.uint64(_HALF)


@lean_kernel
def _count_partitions(hashes: Array, counts: Array) -> None:
    for shingle in hashes:
        counts[_partition(shingle, len(counts))] += 1


@lean_kernel
def _scatter_cells(hashes: Array, cells: int, ends: Array, places: Array) -> None:
    for shingle in hashes:
        partition = _partition(shingle, len(ends))
        place = np.uint64(ends[partition])
        ends[partition] = place + np.uint64(1)
        places[place] = (shingle & np.uint64((1 << _HALF) - 1)) * np.uint64(cells) >> np.uint64(_HALF)


@lean_kernel
def _count_cells(places: Array, counters: Array) -> None:
    for number, place in enumerate(places):
        prefetch(counters, places[np.uint64(min(number + _AHEAD, len(places) - 1))])
        counters[place] += counters[place] < _MOST_COUNTED


@lean_kernel
def _grade_cells(places: Array, counters: Array, scale: Array, grades: Array) -> None:
    for number in range(len(places)):
        prefetch(counters, places[np.uint64(min(number + _AHEAD, len(places) - 1))])
        grades[number] = scale[counters[places[number]]]


@lean_kernel
def _keep_recurring(
    texts: Shingled, grades: Array, cursors: Array, least: float, offsets: Array, shingles: Array
) -> None:
    """Of the texts in which they are the share `least` or more. Repeats within a text can only make it seem so."""
    for row in range(len(offsets) - 1):
        hashes, end = texts.hashes[texts.offsets[row] : texts.offsets[row + 1]], np.uint64(offsets[row])
        for shingle in hashes:
            partition = _partition(shingle, len(cursors))
            grade = grades[cursors[partition]]
            cursors[partition] += 1
            shingles[end] = np.uint64(grade) << np.uint64(SHINGLE_BITS) | shingle
            end += np.uint64(grade > 1)
        offsets[row + 1] = np.int64(end) if np.int64(end) - offsets[row] >= least * len(hashes) else offsets[row]


@lean_kernel
def _sort_each(texts: Texts, spare: Array, counts: Array) -> None:
    """Hashes are spread evenly, so sorting by their first bits and then by grade leaves little to do by insertion."""
    for row in range(len(texts.rows)):
        own = texts.shingles[texts.offsets[row] : texts.offsets[row + 1]]
        if len(own) > _FEW_SHINGLES:
            _sort_by_bits(own, spare[: len(own)], signed(8), counts[: len(own) + 1])
            _sort_by_bits(spare[: len(own)], own, signed(0), counts[:257])
        for start in range(1, len(own)):
            shingle, place = own[start], start
            while place and own[np.uint64(place - 1)] > shingle:
                own[np.uint64(place)], place = own[np.uint64(place - 1)], place - 1
            own[np.uint64(place)] = shingle


@helper
def _bucket(shingle: np.uint64, skipped: int, buckets: int) -> np.uint64:
    return (shingle << np.uint64(skipped) >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)


@inlined_kernel
def _sort_by_bits(source: Array, target: Array, skipped: int, starts: Array) -> None:
    """A stable counting sort, by the first bits after so many."""
    for bucket in range(len(starts)):
        starts[bucket] = 0
    for shingle in source:
        starts[_bucket(shingle, skipped, len(starts) - 1) + np.uint64(1)] += 1
    total = 0
    for bucket in range(len(starts)):
        starts[bucket] = total = total + starts[bucket]
    for shingle in source:
        place = _bucket(shingle, skipped, len(starts) - 1)
        target[starts[place]] = shingle
        starts[place] += 1


@lean_kernel
def _drop_repeats(texts: Texts) -> None:
    start = 0
    for row in range(len(texts.rows)):
        own, end, last = texts.shingles[start : texts.offsets[row + 1]], np.uint64(texts.offsets[row]), np.uint64(0)
        for shingle in own:
            texts.shingles[end] = shingle
            end, last = end + np.uint64(shingle != last), shingle
        start, texts.offsets[row + 1] = texts.offsets[row + 1], end
        texts.sizes[row] -= len(own) - (texts.offsets[row + 1] - texts.offsets[row])
