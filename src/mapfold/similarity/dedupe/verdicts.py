"""Decides which suspects are kept, in rounds.

In a round, each group proposes a suspect's earliest candidates that are not dropped, and these are sent to it and
compared. Rank 0 then goes through the suspects in order. One that matches a kept one is dropped. One that has met all
its candidates, and matches only dropped ones, is kept. One without a match asks for four times as many in the next
round. One whose match is undecided waits, since that is usually kept. It asks for more only now and then, which is
enough to settle a chain of any length in a logarithmic number of rounds.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, positions_by_label, run_starts, stable_order
from mapfold.runtime.checkpoint.journal import Records
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle, shuffle
from mapfold.runtime.errors import JobError
from mapfold.runtime.memory.reservations import keep, require
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import LoopState, rounds, tasks
from mapfold.similarity.dedupe.candidates import (
    DROPPED,
    HORIZON,
    KEPT,
    UNMATCHED,
    WAITING,
    distinct,
    grouped,
    proposals,
)
from mapfold.similarity.dedupe.suspects import Suspects, Texts, least_jaccard
from mapfold.similarity.measures import Query, bar_below, needed_dot, score

#: The horizon of a suspect that has met all its candidates.
_ALL = HORIZON - 1
_MOST_LEVEL, _WAKING_ROUNDS = 31, 3
#: By then every suspect has asked for all its candidates.
_MOST_ROUNDS = _WAKING_ROUNDS * (_MOST_LEVEL + 1)
_STATE_COPIES = 3


class _Known(NamedTuple):
    """Of a lot's suspects."""

    horizons: Array  # each has met the candidates before this one
    pairs: Array  # the matches, as proposals, in order
    rows: Array  # of their candidates
    scores: Array

    def take(self, matches: Array) -> "_Known":
        return _Known(self.horizons, self.pairs[matches], self.rows[matches], self.scores[matches])


