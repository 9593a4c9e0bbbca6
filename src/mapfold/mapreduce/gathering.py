"""Brings all the pairs to one rank, sorted by key or as they are."""

from collections.abc import Iterator

from mapfold.mapreduce.columns.batch import Batch, Stream, Values, coalesced
from mapfold.mapreduce.columns.copies import own_objects
from mapfold.mapreduce.plan import Kept, Plan
from mapfold.mapreduce.ranges import sorted_ranges
from mapfold.results.result import checked_root
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits

#: More are sorted by ranges, which fit the cache and which all ranks and threads share.
_MOST_SORTED_WHOLE = 1 << 20


def gathered(plan: Plan[Stream], root: int | None, sort: bool, *, own: bool = False) -> list[Batch]:
    """All the pairs on the root, and none elsewhere. Collective.

    Unsorted, their arrays may be the source's. So may their objects, unless they are to be the caller's `own`.
    """

    def batches_of(stream: Stream) -> Iterator[Batch]:
        is_copied = own and stream.values is Values.STORED
        return (Batch(b.keys, own_objects(b.values)) if is_copied else b for b in coalesced(stream.batches()))

    target = checked_root(root)
    if not sort or plan.is_sorted:
        return _on_root(plan.run(lambda _, stream: list(batches_of(stream))), target)
    quicker = plan.unordered
    plan = Plan(quicker.splits, plan.phase) if quicker else plan
    mine = plan.run(lambda _, stream: list(map(Batch.checked, batches_of(stream))))
    places = world().merge({index: (world().rank, sum(map(len, part))) for index, part in mine.items()})
    if sum(rows for _, rows in places.values()) > _MOST_SORTED_WHOLE:
        owners, lengths = zip(*(places[index] for index in range(len(places))), strict=True)
        ranges = sorted_ranges(Kept(Splits(owners, lambda index: Stream(batches=mine[index])), list(lengths), 0))
        mine.clear()
        batches = _on_root(Plan(ranges, "sort").run(lambda _, stream: list(stream.batches())), target)
    elif batches := _on_root(mine, target):
        with statistics.phase("gather"):
            batches = [Batch.join(batches).sorted()]
    return list(map(quicker.restored, batches)) if quicker else batches


def _on_root(mine: dict[int, list[Batch]], root: int) -> list[Batch]:
    with statistics.phase("gather"):
        splits = {index: part for parts in world().gather(mine, root) for index, part in parts.items()}
    return [batch for index in sorted(splits) for batch in splits[index]]
