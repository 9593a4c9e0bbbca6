"""Joins by collating both sides together. A key's right values come first, so its left ones can stream past them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from mapfold.mapreduce.batch import Record

RIGHT, LEFT = 0, 1
#: For each kind of join, whether it keeps the left and the right pairs that have no match.
KEEPS = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}
_FEW = 1024


def joiner(how: str) -> Callable[[Any, Sequence[tuple[int, Any]]], Iterator[Record]]:
    """A reducer over values tagged with their side."""
    keeps_left, keeps_right = KEEPS[how]

    def join(key: Any, tagged: Sequence[tuple[int, Any]]) -> Iterator[Record]:
        cut = bisect_left(tagged, LEFT, key=itemgetter(0))
        if cut == 0:
            yield from ((key, (left, None)) for _, left in (tagged if keeps_left else ()))
        elif cut == len(tagged):
            yield from ((key, (None, right)) for _, right in (tagged if keeps_right else ()))
        else:
            rights = tagged[:cut] if cut <= _FEW else None
            for _, left in islice(tagged, cut, None):
                yield from ((key, (left, right)) for _, right in rights or islice(tagged, cut))

    return join
