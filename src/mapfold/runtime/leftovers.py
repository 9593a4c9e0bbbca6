"""Files and folders that must not outlive an aborted run, which ends without unwinding the stack."""

import glob
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mapfold.runtime import parent
from mapfold.runtime.settings import settings

_paths: set[str] = set()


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


def unlink_mpi_segments() -> None:
    """MPICH unlinks its shared memory only in MPI_Finalize, which a killed run never reaches. Mappings stay valid."""
    with suppress(OSError), open("/proc/self/maps") as maps:
        for path in {line.split()[5] for line in maps if " /dev/shm/mpich_" in line}:
            remove(path)


def remove_abandoned_segments(since: float) -> None:
    """Those of ranks that died while MPI was starting. Linux grants a lease only on a file that nobody else holds."""
    for path in glob.glob("/dev/shm/mpich_*"):
        import fcntl  # Windows lacks it

        with suppress(OSError), open(path, "rb") as file:
            if (status := os.fstat(file.fileno())).st_uid == os.getuid() and status.st_ctime >= since:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease's usual signal would be fatal
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                os.unlink(path)
