"""Which rows are copies of an earlier one. A class is named by its first row, whose rank knows the others."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.data.nodes.routing import Routed, equal_bounds, homes_by_range
from mapfold.jit.integer_set import IntegerSet
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, Classes, positions_by_label
from mapfold.runtime.comm.ranks import world


@dataclass(frozen=True)
class Known:
    """Some rows, under local numbers that keep their order, with the whole classes of some of them."""

    classes: Classes
    rows: IntegerSet | None = None  # None for all

    def places(self, rows: Array) -> Array:
        return rows if self.rows is None else self.rows.places(rows)

    def numbers(self, places: Array) -> Array:
        return places if self.rows is None else self.rows.members[places]

    def local(self, pairs: Entries) -> Entries:
        return Entries(self.places(pairs.rows), self.places(pairs.columns), pairs.stated)

    def original(self, pairs: Entries) -> Entries:
        return Entries(self.numbers(pairs.rows), self.numbers(pairs.columns), pairs.stated)


class Copies:
    """Methods are collective."""

    def __init__(self, rows: int, pairs: Entries) -> None:
        """`pairs` are any of the (first row, copy)."""
        self.rows, self.bounds, self.count = rows, equal_bounds(rows), world().total(len(pairs))
        with statistics.phase("collate"):
            self._own = Entries(*Routed(homes_by_range(pairs.rows, self.bounds), pairs.rows, pairs.columns).arrived)
        self._all = Known(Classes(_firsts(rows, self._own))) if world().size == 1 else None

    def known(self, classes: Iterable[Array], others: Iterable[Array] = ()) -> Known:
        """These classes with their members, and these other rows."""
        if self._all:
            return self._all
        with statistics.phase("collate"):
            asked = self._set(classes)
            pairs = self._of(asked.members) if self.count else self._own
            rows = self._set([asked.members, pairs.columns, self._set(others).members])
            return Known(
                Classes(_firsts(len(rows), Entries(rows.places(pairs.rows), rows.places(pairs.columns)))), rows
            )

    def firsts_of_own(self) -> Array:
        """The class of each row in this rank's range."""
        start, stop = self.bounds[world().rank : world().rank + 2]
        firsts, copies = Routed(
            homes_by_range(self._own.columns, self.bounds), self._own.rows, self._own.columns
        ).arrived
        return _firsts(stop - start, Entries(firsts - start, copies - start)) + np.int32(start)

    def _set(self, parts: Iterable[Array]) -> IntegerSet:
        distinct = [IntegerSet([part], len(part), self.rows).members for part in parts]
        return IntegerSet(distinct, sum(map(len, distinct)), self.rows)

    def _of(self, classes: Array) -> Entries:
        homes = positions_by_label(homes_by_range(classes, self.bounds))
        asked = world().exchange({rank: classes[at] for rank, at in homes})
        answers = {rank: self._own.take(np.isin(self._own.rows, own)) for rank, own in asked.items()}
        return Entries.join(list(world().exchange({rank: own for rank, own in answers.items() if len(own)}).values()))


def _firsts(rows: int, pairs: Entries) -> Array:
    firsts = np.arange(rows, dtype=np.int32)
    firsts[pairs.columns] = pairs.rows
    return firsts
