"""Pairs and Groups: MapReduce with the verbs of MR-MPI.

Both are splits with local steps attached. A local step only extends that plan, so steps fuse and stream. A collective
step runs the plan, as one task a split, and keeps its outcome within the budget.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, overload

import numpy as np
import pyarrow as pa

from mapfold.data.table import TableSource
from mapfold.io.files import find_files, is_path
from mapfold.mapreduce.columns.batch import Batch, Record, Stream, Values, coalesced
from mapfold.mapreduce.columns.copies import own_records
from mapfold.mapreduce.columns.naming import ColumnNames, Label, Naming, Wanted, listed_names, wanted_names
from mapfold.mapreduce.folds.aggregates import Aggregate, aggregated, columns_used
from mapfold.mapreduce.folds.fold import distinct_pairs, folded
from mapfold.mapreduce.folds.object_folds import BUILT_IN, Combine
from mapfold.mapreduce.folds.partition_check import partitioned
from mapfold.mapreduce.grouping import Grouped, LargeGroup, grouped
from mapfold.mapreduce.joins.join import KEEPS, Side, joined
from mapfold.mapreduce.outputs import Outputs
from mapfold.mapreduce.partitioning import Partitioner, by_key
from mapfold.mapreduce.plan import Plan, kept, shuffled
from mapfold.mapreduce.ranges import in_key_order, in_order_of
from mapfold.mapreduce.saved_steps import Origin
from mapfold.mapreduce.steps import (
    Mapper,
    applied,
    batch_of,
    each_batch,
    each_key,
    each_record,
    like,
    visiting,
    with_new_values,
)
from mapfold.mapreduce.table_source import FromTableOptions, table_pairs
from mapfold.mapreduce.table_steps import rekeying, table_mapping
from mapfold.mapreduce.top import largest
from mapfold.mapreduce.value_order import SortKey, with_sorted_values
from mapfold.runtime.checkpoint.digests import LazyDigest
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice, check_whole, is_users
from mapfold.runtime.job import alone_in_task, calling_ranks, check_ranks, collective
from mapfold.runtime.options import takes
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Local, Splits, row_spans, spans, unwrap

PartitionBy = Callable[[Any], int] | None
Reducer = Callable[[Any, Sequence[Any]], Iterable[Record] | None]
#: Makes the plan of pairs that come from tables, once it is known which columns are used.
Reader = Callable[[Wanted], Plan[Stream]]

_MOST_ITEM_SPLITS = 256
_UNNAMED = Naming()


class Pairs(Outputs):
    """Key-value pairs, spread over the ranks. Steps return new objects and leave this one as it is.

    Any job takes them as a table, with the columns that `write` would give. Pairs whose key is two names are edges.
    """

    def __init__(
        self, source: Splits[Stream] | Plan[Stream] | Reader, origin: Origin = None, naming: Naming = _UNNAMED
    ) -> None:
        self._given = Plan(source, origin=origin) if isinstance(source, Splits) else source
        self._ranks = calling_ranks()
        self._naming = naming
        self._whole: Plan[Stream] | None = None

    def __repr__(self) -> str:
        known = self._given if isinstance(self._given, Plan) else self._whole
        if known is None:
            return f"<Pairs of {', '.join(self._naming.known_names())}>"
        return f"<Pairs in {len(known.splits):,} splits>"

    @property
    def _source(self) -> Plan[Stream] | Reader:
        check_ranks(self._ranks, "a Pairs")
        return self._given

    @property
    def _plan(self) -> Plan[Stream]:
        return self._reading(None)

    @_plan.setter
    def _plan(self, plan: Plan[Stream]) -> None:
        self._given = plan

    def _reading(self, wanted: Wanted) -> Plan[Stream]:
        """A plan that may have None in the other columns. Collective, if a join has waited for this."""
        if isinstance(self._source, Plan):
            return self._source
        with alone_in_task():
            if wanted is not None:
                return self._source(wanted)
            self._whole = self._whole or self._source(None)
        return self._whole

    def _in_order(self, plan: Plan[Stream], naming: Naming | None = None) -> "Pairs":
        """After a step that leaves the keys and their order as they are."""
        return Pairs(replace(plan, is_sorted=self._plan.is_sorted), naming=naming or self._naming)

    @staticmethod
    def from_items(items: Iterable[Record] | Mapping[Any, Any] | Local) -> "Pairs":
        """Pairs from Python objects. Collective.

        Args:
            items: (key, value) pairs or a dict, which every rank has; or this rank's, in `mf.local`.
        """
        with collective("from_items"):
            part, as_splits = unwrap(items)
            if isinstance(part, set | frozenset):
                raise InputError("a set has another order in each process; give from_items a sorted list")
            records = own_records(part.items() if hasattr(part, "items") else part)
            check_same(None if isinstance(items, Local) else records, "the input of from_items")
            step = -(-len(records) // _MOST_ITEM_SPLITS)
            cut = (
                row_spans(len(records), 64 * len(records)) if settings().split_bytes else spans(len(records), step or 1)
            )
            return Pairs(
                as_splits(cut).then(lambda span: Stream(records=records[span])),
                None if isinstance(items, Local) else (LazyDigest(records),),
            )

    @staticmethod
    def from_arrays(keys: Any, values: Any) -> "Pairs":
        """Pairs from two arrays of one length, which are not copied. Collective.

        Args:
            keys: A NumPy, Arrow, pandas or Polars array, or a list. A tuple of arrays gives tuples, and a dict of
                arrays or a table gives dicts.
            values: The same. A value may be a row of an array.
        """
        with collective("from_arrays"):
            if isinstance(keys, Local) != isinstance(values, Local):
                raise InputError("wrap both the keys and the values in mf.local, or neither")
            (own_keys, as_splits), (own_values, _) = unwrap(keys), unwrap(values)
            batch = batch_of(own_keys, own_values, "from_arrays")
            check_same(None if isinstance(keys, Local) else (batch.keys, batch.values), "the input of from_arrays")
            return Pairs(
                as_splits(row_spans(len(batch), batch.nbytes)).then(lambda span: Stream(batches=[batch[span]])),
                None if isinstance(keys, Local) else (LazyDigest(batch.keys, batch.values),),
            )

    @staticmethod
    def from_tasks(count: int) -> "Pairs":
        """(number, count) for each number below `count`, each a task of its own.

        Args:
            count: The number of tasks.
        """
        check_whole("count", count, 0)
        return Pairs(Splits.of(range(count)).then(lambda number: Stream(records=[(number, count)])), (count,))

    @staticmethod
    @takes(FromTableOptions)
    def from_table(options: FromTableOptions) -> "Pairs":
        """A pair for each row of a table. Collective."""
        with collective("from_table"):
            table = options.table
            given = {**vars(options), "table": find_files(table) if is_path(table) else table}
            select, naming = table_pairs(options)
            origin = None if isinstance(table, Local | TableSource) else (LazyDigest(given),)
            return Pairs(lambda wanted: Plan(select(wanted), origin=origin and (*origin, wanted)), naming=naming)

    def map(self, mapper: Mapper) -> "Pairs":
        """Each pair becomes any number of pairs.

        Args:
            mapper: mapper(key, value) yields pairs, or returns a list of them, a dict or None.
        """
        return Pairs(self._plan.then(lambda s: each_record(mapper, s.records(), "mapping", s.values), mapper))

    def map_values(self, function: Callable[[Any], Any]) -> "Pairs":
        """The same keys with new values.

        Args:
            function: function(value) returns the new value.
        """
        mapper = like(function, lambda key, value: [(key, function(value))])

        def step(stream: Stream) -> Stream:
            if stream.has_records:
                return each_record(mapper, stream.records(), "mapping", stream.values)
            return Stream(batches=with_new_values(function, stream.batches()))

        return self._in_order(self._plan.then(step, mapper), replace(self._naming, value=Label()))

    def filter(self, wanted: Callable[[Any, Any], Any]) -> "Pairs":
        """Some of the pairs.

        Args:
            wanted: wanted(key, value) is true for those to keep.
        """
        mapper = like(wanted, lambda *pair: [pair] if wanted(*pair) else None)

        def step(stream: Stream) -> Stream:
            passed = each_record(mapper, stream.records(), "mapping")
            passed.values = Values.OWN if is_users(wanted) else stream.values  # a user's function was given copies
            return passed

        return self._in_order(self._plan.then(step, mapper))

    def map_batches(self, function: Callable[[Any, Any], Any]) -> "Pairs":
        """Each batch of pairs becomes another.

        Args:
            function: function(keys, values) returns (keys, values). Numbers come as NumPy arrays, text as Arrow
                arrays, and tuples or dicts as `mf.Fields`. It may return several columns as a tuple or a dict of
                arrays.
        """

        def step(stream: Stream) -> Stream:
            inputs = ((batch.keys, batch.values) for batch in coalesced(stream.batches()))
            return Stream(batches=each_batch(function, inputs, "map_batches"))

        return Pairs(self._plan.then(step, function))

    def map_tables(self, function: Callable[[pa.Table], Any], key: ColumnNames | None = None) -> "Pairs":
        """Each batch of pairs, as a table, becomes another.

        Args:
            function: It takes an Arrow table with the columns of the key and the value, and returns an Arrow, Polars or
                pandas table, or None.
            key: The column of its table that is the new key, or a list of them for a tuple. By default, those of the
                old key. The value is a dict of the others.
        """
        if key is not None:
            listed_names(key, "the key of map_tables")
        naming = Naming(self._naming.key if key is None else Label.of(key), Label(has_parts=True), is_shown=True)
        return Pairs(self._plan.then(table_mapping(self._naming, function, key), function), naming=naming)

    def key_by(self, columns: ColumnNames, value: ColumnNames | None = None) -> "Pairs":
        """The same rows under another key, from the named columns of the key and the value.

        Args:
            columns: A column, or a list of them for a tuple. After a join, they may be of either side.
            value: A column, or a list of them for a dict. By default, all the others.
        """
        used = wanted_names(listed_names(columns, "key_by") + ([] if value is None else listed_names(value, "value=")))
        step = rekeying(self._naming, columns, value)
        naming = Naming(Label.of(columns), self._naming.others(columns) if value is None else Label.of(value), True)
        if isinstance(self._source, Plan):
            return Pairs(self._source.then(step), naming=naming)

        def read(wanted: Wanted) -> Plan[Stream]:
            if value is not None:
                return self._reading(used).then(step)
            return self._reading(None if wanted is None else wanted | used).then(step)

        return Pairs(read, naming=naming)

    def add(self, *others: "Pairs") -> "Pairs":
        """These pairs, and then the others'.

        Args:
            others: Further Pairs.
        """
        plans = [self._plan, *(other._plan for other in others)]
        splits = Splits.chain([plan.splits for plan in plans])
        origins = [plan.origin for plan in plans]
        origin = None if None in origins else (*(part for own in origins for part in own or ()), len(origins))
        seeds = tuple(seed for plan in plans for seed in plan.seeds)
        naming = self._naming if all(other._naming == self._naming for other in others) else _UNNAMED
        threaded = all(plan.threaded for plan in plans)
        return Pairs(Plan(splits, self._plan.phase, threaded, False, origin, seeds), naming=naming)

    def aggregate(self, partitions: int | None = None, partition_by: PartitionBy = None) -> "Pairs":
        """Bring all the pairs of a key into one partition. Collective.

        Args:
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
            partition_by: Gives a key's partition: an integer, which is taken modulo their number, or another key, which
                is hashed.
        """
        with self._collective(f"aggregate(partitions={partitions})"):

            def shuffle(partitioner: Partitioner) -> Plan[Stream]:
                splits = shuffled(self._plan, partitioner, partition_by)
                return Plan(splits, "reduce", checked=True, origin=self._plan.following("aggregate"))

            return Pairs(partitioned(self._plan, shuffle, partitions, partition_by), naming=self._naming)

    def convert(self) -> "Groups":
        """Group by key within each split or, after `aggregate`, each partition."""
        checked = self._plan.checked
        return Groups(self._plan.then(lambda s: grouped(s.batches() if checked else map(Batch.checked, s.batches()))))

    def collate(self, partitions: int | None = None, partition_by: PartitionBy = None) -> "Groups":
        """`aggregate`, then `convert`: one group for each key. Collective.

        Args:
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
            partition_by: Gives a key's partition: an integer, which is taken modulo their number, or another key, which
                is hashed.
        """
        return self.aggregate(partitions, partition_by).convert()

    def fold(
        self,
        how: str | Combine | Mapping[str, tuple[str, str] | str],
        partitions: int | None = None,
        partition_by: PartitionBy = None,
        *,
        any_order: bool = False,
    ) -> "Pairs":
        """One pair for each key, combined before the shuffle. Collective.

        Args:
            how: "sum", "min", "max", "count", or an associative function of two values. Or named aggregates, as in
                {"revenue": ("amount", "sum"), "orders": "count"}: each is a column with "sum", "min", "max", "mean",
                "count" or "distinct". They skip missing values, and a key's value is a dict of them.
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
            partition_by: Gives a key's partition: an integer, which is taken modulo their number, or another key, which
                is hashed.
            any_order: A promise that the function gives exactly the same in any order, so that a rank may combine
                across its splits.
        """
        how = "sum" if how is sum else how  # which would be called as sum(values, start)
        name = how if isinstance(how, str | Mapping) else "a function"
        with self._collective(f"fold({name}, partitions={partitions})"):
            if isinstance(how, Mapping):
                aggregates = Aggregate.all_of(how)
                plan = self._reading(wanted_names(columns_used(aggregates)))
                step = partial(aggregated, plan, aggregates, self._naming, partition_by=partition_by)
                naming = Naming(self._naming.key, Label.of(list(how)), is_shown=True)
            else:
                if not callable(how):
                    check_choice("fold", how, BUILT_IN)
                plan = self._reading(frozenset() if how == "count" else None)
                step = partial(folded, plan, how, partition_by=partition_by, any_order=any_order)
                naming = self._naming if how in ("sum", "min", "max") else replace(self._naming, value=Label())
            return Pairs(partitioned(plan, step, partitions, partition_by), naming=naming)

    def count_by(self, function: Callable[[Any, Any], Iterable[Any] | None], partitions: int | None = None) -> "Pairs":
        """(key, how often it occurs) for the keys that a function gives. Collective.

        Args:
            function: function(key, value) yields keys, or returns a list of them or None.
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
        """
        keys = self._plan.then(lambda stream: each_key(function, stream.records()), function)
        return Pairs(keys).fold("count", partitions)

    def compress(self, reducer: Reducer) -> "Pairs":
        """A combiner: `reduce` within each split, so that less is left to shuffle.

        Args:
            reducer: As for `Groups.reduce`.
        """
        return self.convert().reduce(reducer)

    def join(self, other: "Pairs", how: str = "inner", partitions: int | None = None) -> "Pairs":
        """(key, (own value, other's value)) for every two pairs with equal keys. Collective.

        A small side goes to every rank, and the other is then not shuffled. A side that comes straight from a table is
        read only at the next step, and only in the columns that are used.

        Args:
            other: The right side.
            how: "inner"; or "left", "right" or "outer" to keep that side's unmatched pairs too, with None for the other
                value.
            partitions: Shuffle both sides by key into this many partitions, whatever their sizes.
        """
        with self._collective("join"):
            check_choice("how", how, KEEPS)
            (left, left_label), (right, right_label) = self._as_side("value_1"), other._as_side("value_2")
            is_shown = any(own.has_parts or own.sides for own in (left_label, right_label)) or self._naming.is_shown
            key = self._naming.key if self._naming.key.is_known else other._naming.key
            naming = Naming(key, Label(sides=(left_label, right_label)), bool(is_shown))

            def read(wanted: Wanted) -> Plan[Stream]:
                with collective("join"):
                    return joined(left(wanted), right(wanted), how, partitions, wanted)

            waits = not (isinstance(self._source, Plan) and isinstance(other._source, Plan))
            return Pairs(read if waits else read(None), naming=naming)

    def _as_side(self, default: str) -> tuple[Callable[[Wanted], Side], Label]:
        """Users' functions run now, as for any collective step. Collective."""
        if not isinstance(self._source, Plan):
            return lambda wanted: Side.of_table(self._reading(wanted)), self._naming.value
        side = Side.of_steps(self._source)
        return lambda _: side, side.label(self._naming.value, default)

    def distinct(self, partitions: int | None = None) -> "Pairs":
        """Each (key, value) once. A value must be of a kind that a key may be, or a dict of such. Collective.

        Args:
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
        """
        with self._collective("distinct"):
            plan = distinct_pairs(self._plan, by_key(len(self._plan.splits), partitions, None))
            return Pairs(plan, naming=self._naming)

    def sort(self, by: ColumnNames | Callable[[Any], Any] | None = None, reverse: bool = False) -> "Pairs":
        """In order across all partitions, which results then keep. Equal ones stay in their order. Collective.

        Args:
            by: A column, a list of them, or a function of the value. By default, the key.
            reverse: Put the largest first.
        """
        with self._collective("sort"):
            if not isinstance(reverse, int | np.bool_):
                raise InputError("reverse must be True or False; for two directions, sort by the lesser column first")
            if by is None:
                return Pairs(in_key_order(self._plan, reverse=reverse), naming=self._naming)
            order = partial(applied, by) if callable(by) else self._naming.chooser(by, "sort")
            plan = in_order_of(self._plan, order, by if callable(by) else None, reverse=reverse)
            return Pairs(plan, naming=self._naming)

    def top(self, k: int, by: ColumnNames | SortKey = None) -> "Pairs":
        """The pairs with the largest values: the largest first, and ties by key. Collective.

        Results are sorted by key as a rule, so give them sort=False to see this order.

        Args:
            k: How many.
            by: A column, a list of them, or a function of the value. By default, the value itself.
        """
        with self._collective("top"):
            check_whole("k", k, 1)
            if by is None or callable(by):
                best = largest(self._plan, k, attrgetter("values"), by)
            else:
                best = largest(self._plan, k, self._naming.chooser(listed_names(by, "top"), "top"), None)
            splits = Splits.of([best]).then(lambda batch: Stream(batches=[batch] if batch else []))
            return Pairs(splits, (LazyDigest(best and (best.keys, best.values)),), self._naming)

    def keep(self) -> "Pairs":
        """Run the steps so far and keep the outcome, so that later uses do not run them again. Collective."""
        with self._collective("keep"):
            return self._kept(None)

    def gather(self, ranks: int = 1) -> "Pairs":
        """The same splits, kept on the first few ranks, where the next steps will run. Collective.

        Args:
            ranks: How many ranks.
        """
        with self._collective("gather"):
            check_whole("ranks", ranks, 1)
            used, splits = min(ranks, world().size), len(self._plan.splits)
            return self._kept(lambda index: index * used // splits)

    def _kept(self, home: Callable[[int], int] | None) -> "Pairs":
        splits = kept(self._plan, home).splits
        return self._in_order(Plan(splits, checked=self._plan.checked, origin=self._plan.following("keep")))

    def scan(self, visitor: Callable[[Any, Any], Any]) -> None:
        """Visit each pair, on the rank where it is. Collective.

        Args:
            visitor: It is called as visitor(key, value).
        """
        with self._collective("scan"):
            visit = visiting(visitor)
            plan = self._plan.then(lambda stream: each_record(visit, stream.records(), "visiting"), visit)
            plan.run(lambda _, stream: stream.count(), saved=False)

    def count(self) -> int:
        """The number of pairs. Collective."""
        with self._collective("count"):
            plan = self._reading(frozenset())
            plan = Plan(plan.unordered.splits, plan.phase) if plan.unordered else plan
            return world().total(sum(plan.run(lambda _, stream: stream.count()).values()))


class Groups:
    """Keys, each with its values. Within a partition, keys come in order and values in input order."""

    def __init__(self, plan: Plan[Iterator[Grouped | LargeGroup]]) -> None:
        self._given, self._ranks = plan, calling_ranks()

    def __repr__(self) -> str:
        return f"<Groups in {len(self._given.splits):,} partitions>"

    @property
    def _plan(self) -> Plan[Iterator[Grouped | LargeGroup]]:
        check_ranks(self._ranks, "a Groups")
        return self._given

    def sort_values(self, by: SortKey = None, *, reverse: bool = False) -> "Groups":
        """Each group's values in order. Equal ones stay in input order.

        Args:
            by: by(value) gives what to compare. By default, the value itself.
            reverse: Put the largest first.
        """
        return Groups(self._plan.then(lambda parts: (with_sorted_values(part, by, reverse) for part in parts), by))

    def scan(self, visitor: Callable[[Any, Sequence[Any]], Any]) -> None:
        """Visit each group, on the rank where it is. Collective.

        Args:
            visitor: It is called as visitor(key, values).
        """
        check_ranks(self._ranks, "a Groups")
        with collective("scan"):
            self._each_group(visiting(visitor), "visiting").run(lambda _, stream: stream.count(), saved=False)

    def reduce(self, reducer: Reducer) -> Pairs:
        """Each group becomes any number of pairs.

        Args:
            reducer: reducer(key, values) yields or returns pairs. `values` is a list or, for a group too large for one,
                a read-only sequence that streams from scratch.
        """
        return Pairs(self._each_group(reducer, "reducing"))

    def _each_group(self, function: Reducer, verb: str) -> Plan[Stream]:
        def step(parts: Iterator[Grouped | LargeGroup]) -> Stream:
            return each_record(function, (group for part in parts for group in part.records()), verb)

        return self._plan.then(step, function)

    def reduce_batches(self, function: Callable[[Any, Any, Any], Any]) -> Pairs:
        """Each batch of groups becomes a batch of pairs.

        Args:
            function: function(keys, offsets, values) returns (keys, values). Key i has values[offsets[i]:offsets[i +
                1]].
        """

        def step(parts: Iterator[Grouped | LargeGroup]) -> Stream:
            wholes = (part.whole() for part in parts)
            inputs = ((whole.keys, whole.offsets.astype(np.int64), whole.values) for whole in wholes)
            return Stream(batches=each_batch(function, inputs, "reduce_batches"))

        return Pairs(self._plan.then(step, function))

    @overload
    def collect(self, root: None = None) -> list[Record]: ...
    @overload
    def collect(self, root: int) -> list[Record] | None: ...
    def collect(self, root: int | None = None) -> list[Record] | None:
        """A list of (key, values), sorted by key. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
        """
        return self.reduce(lambda key, values: [(key, list(values))]).collect(root)
