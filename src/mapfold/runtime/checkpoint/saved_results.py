"""The results of finished tasks, by name. A result is a list of parts, so that no record is larger than a part.

The record `NAME` says that a result is whole, and describes its task; part N is then the record `TOKEN/NAME/N`. The
record `NAME` may also hold the list of parts itself, or the only part.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from mapfold.runtime import counters, statistics
from mapfold.runtime.checkpoint.journal import Journal, Records
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.store import Store, Stored, bytes_of

T = TypeVar("T")


class SavedResults(Generic[T]):
    """Parts that are dataclasses of `kind` are stored as tuples, which need no pickle."""

    def __init__(self, journal: Journal, kind: Callable[..., T] | None = None) -> None:
        self.journal, self._kind = journal, kind
        self._store, self._token, self._added = Store(), secrets.token_hex(4), set[str]()

    def __contains__(self, name: object) -> bool:
        return str(name) in self.journal.saved

    def through(
        self, name: object, compute: Callable[[], Iterable[T]], copy: Callable[[T], T] = lambda part: part
    ) -> Iterable[T]:
        """Within a task: the saved parts, or else those that compute() gives, which are saved as they pass.

        A result that is quicker to make than the journal can afford to save is not saved. `copy` must give a part that
        owns its memory and will not change.
        """
        if name in self:
            statistics.count_restored_instead()
            return self._parts(name, counts=True)
        if not self.journal.is_kept or str(name) in self._added:
            return compute()
        return self._passed_on(name, iter(compute()), copy)

    def parts(self, name: object) -> Iterator[T]:
        return self._parts(name, counts=False)

    def restored(self, names: Sequence[object]) -> dict[object, list[Stored[T]]]:
        """This rank's share of these saved results. Every rank must give the same names."""
        own = names[world().rank :: world().size]
        statistics.count("tasks_restored", len(own))
        return {name: [self._store.put(part) for part in self.parts(name)] for name in own}

    def add(self, name: object, parts: list[Stored[T]], held_bytes: int = 0, **about: Any) -> None:
        """`held_bytes` are those that are held only for the journal's sake."""

        def records() -> Records:
            for number, stored in enumerate(parts):
                part: Any = stored.get()
                plain = (
                    tuple(getattr(part, own.name) for own in fields(part))
                    if self._kind and is_dataclass(part)
                    else part
                )
                yield f"{self._token}/{name}/{number}", plain
            yield str(name), {"token": self._token, "batches": len(parts), "counters": {}, **about}

        self._added.add(str(name))
        self.journal.add(records, held_bytes)

    def _parts(self, name: object, *, counts: bool) -> Iterator[T]:
        saved = self.journal.saved
        if isinstance(record := saved[str(name)], dict):
            for counter, amount in record["counters"].items() if counts else ():
                counters.count(counter, amount)
            parts: Iterable[Any] = (saved[f"{record['token']}/{name}/{n}"] for n in range(record["batches"]))
        else:
            parts = record if isinstance(record, list) else [record]
        return (self._kind(*part) if self._kind and isinstance(part, tuple) else part for part in parts)

    def _passed_on(self, name: object, parts: Iterator[T], copy: Callable[[T], T]) -> Iterator[T]:
        held: list[Stored[T]] | None = []
        counts, size, start = dict[str, int](), 0, time.perf_counter()
        while taken := counters.noted(counts, lambda: list(islice(parts, 1))):
            size += (nbytes := bytes_of(taken[0]))
            if held is not None and self.journal.has_room(size):
                held.append(self._store.put(copy(taken[0]), nbytes))
            else:
                held = None
            yield taken.pop()
        if held is not None:
            self.add(name, held, size, counters=counts, seconds=time.perf_counter() - start)
