"""Lets the steps of a user's program resume. A checkpoint finishes an interrupted run, and is not a cache.

A step is named by its place in the program, and a run by its `Program`. Saved tasks are taken up only if the run is
the same, the step is given the same values, and one of them comes out as before when it is run again. A run that ends
well removes its steps.
"""

import secrets
import shutil
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

from mapfold.mapreduce.columns.batch import Batch, Stream
from mapfold.runtime import counters, statistics, terminal
from mapfold.runtime.checkpoint.digests import Digest
from mapfold.runtime.checkpoint.folder import Checkpoint
from mapfold.runtime.checkpoint.journal import Journal, Records
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import is_users_file
from mapfold.runtime.processor import processor_kind
from mapfold.runtime.random_state import Turns
from mapfold.runtime.settings import CheckpointScope, settings
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks
from mapfold.version import __version__

#: A plan's sources and all the steps since. None if a rank's own data is among them.
Origin = tuple[Any, ...] | None

_LONGEST_ORIGIN = 32
_HEADING = "heading/"
_CONSULTS_A_SERVER = (
    "A step is not saved, since it depends on a server whose answers may change; "
    "fetch the data before the step, or save its result with mf.checkpoint."
)


def journalled(splits: Splits[Stream], journal: Journal) -> Splits[Stream]:
    """Splits whose pairs go to the journal as they are used, and come from it on resuming."""
    results = SavedResults(journal, Batch)

    def load(index: int) -> Stream:
        return Stream(batches=results.through(index, lambda: splits.load(index).batches(), Batch.compacted))

    return Splits(splits.owners, load) if journal.is_kept else splits


def shortened(origin: Origin) -> Origin:
    """For the steps after a collective one. A loop's origin would otherwise keep all its inputs alive."""
    if origin is None or settings().checkpoint is None:
        return None
    if len(origin) <= _LONGEST_ORIGIN:
        return origin
    digest = _digest(origin)
    return None if world().any(digest is None) else (digest,)


@contextmanager
def resuming(origin: Origin, splits: Splits[Stream], turns: Turns) -> Iterator[Splits[Stream]]:
    """The splits of a step that runs users' functions, saved as they are used up. Collective."""
    if (scope := settings().checkpoint) is None or scope.program is None:
        yield splits
        return
    scope.steps = scope.steps or SavedSteps(scope)
    journal = scope.steps.open(origin, splits, turns)
    yield journalled(splits, journal)
    journal.close()
    scope.steps.has_connected = world().any(scope.steps.is_beyond_checking())
    scope.steps.has_drawn = world().any(scope.steps.has_drawn or turns.has_drawn)


