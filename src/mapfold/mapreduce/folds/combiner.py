"""One thread's running states for a built-in fold, for one kind of key and one kind of value.

While there are few keys, a hash table holds them. A table that outgrows the cache costs a miss or two for each pair,
so from then on pairs wait, sorted into buckets by hash. When enough are waiting, each bucket in turn is merged with its
earlier states in a small table of its own. Memory is then read in order, and no large table is held.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mapfold.jit.gather import sorted_by_label
from mapfold.jit.hashing import ranges_of
from mapfold.mapreduce.columns.batch import Batch
from mapfold.mapreduce.columns.column import Column, column_bytes, is_words, take
from mapfold.mapreduce.columns.numbering import KeyWords, RowNumbering, numbering_for
from mapfold.mapreduce.folds.accumulators import Folding
from mapfold.runtime.arrays import grown
from mapfold.runtime.splits import spans

BUCKETS = 128
_CACHED_BYTES = 1 << 21
_EARLY_KEYS = 1 << 15
_LEAST_BUCKETED = 1 << 18  # fewer pairs would not repay the calls for each bucket
_LEAST_WAITING = 1 << 27
_ROWS_AT_ONCE = 1 << 16


class HashTable:
    def __init__(self, how: Folding, numbering: Any, expected: int = 0) -> None:
        self.numbering, self._how, self._states = numbering, how, how.empty(expected)
        self._latest = np.empty(0, np.int64)

    def __len__(self) -> int:
        return self.numbering.count

    @property
    def nbytes(self) -> int:
        return self.numbering.nbytes + self._states.nbytes

    @property
    def misses_the_cache(self) -> bool:
        """A large table still does well if most pairs have keys that came early, as the common words of a text do."""
        return self.nbytes > _CACHED_BYTES and 4 * int((self._latest >= _EARLY_KEYS).sum()) > len(self._latest)

    def absorb(self, batch: Batch, step: Callable[..., None]) -> None:
        """`step` is the accumulator's `add` for values, or its `merge` for states."""
        lots = -(-len(batch) // _ROWS_AT_ONCE)
        for span in spans(len(batch), -(-len(batch) // lots)):
            numbers = self.numbering.number(batch.keys[span])
            self._states = grown(self._states, len(self), self._how.start)
            step(self._states, numbers, batch.values[span])
            self._latest = numbers

    def batch(self) -> Batch:
        return Batch(self.numbering.keys(), self._states[: len(self)])


def merged(how: Folding, states: list[Batch]) -> list[Batch]:
    """As `folded_whole`, where no batch has a key twice."""
    return states if len(states := list(filter(len, states))) < 2 else folded_whole(how, states, [])


def folded_whole(
    how: Folding, states: list[Batch], values: list[Batch], numbering: Callable[[Column, int], Any] = numbering_for
) -> list[Batch]:
    """One batch with a state for each key, or none if there are no keys."""
    expected = max(map(len, states), default=0) * 5 // 4
    steps = [(Batch.join(own), step) for own, step in ((states, how.merge), (values, how.add)) if any(own)]
    if not steps:
        return []
    table = HashTable(how, numbering(steps[0][0].keys, expected), expected)
    for batch, step in steps:
        table.absorb(batch, step)
    return [table.batch().compacted()]


class _Bucketed:
    """Its keys are rows of words."""

    def __init__(self, batch: Batch, coding: KeyWords) -> None:
        words, values = coding.words(batch.keys), batch.values
        is_empty = isinstance(values, np.ndarray) and not values.size
        carried = [] if is_empty else [values] if is_words(values) else [np.arange(len(batch))]
        moved, self._bounds = sorted_by_label(ranges_of(coding.hashes(words), BUCKETS), BUCKETS, [*words, *carried])
        self._keys, self.nbytes = moved[: len(words)].T, moved.nbytes
        if is_empty or is_words(values):
            self._values = values if is_empty else moved[-1].view(values.dtype)
        else:
            self._values = take(values, moved[-1])
            self.nbytes += column_bytes(self._values)

    def bucket(self, number: int) -> Batch:
        span = slice(self._bounds[number], self._bounds[number + 1])
        return Batch(self._keys[span], self._values[span])


class Combiner:
    def __init__(self, how: Folding, example: Batch, limit: int) -> None:
        self._how, self._limit, numbering = how, limit, numbering_for(example.keys)
        self.table: HashTable | None = HashTable(how, numbering)
        self._coding: Any = getattr(numbering, "coding", None)  # objects have none, and stay in the table
        self._buckets: list[list[Batch]] = []
        self._waiting: list[_Bucketed] = []
        self._rows = self._state_bytes = self._waiting_bytes = 0

    @property
    def is_full(self) -> bool:
        return 2 * (self._state_bytes + self._coding.nbytes if self.table is None else self.table.nbytes) > self._limit

    def add(self, batch: Batch) -> None:
        """Keys are canonical."""
        if self.table is not None:
            self.table.absorb(batch, self._how.add)
            self._rows += len(batch)
            if self._coding and self._rows > _LEAST_BUCKETED and self.table.misses_the_cache:
                self.use_buckets()
            return
        self._waiting.append(_Bucketed(batch, self._coding))
        self._waiting_bytes += self._waiting[-1].nbytes
        # Waiting for twice the states' size keeps the work of merging them again in proportion.
        if self._waiting_bytes > min(max(_LEAST_WAITING, 2 * self._state_bytes), self._limit - self._state_bytes):
            for number in range(BUCKETS):
                self._buckets[number] = self._merged_bucket(number)
            self._waiting, self._waiting_bytes = [], 0
            self._state_bytes = sum(states.nbytes for bucket in self._buckets for states in bucket)

    def use_buckets(self) -> None:
        if self.table is not None:
            states, self.table = _Bucketed(self.table.batch(), self._coding), None
            self._buckets = [[states.bucket(number)] for number in range(BUCKETS)]

    def take_bucket(self, number: int) -> list[Batch]:
        """Its states, with all that waits for it. Threads may take different buckets at once."""
        return [Batch(self._coding.keys(states.keys), states.values) for states in self._merged_bucket(number)]

    def _merged_bucket(self, number: int) -> list[Batch]:
        states, self._buckets[number] = self._buckets[number], []
        values = [waiting.bucket(number) for waiting in self._waiting]
        return folded_whole(self._how, states, values, lambda rows, expected: RowNumbering(rows.shape[1], expected))
