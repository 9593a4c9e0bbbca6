"""One partition's out-links, arranged for pushing rank along them.

They are sorted by target. Then the sources' shares, which are read at random, fit the cache; what goes to one target
is summed in a register; and the sums come out in order, one for each target.
"""

from dataclasses import dataclass

import numpy as np

from mapfold.formats.matrix import Entries
from mapfold.runtime.arrays import Array, plain, stable_order
from mapfold.runtime.errors import InputError
from mapfold.runtime.kernels import lean_kernel

#: Rank travels as an integer in units of 1 / UNIT, so sums are exact whatever the partitions are.
UNIT = 2.0**62
_LAST = np.uint32(1 << 31)
_DIGIT_BITS = 11


@dataclass(frozen=True)
class Links:
    sources: Array  # from the partition's first node; the top bit marks a target's last link
    targets: Array  # each once
    scales: Array  # from a node's rank to what it sends along each link or, with fractions, along all
    fractions: Array | None  # of its source's rank, for each link

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values() if array is not None)

    def push(self, ranks: Array) -> tuple[Array, int]:
        """What each target gets, and the total."""
        sums = np.empty(len(self.targets) + 1, np.int64)
        if self.fractions is None:
            _push_equal(plain(self.sources), (ranks * self.scales).astype(np.int64), sums)
        else:
            _push_weighted(plain(self.sources), plain(self.fractions), ranks * self.scales, sums)
        return np.diff(sums), int(sums[-1])


def arrange(edges: Entries, nodes: int, *, distinct: bool) -> Links:
    """`edges` go from below `nodes`, in input order. With `distinct`, a repeated one counts once."""
    if distinct:
        edges = edges.take(stable_order(edges.rows))
    payload = edges.rows if edges.stated is None else np.arange(len(edges), dtype=np.int32)
    packed, spare = np.empty(len(edges), np.uint64), np.empty(len(edges), np.uint64)
    _pack(plain(edges.columns, np.int32), plain(payload, np.int32), packed)
    bits = max(int(edges.columns.max(initial=0)).bit_length(), 1)
    digit = -(-bits // -(-bits // _DIGIT_BITS))  # as few passes as will do, each as narrow as may be
    for shift in range(0, bits, digit):
        _sort_by_digit(packed, spare, 32 + shift, np.zeros((1 << digit) + 1, np.int64))
        packed, spare = spare, packed
    marked, targets = spare.view(np.uint32).reshape(2, -1)
    count, target_count = _mark(packed, distinct, marked, targets)
    marked, targets = marked[:count].copy(), targets[:target_count].astype(np.int32)
    if edges.stated is None:
        degrees = np.bincount((marked & ~_LAST) if distinct else edges.rows, minlength=nodes)
        return Links(marked, targets, UNIT / np.maximum(degrees, 1), None)
    totals, order = np.bincount(edges.rows, edges.stated, nodes), marked & ~_LAST
    if not np.isfinite(totals).all():
        raise InputError("a node's weights add up to more than a float can hold; scale them down")
    sources = edges.rows[order]
    fractions = edges.stated[order] / np.where(totals, totals, 1)[sources]
    return Links(sources.astype(np.uint32) | (marked & _LAST), targets, np.array(UNIT), fractions)


@lean_kernel
def _pack(targets: Array, payload: Array, packed: Array) -> None:
    for edge in range(len(packed)):
        packed[edge] = np.uint64(targets[edge]) << np.uint64(32) | np.uint64(payload[edge])


@lean_kernel
def _sort_by_digit(packed: Array, ordered: Array, shift: int, starts: Array) -> None:
    mask = np.uint64(len(starts) - 2)
    for word in packed:
        starts[(word >> np.uint64(shift) & mask) + np.uint64(1)] += 1
    for digit in range(1, len(starts)):
        starts[digit] += starts[digit - 1]
    for word in packed:
        digit = word >> np.uint64(shift) & mask
        ordered[np.uint64(starts[digit])] = word
        starts[digit] += 1


@lean_kernel
def _mark(packed: Array, distinct: bool, marked: Array, targets: Array) -> tuple[int, int]:
    count = target_count = np.uint64(0)
    for edge in range(len(packed)):
        word = packed[edge]
        following = packed[edge + 1] if edge + 1 < len(packed) else ~word
        last = (word ^ following) >> np.uint64(32) != 0
        marked[count], targets[target_count] = np.uint32(word) | np.uint32(last) << np.uint32(31), word >> np.uint64(32)
        count += np.uint64(not (distinct & (word == following)))
        target_count += np.uint64(last)
    return int(count), int(target_count)


@lean_kernel
def _push_equal(sources: Array, shares: Array, sums: Array) -> None:
    """Running totals, stored at every link and kept at a target's last: a branch there would be mispredicted."""
    sums[0] = total = 0
    target = np.uint64(1)
    for source in sources:
        total += shares[source & (_LAST - np.uint32(1))]
        sums[target] = total
        target += source >> np.uint32(31)


@lean_kernel
def _push_weighted(sources: Array, fractions: Array, ranks: Array, sums: Array) -> None:
    sums[0] = total = 0
    target = np.uint64(1)
    for link in range(len(sources)):
        total += int(ranks[sources[link] & (_LAST - np.uint32(1))] * fractions[link])
        sums[target] = total
        target += sources[link] >> np.uint32(31)
