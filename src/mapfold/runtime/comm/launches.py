"""Whether a launcher started this process as one of its ranks.

Launchers say so in environment variables, but those are also inherited: by a rank's children, and by whatever is typed
in a shell that a launcher started.
"""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass

from mapfold.runtime.supervision import parent, processes

#: Each with its variables for the rank and the size, in order of trust: Slurm's are also set under an mpiexec in a job.
_LAUNCHERS = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("mpirun_rsh", "MPIRUN_RANK", "MPIRUN_NPROCS"),
    ("MPICH's mpiexec or srun --mpi=pmi2", "PMI_RANK", "PMI_SIZE"),
    ("MPICH's mpiexec -pmi-port", "PMI_ID", None),
    ("PALS", "PALS_RANKID", None),
    ("aprun", "ALPS_APP_PE", None),
    ("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("a PMIx launcher", "PMIX_RANK", None),
)
_PREFIXES = (
    *("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "MPIRUN_", "MPI_LOCAL", "PALS_", "ALPS_APP_"),
    *("JSM_NAMESPACE_", "FLUX_TASK_", "SLURM_STEP_", "SLURM_PROCID"),
)
_ON_NODE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")
_RANK_PROCESS = "MAPFOLD_RANK_PROCESS"


@dataclass(frozen=True)
class Launch:
    """What the launcher says of this process."""

    launcher: str
    size: int | None  # not all say
    rank: int


def detect_launch() -> Launch | None:
    """None unless this is one of several processes that a launcher started."""
    for launcher, rank, size in _LAUNCHERS:
        if (size or rank) in os.environ:
            found = Launch(launcher, int(os.environ[size]) if size else None, int(os.environ.get(rank, 0)))
            return found if found.size != 1 else None
    return None


def ranks_on_node() -> int:
    """As the launcher says, for a process that cannot ask them all. Slurm lists them by node, as in 8(x3),7."""
    said = next((os.environ[name] for name in _ON_NODE if name in os.environ), "1")
    return max(int(entry.partition("(")[0]) for entry in said.split(","))


def take_place() -> bool:
    """Once, as Mapfold is imported. Whether this process is a rank, which its children then know."""
    if detect_launch() is None:
        return False
    pid, _, description = os.environ.get(_RANK_PROCESS, "").partition(" ")
    is_child = (
        description == repr(detect_launch()) and pid != str(os.getpid()) and not processes.launcher_above(int(pid))
    )
    if is_child or _is_typed_in_a_step():
        disown()
        return False
    os.environ[_RANK_PROCESS] = f"{os.getpid()} {detect_launch()!r}"
    return True


def disown() -> None:
    """The launcher's variables were only inherited, so neither this process nor its children may see them."""
    for name in [name for name in os.environ if name.startswith((*_PREFIXES, _RANK_PROCESS, *parent.VARIABLES))]:
        del os.environ[name]


def is_surely_a_rank() -> bool:
    """As against a process that may have inherited the variables."""
    started = detect_launch()
    if started is None:
        return False
    is_slurms_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return bool(started.rank or is_slurms_task or parent.file("") or processes.launcher_above())


def is_under_srun() -> bool:
    """And not under an mpiexec inside an allocation."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and {"MPI_LOCALRANKID", "OMPI_COMM_WORLD_SIZE"}.isdisjoint(os.environ)


def is_of_the_launch(variable: str) -> bool:
    """Whether it says where a program runs, and not what it is to do."""
    is_a_schedulers = variable.startswith((*_PREFIXES, "SLURM_", "PBS_", "LSB_")) and "ARRAY" not in variable
    return is_a_schedulers or variable.startswith("MAPFOLD_") or variable.endswith("_NUM_THREADS")


def _is_typed_in_a_step() -> bool:
    """Under `srun --pty bash`, only what descends from the shell has its terminal."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDONLY))
        return processes.launcher_above() in (None, "slurmstepd")
    return False


def fix_hash_seed() -> None:
    """Starts this process again if it has a random seed for `hash`, which decides the order of a set of texts."""
    if "PYTHONHASHSEED" not in os.environ and os.name == "posix" and not sys.flags.ignore_environment:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONHASHSEED": "0"})
