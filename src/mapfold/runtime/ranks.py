"""Finds out whether a launcher started this process, and joins its ranks on first use."""

import os
import sys
from dataclasses import dataclass
from functools import cache

from mapfold.runtime.errors import Failure, InputError, mark_shared
from mapfold.runtime.world import World

INSTALL_MPI = (
    'On a laptop, install the mpich extra: pip install ".[mpich]" in the Mapfold checkout, or pip install mpich. '
    "On a cluster, load the site's MPI module."
)

# In order of trust: Slurm's variables are also present under an mpiexec inside an allocation.
_LAUNCHERS = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("MPICH's mpiexec or srun --mpi=pmi2", "PMI_SIZE", "PMI_RANK"),
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


@dataclass(frozen=True)
class Launch:
    """What the launcher says of this process."""

    launcher: str
    size: int | None  # a PMIx launcher other than these need not say
    rank: int


def launch() -> Launch | None:
    """None unless this is one of several processes that a launcher started."""
    for launcher, size, rank in _LAUNCHERS:
        if size in os.environ:
            found = Launch(launcher, int(os.environ[size]), int(os.environ.get(rank, 0)))
            return found if found.size != 1 else None
    if "PMIX_RANK" in os.environ:
        return Launch("a PMIx launcher", None, int(os.environ["PMIX_RANK"]))
    return None


def is_under_srun() -> bool:
    """And not under an mpiexec inside an allocation."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and {"MPI_LOCALRANKID", "OMPI_COMM_WORLD_SIZE"}.isdisjoint(os.environ)


@cache
def world() -> World:
    """This run's ranks: `.rank`, `.size`, and the mpi4py communicator `.comm`. The first call is collective."""
    started = launch()
    if started is None:
        return World()
    _start_mpi(started)
    from mapfold.runtime.mpi import MpiWorld

    return MpiWorld()


def _start_mpi(started: Launch) -> None:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise _refusal(started, f"started by {started.launcher}, but no MPI library loads. {INSTALL_MPI}") from None

    vendor = MPI.get_vendor()[0]
    advice = "mpiexec, or srun --mpi=pmix" if vendor == "Open MPI" else "mpiexec, or srun --mpi=pmi2"
    mismatch = f"the launcher ({started.launcher}) does not match the MPI library ({vendor}); use {vendor}'s {advice}"
    needs_pmix = "PMIX_RANK" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ
    # MPICH without PMIx dies inside MPI_Init under such a launcher, so this cannot wait for the size check.
    if needs_pmix and vendor == "MPICH" and "pmix" not in MPI.Get_library_version().lower():
        raise _refusal(started, mismatch)
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_MULTIPLE)
    if started.size not in (None, MPI.COMM_WORLD.size):
        raise _refusal(started, f"{started.size} processes were started, but they cannot see each other: {mismatch}")
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise _refusal(started, f"Mapfold needs MPI_THREAD_MULTIPLE, which this {vendor} does not provide")


def _refusal(started: Launch, message: str) -> InputError:
    """The copies cannot talk, so the launcher's numbering decides which one speaks."""
    error = InputError(message)
    if started.rank != 0:
        mark_shared(error, Failure("", 2))
    return error
