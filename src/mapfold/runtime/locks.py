"""Locks on folders and on parts of files, which hold across a shared file system and end with their process.

They are POSIX record locks. The filelock package uses `flock`, which some cluster file systems keep within one node,
and it cannot lock part of a file.
"""

import errno
import os
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from mapfold.runtime.errors import InputError

_NAME = ".lock"
#: The ranks of a run that has just been ended may take this long to go.
_PATIENCE_SECONDS = 3

_only_writer = threading.Lock()


class FolderLock:
    """Keeps other processes' jobs out of a checkpoint's folder. Some cluster file systems have no locks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def acquire(self) -> None:
        if self._descriptor is not None or not hasattr(os, "lockf"):
            return
        descriptor = os.open(self._folder / _NAME, os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while _is_taken(descriptor):
            if time.monotonic() > deadline:
                holder = os.pread(descriptor, 200, 0).decode(errors="replace")
                os.close(descriptor)
                raise InputError(
                    f"another job ({holder}) is using {self._folder}; wait for it, or choose another --checkpoint"
                )
            time.sleep(0.05)
        self._descriptor = descriptor
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode(), 0)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _is_taken(descriptor: int) -> bool:
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


@contextmanager
def locked_part(path: str, start: int, stop: int) -> Iterator[IO[bytes]]:
    """The file, open for writing. Without a lock, NFS may write back whole pages, and so another node's part of one.

    A process loses its ordinary locks when any thread closes the file. Linux has locks that belong to the open file;
    elsewhere the threads take turns.
    """
    import fcntl  # Windows lacks it, and has no ranks

    with ExitStack() as stack:
        if not hasattr(fcntl, "F_OFD_SETLKW"):
            stack.enter_context(_only_writer)
        file = stack.enter_context(open(path, "r+b"))
        with suppress(OSError):
            if hasattr(fcntl, "F_OFD_SETLKW"):
                fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, start, stop - start, 0))
            else:
                fcntl.lockf(file, fcntl.LOCK_EX, stop - start, start)
        yield file


@contextmanager
def in_turn(folder: str | None) -> Iterator[None]:
    """One process at a time runs the block, as far as the folder allows locks."""
    with ExitStack() as stack:
        if folder and hasattr(os, "lockf"):
            with suppress(OSError):
                os.lockf(stack.enter_context(open(os.path.join(folder, _NAME), "ab")).fileno(), os.F_LOCK, 0)
        yield
