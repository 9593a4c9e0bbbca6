"""A table whose keys are the integers below a known size, and whose values are numbers or arrays of one shape.

A partition is a range of keys, stored as an array with a flag for each key that is there. A rank's updates wait in a
log. If that outgrows an array with a state for every key, they are added to such an array instead. Either way the
barrier sends states, and not single updates.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import Batch
from mapfold.mapreduce.columns.column import Column, is_objects, to_objects
from mapfold.mapreduce.columns.fields import as_column
from mapfold.mapreduce.columns.structs import is_struct
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, plain, positions_by_label
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import spare, working_bytes
from mapfold.runtime.memory.store import Stored
from mapfold.runtime.splits import Splits
from mapfold.runtime.threads import parallel
from mapfold.tables.dense_updates import Overflows, Updates, dense_accumulator, overflow
from mapfold.tables.storage import Staged, Storage, Writes
from mapfold.tables.write_log import PUT, UPDATE, with_default

#: A verb, rows of a partition, and their values or states.
_Write = tuple[str, Any, Array]


@dataclass
class _Part:
    values: Array
    present: Array

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.present.nbytes

    def write(self, verb: str, rows: Any, values: Array) -> None:
        self.present[rows] = verb == PUT
        self.values[rows] = values if verb == PUT else 0


class DenseStorage(Storage):
    def __init__(self, accumulate: str, bounds: list[int], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        super().__init__(accumulate, len(bounds) - 1)
        self.bounds, self.shape, self.dtype = bounds, shape, dtype
        self._overflows = Overflows()
        self._how = dense_accumulator(accumulate, shape, dtype, self._overflows)
        self._updates: Updates | None = None
        self._logged: list[Stored[Batch]] = []
        self._logged_bytes = 0
        self._lock = threading.Lock()

    @property
    def update_bytes(self) -> int:
        """What a state for every key takes."""
        return self.bounds[-1] * (self._how.empty(1).nbytes + 1) if self._how else 0

    def checked(self, keys: Any) -> Column:
        """The keys as int64. A `range` is returned as it is, since it can be sliced without a search."""
        if not isinstance(keys, range) or keys.step != 1:
            keys = as_column(keys, "the keys")
            if len(keys) and (not isinstance(keys, np.ndarray) or keys.ndim != 1 or keys.dtype.kind not in "iu"):
                raise InputError(f"the keys of a table with a size must be integers, not {to_objects(keys[:1])[0]!r}")
            keys = plain(keys, np.int64)
        if len(keys):
            least, greatest = (keys[0], keys[-1]) if isinstance(keys, range) else (keys.min(), keys.max())
            if least < 0 or greatest >= self.bounds[-1]:
                odd = least if least < 0 else greatest
                raise InputError(f"the key {odd} is outside the table, whose keys are below {self.bounds[-1]:,}")
        return keys

    def partitions_of(self, keys: Column) -> Array:
        return np.searchsorted(self.bounds, np.asarray(keys), "right") - 1

    def find(self, partition: int, key: Any, absent: Any) -> Any:
        part, row = self.parts.get(partition), self.checked([key])[0] - self.bounds[partition]
        if part is None or not 0 <= row < len(part.present) or not part.present[row]:
            return absent
        return part.values[row].copy() if self.shape else part.values[row].item()

    def find_many(self, partition: int, keys: Column) -> tuple[Array, Column]:
        part, first = self.parts.get(partition) or self._blank(partition), self.bounds[partition]
        if isinstance(keys, range) and first <= keys.start and keys.stop <= self.bounds[partition + 1]:
            found, values = (
                part.present[keys.start - first : keys.stop - first],
                part.values[keys.start - first : keys.stop - first],
            )
            return found.copy(), values.copy() if found.all() else values[found]
        rows = np.asarray(keys, np.int64) - first
        found = (rows >= 0) & (rows < len(part.present))
        found[found] = part.present[rows[found]]
        return found, part.values[rows[found]]

    def stretch(self, partition: int, keys: range, default: Any) -> Array:
        """The values of a range of keys within one partition, with a number for those that are not there."""
        part, first = self.parts.get(partition) or self._blank(partition), self.bounds[partition]
        rows = slice(keys.start - first, keys.stop - first)
        values = part.values[rows].astype(with_default(self.dtype, default))
        if default:  # the values of absent keys are kept at zero
            values[~part.present[rows]] = default
        return values

    def batch(self, partition: int) -> Batch:
        part = self.parts.get(partition) or self._blank(partition)
        rows = np.flatnonzero(part.present)
        return Batch(rows + self.bounds[partition], part.values if len(rows) == len(part.values) else part.values[rows])

    def fill(self, partition: int, batch: Batch) -> None:
        self.parts[partition] = self._blank(partition)
        self.parts[partition].write(PUT, batch.keys - self.bounds[partition], batch.values)

    def stage(self, writes: Writes) -> Staged:
        waiting = []
        for verb, batch in writes:
            keys = batch.keys
            values = self._typed(batch.values) if verb in (PUT, UPDATE) else batch.values
            if verb != UPDATE:
                waiting.append((verb, self.hold(Batch(keys, values), 2 * values.nbytes)))
            elif updates := self._all_states(size := 8 * len(keys) + values.nbytes):
                updates.add(np.asarray(keys), values)
            else:
                self._logged.append(self.hold(Batch(np.array(keys), np.array(values)), size))
        return waiting

    def discard(self) -> None:
        self._overflows.discard()
        self._updates, self._logged, self._logged_bytes = None, [], 0

    def commit(self, writes: Splits[Staged], owners: list[int]) -> None:
        rank, updates = world().rank, self._updates
        sent = Shuffle[_Write](owners)
        for index in (index for index, owner in enumerate(writes.owners) if owner == rank):
            for number, (verb, held) in enumerate(writes.load(index)):
                for partition, rows, values in self._by_partition(held.get()):
                    sent.add(partition, (index, number), (verb, rows, values))

        def send_updates(partition: int) -> None:
            assert updates is not None
            span = slice(self.bounds[partition], self.bounds[partition + 1])
            if len(rows := np.flatnonzero(updates.touched[span])):
                states = updates.states[span].take(rows, axis=0)
                rows = rows.astype(np.min_scalar_type(span.stop - span.start))
                sent.add(partition, (len(writes), 0), (UPDATE, rows, states))  # after every put and removal
                updates.reset(span)

        with statistics.phase("update"):
            for keys, states in self._combined_log():
                for partition, rows, own in self._by_partition(Batch(keys, states)):
                    sent.add(partition, (len(writes), 0), (UPDATE, rows, own))
            parallel(send_updates, [partition for partition, owner in enumerate(owners) if updates and owner != rank])
            arrived, mine = (
                sent.finish("update"),
                [partition for partition, owner in enumerate(owners) if owner == rank],
            )
            parts = dict(zip(mine, parallel(lambda p: self._applied(p, arrived.pop(p, [])), mine), strict=True))
            self._overflows.settle()  # if any rank failed, none changes the table
            self.parts = {partition: part for partition, part in parts.items() if part}

    def _applied(self, partition: int, writes: list[Stored[_Write]]) -> _Part | None:
        span, part = slice(self.bounds[partition], self.bounds[partition + 1]), self.parts.get(partition)
        updates, keys = self._updates, range(span.start, span.stop)
        span = span if updates else slice(0, len(keys))
        for verb, rows, values in map(Stored.get, writes):
            if verb == UPDATE:
                updates, places = updates or self._states_of(keys), rows.astype(np.int64) + span.start
                updates.how.merge(updates.states, places, values)
                updates.touched[places] = True
            else:
                if part is None or part is self.parts.get(partition):  # which must stay as it is, in case a rank fails
                    part = _Part(part.values.copy(), part.present.copy()) if part else self._blank(partition)
                part.write(verb, rows, values)
        if updates is None or not (touched := updates.touched[span]).any():
            return part
        how, states = updates.how, updates.states[span]
        if part:
            rows = np.flatnonzero(part.present)
            how.add(updates.states, rows + span.start, part.values[rows])
            touched |= part.present
        totals = how.finish(states)
        if how.start:
            totals = np.where(touched.reshape(-1, *[1] * len(self.shape)), totals, totals.dtype.type(0))
        if is_objects(totals) or (
            self.dtype.kind != "f" and totals.dtype != self.dtype and (totals != totals.astype(self.dtype)).any()
        ):
            raise overflow(self.dtype)
        part = _Part(totals.astype(self.dtype, copy=np.may_share_memory(totals, states)), touched.copy())
        updates.reset(span)
        return part

    def _by_partition(self, batch: Batch) -> Iterator[tuple[int, Any, Array]]:
        keys = batch.keys
        if not isinstance(keys, range):
            for partition, at in positions_by_label(self.partitions_of(keys)):
                yield partition, keys[at] - self.bounds[partition], batch.values[at]
            return
        for partition in range(bisect_right(self.bounds, keys[0]) - 1, bisect_right(self.bounds, keys[-1])):
            first = self.bounds[partition]
            start, stop = max(keys.start, first), min(keys.stop, self.bounds[partition + 1])
            yield partition, slice(start - first, stop - first), batch.values[start - keys.start : stop - keys.start]

    def _typed(self, values: Column) -> Array:
        """As the table's type, which must hold them: floats may round, but nothing else may change."""
        try:
            given = np.array(to_objects(values)) if is_objects(values) or is_struct(values) else np.asarray(values)
            with np.errstate(invalid="ignore"):
                typed = given.astype(self.dtype, copy=False) if given.dtype.kind in "biuf" else None
        except ValueError:
            typed = None
        if (
            typed is None
            or typed.shape[1:] != self.shape
            or (typed is not given and self.dtype.kind != "f" and (typed != given).any())
        ):
            raise InputError(
                f"the table holds {self.dtype} values of shape {self.shape}, and cannot take such as {values[0]!r}"
            )
        return typed

    def _all_states(self, more_bytes: int) -> Updates | None:
        """The array for every key, once the updates since the last barrier are worth it and it fits."""
        with self._lock:
            self._logged_bytes += more_bytes
            is_due = self._logged_bytes >= self.update_bytes and 4 * self.update_bytes <= spare()
            if self._updates is None and (is_due or world().size == 1):
                self._updates = self._states_of(range(self.bounds[-1]))
            return self._updates

    def _combined_log(self) -> Iterator[tuple[Array, Array]]:
        """Keys and their states, from as much of the log at a time as a thread may hold."""
        self._logged_bytes = 0
        while self._logged:
            batches, room = [], working_bytes()
            while self._logged and room > 0:
                room -= self._logged[-1].nbytes
                batches.append(self._logged.pop().get())
            keys, places = np.unique(np.concatenate([batch.keys for batch in batches]), return_inverse=True)
            updates = self._states_of(keys)
            updates.add(places, np.concatenate([batch.values for batch in batches]))
            yield keys, updates.states

    def _states_of(self, keys: Array | range) -> Updates:
        how = dense_accumulator(self.accumulate, self.shape, self.dtype, self._overflows, keys)  # type: ignore[arg-type]
        assert how is not None
        return Updates(how, len(keys))

    def _blank(self, partition: int) -> _Part:
        rows = self.bounds[partition + 1] - self.bounds[partition]
        return _Part(np.zeros((rows, *self.shape), self.dtype), np.zeros(rows, bool))
