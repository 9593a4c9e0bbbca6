"""`mapfold compile`."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from mapfold.cli.options import Argument, with_options
from mapfold.cli.shell import command_frame
from mapfold.runtime import terminal
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.job import note
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.threads import thread_count

_PROCESS_BYTES = 1 << 30


@with_options(
    own=[Argument("jobs", "[JOB]...", "Commands, or pairs for MapReduce. Default: all.", required=False, nargs=-1)]
)
def compile(jobs: list[str] | None, **options: Any) -> None:
    """Compile the kernels ahead, so that no first run has to.

    They suit this kind of processor only. With --ranks 2, it adds those that only ranks use.

    Example: mapfold compile
    """
    with command_frame(options):
        from mapfold.cli.samples import SAMPLES
        from mapfold.jit.compiler import kernel_folder

        for name in jobs or ():
            check_choice("a job to compile", name, SAMPLES)
        if not (folder := kernel_folder()):
            raise InputError("no folder for kernels can be written; name one in NUMBA_CACHE_DIR")
        names = [name for name in SAMPLES if not jobs or name in jobs]
        with terminal.progress("compile", len(names), shown=world().rank == 0) as show:
            for done, _ in enumerate(_tried(names), 1):
                show(done)
        note(f"the kernels of {', '.join(names)} are in {folder}")


def _tried(names: list[str]) -> Iterator[None]:
    """A process compiles on one core, so there is one for each."""
    from mapfold.cli.samples import try_out

    processes = min(thread_count(), len(names), budget() // _PROCESS_BYTES)
    if world().size > 1 or processes < 2:
        yield from map(try_out, names)
        return
    pool = ProcessPoolExecutor(processes, get_context("spawn"))
    try:
        yield from pool.map(try_out, names)
    finally:
        pool.shutdown(cancel_futures=True)
