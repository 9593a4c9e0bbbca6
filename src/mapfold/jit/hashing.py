"""Kernels that hash keys, sort them into ranges of hashes, and number the distinct ones in the order of first sight.

Tables use open addressing. Texts are handled 16 bytes at a time, since a loop over the
bytes of a short word ends at a branch that the processor cannot predict.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.jit.intrinsics import load_bytes, prefetch, store_bytes
from mapfold.runtime.arrays import Array, Index, read_only

#: Arrow's types for text and bytes, in the layout that the kernels read.
TEXT, BYTES = pa.large_string(), pa.large_binary()
#: How far past a text's end a kernel may write.
SPARE_BYTES = 16
HEAD_BYTES = 8
SHORT_BYTES, LONG = 15, -1
_PLACE_BITS, _PLACE = np.uint64(44), np.uint64((1 << 44) - 1)

_MIX, _STIR = np.uint64(0xA0761D6478BD642F), np.uint64(0xE7037ED1A0B428DB)
#: A larger table misses the cache, so what a row will need is fetched in stages, each this many rows after the last.
_CACHED_SLOTS, _AHEAD = 1 << 17, 16
_ONE, _HALF = np.uint64(1), np.uint64(32)
#: By a text's length, which bits of its two words it fills, and what is put in the second besides.
_MASKS = np.array(
    [(256 ** min(n, 8) - 1, 256 ** max(n - 8, 0) - 1, n << 56) for n in range(SHORT_BYTES + 1)]
    + [(0, 0, 2**64 + LONG)],
    np.uint64,
)


def text_buffers(column: Any) -> tuple[Array, Array]:
    """The offsets and bytes of an Arrow column of large text or bytes, read-only so that kernels see one type."""
    _, offsets, data = column.buffers()
    arrays = np.frombuffer(offsets, np.int64)[column.offset :][: len(column) + 1], np.frombuffer(data or b"", np.uint8)
    for array in arrays:
        array.flags.writeable = False
    return arrays


def text_column(kind: pa.DataType, offsets: Array, data: Array) -> pa.Array:
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)], 0)


def hashes_of(column: Any) -> Array:
    """uint64, of int64 in NumPy or of large text or bytes in Arrow."""
    hashes = np.empty(len(column), np.uint64)
    if isinstance(column, np.ndarray):
        hash_integers(read_only(column), hashes)
    else:
        hash_texts(*text_buffers(column), hashes)
    return hashes


@helper
def _mix(bits: Any) -> Any:
    """The top half picks a partition or a bucket."""
    bits = np.uint64(bits) * _MIX
    return (bits ^ (bits >> _HALF)) * _STIR


@helper
def _home(key: Any, mask: Any) -> Any:
    """From other bits than the range is, since the keys of a table often share that."""
    return _mix(key) >> np.uint64(20) & mask


@helper
def _sixteen(data: Array, start: int, count: int) -> tuple[Any, Any]:
    """Up to 16 bytes as two numbers, padded with zeros."""
    if start + 16 <= len(data):
        return load_bytes(data, start, count), load_bytes(data, start + 8, count - 8)
    low = high = np.uint64(0)
    for position in range(min(count, 16)):
        byte = np.uint64(data[start + position]) << np.uint64(position % 8 * 8)
        low, high = (low | byte, high) if position < 8 else (low, high | byte)
    return low, high


@helper
def copy_text(data: Array, start: int, length: int, target: Array, at: int) -> None:
    """It may write up to SPARE_BYTES of anything past the text."""
    if length <= 16 and start + 16 <= len(data):
        store_bytes(target, at, load_bytes(data, start, 8))
        store_bytes(target, at + 8, load_bytes(data, start + 8, 8))
        return
    done = 0
    while done < length:
        low, high = _sixteen(data, start + done, length - done)
        store_bytes(target, at + done, low)
        store_bytes(target, at + done + 8, high)
        done += 16


@lean_kernel
def hash_integers(keys: Array, hashes: Array) -> None:
    for row in range(len(keys)):
        hashes[row] = _mix(keys[row])


@lean_kernel
def hash_texts(offsets: Array, data: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        state = np.uint64(stop - start) * _STIR
        while start < stop:
            low, high = _sixteen(data, start, stop - start)
            state = _mix(state ^ low) + high
            state ^= state >> np.uint64(29)
            start += 16
        hashes[row] = _mix(state)


def ranges_of(hashes: Array, count: int) -> Array:
    """Which of so many equal ranges each lies in. The hashes are used up."""
    _to_ranges(hashes, count)
    return hashes.view(np.int64)


@lean_kernel
def _to_ranges(hashes: Array, count: int) -> None:
    for row in range(len(hashes)):
        hashes[row] = (hashes[row] >> _HALF) * np.uint64(count) >> _HALF


@helper
def _stirred(state: Any, word: int) -> Any:
    state = np.uint64(state) * _STIR
    return (state >> _HALF | state << _HALF) ^ np.uint64(word)


@helper
def _state_of_row(words: tuple[Array, ...], row: Any) -> Any:
    state = np.uint64(words[0][row])
    for column in range(1, len(words)):
        state = _stirred(state, words[column][row])
    return state


@helper
def _home_of_row(words: tuple[Array, ...], row: Any, mask: Any) -> Any:
    return _home(_state_of_row(words, row), mask)


@lean_kernel
def hash_rows(words: tuple[Array, ...], hashes: Array) -> None:
    for row in range(len(hashes)):
        hashes[row] = _mix(_state_of_row(words, np.uint64(row)))


@lean_kernel
def number_rows(
    words: tuple[Array, ...], slots: Array, seen: Array, count: int, numbers: Array, adds: bool
) -> tuple[int, int]:
    """A key is a row of the columns `words`, and `seen` has the known ones end to end.

    A slot holds a key's number plus one. A new key gets the next number or, unless the kernel `adds`, -1.
    Stops when `seen` is full; returns the rows done and the new count.
    """
    mask, width = np.uint64(len(slots) - 1), np.uint64(len(words))
    fetched = len(numbers) - 2 * _AHEAD if len(slots) > _CACHED_SLOTS else 0
    for position in range(len(numbers)):
        row = np.uint64(position)
        if position < fetched:
            prefetch(slots, _home_of_row(words, row + np.uint64(2 * _AHEAD), mask))
            slot = _home_of_row(words, row + np.uint64(_AHEAD), mask)
            prefetch(seen, (np.int64(slots[slot]) - 1) * len(words))
            prefetch(seen, (np.int64(slots[(slot + _ONE) & mask]) - 1) * len(words))  # the key may have moved on
        slot = _home_of_row(words, row, mask)
        while slots[slot]:
            start, differences = (slots[slot] - _ONE) * width, 0
            for column in range(len(words)):
                differences |= seen[start + np.uint64(column)] ^ words[column][row]
            if not differences:
                break
            slot = (slot + _ONE) & mask
        if adds and not slots[slot]:
            if count * len(words) == len(seen):
                return position, count
            for column in range(len(words)):
                seen[count * len(words) + column] = words[column][row]
            count += 1
            slots[slot] = count
        numbers[row] = np.int64(slots[slot]) - 1
    return len(numbers), count


@lean_kernel
def index_rows(seen: Array, slots: Array) -> None:
    mask = np.uint64(len(slots) - 1)
    for number in range(len(seen)):
        state = np.uint64(seen[number, 0])
        for column in range(1, seen.shape[1]):
            state = _stirred(state, seen[number, column])
        slot = _home(state, mask)
        while slots[slot]:
            slot = (slot + _ONE) & mask
        slots[slot] = number + 1


@lean_kernel
def texts_to_words(offsets: Array, data: Array, low: Array, high: Array) -> bool:
    """A text of up to 15 bytes as two words, with its length in the last byte. A longer one has LONG in `high`.

    Returns whether there was any such.
    """
    longest = 0
    for position in range(len(low)):
        row = np.uint64(position)
        start, length = offsets[row], offsets[row + _ONE] - offsets[row]
        kept = np.uint64(min(length, SHORT_BYTES + 1))
        if start + 16 <= len(data):
            first, second = load_bytes(data, start, 8), load_bytes(data, start + 8, 8)
        else:
            first, second = _sixteen(data, start, length)
        low[row], high[row] = first & _MASKS[kept, 0], second & _MASKS[kept, 1] | _MASKS[kept, 2]
        longest = max(longest, length)
    return longest > SHORT_BYTES


@lean_kernel
def words_to_texts(low: Array, high: Array, offsets: Array, data: Array) -> None:
    """The long ones come out empty."""
    for row in range(len(low)):
        store_bytes(data, offsets[row], low[row])
        store_bytes(data, offsets[row] + 8, high[row])
        offsets[row + 1] = offsets[row] + max(high[row] >> 56, 0)


@helper
def _slot_for(hashed: Any, record: int) -> Any:
    return np.uint64(hashed) >> _PLACE_BITS << _PLACE_BITS | np.uint64(record)


@lean_kernel
def number_texts(
    hashes: Array,
    texts: tuple[Array, Array],
    slots: Array,
    seen: Array,
    kept: tuple[Array, Array],
    count: int,
    numbers: Array,
    adds: bool,
) -> tuple[int, int]:
    """As `number_rows`, with hashes in `seen`. `texts` is offsets and bytes.

    `kept` is where each record starts, and the records, for which there is room: a text's number and length, and then
    its bytes. A slot holds the top of a hash and a record's place, so that a search touches two cache lines.
    """
    (offsets, data), (starts, records), mask = texts, kept, np.uint64(len(slots) - 1)
    fetched = len(hashes) - 2 * _AHEAD if len(slots) > _CACHED_SLOTS else 0
    for row in range(len(hashes)):
        if row < fetched:
            prefetch(slots, _home(hashes[row + 2 * _AHEAD], mask))
            prefetch(records, slots[_home(hashes[row + _AHEAD], mask)] & _PLACE)
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        slot, head = _home(hashes[row], mask), np.uint64(0)
        while slots[slot]:
            if (slots[slot] ^ np.uint64(hashes[row])) <= _PLACE:
                record: Any = np.int64(slots[slot] & _PLACE)
                head, done = load_bytes(records, record, 8), 0
                if np.int64(head >> _HALF) == length:
                    while done < length and _sixteen(data, start + done, length - done) == _sixteen(
                        records, record + HEAD_BYTES + done, length - done
                    ):
                        done += 16
                    if done >= length:
                        break
            slot = (slot + _ONE) & mask
        if not slots[slot]:
            if not adds:
                numbers[row] = -1
                continue
            if count == len(seen):
                return row, count
            head = np.uint64(length) << _HALF | np.uint64(count)
            store_bytes(records, starts[count], head)
            copy_text(data, start, length, records, starts[count] + HEAD_BYTES)
            slots[slot], seen[count] = _slot_for(hashes[row], starts[count]), hashes[row]
            starts[count + 1] = starts[count] + HEAD_BYTES + length
            count += 1
        numbers[row] = np.uint32(head)
    return len(hashes), count


@lean_kernel
def index_records(seen: Array, starts: Array, slots: Array) -> None:
    mask = np.uint64(len(slots) - 1)
    for number in range(len(seen)):
        slot = _home(seen[number], mask)
        while slots[slot]:
            slot = (slot + _ONE) & mask
        slots[slot] = _slot_for(seen[number], starts[number])


@lean_kernel
def texts_of_records(starts: Array, records: Array, ends: Array, texts: Array) -> None:
    for number in range(len(ends) - 1):
        length = starts[number + 1] - starts[number] - HEAD_BYTES
        copy_text(records, starts[number] + HEAD_BYTES, length, texts, ends[number])
        ends[number + 1] = ends[number] + length


@helper
def mixed(key: Index, salt: Index) -> np.uint64:
    """SplitMix64: random bits that depend on these two alone."""
    bits = np.uint64(key) + (np.uint64(salt) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
