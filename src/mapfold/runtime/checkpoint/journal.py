"""The results of finished tasks, which a rank appends to a file of its own whenever a save is due."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mapfold.runtime.checkpoint.pacing import Pace
from mapfold.runtime.checkpoint.records import append_records
from mapfold.runtime.errors import JobError

Records = Iterable[tuple[str, Any]]

_LITTLE = 0.1  # of the interval

_open: "weakref.WeakSet[Journal]" = weakref.WeakSet()
_open_lock = threading.RLock()


class Journal:
    """Without a checkpoint, it has nothing and keeps nothing."""

    def __init__(self, saved: Mapping[str, Any], path: Path | None = None, pace: Pace | None = None) -> None:
        self.saved, self._path, self._pace = saved, path, pace
        #: What goes before the results at each save. None instead gives the saving up.
        self.heading: Callable[[], Records | None] = tuple
        self._lock, self._held_bytes = threading.Lock(), 0
        self._unsaved: deque[tuple[Callable[[], Records], int]] = deque()
        if pace:
            with _open_lock:
                _open.add(self)

    @property
    def is_kept(self) -> bool:
        return self._pace is not None

    def has_room(self, size: int) -> bool:
        """Whether a result that would be held only for the journal's sake is worth that."""
        return self._pace is not None and self._held_bytes + size <= self._pace.affordable_bytes()

    def add(self, records: Callable[[], Records], held_bytes: int = 0) -> None:
        """Not collective. The records are fetched when a save is due, so their values may wait in a Store."""
        if self._pace:
            with self._lock:
                self._unsaved.append((records, held_bytes))
                self._held_bytes += held_bytes
            self.save(1)

    def close(self) -> None:
        """No later task will come by to save what is left, so that is done now unless it is little."""
        self.save(_LITTLE)

    def save(self, share: float, *, everything: bool = False) -> None:
        """If that share of the interval has passed, the earliest results, as far as the pace allows."""
        with self._lock:
            if self._pace and self._path and self._unsaved and (everything or self._pace.is_due(share)):
                most = math.inf if everything else self._pace.affordable_bytes()
                with self._pace.saving() as saved:
                    saved(append_records(self._path, self._entries(), most))

    def _entries(self) -> Iterator[Records]:
        if (heading := self.heading()) is None:
            self._pace = None
            self._unsaved.clear()
        while self._unsaved:
            records, held_bytes = self._unsaved.popleft()
            self._held_bytes -= held_bytes
            yield (record for part in (heading or (), records()) for record in part)
            heading = ()


def flush_journals() -> None:
    """The run is ending early. Trouble with saving must not hide why."""
    with _open_lock:
        journals = list(_open)
    for journal in journals:
        with suppress(JobError):
            journal.save(0, everything=True)
