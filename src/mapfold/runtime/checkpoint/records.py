"""Files of named, checksummed values, which any rank can read. Part of checkpoint format 1.

A record is: the number of frames and the CRC-32 of all that follows (two uint32), each frame's length (uint64), and the
frames. Numbers are little-endian. The first frame is the name, and the rest are the value as `codec` encodes it.
"""

import math
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from zlib_ng import zlib_ng

from mapfold.runtime.checkpoint import codec
from mapfold.runtime.errors import InputError, JobError

_HEAD = struct.Struct("<II")


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(f"cannot save a checkpoint in {folder}: {error.strerror}; choose another --checkpoint") from None


def append_records(path: Path, groups: Iterable[Iterable[tuple[str, Any]]], most_bytes: float = math.inf) -> int:
    """Returns the bytes added, once they are on the disk. No group is started past `most_bytes`."""
    with saving(path.parent):
        path.parent.mkdir(0o700, exist_ok=True)
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            start = file.tell()
            for group in groups:
                for name, value in group:
                    frames = [memoryview(name.encode()), *codec.encode(value)]
                    parts = [np.array([frame.nbytes for frame in frames], "<u8").data, *frames]
                    file.writelines([_HEAD.pack(len(frames), checksum(*parts)), *parts])
                if file.tell() - start >= most_bytes:
                    break
            file.flush()
            os.fsync(file.fileno())
            return file.tell() - start


def scan_records(path: Path) -> tuple[dict[str, int], int]:
    """Where each sound record starts, up to the first that is not, and where those end."""
    offsets, end = {}, 0
    if path.exists():
        with _opened(path) as file:
            while frames := _read(file):
                offsets[bytes(frames[0]).decode()], end = end, file.tell()
    return offsets, end


def read_record(path: Path, offset: int, top: Path) -> Any:
    """`top` is the checkpoint folder that the user named."""
    with _opened(path) as file:
        file.seek(offset)
        if not (frames := _read(file)):
            raise JobError(f"{path} changed while it was being restored; is another job using this checkpoint?")
        opened = os.fstat(file.fileno())
    return codec.decode(frames[1:], lambda: _refuse_if_shared(path, opened, top))


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}; check --checkpoint") from None


def _read(file: IO[bytes]) -> list[Any] | None:
    room = os.fstat(file.fileno()).st_size - file.tell() - _HEAD.size
    if room < 0:
        return None
    count, expected = _HEAD.unpack(file.read(_HEAD.size))
    if count < 2 or 8 * count > room:
        return None
    lengths = file.read(8 * count)
    sizes = struct.unpack(f"<{count}Q", lengths)
    if sum(sizes) > room - len(lengths):
        return None
    frames = [np.empty(size, np.uint8) for size in sizes]
    for frame in frames:
        file.readinto(frame)  # type: ignore[attr-defined]
    return frames if checksum(lengths, *frames) == expected else None


def checksum(*buffers: Any) -> int:
    """The CRC-32 of contiguous arrays or bytes. zlib-ng computes it four times as fast as zlib."""
    total = 0
    for buffer in buffers:
        total = zlib_ng.crc32(buffer, total)
    return total


def _refuse_if_shared(path: Path, opened: os.stat_result, top: Path) -> None:
    """Unpickling runs code, so whoever could have written the file would act as this user."""
    if not hasattr(os, "geteuid"):  # Windows, whose modes say nothing of other users
        return
    folders = [(folder, folder.stat()) for folder in path.parents if folder.is_relative_to(top)]
    for name, status in [(path, opened), *folders]:
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise InputError(
                f"the checkpoint holds Python objects, and another user owns or can write {name}, so they are not "
                "loaded; if you trust its contents, make the folder your own and run chmod -R go-w on it"
            )
