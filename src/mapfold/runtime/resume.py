"""Lets a job's tasks and rounds resume. Without `--checkpoint`, nothing here costs anything."""

import platform
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from mapfold.runtime.checkpoints import Checkpoint
from mapfold.runtime.journal import Journal
from mapfold.runtime.settings import settings

R = TypeVar("R")

_current: ContextVar[Checkpoint | None] = ContextVar("mapfold_checkpoint", default=None)


@dataclass(frozen=True)
class State:
    """What a loop needs to go on after a round. Both functions are collective, and neither may depend on the ranks."""

    name: str
    save: Callable[[], Iterable[tuple[str, Any]]]  # this rank's share
    load: Callable[[Mapping[str, Any]], None]


@dataclass(frozen=True)
class Keeping(Generic[R]):
    """How a task's result becomes a value that a checkpoint stores, and comes back."""

    name: str
    save: Callable[[R], Any]
    load: Callable[[Any], R]
    label: Callable[[int], Any] = int  # a task's name, where its number depends on the ranks


@contextmanager
def resumable(job: str, identity: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Collective. `identity` names the input and each option that decides the result."""
    if (scope := settings().checkpoint) is None:
        yield
        return
    # Another version or processor may round otherwise, or cut the work otherwise.
    own = {
        "Mapfold's version": version("mapfold"),
        "the processor": platform.machine(),
        "split_bytes": settings().split_bytes,
    }
    own |= identity()
    earlier = scope.jobs.setdefault(job, [])
    if own not in earlier:
        earlier.append(own)
    checkpoint = Checkpoint(scope, job + (f"-{number + 1}" if (number := earlier.index(own)) else ""))
    checkpoint.claim(own)
    with within(checkpoint):
        yield


@contextmanager
def within(checkpoint: Checkpoint | None) -> Iterator[None]:
    """For work that a job's result does later."""
    token = _current.set(checkpoint)
    try:
        yield
    finally:
        _current.reset(token)


def current_checkpoint() -> Checkpoint | None:
    return _current.get()


def journal(name: str | None) -> Journal:
    """Collective."""
    return checkpoint.journal(name) if name and (checkpoint := _current.get()) else Journal({})


def fingerprint(parts: Any) -> str:
    """For the checksums of an input's splits."""
    return f"of checksum {zlib.crc32(repr(parts).encode()):08x}"
