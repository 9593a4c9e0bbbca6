"""Finds a sparse row's matches without scoring most rows (after Bayardo's All-Pairs and Anastasiu's L2AP).

Features are ordered from the rarest. A row's tail is its commonest features, as many as could not reach the threshold
alone; the rest is its prefix. Two rows that match must share a feature of both prefixes, so only prefixes are
indexed and looked up, and the long lists of common features are seldom read.

A search adds up each candidate's product so far. What it has not seen is bounded by the norms of the two tails, and by
a 64-bit signature of their features. The few candidates that could still match are scored exactly. For the best K, the
threshold rises to the Kth best score so far.

Bounds use float32 and absolute values, with a margin, so they can only let too much through. Where a trial
shows that they rule out little, `sparse_scan` takes over.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel, signed
from mapfold.jit.integer_set import IntegerSet
from mapfold.jit.intrinsics import bit_count, prefetch
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.threads import PerThread
from mapfold.similarity.measures import (
    Query,
    bar_below,
    least_cosine,
    least_wanted,
    needed_dot,
    needed_mass,
)
from mapfold.similarity.reading.vocabulary import Frequencies
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.search.sparse_scan import LONGEST_ROW, Scan, ScanSpace, scan_rows, scan_steps
from mapfold.similarity.search.sparse_scores import (
    FETCHED,
    Matches,
    Searcher,
    end_search,
    entry_value,
    fetch_rows,
    start_search,
    verify,
)

#: Prefixes end at one of this many features, so that a search can tabulate its own tail from each.
_ZONES = 64
#: A quarter of a cache line. The norm is over the largest, and the tail is in steps of the mass, rounded up.
_FACTS = np.dtype([("signature", np.uint64), ("norm", np.float32), ("tail", np.uint16), ("zone", np.uint16)])
_TAIL_STEP, _REST_STEPS = 1 / 65_000, 254
_LEAST_WEIGHT = 1e-15  # so that no product is lost to underflow
#: So many rows try the search. One of its steps takes as long as so many of a scan, which is used if it is quicker.
_TRIAL_ROWS, _STEP_COST = 32, 3
#: With fewer rows, a scan would save less than loading its kernels takes.
_FEWEST_SCANNED = 1000
#: A list is long if it holds this many rows for each candidate. Shorter ones cost less to read than to do without.
_LONG = 6
#: Before a long list, candidates are scored if they have this share of what they need, which may spare the list.
_PROMISING = 0.4
_ODD = np.uint64(0x9E3779B97F4A7C15)


class _Index(NamedTuple):
    rows: SparseRows  # in the order of their turns
    masses: Array
    facts: Array
    edges: Array  # the feature at which each zone's tails begin
    starts: Array  # of each feature's list
    holders: Array
    weights: Array  # absolute, over the row's norm
    rests: Array  # the norm from that feature on, likewise, in a byte
    extremes: tuple[float, float]  # of the masses
    most_tail: float = 0.0


class _Space(NamedTuple):
    sums: Array  # by candidate: 0 if it is none, and minus infinity once it is scored
    candidates: Array
    seen: Array  # their sums
    bit_masses: Array
    zone_places: Array
    tails: Array

    @staticmethod
    def of(rows: int, longest: int) -> "_Space":
        scratch = np.zeros(rows, np.float32), np.empty(rows + 1, np.uint32), np.empty(rows + 1, np.float32)
        return _Space(*scratch, np.zeros(64), np.zeros(_ZONES, np.int64), np.empty((3, longest + 1)))


@dataclass(frozen=True)
class SparseSearch:
    """What all ranks agree on. With `once`, a row meets only rows of an earlier turn."""

    query: Query
    frequencies: Frequencies
    extremes: tuple[float, float]  # of the masses of all rows
    once: bool
    name = "prefix filter"

    def held_bytes(self, size: int) -> float:
        """For the index of rows of this size."""
        return 4.5 * size

    def thread_bytes(self, rows: int) -> float:
        return 28 * rows + 8 * self.frequencies.width / world().size

    def turns_and_work(self, rows: SparseRows, before: int) -> tuple[Array, Array]:
        """Rows whose prefix ends earlier come first. Then a row's prefix covers those of all that it meets."""
        ends, work = np.empty((2, rows.size), np.int64)
        _prefixes(self.query, rows, rows.masses(), self.extremes, self.frequencies, ends, work)
        return ends << 31 | rows.ids, work

    def index(self, rows: SparseRows, turns: Array, *, is_whole: bool) -> "SparseIndex":
        """A share of the rows has only some of the features, so it numbers those afresh, in the same order."""
        order, width, own = stable_order(turns), self.frequencies.width, None
        rows, ends = rows.take(order), turns[order] >> 31
        if not is_whole:
            own = IntegerSet([features := rows.features.view(np.int32)], len(features), width)
            features[:], ends, width = own.places(features), own.places(ends).astype(np.int64), len(own)
        edges = np.unique(ends[np.linspace(0, rows.size - 1, _ZONES).astype(int)]) if rows.size else ends
        facts, starts = np.zeros(rows.size, _FACTS), np.zeros(width + 2, np.int64)
        facts["zone"] = np.searchsorted(edges, ends)
        _count_holders(rows, facts, edges, starts)
        masses, lists = rows.masses(), [np.empty(starts[-1], kind) for kind in (np.uint32, np.float32, np.uint8)]
        index = _Index(rows, masses, facts, edges, starts, lists[0], lists[1], lists[2], self.extremes)
        _fill_lists(index)
        index = index._replace(most_tail=int(facts["tail"].max(initial=0)) * _TAIL_STEP)
        return SparseIndex(self, self._quicker(index, width), width, turns[order], own)

    def _quicker(self, index: _Index, width: int) -> _Index | Scan:
        rows = index.rows
        if rows.size < _FEWEST_SCANNED or not 0 < (longest := _longest(rows)) <= LONGEST_ROW:
            return index
        picked = np.arange(rows.size - 1, -1, -max(rows.size // _TRIAL_ROWS, 1))
        sample, limits = rows.take(picked), picked.copy() if self.once else np.full(len(picked), rows.size)
        space = _Space.of(rows.size, longest), Matches.of(rows.size, width)
        row = steps = 0
        while row < sample.size:
            row, _, more = _search(self.query, index, *space, sample, index.masses[picked], limits, row)
            steps += more
        counts = np.bincount(rows.features, minlength=width)
        if _STEP_COST * steps <= scan_steps(rows.size, counts, sample) * limits.mean() / rows.size:
            return index
        return Scan.of(rows, index.masses, self.extremes, counts)


@dataclass(frozen=True)
class SparseIndex:
    search: SparseSearch
    index: _Index | Scan
    width: int
    turns: Array
    features: IntegerSet | None  # if not all
    _own: PerThread = field(default_factory=PerThread)

    def matches(self, rows: SparseRows, turns: Array) -> Iterator[Entries]:
        if self.search.once:  # neighbours then share lists
            rows, turns = rows.take(order := stable_order(turns)), turns[order]
        count, masses, row = len(self.turns), rows.masses(), 0
        limits = np.searchsorted(self.turns, turns) if self.search.once else np.full(rows.size, count)
        rows = rows if self.features is None else _only(rows, self.features)
        found = self._own.get("matches", lambda: Matches.of(count, self.width))
        if isinstance(self.index, Scan):
            search = partial(scan_rows, self.search.query, self.index, ScanSpace.of(_longest(rows)))
        else:
            space = self._own.get("space", lambda: _Space.of(count, 0))._replace(
                tails=np.empty((3, _longest(rows) + 1))
            )
            search = partial(_search, self.search.query, self.index, space)
        while row < rows.size:
            row, size, steps = search(found, rows, masses, limits, row)
            statistics.count("steps", steps)
            yield Entries(found.lefts[:size].copy(), found.rights[:size].copy(), found.values[:size].copy())


def _longest(rows: SparseRows) -> int:
    return int(np.diff(rows.offsets).max(initial=0))


def _only(rows: SparseRows, known: IntegerSet) -> SparseRows:
    """Less the features that no indexed row has. They add nothing to a product, and the masses are kept apart."""
    places = known.places(rows.features.view(np.int32))
    kept = np.flatnonzero(known.members.take(places, mode="clip") == rows.features) if len(known) else places[:0]
    values = rows.values[kept] if len(rows.values) else rows.values
    return SparseRows(rows.ids, np.searchsorted(kept, rows.offsets), places[kept].view(np.uint32), values)


@helper
def _bit(feature: int) -> np.uint64:
    return np.uint64(feature) * _ODD >> np.uint64(58)


@lean_kernel
def _prefixes(
    query: Query,
    rows: SparseRows,
    masses: Array,
    extremes: tuple[float, float],
    frequencies: Frequencies,
    ends: Array,
    work: Array,
) -> None:
    """The feature after each row's prefix, and the length of the lists in it, were they whole."""
    for row in range(len(masses)):
        start, stop, tail = rows.offsets[row], rows.offsets[row + 1], 0.0
        needed = needed_mass(query.measure, bar_below(query.least), masses[row], extremes)
        while stop > start and tail + entry_value(rows, stop - 1) ** 2 < needed:
            tail, stop = tail + entry_value(rows, stop - 1) ** 2, stop - 1
        ends[row], work[row] = 0, 8 * (rows.offsets[row + 1] - start)
        low = 0
        for feature in rows.features[start:stop]:
            high = len(frequencies.counts)
            while high - low > 1:
                middle = (low + high) // 2
                is_past = frequencies.starts[np.uint64(middle)] > feature
                low, high = low + (middle - low) * (not is_past), high - (high - middle) * is_past
            ends[row], work[row] = feature + 1, work[row] + frequencies.counts[low]
        if query.least <= 0:
            ends[row] = frequencies.starts[-1]


@lean_kernel
def _count_holders(rows: SparseRows, facts: Array, edges: Array, starts: Array) -> None:
    """Leaves the start of feature f's list at f + 1, from where filling moves it on to its end."""
    for row in range(len(facts)):
        for feature in rows.features[rows.offsets[row] : rows.offsets[row + 1]]:
            starts[feature + 2] += feature < edges[facts[row].zone]
    for feature in range(1, len(starts)):
        starts[feature] += starts[feature - 1]


@lean_kernel
def _fill_lists(index: _Index) -> None:
    rows = index.rows
    for row in range(len(index.facts)):
        tail, facts, norm = 0.0, index.facts[row], math.sqrt(index.masses[row])
        facts.norm = max(norm / math.sqrt(index.extremes[1]), _LEAST_WEIGHT)
        rest = 0.0
        for entry in range(rows.offsets[row + 1] - 1, rows.offsets[row] - 1, -1):
            feature, weight = rows.features[entry], max(abs(entry_value(rows, entry)) / norm, _LEAST_WEIGHT)
            facts.signature |= np.uint64(1) << _bit(feature)
            rest += weight * weight
            if feature < index.edges[facts.zone]:
                place = index.starts[feature + 1]
                index.starts[feature + 1], index.holders[place], index.weights[place] = place + 1, row, weight
                index.rests[place] = int(math.sqrt(rest) * _REST_STEPS) + 1
            else:
                tail = rest
        facts.tail = math.ceil(tail / _TAIL_STEP)


@lean_kernel
def _search(
    query: Query,
    index: _Index,
    space: _Space,
    matches: Matches,
    rows: SparseRows,
    masses: Array,
    limits: Array,
    row: int,
) -> tuple[int, int, int]:
    """From `row` on, while another's matches are sure to fit. Returns the next row, the matches and the steps."""
    found = steps = 0
    while row < len(masses) and found + len(index.masses) <= len(matches.values):
        own = start_search(rows, masses, row, matches, found)
        for feature in own.features[:FETCHED]:
            prefetch(index.holders, index.starts[feature])
            prefetch(index.weights, index.starts[feature])
            prefetch(index.rests, index.starts[feature])
        _measure_tails(index.edges, space, own)
        size, count, read, looked = _gather(query, index, space, own, limits[row])
        size = _sift(query, index, space, own, count, read, size)
        end_search(own, matches, found, size)
        row, found, steps = row + 1, found + size, steps + looked + count + len(own.features)
    return row, found, steps


@inlined_kernel
def _measure_tails(edges: Array, space: _Space, own: Searcher) -> None:
    """From each place on: the mass, the most of it that one bit of the signature stands for, and the signature."""
    features, tails = own.features, space.tails
    signatures = tails[2].view(np.uint64)
    tails[0, len(features)] = tails[1, len(features)] = signatures[len(features)] = 0
    for place in range(len(features) - 1, -1, -1):
        bit, mass = _bit(features[place]), own.spread[features[place]] ** 2
        space.bit_masses[bit] += mass
        tails[0, place], tails[1, place] = tails[0, place + 1] + mass, max(tails[1, place + 1], space.bit_masses[bit])
        signatures[place] = signatures[place + 1] | np.uint64(1) << bit
    zone = 0
    for place in range(len(features) + 1):
        while zone < len(edges) and (place == len(features) or edges[zone] <= features[place]):
            space.zone_places[zone], zone = place, zone + 1
    for feature in features:
        space.bit_masses[_bit(feature)] = 0


@inlined_kernel
def _gather(query: Query, index: _Index, space: _Space, own: Searcher, limit: int) -> tuple[int, int, int, int]:
    """Adds up products with the rows before `limit`. Returns the matches, candidates, features read and steps."""
    features, mass, values, sums, tails = own.features, own.mass, own.values, space.sums, space.tails
    size, count, steps, norm = signed(0), signed(0), 0, math.sqrt(mass)
    # No row before the limit has indexed a later feature.
    reach = space.zone_places[index.facts[limit - 1].zone] if limit else 0
    for place in range(reach):
        least = bar_below(least_wanted(query, values, size))
        first, stop = index.starts[features[place]], index.starts[features[place] + 1]
        if first == stop or index.holders[first] >= limit:
            continue
        holders, weights = index.holders[first:stop], index.weights[first:stop]
        weight = np.float32(max(abs(own.spread[features[place]]) / norm, _LEAST_WEIGHT))
        is_long = len(holders) > _LONG * count
        for other in space.candidates[: count * (is_long and 0 < query.top <= count)]:
            if sums[other] > _PROMISING * least_cosine(query.measure, least, mass, index.extremes):
                size, sums[other] = verify(query, index.rows, index.masses, own, other, size), -np.inf
                least = bar_below(least_wanted(query, values, size))
        if tails[0, place] >= needed_mass(query.measure, least, mass, index.extremes):
            cosine = least_cosine(query.measure, least, mass, index.extremes)
            needed = int(min(cosine * norm / math.sqrt(tails[0, place]), 2.0) * _REST_STEPS) if cosine else 0
            lists = holders, weights, index.rests[first:stop]
            count, done = _add_list(lists, weight, needed, limit, sums, space.candidates, count)
        elif not is_long:
            done = _update_list(holders, weights, weight, limit, sums)
        else:
            return size, count, place, steps
        steps += done
    return size, count, len(features), steps


@lean_kernel
def _add_list(
    lists: tuple[Array, Array, Array], weight: Any, needed: int, limit: int, sums: Array, candidates: Array, known: int
) -> tuple[int, int]:
    """A new candidate needs so much of its norm from here on. Returns their number, and the holders before `limit`."""
    (holders, weights, rests), count = lists, np.uint64(known)
    for place in range(len(holders)):
        other = holders[place]
        if other >= limit:
            return int(np.int64(count)), place
        before = sums[other]
        is_new = (before == 0) & (rests[place] >= needed)
        candidates[count], sums[other] = other, before + weight * weights[place] * np.float32(is_new | (before != 0))
        count += np.uint64(is_new)
    return int(np.int64(count)), len(holders)


@lean_kernel
def _update_list(holders: Array, weights: Array, weight: Any, limit: int, sums: Array) -> int:
    for place in range(len(holders)):
        other = holders[place]
        if other >= limit:
            return place
        sums[other] += weight * weights[place] * np.float32(sums[other] != 0)
    return len(holders)


@inlined_kernel
def _sift(query: Query, index: _Index, space: _Space, own: Searcher, count: int, read: int, size: int) -> int:
    """Scores the candidates that their bounds do not rule out. Each step fetches what the next one needs."""
    margin, least = _margin(own), bar_below(least_wanted(query, own.values, size))
    unseen = math.sqrt(max(space.tails[0, read] / own.mass, index.most_tail))
    floor, sums, kept = least_cosine(query.measure, least, own.mass, index.extremes) / margin - unseen, space.sums, 0
    for other in space.candidates[:count]:
        seen, sums[other] = sums[other], 0
        space.candidates[np.uint64(kept)], space.seen[np.uint64(kept)] = other, seen
        kept += seen >= floor
    for other in space.candidates[: min(kept, FETCHED)]:
        prefetch(index.facts, other)
    listed = 0
    for place in range(kept):
        prefetch(index.facts, space.candidates[np.uint64(min(place + FETCHED, kept - 1))])
        other = space.candidates[np.uint64(listed)] = space.candidates[place]
        listed += _may_match(query, index, space, own, other, space.seen[place], read, least)
        if listed == FETCHED or place == kept - 1:
            fetch_rows(index.rows, index.masses, space.candidates[:listed])
            for other in space.candidates[:listed]:
                size = verify(query, index.rows, index.masses, own, other, size)
            least, listed = bar_below(least_wanted(query, own.values, size)), 0
    return size


@helper
def _margin(own: Searcher) -> float:
    return 1 + 2e-7 * (len(own.features) + 8)


@inlined_kernel
def _may_match(
    query: Query, index: _Index, space: _Space, own: Searcher, other: int, seen: float, read: int, least: float
) -> bool:
    norm, tails, margin, facts = math.sqrt(own.mass), space.tails, _margin(own), index.facts[other]
    other_norm, place = facts.norm * math.sqrt(index.extremes[1]), np.uint64(min(space.zone_places[facts.zone], read))
    shared = bit_count(np.float64(tails[2, place]).view(np.uint64) & facts.signature)
    own_rest = min(tails[0, place], shared * tails[1, place]) * margin
    other_rest = (facts.tail * _TAIL_STEP if space.zone_places[facts.zone] <= read else 1.0) * other_norm**2 * margin
    gap = max(needed_dot(query.measure, least, norm, other_norm) - seen * norm * other_norm * margin, 0.0)
    return bool(gap * gap <= own_rest * other_rest if len(index.rows.values) else gap <= min(own_rest, other_rest))
