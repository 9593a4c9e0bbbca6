"""What Linux's /proc says of the processes around a rank."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    state: str
    started: str  # tells it from a later process of the same number
    is_rank: bool
    threads: int
    parent: int

    @property
    def has_ended(self) -> bool:
        """The state is the main thread's, and files stay open until the last thread has gone."""
        return self.state == "Z" and self.threads <= 1

    @staticmethod
    def of(pid: int) -> "Process | None":
        """None if it has ended, or if the system has no /proc."""
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            is_rank = Path(f"/proc/{pid}/cmdline").read_bytes().startswith(os.fsencode(sys.executable) + b"\0-P\0")
            return Process(fields[0], fields[19], is_rank, int(fields[17]), int(fields[1]))
        return None


def descendants(pid: int) -> Iterator[tuple[int, Process]]:
    """The launcher, its helpers and the ranks, but not what the ranks start themselves."""
    if own := Process.of(pid):
        yield pid, own
        with suppress(OSError):
            for listing in () if own.is_rank else Path(f"/proc/{pid}/task").glob("*/children"):
                for child in listing.read_text().split():
                    yield from descendants(int(child))


def ancestors() -> Iterator[int]:
    """Those of this process, nearest first."""
    pid = os.getppid()
    while pid > 1 and (own := Process.of(pid)):
        yield pid
        pid = own.parent
