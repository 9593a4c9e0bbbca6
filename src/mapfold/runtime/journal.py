"""The results of finished tasks, which a rank appends to a file of its own whenever a save is due."""

import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from mapfold.runtime.errors import JobError
from mapfold.runtime.records import append_records

_LITTLE = 0.1  # of the interval

_open: "weakref.WeakSet[Journal]" = weakref.WeakSet()


class Clock(Protocol):
    def is_due(self, share: float = 1) -> bool: ...

    def mark_saved(self) -> None: ...


class Journal:
    """Without a checkpoint, it has nothing and keeps nothing."""

    def __init__(self, saved: Mapping[str, Any], path: Path | None = None, clock: Clock | None = None, room: int = 0):
        """`room` is how much memory unsaved values may hold."""
        self.saved, self._path, self._clock, self._room = saved, path, clock, room
        self._lock, self._held_bytes = threading.Lock(), 0
        self._unsaved: list[tuple[str, Callable[[], Any]]] = []
        if clock:
            _open.add(self)

    @property
    def is_kept(self) -> bool:
        return self._clock is not None

    def add(self, name: str, value: Callable[[], Any], held_bytes: int = 0) -> None:
        """Not collective. The value is fetched when a save is due, so it may wait in a Store."""
        if self._clock:
            with self._lock:
                self._unsaved.append((name, value))
                self._held_bytes += held_bytes
            self.save(self._held_bytes <= self._room)

    def close(self) -> None:
        """No later task will come by to save what is left, so that is done now unless it is little."""
        self.save(_LITTLE)

    def save(self, share: float) -> None:
        """If that share of the interval has passed."""
        with self._lock:
            if self._clock and self._path and self._unsaved and self._clock.is_due(share):
                unsaved, self._unsaved, self._held_bytes = self._unsaved, [], 0
                append_records(self._path, ((name, value()) for name, value in unsaved))
                self._clock.mark_saved()


def flush_journals() -> None:
    """The run is ending early. Trouble with saving must not hide why."""
    for journal in list(_open):
        with suppress(JobError):
            journal.save(0)
