"""The cores and memory that the machine, the cgroup, the scheduler and the user's limits allow this process."""

import math
import os
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

#: The cores of one task, and those of a whole job on the node: under Slurm, OpenMP, PBS, LSF and Grid Engine.
_CORES_EACH, _CORES_IN_ALL = ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"), ("NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS")
#: Address space that libraries and threads' allocators reserve after the budget is set, and never touch.
_RESERVED_BYTES, _RESERVED_PER_CORE = 3 << 29, 1 << 27
_LEAST_MEMORY = 1 << 27


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def share_of_cores(neighbours: list[set[int]] | None) -> int:
    """This rank's cores, each divided among the ranks on the node that may use it too."""
    mine = allowed_cores()
    others = neighbours or [mine]
    share = sum(1 / max(1, sum(core in cores for cores in others)) for core in mine)
    in_all = min(_cpu_quota(), *map(_count, _CORES_IN_ALL))
    return max(1, int(min(share, in_all / len(others), *map(_count, _CORES_EACH)) + 1e-9))


def _count(variable: str) -> float:
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP's may list one for each level
    return int(first) if first.isdecimal() and int(first) else math.inf


@cache
def node_memory() -> int:
    found = _cgroup("memory", "memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [int(text) for text in found if text.isdigit()]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes << 20)
    if megabytes := int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
        limits.append(megabytes << 20)
    return min([_physical_memory(), *limits])


def _physical_memory() -> int:
    if hasattr(os, "sysconf"):  # which spares most runs an import
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    import psutil

    return psutil.virtual_memory().total


@cache
def process_memory() -> float:
    """What `ulimit -v` and `ulimit -d` leave for data."""
    try:
        import resource
    except ModuleNotFoundError:  # Windows
        return math.inf
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if not (limits := [limit for limit in limits if limit != resource.RLIM_INFINITY]):
        return math.inf
    return max(min(limits) - _RESERVED_BYTES - _RESERVED_PER_CORE * share_of_cores(None), _LEAST_MEMORY)


@cache
def is_in_memory(folder: str) -> bool:
    """Whether files there take up memory, as in /dev/shm and in many systems' /tmp."""
    import psutil

    path = Path(folder).resolve()
    with suppress(OSError):
        kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
        return next((kinds[str(own)] for own in (path, *path.parents) if str(own) in kinds), "") in ("tmpfs", "ramfs")
    return False


@cache
def _cpu_quota() -> float:
    quotas = (text.split() for text in _cgroup("cpu", "cpu.max"))
    older = zip(_cgroup("cpu", "cpu.cfs_quota_us"), _cgroup("cpu", "cpu.cfs_period_us"), strict=False)
    limits = (int(quota) / int(period) for quota, period in chain(quotas, older) if quota not in ("max", "-1"))
    return min(limits, default=math.inf)


def _cgroup(controller: str, *names: str) -> list[str]:
    """The named files of this process's cgroup and of those above it, any of which may set the limit."""
    texts = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                for folder in (Path(path), *Path(path).parents):
                    files = (Path(f"/sys/fs/cgroup/{controllers}{folder}", name) for name in names)
                    texts += [file.read_text().strip() for file in files if file.exists()]
    return texts
