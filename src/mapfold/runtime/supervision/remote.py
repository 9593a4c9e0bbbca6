"""`mf.run`: a function on several ranks, from a notebook or a plain script. Run as a module, this is a rank's side."""

import codecs
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, JobError
from mapfold.runtime.option_blocks import options
from mapfold.runtime.settings import CheckpointScope, SeedSeries, Settings, in_force, running_program, settings
from mapfold.runtime.supervision import launcher
from mapfold.runtime.supervision.cleanup import scratch_folder

R = TypeVar("R")


def run(main: Callable[..., R], *args: Any, ranks: int = 1, **common: Any) -> R:
    """Call a function on several ranks of this machine, and return rank 0's value.

    Under a launcher, its ranks are used. A failure on ranks started here is raised as InputError for bad input, and
    otherwise as JobError with the rank's traceback. With a checkpoint, the ranks are started again if one is lost.

    Args:
        main: The function.
        args: Its arguments.
        ranks: How many ranks.
        common: Any keywords of `mf.options`.
    """
    with options(**common):
        must_launch, chosen = launcher.must_launch(None if ranks == 1 else ranks), _with_own_seeds(settings())
        if not must_launch:
            with in_force(chosen):
                return world().broadcast(main(*args))
        scope = chosen.checkpoint and _for_ranks(chosen.checkpoint, (main, args))
        call = cloudpickle.dumps((main, args, replace(chosen, checkpoint=scope)))
    with scratch_folder() as folder:
        Path(folder, "call").write_bytes(cloudpickle.dumps((sys.path, call)))
        arguments, resumes = ["-u", "-m", "mapfold.runtime.supervision.remote", folder], chosen.checkpoint is not None
        relays = map(_relay, ("stdout", "stderr"))
        with in_force(chosen):
            failure = launcher.run(
                launcher.Launching(ranks, arguments, folder, next(relays), next(relays), lambda: resumes)
            )
        if failure is None and Path(folder, "result").exists():
            return cloudpickle.loads(Path(folder, "result").read_bytes())
        message = failure.message.removeprefix("mapfold: error: ") if failure else "the ranks ended without a result"
        raise InputError(message) if failure and failure.status == 2 else JobError(message)


def _with_own_seeds(chosen: Settings) -> Settings:
    """Ranks cannot see how the caller seeded its generators, so the run's seeds follow from one drawn here."""
    from mapfold.runtime.random_state import step_seed

    origins = zip(step_seed().value, chosen.seed_series, strict=True)
    python, numpy = (SeedSeries(origin if own.origin else 0, own.is_fixed) for origin, own in origins)
    return replace(chosen, seed_series=(python, numpy))


def _for_ranks(scope: CheckpointScope, call: tuple[Any, ...]) -> CheckpointScope:
    """The ranks' program is the caller's, with the call among its arguments."""
    from mapfold.runtime.checkpoint.digests import Digest
    from mapfold.runtime.checkpoint.program import Program

    described = "a call"
    with suppress(Exception):
        described = f"the call {Digest(call).text[:12]}"
    return CheckpointScope(scope.path, program=(scope.program or Program()).for_call(described))


def _relay(name: str) -> Callable[[bytes], None]:
    """To sys.stdout or sys.stderr, which is where a notebook looks."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda data: getattr(sys, name).write(decoder.decode(data))


def _serve(folder: str) -> None:
    ranks = world()
    sys.path[:], call = cloudpickle.loads(Path(folder, "call").read_bytes())
    main, args, common = cloudpickle.loads(call)
    try:
        with in_force(common), running_program():
            value = main(*args)
    except SystemExit as stop:
        raise JobError(f"rank {ranks.rank} called sys.exit({stop.code!r}) before returning") from None
    if ranks.rank == 0:
        Path(folder, "result").write_bytes(cloudpickle.dumps(value))


if __name__ == "__main__":
    _serve(os.path.abspath(sys.argv[1]))
