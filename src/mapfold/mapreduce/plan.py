"""Splits with local steps attached, and the collective ways to run them: a task for each split."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from mapfold.mapreduce.columns.batch import Batch, Stream, coalesced
from mapfold.mapreduce.handover import handed_over
from mapfold.mapreduce.partitioning import PairShuffle, Partitioner
from mapfold.mapreduce.saved_steps import Origin, resuming, shortened
from mapfold.mapreduce.steps import blaming
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.errors import is_users
from mapfold.runtime.job import note
from mapfold.runtime.memory.store import Store, Stored
from mapfold.runtime.processor import one_library_thread
from mapfold.runtime.random_state import Seed, agree_on, step_seed, taking_turns
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks
from mapfold.runtime.threads import runs_on_threads, thread_count

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Unordered:
    """A quicker way to a plan's pairs, for a step that sorts or counts them. No key comes twice."""

    splits: Splits[Stream]
    #: Makes the plan's pairs of these, and keeps their order.
    restored: Callable[[Batch], Batch] = lambda batch: batch


class Kept(NamedTuple):
    splits: Splits[Stream]
    lengths: list[int]
    nbytes: int


@dataclass(frozen=True)
class Plan(Generic[T]):
    splits: Splits[T]
    phase: str = "map"
    threaded: bool = True
    #: Whether the keys are known to be canonical.
    checked: bool = False
    origin: Origin = None
    #: One for each of the attached steps that calls a user's function.
    seeds: tuple[Seed, ...] = ()
    #: Whether the pairs are in the order that a sort gave them, which results then keep.
    is_sorted: bool = False
    unordered: Unordered | None = None

    def then(self, step: Callable[[T], U], function: Any = None) -> "Plan[U]":
        """`function` is the one that the step calls, if any."""
        threaded = self._allows_threads(function)
        if not is_users(function):
            return Plan(self.splits.then(step), self.phase, threaded, False, self._with(step), self.seeds)
        seed, earlier = step_seed(function), self.splits
        splits = Splits(earlier.owners, lambda index: step(handed_over(earlier.load(index), function, seed, index)))
        return Plan(splits, self.phase, threaded, False, self._with(step, function, seed), (*self.seeds, seed))

    def run(self, work: Callable[[int, T], U], *functions: Any, saved: bool = True) -> dict[int, U]:
        """`functions` are those that `work` calls. The splits are streams, unless they are not to be `saved`."""
        if not (threaded := self._allows_threads(*functions)) and thread_count() > 1:
            note("plain Python functions run on one thread a rank; --ranks would use the other cores")
        with self._running(threaded and thread_count() > 1 and len(self.splits) > 1, saved) as (splits, end_task):

            def task(index: int, _: None) -> U:
                with blaming():
                    result = work(index, splits.load(index))
                end_task()
                return result

            return tasks(self.phase, Splits(splits.owners, lambda _: None), task, threaded=threaded)

    def following(self, *step: Any) -> Origin:
        """The origin of what a collective step has made of these splits. Collective."""
        return shortened(self._with(*step))

    @contextmanager
    def _running(self, on_threads: bool, saved: bool) -> Iterator[tuple[Splits[Any], Callable[[], None]]]:
        if not self.seeds:
            yield self.splits, lambda: None
            return
        agree_on(self.seeds)
        with ExitStack() as stack:
            stack.enter_context(one_library_thread())
            turns = stack.enter_context(taking_turns(threaded=on_threads))
            splits: Splits[Any] = self.splits
            yield stack.enter_context(resuming(self.origin, splits, turns)) if saved else splits, turns.end_task

    def _with(self, *parts: Any) -> Origin:
        return None if self.origin is None else (*self.origin, parts)

    def _allows_threads(self, *functions: Any) -> bool:
        return self.threaded and all(runs_on_threads(function) for function in functions if function is not None)


def shuffled(plan: Plan[Stream], partitioner: Partitioner, *functions: Any) -> Splits[Stream]:
    shuffle = PairShuffle(partitioner)
    plan.run(shuffle.add_split, *functions)
    return shuffle.finish()


def kept(plan: Plan[Stream], home: Callable[[int], int] | None = None) -> Kept:
    """Each split stays where it was computed, or moves to the rank home(index)."""
    store = Store()

    def hold(_: int, stream: Stream) -> tuple[int, list[Stored[Batch]]]:
        held = [(len(batch), store.put(batch.compacted(), batch.nbytes)) for batch in coalesced(stream.batches())]
        return sum(rows for rows, _ in held), [batch for _, batch in held]

    results = plan.run(hold)
    places = world().merge(
        {index: (world().rank, rows, sum(batch.nbytes for batch in own)) for index, (rows, own) in results.items()}
    )
    owners = [home(index) if home else places[index][0] for index in range(len(places))]
    mine = {index: results.pop(index)[1] for index in list(results)}
    if home:
        moved = Shuffle[Batch](owners)
        for index in list(mine):
            for number, batch in enumerate(mine.pop(index)):
                moved.add(index, number, batch)
        mine = moved.finish()
    splits = Splits(owners, lambda index: Stream(batches=(batch.get() for batch in mine.get(index, ()))))
    return Kept(splits, [places[index][1] for index in range(len(places))], sum(size for *_, size in places.values()))


def call_in_tasks(phase: str, owners: Sequence[int], function: Any, work: Callable[[int], U]) -> dict[int, U]:
    """work(index) calls a user's function, with the threads and random numbers that a mapper would get. Collective."""
    plan = Plan(Splits(owners, lambda _: None), phase).then(lambda _: None, function)
    return plan.run(lambda index, _: work(index), saved=False)


def map_in_place(plan: Plan[Stream], work: Callable[[Any, Any], U]) -> list[U]:
    """work(key, value) for each pair, on the rank where it lies. Returns this rank's answers. Collective."""
    answers = plan.run(lambda _, stream: [work(*record) for record in stream.records()], work)
    return [each for split in answers.values() for each in split]
