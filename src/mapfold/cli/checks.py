"""Checks that a machine, or the ranks of a launcher, can run jobs."""

import shutil
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.metadata import version

import numpy as np

from mapfold.jit.compiler import kernel_folder
from mapfold.runtime.comm.launches import detect_launch
from mapfold.runtime.comm.ranks import mpi_library, world
from mapfold.runtime.errors import InputError, JobError
from mapfold.runtime.job import plural
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.scratch import scratch_path
from mapfold.runtime.resources import allowed_cores, is_in_memory, node_memory
from mapfold.runtime.settings import format_size
from mapfold.runtime.supervision import launcher
from mapfold.runtime.threads import thread_count
from mapfold.version import __version__

_SHUFFLE_BYTES = 1 << 24
_LITTLE_ROOM = 1 << 30


def findings() -> Iterator[tuple[str, str]]:
    """What each check found, on every rank. Collective. A check that fails raises."""
    ranks, started = world(), detect_launch()
    places = ranks.allgather((socket.gethostname(), __version__, thread_count(), len(allowed_cores()), budget()))
    hosts, versions, threads, cores, budgets = zip(*places, strict=True)
    if len(set(versions)) > 1:
        raise InputError(f"the ranks run different versions of Mapfold, {sorted(set(versions))}; install one for all")
    yield "version", f"Mapfold {versions[0]}, NumPy {version('numpy')}, Numba {version('numba')}"
    yield "library", mpi_library() if started else "not loaded by one process"
    nodes = Counter(hosts)
    yield (
        "launcher",
        f"{started.launcher if started else 'none'}; {plural(ranks.size, 'rank')} on {plural(len(nodes), 'node')}",
    )
    crowded = ranks.any(
        len(ranks.neighbours or [0]) * thread_count() > len(set().union(*ranks.neighbours or [allowed_cores()]))
    )
    yield (
        "cores",
        f"{_spread(threads, str)} thread(s) a rank, on {_spread(cores, str)} allowed core(s)"
        + ("; more threads than cores" if crowded else ""),
    )
    yield "memory", f"a budget of {_spread(budgets, format_size)} a rank, of {format_size(node_memory())} on this node"
    yield "scratch", _scratch()
    yield "kernels", _kernels()
    yield "shuffle", _shuffle()


def can_start_ranks() -> str | None:
    """Why `--ranks` cannot work here, if it cannot."""
    try:
        launcher.mpiexec()
    except InputError as refusal:
        return str(refusal)
    return None


def _spread(values: tuple[int, ...], show: Callable[[int], str]) -> str:
    return " to ".join(map(show, sorted({min(values), max(values)})))


def _scratch() -> str:
    folder = scratch_path()
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(1 << 20))
    except OSError as error:
        raise InputError(f"{socket.gethostname()} cannot write to {folder}: {error.strerror}; give --scratch") from None
    if world().any(is_in_memory(folder)):
        return f"{folder}, which is in memory, so a job cannot spill; give --scratch"
    free = world().allreduce(shutil.disk_usage(folder).free, min)
    remark = "; that is little, so give --scratch" if free < _LITTLE_ROOM else ""
    return f"{folder}, with {format_size(free)} free{remark}"


def _kernels() -> str:
    from mapfold.jit import sums

    if sums.exact_totals([np.arange(100.0)]) != [4950.0 * world().size]:
        raise JobError("a compiled kernel gave a wrong sum; reinstall Numba, and remove its cache")
    if not (folder := kernel_folder()):
        return "compiled in every run, unless installed; set NUMBA_CACHE_DIR to a folder that can be written"
    return f"cached in {folder}"


def _shuffle() -> str:
    ranks = world()
    if ranks.size == 1:
        return "not needed by one process"
    words = max(_SHUFFLE_BYTES // 8 // ranks.size, 1)
    outgoing = {rank: np.arange(words) + ranks.rank * ranks.size + rank for rank in range(ranks.size)}
    ranks.barrier()
    start = time.perf_counter()
    incoming = ranks.exchange(outgoing)
    seconds = ranks.allreduce(time.perf_counter() - start, max)
    if any((part != np.arange(words) + rank * ranks.size + ranks.rank).any() for rank, part in incoming.items()):
        raise JobError(f"rank {ranks.rank} received damaged data; ask the site about its MPI library and network")
    return f"intact, at {format_size(8 * words * (ranks.size - 1) / seconds)} a second from each rank"
