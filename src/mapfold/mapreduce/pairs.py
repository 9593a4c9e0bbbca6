"""Pairs and Groups: MapReduce with the verbs of MR-MPI.

Both are splits with local steps attached. A local step only extends that plan, so steps fuse and stream. A collective
step runs the plan, as one task a split, and keeps its outcome within the budget.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from mapfold.formats.atomic import check_writable
from mapfold.formats.result import Pieces, Result, answer, checked_root
from mapfold.formats.writers import TABLE_ENDINGS, output_ending
from mapfold.mapreduce.batch import Batch, Record, Stream, coalesced
from mapfold.mapreduce.export import as_table, common_schema, conformed
from mapfold.mapreduce.fold import BUILT_IN, Combine, fold_built_in, fold_in_any_order, fold_in_order
from mapfold.mapreduce.grouping import Grouped, LargeGroup, grouped
from mapfold.mapreduce.ranges import even_ranges, in_key_order
from mapfold.mapreduce.shuffle import Partitioner, Shuffle, by_key
from mapfold.mapreduce.steps import Mapper, batch_of, each_batch, each_record
from mapfold.runtime import ledger
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import Job, collective, note, together
from mapfold.runtime.ranks import world
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Local, Splits, row_spans, spans, unwrap
from mapfold.runtime.store import Store, Stored
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import runs_on_threads, thread_count

T = TypeVar("T")
U = TypeVar("U")
PartitionBy = Callable[[Any], int] | None

_MOST_ITEM_SPLITS = 256


@dataclass(frozen=True)
class _Plan(Generic[T]):
    splits: Splits[T]
    phase: str = "map"
    threaded: bool = True
    #: Whether all the pairs of a key are in one split, with canonical keys.
    aggregated: bool = False

    def then(self, step: Callable[[T], U], *functions: Any, phase: str | None = None) -> "_Plan[U]":
        threaded = self.threaded and all(map(runs_on_threads, functions))
        return _Plan(self.splits.then(step), phase or self.phase, threaded)

    def run(self, work: Callable[[int, T], U], *functions: Any) -> dict[int, U]:
        threaded = self.threaded and all(runs_on_threads(function) for function in functions if function)
        if not threaded and thread_count() > 1:
            note("plain Python functions run on one thread a rank; --ranks would use the other cores")
        return tasks(self.phase, self.splits, work, threaded=threaded)


class Pairs:
    """Key-value pairs, spread over the ranks. Steps return new objects and leave this one as it is."""

    def __init__(self, splits: Splits[Stream] | _Plan[Stream]) -> None:
        self._plan = splits if isinstance(splits, _Plan) else _Plan(splits)

    def __repr__(self) -> str:
        return f"<Pairs in {len(self._plan.splits):,} splits>"

    @staticmethod
    def from_items(items: Iterable[Record] | Mapping[Any, Any] | Local) -> "Pairs":
        """From (key, value) pairs or a dict. Collective."""
        with collective("from_items"):
            part, as_splits = unwrap(items)
            if isinstance(part, set | frozenset):
                raise InputError("a set has another order in each process; give from_items a sorted list")
            records = list(part.items() if isinstance(part, Mapping) else part)
            step = -(-len(records) // _MOST_ITEM_SPLITS)
            cut = (
                row_spans(len(records), 64 * len(records)) if settings().split_bytes else spans(len(records), step or 1)
            )
            return Pairs(as_splits(cut).then(lambda span: Stream(records=records[span])))

    @staticmethod
    def from_arrays(keys: Any, values: Any) -> "Pairs":
        """From two arrays of one length, which are not copied. A value may be a row of an array. Collective."""
        with collective("from_arrays"):
            if isinstance(keys, Local) != isinstance(values, Local):
                raise InputError("wrap both the keys and the values in mf.local, or neither")
            (own_keys, as_splits), (own_values, _) = unwrap(keys), unwrap(values)
            batch = batch_of(own_keys, own_values, "from_arrays")
            return Pairs(
                as_splits(row_spans(len(batch), batch.nbytes)).then(lambda span: Stream(batches=[batch[span]]))
            )

    def map(self, mapper: Mapper) -> "Pairs":
        """mapper(key, value) returns or yields any number of pairs."""
        return Pairs(self._plan.then(lambda s: Stream(records=each_record(mapper, s.records(), "mapping")), mapper))

    def map_batches(self, kernel: Callable[[Any, Any], Any]) -> "Pairs":
        """kernel(keys, values) returns (keys, values). Numbers come as NumPy arrays, and text as Arrow arrays."""

        def step(stream: Stream) -> Stream:
            inputs = ((batch.keys, batch.values) for batch in coalesced(stream.batches()))
            return Stream(batches=each_batch(kernel, inputs, "map_batches"))

        return Pairs(self._plan.then(step, kernel))

    def add(self, *others: "Pairs") -> "Pairs":
        """These pairs, and then the others'."""
        plans = [self._plan, *(other._plan for other in others)]
        splits = Splits.chain([plan.splits for plan in plans])
        return Pairs(_Plan(splits, self._plan.phase, all(plan.threaded for plan in plans)))

    def aggregate(self, partitions: int | None = None, partition_by: PartitionBy = None) -> "Pairs":
        """Bring all the pairs of a key into one partition: partition_by(key) modulo `partitions`. Collective."""
        with collective("aggregate"):
            partitioner = by_key(len(self._plan.splits), partitions, partition_by)
            return Pairs(_Plan(self._shuffled(partitioner, partition_by), "reduce", aggregated=True))

    def convert(self) -> "Groups":
        """Group by key within each split or, after `aggregate`, each partition."""
        checked = self._plan.aggregated
        return Groups(self._plan.then(lambda s: grouped(s.batches() if checked else map(Batch.checked, s.batches()))))

    def collate(self, partitions: int | None = None, partition_by: PartitionBy = None) -> "Groups":
        """`aggregate`, then `convert`: one group for each key. Collective."""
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

        `how` is "sum", "min", "max", "count", or an associative function of two values. With `any_order` you promise
        that the function gives exactly the same in any order, so that a rank may combine across its splits.
        """
        with collective("fold"):
            partitioner = by_key(len(self._plan.splits), partitions, partition_by)
            function = how if callable(how) else None

            def visit(work: Callable[[int, Stream], None]) -> None:
                self._plan.run(work, function, partition_by)

            if function is None:
                check_choice("fold", how, BUILT_IN)
                return Pairs(_Plan(fold_built_in(visit, str(how), partitioner), "reduce"))
            totals = (fold_in_any_order if any_order else fold_in_order)(visit, function, partitioner)
            return Pairs(_Plan(totals, "reduce", runs_on_threads(function)))

    def keep(self) -> "Pairs":
        """Run the steps so far and keep the outcome, so that later uses do not run them again. Collective."""
        with collective("keep"):
            return Pairs(replace(self._plan, splits=self._kept()[0], phase="map", threaded=True))

    def sort(self) -> "Pairs":
        """In the order of the keys, across all partitions; equal keys stay in their order. Collective."""
        with collective("sort"):
            kept, lengths = self._kept()
            ranges = Pairs(_Plan(kept, "sort"))._shuffled(even_ranges(kept, lengths))
            return Pairs(_Plan(ranges.then(in_key_order), "sort", aggregated=True))

    def collect(self, root: int | None = None) -> list[Record] | None:
        """A list of the pairs, sorted by key, on every rank or on the root alone. Collective."""
        with collective("collect"):
            batch = answer(self._gathered(root), root)
            return None if root not in (None, world().rank) else list(batch.records()) if batch else []

    def to_arrow(self, root: int | None = None, *, columns: Sequence[str] | None = None) -> pa.Table | None:
        """A table of the pairs, sorted by key, on every rank or on the root alone. Collective."""
        with collective("to_arrow"):
            tables = [as_table(batch)] if (batch := self._gathered(root)) else []
            schema = common_schema([table.schema for table in tables], columns)
            return answer(conformed(tables[0], schema) if tables else schema.empty_table(), root)

    def to_pandas(self, root: int | None = None, *, columns: Sequence[str] | None = None) -> Any:
        table = self.to_arrow(root, columns=columns)
        return None if table is None else table.to_pandas()

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        columns: Sequence[str] | None = None,
        sort: bool = True,
        verbatim: bool = False,
    ) -> None:
        """Stream to one file, by key or, without `sort`, in the order that the pairs have. Collective."""
        with (job := Job()).running("write"):
            name = os.path.expanduser(os.fspath(path))
            output_ending(name, TABLE_ENDINGS)
            world().on_root(lambda: check_writable(name))
            result = (self.sort() if sort else self).as_result(job, columns)
        result.write(path, verbatim=verbatim)

    def as_result(self, job: Job, columns: Sequence[str] | None) -> Result:
        """For jobs: the pairs as a table, in the order that they have. Collective."""
        store, schemas = Store(), set()

        def tabulate(index: int, stream: Stream) -> Iterator[tuple[tuple[int, int], Stored[pa.Table]]]:
            for number, batch in enumerate(coalesced(stream.batches())):
                table = as_table(batch.compacted())
                schemas.add(table.schema)
                yield (index, number), store.put(table, table.nbytes)

        mine = self._plan.run(lambda index, stream: list(tabulate(index, stream)))
        schema = common_schema(sorted(world().union(schemas), key=str), columns)
        pieces = Pieces.of_stored(piece for pieces in mine.values() for piece in pieces)
        return Result(job, schema, pieces.then(lambda table: conformed(table, schema)))

    def local_records(self, work: Callable[[Any, Any], T]) -> list[T]:
        """For jobs: work(key, value) for each pair, where it lies. Returns this rank's answers. Collective."""
        with together():
            answers = self._plan.run(lambda _, stream: [work(*record) for record in stream.records()], work)
            return [each for split in answers.values() for each in split]

    def _shuffled(self, partitioner: Partitioner, partition_by: PartitionBy = None) -> Splits[Stream]:
        shuffle = Shuffle(partitioner)
        self._plan.run(shuffle.add_split, partition_by)
        return shuffle.finish()

    def _kept(self) -> tuple[Splits[Stream], list[int]]:
        """The splits, which stay where they were computed, and their lengths."""
        store = Store()

        def hold(_: int, stream: Stream) -> list[tuple[int, Stored[Batch]]]:
            return [(len(batch), store.put(batch.compacted(), batch.nbytes)) for batch in coalesced(stream.batches())]

        mine = self._plan.run(hold)
        reports = world().allgather({index: sum(rows for rows, _ in held) for index, held in mine.items()})
        places = sorted((index, rank, rows) for rank, report in enumerate(reports) for index, rows in report.items())
        owners = [rank for _, rank, _ in places]
        splits = Splits(owners, lambda index: Stream(batches=(batch.get() for _, batch in mine[index])))
        return splits, [rows for _, _, rows in places]

    def _gathered(self, root: int | None) -> Batch | None:
        """All the pairs, sorted, on the root; None elsewhere, or if there are none."""
        target = checked_root(root)
        mine = self._plan.run(lambda _, stream: [batch.checked() for batch in coalesced(stream.batches())])
        with ledger.phase("gather"):
            splits = {index: part for parts in world().gather(mine, target) for index, part in parts.items()}
            batches = [batch for index in sorted(splits) for batch in splits[index]]
            return Batch.join(batches).sorted() if batches else None


