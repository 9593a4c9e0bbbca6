"""From matches between classes, in no order, to the pairs of rows in the result's order.

Each match goes to the piece of each of its left rows. Its right rows are listed only as that piece is written, so the
pairs of a large class are never held.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.results.result import PIECE_BYTES, Pieces
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, Classes, run_starts, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.similarity.measures import standing

_PIECE_PAIRS = PIECE_BYTES // 16
_ROUTED_PAIRS = 1 << 19


@dataclass(frozen=True)
class Expansion:
    classes: Classes
    top: int
    once: bool  # whether a match stands for both of its directions, of which each pair takes the rising one

    def count(self, matches: Entries) -> Array:
        """The pairs that each match stands for, before any but the best are dropped."""
        left, right = (self.classes.sizes[ends].astype(float) for ends in (matches.rows, matches.columns))
        return np.where(matches.rows == matches.columns, left * (left - 1) / (2 if self.once else 1), left * right)

    def pieces(self, found: list[Stored[Entries]]) -> Pieces:
        """Collective. It empties `found`."""
        found = self._coalesced(found)
        lengths = self._lengths(found)
        piece_of = np.cumsum(lengths) - lengths
        tops = run_starts(piece_of // _PIECE_PAIRS)
        pieces = Splits.of(range(len(tops) - 1)).dealt()
        piece_of = np.repeat(np.arange(len(pieces), dtype=np.int32), np.diff(tops))

        def cut(part: Stored[Entries]) -> Iterator[tuple[int, Entries]]:
            for half in self._by_left_row(part.get()):
                yield from half.by_label(piece_of[half.rows])

        arrived = shuffle("collate", Splits.own(found), cut, pieces.owners)
        return Pieces.of(pieces.then(lambda piece: self._pairs(Entries.of_stored(arrived.get(piece, [])))))

    def _coalesced(self, found: list[Stored[Entries]]) -> list[Stored[Entries]]:
        """Each part is cut for every piece, so there should be few."""
        store, joined = Store(), []
        while found:
            parts = [found.pop().get()]
            while found and sum(map(len, parts)) < _ROUTED_PAIRS // 4:
                parts.append(found.pop().get())
            joined.append(store.put(whole := Entries.join(parts), whole.nbytes))
        return joined

    def _lengths(self, found: list[Stored[Entries]]) -> Array:
        """About how many pairs each row brings, in a way that does not depend on the ranks."""
        first = self.classes.labels
        by_class = np.zeros(len(first), np.int64)
        for matches in (self._directed(part.get()) for part in found):
            np.add.at(by_class, matches.rows, self.classes.sizes[matches.columns])
        with statistics.phase("collate"):
            lengths = world().allreduce(by_class, np.add)[first]
        return np.minimum(lengths, self.top) if self.top else lengths

    def _directed(self, matches: Entries) -> Entries:
        if not self.once:
            return matches
        both = matches.mirrored()
        return both.take(both.rows < self.classes.members[self.classes.ends[both.columns] - 1])

    def _by_left_row(self, matches: Entries) -> Iterator[Entries]:
        matches = self._directed(matches)
        cuts = run_starts(np.cumsum(self.classes.sizes[matches.rows], dtype=np.int64) // _ROUTED_PAIRS)
        for part in map(matches.take, map(slice, cuts[:-1], cuts[1:])):
            rows, runs = self.classes.of(part.rows)
            yield Entries(rows, part.columns[runs], part.values[runs])

    @cached_property
    def _member_keys(self) -> Array:
        return self.classes.labels[self.classes.members].astype(np.int64) << 31 | self.classes.members

    def _contenders(self, halves: Entries) -> Entries:
        """Drops each match whose row already has `top` better ones, counting every copy in a class."""
        if (self.classes.sizes[halves.columns] == 1).all():
            return halves
        halves = best_of(halves, len(halves))
        before = np.cumsum(sizes := self.classes.sizes[halves.columns], dtype=np.int64) - sizes
        ties, rows = run_starts(halves.rows, standing(halves.values)), run_starts(halves.rows)
        better = np.repeat(before[ties[:-1]], np.diff(ties)) - np.repeat(before[rows[:-1]], np.diff(rows))
        return halves.take(better <= self.top)

    def _pairs(self, halves: Entries) -> Entries:
        if self.once:
            starts = np.searchsorted(self._member_keys, halves.columns.astype(np.int64) << 31 | halves.rows, "right")
            rights, runs = self.classes.runs(starts, self.classes.ends[halves.columns] - starts)
        else:
            halves = self._contenders(halves) if self.top else halves
            rights, runs = self.classes.of(halves.columns, self.top + 1 if self.top else None)
        pairs = Entries(halves.rows[runs], rights, halves.values[runs])
        pairs = pairs.take(np.flatnonzero(pairs.rows != pairs.columns))
        return best_of(pairs, self.top) if self.top else pairs.take(stable_order(_places(pairs)))


def _places(pairs: Entries) -> Array:
    return pairs.rows.astype(np.int64) << 31 | pairs.columns


def best_of(pairs: Entries, top: int) -> Entries:
    """For each left row in turn, its best few, with ties to the earlier right row."""
    bits = (0.0 - standing(pairs.values)).view(np.int64) >> 16  # the standing has no more
    order = stable_order(pairs.columns)
    order = order[stable_order(np.where(bits < 0, -(1 << 47) - bits, bits)[order])]
    order = order[stable_order(pairs.rows[order])]
    starts = run_starts(pairs.rows[order])
    return pairs.take(order[np.arange(len(order)) - np.repeat(starts[:-1], np.diff(starts)) < top])
