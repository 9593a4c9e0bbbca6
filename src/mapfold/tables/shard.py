"""One rank's side of a shared table: its partitions, where the others are, and the writes that wait for a barrier."""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mapfold.runtime import statistics
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.comm.world import World
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import check_ranks, collective
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits
from mapfold.tables.design import Design
from mapfold.tables.placement import Placement
from mapfold.tables.storage import Staged
from mapfold.tables.write_log import Log, RunningKernel, running

#: Every table's, by its ranks and a number that is the same on all of them.
_ALL_SHARDS: "weakref.WeakValueDictionary[tuple[World, int], Shard]" = weakref.WeakValueDictionary()


class Shard:
    """Methods are collective."""

    def __init__(self, design: Design) -> None:
        self.design, self.storage, self.number = design, design.storage(), next(world().serial_numbers)
        self.placement = Placement(self.storage.partitions)
        #: What the program has written since the last barrier.
        self.log: Log | None = None
        self.ranks, self._thread = world(), threading.get_ident()
        _ALL_SHARDS[self.ranks, self.number] = self

    @staticmethod
    def all() -> "dict[int, Shard]":
        """Those of the present ranks, by number. Tasks that run at once do not see each other's. Not collective."""
        shards = [shard for shard in (reference() for reference in _ALL_SHARDS.valuerefs()) if shard]
        own = (shard for shard in shards if not shard.ranks.is_inner or shard._thread == threading.get_ident())
        return {shard.number: shard for shard in own if shard.ranks is world()}

    def collective(self, call: str) -> AbstractContextManager[None]:
        """For a public call on the table."""
        check_ranks(self.ranks, "a SharedTable")
        return collective(call)

    def kernel(self) -> RunningKernel | None:
        """The one that this thread is running, unless the table was made inside it. Not collective."""
        if (kernel := running.get()) and self.ranks is world():
            return kernel
        check_ranks(self.ranks, "a SharedTable")
        return None

    @property
    def has_unflushed(self) -> bool:
        return self.log is not None

    def flush(self) -> None:
        """Apply what the program wrote between launches. All ranks logged the same, so rank 0 speaks for them."""
        check_ranks(self.ranks, "a SharedTable")
        log, self.log = self.log, None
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
            with statistics.phase("update"):
                self.storage.parts = world().merge({p: self.storage.parts[p] for p in mine if p in self.storage.parts})

    def move(self, moves: dict[int, int]) -> None:
        """Send partitions to their new ranks. The placement still names the old ones."""
        if not self.design.replicated:
            moved = Shuffle[Any]([moves.get(partition, 0) for partition in range(self.storage.partitions)])
            for partition in moves.keys() & self.storage.parts.keys():
                moved.add(partition, 0, self.storage.parts.pop(partition))
            self.storage.parts |= {partition: part.get() for partition, (part,) in moved.finish("move").items()}

    def join_group(self, other: "Shard") -> None:
        if other.storage.partitions != self.storage.partitions:
            raise InputError(
                f"tables of {other.storage.partitions} and {self.storage.partitions} partitions cannot be grouped"
            )
        places = zip(self.placement.owners, other.placement.owners, strict=True)
        self.move({partition: new for partition, (old, new) in enumerate(places) if old != new})
        self.placement = other.placement
