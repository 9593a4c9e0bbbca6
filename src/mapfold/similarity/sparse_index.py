"""Finds a sparse row's matches without scoring most rows (after Bayardo's All-Pairs and Anastasiu's L2AP).

Features are ordered from the rarest. A row's tail is its commonest features, as many as could not reach the threshold
alone; the rest is its prefix. Two rows that match must share a feature of both prefixes, so only prefixes are
indexed and looked up, and the long lists of common features are seldom read.

A search adds up each candidate's product so far. What it has not seen is bounded by the norms of the two tails, and by
a 64-bit signature of their features. The few candidates that could still match are scored exactly. For the best K, the
threshold rises to the Kth best score so far.

Bounds use float32 and absolute values, with a margin, so they can only let too much through.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import helper, inlined_kernel, lean_kernel
from mapfold.jit.integer_set import IntegerSet
from mapfold.jit.intrinsics import bit_count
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
    offer,
    score,
)
from mapfold.similarity.rows import SparseRows
from mapfold.similarity.vocabulary import Frequencies

#: Prefixes end at one of this many features, so that a search can tabulate its own tail from each.
_ZONES = 64
#: A quarter of a cache line. The norm is over the largest, and the tail is in steps of the mass, rounded up.
_FACTS = np.dtype([("signature", np.uint64), ("norm", np.float32), ("tail", np.uint16), ("zone", np.uint16)])
_TAIL_STEP = 1 / 65_000
_LEAST_WEIGHT = 1e-15  # so that no product is lost to underflow
_SPARE_MATCHES = 1 << 16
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
    extremes: tuple[float, float]  # of the masses
    most_tail: float = 0.0


class _Space(NamedTuple):
    sums: Array  # by candidate: 0 if it is none, and minus infinity once it is scored
    candidates: Array
    spread: Array  # the searching row's values, by feature
    bit_masses: Array
    zone_places: Array
    lefts: Array
    rights: Array
    values: Array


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
        return 24 * rows + 8 * self.frequencies.width / world().size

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
        masses, lists = rows.masses(), (np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32))
        index = _Index(rows, masses, facts, edges, starts, *lists, self.extremes)
        _fill_lists(index)
        index = index._replace(most_tail=int(facts["tail"].max(initial=0)) * _TAIL_STEP)
        return SparseIndex(self, index, turns[order], own)


@dataclass(frozen=True)
class SparseIndex:
    search: SparseSearch
    index: _Index
    turns: Array
    features: IntegerSet | None  # if not all
    _own: PerThread = field(default_factory=PerThread)

    def matches(self, rows: SparseRows, turns: Array) -> Iterator[Entries]:
        count, space = len(self.turns), self._own.get("space", self._space)
        limits = np.searchsorted(self.turns, turns) if self.search.once else np.full(rows.size, count)
        tails = np.empty((3, int(np.diff(rows.offsets).max(initial=0)) + 1))
        row, masses = 0, rows.masses()
        rows = rows if self.features is None else _only(rows, self.features)
        while row < rows.size:
            row, found, steps = _search(self.search.query, self.index, space, rows, masses, limits, tails, row)
            statistics.count("steps", steps)
            yield Entries(space.lefts[:found].copy(), space.rights[:found].copy(), space.values[:found].copy())

    def _space(self) -> _Space:
        count, room = len(self.turns), len(self.turns) + _SPARE_MATCHES
        scratch = np.zeros(count, np.float32), np.empty(count + 1, np.uint32), np.zeros(len(self.index.starts))
        matches = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
        return _Space(*scratch, np.zeros(64), np.zeros(_ZONES, np.int64), *matches)


def _only(rows: SparseRows, known: IntegerSet) -> SparseRows:
    """Less the features that no indexed row has. They add nothing to a product, and the masses are kept apart."""
    places = known.places(rows.features.view(np.int32))
    kept = np.flatnonzero(known.members.take(places, mode="clip") == rows.features) if len(known) else places[:0]
    values = rows.values[kept] if len(rows.values) else rows.values
    return SparseRows(rows.ids, np.searchsorted(kept, rows.offsets), places[kept].view(np.uint32), values)


@helper
def _value(rows: SparseRows, entry: int) -> float:
    if len(rows.values):
        return float(rows.values[entry])
    return 1.0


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
        while stop > start and tail + _value(rows, stop - 1) ** 2 < needed:
            tail, stop = tail + _value(rows, stop - 1) ** 2, stop - 1
        ends[row], work[row] = 0, 8 * (rows.offsets[row + 1] - start)
        for feature in rows.features[start:stop]:
            low, high = 0, len(frequencies.counts)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if frequencies.starts[middle] <= feature else (low, middle)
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
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            feature, weight = rows.features[entry], max(abs(_value(rows, entry)) / norm, _LEAST_WEIGHT)
            facts.signature |= np.uint64(1) << _bit(feature)
            if feature < index.edges[facts.zone]:
                place = index.starts[feature + 1]
                index.starts[feature + 1], index.holders[place], index.weights[place] = place + 1, row, weight
            else:
                tail += weight * weight
        facts.tail = math.ceil(tail / _TAIL_STEP)


@lean_kernel
def _search(
    query: Query,
    index: _Index,
    space: _Space,
    rows: SparseRows,
    masses: Array,
    limits: Array,
    tails: Array,
    row: int,
) -> tuple[int, int, int]:
    """From `row` on, while another's matches are sure to fit. Returns the next row, the matches and the steps."""
    found = steps = 0
    while row < len(masses) and found + len(index.masses) <= len(space.values):
        start, stop = rows.offsets[row], rows.offsets[row + 1]
        features, rights, values = rows.features[start:stop], space.rights[found:], space.values[found:]
        for entry in range(start, stop):
            space.spread[rows.features[entry]] = _value(rows, entry)
        _measure_tails(index.edges, space, features, tails)
        own = (features, masses[row], rows.ids[row])
        size, count, read, looked = _gather(query, index, space, own, limits[row], tails, rights, values)
        size = _sift(query, index, space, own, count, read, tails, rights, values, size)
        for feature in features:
            space.spread[feature] = 0
        for match in range(found, found + size):
            space.lefts[match] = rows.ids[row]
        row, found, steps = row + 1, found + size, steps + looked + count + len(features)
    return row, found, steps


