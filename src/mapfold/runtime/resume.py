"""Lets a job's tasks and rounds resume. Without `--checkpoint`, nothing here costs anything."""

import json
import platform
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mapfold.runtime.checkpoints import Checkpoint, difference, refuse_other
from mapfold.runtime.journal import Journal
from mapfold.runtime.ranks import world
from mapfold.runtime.settings import CheckpointScope, settings
from mapfold.runtime.terminal import notice
from mapfold.version import __version__

R = TypeVar("R")

_VERSION = "Mapfold's version"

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
    """Collective. `identity` names the input and each option that decides the result.

    A change to a job that would make it misread its earlier progress must add or raise a "revision" in its identity.
    """
    if (scope := settings().checkpoint) is None:
        yield
        return
    # Another processor may round otherwise.
    start = time.monotonic()
    own = {"the processor": platform.machine(), "split_bytes": settings().split_bytes, **identity()}
    scope.spending.seconds += time.monotonic() - start  # a checksum of the input is part of what a checkpoint costs
    own = json.loads(json.dumps(own))
    earlier = scope.jobs.setdefault(job, [])
    if own not in earlier:
        earlier.append(own)
    number = earlier.index(own)
    token = _current.set(_claimed(scope, f"{job}-{number + 1}" if number else job, own))
    try:
        yield
    finally:
        _current.reset(token)


def _claimed(scope: CheckpointScope, name: str, identity: dict[str, Any]) -> Checkpoint:
    """Another version may describe the same job otherwise. So its progress is not refused, but left as it is."""
    checkpoint = Checkpoint(scope, name)
    theirs = dict(checkpoint.claim({_VERSION: __version__, **identity}))
    version = theirs.pop(_VERSION, None)
    change = difference(theirs, identity)
    if not change or version == __version__:
        refuse_other(checkpoint.folder, change)
        return checkpoint
    if world().rank == 0:
        notice(f"Mapfold {version} saved {checkpoint.folder} for another method or job ({change}), so it is not used.")
    return _claimed(scope, f"{name}-in-{__version__}", identity)


def current_checkpoint() -> Checkpoint | None:
    return _current.get()


def journal(name: str | None) -> Journal:
    """Collective."""
    return checkpoint.journal(name) if name and (checkpoint := _current.get()) else Journal({})


def fingerprint(parts: Any) -> str:
    """For the checksums of an input's splits."""
    return f"of checksum {zlib.crc32(repr(parts).encode()):08x}"
