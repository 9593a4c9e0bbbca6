"""Parquet's row groups as splits. A large one is cut into pieces, which can only be read in order."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.runtime.ranks import world
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import ANYONE, Splits
from mapfold.runtime.threads import thread_count

_PIECE_BYTES, _MOST_PIECES_UNCUT = 1 << 22, 4
_LEAST_COLUMN_BYTES = 1 << 13  # since each column of a piece has a fixed cost
_OPEN_GROUPS = 3


@dataclass(frozen=True)
class Piece:
    part: int  # which of the files
    group: int
    number: int
    count: int  # of the group's pieces
    rows: int  # of each but the last
    first: int  # in the file


def cut_row_groups(footers: Sequence[pq.FileMetaData]) -> Splits[Piece]:
    """The pieces of a group go to one rank, unless that would leave ranks idle."""
    groups = [pieces for part, footer in enumerate(footers) for pieces in _cut(part, footer)]
    size, is_even = world().size, len(groups) >= world().size
    owners = [n % size if is_even and len(pieces) > 1 else ANYONE for n, pieces in enumerate(groups) for _ in pieces]
    return Splits(owners, [piece for pieces in groups for piece in pieces].__getitem__)


def _cut(part: int, footer: pq.FileMetaData) -> Iterator[list[Piece]]:
    first, row_bytes = 0, 0
    for number in range(footer.num_row_groups):
        if not (rows := (group := footer.row_group(number)).num_rows):
            continue
        row_bytes = row_bytes or _row_bytes(group)
        size = settings().split_bytes or max(_PIECE_BYTES, _LEAST_COLUMN_BYTES * group.num_columns)
        step = max(size * rows // max(group.total_byte_size, rows * row_bytes), 1)
        step = rows if rows <= _MOST_PIECES_UNCUT * step else step
        count = -(-rows // step)
        yield [Piece(part, number, piece, count, step, first + piece * step) for piece in range(count)]
        first += rows


def _row_bytes(group: pq.RowGroupMetaData) -> int:
    """Once decoded. The footer tells only the encoded size, in which a repeated text may take a few bits."""
    size = 8 * group.num_columns
    for column in map(group.column, range(group.num_columns)):
        if column.physical_type == "BYTE_ARRAY" and column.statistics and column.statistics.has_min_max:
            size += len(column.statistics.max_raw)
    return max(size, 1)


class Cursors:
    """A rank's places in the groups that its threads are reading. `batches` reads a piece's group from its start."""

    def __init__(self, batches: Callable[[Piece], Iterator[pa.Table]]) -> None:
        self._batches, self._lock = batches, threading.Lock()
        self._open: dict[tuple[int, int], _Cursor] = {}

    def read(self, piece: Piece) -> pa.Table:
        if piece.count == 1:
            (table,) = self._batches(piece)
            return table
        with self._lock:
            cursor = self._open.pop((piece.part, piece.group), None) or _Cursor(self._batches)
            self._open[piece.part, piece.group] = cursor
            if len(self._open) > _OPEN_GROUPS:
                del self._open[next(iter(self._open))]
        return cursor.read(piece)


class _Cursor:
    def __init__(self, batches: Callable[[Piece], Iterator[pa.Table]]) -> None:
        self._batches, self._lock = batches, threading.Lock()
        self._stream: Iterator[pa.Table] | None = None
        self._next, self._passed = 0, dict[int, pa.Table]()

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
