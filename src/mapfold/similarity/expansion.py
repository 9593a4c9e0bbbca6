"""From matches between classes, in no order, to the pairs of rows in the result's order.

Each match goes to the piece of each of its left rows. Its right rows are listed only as that piece is written, so the
pairs of a large class are never held.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.data.nodes.routing import Routed, homes_by_range
from mapfold.results.pieces import PIECE_BYTES, Pieces
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, Classes, run_starts
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.similarity.best import best_of
from mapfold.similarity.copies import Copies, Known

_PIECE_PAIRS = PIECE_BYTES // 16
_ROUTED_PAIRS = 1 << 19


@dataclass(frozen=True)
class Expansion:
    copies: Copies
    top: int
    once: bool  # whether a match stands for both of its directions, of which each pair takes the rising one

    def among(self, found: Sequence[Stored[Entries]]) -> "LocalExpansion":
        """For these matches. Collective."""
        ends = (own for part in map(Stored.get, found) for own in (part.rows, part.columns))
        return LocalExpansion(self.copies.known(ends), self.top, self.once)

    def pieces(self, found: list[Stored[Entries]]) -> Pieces:
        """Collective. It empties `found`."""
        found = _coalesced(found)
        local = self.among(found)
        tops = self._tops(*local.lengths(found))
        pieces = Splits.of(tops).dealt()
        piece_of = np.searchsorted(tops, local.known.numbers(np.arange(len(local.classes.labels))), "right") - 1

        def cut(part: Stored[Entries]) -> Iterator[tuple[int, Entries]]:
            for half in local.by_left_row(part.get()):
                yield from local.known.original(half).by_label(piece_of[half.rows])

        arrived = shuffle("collate", Splits.own(found), cut, pieces.owners)
        del found
        halves = [part for parts in arrived.values() for part in parts]
        known = self.copies.known((part.get().columns for part in halves), (part.get().rows for part in halves))
        last = LocalExpansion(known, self.top, self.once)
        return Pieces.of(Splits(pieces.owners, lambda piece: last.pairs(Entries.of_stored(arrived.get(piece, [])))))

    def _tops(self, rows: Array, lengths: Array) -> list[int]:
        """The first row of each piece, from some of the pairs that these rows bring. Collective."""
        ranks, bounds = world(), self.copies.bounds
        with statistics.phase("collate"):
            rows, lengths = Routed(homes_by_range(rows, bounds), rows, lengths).arrived
            own = np.zeros(bounds[ranks.rank + 1] - bounds[ranks.rank], np.int64)
            np.add.at(own, rows - bounds[ranks.rank], lengths)
            own = np.minimum(own, self.top) if self.top else own
            earlier = ranks.total_before(int(own.sum()))
            labels = (earlier + np.cumsum(own) - own) // _PIECE_PAIRS
            starts = run_starts(labels)[:-1]
            runs = np.concatenate(ranks.allgather(np.array([labels[starts], starts + bounds[ranks.rank]])), axis=1)
        return list(runs[1][run_starts(runs[0])[:-1]].tolist())


def _coalesced(found: list[Stored[Entries]]) -> list[Stored[Entries]]:
    """Each part is cut for every piece, so there should be few."""
    store, joined = Store(), []
    while found:
        parts = [found.pop().get()]
        while found and sum(map(len, parts)) < _ROUTED_PAIRS // 4:
            parts.append(found.pop().get())
        joined.append(store.put(whole := Entries.join(parts), whole.nbytes))
    return joined


@dataclass(frozen=True)
class LocalExpansion:
    """What one rank can do with the classes that it knows. Nothing here is collective."""

    known: Known
    top: int
    once: bool

    @property
    def classes(self) -> Classes:
        return self.known.classes

    def count(self, matches: Entries) -> Array:
        """The pairs that each match stands for, before any but the best are dropped."""
        matches = self.known.local(matches)
        left, right = (self.classes.sizes[ends].astype(float) for ends in (matches.rows, matches.columns))
        return np.where(matches.rows == matches.columns, left * (left - 1) / (2 if self.once else 1), left * right)

    def lengths(self, found: list[Stored[Entries]]) -> tuple[Array, Array]:
        """The rows that these matches give pairs to, and about how many."""
        by_class = np.zeros(len(self.classes.labels), np.int64)
        for matches in (self._directed(part.get()) for part in found):
            np.add.at(by_class, matches.rows, self.classes.sizes[matches.columns].astype(np.int64))
        rows = np.flatnonzero(lengths := by_class[self.classes.labels])
        return self.known.numbers(rows), lengths[rows]

    def _directed(self, matches: Entries) -> Entries:
        matches = self.known.local(matches)
        if not self.once:
            return matches
        both = matches.mirrored()
        return both.take(both.rows < self.classes.members[self.classes.ends[both.columns] - 1])

    def by_left_row(self, matches: Entries) -> Iterator[Entries]:
        """Halves of pairs, each a row and a class, under their local numbers."""
        matches = self._directed(matches)
        cuts = run_starts(np.cumsum(self.classes.sizes[matches.rows], dtype=np.int64) // _ROUTED_PAIRS)
        for part in map(matches.take, map(slice, cuts[:-1], cuts[1:])):
            rows, runs = self.classes.of(part.rows)
            yield Entries(rows, part.columns.take(runs), part.values.take(runs))

    @cached_property
    def _member_keys(self) -> Array:
        return self.classes.labels[self.classes.members].astype(np.int64) << 31 | self.classes.members

    def pairs(self, halves: Entries) -> Entries:
        halves = self.known.local(halves)
        if self.top:
            return self.known.original(best_of(halves, self.top, self.classes))
        if self.once:
            starts = np.searchsorted(self._member_keys, halves.columns.astype(np.int64) << 31 | halves.rows, "right")
            rights, runs = self.classes.runs(starts, self.classes.ends[halves.columns] - starts)
        else:
            rights, runs = self.classes.of(halves.columns)
        pairs = Entries(halves.rows[runs], rights, halves.values[runs])
        return self.known.original(pairs.take(pairs.rows != pairs.columns).sorted())
