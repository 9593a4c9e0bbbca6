"""The cores and memory that the machine, the cgroup and Slurm allow this process."""

import math
import os
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

_ASSUMED_MEMORY = 8 << 30  # where the system does not say, as on Windows


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def share_of_cores(neighbours: list[set[int]] | None) -> int:
    """This rank's cores, each divided among the ranks on the node that may use it too."""
    mine = allowed_cores()
    others = neighbours or [mine]
    share = sum(1 / max(1, sum(core in cores for cores in others)) for core in mine)
    share = min(share, _cpu_quota() / len(others), float(os.environ.get("SLURM_CPUS_PER_TASK", "inf")))
    return max(1, int(share + 1e-9))


@cache
def node_memory() -> int:
    limits = [int(text) for text in _cgroup("memory", "memory.max", "memory.limit_in_bytes") if text.isdigit()]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes << 20)
    if megabytes := int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
        limits.append(megabytes << 20)
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _ASSUMED_MEMORY
    return min([physical, *limits])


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
