"""A stable sort of texts by their bytes, which for UTF-8 is the order of code points.

It is a radix sort from the front. Seven bytes of each text are copied into a number, with how many of them there are
in its lowest byte, so that most of the work never touches the texts. Ties go on to their next seven bytes.
"""

import numpy as np

from mapfold.jit.compiler import helper, kernel
from mapfold.runtime.arrays import Array

_BYTES = 7
_GOES_ON = _BYTES + 1
_SMALL = 32


def text_order(offsets: Array, data: Array) -> Array:
    count = len(offsets) - 1
    order = np.arange(count)
    _sort(offsets, data, order, np.empty(count, np.int64), np.empty((count, 2), np.int64), np.empty(257, np.int64))
    return order


@helper
def _prefix(offsets: Array, data: Array, text: int, depth: int) -> int:
    start = offsets[text] + depth
    length = min(offsets[text + 1] - start, _GOES_ON)
    prefix = 0
    if start + _BYTES <= len(data):  # read past the end and mask, which costs no branch
        for position in range(_BYTES):
            prefix = prefix << 8 | data[np.uint64(start + position)]
        spare = 8 * max(_BYTES - length, 0)
        prefix = prefix >> spare << spare
    else:
        for position in range(_BYTES):
            prefix = prefix << 8 | (data[start + position] if position < length else 0)
    return int(prefix << 4 | length)


@kernel
def _sort(offsets: Array, data: Array, order: Array, keys: Array, spare: Array, ends: Array) -> None:
    pending = [(0, len(order), 0, True)]
    while pending:
        start, stop, depth, load = pending.pop()
        differing = 0
        for at in range(start, stop):
            if load:
                keys[at] = _prefix(offsets, data, order[at], depth)
            differing |= keys[at] ^ keys[start]
        if stop - start <= _SMALL or not differing:
            for at in range(start + 1, stop if differing else start):
                key, text, to = keys[at], order[at], at
                while to > start and keys[to - 1] > key:
                    keys[to], order[to] = keys[to - 1], order[to - 1]
                    to -= 1
                keys[to], order[to] = key, text
            first = start
            for at in range(start + 1, stop + 1):
                if at == stop or keys[at] != keys[first]:
                    if at - first > 1 and keys[first] & 15 == _GOES_ON:
                        pending.append((first, at, depth + _BYTES, True))
                    first = at
            continue
        shift = 0
        while differing >> shift > 255:
            shift += 1
        for digit in range(257):
            ends[digit] = 0
        for at in range(start, stop):
            spare[at, 0], spare[at, 1] = keys[at], order[at]
            ends[(keys[at] >> shift & 255) + 1] += 1
        ends[0] = start
        for digit in range(256):
            if ends[digit + 1] > 1:
                pending.append((ends[digit], ends[digit] + ends[digit + 1], depth, False))
            ends[digit + 1] += ends[digit]
        for at in range(start, stop):
            digit = spare[at, 0] >> shift & 255
            keys[ends[digit]], order[ends[digit]] = spare[at, 0], spare[at, 1]
            ends[digit] += 1
