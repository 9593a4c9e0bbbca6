"""`mf.options`, which sets options and the communicator for a block of a program."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any

from mapfold.runtime.comm.ranks import world_of, world_so_far
from mapfold.runtime.errors import InputError
from mapfold.runtime.options import Option, Options, takes
from mapfold.runtime.settings import changed, in_force, running_program, settings
from mapfold.runtime.threads import in_task


class BlockOptions(Options):
    _: KW_ONLY
    comm: Annotated[
        Any, Option("An mpi4py communicator, whose ranks then do the work. Default: all that were launched.", flag="")
    ] = None


@takes(BlockOptions)
@contextmanager
def options(changes: BlockOptions) -> Iterator[None]:
    """Set common options for the calls inside a `with` block. None leaves an option as it is."""
    base = settings()
    if in_task() and (changes.comm is not None or changes.checkpoint is not None):
        raise InputError("calls inside a mapper, a reducer or a task run alone, so they take no comm= or checkpoint=")
    if changes.comm is not None and (ranks := world_of(changes.comm)) is not world_so_far():
        base = replace(base, world=ranks, checkpoint=None)  # groups of ranks cannot share one
    chosen = changed(base, changes)
    with in_force(chosen), running_program() if chosen.checkpoint is not base.checkpoint else nullcontext():
        yield