@inlined_kernel
def _measure_tails(edges: Array, space: _Space, features: Array, tails: Array) -> None:
    """From each place on: the mass, the most of it that one bit of the signature stands for, and the signature."""
    signatures = tails[2].view(np.uint64)
    tails[0, len(features)] = tails[1, len(features)] = signatures[len(features)] = 0
    for place in range(len(features) - 1, -1, -1):
        bit, mass = _bit(features[place]), space.spread[features[place]] ** 2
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
def _gather(
    query: Query,
    index: _Index,
    space: _Space,
    own: tuple[Array, float, int],
    limit: int,
    tails: Array,
    rights: Array,
    values: Array,
) -> tuple[int, int, int, int]:
    """Adds up products with the rows before `limit`. Returns the matches, candidates, features read and steps."""
    (features, mass, _), sums = own, space.sums
    size, count, steps, norm = 0, 0, 0, math.sqrt(mass)
    # No row before the limit has indexed a later feature.
    reach = space.zone_places[index.facts[limit - 1].zone] if limit else 0
    for place in range(reach):
        least = bar_below(least_wanted(query, values, size))
        first, stop = index.starts[features[place]], index.starts[features[place] + 1]
        if first == stop or index.holders[first] >= limit:
            continue
        holders, weights = index.holders[first:stop], index.weights[first:stop]
        weight = np.float32(max(abs(space.spread[features[place]]) / norm, _LEAST_WEIGHT))
        is_long = len(holders) > _LONG * count
        for other in space.candidates[: count * (is_long and 0 < query.top <= count)]:
            if sums[other] > _PROMISING * least_cosine(query.measure, least, mass, index.extremes):
                size, sums[other] = _verify(query, index, space, own, other, rights, values, size), -np.inf
                least = bar_below(least_wanted(query, values, size))
        if tails[0, place] >= needed_mass(query.measure, least, mass, index.extremes):
            count, done = _add_list(holders, weights, weight, limit, sums, space.candidates, count)
        elif not is_long:
            done = _update_list(holders, weights, weight, limit, sums)
        else:
            return size, count, place, steps
        steps += done
    return size, count, len(features), steps