class Groups:
    """Keys, each with its values. Within a partition, keys come in order and values in input order."""

    def __init__(self, plan: _Plan[Iterator[Grouped | LargeGroup]]) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return f"<Groups in {len(self._plan.splits):,} partitions>"

    def reduce(self, reducer: Callable[[Any, Sequence[Any]], Iterable[Record] | None]) -> Pairs:
        """reducer(key, values) returns or yields any number of pairs.

        `values` is a list or, for a group too large for one, a read-only sequence that streams from scratch.
        """

        def step(parts: Iterator[Grouped | LargeGroup]) -> Stream:
            groups = (group for part in parts for group in part.records())
            return Stream(records=each_record(reducer, groups, "reducing"))

        return Pairs(self._plan.then(step, reducer))

    def reduce_batches(self, kernel: Callable[[Any, Any, Any], Any]) -> Pairs:
        """kernel(keys, offsets, values) returns (keys, values). Key i has values[offsets[i]:offsets[i + 1]]."""

        def step(parts: Iterator[Grouped | LargeGroup]) -> Stream:
            wholes = (part.whole() for part in parts)
            inputs = ((whole.keys, whole.offsets.astype(np.int64), whole.values) for whole in wholes)
            return Stream(batches=each_batch(kernel, inputs, "reduce_batches"))

        return Pairs(self._plan.then(step, kernel))

    def collect(self, root: int | None = None) -> list[Record] | None:
        """A list of (key, values), sorted by key. Collective."""
        return self.reduce(lambda key, values: [(key, list(values))]).collect(root)
