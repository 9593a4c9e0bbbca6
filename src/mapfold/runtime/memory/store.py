"""Data that waits for a later step: in memory while the budget allows, and past that in a scratch file.

Scratch files have no name, so they are private and vanish however the process ends.
"""

import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import IO, Any, Generic, TypeVar

import numpy as np

from mapfold.runtime import statistics
from mapfold.runtime.comm import serialization
from mapfold.runtime.errors import InputError, JobError
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.reservations import on_shrinking, spare
from mapfold.runtime.memory.scratch import scratch_path
from mapfold.runtime.resources import is_in_memory
from mapfold.runtime.settings import format_size

T = TypeVar("T")

#: What stays in memory, of what is spare; and what may go to a scratch folder that is in memory too, of the budget.
_RESIDENT_SHARE, _SPILLED_SHARE = 0.4, 0.2
_LEAST_MOVED = 1 << 14

_resident_lock = threading.RLock()  # a finaliser may run while it is held
_resident = _spilled_to_memory = 0
_movable: "weakref.WeakSet[Stored[Any]]" = weakref.WeakSet()


class Stored(Generic[T]):
    """One item of a Store. Dropping it frees its share of the budget."""

    __slots__ = ("__weakref__", "_item", "_place", "nbytes")

    def __init__(self, item: T | None, nbytes: int, place: "tuple[Store, int, list[int]] | None") -> None:
        self._item, self.nbytes, self._place = item, nbytes, place

    def get(self) -> T:
        item = self._item  # first, since another thread may be spilling it
        if self._place is None:
            return item  # type: ignore[return-value]
        store, offset, sizes = self._place
        return serialization.decode(store.read(offset, sizes))

    def spill(self, store: "Store") -> None:
        self._place = store.write(self._item)
        self._item = None
        _add_resident(-self.nbytes)

    def __del__(self) -> None:
        with _resident_lock:  # or it might be spilled in between
            if self._place is None:
                _add_resident(-self.nbytes)


class Store:
    """Safe to use from several threads. Its file lasts as long as any item in it."""

    def __init__(self) -> None:
        self._budget = budget()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._end = 0

    def put(self, item: T, nbytes: int | None = None) -> Stored[T]:
        """`item` must own its memory: a view would keep its whole base alive, uncounted."""
        nbytes = bytes_of(item) if nbytes is None else nbytes
        with _resident_lock:
            if _resident + nbytes <= min(self._budget, spare()) * _RESIDENT_SHARE:
                _add_resident(nbytes)
                stored = Stored(item, nbytes, None)
                if nbytes >= _LEAST_MOVED:
                    _movable.add(stored)
                return stored
        return Stored(None, nbytes, self.write(item))

    def write(self, item: Any) -> "tuple[Store, int, list[int]]":
        frames = serialization.encode(item)
        return self, self._write(frames), [frame.nbytes for frame in frames]

    def _write(self, frames: list[memoryview]) -> int:
        with self._lock:
            folder = scratch_path()
            if is_in_memory(folder):
                self._count_as_memory(folder, sum(frame.nbytes for frame in frames))
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                offset = self._file.seek(self._end)
                for frame in frames:
                    while frame.nbytes:
                        frame = frame[self._file.write(frame) :]
                self._end = self._file.tell()
            except OSError as error:
                raise JobError(
                    f"cannot spill to {folder}: {error.strerror}; "
                    "name a folder with more room in --scratch, or raise --memory"
                ) from None
            statistics.count("bytes_spilled", self._end - offset)
            return offset

    def _count_as_memory(self, folder: str, size: int) -> None:
        if _spilled_to_memory + size > budget() * _SPILLED_SHARE:
            raise InputError(
                f"the job needs more than its budget of {format_size(budget())}, and the scratch folder {folder} is "
                "in memory too; name one on a disk in --scratch"
            )
        _add_spilled(size)
        weakref.finalize(self, _add_spilled, -size)

    def read(self, offset: int, sizes: Sequence[int]) -> list[Any]:
        frames = [np.empty(size, np.uint8) for size in sizes]
        with self._lock:
            assert self._file is not None
            self._file.seek(offset)
            for frame in frames:
                rest = frame.data
                while rest.nbytes:
                    if not (count := self._file.readinto(rest)):  # type: ignore[attr-defined]
                        raise JobError("a scratch file was cut short while the job was running")
                    rest = rest[count:]
        return frames


def bytes_of(item: Any) -> int:
    """Of an array or the like, or of a container of those."""
    if isinstance(item, tuple | list | dict) and not hasattr(item, "nbytes"):
        return sum(map(bytes_of, item.values() if isinstance(item, dict) else item))
    return int(item.nbytes) if hasattr(item, "nbytes") else sys.getsizeof(item)


def _make_room() -> None:
    store = Store()
    with _resident_lock:
        for stored in list(_movable):
            if _resident <= spare() * _RESIDENT_SHARE:
                return
            _movable.discard(stored)
            stored.spill(store)


on_shrinking.append(_make_room)


def _add_resident(size: int) -> None:
    global _resident
    with _resident_lock:
        _resident += size


def _add_spilled(size: int) -> None:
    global _spilled_to_memory
    with _resident_lock:
        _spilled_to_memory += size
