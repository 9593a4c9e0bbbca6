"""SharedTable: a partitioned key-value table, as in Piccolo.

Writes are logged and take effect at a barrier: the end of a launch or, for those made between launches, the table's
next collective call. So a kernel reads the same values whichever rank runs it, and whatever else is running.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from mapfold.mapreduce.columns.batch import Batch, Record, Stream, coalesced
from mapfold.mapreduce.columns.column import Column, concatenate, take
from mapfold.mapreduce.columns.copies import own_column
from mapfold.mapreduce.columns.fields import are_columns, as_column, for_user
from mapfold.mapreduce.columns.key_order import key_at
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_whole
from mapfold.runtime.job import collective
from mapfold.runtime.splits import Local, Splits
from mapfold.runtime.threads import in_task
from mapfold.tables.dense_storage import DenseStorage
from mapfold.tables.design import Design
from mapfold.tables.reading import ABSENT, are_own, check_readable, find, find_many, missing
from mapfold.tables.shard import Shard
from mapfold.tables.storage import Accumulate, Staged
from mapfold.tables.write_log import (
    PUT,
    REMOVE,
    UPDATE,
    Log,
    running,
    value_column,
    with_default,
)


class SharedTable:
    """Key-value pairs in partitions, which are spread over the ranks.

    Between launches every rank makes the same calls, and those that read are collective.

    Args:
        accumulate: How `update` joins a new value to a key's old one: "sum", "min", "max", "replace", or an associative
            function of the two.
        partitions: Their number. By default, 64.
        partition_by: Gives a key's partition: an integer, which is taken modulo their number, or another key, which is
            hashed.
        size: Makes the table dense: its keys are the integers below this, cut into ranges. A list gives each range's
            first key, and then the end.
        shape: Of each value in a dense table. By default, one number.
        dtype: Of the values in a dense table. By default, float64.
        replicated: Give every rank a copy, so that any table kernel may read any key.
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
            self._shard = Shard(Design(accumulate, partitions, partition_by, size, shape, dtype, replicated))

    def __repr__(self) -> str:
        return f"<SharedTable in {self.partitions:,} partitions>"

    @property
    def partitions(self) -> int:
        """The number of partitions."""
        return self._shard.storage.partitions

    def like(self, accumulate: Accumulate | None = None, **changes: Any) -> "SharedTable":
        """An empty table in this one's group, with its partitions. Collective.

        Args:
            accumulate: Its accumulator. By default, this table's.
            changes: Any other arguments of `SharedTable` that are to differ.
        """
        if "size" in changes and changes["size"] is None:
            changes = {"shape": (), "dtype": None, **changes}
        design = replace(
            self._shard.design, accumulate=accumulate or self._shard.design.accumulate, partitions=self.partitions
        )
        table = SharedTable(**{**vars(design), **changes})
        with self._shard.collective("like"):
            table._shard.join_group(self._shard)
        return table

    def put(self, key: Any, value: Any) -> None:
        """Set a key's value, as of the next barrier.

        Args:
            key: A key.
            value: Its new value.
        """
        self._own_log().add(PUT, key, value)

    def update(self, key: Any, value: Any) -> None:
        """Join the value to the key's own by the accumulator; a new key gets the value.

        Args:
            key: A key.
            value: What to join to its value.
        """
        self._own_log().add(self._verb(UPDATE), key, value)

    def remove(self, key: Any) -> None:
        """Remove a key, if it is there.

        Args:
            key: A key.
        """
        self._own_log().add(REMOVE, key, False)

    def put_many(self, keys: Any, values: Any) -> None:
        """`put` for many keys at once.

        Args:
            keys: An array or a list of keys.
            values: A value for each. To write this rank's own, wrap both in `mf.local`.
        """
        self._write_many(PUT, keys, values)

    def update_many(self, keys: Any, values: Any) -> None:
        """`update` for many keys at once.

        Args:
            keys: An array or a list of keys.
            values: A value for each. To write this rank's own, wrap both in `mf.local`.
        """
        self._write_many(self._verb(UPDATE), keys, values)

    def remove_many(self, keys: Any) -> None:
        """`remove` for many keys at once.

        Args:
            keys: An array or a list of keys.
        """
        flags = np.zeros(len(self._shard.storage.checked(keys.part if isinstance(keys, Local) else keys)), bool)
        self._write_many(REMOVE, keys, Local(flags) if isinstance(keys, Local) else flags)

    def update_from(self, pairs: Pairs) -> None:
        """`update` with each of the pairs, in their order. Collective.

        Args:
            pairs: The keys and values.
        """
        with self._shard.collective("update_from"):
            self._shard.flush()
            verb = self._verb(UPDATE)

            def stage(_: int, stream: Stream) -> Staged:
                batches = (batch.compacted() for batch in coalesced(stream.batches()))
                return self._shard.storage.stage(
                    [(verb, Batch(self._shard.storage.checked(b.keys), b.values)) for b in batches]
                )

            self._shard.commit(lambda: pairs._plan.run(stage))

    def get(self, key: Any, default: Any = ABSENT) -> Any:
        """A key's value. A table kernel may read its own partition, or a replicated table. Elsewhere it is collective.

        Args:
            key: A key.
            default: What a missing key gives. Without it, that is a KeyError.
        """
        if (value := find(self._shard, key)) is ABSENT and (value := default) is ABSENT:
            raise missing(key)
        return value

    __getitem__, __setitem__ = get, put

    def __iter__(self) -> NoReturn:
        raise TypeError("a table is read a partition at a time, with items(partition), or whole with to_pairs()")

    def contains(self, key: Any) -> bool:
        """Whether the key is there. It may be called where `get` may.

        Args:
            key: A key.
        """
        return find(self._shard, key) is not ABSENT

    __contains__ = contains

    def get_many(self, keys: Any, default: Any = ABSENT) -> Column:
        """An array of the keys' values. Between launches it is collective, and each rank may ask for its own keys.

        Args:
            keys: An array or a list of keys.
            default: What a missing key gives. Without it, that is a KeyError.
        """
        kernel, storage = self._shard.kernel(), self._shard.storage
        is_stretch = isinstance(keys, range) and keys.step == 1 and isinstance(default, int | float)
        if kernel and is_stretch and isinstance(storage, DenseStorage) and are_own(self._shard, keys, kernel):
            return storage.stretch(kernel.partition, keys, default)
        found, values, asked = find_many(self._shard, keys)
        if found.all():
            return for_user(values)
        if default is ABSENT:
            raise missing(key_at(asked, int(np.argmin(found))))
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and np.asarray(default).dtype.kind in "biuf":
            whole = np.full(
                (len(found), *(values.shape[1:] or np.shape(default))), default, with_default(values.dtype, default)
            )
            whole[found] = values.reshape(-1, *whole.shape[1:])
            return whole
        rows = np.where(found, np.cumsum(found) - 1, len(values))
        return for_user(take(concatenate([values, value_column([default])]), rows))

    def contains_many(self, keys: Any) -> Array:
        """`contains` for many keys at once.

        Args:
            keys: An array or a list of keys.
        """
        return find_many(self._shard, keys)[0]

    def arrays(self, partition: int) -> tuple[Column, Column]:
        """A partition's keys, in order, and their values. A table kernel may read its own. Elsewhere it is collective.

        Args:
            partition: Its number, from 0.
        """
        batch = self._partition(partition)
        return for_user(batch.keys), for_user(batch.values)

    def _partition(self, partition: int) -> Batch:
        check_whole("the partition", partition, 0, self.partitions - 1)
        if self._shard.kernel():
            check_readable(self._shard, np.array([partition]), None)
            batch = self._shard.storage.batch(partition)
        else:
            with self._shard.collective(f"the items of partition {partition}"):
                self._shard.flush()
                owner = self._shard.placement.owners[partition]
                batch = world().broadcast(
                    self._shard.storage.batch(partition) if owner == world().rank else None, owner
                )
        return batch

    def items(self, partition: int) -> Iterator[Record]:
        """As `arrays`, as (key, value) pairs.

        Args:
            partition: Its number, from 0.
        """
        batch = self._partition(partition)
        return Batch(own_column(batch.keys), own_column(batch.values)).records()

    def key_range(self, partition: int) -> range:
        """The keys that belong to a partition of a table with a size.

        Args:
            partition: Its number, from 0.
        """
        if not isinstance(self._shard.storage, DenseStorage):
            raise InputError("only a table with a size has ranges of keys; use items or arrays")
        check_whole("the partition", partition, 0, self.partitions - 1)
        return range(*self._shard.storage.bounds[partition : partition + 2])

    def size(self) -> int:
        """The number of keys. Collective."""
        with self._shard.collective("size"):
            self._shard.flush()
            return world().total(sum(len(self._shard.storage.batch(p)) for p in self._shard.placement.mine()))

    def clear(self) -> None:
        """Remove all the keys. Collective."""
        with self._shard.collective("clear"):
            self._shard.log, self._shard.storage.parts = None, {}

    def swap(self, other: "SharedTable") -> None:
        """Exchange contents with a table of the same group, at no cost. Collective.

        Args:
            other: A table that was made with `like`.
        """
        with self._shard.collective("swap"):
            own, theirs = (
                replace(t._shard.design, accumulate="replace", partitions=t.partitions) for t in (self, other)
            )
            if other._shard.placement is not self._shard.placement or own != theirs:
                raise InputError("tables that swap must be grouped and alike; make one with the other's like()")
            self._shard.flush()
            other._shard.flush()
            self._shard.storage.parts, other._shard.storage.parts = (
                other._shard.storage.parts,
                self._shard.storage.parts,
            )

    def to_pairs(self) -> Pairs:
        """The contents as they are now, to collect, write or map. Collective."""
        with self._shard.collective("to_pairs"):
            self._shard.flush()
            batches = {
                partition: self._shard.storage.batch(partition).compacted()
                for partition in self._shard.placement.mine()
            }
            return Pairs(Splits(list(self._shard.placement.owners), lambda p: Stream(batches=[batches[p]])))

    def _verb(self, verb: str) -> str:
        return PUT if self._shard.design.accumulate == "replace" else verb

    def _own_log(self) -> Log:
        if in_task() and not running.get() and self._shard.ranks is world():
            raise InputError("a table can be written in a kernel or between launches; for Pairs, use update_from")
        if kernel := self._shard.kernel():
            return kernel.logs.get(self._shard.number) or kernel.logs.setdefault(
                self._shard.number, Log(self._shard.storage.checked)
            )
        self._shard.log = self._shard.log or Log(self._shard.storage.checked)
        return self._shard.log

    def _write_many(self, verb: str, keys: Any, values: Any) -> None:
        def batch(keys: Any, values: Any) -> Batch:
            keys = self._shard.storage.checked(keys)
            if isinstance(values, list | tuple) and values and not are_columns(values):
                column = own_column(value_column(list(values)))
            else:
                column = as_column(values, "the values", copy=True)
            if len(keys) != len(column):
                raise InputError(f"{verb}_many has {len(keys):,} keys but {len(column):,} values; give as many of each")
            return Batch(own_column(keys), column)

        if not isinstance(keys, Local) and not isinstance(values, Local):
            self._own_log().add_batch(verb, batch(keys, values))
            return
        with self._shard.collective(f"{verb}_many"):
            if not isinstance(keys, Local) or not isinstance(values, Local):
                raise InputError("wrap both the keys and the values in mf.local, or neither")
            self._shard.flush()
            own = batch(keys.part, values.part)
            self._shard.commit(lambda: {world().rank: self._shard.storage.stage([(verb, own)] if len(own) else [])})
