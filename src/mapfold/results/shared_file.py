"""One file that all ranks and threads write. Rank 0 learns the size of each piece, and gives it its place."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, BinaryIO

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.locks import locked_part
from mapfold.runtime.threads import parallel

#: A smaller piece simply goes to rank 0.
_LEAST_KEPT_BYTES, _LONGEST_RUN = 1 << 16, 1 << 21


@dataclass
class Encoded:
    """A piece's bytes, and what the file's header or footer needs to know of it."""

    data: Any
    about: Any = None


@dataclass(frozen=True)
class _Away:
    """Stands for bytes that stay on their rank."""

    rank: int
    key: int
    nbytes: int


@dataclass
class SharedFile:
    """On rank 0 it takes writes as a file does. They reach the disk at `settle`."""

    path: str
    _position: int = 0
    _keys: Iterator[int] = field(default_factory=count)
    _kept: dict[int, Any] = field(default_factory=dict)
    _places: dict[int, list[tuple[int, int]]] = field(default_factory=dict)  # by rank: keys and their places
    _runs: list[tuple[int, bytearray]] = field(default_factory=list)

    def keep(self, piece: Any) -> Any:
        """What to send to rank 0 for a piece. From any thread."""
        if not isinstance(piece, Encoded) or len(piece.data) < _LEAST_KEPT_BYTES:
            return piece
        self._kept[key := next(self._keys)] = piece.data
        return Encoded(_Away(world().rank, key, len(piece.data)), piece.about)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def write(self, data: Any) -> None:
        if isinstance(data, _Away):
            self._places.setdefault(data.rank, []).append((data.key, self._position))
            self._position += data.nbytes
            return
        if not self._runs or self._runs[-1][0] + len(self._runs[-1][1]) != self._position:
            self._runs.append((self._position, bytearray()))
        self._runs[-1][1].extend(memoryview(data))
        self._position = self._runs[-1][0] + len(self._runs[-1][1])
        if len(self._runs[-1][1]) >= _LONGEST_RUN:
            self._write_runs()

    def settle(self) -> None:
        """Collective."""
        places, self._places = world().exchange(self._places).get(0, []), {}
        self._write_runs()
        pieces = [(start, self._kept.pop(key)) for key, start in places]
        parallel(lambda piece: write_at(self.path, piece[0], piece[0] + len(piece[1]), [piece[1]]), pieces)

    def close(self) -> None:
        """Collective."""
        self.settle()
        sync_on_each_node(self.path)

    def _write_runs(self) -> None:
        for start, data in self._runs:
            write_at(self.path, start, start + len(data), [data])
        self._runs = []


Sink = BinaryIO | SharedFile


def write_at(path: str, start: int, stop: int, blocks: Iterable[Any]) -> None:
    with locked_part(path, start, stop) if world().size > 1 else open(path, "r+b") as file:
        file.seek(start)
        file.writelines(blocks)
        file.flush()
        if hasattr(os, "posix_fadvise"):
            # This starts the write to disk, so that it overlaps the work and the final sync is short.
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def sync_on_each_node(path: str) -> None:
    """Once all ranks have written. Collective."""
    world().barrier("the end of writing")
    if world().rank == world().node_leader:
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
    world().barrier("the syncing of a file")
