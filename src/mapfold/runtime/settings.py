"""The options that every job, Pairs and table shares."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from typing import Any

from mapfold.runtime.errors import InputError, check_whole

_UNITS = "BKMGT"


@dataclass(eq=False)
class CheckpointScope:
    """The folder for checkpoints, with what has happened since it was named."""

    path: str
    automatic: bool = False  # whether it lasts only as long as the command
    saved_at: float = field(default_factory=time.monotonic)
    lock: Any = None  # rank 0's FolderLock, once a job has used the folder
    users: int = 0  # the blocks that have it in force
    jobs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the identities seen, by kind of job
    files: dict[str, str] = field(default_factory=dict)  # the size and time of each file that was read
    options: dict[str, Any] = field(default_factory=dict)  # those that the program gave to `restore`
    inputs: dict[str, str] | None = None  # the files that had been read by then
    restored_files: dict[str, str] = field(default_factory=dict)  # all that the restored run had read
    program: Any = None  # the Checkpoint of its own tables


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    memory: int | None = None
    scratch: str | None = None
    split_bytes: int | None = None
    checkpoint: CheckpointScope | None = None
    checkpoint_every: float | None = None
    seed: int = 0
    quiet: bool = False


COMMON_OPTIONS = frozenset(field.name for field in fields(Settings))
_current: ContextVar[Settings] = ContextVar("mapfold_settings", default=Settings())  # noqa: B039 (it is frozen)


def settings() -> Settings:
    return _current.get()


@contextmanager
def options(**changes: Any) -> Iterator[None]:
    """Set common options for the calls inside the block. None leaves an option as it is.

    threads: per rank. memory: the budget per rank, in bytes or as "4G". scratch: where to spill.
    checkpoint: a folder in which to save progress. checkpoint_every: how often, in seconds.
    split_bytes: the size of a piece of input. seed: for random draws. quiet: no progress bars or notices.
    """
    with in_force(_changed(settings(), changes)):
        yield


@contextmanager
def in_force(chosen: Settings) -> Iterator[None]:
    token, scope = _current.set(chosen), chosen.checkpoint
    if scope:
        scope.users += 1
    try:
        yield
    finally:
        _current.reset(token)
        if scope:
            scope.users -= 1
            if scope.lock and not scope.users:
                scope.lock.release()


def _changed(base: Settings, changes: dict[str, Any]) -> Settings:
    if "ranks" in changes:
        raise TypeError("a single call cannot start ranks: use mf.run(main, ranks=N), or `mapfold run --ranks N`")
    if unknown := sorted(changes.keys() - COMMON_OPTIONS):
        raise TypeError(f"unknown option {unknown[0]!r}")
    given = {name: value for name, value in changes.items() if value is not None}
    for name, least in (("threads", 1), ("split_bytes", 1), ("seed", 0)):
        if name in given:
            check_whole(f"--{name.replace('_', '-')}", given[name], least)
    if "memory" in given:
        given["memory"] = parse_size(given["memory"])
    if "scratch" in given:
        given["scratch"] = os.fspath(given["scratch"])
        if not os.path.isdir(given["scratch"]) or not os.access(given["scratch"], os.W_OK):
            raise InputError(f"--scratch {given['scratch']} is not a folder that can be written; create it first")
    if "checkpoint" in given and not isinstance(given["checkpoint"], CheckpointScope):
        given["checkpoint"] = CheckpointScope(os.path.abspath(os.path.expanduser(given["checkpoint"])))
    if not isinstance(every := given.get("checkpoint_every", 0), int | float) or not every >= 0:
        raise InputError(f"--checkpoint-every takes a number of seconds, not {every!r}")
    return replace(base, **given)


def silence_seconds() -> float:
    """How long a rank may be silent before it is taken for lost."""
    given = os.environ.get("MAPFOLD_SILENCE", "30")
    if not re.fullmatch(r"\d+\.?\d*|inf", given) or float(given) < 1:
        raise InputError(f"MAPFOLD_SILENCE must be a number of seconds, at least 1, or inf, not {given!r}")
    return float(given)


def parse_size(size: int | str) -> int:
    """Bytes in "4G", "500MB" or 1048576. Units are powers of 1,024, as in Slurm."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not match or (count := int(float(match[1]) * 1024 ** _UNITS.index(match[2] or "B"))) < 1024:
        raise InputError(f"--memory takes a size with a unit, such as 500M or 4G, not {size!r}")
    return count


def format_size(count: float) -> str:
    """A size as `parse_size` reads it."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power if power else round(count):.1f}".removesuffix(".0") + _UNITS[power]
