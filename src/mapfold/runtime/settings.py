"""The options that every job, Pairs and table shares."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from mapfold.runtime.checkpoint.pacing import SaveCost
from mapfold.runtime.errors import InputError
from mapfold.runtime.forks import after_fork
from mapfold.runtime.options import Options

_UNITS = "BKMGT"


@dataclass(eq=False)
class CheckpointScope:
    """The folder for checkpoints, with what has happened since it was named."""

    path: str
    automatic: bool = False  # whether it lasts only as long as the command
    cost: SaveCost = field(default_factory=SaveCost)
    lock: Any = None  # rank 0's FolderLock, once a job has used the folder
    users: int = 0  # the blocks that have it in force
    jobs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the identities seen, by kind of job
    files: dict[str, str] = field(default_factory=dict)  # the size and time of each file that was read
    outputs: list[str] = field(default_factory=list)  # the files that the command will write
    listings: dict[str, str] = field(default_factory=dict)  # which files each folder or glob stood for
    options: dict[str, Any] = field(default_factory=dict)  # those that the program gave to `restore`
    inputs: dict[str, str] | None = None  # the files that had been read by then
    restored_files: dict[str, str] = field(default_factory=dict)  # all that the restored run had read
    restored_facts: list[Any] = field(default_factory=list)  # those that named the restored run
    tables: Any = None  # the Checkpoint of what it saves itself
    draws: Any = None  # what that checkpoint holds of the random generators
    steps: Any = None  # its SavedSteps
    program: Any = None  # the Program that names its run
    endings: list[Callable[[bool], None]] = field(default_factory=list)  # each is told whether it ended well


@dataclass(eq=False)
class SeedSeries:
    """The seeds that a program's steps get for one global generator."""

    origin: int = 0
    is_fixed: bool = False  # by the option, so that the generator's own state does not matter
    taken: int = 0
    state: Any = None  # the generator's, when it was last looked at
    resumed: tuple[int, int] = (0, 0)  # the origin and count of a checkpoint, for a program that then sets up again

    def take(self) -> int:
        self.taken += 1
        return self.taken

    def restart(self, origin: int) -> None:
        self.origin, self.taken = self.resumed if origin == self.resumed[0] else (origin, 0)
        self.resumed = (0, 0)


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
    world: Any = None  # the World, if not that of the launch
    is_on_threads: bool = False  # inside one of several tasks that another job runs at once
    seed_series: tuple[SeedSeries, SeedSeries] = field(default_factory=lambda: (SeedSeries(), SeedSeries()))


_current: ContextVar[Settings] = ContextVar("mapfold_settings", default=Settings())  # noqa: B039 (it is frozen)


def settings() -> Settings:
    return _current.get()


after_fork(lambda: _current.set(replace(settings(), checkpoint=None, world=None)))  # both are the parent's


@contextmanager
def running_program() -> Iterator[None]:
    """Around a user's program, whose checkpoint must know what it reads and how it ends."""
    if (scope := settings().checkpoint) is None:
        yield
        return
    from mapfold.runtime.checkpoint.program import Program

    scope.program = scope.program or Program()
    has_ended_well, process = False, os.getpid()
    try:
        with scope.program.watched():
            yield
        has_ended_well = True
    except SystemExit as stop:
        has_ended_well = stop.code in (None, 0)
        raise
    finally:
        while scope.endings and process == os.getpid():
            scope.endings.pop()(has_ended_well)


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


def changed(base: Settings, changes: Options) -> Settings:
    given = {name: value for name in Options._declared if (value := getattr(changes, name)) is not None}
    if "seed" in given:
        given["seed_series"] = tuple(SeedSeries(int(given["seed"]), is_fixed=True) for _ in range(2))
    if "memory" in given:
        given["memory"] = parse_size(given["memory"])
    if "scratch" in given:
        given["scratch"] = os.fspath(given["scratch"])
        if not os.path.isdir(given["scratch"]) or not os.access(given["scratch"], os.W_OK):
            raise InputError(f"{given['scratch']} is not a folder that can be written; create it, or change --scratch")
    if "checkpoint" in given and not isinstance(given["checkpoint"], CheckpointScope):
        given["checkpoint"] = CheckpointScope(os.path.abspath(os.path.expanduser(given["checkpoint"])))
    return replace(base, **given) if given else base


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
