"""A stable sort of integers, and the search of integers among sorted bounds.

The leading bits of each key are packed into one word with its position, and the words are sorted by radix. Keys that
tie in those bits are put right afterwards. Input too large for the cache is first cut by its top digit.
"""

import numpy as np

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.runtime.arrays import Array, read_only

_WORTH_A_KERNEL = 1 << 11
_DIGIT_BITS = 11
_CACHED_ROWS = 1 << 16
#: Bits beyond those that number the rows. With these, few distinct keys tie.
_SPARE_BITS = 4
_SHORT_RUN = 16
_ONE = np.uint64(1)


def integer_order(keys: Array) -> Array:
    """Of int64."""
    if len(keys) < _WORTH_A_KERNEL:
        return np.argsort(keys, kind="stable")
    keys, order = read_only(keys), np.empty(len(keys), np.int64)
    low, high, is_sorted = _survey(keys)
    if is_sorted:
        return np.arange(len(keys))
    row_bits, spread = (len(keys) - 1).bit_length(), (high - low).bit_length()
    top_bits = min(spread, (len(keys) // _CACHED_ROWS).bit_length() + 3) if len(keys) > _CACHED_ROWS else 0
    passes = -(-(min(spread, row_bits + _SPARE_BITS) - top_bits) // _DIGIT_BITS)
    key_bits = min(spread, top_bits + passes * _DIGIT_BITS, 64 - row_bits)
    words, ends = np.empty(len(keys), np.uint64), np.zeros(1 << top_bits, np.int64)
    _pack_by_top_digit(keys, low, spread - key_bits, row_bits, key_bits - top_bits, ends, words)
    digit_bits = -(-(key_bits - top_bits) // max(passes, 1))
    spare = np.empty(np.diff(ends, prepend=0).max(), np.uint64)
    _sort_parts(words, ends, row_bits, digit_bits, passes, spare, np.empty(1 << digit_bits, np.int64))
    runs = np.empty((len(keys) // _SHORT_RUN + 1, 2), np.int64)
    for start, stop in runs[: _unpack(words, keys, row_bits, key_bits < spread, order, runs)].tolist():
        order[start:stop] = order[start:stop][integer_order(keys[order[start:stop]])]
    return order


def count_not_above(bounds: Array, keys: Array) -> Array:
    """For each key, how many of the sorted bounds are at most that. Both are int64."""
    padded = np.full(1 << len(bounds).bit_length(), np.iinfo(np.int64).max)
    padded[: len(bounds)] = bounds
    _search(padded, len(bounds), read_only(keys), counts := np.empty(len(keys), np.int64))
    return counts


@lean_kernel
def _survey(keys: Array) -> tuple[int, int, bool]:
    low = high = keys[0]
    falls = 0
    for row in range(len(keys) - 1):
        key = keys[np.uint64(row) + _ONE]
        low, high, falls = min(low, key), max(high, key), falls + (key < keys[np.uint64(row)])
    return low, high, falls == 0


@lean_kernel
def _pack_by_top_digit(
    keys: Array, low: int, dropped: int, row_bits: int, lower_bits: int, ends: Array, words: Array
) -> None:
    """`ends` gets where each digit's words end."""
    for row in range(len(keys)):
        ends[np.uint64(keys[row] - low) >> np.uint64(dropped) >> np.uint64(lower_bits)] += 1
    _to_starts(ends)
    for row in range(len(keys)):
        leading = np.uint64(keys[row] - low) >> np.uint64(dropped)
        digit = leading >> np.uint64(lower_bits)
        words[np.uint64(ends[digit])] = leading << np.uint64(row_bits) | np.uint64(row)
        ends[digit] += 1


@helper
def _to_starts(counts: Array) -> None:
    total = 0
    for digit in range(len(counts)):
        counts[digit], total = total, total + counts[digit]


@lean_kernel
def _sort_parts(
    words: Array, ends: Array, row_bits: int, digit_bits: int, passes: int, spare: Array, counts: Array
) -> None:
    mask, start = np.uint64(len(counts) - 1), 0
    for stop in ends:
        source, target = words[start:stop], spare[: stop - start]
        for number in range(passes if stop - start > 1 else 0):
            shift = np.uint64(row_bits + number * digit_bits)
            for digit in range(len(counts)):
                counts[digit] = 0
            for word in source:
                counts[word >> shift & mask] += 1
            _to_starts(counts)
            for word in source:
                target[np.uint64(counts[word >> shift & mask])] = word
                counts[word >> shift & mask] += 1
            source, target = target, source
        for row in range(stop - start if passes % 2 else 0):
            words[np.uint64(start + row)] = source[row]
        start = stop


@lean_kernel
def _unpack(words: Array, keys: Array, row_bits: int, may_tie: bool, order: Array, runs: Array) -> int:
    """Short runs of tied words are sorted by insertion. Returns how many long, unsorted ones it has put in `runs`."""
    shift, found, start, is_sorted = np.uint64(row_bits), 0, 0, True
    for at in range(len(words)):
        order[at] = words[at] & (_ONE << shift) - _ONE
    for at in range(1, len(words) + 1 if may_tie else 0):
        if at < len(words) and (words[at] ^ words[at - 1]) >> shift == 0:
            is_sorted &= keys[np.uint64(order[at])] >= keys[np.uint64(order[at - 1])]
            continue
        if not is_sorted and at - start > _SHORT_RUN:
            runs[found, 0], runs[found, 1] = start, at
            found += 1
        elif not is_sorted:
            for inserted in range(start + 1, at):
                row, to = order[inserted], inserted
                while to > start and keys[order[to - 1]] > keys[row]:
                    order[to] = order[to - 1]
                    to -= 1
                order[to] = row
        start, is_sorted = at, True
    return found


@lean_kernel
def _search(padded: Array, bounds: int, keys: Array, counts: Array) -> None:
    """A step of the binary search is taken for many keys at a time, so that none waits for its last load."""
    for start in range(0, len(keys), 512):
        lot, found, step = keys[start : start + 512], counts[start : start + 512], len(padded) // 2
        for row in range(len(lot)):
            found[row] = 0
        while step:
            for row in range(len(lot)):
                found[row] += step * (padded[np.uint64(found[row] + step - 1)] <= lot[row])
            step //= 2
        for row in range(len(lot)):
            found[row] = min(found[row], bounds)
