"""What names the checkpoint of a user's job. Mapfold cannot know what such a job reads, so everything counts."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from mapfold.data.graph import GraphSource
from mapfold.data.table import TableSource
from mapfold.io.files import expand, is_path
from mapfold.runtime.checkpoint.digests import Digest
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.flags import flag
from mapfold.runtime.job import Job, Progress
from mapfold.runtime.options import Options
from mapfold.runtime.settings import running_program, settings
from mapfold.runtime.splits import Local
from mapfold.runtime.tasks import all_tasks

_READ = ("file", "variable")


@contextmanager
def identified(job: Job, function: Callable[..., Any], options: Options) -> Iterator[None]:
    """Around the function's call, where there is a checkpoint."""
    scope = settings().checkpoint
    assert scope is not None
    job.progress = Progress(f"job-{job.progress.name}", is_users=True)
    code = _digest(function)

    def describe() -> dict[str, Any]:
        given = {name: value for name, value in vars(options).items() if name not in Options._declared}
        identity = {flag(name): _described(value) for name, value in given.items()}
        facts = {f"the {kind} {name}": found for kind, name, found in scope.program.facts if kind in _READ}
        return world().broadcast({**identity, "--seed": settings().seed, **facts, **scope.files, "the code": code})

    identify(describe)
    with nullcontext() if scope.program and scope.program.is_watched else running_program():
        yield


def _described(value: Any) -> Any:
    """Collective."""
    if isinstance(value, GraphSource):
        return value._as_graph().identity()
    if isinstance(value, TableSource):
        table = value._as_table()
        rows = table.select(list(range(len(table.names))))
        return fingerprint(all_tasks("checkpoint", rows, lambda _, part: _digest(list(part.columns))))
    if is_path(value):
        return [repr(value), world().on_root(lambda: _stamps(value))]
    if value is None or isinstance(value, int | float):
        return repr(value)
    return fingerprint(world().allgather(_digest(value))) if isinstance(value, Local) else _digest(value)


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
