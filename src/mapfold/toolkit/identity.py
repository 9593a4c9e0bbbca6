"""What names the checkpoint of a user's job. Mapfold cannot know what such a job reads, so everything counts."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from mapfold.data.graph import GraphSource
from mapfold.data.table import TableSource
from mapfold.io.files import expand, is_path
from mapfold.runtime.checkpoint.digests import Digest
from mapfold.runtime.checkpoint.folder import refuse_other
from mapfold.runtime.checkpoint.program import Fact
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import flag
from mapfold.runtime.job import Job, ResumeState, current_job
from mapfold.runtime.options import Options
from mapfold.runtime.settings import running_program, settings
from mapfold.runtime.splits import Local
from mapfold.runtime.tasks import all_tasks
from mapfold.runtime.terminal import notice

_READ = ("file", "variable")


@contextmanager
def identified(job: Job, function: Callable[..., Any], options: Options) -> Iterator[None]:
    """Around the function's call, where there is a checkpoint."""
    scope = settings().checkpoint
    assert scope is not None
    job.resume = ResumeState(f"job-{job.resume.name}", is_users=True)
    # An automatic checkpoint lasts only as long as the command, so it cannot be another job's.
    code = None if scope.automatic else _digest(function)

    def describe() -> dict[str, Any]:
        own = (one for one in options._declared.values() if one.name not in Options._declared)
        names = [one.name for one in own if one.option.decides or one.section or one.option.is_input]
        identity = {flag(name): _shown(getattr(options, name)) for name in names}
        return world().broadcast({**identity, "--seed": settings().seed, "the code": code})

    identify(dict if scope.automatic else describe)
    with nullcontext() if scope.program and scope.program.is_watched else running_program():
        if not scope.automatic:
            for path in scope.outputs:
                scope.program.add_output(path)
            scope.program.follow_hints()
        yield


def facts_so_far() -> list[Fact]:
    """What this rank has read or may have read, if the job is a user's. It is saved with the job's progress."""
    scope = settings().checkpoint
    if scope is None or scope.automatic or not current_job().resume.is_users:
        return []
    for name in scope.files:
        scope.program.add_file(name.removeprefix("the file "))
    return [fact for fact in scope.program.facts if fact[0] != "arguments"]  # its options stand for those


def still_hold(facts: list[Fact]) -> bool:
    """Whether saved progress may be taken up. If so, its facts are kept for the next save. Collective.

    A change to what the job is known to have read is refused. Any other may be harmless, so the work is done again.
    """
    if not facts or (scope := settings().checkpoint) is None:
        return True
    certain = [fact for fact in facts if fact[0] in _READ]
    refuse_other(Path(scope.path), world().on_root(lambda: scope.program.change_since(certain)))
    if change := world().on_root(lambda: scope.program.change_since(facts)):
        if world().rank == 0:
            notice(f"The work saved in {scope.path} is done again: {change}.")
        return False
    for fact in facts:
        scope.program.add(*fact)
    return True


def _shown(value: Any) -> str:
    """For a refusal, which names what has changed. Collective."""
    return f"{value!r} ({described(value)})" if isinstance(value, str) and len(value) < 200 else described(value)


def described(value: Any) -> str:
    """A short text that changes if the value does, or the files that it names. Collective."""
    if value is None or isinstance(value, int | float):
        return repr(value)
    if isinstance(value, GraphSource):
        return _digest(value._as_graph().identity())
    if isinstance(value, TableSource):
        table = value._as_table()
        rows = table.select(list(range(len(table.names))))
        return _digest(all_tasks("checkpoint", rows, lambda _, part: _digest(list(part.columns))))
    if isinstance(value, Local):
        return _digest(world().allgather(_digest(value)))
    return world().on_root(lambda: _digest((value, _stamps(value) if is_path(value) else None)))


def _stamps(text: Any) -> str | None:
    """Of the files that it names, if any."""
    with suppress(InputError, OSError, ValueError):
        found = {path: os.stat(path) for path in expand(text)}
        return fingerprint([(path, status.st_size, status.st_mtime_ns) for path, status in found.items()])
    return None


def _digest(value: Any) -> str:
    try:
        return Digest(value, with_code=True).text[:16]
    except Exception as error:  # pickling runs the user's code
        raise InputError(
            f"a job with a checkpoint may use only values that can be pickled ({error}); open files and connections "
            "within the job, or leave --checkpoint out"
        ) from None
