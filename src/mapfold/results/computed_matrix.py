"""A matrix whose rows are computed while it is written or gathered, so that it is never held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.results.forecast import OutputSize
from mapfold.results.matrix_result import MatrixForm, MatrixResult, Stripe
from mapfold.results.partial_matrix import PartialMatrix, checksum_of, holds
from mapfold.results.pieces import Pieces
from mapfold.results.shared_file import sync_on_each_node, write_at
from mapfold.results.writers import Writer
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.journal import Journal
from mapfold.runtime.checkpoint.resume import current_checkpoint, journal
from mapfold.runtime.checkpoint.saved_results import SavedResults
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note
from mapfold.runtime.settings import settings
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
        results = SavedResults[Any](journal("rows"), Entries)

        def make(rows: slice, room: Array | None) -> Array | Entries:
            (cells,) = results.through(
                rows.start, lambda: [self.make(rows, room)], lambda made: np.array(made) if made is room else made
            )
            return cells

        return RowMaker(self.bands, self.stripe_bytes, make) if results.journal.is_kept else self


class ComputedMatrix(MatrixResult):
    def __init__(self, form: MatrixForm, maker: RowMaker, size: OutputSize) -> None:
        """Collective. Rows cost about as much to save as to make, so a checkpoint that nobody asked for keeps none."""
        self._checkpoint, self._bands, scope = current_checkpoint(), Splits.of(maker.bands), settings().checkpoint
        self._maker, self._unkept = maker if scope and scope.automatic else maker.kept(), maker
        stripes = self._bands.then(lambda rows: Stripe(rows, self._maker.make(rows, None)))
        super().__init__(form, Pieces(len(self._bands), stripes.part, maker.stripe_bytes), size=size)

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

    def _write_together(self, path: str, ending: str, writer: Writer) -> None:
        """A row's place in a .npy file is known, so it is written as soon as it is made."""
        if ending != ".npy":
            super()._write_together(path, ending, writer)
            return
        if self._checkpoint is None:
            self._write_rows(path, Journal({}))
            return
        partial = (
            PartialMatrix(self._checkpoint.folder, len(self._npy_header()) + self._form.dense_bytes)
            if world().rank == 0
            else None
        )
        if growing := world().broadcast(partial and not partial.finished and partial.path):
            self._write_rows(str(growing), self._checkpoint.journal(growing.stem))
        elif partial:
            statistics.count("tasks_restored", len(self._bands))
        if partial:
            partial.deliver(path)

    def _write_rows(self, path: str, done: Journal) -> None:
        """The journal gets each band's checksum. Rows that a crash kept from the disk then show, as damaged ones do."""
        header, row_bytes = self._npy_header(), self.shape[1] * self._form.dtype.itemsize

        def write(index: int, rows: slice) -> None:
            start, stop = (len(header) + row * row_bytes for row in (rows.start, rows.stop))
            if str(index) in done.saved:
                if (saved := done.saved[str(index)]) is not None and holds(path, start, saved):
                    statistics.count_restored_instead()
                    return
                note(f"some rows in {path} are damaged or have no checksum, so they were computed again")
            stripe = Stripe(rows, self._unkept.make(rows, None))
            sums: list[Any] = []

            def blocks() -> Iterator[memoryview]:
                for block in self._npy_cells(stripe):
                    if done.is_kept:
                        sums.append((block.nbytes, checksum_of(block)))
                    yield block

            write_at(path, start, stop, blocks())
            done.add(lambda: [(str(index), sums)])

        if world().rank == 0:
            write_at(path, 0, len(header), [header])
        tasks("search", self._bands, write)
        done.close()
        sync_on_each_node(path)
