"""Finds the distinct values among those that the ranks read, such as a graph's names or a vocabulary.

A thread turns its values into places in a dictionary. Dictionaries are sent away before they grow large: each value
goes to the rank that its hash picks, whose table has it once. When the values have been given their meanings, such as
their numbers in order, those come back for each dictionary. So a rank holds about its share of the distinct values.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mapfold.data.nodes.extent import Extent, Sketch
from mapfold.data.nodes.routing import homes_by_hash
from mapfold.jit.gather import taken
from mapfold.jit.numbering import Texts, Words
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, as_type, grown, positions_by_label
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import fits, working_bytes
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.splits import Splits, spans
from mapfold.runtime.tasks import hold
from mapfold.runtime.threads import thread_count

T = TypeVar("T")
R = TypeVar("R")

#: Below this, sending a dictionary away costs more than it saves.
_LEAST_SENT_BYTES = 1 << 22
_MOVING_BYTES, _SPLITS_IN_A_WAVE = 1 << 22, 2


class _Table:
    """Numbers int64 or large text in the order of first sight, and adds up their counts."""

    def __init__(self, kind: pa.DataType, expected: int = 0) -> None:
        self._kind, self._counts = kind, np.zeros(0, np.int64)
        self.numbering: Any = Words(1, expected) if kind == pa.int64() else Texts(kind, expected)

    def number(self, column: pa.Array, counts: Array | None) -> Array:
        """Values that come with counts are distinct."""
        if not len(column):
            return np.empty(0, np.int32)
        column = as_type(column, self._kind)
        places = self.numbering.number([column.to_numpy()] if self._kind == pa.int64() else column).astype(np.int32)
        if counts is not None:
            self._counts = grown(self._counts, self.numbering.count)
            self._counts[places] += counts
        return places

    def contents(self) -> tuple[pa.Array, Array | None]:
        keys = self.numbering.keys()
        values = pa.array(keys[:, 0].copy()) if self._kind == pa.int64() else keys
        return values, self._counts[: len(values)].copy() if len(self._counts) else None


@dataclass
class _Question:
    rank: int
    dictionary: int
    places: Stored[Array] = field(repr=False)  # in the table


class Directory:
    def __init__(self, kind: pa.DataType) -> None:
        self.kind, self._store, self._numbers = kind, Store(), count()
        self._idle: list[tuple[int, _Table]] = []
        self._full: list[tuple[int, Stored[tuple[pa.Array, Array | None]]]] = []
        self._homes: dict[int, Stored[Array]] = {}  # by dictionary, the rank of each value
        self._expected = 0  # values in a dictionary, going by the last
        self._questions: list[_Question] = []
        self._extent = Extent(0, 0)
        #: Takes the table's place if that outgrows the budget, so that the refusal can say what is needed.
        self._sketch: Sketch | None = None

    @cached_property
    def _table(self) -> _Table:
        """Made when needed, since integers that lie close together never come here."""
        return _Table(self.kind)

    def code(self, columns: Sequence[pa.Array], counts: Array | None = None) -> tuple[int, list[Array]]:
        """The number of a dictionary, and each value's int32 place in it. From any thread, within `hold`."""
        try:
            number, dictionary = self._idle.pop()
        except IndexError:
            number, dictionary = next(self._numbers), _Table(self.kind, self._expected)
        places = [dictionary.number(column, counts) for column in columns]
        if dictionary.numbering.nbytes > working_bytes():
            self._full.append((number, self._store.put(dictionary.contents())))
        else:
            self._idle.append((number, dictionary))
        return number, places

    def hold(self, phase: str, splits: Splits[T], work: Callable[[int, T], R]) -> Splits[R]:
        """As the runtime's `hold`, for work that calls `code`. Collective."""
        ranks, splits, held = world(), splits.dealt(), list[Splits[R]]()
        width = ranks.total(_SPLITS_IN_A_WAVE * thread_count()) if ranks.size > 1 else len(splits) + 1
        for wave in spans(len(splits), width):
            held.append(hold(phase, splits.part(wave), lambda index, split, at=wave.start: work(at + index, split)))  # type: ignore[misc]
            size = sum(dictionary.numbering.nbytes for _, dictionary in self._idle)
            is_due = bool(self._full) or (size > _LEAST_SENT_BYTES and size > _ahead() * self._table.numbering.nbytes)
            if wave.stop == len(splits) or ranks.any(is_due):
                with statistics.phase(phase):
                    self._send()
        return Splits.chain(held)

    def extent(self) -> Extent:
        """Of this rank's share. Unless its `table_bytes` fit, there are no `contents`."""
        if self._sketch is None:
            return self._extent
        guess = self._sketch.extent()
        return Extent(max(guess.count, self._extent.count), max(guess.nbytes, self._extent.nbytes))

    def contents(self) -> tuple[pa.Array, Array]:
        """This rank's share of the distinct values, and their counts if they came with any. It ends the coding."""
        values, counts = self._table.contents()
        del self._table
        return values, np.empty(0, np.int64) if counts is None else counts

    def answer(self, meanings: Array) -> Callable[[int], Array]:
        """From a number for each of the `contents`, one for each place in a given dictionary. Collective."""
        parts: dict[int, dict[int, Stored[Array]]] = {number: {} for number in self._homes}

        def answers() -> Iterator[tuple[int, tuple[int, Array]]]:
            while self._questions:
                asked = self._questions.pop()
                yield asked.rank, (asked.dictionary, meanings.take(asked.places.get()))

        def receive(rank: int, answer: tuple[int, Array]) -> None:
            parts[answer[0]][rank] = self._store.put(answer[1])

        world().deliver(answers(), receive, _MOVING_BYTES)
        found = {}
        while parts:
            number, own = parts.popitem()
            homes = self._homes.pop(number).get()
            whole = np.empty(len(homes), meanings.dtype)
            for rank, at in _by_home(homes):
                whole[at] = own[rank].get()
            found[number] = self._store.put(whole)
        return lambda number: found[number].get()

    def _send(self) -> None:
        def questions() -> Iterator[tuple[int, tuple[int, pa.Array, Array | None]]]:
            while self._idle or self._full:
                number, held = (self._idle or self._full).pop()
                values, counts = held.contents() if isinstance(held, _Table) else held.get()
                del held
                self._expected = len(values)
                homes = homes_by_hash(values).astype(np.min_scalar_type(world().size))
                self._homes[number] = self._store.put(homes)
                for rank, at in sorted(_by_home(homes), key=lambda pair: (pair[0] - world().rank - 1) % world().size):
                    own = values if isinstance(at, slice) else taken(values, at)
                    yield rank, (number, own, None if counts is None else counts[at])

        world().deliver(questions(), self._take, _MOVING_BYTES)

    def _take(self, rank: int, question: tuple[int, pa.Array, Array | None]) -> None:
        dictionary, values, counts = question
        if self._sketch:
            self._sketch.add(values)
            return
        self._questions.append(_Question(rank, dictionary, self._store.put(self._table.number(values, counts))))
        numbering = self._table.numbering
        self._extent = Extent(numbering.count, 8 * numbering.count + getattr(numbering, "text_bytes", 0))
        if not fits(each=self._extent.table_bytes):
            self._sketch = Sketch()
            self._sketch.add(self._table.contents()[0])
            self._table, self._questions = _Table(self.kind), []


def _ahead() -> float:
    """How much larger than its table a rank's dictionaries may be. On few ranks they can come to hold most repeats."""
    return 4 / world().size if world().size < 8 else 0.5


def _by_home(homes: Array) -> list[tuple[int, Array | slice]]:
    return [(0, slice(None))] if world().size == 1 else list(positions_by_label(homes))
