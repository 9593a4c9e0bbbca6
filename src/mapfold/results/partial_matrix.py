"""A .npy file that grows in a checkpoint's folder. Rows are saved by being written, which costs nothing more."""

import os
import secrets
import shutil
from pathlib import Path

import numpy as np

from mapfold.runtime.checkpoint.records import checksum, saving

_PAGE_BYTES = 1 << 12


def checksum_of(block: bytes | memoryview) -> int:
    """Of the sums of its pages, which is several times quicker than one of all its bytes."""
    data = np.frombuffer(block, np.uint8)
    whole = len(data) - len(data) % _PAGE_BYTES
    return checksum(data[:whole].view(np.uint64).reshape(-1, _PAGE_BYTES // 8).sum(axis=1), data[whole:])


def holds(path: str, start: int, blocks: list[tuple[int, int]]) -> bool:
    """Whether the file has blocks of these lengths and checksums from there on."""
    with open(path, "rb") as file:
        file.seek(start)
        return all(checksum_of(file.read(length)) == expected for length, expected in blocks)


class PartialMatrix:
    """Only rank 0 makes one. A finished file is named by its time, since the output is a second link to it."""

    def __init__(self, folder: Path, size: int) -> None:
        """A file of another size has been damaged, and its journal is lost with its name."""
        with saving(folder):
            self.finished = next((p for p in folder.glob("*.finished") if p.stem == str(p.stat().st_mtime_ns)), None)
            for damaged in [path for path in folder.glob("*.npy") if path.stat().st_size != size]:
                damaged.unlink()
            self.path = next(folder.glob("*.npy"), folder / f"{secrets.token_hex(8)}.npy")
            if not self.finished:
                self.path.touch(0o600)
                os.truncate(self.path, size)

    def deliver(self, target: str) -> None:
        """`target` exists, with the permissions that the output is to have."""
        if self.finished is None:
            for stale in self.path.parent.glob("*.finished"):
                stale.unlink()
            shutil.copymode(target, self.path)
            finished = self.path.rename(self.path.with_name(f"{self.path.stat().st_mtime_ns}.finished"))
            try:
                os.link(finished, link := self.path.with_suffix(".link"))
                os.replace(link, target)
                return
            except OSError:  # as between file systems
                self.path.with_suffix(".link").unlink(missing_ok=True)
                self.finished = finished
        shutil.copyfile(self.finished, target)
