"""`mf.run`: a function on several ranks, from a notebook or a plain script. Run as a module, this is a rank's side."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import cloudpickle

from mapfold.runtime import launcher
from mapfold.runtime.errors import InputError, JobError
from mapfold.runtime.ranks import world
from mapfold.runtime.settings import in_force, options, settings

R = TypeVar("R")


def run(main: Callable[..., R], *args: Any, ranks: int = 1, **common: Any) -> R:
    """Run main(*args) on `ranks` ranks of this machine, and return rank 0's value.

    Under a launcher, its ranks are used. Other keywords are common options. A failure on ranks started here is raised
    as InputError for bad input, and otherwise as JobError with the rank's traceback.
    """
    with options(**common):
        if not launcher.must_launch(None if ranks == 1 else ranks):
            return world().broadcast(main(*args))
        call = cloudpickle.dumps((main, args, settings()))
    with tempfile.TemporaryDirectory(prefix="mapfold-") as folder:
        Path(folder, "call").write_bytes(cloudpickle.dumps((sys.path, call)))
        status = _launch(ranks, folder)
        if status == 0 and Path(folder, "result").exists():
            return cloudpickle.loads(Path(folder, "result").read_bytes())
        message = launcher.failure_message(folder, status).removeprefix("mapfold: error: ")
        raise InputError(message) if status == 2 else JobError(message)


def _launch(ranks: int, folder: str) -> int:
    """The ranks' output goes through sys.stdout and sys.stderr, which is where a notebook looks for it."""
    arguments = ["-u", "-m", "mapfold.runtime.remote", folder]
    process = launcher.start(ranks, arguments, folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    streams = ((process.stdout, sys.stdout), (process.stderr, sys.stderr))
    relays = [threading.Thread(target=_relay, args=pair, daemon=True) for pair in streams]
    for relay in relays:
        relay.start()
    status = launcher.wait(process)
    for relay in relays:
        relay.join()
    return status


def _relay(source: IO[bytes], sink: IO[str]) -> None:
    for line in source:
        sink.write(line.decode(errors="replace"))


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
