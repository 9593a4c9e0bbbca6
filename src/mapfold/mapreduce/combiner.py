"""One thread's running states for a built-in fold, for one kind of key and one kind of value.

While there are few keys, a hash table holds them. A table that outgrows the cache costs a miss or two for each pair,
so from then on pairs wait, sorted into buckets by hash. When enough are waiting, each bucket in turn is merged with its
earlier states in a small table of its own. Memory is then read in order, and no large table is held.
"""

from collections.abc import Callable

import numpy as np

from mapfold.mapreduce.accumulators import Folding
from mapfold.mapreduce.batch import Batch
from mapfold.mapreduce.columns import is_objects
from mapfold.mapreduce.numbering import numbering_for
from mapfold.runtime.arrays import grown
from mapfold.runtime.splits import spans

BUCKETS = 128
_CACHED_BYTES = 1 << 21
_EARLY_KEYS = 1 << 15
_LEAST_WAITING = 1 << 26
_ROWS_AT_ONCE = 1 << 15


class HashTable:
    def __init__(self, how: Folding, like: Batch, expected: int = 0) -> None:
        self._numbering, self._how, self._states = numbering_for(like.keys, expected), how, how.empty(expected)
        self._latest = np.empty(0, np.int64)

    def __len__(self) -> int:
        return self._numbering.count

    @property
    def nbytes(self) -> int:
        return self._numbering.nbytes + self._states.nbytes

    @property
    def misses_the_cache(self) -> bool:
        """A large table still does well if most pairs have keys that came early, as the common words of a text do."""
        return self.nbytes > _CACHED_BYTES and 4 * int((self._latest >= _EARLY_KEYS).sum()) > len(self._latest)

    def absorb(self, batch: Batch, step: Callable[..., None]) -> None:
        """`step` is the accumulator's `add` for values, or its `merge` for states."""
        for span in spans(len(batch), _ROWS_AT_ONCE):
            numbers = self._numbering.number(batch.keys[span])
            self._states = grown(self._states, len(self), self._how.start)
            step(self._states, numbers, batch.values[span])
            self._latest = numbers

    def batch(self) -> Batch:
        return Batch(self._numbering.keys(), self._states[: len(self)])


def merged(how: Folding, states: list[Batch], values: list[Batch], *, are_merged: bool = True) -> list[Batch]:
    """One batch with a state for each key, or none if there are no keys.

    `are_merged` says that no batch of states has a key twice, and that all keys are of one kind.
    """
    states, values = list(filter(len, states)), list(filter(len, values))
    if not values and (not states or (len(states) == 1 and are_merged)):
        return states
    states = states if are_merged else [Batch.join(states)]
    table = HashTable(how, [*states, *values][0], max(map(len, states), default=0) * 5 // 4)
    for batches, step in ((states, how.merge), (values, how.add)):
        if batches:
            table.absorb(Batch.join(batches), step)
    return [table.batch().compacted()]


class _Bucketed:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._bounds = batch.by_hash(BUCKETS)

    def bucket(self, number: int) -> Batch:
        return self._batch[self._bounds[number] : self._bounds[number + 1]]


class Combiner:
    def __init__(self, how: Folding, like: Batch, limit: int) -> None:
        self._how, self._limit = how, limit
        self.table: HashTable | None = HashTable(how, like)
        self._may_bucket = not is_objects(like.keys)
        self._buckets: list[list[Batch]] = []
        self._waiting: list[_Bucketed] = []
        self._state_bytes = self._waiting_bytes = 0

    @property
    def is_full(self) -> bool:
        return 2 * (self._state_bytes if self.table is None else self.table.nbytes) > self._limit

    def add(self, batch: Batch) -> None:
        """Keys are canonical."""
        if self.table is not None:
            self.table.absorb(batch, self._how.add)
            if self._may_bucket and self.table.misses_the_cache:
                self.use_buckets()
            return
        self._waiting.append(_Bucketed(batch))
        self._waiting_bytes += batch.nbytes
        # Waiting for twice the states' size keeps the work of merging them again in proportion.
        if self._waiting_bytes > min(max(_LEAST_WAITING, 2 * self._state_bytes), self._limit - self._state_bytes):
            for number in range(BUCKETS):
                self._buckets[number] = self.take_bucket(number)
            self._waiting, self._waiting_bytes = [], 0
            self._state_bytes = sum(states.nbytes for bucket in self._buckets for states in bucket)

    def use_buckets(self) -> None:
        if self.table is not None:
            states, self.table = _Bucketed(self.table.batch()), None
            self._buckets = [[states.bucket(number)] for number in range(BUCKETS)]

    def take_bucket(self, number: int) -> list[Batch]:
        """Its states, with all that waits for it. Threads may take different buckets at once."""
        states, self._buckets[number] = self._buckets[number], []
        return merged(self._how, states, [waiting.bucket(number) for waiting in self._waiting])