@lean_kernel
def _add_list(
    holders: Array, weights: Array, weight: Any, limit: int, sums: Array, candidates: Array, known: int
) -> tuple[int, int]:
    """Returns the number of candidates, and of the holders before the limit."""
    count = np.uint64(known)
    for place in range(len(holders)):
        other = holders[place]
        if other >= limit:
            return int(np.int64(count)), place
        before = sums[other]
        candidates[count], sums[other] = other, before + weight * weights[place]
        count += np.uint64(before == 0)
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
def _sift(
    query: Query,
    index: _Index,
    space: _Space,
    own: tuple[Array, float, int],
    count: int,
    read: int,
    tails: Array,
    rights: Array,
    values: Array,
    size: int,
) -> int:
    """Scores the candidates that their bounds do not rule out."""
    norm, signatures, is_binary = math.sqrt(own[1]), tails[2].view(np.uint64), not len(index.rows.values)
    margin, least = 1 + 2e-7 * (len(own[0]) + 8), bar_below(least_wanted(query, values, size))
    unseen, largest_norm = math.sqrt(max(tails[0, read] / own[1], index.most_tail)), math.sqrt(index.extremes[1])
    floor, sums = least_cosine(query.measure, least, own[1], index.extremes) / margin - unseen, space.sums
    for other in space.candidates[:count]:
        seen, sums[other] = sums[other], 0
        if seen < floor:
            continue
        facts, other_norm = index.facts[other], index.facts[other].norm * largest_norm
        place = min(space.zone_places[facts.zone], read)
        own_rest = min(tails[0, place], bit_count(signatures[place] & facts.signature) * tails[1, place]) * margin
        other_rest = (
            (facts.tail * _TAIL_STEP if space.zone_places[facts.zone] <= read else 1.0) * other_norm**2 * margin
        )
        gap = max(needed_dot(query.measure, least, norm, other_norm) - seen * norm * other_norm * margin, 0.0)
        if gap <= min(own_rest, other_rest) if is_binary else gap * gap <= own_rest * other_rest:
            size = _verify(query, index, space, own, other, rights, values, size)
            least = bar_below(least_wanted(query, values, size))
            floor = least_cosine(query.measure, least, own[1], index.extremes) / margin - unseen
    return size


@inlined_kernel
def _verify(
    query: Query,
    index: _Index,
    space: _Space,
    own: tuple[Array, float, int],
    other: int,
    rights: Array,
    values: Array,
    size: int,
) -> int:
    """The product is summed in the order of the features, whichever row searches."""
    (features, mass, own_id), rows, dot = own, index.rows, 0.0
    start, stop = rows.offsets[other], rows.offsets[other + 1]
    if stop - start < 32 * len(features):
        for entry in range(start, stop):
            dot += _value(rows, entry) * space.spread[rows.features[entry]]
    else:
        for feature in features:
            high = stop - 1
            while start < high:
                middle = (start + high) // 2
                start, high = (middle + 1, high) if rows.features[middle] < feature else (start, middle)
            if rows.features[start] == feature:
                dot += _value(rows, start) * space.spread[feature]
    if rows.ids[other] == own_id:
        return size
    return offer(query, rights, values, size, rows.ids[other], score(query, dot, mass, index.masses[other]))
