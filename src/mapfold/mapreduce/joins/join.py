"""Plans a join. The smaller side is held in hash tables, and the larger streams past them.

A small side goes to every rank, and the large one then stays where it is. Otherwise both are shuffled by key, but for
the hot keys of the large side: its pairs of those are dealt out evenly, and the other side's go to every partition.
Each choice follows from the input alone, so the result has the same order on any ranks and in any budget.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache
from numbers import Number
from typing import Any

import numpy as np

from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.columns.column import Column, concatenate, from_objects, is_objects, take, to_objects
from mapfold.mapreduce.columns.key_index import KeyIndex
from mapfold.mapreduce.columns.keys import canonical
from mapfold.mapreduce.columns.naming import Label, Wanted
from mapfold.mapreduce.columns.structs import is_struct
from mapfold.mapreduce.gathering import gathered
from mapfold.mapreduce.joins.hash_join import HELD_BYTES, HeldSide, Roles, joined_partition
from mapfold.mapreduce.partitioning import ByKey, PairShuffle, by_key
from mapfold.mapreduce.plan import Plan, kept
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import ANYONE, Splits
from mapfold.runtime.tasks import all_tasks

#: For each kind of join, whether it keeps the left and the right pairs that have no match.
KEEPS = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}
#: A key is hot in a batch of at least so many pairs, if it has that share of a sample.
_LEAST_PAIRS, _SAMPLED, _HOT_SHARE = 1 << 12, 256, 1 / 16

_SORTS = {str: "text", Number: "numbers", datetime: "times", date: "dates", type(None): "", object: "other values"}
#: What some keys are, at a position within tuples.
_Sort = tuple[tuple[int, ...], str]


@dataclass(frozen=True)
class Side:
    plan: Plan[Stream]  # with canonical keys, and free of users' functions
    nbytes: int
    sorts: set[_Sort]
    #: A value other than None, if there is one.
    example: Column = None
    is_kept: bool = False

    @staticmethod
    def of_steps(plan: Plan[Stream]) -> "Side":
        """Runs them, and keeps the outcome. Collective."""
        held = kept(plan)
        splits = held.splits if plan.checked else held.splits.then(_checked)
        surveys = all_tasks("join", splits, _survey)
        example = next((example for _, _, example in surveys if example is not None), None)
        sorts = {sort for _, own, _ in surveys for sort in own}
        return Side(Plan(splits, "join", origin=plan.following("keep")), held.nbytes, sorts, example, is_kept=True)

    @staticmethod
    def of_table(plan: Plan[Stream]) -> "Side":
        """Its first split stands for the rest. Collective."""
        plan = plan.then(_checked)
        ((nbytes, sorts, example),) = all_tasks("join", plan.splits.part(slice(0, 1)), _survey) or [(0, set(), None)]
        return Side(plan, nbytes * len(plan.splits), sorts, example)

    def label(self, known: Label, default: str) -> Label:
        """With the names of its parts, which a batch of nothing but None would not show."""
        if known.names is not None or known.sides or self.example is None:
            return known
        names = [name for name, _ in Label().split(self.example, default)]
        return Label() if names == [default] else Label.of(names)


def _checked(stream: Stream) -> Stream:
    return Stream(batches=map(Batch.checked, coalesced(stream.batches())))


def _survey(_: int, stream: Stream) -> tuple[int, set[_Sort], Column]:
    nbytes, sorts, example = 0, set[_Sort](), None
    for batch in stream.batches():
        nbytes += batch.nbytes
        sorts.update(_sorts_of(batch.keys, ()))
        if example is None and (first := _first_present(batch.values)) is not None:
            example = from_objects([first]) if isinstance(first, tuple | dict) else np.zeros(1)
    return nbytes, sorts, example


def _first_present(values: Column) -> Any:
    if is_objects(values):
        return next((value for value in values if value is not None), None)
    return next(iter(to_objects((values.drop_null() if getattr(values, "null_count", 0) else values)[:1])), None)


def _sorts_of(keys: Column, position: tuple[int, ...]) -> Iterator[_Sort]:
    if is_struct(keys):
        yield position, f"tuples of {keys.type.num_fields}"
        for at, field in enumerate(keys.flatten()):
            yield from _sorts_of(field, (*position, at))
        return
    for name in set(map(_sort_of, keys.tolist() if is_objects(keys) else [_first_present(keys)])) - {""}:
        yield position, name
        if name.startswith("tuples"):
            yield position, "any"  # whose parts were not looked at


def _sort_of(key: Any) -> str:
    if isinstance(key, tuple):
        return f"tuples of {len(key)}"
    return _sort_of_type(key.__class__) + (" with a zone" if getattr(key, "tzinfo", None) else "")


@cache
def _sort_of_type(kind: Any) -> str:
    return next(name for base, name in _SORTS.items() if issubclass(kind, base))


def _refuse_unlike_keys(left: Side, right: Side) -> None:
    """As when one file's ids were read as numbers and the other's as text."""
    is_known = not any(name == "any" for _, name in left.sorts | right.sorts)
    for position in sorted({position for position, _ in left.sorts if is_known or not position}):
        ours, theirs = ({name for at, name in side.sorts if at == position} - {"any"} for side in (left, right))
        if theirs and ours.isdisjoint(theirs):
            where = f"in column {position[0] + 1} of its keys" if position else "for keys"
            raise InputError(
                f"one side of the join has {' and '.join(sorted(ours))} {where} and the other has "
                f"{' and '.join(sorted(theirs))}, so nothing could match; "
                "give them one type, as from_table(..., text=[column]) does"
            )


def joined(left: Side, right: Side, how: str, partitions: int | None, wanted: Wanted) -> Plan[Stream]:
    """Collective."""
    _refuse_unlike_keys(left, right)
    holds_left = left.nbytes < right.nbytes and right.nbytes > HELD_BYTES
    (streamed, held), keeps = ((right, left), KEEPS[how][::-1]) if holds_left else ((left, right), KEEPS[how])
    roles = Roles(holds_left, keeps_streamed=keeps[0], keeps_held=keeps[1])
    origins = left.plan.origin, right.plan.origin
    origin = None if None in origins else (*origins, how, partitions, wanted)
    if held.nbytes <= 2 * HELD_BYTES and not held.is_kept:  # the estimate may be wrong
        held = Side.of_steps(held.plan)
    if partitions is None and held.nbytes <= HELD_BYTES:
        plan = _broadcast(held.plan, streamed.plan, roles)
    else:
        count = by_key(len(left.plan.splits) + len(right.plan.splits), partitions, None).count
        partitioner = ByKey(partitions or max(count, 2 * held.nbytes // HELD_BYTES))
        plan = Plan(_shuffled(held.plan, streamed.plan, roles, partitioner, spreads=partitions is None), "join")
    return replace(plan, checked=True, origin=replace(plan, origin=origin).following("join"))


def _broadcast(held: Plan[Stream], streamed: Plan[Stream], roles: Roles) -> Plan[Stream]:
    batches = world().broadcast(gathered(held, None, sort=False))
    if not batches:
        alone = (lambda batches: map(roles.streamed_alone, batches)) if roles.keeps_streamed else lambda _: ()
        return streamed.then(lambda stream: Stream(batches=alone(stream.batches())))
    with statistics.phase("join"):
        side = HeldSide(Batch.join(batches), roles)

    def join(stream: Stream) -> Iterator[Batch]:
        for batch in stream.batches():
            numbers = side.find(batch.keys)
            yield from side.joined(batch, numbers, numbers < 0 if roles.keeps_streamed else None)

    plan = streamed.then(lambda stream: Stream(batches=join(stream)))
    if not roles.keeps_held:
        return plan
    streamed.run(lambda _, stream: sum(len(side.find(batch.keys)) for batch in stream.batches()))
    side.is_matched = world().allreduce(side.is_matched, np.logical_or).copy()
    rest = Splits([ANYONE], lambda _: Stream(batches=side.unmatched()))
    return replace(plan, splits=Splits.chain([plan.splits, rest]))


def _shuffled(
    held: Plan[Stream], streamed: Plan[Stream], roles: Roles, partitioner: ByKey, *, spreads: bool
) -> Splits[Stream]:
    streamed_parts, held_parts = PairShuffle(partitioner), PairShuffle(partitioner)

    def send_streamed(index: int, stream: Stream) -> list[Column]:
        hot = []
        for number, batch in enumerate(stream.batches()):
            if spreads and len(keys := _hot_keys(batch.keys)):
                hot.append(keys)
                own, batch = _divided(batch, KeyIndex(keys).find(batch.keys) >= 0)
                first, last = (n * partitioner.count // len(streamed.splits) for n in (index, index + 1))
                for partition, rows in enumerate(np.array_split(np.arange(len(own)), max(last - first, 1)), first):
                    streamed_parts.add_to(partition, (index, number, 1), own.take(rows))
            streamed_parts.add((index, number, 0), batch)
        return hot

    found = [keys for own in world().merge(streamed.run(send_streamed)).values() for keys in own]
    hot = canonical(concatenate(found)) if found else None
    hot_index = None if hot is None else KeyIndex(hot)

    def send_held(index: int, stream: Stream) -> None:
        for number, batch in enumerate(stream.batches()):
            if hot_index:
                own, batch = _divided(batch, hot_index.find(batch.keys) >= 0)
                for partition in range(partitioner.count):
                    held_parts.add_to(partition, (index, number, 1), own)
            held_parts.add((index, number, 0), batch)

    held.run(send_held)
    helds, streams = held_parts.finish(), streamed_parts.finish()

    def join(partition: int) -> Stream:
        return Stream(
            batches=joined_partition(
                helds.load(partition).batches(), lambda: streams.load(partition).batches(), roles, hot
            )
        )

    return Splits(streams.owners, join)


def _hot_keys(keys: Column) -> Any:
    if len(keys) < _LEAST_PAIRS:
        return ()
    sample = take(keys, np.arange(_SAMPLED) * len(keys) // _SAMPLED)
    _, firsts, counts = np.unique(KeyIndex(sample).numbers, return_index=True, return_counts=True)
    return take(sample, firsts[counts > _HOT_SHARE * _SAMPLED])


def _divided(batch: Batch, flags: Array) -> tuple[Batch, Batch]:
    return batch.take(np.flatnonzero(flags)), batch.take(np.flatnonzero(~flags))
