"""A matrix whose rows are computed while it is written or gathered, so that it is never held."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from mapfold.formats.atomic import writing
from mapfold.formats.forecast import OutputSize
from mapfold.formats.matrix import Entries
from mapfold.formats.matrix_result import MatrixForm, MatrixResult, Stripe
from mapfold.formats.result import Pieces
from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array
from mapfold.runtime.job import Job
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import journal
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import tasks


@dataclass(frozen=True)
class RowMaker:
    """Any rank can make any stripe. `make` gets its rows, and an array that it may use for dense cells."""

    bands: list[slice]
    stripe_bytes: int
    make: Callable[[slice, Array | None], Array | Entries]

    def kept(self) -> "RowMaker":
        """In a resumable job, finished stripes go to the journal, and come from it. Collective."""
        done, added = journal("rows"), set[str]()

        def make(rows: slice, room: Array | None) -> Array | Entries:
            if (name := str(rows.start)) in done.saved:
                ledger.count("tasks_restored", 1)
                ledger.count("tasks_run", -1)
                return Entries(*saved) if isinstance(saved := done.saved[name], tuple) else saved
            cells = self.make(rows, room)
            if name not in added:
                added.add(name)
                done.add(name, lambda: _storable(cells), cells.nbytes)
            return cells

        # The journal saves later, so it must not be given the caller's own array.
        return RowMaker(self.bands, self.stripe_bytes, lambda rows, _: make(rows, None)) if done.is_kept else self


def _storable(cells: Array | Entries) -> Any:
    return (cells.rows, cells.columns, cells.values) if isinstance(cells, Entries) else cells


class ComputedMatrix(MatrixResult):
    def __init__(self, job: Job, form: MatrixForm, maker: RowMaker, size: OutputSize) -> None:
        self._maker, self._bands = maker, Splits.of(maker.bands)
        self._stripes = self._bands.then(lambda rows: Stripe(rows, maker.make(rows, None)))
        super().__init__(job, form, Pieces(len(self._bands), self._stripes.part, maker.stripe_bytes), size=size)

    def _gather(self, matrix: Array, root: int) -> None:
        """The root makes its share in place."""

        def make(rows: slice) -> Stripe | None:
            if world().rank != root:
                return Stripe(rows, self._maker.make(rows, None))
            if (cells := self._maker.make(rows, room := matrix[rows])) is not room:
                room[:] = self._dense(Stripe(rows, cells))
            return None

        if world().size == 1:
            tasks("search", self._bands, lambda _, rows: make(rows))
            return
        for wave in Pieces(len(self._bands), self._bands.part, self._maker.stripe_bytes).stream(make, root):
            for stripe in filter(None, wave):
                matrix[stripe.rows] = self._dense(stripe)

    def _write_pieces(self, file: BinaryIO | None, ending: str, verbatim: bool) -> None:
        """A row's place in a .npy file is known, so each rank writes its own, if they all see the file."""
        path = world().broadcast(file and ending == ".npy" and file.name)
        if not path or world().any(not os.path.exists(path)):
            super()._write_pieces(file, ending, verbatim)
            return
        header, row_bytes = self._npy_header(), self.shape[1] * self._form.dtype.itemsize
        if file is not None:
            file.write(header)
            file.flush()

        def write(_: int, stripe: Stripe) -> None:
            start, stop = (len(header) + row * row_bytes for row in (stripe.rows.start, stripe.rows.stop))
            _write_at(path, start, stop, self._npy_cells(stripe))

        with writing(path):
            tasks("search", self._stripes, write)
            if world().rank == world().node_leader != 0:
                with open(path, "r+b") as own:
                    os.fsync(own.fileno())
        world().barrier("the end of writing")


def _write_at(path: str, start: int, stop: int, blocks: Iterable[memoryview]) -> None:
    with open(path, "r+b") as file:
        file.seek(start)
        if world().size > 1 and sys.platform != "win32":
            # Without a lock, NFS may write back whole pages, and so another node's part of one.
            with suppress(OSError):
                os.lockf(file.fileno(), os.F_LOCK, stop - start)
        file.writelines(blocks)
        file.flush()
        if sys.platform == "linux":
            # This starts the write to disk, so that it overlaps the work and the final sync is short.
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)
