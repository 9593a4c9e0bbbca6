"""Locks on folders, which hold across the nodes of a shared file system and end with their process."""

import errno
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mapfold.runtime.errors import InputError

_NAME = ".lock"
#: The ranks of a run that has just been ended may take this long to go.
_PATIENCE_SECONDS = 3


class FolderLock:
    """Keeps other processes' jobs out of a checkpoint's folder. Some cluster file systems have no locks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def acquire(self) -> None:
        if self._descriptor is not None or sys.platform == "win32":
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
def in_turn(folder: str | None) -> Iterator[None]:
    """One process at a time runs the block, as far as the folder allows locks."""
    with ExitStack() as stack:
        if folder and sys.platform != "win32":
            with suppress(OSError):
                os.lockf(stack.enter_context(open(os.path.join(folder, _NAME), "ab")).fileno(), os.F_LOCK, 0)
        yield
