"""Opens a job's checkpoint, which is known by the job's name, its inputs and the options that decide its progress.

A job saves two kinds of thing: the state of a loop (`rounds` in runtime/tasks.py), and the results of tasks
(`SavedResults`). Without a checkpoint, nothing here costs anything.
"""

import json
import platform
import time
import zlib
from collections.abc import Callable
from typing import Any

from mapfold.runtime.checkpoint.folder import Checkpoint, difference, refuse_other
from mapfold.runtime.checkpoint.journal import Journal
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import ResumeState, current_job, jobs_in_progress
from mapfold.runtime.settings import CheckpointScope, settings
from mapfold.runtime.terminal import notice
from mapfold.version import __version__

_VERSION = "Mapfold's version"


def identify(describe: Callable[[], dict[str, Any]]) -> None:
    """Make the job in progress resumable. `describe` is collective, and names an input or an option's true value.

    A change to a job that would make it misread its earlier progress must add or raise a "revision" here.
    """
    if (resume := _resume_state()) is not None:
        resume.undescribed.append(describe)


def current_checkpoint() -> Checkpoint | None:
    """Collective."""
    if (resume := _resume_state()) is None or (scope := settings().checkpoint) is None:
        return None
    if resume.undescribed:
        start = time.monotonic()
        identity = _identity(resume)
        scope.cost.seconds += time.monotonic() - start  # a checksum of the input is part of what saving costs
        earlier = scope.jobs.setdefault(resume.name, [])
        if identity not in earlier:
            earlier.append(identity)
        number = earlier.index(identity)
        resume.checkpoint = _claimed(scope, f"{resume.name}-{number + 1}" if number else resume.name, identity)
    return resume.checkpoint


def next_series(name: str) -> str:
    """A job may run several loops of one name, in an order that a resumed run repeats."""
    if (resume := _resume_state()) is None:
        return name
    resume.series[name] += 1
    return name if resume.series[name] == 1 else f"{name}.{resume.series[name]}"


def _resume_state() -> ResumeState | None:
    """None if nothing is to be saved here. A resumed loop skips rounds, so it would miscount the work inside them."""
    if not settings().checkpoint or any(job.resume.is_in_saved_loop for job in jobs_in_progress()):
        return None
    return resume if (resume := current_job().resume).name else None


def _identity(resume: ResumeState) -> dict[str, Any]:
    while resume.undescribed:
        for name, value in resume.undescribed.pop(0)().items():
            while resume.inputs.setdefault(name, value) != value:
                name += ", another"
    options = {name: value for name, value in resume.options.items() if name not in resume.inputs}
    # Another processor may round otherwise.
    machine = {"the processor": platform.machine(), "split_bytes": settings().split_bytes}
    return json.loads(json.dumps({**machine, **resume.inputs, **options}))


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


def journal(name: str | None) -> Journal:
    """Collective."""
    return checkpoint.journal(name) if name and (checkpoint := current_checkpoint()) else Journal({})


def fingerprint(parts: Any) -> str:
    """For the checksums of an input's splits."""
    return f"of checksum {zlib.crc32(repr(parts).encode()):08x}"
