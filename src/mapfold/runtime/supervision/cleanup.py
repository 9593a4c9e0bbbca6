"""Files and folders that must not outlive an aborted run, which ends without unwinding the stack."""

import glob
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mapfold.runtime.forks import after_fork
from mapfold.runtime.settings import settings
from mapfold.runtime.supervision import parent
from mapfold.runtime.supervision.processes import ancestors

_SEGMENTS, _TOPOLOGIES = "/dev/shm/mpich_", "/tmp/hydra_hwloc_xmlfile_"  # MPICH's, whatever TMPDIR says
_OTHER_SEGMENTS = "/dev/shm/ucx_shm_", "/dev/shm/sm_segment.", "/dev/shm/vader_segment."  # UCX, Open MPI 5 and 4
_paths: set[str] = set()
after_fork(_paths.clear)


@contextmanager
def temporary(path: str) -> Iterator[None]:
    """Remove `path`, if it is still there, when the block ends or the run is aborted."""
    _paths.add(path)
    if listing := parent.file(parent.LEFTOVERS):  # a killed rank cannot remove it
        with suppress(OSError), open(listing, "ab") as file:
            file.write(os.fsencode(os.path.abspath(path)) + b"\0")
    try:
        yield
    finally:
        if path in _paths:
            remove(path)
            _paths.discard(path)


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A private one."""
    with temporary(path := tempfile.mkdtemp(prefix="mapfold-", dir=settings().scratch)):
        yield path


def remove_all() -> None:
    for path in list(_paths):
        remove(path)


def remove_listed(listing: str) -> None:
    """Those of ranks that have all ended."""
    with suppress(FileNotFoundError), open(listing, "rb") as file:
        for path in file.read().split(b"\0")[:-1]:
            remove(os.fsdecode(path))
    remove(listing)


def remove(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


def unlink_mpi_files() -> None:
    """MPICH removes its shared memory, and its launcher's description of the node, only if the run ends well.

    Once MPI has started, nothing needs their names. The launcher keeps its file open, which tells it from other runs'.
    psutil would not list that file once another rank has removed it, and the search would then go too far up.
    """
    with suppress(OSError), open("/proc/self/maps") as maps:
        for path in {line.split()[5] for line in maps if f" {_SEGMENTS}" in line}:
            remove(path)
    # A shell or another wrapper may stand between a rank and its launcher.
    for descriptor in (own for process in ancestors() for own in glob.glob(f"/proc/{process.pid}/fd/*")):
        with suppress(OSError):
            if (path := os.readlink(descriptor)).startswith(_TOPOLOGIES):
                remove(path)
                return


def remove_abandoned_mpi_files(since: float) -> None:
    """Those of a run that died before MPI had started. Linux grants a lease only on a file that nobody else holds."""
    import fcntl  # Windows lacks it, and has no ranks

    if not (hasattr(fcntl, "F_SETSIG") and hasattr(fcntl, "F_SETLEASE")):
        return
    for path in (own for prefix in (_SEGMENTS, _TOPOLOGIES, *_OTHER_SEGMENTS) for own in glob.glob(f"{prefix}*")):
        with suppress(OSError), open(path, "rb") as file:
            if (status := os.fstat(file.fileno())).st_uid == os.getuid() and status.st_ctime >= since:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease's usual signal would be fatal
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                os.unlink(path)
