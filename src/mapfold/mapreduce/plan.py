"""Splits with local steps attached, and the collective ways to run them: a task for each split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mapfold.formats.result import checked_root
from mapfold.mapreduce.batch import Batch, Stream, coalesced
from mapfold.mapreduce.lineage import Lineage, resuming, settled
from mapfold.mapreduce.shuffle import Partitioner, Shuffle
from mapfold.runtime import ledger
from mapfold.runtime.job import note
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import Keeping, current_checkpoint
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store, Stored, deliver
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import runs_on_threads, thread_count

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Plan(Generic[T]):
    splits: Splits[T]
    phase: str = "map"
    threaded: bool = True
    #: Whether the keys are known to be canonical.
    checked: bool = False
    #: All that decides the splits, if that is known.
    lineage: Lineage | None = None

    def then(self, step: Callable[[T], U], *functions: Any) -> "Plan[U]":
        """`functions` are the user's ones that the step calls."""
        return Plan(
            self.splits.then(step),
            self.phase,
            self._allows_threads(functions),
            lineage=self.lineage and self.lineage.then(step),
        )

    def run(self, work: Callable[[int, T], U], *functions: Any, keeping: Keeping[U] | None = None) -> dict[int, U]:
        if not (threaded := self._allows_threads(functions)) and thread_count() > 1:
            note("plain Python functions run on one thread a rank; --ranks would use the other cores")
        with resuming(self.lineage, self.splits) as splits:
            return tasks(self.phase, splits, work, threaded=threaded, keeping=keeping)

    def following(self, *step: Any) -> Lineage | None:
        """The lineage of what a collective step makes of these splits. Collective."""
        return settled(self.lineage and self.lineage.then(*step))

    def _allows_threads(self, functions: tuple[Any, ...]) -> bool:
        return self.threaded and all(runs_on_threads(function) for function in functions if function is not None)


def shuffled(plan: Plan[Stream], partitioner: Partitioner, *functions: Any) -> Splits[Stream]:
    shuffle = Shuffle(partitioner)
    plan.run(shuffle.add_split, *functions)
    return shuffle.finish()


def kept(
    plan: Plan[Stream], home: Callable[[int], int] | None = None, name: str | None = None
) -> tuple[Splits[Stream], list[int]]:
    """The splits and their lengths. Each stays where it was computed, or moves to the rank home(index).

    Under `name`, a resumable job saves them.
    """
    store = Store()

    def hold(_: int, stream: Stream) -> tuple[int, list[Stored[Batch]]]:
        held = [(len(batch), store.put(batch.compacted(), batch.nbytes)) for batch in coalesced(stream.batches())]
        return sum(rows for rows, _ in held), [batch for _, batch in held]

    def save(held: tuple[int, list[Stored[Batch]]]) -> list[tuple[Any, Any]]:
        return [(batch.keys, batch.values) for batch in map(Stored.get, held[1])]

    def load(saved: list[tuple[Any, Any]]) -> tuple[int, list[Stored[Batch]]]:
        return hold(0, Stream(batches=[Batch(*columns) for columns in saved]))

    results = plan.run(hold, keeping=Keeping(name, save, load) if name else None)
    places = world().merge({index: (world().rank, rows) for index, (rows, _) in results.items()})
    owners = [home(index) if home else places[index][0] for index in range(len(places))]
    mine = {index: results.pop(index)[1] for index in list(results)}
    if home:
        parcels = ((owners[i], (i, n), batch) for i in list(mine) for n, batch in enumerate(mine.pop(i)))
        with ledger.phase("collate"):
            for (index, _), batch in sorted(deliver(parcels), key=lambda parcel: parcel[0]):
                mine.setdefault(index, []).append(batch)
    splits = Splits(owners, lambda index: Stream(batches=(batch.get() for batch in mine.get(index, ()))))
    return splits, [places[index][1] for index in range(len(places))]


def gathered(plan: Plan[Stream], root: int | None, sort: bool) -> Batch | None:
    """All the pairs on the root; None elsewhere, or if there are none."""
    target = checked_root(root)
    mine = plan.run(lambda _, stream: [batch.checked() if sort else batch for batch in coalesced(stream.batches())])
    with ledger.phase("gather"):
        splits = {index: part for parts in world().gather(mine, target) for index, part in parts.items()}
        if not (batches := [batch for index in sorted(splits) for batch in splits[index]]):
            return None
        return Batch.join(batches).sorted() if sort else Batch.join(batches).compacted()


def saved_if_resumable(splits: Splits[Stream], name: str) -> Splits[Stream]:
    """For jobs: the same splits, each saved as it is made if there is a checkpoint. Collective."""
    return kept(Plan(splits), name=name)[0] if current_checkpoint() else splits
