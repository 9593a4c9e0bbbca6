"""Joins by collating both sides together. A key's right values come first, so its left ones can stream past them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Number
from operator import itemgetter
from typing import Any

from mapfold.mapreduce.batch import Batch, Record, Stream
from mapfold.mapreduce.columns import is_objects, to_objects
from mapfold.mapreduce.steps import Mapper
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.threads import releases_gil

RIGHT, LEFT = 0, 1
#: For each kind of join, whether it keeps the left and the right pairs that have no match.
_KEEPS = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}
_FEW = 1024


class Join:
    def __init__(self, how: str) -> None:
        check_choice("how", how, _KEEPS)
        self._how = how
        self._key_types: set[tuple[int, type]] = set()

    def noted(self, side: int, stream: Stream) -> Stream:
        """The same pairs, whose keys' types are noted as they pass."""

        def note(batch: Batch) -> Batch:
            keys = to_objects(batch.keys if is_objects(batch.keys) else batch.keys[:1])
            self._key_types.update((side, kind) for kind in set(map(type, keys)))
            return batch

        return Stream(batches=map(note, stream.batches()))

    def refuse_unlike_keys(self) -> None:
        """As when one file's ids were read as numbers and the other's as text. Collective."""
        families = {
            (side, "text" if issubclass(kind, str) else "numbers" if issubclass(kind, Number) else "other")
            for side, kind in world().union(self._key_types)
            if kind is not type(None)
        }
        if families in ({(LEFT, "text"), (RIGHT, "numbers")}, {(LEFT, "numbers"), (RIGHT, "text")}):
            raise InputError(
                "one side of the join has numbers for keys and the other has text, so nothing could match; "
                "give them one type, as from_table(..., text=[column]) does"
            )

    def reducer(self) -> Mapper:
        return releases_gil(_joiner(*_KEEPS[self._how]))


def tagger(side: int) -> Mapper:
    return releases_gil(lambda key, value: [(key, (side, value))])


def _joiner(keeps_left: bool, keeps_right: bool) -> Mapper:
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
