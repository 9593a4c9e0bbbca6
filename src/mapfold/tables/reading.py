"""Looks keys up: in a kernel's own partition, in a replica or, between launches, on the ranks that have them."""

import reprlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from mapfold.data.matrix import LARGEST_SIDE
from mapfold.jit.integer_set import IntegerSet
from mapfold.mapreduce.columns.column import Column, concatenate, take, to_objects
from mapfold.mapreduce.columns.copies import own_objects
from mapfold.mapreduce.columns.key_order import key_at
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import collective
from mapfold.runtime.splits import Local
from mapfold.tables.dense_storage import DenseStorage
from mapfold.tables.shard import Shard
from mapfold.tables.write_log import RunningKernel

ABSENT: Any = object()


class MissingKeyError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError's would put the message in quotes


def find(table: Shard, key: Any) -> Any:
    kernel = table.kernel()
    if kernel is None:
        found, values, _ = find_many(table, [key])
        return to_objects(own_objects(values))[0] if found[0] else ABSENT
    if (
        kernel.placement is table.placement
        and (value := table.storage.find(kernel.partition, key, ABSENT)) is not ABSENT
    ):
        return value
    keys = table.storage.checked([key])
    partitions = table.storage.partitions_of(keys)
    check_readable(table, partitions, keys)
    return table.storage.find(int(partitions[0]), key, ABSENT)


def find_many(table: Shard, keys: Any) -> tuple[Array, Column, Column]:
    """Which keys are there, the values of those, and the keys."""
    if kernel := table.kernel():
        keys = table.storage.checked(keys)
        if are_own(table, keys, kernel):
            return *table.storage.find_many(kernel.partition, keys), keys
        check_readable(table, table.storage.partitions_of(keys), keys)
        return *_look_up(table, keys, remote=False), keys
    with collective("get_many"), statistics.phase("get"):
        table.flush()
        keys = table.storage.checked(keys.part if isinstance(keys, Local) else keys)
        return *_look_up(table, keys, remote=not table.design.replicated), keys


def are_own(table: Shard, keys: Column, kernel: RunningKernel) -> bool:
    if kernel.placement is not table.placement:
        return False
    if isinstance(keys, range):
        first, stop = cast(DenseStorage, table.storage).bounds[kernel.partition : kernel.partition + 2]
        return first <= keys.start <= keys.stop <= stop
    return bool((table.storage.partitions_of(keys) == kernel.partition).all())


def _look_up(table: Shard, keys: Column, *, remote: bool) -> tuple[Array, Column]:
    keys = np.asarray(keys, np.int64) if isinstance(keys, range) else keys
    if not remote or world().size == 1 or table.design.size is None or keys.max(initial=0) >= LARGEST_SIDE:
        return _look_up_each(table, keys, remote=remote)
    # A key that many want would bring a question from each of them to one rank.
    wanted = IntegerSet([keys], len(keys), int(keys.max(initial=0)) + 1)
    found, values = _look_up_each(table, wanted.members.astype(np.int64), remote=True)
    places = wanted.places(keys)
    return found[places], values[(np.cumsum(found) - 1)[places[found[places]]]]


def _look_up_each(table: Shard, keys: Column, *, remote: bool) -> tuple[Array, Column]:
    places = dict(positions_by_label(table.storage.partitions_of(keys)))
    questions: dict[int, dict[int, Column]] = {}
    for partition, at in places.items():
        questions.setdefault(table.placement.owners[partition], {})[partition] = take(keys, at)
    swap: Callable[[Any], Any] = world().exchange if remote else dict
    answers = swap(
        {
            rank: {p: table.storage.find_many(p, own) for p, own in asked.items()}
            for rank, asked in swap(questions).items()
        }
    )
    replies = sorted((p, reply) for own in answers.values() for p, reply in own.items() if len(reply[1]))
    found = np.zeros(len(keys), bool)
    if not replies:
        return found, table.storage.find_many(0, keys[:0])[1] if table.design.size is not None else np.empty(0, int)
    rows = np.concatenate([places[partition][hits] for partition, (hits, _) in replies])
    found[rows] = True
    return found, take(concatenate([values for _, (_, values) in replies]), np.argsort(rows))


def check_readable(table: Shard, partitions: Array, keys: Column | None) -> None:
    """A partition that merely happens to be on this rank is refused too, or a program would depend on the ranks."""
    kernel = table.kernel()
    if kernel is None or table.design.replicated:
        return
    remedy = "mark the table replicated=True, or fetch the keys with get_many between launches"
    if kernel.placement is not table.placement:
        raise InputError(
            "a kernel read a table that is not grouped with the launch's locality table; "
            f"make one with the other's like(), call mf.group_tables, or {remedy}"
        )
    if len(stray := np.flatnonzero(partitions != kernel.partition)):
        what = "" if keys is None else f"the key {reprlib.repr(key_at(keys, stray[0]))} of "
        raise InputError(
            f"the kernel of partition {kernel.partition} read {what}partition {partitions[stray[0]]}, "
            f"but may read only its own; {remedy}"
        )


def missing(key: Any) -> MissingKeyError:
    return MissingKeyError(f"the table has no key {reprlib.repr(key)}; give get a default, or ask contains first")
