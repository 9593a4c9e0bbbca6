"""Parquet's row groups as splits. A large one is cut into pieces, which can only be read in order."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import working_bytes
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import ANYONE, Splits
from mapfold.runtime.threads import thread_count

_PIECE_BYTES, _MOST_PIECES_UNCUT = 1 << 22, 4
_LEAST_COLUMN_BYTES = 1 << 13  # since each column of a piece has a fixed cost
_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Piece:
    part: int  # which of the files
    group: int
    number: int
    count: int  # of the group's pieces
    rows: int  # of each but the last
    first: int  # in the file
    group_bytes: int  # once decoded


def cut_row_groups(footers: Sequence[pq.FileMetaData], row_sizes: Sequence[int]) -> Splits[Piece]:
    """The pieces of a group go to one rank or, if that would leave ranks idle, to a few that each take a run."""
    groups = [pieces for part, footer in enumerate(footers) for pieces in _cut(part, footer, row_sizes[part])]
    pieces, size = [piece for group in groups for piece in group], world().size
    if len(groups) >= size:
        owners = [number % size for number, group in enumerate(groups) for _ in group]
    else:
        owners = [number * size // len(pieces) for number in range(len(pieces))]
    owners = [owner if piece.count > 1 else ANYONE for owner, piece in zip(owners, pieces, strict=True)]
    return Splits(owners, pieces.__getitem__)


def _cut(part: int, footer: pq.FileMetaData, row_size: int) -> Iterator[list[Piece]]:
    first = 0
    for number in range(footer.num_row_groups):
        if not (rows := (group := footer.row_group(number)).num_rows):
            continue
        size = settings().split_bytes or max(_PIECE_BYTES, _LEAST_COLUMN_BYTES * group.num_columns)
        decoded = max(group.total_byte_size, rows * row_size)
        step = max(size * rows // decoded, 1)
        step = rows if rows <= _MOST_PIECES_UNCUT * step else step
        count = -(-rows // step)
        yield [Piece(part, number, piece, count, step, first + piece * step, decoded) for piece in range(count)]
        first += rows


def row_bytes(source: pq.ParquetFile) -> int:
    """Once decoded. The footer tells only the encoded size, in which a repeated text may take a few bits."""
    if not source.metadata.num_rows:
        return 1
    columns = list(map(source.metadata.row_group(0).column, range(source.metadata.num_columns)))
    texts = [column.statistics for column in columns if column.physical_type == "BYTE_ARRAY"]
    if all(known and known.has_min_max for known in texts):
        return max(8 * len(columns) + sum(len(known.max_raw) for known in texts), 1)
    first = next(source.iter_batches(_SAMPLE_ROWS, use_threads=False))  # writers leave out long texts' statistics
    return max(first.nbytes // len(first), 8 * len(columns))


class Cursors:
    """A rank's places in the groups that its threads are reading. `batches` reads a piece's group from its start."""

    def __init__(self, pieces: Splits[Piece], batches: Callable[[Piece], Iterator[pa.Table]]) -> None:
        self._batches, self._lock = batches, threading.Lock()
        self._groups = list({(piece.part, piece.group): piece for piece in pieces.mine()}.values())
        self._places = {(piece.part, piece.group): place for place, piece in enumerate(self._groups)}
        self._open: dict[tuple[int, int], _Cursor] = {}

    def read(self, piece: Piece) -> pa.Table:
        """One thread decodes a group. If the budget allows, the others decode the next groups meanwhile."""
        if piece.count == 1:
            (table,) = self._batches(piece)
            return table
        own, place = self._cursor(piece), self._places.get((piece.part, piece.group), len(self._groups))
        for ahead in self._groups[place : place + thread_count()] if thread_count() > 1 else ():
            if own.has(piece) or ahead.group_bytes > working_bytes():
                break
            self._cursor(ahead).fill_if_idle(ahead)
        return own.read(piece)

    def _cursor(self, piece: Piece) -> "_Cursor":
        with self._lock:
            cursor = self._open.pop((piece.part, piece.group), None) or _Cursor(self._batches)
            self._open[piece.part, piece.group] = cursor
            if len(self._open) > thread_count() + 2:
                del self._open[next(iter(self._open))]
        return cursor


class _Cursor:
    def __init__(self, batches: Callable[[Piece], Iterator[pa.Table]]) -> None:
        self._batches, self._lock = batches, threading.Lock()
        self._stream: Iterator[pa.Table] | None = None
        self._next, self._passed = 0, dict[int, pa.Table]()

    def has(self, piece: Piece) -> bool:
        return piece.number in self._passed

    def fill_if_idle(self, piece: Piece) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if self._stream is None and not self._passed:
                    self._passed = dict(enumerate(_evened(self._batches(piece), piece.rows)))
            finally:
                self._lock.release()

    def read(self, piece: Piece) -> pa.Table:
        """The last few pieces that it passes wait, since threads may come for theirs out of turn."""
        with self._lock:
            if piece.number in self._passed:
                return self._passed.pop(piece.number)
            stream, self._stream = self._stream, None  # one that raises is of no further use
            if stream is None or piece.number < self._next:
                stream, self._next = _evened(self._batches(piece), piece.rows), 0
                self._passed.clear()
            for number in range(self._next, piece.number):
                self._passed[number] = next(stream)
                if len(self._passed) >= thread_count():
                    del self._passed[next(iter(self._passed))]
            table, self._next = next(stream), piece.number + 1
            self._stream = stream if self._next < piece.count else None
            return table


def _evened(tables: Iterator[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Arrow promises batches of at most so many rows, and not of just so many."""
    pending = None
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        if len(pending) >= rows:
            yield pending[:rows]
            pending = pending[rows:] if len(pending) > rows else None
    if pending is not None:
        yield pending
