"""`mf.run`: a function on several ranks, from a notebook or a plain script. Run as a module, this is a rank's side."""

import codecs
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from mapfold.runtime import launcher
from mapfold.runtime.errors import InputError, JobError
from mapfold.runtime.leftovers import scratch_folder
from mapfold.runtime.ranks import world
from mapfold.runtime.settings import CheckpointScope, in_force, options, settings

R = TypeVar("R")


def run(main: Callable[..., R], *args: Any, ranks: int = 1, **common: Any) -> R:
    """Run main(*args) on `ranks` ranks of this machine, and return rank 0's value.

    Under a launcher, its ranks are used. Other keywords are common options. A failure on ranks started here is raised
    as InputError for bad input, and otherwise as JobError with the rank's traceback. With a checkpoint, ranks are
    started again if one is lost.
    """
    with options(**common):
        if not launcher.must_launch(None if ranks == 1 else ranks):
            return world().broadcast(main(*args))
        chosen = settings()
        scope = chosen.checkpoint and CheckpointScope(chosen.checkpoint.path)
        call = cloudpickle.dumps((main, args, replace(chosen, checkpoint=scope)))
    with scratch_folder() as folder:
        Path(folder, "call").write_bytes(cloudpickle.dumps((sys.path, call)))
        arguments, resumes = ["-u", "-m", "mapfold.runtime.remote", folder], chosen.checkpoint is not None
        relays = map(_relay, ("stdout", "stderr"))
        with in_force(chosen):
            failure = launcher.run(
                launcher.Launching(ranks, arguments, folder, next(relays), next(relays), lambda: resumes)
            )
        if failure is None and Path(folder, "result").exists():
            return cloudpickle.loads(Path(folder, "result").read_bytes())
        message = failure.message.removeprefix("mapfold: error: ") if failure else "the ranks ended without a result"
        raise InputError(message) if failure and failure.status == 2 else JobError(message)


def _relay(name: str) -> Callable[[bytes], None]:
    """To sys.stdout or sys.stderr, which is where a notebook looks."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda data: getattr(sys, name).write(decoder.decode(data))


def _serve(folder: str) -> None:
    ranks = world()
    sys.path[:], call = cloudpickle.loads(Path(folder, "call").read_bytes())
    main, args, common = cloudpickle.loads(call)
    try:
        with in_force(common):
            value = main(*args)
    except SystemExit as stop:
        raise JobError(f"rank {ranks.rank} called sys.exit({stop.code!r}) before returning") from None
    if ranks.rank == 0:
        Path(folder, "result").write_bytes(cloudpickle.dumps(value))


if __name__ == "__main__":
    _serve(os.path.abspath(sys.argv[1]))