class SavedSteps:
    """The saved steps of one run. Methods are collective."""

    def __init__(self, scope: CheckpointScope) -> None:
        self._scope, self._checkpoint = scope, Checkpoint(scope, "steps")
        self._checkpoint.claim({})
        scope.program.follow_hints()
        self._earlier = set(world().on_root(lambda: [path.name for path in self._checkpoint.folder.glob("*-*")]))
        self._visits, self._own, self._said = Counter[int](), list[str](), set[str]()
        self._run, self._snapshot = world().broadcast(scope.program.name), ""
        #: Whether any task has drawn random numbers, so that the steps' seeds matter.
        self.has_drawn = False
        #: Whether any task has connected to a server. What later steps are given may then differ between runs too.
        self.has_connected, self._connections = False, 0
        scope.endings.append(self._end)
        if any(not place.startswith(self._run) for place in self._earlier):
            self._start_afresh("the program or its arguments have changed")
        if any(Path(scope.path).glob("pairs-*")):
            self._say(f"Mapfold 0.1.0 saved steps in {scope.path} by another method, so their work is done again.")

    def open(self, origin: Origin, splits: Splits[Stream], turns: Turns) -> Journal:
        place, self._connections = self._next_place(), self._scope.program.connections
        if origin is None:
            if not self._scope.tables:
                self._say("A step that starts from mf.local or a shared table is not saved; use mf.checkpoint.")
            return Journal({})
        given = (origin, len(splits), settings().split_bytes, settings().seed, __version__)
        journal = self._checkpoint.new_journal(place, {})
        if place in self._earlier and not self.has_connected:
            with statistics.phase("checkpoint"):
                earlier = self._checkpoint.journal(place)
                journal = earlier if self._is_current(earlier, given, splits, turns) else journal
                if journal is not earlier:
                    world().on_root(lambda: self._remove([place]))
        journal.heading = self._heading(given, turns)
        self._own.append(place)
        return journal

    def is_beyond_checking(self) -> bool:
        """Not collective."""
        return bool(self.has_connected or self._scope.program.connections > self._connections)

    def _next_place(self) -> str:
        """The program's line that led here, and how often it has since the program's last snapshot."""
        snapshot = self._scope.tables.snapshot if self._scope.tables else ""
        if snapshot != self._snapshot:
            self._remove([place for place in self._own if not place.endswith("-")])  # no run comes back to them
            self._own = [place for place in self._own if place.endswith("-")]
            self._snapshot, self._visits = snapshot, Counter()
        frames = traceback.walk_stack(sys._getframe())
        line = world().broadcast(next((line for frame, line in frames if is_users_file(frame.f_code.co_filename)), 0))
        self._visits[line] += 1
        return f"{self._run}-{line}-{self._visits[line]}-{snapshot}"

    def _heading(self, given: tuple[Any, ...], turns: Turns) -> Any:
        program, token, saves, facts_saved = self._scope.program, secrets.token_hex(4), count(), 0

        def heading() -> Records | None:
            """Taken at each save, so that a step whose functions change what they use is never taken for the same."""
            nonlocal facts_saved
            if (digest := _digest(given)) is None:
                self._say("A step is not saved, since its functions use something that cannot be pickled.")
                return None
            if digest.has_client or self.is_beyond_checking():
                self._say(_CONSULTS_A_SERVER)
                return None
            program.add_named(digest.paths)
            facts = program.facts[facts_saved:]
            facts_saved += len(facts)
            seeds = digest.seeds if self.has_drawn or turns.any_draws() else None
            about = {"values": digest.text, "seeds": seeds, "processor": processor_kind(), "facts": facts}
            return [(f"{_HEADING}{token}/{next(saves)}", about)]

        return heading

    def _is_current(self, journal: Journal, given: tuple[Any, ...], splits: Splits[Stream], turns: Turns) -> bool:
        headings = [journal.saved[name] for name in journal.saved if name.startswith(_HEADING)]
        facts = (fact for heading in headings for fact in heading["facts"])
        if change := world().on_root(lambda: self._scope.program.change_since(facts)):
            return self._start_afresh(change)
        digest = _digest(given)
        if world().any(digest is None or not all(_agrees(heading, digest) for heading in headings)):
            self._say("A saved step is done again, since its input, values, seed or kind of processor has changed.")
            return False
        if not _comes_out_as_saved(journal, splits, turns):
            return self._start_afresh("a saved task comes out otherwise when it is run again")
        self.has_drawn |= any(heading["seeds"] is not None for heading in headings)
        return True

    def _start_afresh(self, cause: str) -> bool:
        self._say(f"The steps saved in {self._scope.path} are done again: {cause}.")
        self._remove(list(self._earlier - set(self._own)))
        self._earlier.clear()
        return False

    def _end(self, has_ended_well: bool) -> None:
        if has_ended_well:
            self._remove(self._own)
        self._scope.steps = None

    def _remove(self, places: list[str]) -> None:
        for place in places if world().rank == 0 else ():
            shutil.rmtree(self._checkpoint.folder / place, ignore_errors=True)

    def _say(self, message: str) -> None:
        """At once, since a summary would come after the hours that are at stake."""
        if world().rank == 0 and message not in self._said:
            self._said.add(message)
            terminal.notice(message)


def _digest(value: Any) -> Digest | None:
    with suppress(Exception):  # pickling runs the user's code
        return Digest(value)
    return None


def _agrees(heading: dict[str, Any], digest: Digest) -> bool:
    same_seeds = heading["seeds"] in (None, digest.seeds)
    return bool(same_seeds and heading["values"] == digest.text and heading["processor"] == processor_kind())


def _comes_out_as_saved(journal: Journal, splits: Splits[Stream], turns: Turns) -> bool:
    """Tries the quickest of the saved tasks that gave any pairs."""

    def quickest() -> int | None:
        saved = {int(name): journal.saved[name] for name in journal.saved if name.isdigit()}
        return min(saved, key=lambda index: (not saved[index]["batches"], saved[index]["seconds"]), default=None)

    if (index := world().on_root(quickest)) is None:
        return True

    def compare(_: int, stream: Stream) -> bool:
        saved = SavedResults(journal, Batch).parts(index)
        is_same = all(_are_equal(*pair) for pair in zip_longest(stream.batches(), saved))
        turns.end_task()
        return is_same

    with counters.ignored():
        return all_tasks("checkpoint", splits.part(slice(index, index + 1)), compare)[0]


def _are_equal(first: Batch | None, second: Batch | None) -> bool:
    if first is None or second is None:
        return False
    digests = [_digest(list(batch.records())) for batch in (first, second)]
    return digests[0] is not None and digests[1] is not None and digests[0].text == digests[1].text
