"""SharedTable: a partitioned key-value table, as in Piccolo.

Writes are logged and take effect at a barrier: the end of a launch or, for those made between launches, the table's
next collective call. So a kernel reads the same values whichever rank runs it, and whatever else is running.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn

import numpy as np

from mapfold.mapreduce.batch import Batch, Record, Stream, coalesced
from mapfold.mapreduce.columns import Column, as_column, concatenate, take
from mapfold.mapreduce.copies import own_column, own_objects
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError, check_whole
from mapfold.runtime.job import collective
from mapfold.runtime.memory import require
from mapfold.runtime.ranks import world
from mapfold.runtime.sameness import check_same
from mapfold.runtime.splits import Local, Splits
from mapfold.runtime.threads import in_task
from mapfold.tables.dense_storage import DenseStorage
from mapfold.tables.design import Design
from mapfold.tables.kernel import (
    PUT,
    REMOVE,
    UPDATE,
    Log,
    running,
    value_column,
    with_default,
)
from mapfold.tables.layout import Placement
from mapfold.tables.reading import ABSENT, are_own, check_readable, find, find_many, key_at, missing
from mapfold.tables.storage import Accumulate, Staged

_numbers = count()
#: Every table by its number, which is the same on all ranks.
ALL_TABLES: "weakref.WeakValueDictionary[int, SharedTable]" = weakref.WeakValueDictionary()


class SharedTable:
    """Key-value pairs in partitions, which are spread over the ranks.

    `accumulate` is how `update` joins a new value to a key's old one: "sum", "min", "max", "replace", or an associative
    function of the two. partition_by(key) gives an integer, taken modulo `partitions`, or any other key, which is
    hashed. With `size`, the keys are the integers below it, cut into ranges, and the values are an array of `dtype`
    and `shape`. Any kernel may read any key of a `replicated` table.

    Between launches every rank makes the same calls, and those that read are collective.
    """

    def __init__(
        self,
        accumulate: Accumulate = "replace",
        partitions: int | None = None,
        partition_by: Callable[[Any], Any] | None = None,
        *,
        size: int | Sequence[int] | None = None,
        shape: tuple[int, ...] = (),
        dtype: Any = None,
        replicated: bool = False,
    ) -> None:
        with collective(f"SharedTable(partitions={partitions})"):
            self.design = Design(accumulate, partitions, partition_by, size, shape, dtype, replicated)
            self.storage = self.design.storage()
            self.placement = Placement(self.storage.partitions)
            self.number = next(_numbers)
            self._log: Log | None = None
            ALL_TABLES[self.number] = self

    def __repr__(self) -> str:
        return f"<SharedTable in {self.partitions:,} partitions>"

    @property
    def partitions(self) -> int:
        return self.storage.partitions

    def like(self, accumulate: Accumulate | None = None, **changes: Any) -> "SharedTable":
        """An empty table in this one's group, with its partitions. Keywords change the rest of its design."""
        if "size" in changes and changes["size"] is None:
            changes = {"shape": (), "dtype": None, **changes}
        design = replace(self.design, accumulate=accumulate or self.design.accumulate, partitions=self.partitions)
        table = SharedTable(**{**vars(design), **changes})
        with collective("like"):
            table.join_group(self)
        return table

    def put(self, key: Any, value: Any) -> None:
        self._own_log().add(PUT, key, value)

    def update(self, key: Any, value: Any) -> None:
        """Join the value to the key's own by the accumulator; a new key gets the value."""
        self._own_log().add(self._verb(UPDATE), key, value)

    def remove(self, key: Any) -> None:
        """A key that is not there is no error."""
        self._own_log().add(REMOVE, key, False)

    def put_many(self, keys: Any, values: Any) -> None:
        self._write_many(PUT, keys, values)

    def update_many(self, keys: Any, values: Any) -> None:
        self._write_many(self._verb(UPDATE), keys, values)

    def remove_many(self, keys: Any) -> None:
        flags = np.zeros(len(keys.part if isinstance(keys, Local) else keys), bool)
        self._write_many(REMOVE, keys, Local(flags) if isinstance(keys, Local) else flags)

    def update_from(self, pairs: Pairs) -> None:
        """`update` with each of the pairs, in their order. Collective."""
        with collective("update_from"):
            self.flush()
            verb = self._verb(UPDATE)

            def stage(_: int, stream: Stream) -> Staged:
                batches = (batch.compacted() for batch in coalesced(stream.batches()))
                return self.storage.stage([(verb, Batch(self.storage.checked(b.keys), b.values)) for b in batches])

            self.commit(lambda: pairs.plan.run(stage))

    def get(self, key: Any, default: Any = ABSENT) -> Any:
        """In a kernel, for a key of its own partition or of a replicated table. Otherwise collective."""
        if (value := find(self, key)) is ABSENT and (value := default) is ABSENT:
            raise missing(key)
        return value

    __getitem__, __setitem__ = get, put

    def __iter__(self) -> NoReturn:
        raise TypeError("a table is read a partition at a time, with items(partition), or whole with to_pairs()")

    def contains(self, key: Any) -> bool:
        return find(self, key) is not ABSENT

    __contains__ = contains

    def get_many(self, keys: Any, default: Any = ABSENT) -> Column:
        """An array of the keys' values. Between launches it is collective, and each rank may ask for its own keys."""
        kernel, storage = running.get(), self.storage
        is_stretch = isinstance(keys, range) and keys.step == 1 and isinstance(default, int | float)
        if kernel and is_stretch and isinstance(storage, DenseStorage) and are_own(self, keys, kernel):
            return storage.stretch(kernel.partition, keys, default)
        found, values, asked = find_many(self, keys)
        values = own_objects(values)
        if found.all():
            return values
        if default is ABSENT:
            raise missing(key_at(asked, int(np.argmin(found))))
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and np.asarray(default).dtype.kind in "biuf":
            whole = np.full(
                (len(found), *(values.shape[1:] or np.shape(default))), default, with_default(values.dtype, default)
            )
            whole[found] = values.reshape(-1, *whole.shape[1:])
            return whole
        return take(concatenate([values, value_column([default])]), np.where(found, np.cumsum(found) - 1, len(values)))

    def contains_many(self, keys: Any) -> Array:
        return find_many(self, keys)[0]

    def arrays(self, partition: int) -> tuple[Column, Column]:
        """A partition's keys, in order, and their values. In a kernel, its own; otherwise collective."""
        check_whole("the partition", partition, 0, self.partitions - 1)
        if running.get():
            check_readable(self, np.array([partition]), None)
            batch = self.storage.batch(partition)
        else:
            with collective(f"the items of partition {partition}"):
                self.flush()
                owner = self.placement.owners[partition]
                batch = world().broadcast(self.storage.batch(partition) if owner == world().rank else None, owner)
        return own_column(batch.keys), own_column(batch.values)

    def items(self, partition: int) -> Iterator[Record]:
        return Batch(*self.arrays(partition)).records()

    def key_range(self, partition: int) -> range:
        """The keys that belong to a partition of a table with a size."""
        if not isinstance(self.storage, DenseStorage):
            raise InputError("only a table with a size has ranges of keys; use items or arrays")
        check_whole("the partition", partition, 0, self.partitions - 1)
        return range(*self.storage.bounds[partition : partition + 2])

    def size(self) -> int:
        """The number of keys. Collective."""
        with collective("size"):
            self.flush()
            return sum(world().allgather(sum(len(self.storage.batch(p)) for p in self.placement.mine())))

    def clear(self) -> None:
        """Collective."""
        with collective("clear"):
            self._log, self.storage.parts = None, {}

    def swap(self, other: "SharedTable") -> None:
        """Exchange contents with a table of the same group, at no cost. Collective."""
        with collective("swap"):
            own, theirs = (replace(t.design, accumulate="replace", partitions=t.partitions) for t in (self, other))
            if other.placement is not self.placement or own != theirs:
                raise InputError("tables that swap must be grouped and alike; make one with the other's like()")
            self.flush()
            other.flush()
            self.storage.parts, other.storage.parts = other.storage.parts, self.storage.parts

    def to_pairs(self) -> Pairs:
        """The contents as they are now, to collect, write or map. Collective."""
        with collective("to_pairs"):
            self.flush()
            batches = {partition: self.storage.batch(partition).compacted() for partition in self.placement.mine()}
            return Pairs(Splits(list(self.placement.owners), lambda p: Stream(batches=[batches[p]])))

    # The rest is for `launch` and `checkpoint`. All of it is collective.

    @property
    def has_unflushed(self) -> bool:
        return self._log is not None

    def flush(self) -> None:
        """Apply what the program wrote between launches. All ranks logged the same, so rank 0 speaks for them."""
        log, self._log = self._log, None
        if world().any(log is not None):
            entries = log.entries() if log else []
            check_same([(verb, batch.keys, batch.values) for verb, batch in entries], "what was written to the table")
            self.commit(lambda: {0: self.storage.stage(entries)} if world().rank == 0 else {})

    def commit(self, stage: Callable[[], dict[int, Staged]]) -> None:
        """stage() gives this rank's writes, by their place in the order of all."""
        try:
            staged = stage()
            places = world().merge({place: world().rank for place, writes in staged.items() if writes})
            order = sorted(places)
            self.storage.commit(
                Splits([places[p] for p in order], lambda index: staged[order[index]]), self.placement.owners
            )
        except BaseException:
            self.storage.discard()
            raise
        self.settle()

    def settle(self) -> None:
        """After a change: check the size, and refresh the replicas."""
        mine = self.placement.mine()
        require("this rank's part of the table", each=sum(map(self.storage.bytes_of, mine)), remedy="more ranks")
        if self.design.replicated and world().size > 1:
            with ledger.phase("update"):
                self.storage.parts = world().merge({p: self.storage.parts[p] for p in mine if p in self.storage.parts})

    def move(self, moves: dict[int, int]) -> None:
        """Send partitions to their new ranks. The placement still names the old ones."""
        if not self.design.replicated:
            outgoing: dict[int, dict[int, Any]] = {}
            for partition in moves.keys() & self.storage.parts.keys():
                outgoing.setdefault(moves[partition], {})[partition] = self.storage.parts.pop(partition)
            for parts in world().exchange(outgoing).values():
                self.storage.parts.update(parts)

    def join_group(self, other: "SharedTable") -> None:
        if other.partitions != self.partitions:
            raise InputError(f"tables of {other.partitions} and {self.partitions} partitions cannot be grouped")
        places = zip(self.placement.owners, other.placement.owners, strict=True)
        self.move({partition: new for partition, (old, new) in enumerate(places) if old != new})
        self.placement = other.placement

    def _verb(self, verb: str) -> str:
        return PUT if self.design.accumulate == "replace" else verb

    def _own_log(self) -> Log:
        if kernel := running.get():
            return kernel.logs.get(self.number) or kernel.logs.setdefault(self.number, Log(self.storage.checked))
        if in_task():
            raise InputError("a table can be written in a kernel or between launches; for Pairs, use update_from")
        self._log = self._log or Log(self.storage.checked)
        return self._log

    def _write_many(self, verb: str, keys: Any, values: Any) -> None:
        def batch(keys: Any, values: Any) -> Batch:
            column = (
                value_column(list(values))
                if isinstance(values, list | tuple) and values
                else as_column(values, "the values")
            )
            if len(keys) != len(column):
                raise InputError(f"{verb}_many has {len(keys):,} keys but {len(column):,} values; give as many of each")
            return Batch(own_column(self.storage.checked(keys)), own_column(column))

        if not isinstance(keys, Local) and not isinstance(values, Local):
            self._own_log().add_batch(verb, batch(keys, values))
            return
        with collective(f"{verb}_many"):
            if not isinstance(keys, Local) or not isinstance(values, Local):
                raise InputError("wrap both the keys and the values in mf.local, or neither")
            self.flush()
            own = batch(keys.part, values.part)
            self.commit(lambda: {world().rank: self.storage.stage([(verb, own)] if len(own) else [])})
