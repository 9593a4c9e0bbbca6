"""`mapfold doctor`."""

from typing import Any

from mapfold.cli.options import with_options
from mapfold.cli.shell import command_frame
from mapfold.runtime import terminal
from mapfold.runtime.comm.launches import detect_launch
from mapfold.runtime.comm.ranks import world


@with_options()
def doctor(**options: Any) -> None:
    """Check the MPI library, the launcher, cores, memory and scratch, and try a small shuffle.

    Run it as you would a job. By itself, it starts two ranks if it can.

    Example: srun -N 2 --mpi=pmi2 mapfold doctor
    """
    from mapfold.cli import checks

    is_alone = detect_launch() is None and options["ranks"] is None
    obstacle = checks.can_start_ranks() if is_alone else None
    options["ranks"] = 2 if is_alone and not obstacle else options["ranks"]
    with command_frame(options):
        for check, finding in checks.findings():
            if world().rank == 0:
                print(
                    terminal.printable(f"{check + ':':10}{obstacle if obstacle and check == 'library' else finding}"),
                    flush=True,
                )
