"""Pairs and Groups: MapReduce with the verbs of MR-MPI.

Both are splits with local steps attached. A local step only extends that plan, so steps fuse and stream. A collective
step runs the plan, as one task a split, and keeps its outcome within the budget.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa

from mapfold.data.frames import spread_table
from mapfold.data.table import TableData, TableSource
from mapfold.io.files import find_files, is_path
from mapfold.mapreduce.batch import Batch, Record, Stream, Values, coalesced
from mapfold.mapreduce.copies import own_objects, own_records
from mapfold.mapreduce.export import as_pieces, as_table, common_schema, conformed, save_parts
from mapfold.mapreduce.fold import folded
from mapfold.mapreduce.grouping import Grouped, LargeGroup, grouped
from mapfold.mapreduce.join import LEFT, RIGHT, Join, tagger
from mapfold.mapreduce.object_folds import BUILT_IN, Combine
from mapfold.mapreduce.partition_check import CheckedByKey
from mapfold.mapreduce.partitioning import PairShuffle, Partitioner, by_key
from mapfold.mapreduce.plan import Plan, gathered, kept, shuffled
from mapfold.mapreduce.ranges import even_ranges, in_key_order
from mapfold.mapreduce.saved_steps import Origin
from mapfold.mapreduce.steps import Mapper, batch_of, each_batch, each_record, like, visiting
from mapfold.mapreduce.table_source import FromTableOptions, table_splits
from mapfold.mapreduce.value_order import SortKey, largest, with_sorted_values
from mapfold.results.atomic import check_writable
from mapfold.results.parts import folder_of_parts
from mapfold.results.result import Result, answer
from mapfold.results.writers import TABLE_ENDINGS, output_ending
from mapfold.runtime.checkpoint.digests import LazyDigest
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice, check_whole, is_users
from mapfold.runtime.job import Job, collective
from mapfold.runtime.options import takes
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Local, Splits, row_spans, spans, unwrap
from mapfold.runtime.threads import releases_gil

if TYPE_CHECKING:
    import pandas

PartitionBy = Callable[[Any], int] | None
Reducer = Callable[[Any, Sequence[Any]], Iterable[Record] | None]
Names = Sequence[str] | None
Path = str | os.PathLike[str]

_MOST_ITEM_SPLITS = 256


class Pairs(TableSource):
    """Key-value pairs, spread over the ranks. Steps return new objects and leave this one as it is.

    Any job takes them as a table, with the columns that `write` would give. Pairs whose key is two names are edges.
    """

    def __init__(self, splits: Splits[Stream] | Plan[Stream], origin: Origin = None) -> None:
        self._plan = splits if isinstance(splits, Plan) else Plan(splits)
        self._plan = replace(self._plan, origin=origin) if origin else self._plan

    def __repr__(self) -> str:
        return f"<Pairs in {len(self._plan.splits):,} splits>"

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
            keys: A NumPy, Arrow, pandas or Polars array, or a list.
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
            return Pairs(
                table_splits(options), None if isinstance(table, Local | TableSource) else (LazyDigest(given),)
            )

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
        return self.map(like(function, lambda key, value: [(key, function(value))]))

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

        return Pairs(self._plan.then(step, mapper))

    def map_batches(self, function: Callable[[Any, Any], Any]) -> "Pairs":
        """Each batch of pairs becomes another.

        Args:
            function: function(keys, values) returns (keys, values). Numbers come as NumPy arrays, and text as Arrow
                arrays.
        """

        def step(stream: Stream) -> Stream:
            inputs = ((batch.keys, batch.values) for batch in coalesced(stream.batches()))
            return Stream(batches=each_batch(function, inputs, "map_batches"))

        return Pairs(self._plan.then(step, function))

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
        return Pairs(Plan(splits, self._plan.phase, all(plan.threaded for plan in plans), False, origin, seeds))

    def aggregate(self, partitions: int | None = None, partition_by: PartitionBy = None) -> "Pairs":
        """Bring all the pairs of a key into one partition. Collective.

        Args:
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
            partition_by: Gives a key's partition: an integer, which is taken modulo their number, or another key, which
                is hashed.
        """
        with collective(f"aggregate(partitions={partitions})"):

            def shuffle(partitioner: Partitioner) -> Plan[Stream]:
                splits = shuffled(self._plan, partitioner, partition_by)
                return Plan(splits, "reduce", checked=True, origin=self._plan.following("aggregate"))

            return self._partitioned(shuffle, partitions, partition_by)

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
        how: str | Combine,
        partitions: int | None = None,
        partition_by: PartitionBy = None,
        *,
        any_order: bool = False,
    ) -> "Pairs":
        """One pair for each key, combined before the shuffle. Collective.

        Args:
            how: "sum", "min", "max", "count", or an associative function of two values.
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
            partition_by: Gives a key's partition: an integer, which is taken modulo their number, or another key, which
                is hashed.
            any_order: A promise that the function gives exactly the same in any order, so that a rank may combine
                across its splits.
        """
        how = "sum" if how is sum else how  # which would be called as sum(values, start)
        with collective(f"fold({how if isinstance(how, str) else 'a function'}, partitions={partitions})"):
            if not callable(how):
                check_choice("fold", how, BUILT_IN)
            return self._partitioned(
                lambda partitioner: folded(self._plan, how, partitioner, partition_by, any_order=any_order),
                partitions,
                partition_by,
            )

    def _partitioned(
        self, step: Callable[[Partitioner], Plan[Stream]], partitions: int | None, partition_by: PartitionBy
    ) -> "Pairs":
        partitioner = by_key(len(self._plan.splits), partitions, partition_by)
        if not is_users(partition_by):
            return Pairs(step(partitioner))
        plan = step(checked := CheckedByKey(partitioner))
        places = checked.verify()
        return Pairs(plan, plan.origin and (*plan.origin, places))

    def compress(self, reducer: Reducer) -> "Pairs":
        """A combiner: `reduce` within each split, so that less is left to shuffle.

        Args:
            reducer: As for `Groups.reduce`.
        """
        return self.convert().reduce(reducer)

    def join(self, other: "Pairs", how: str = "inner", partitions: int | None = None) -> "Pairs":
        """(key, (own value, other's value)) for every two pairs with equal keys. Collective.

        Args:
            other: The right side.
            how: "inner"; or "left", "right" or "outer" to keep that side's unmatched pairs too, with None for the other
                value.
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
        """
        with collective("join"):
            join = Join(how)
            both = other.map(tagger(RIGHT)).add(self.map(tagger(LEFT)))._plan
            shuffle, rights = PairShuffle(by_key(len(both.splits), partitions, None)), len(other._plan.splits)
            both.run(
                lambda index, stream: shuffle.add_split(index, join.noted(RIGHT if index < rights else LEFT, stream))
            )
            join.refuse_unlike_keys()
            met = Plan(shuffle.finish(), "reduce", checked=True, origin=both.following("join"))
            return Pairs(met).convert().reduce(join.reducer())

    def distinct(self, partitions: int | None = None) -> "Pairs":
        """Each (key, value) once. The values must be of the kinds that keys may be. Collective.

        Args:
            partitions: The number of partitions. By default from 8 to 64, or more for a very large input.
        """
        with collective("distinct"):
            once = self.map(releases_gil(lambda *pair: [(pair, 0)])).fold("count", partitions)
            return once.map(releases_gil(lambda pair, _: [pair]))

    def sort(self) -> "Pairs":
        """In the order of the keys, across all partitions; equal keys stay in their order. Collective."""
        with collective("sort"):
            splits, lengths = kept(self._plan)
            ranges = shuffled(Plan(splits, "sort"), even_ranges(splits, lengths))
            return Pairs(Plan(ranges.then(in_key_order), "sort", checked=True), self._plan.following("sort"))

    def top(self, k: int, by: SortKey = None) -> "Pairs":
        """The pairs with the largest values: the largest first, and ties by key. Collective.

        Results are sorted by key as a rule, so give them sort=False to see this order.

        Args:
            k: How many.
            by: by(value) gives what to compare. By default, the value itself.
        """
        with collective("top"):
            check_whole("k", k, 1)
            best = largest(self._plan, k, by)
            splits = Splits.of([best]).then(lambda batch: Stream(batches=[batch] if batch else []))
            return Pairs(splits, (LazyDigest(best and (best.keys, best.values)),))

    def keep(self) -> "Pairs":
        """Run the steps so far and keep the outcome, so that later uses do not run them again. Collective."""
        with collective("keep"):
            return Pairs(Plan(kept(self._plan)[0], checked=self._plan.checked), self._plan.following("keep"))

    def gather(self, ranks: int = 1) -> "Pairs":
        """The same splits, kept on the first few ranks, where the next steps will run. Collective.

        Args:
            ranks: How many ranks.
        """
        with collective("gather"):
            check_whole("ranks", ranks, 1)
            used, splits = min(ranks, world().size), len(self._plan.splits)
            moved = kept(self._plan, lambda index: index * used // splits)[0]
            return Pairs(Plan(moved, checked=self._plan.checked), self._plan.following("keep"))

    def broadcast(self) -> dict[Any, Any]:
        """A dict of the pairs on every rank, for mappers to look things up in. Keys must not repeat. Collective."""
        with collective("broadcast"):
            pairs = self.collect()
            if len(table := dict(pairs)) < len(pairs):
                key = next(first for (first, _), (second, _) in pairwise(pairs) if first == second)
                raise InputError(f"broadcast found the key {key!r} more than once; fold or collate the pairs first")
            return table

    def scan(self, visitor: Callable[[Any, Any], Any]) -> None:
        """Visit each pair, on the rank where it is. Collective.

        Args:
            visitor: It is called as visitor(key, value).
        """
        with collective("scan"):
            visit = visiting(visitor)
            plan = self._plan.then(lambda stream: each_record(visit, stream.records(), "visiting"), visit)
            plan.run(lambda _, stream: stream.count(), saved=False)

    def count(self) -> int:
        """The number of pairs. Collective."""
        with collective("count"):
            return sum(world().allgather(sum(self._plan.run(lambda _, stream: stream.count()).values())))

    @overload
    def collect(self, root: None = None, *, sort: bool = ...) -> list[Record]: ...
    @overload
    def collect(self, root: int, *, sort: bool = ...) -> list[Record] | None: ...
    def collect(self, root: int | None = None, *, sort: bool = True) -> list[Record] | None:
        """A list of the pairs. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            sort: Whether to sort by key. Otherwise the pairs keep the order that they have.
        """
        with collective(f"collect(root={root})"):
            batch = answer(gathered(self._plan, root, sort), root)
            if root not in (None, world().rank):
                return None
            return list(Batch(batch.keys, own_objects(batch.values)).records()) if batch else []

    @overload
    def to_arrow(self, root: None = None, *, columns: Names = ..., sort: bool = ...) -> pa.Table: ...
    @overload
    def to_arrow(self, root: int, *, columns: Names = ..., sort: bool = ...) -> pa.Table | None: ...
    def to_arrow(self, root: int | None = None, *, columns: Names = None, sort: bool = True) -> pa.Table | None:
        """A table of the pairs. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            columns: Names for the columns.
            sort: Whether to sort by key. Otherwise the pairs keep the order that they have.
        """
        with collective("to_arrow"):
            tables = [as_table(batch)] if (batch := gathered(self._plan, root, sort)) else []
            schema = common_schema([table.schema for table in tables], columns)
            return answer(conformed(tables[0], schema) if tables else schema.empty_table(), root)

    @overload
    def to_pandas(self, root: None = None, *, columns: Names = ..., sort: bool = ...) -> "pandas.DataFrame": ...
    @overload
    def to_pandas(self, root: int, *, columns: Names = ..., sort: bool = ...) -> "pandas.DataFrame | None": ...
    def to_pandas(
        self, root: int | None = None, *, columns: Names = None, sort: bool = True
    ) -> "pandas.DataFrame | None":
        """A data frame of the pairs. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            columns: Names for the columns.
            sort: Whether to sort by key. Otherwise the pairs keep the order that they have.
        """
        table = self.to_arrow(root, columns=columns, sort=sort)
        return None if table is None else table.to_pandas()

    def write(self, path: Path, *, columns: Names = None, sort: bool = True, verbatim: bool = False) -> None:
        """Stream to one file, whose ending gives the format and which appears whole or not at all. Collective.

        Args:
            path: The file to write.
            columns: Names for the columns.
            sort: Whether to sort by key. Otherwise the pairs keep the order that they have.
            verbatim: Leave text that a spreadsheet would run as a formula unchanged.
        """
        with Job().running("write"):
            name = os.path.expanduser(os.fspath(path))
            output_ending(name, TABLE_ENDINGS)
            world().on_root(lambda: check_writable(name))
            self.to_result(columns=columns, sort=sort).write(path, verbatim=verbatim)

    def write_parts(
        self,
        folder: Path,
        format: str = "parquet",
        *,
        columns: Names = None,
        sort: bool = False,
        verbatim: bool = False,
    ) -> None:
        """A folder with a file for each split, which replaces an earlier one whole. All ranks write. Collective.

        Args:
            folder: The folder to write.
            format: The ending of its files, such as "csv".
            columns: Names for the columns.
            sort: Whether to sort by key. Otherwise the pairs keep the order that they have.
            verbatim: Leave text that a spreadsheet would run as a formula unchanged.
        """
        name = os.path.expanduser(os.fspath(folder))
        with collective(f"write_parts({name})"), folder_of_parts(name, format, verbatim=verbatim) as write:
            save_parts((self.sort() if sort else self)._plan, columns, write)

    def to_result(self, *, columns: Names | pa.Schema = None, sort: bool = True) -> Result:
        """The pairs as the result of the job in progress. Collective.

        Args:
            columns: Names for the columns. An Arrow schema also gives the types of an empty result.
            sort: Whether to sort by key. Otherwise the pairs keep the order that they have.
        """
        with collective("to_result"):
            return Result(*as_pieces((self.sort() if sort else self)._plan, columns))

    def _as_table(self) -> TableData:
        schema, pieces = as_pieces(self._plan, None)
        table = spread_table("the pairs", schema, pieces.fetch(slice(0, pieces.count)))
        return replace(table, starts_with_ends=schema.names[:2] == ["key_1", "key_2"] and "key_3" not in schema.names)


class Groups:
    """Keys, each with its values. Within a partition, keys come in order and values in input order."""

    def __init__(self, plan: Plan[Iterator[Grouped | LargeGroup]]) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return f"<Groups in {len(self._plan.splits):,} partitions>"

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
