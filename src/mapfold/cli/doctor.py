"""`mapfold doctor`."""

from typing import Any

from mapfold.cli.options import shares
from mapfold.cli.shell import command
from mapfold.runtime import terminal
from mapfold.runtime.launches import launch
from mapfold.runtime.ranks import world


@shares()
def doctor(**options: Any) -> None:
    """Check the MPI library, the launcher, cores, memory and scratch, and try a small shuffle.

    Run it as you would a job. By itself, it starts two ranks if it can.

    Example: srun -N 2 --mpi=pmi2 mapfold doctor
    """
    from mapfold.runtime import doctor as checks

    is_alone = launch() is None and options["ranks"] is None
    obstacle = checks.can_start_ranks() if is_alone else None
    options["ranks"] = 2 if is_alone and not obstacle else options["ranks"]
    with command(options):
        for check, finding in checks.findings():
            if world().rank == 0:
                print(
                    terminal.printable(f"{check + ':':10}{obstacle if obstacle and check == 'library' else finding}"),
                    flush=True,
                )
