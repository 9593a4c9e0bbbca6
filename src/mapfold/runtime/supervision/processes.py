"""The processes around a rank. psutil is imported only when they are asked for, since most runs never do."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

#: What stands directly above a rank, or above a wrapper around one.
_DAEMONS = (
    *("hydra_pmi_proxy", "pmi_proxy", "mpiexec", "mpirun", "prte", "orte", "mpispawn"),
    *("slurmstepd", "palsd", "apinit", "apshepherd", "jsmd", "flux-shell"),
)


def is_rank(process: "psutil.Process") -> bool:
    """One of those that `--ranks` started."""
    import psutil

    with suppress(psutil.Error):
        command = process.cmdline()
        return command[1:2] == ["-P"] and os.path.basename(command[0]).lower().startswith(_interpreters())
    return False


def _interpreters() -> tuple[str, str]:
    return os.path.basename(sys.executable).lower(), "python"  # macOS runs another file than the one named


def is_stopped(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def has_ended(process: "psutil.Process") -> bool:
    """The state is the main thread's, and files stay open until the last thread has gone."""
    import psutil

    with suppress(psutil.Error):
        return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)
    return True


def descendants(pid: int) -> "set[psutil.Process]":
    """The launcher, its helpers and the ranks, but not what the ranks start themselves."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        children = [] if is_rank(process) else process.children()
        return {process}.union(*(descendants(child.pid) for child in children))
    return set()


def ancestors() -> "Iterator[psutil.Process]":
    """Those of this process, nearest first."""
    import psutil

    with suppress(psutil.Error, OSError):
        yield from psutil.Process().parents()


def launcher_above(below: int | None = None) -> str | None:
    """The nearest launcher's daemon among the ancestors, or among those below that one."""
    import psutil

    for process in ancestors():
        if process.pid == below:
            break
        with suppress(psutil.Error):
            if daemon := next((name for name in _DAEMONS if process.name().startswith(name)), None):
                return daemon
    return None