class Verdicts:
    """Methods are collective. With `against`, the rows before that one are kept, and the others meet only those."""

    def __init__(self, suspects: Suspects, query: Query, against: int | None) -> None:
        lots = suspects.lots
        require(f"the verdicts on {suspects.count:,} rows", each=_STATE_COPIES * suspects.count)
        keep("the verdicts", suspects.count)
        self._suspects, self._lots, self._query, self._store = suspects, lots, query, Store()
        self._rows = tasks(
            "group", lots.numbers(), lambda lot, _: self._store.put(suspects.texts[lot].get().rows.copy())
        )
        self._groups = grouped(suspects, least_jaccard(query))
        self._states, self._known = np.zeros(suspects.count, np.uint8), dict[int, Stored[_Known]]()
        if against is None:
            self._settle(LoopState("verdicts", self._save, self._load), only_kept=False)
        else:
            self._states[: world().total(sum(int((own.get() < against).sum()) for own in self._rows.values()))] = KEPT

    def dropped(self) -> Splits[Entries]:
        """By lot. Where the matches are not wanted, each row stands in for its own."""

        def rows(lot: int) -> Entries:
            own = self._rows[lot].get()[self._states[self._suspects.numbers(lot)] == DROPPED]
            return Entries(own, own)

        return self._lots.numbers().then(rows)

    def matches(self) -> Splits[Entries]:
        """By lot, the rows that are not kept, each with the earliest kept row that it matches."""

        def earliest(lot: int) -> Entries:
            known = self._known[lot].get()
            known = known.take(run_starts(known.pairs >> 32)[:-1])
            rows = self._rows[lot].get()[np.searchsorted(self._suspects.numbers(lot), known.pairs >> 32)]
            return Entries(rows, known.rows, known.scores)

        self._states[self._states != KEPT] = 0
        self._settle(None, only_kept=True)
        return self._lots.numbers().then(earliest)

    def _settle(self, saved: LoopState | None, *, only_kept: bool) -> None:
        for lot, rows in self._rows.items():
            nothing = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
            self._known[lot] = self._store.put(_Known(np.zeros(len(rows.get()), np.int32), *nothing))
        for _ in range(2):  # a resumed run counts on from the rounds that it has done
            for number in takewhile(lambda _: self._is_open(), rounds("compare", _MOST_ROUNDS, saved)):
                self._compare(self._fetched(self._proposed(only_kept)))
                self._decide(only_kept, wakes=(number + 1) % _WAKING_ROUNDS == 0)
            if not self._is_open():
                return
        raise JobError("the rounds of dedupe did not end, which is a fault in Mapfold")

    def _is_open(self) -> bool:
        return bool((self._states < KEPT).any())

    def _proposed(self, only_kept: bool) -> Mapping[int, list[Stored[Array]]]:
        def cut(groups: Any) -> Iterator[tuple[int, Array]]:
            for pairs in proposals(groups, self._states, only_kept, self._lots.room // 32 + 1):
                yield from ((lot, pairs[at]) for lot, at in positions_by_label(self._suspects.homes(pairs >> 32)))

        return shuffle("propose", self._groups, cut, self._lots.owners)

    def _fetched(self, proposed: Mapping[int, list[Stored[Array]]]) -> Mapping[int, list[Stored[Any]]]:
        """By lot: some of its new pairs, their candidates' texts, and which of those each pair has."""
        suspects, requests = self._suspects, Shuffle[tuple[int, Array]](self._lots.owners)

        def request(lot: int, _: int) -> None:
            known, numbers = self._known[lot].get(), suspects.numbers(lot)
            horizons = np.where(self._states[numbers] < WAITING, np.int32(_ALL), 0)
            for number, pairs in enumerate(_united(proposed.get(lot, []), numbers, self._lots.room)):
                places, others = np.searchsorted(numbers, pairs >> 32), (pairs & _ALL).astype(np.int32)
                is_horizon = (pairs & HORIZON) != 0
                np.minimum.at(horizons, places[is_horizon], others[is_horizon])
                new = np.flatnonzero(~is_horizon & (others >= known.horizons[places]))
                for home, at in positions_by_label(suspects.homes(others[new])):
                    requests.add(home, (lot, number), (lot, pairs[new[at]]))
            self._known[lot] = self._store.put(known._replace(horizons=np.maximum(known.horizons, horizons)))

        def reply(home: int) -> Iterator[tuple[int, Any]]:
            if parts := requested.pop(home, []):
                texts, numbers = suspects.texts[home].get(), suspects.numbers(home)
                for lot, pairs in map(Stored.get, parts):
                    wanted, places = np.unique(pairs & _ALL, return_inverse=True)
                    yield lot, (pairs, texts.take(np.searchsorted(numbers, wanted)), places)

        tasks("propose", self._lots.numbers(), request)
        requested = requests.finish()
        return shuffle("fetch", self._lots.numbers(), reply, self._lots.owners)

    def _compare(self, fetched: Mapping[int, list[Stored[Any]]]) -> None:
        def compare(lot: int, _: int) -> None:
            if lot not in fetched:
                return
            texts, numbers, known = self._suspects.texts[lot].get(), self._suspects.numbers(lot), self._known[lot].get()
            found = [(known.pairs, known.rows, known.scores)]
            for pairs, others, places in map(Stored.get, fetched[lot]):
                scores = np.empty(len(pairs))
                _score_pairs(self._query, texts, np.searchsorted(numbers, pairs >> 32), others, places, scores)
                matched = np.flatnonzero(scores >= self._query.least)
                found.append((pairs[matched], others.rows[places[matched]], scores[matched]))
                statistics.count("steps", len(pairs))
            known = _Known(known.horizons, *map(np.concatenate, zip(*found, strict=True)))
            order = stable_order(known.pairs)
            order = order[run_starts(known.pairs[order])[:-1]]
            self._known[lot] = self._store.put(known.take(order[self._states[known.pairs[order] & _ALL] != DROPPED]))

        tasks("compare", self._lots.numbers(), compare)

    def _decide(self, only_kept: bool, *, wakes: bool) -> None:
        """Rank 0 hears of one window of the suspects at a time."""
        ranks, states = world(), self._states

        def report(lot: int) -> tuple[Array, Array]:
            known, numbers = self._known[lot].get(), self._suspects.numbers(lot)
            horizons = (numbers.astype(np.int64) << 32 | known.horizons)[states[numbers] < KEPT]
            return horizons, known.pairs[states[known.pairs >> 32] < KEPT]

        with statistics.phase("decide"):
            for first, stop in pairwise(run_starts(self._lots.windows).tolist()):
                own = [report(lot) for lot in range(first, stop) if lot in self._known]
                if reports := [one for part in ranks.gather(own) for one in part]:
                    horizons, pairs = (np.sort(np.concatenate(arrays)) for arrays in zip(*reports, strict=True))
                    _sweep(horizons, pairs, states, only_kept, wakes)
            self._states = np.array(ranks.broadcast(states))

    def _save(self) -> Records:
        """By split and row, since other ranks would have other lots and suspects."""
        for lot, stored in self._rows.items():
            rows, start = stored.get(), 0
            for index in self._lots.members[lot]:
                states = self._states[self._suspects.firsts[index] : self._suspects.firsts[index + 1]]
                own, start = rows[start : start + len(states)], start + len(states)
                yield f"split {index}", (own[states == KEPT], own[states == DROPPED])

    def _load(self, saved: Mapping[str, Any]) -> None:
        for lot, stored in self._rows.items():
            decided = zip(*(saved[f"split {index}"] for index in self._lots.members[lot]), strict=True)
            for state, rows in zip((KEPT, DROPPED), decided, strict=True):
                self._states[self._suspects.numbers(lot)[np.isin(stored.get(), np.concatenate(rows))]] = state
        self._states = np.array(world().allreduce(self._states, np.maximum))


def _united(parts: list[Stored[Array]], numbers: Array, room: int) -> Iterator[Array]:
    """Without repeats, for so many of these suspects at a time as fill about `room` bytes."""
    cuts = np.array([0, _ALL]) << 32
    if sum(part.nbytes for part in parts) > room:
        firsts = np.append(numbers, _ALL).astype(np.int64) << 32
        counts = sum(np.diff(np.searchsorted(part.get(), firsts)) for part in parts)
        cuts = firsts[run_starts(np.cumsum(counts) * 8 // room)]
    for span in pairwise(cuts):
        pieces = (own[slice(*np.searchsorted(own, span))].copy() for own in map(Stored.get, parts))
        yield distinct(np.concatenate([np.empty(0, np.int64), *pieces]))


@lean_kernel
def _score_pairs(query: Query, texts: Texts, places: Array, others: Texts, other_places: Array, scores: Array) -> None:
    """A pair that cannot match gets less than its score."""
    for pair in range(len(scores)):
        place, other = places[pair], other_places[pair]
        left = texts.shingles[texts.offsets[place] : texts.offsets[place + 1]]
        right = others.shingles[others.offsets[other] : others.offsets[other + 1]]
        sizes = float(texts.sizes[place]), float(others.sizes[other])
        needed = int(needed_dot(query.measure, bar_below(query.least), np.sqrt(sizes[0]), np.sqrt(sizes[1])))
        one = two = shared = 0
        while min(len(left) - one, len(right) - two) >= max(needed - shared, 1):
            first, second = left[np.uint64(one)], right[np.uint64(two)]
            one, two = one + (first < second), two + (first > second)
            run, most = np.uint64(0), np.uint64(min(len(left) - one, len(right) - two))
            while run < most and left[np.uint64(one) + run] == right[np.uint64(two) + run]:  # as between near copies
                run += np.uint64(1)
            one, two, shared = one + int(np.int64(run)), two + int(np.int64(run)), shared + int(np.int64(run))
        scores[pair] = score(query, float(shared), sizes[0], sizes[1])


@lean_kernel
def _sweep(horizons: Array, pairs: Array, states: Array, only_kept: bool, wakes: bool) -> None:
    """With `only_kept`, a suspect is settled only by its earliest match."""
    pair = 0
    for entry in horizons:
        number, horizon, is_matched, waits = entry >> 32, entry & _ALL, False, False
        while pair < len(pairs) and pairs[pair] >> 32 == number:
            other, pair = pairs[pair] & _ALL, pair + 1
            is_matched |= states[other] == KEPT and (other < horizon or not only_kept)
            waits |= states[other] < KEPT
        level = states[number] % WAITING
        if is_matched:
            states[number] = DROPPED
        elif horizon == _ALL and not waits:
            states[number] = UNMATCHED if only_kept else KEPT
        elif not waits:
            states[number] = min(level + 2, _MOST_LEVEL)
        elif wakes and horizon < _ALL:
            states[number] = min(level + 1, _MOST_LEVEL)
        else:
            states[number] = level + WAITING
