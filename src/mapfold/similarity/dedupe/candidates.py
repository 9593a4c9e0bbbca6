"""Groups the suspects by their rarest shingles, and finds each one's earliest candidates there (after Xiao's PPJoin).

Two texts share no more shingles than either has from their rarest shared one on. So each of a text's shingles caps the
size of a match that starts there, and the text joins its group if a match could be that small. Where the cap is below
its own size it is weak, and two weak members cannot match. So texts that share only a long header are never compared.

In a group of a common shingle, a member also has a sketch: the parity of its shingles in each of 512 buckets. Two texts
differ in at least as many shingles as their sketches do in bits, which refutes most pairs of loose copies on the spot.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.jit.intrinsics import bit_count
from mapfold.runtime.arrays import Array, positions_by_label, stable_order
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold
from mapfold.runtime.threads import thread_count
from mapfold.similarity.dedupe.suspects import Suspects, Texts
from mapfold.similarity.reading.shingles import SHINGLE_BITS

#: A suspect's state. Below WAITING, it is a level, and asks each group for 2 ** level candidates. From there up to KEPT
#: it is WAITING and a level. The states from KEPT on are final.
WAITING, KEPT, DROPPED, UNMATCHED = 64, 128, 129, 130
#: A proposal is the suspect's number and then its candidate's, in 32 bits each. With this bit, that candidate is the
#: first that a group has left out.
HORIZON = 1 << 31

#: A member has the shingle before this one, and the place of any sketch.
_MEMBER = np.dtype(
    [("key", "i8"), ("size", "i4"), ("cap", "i4"), ("earlier", "u8"), ("unique", "i4"), ("sketch", "i4")]
)
_SKETCH_WORDS, _SKETCHED_GRADE = 8, 32
_MEMBER_COPIES, _RECENT = 3, 1 << 15
_NUMBER = _KEY_MASK = (1 << 31) - 1


class Groups(NamedTuple):
    starts: Array
    members: Array  # in the order of their numbers, which are their keys' low bits
    sketches: Array
    apart: float  # two that match differ in at most this share of the sum of their sizes


def grouped(suspects: Suspects, least: float) -> Splits[Groups]:
    """`least` is a Jaccard similarity. Collective."""
    most = int((1 - least) * suspects.shingles) + suspects.count
    partitions = suspects.lots.partitions(_MEMBER.itemsize * most, _MEMBER_COPIES)

    def cut(lot: int) -> Iterator[tuple[int, tuple[Array, Array]]]:
        texts = suspects.texts[lot].get()
        room = int((1 - least) * len(texts.shingles)) + 2 * len(texts.rows)
        members, homes = np.empty(room, _MEMBER), np.empty(room, np.uint32)
        sketches = np.zeros((len(texts.rows), _SKETCH_WORDS), np.uint64)
        count = _join_groups(
            texts, suspects.numbers(lot), least, (_KEY_MASK, len(partitions)), members, homes, sketches
        )
        for partition, at in positions_by_label(homes[:count]):
            own = members.take(at)
            sketched = np.flatnonzero(own["sketch"] >= 0)
            wanted, own["sketch"][sketched] = np.unique(own["sketch"][sketched], return_inverse=True)
            yield partition, (own, sketches[wanted])

    def group(partition: int, _: int) -> Groups:
        parts = arrived.pop(partition, [])
        require(
            "the texts that share a rare shingle", each=_MEMBER_COPIES * thread_count() * sum(p.nbytes for p in parts)
        )
        own = [(np.empty(0, _MEMBER), np.empty((0, _SKETCH_WORDS), np.uint64)), *map(Stored.get, parts)]
        members = np.concatenate([part.view(np.int64) for part, _ in own]).view(_MEMBER)
        earlier = np.cumsum([0, *(len(sketches) for _, sketches in own[:-1])], dtype=np.int32)
        members["sketch"] += np.repeat(earlier, [len(part) for part, _ in own]) * (members["sketch"] >= 0)
        members = members.take(stable_order(members["key"].copy()))
        starts = np.zeros(len(members) // 2 + 2, np.int64)
        count = _close_groups(members, starts)
        sketches = np.concatenate([sketches for _, sketches in own])
        return Groups(starts[: count + 1].copy(), members[: starts[count]].copy(), sketches, (1 - least) / (1 + least))

    arrived = shuffle("group", suspects.lots.numbers(), cut, partitions.owners)
    return hold("group", partitions, group)


def proposals(groups: Groups, states: Array, only_kept: bool, room: int) -> Iterator[Array]:
    """About `room` at a time, in order. With `only_kept`, a suspect that is undecided is no candidate."""
    longest = int(np.diff(groups.starts).max(initial=0))
    lists, found = np.empty((2, longest), np.int64), np.empty(room + longest + 1, np.int64)
    place, recent = np.zeros(4, np.int64), np.full(_RECENT, -1)
    while place[0] < len(groups.starts) - 1:
        yield distinct(found[: _propose(groups, states, only_kept, room, lists, recent, place, found)])


def distinct(keys: Array) -> Array:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


@lean_kernel
def _join_groups(
    texts: Texts, numbers: Array, least: float, bits: tuple[int, int], members: Array, homes: Array, sketches: Array
) -> int:
    """A key has only some bits of its shingle, so groups may fall together, and even hold a text twice."""
    (mask, partitions), count = bits, 0
    for text in range(len(numbers)):
        size, own = texts.sizes[text], texts.shingles[texts.offsets[text] : texts.offsets[text + 1]]
        is_sketched = False
        for place in range(len(own)):
            if len(own) - place < least * size:
                break
            member, hashed = members[count], mixed(own[place], 0)
            member.key = np.int64(hashed & np.uint64(mask)) << 31 | numbers[text]
            member.size, member.cap = size, min((len(own) - place) * (1 + least) / least - size, _NUMBER)
            member.earlier, member.unique = own[place - 1] if place else np.uint64(numbers[text]), size - len(own)
            is_sketched = own[place] >> np.uint64(SHINGLE_BITS) >= _SKETCHED_GRADE
            member.sketch = text if is_sketched else -1
            homes[count], count = (hashed >> np.uint64(32)) * np.uint64(partitions) >> np.uint64(32), count + 1
        for shingle in own[: len(own) * is_sketched]:
            sketches[text, shingle % np.uint64(_SKETCH_WORDS)] ^= np.uint64(1) << (shingle >> np.uint64(8)) % np.uint64(
                64
            )
    return count


@lean_kernel
def _close_groups(members: Array, starts: Array) -> int:
    """Keeps the members that another could match, and the groups that have two such. Returns their number."""
    first = count = 0
    while first < len(members):
        stop, smallest, kept = first, _NUMBER, starts[count]
        while stop < len(members) and members[stop].key >> 31 == members[first].key >> 31:
            stop, smallest = stop + 1, min(smallest, members[stop].size)
        for place in range(first, stop):
            if members[place].cap >= smallest:
                members[kept], kept = members[place], kept + 1
        if kept - starts[count] > 1:
            starts[count + 1], count = kept, count + 1
        first = stop
    return count


@helper
def _are_apart(groups: Groups, one: Any, other: Any) -> bool:
    differences = one.unique + other.unique
    if min(one.sketch, other.sketch) >= 0:
        left, right = groups.sketches[np.uint32(one.sketch)], groups.sketches[np.uint32(other.sketch)]
        for word in range(_SKETCH_WORDS):
            differences += bit_count(left[word] ^ right[word])
    return bool(differences > groups.apart * (one.size + other.size))


@lean_kernel
def _propose(
    groups: Groups, states: Array, only_kept: bool, room: int, lists: Array, recent: Array, place: Array, found: Array
) -> int:
    """`place` has the group, the member, and the lengths of the lists: of all candidates so far, and of the strong."""
    members, count = groups.members, 0
    group, position, every, strong = place[0], place[1], place[2], place[3]
    while group < len(groups.starts) - 1 and count < room:
        own = members[position]
        number, is_strong = own.key & _NUMBER, own.cap >= own.size
        state = states[number]
        if state < WAITING:
            wanted = 1 << state
            for other in lists[0, :every] if is_strong else lists[1, :strong]:
                member = members[other]
                if member.size > own.cap or own.size > member.cap or member.key == own.key:
                    continue
                if wanted and member.earlier == own.earlier:  # that shingle's group sees to this pair
                    wanted -= 1
                    continue
                if wanted and _are_apart(groups, own, member):
                    continue
                key = number << 32 | member.key & _NUMBER | (0 if wanted else HORIZON)
                slot = mixed(key, 0) % np.uint64(_RECENT)  # a pair shares many groups
                found[count], count, recent[slot] = key, count + (recent[slot] != key), key
                if not wanted:
                    break
                wanted -= 1
        if state == KEPT or (state < KEPT and not only_kept):
            lists[0, every], lists[1, strong] = position, position
            every, strong = every + 1, strong + is_strong
        position += 1
        if position == groups.starts[group + 1]:
            group, every, strong = group + 1, 0, 0
    place[0], place[1], place[2], place[3] = group, position, every, strong
    return count
