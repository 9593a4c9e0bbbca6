"""A result that is a matrix: an array, a sparse matrix, or a table of its entries."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, overload

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import Entries, marked_entries
from mapfold.results.atomic import columns_path, names_path, whole_file
from mapfold.results.forecast import OutputSize, check_room
from mapfold.results.pieces import PIECE_BYTES, Pieces
from mapfold.results.render import delimited_lines
from mapfold.results.result import Result, answer, checked_root
from mapfold.results.shared_file import Encoded, Sink
from mapfold.results.writers import MATRIX_ENDINGS, Writer
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, plural
from mapfold.runtime.memory.budget import budget
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import spans

if TYPE_CHECKING:
    import scipy.sparse


@dataclass(frozen=True)
class Stripe:
    """Whole rows of a matrix: a piece of a MatrixResult."""

    rows: slice
    cells: Array | Entries  # entries are in row order, numbered within the whole matrix


@dataclass(frozen=True)
class MatrixForm:
    columns: tuple[str, str, str]
    row_names: pa.Array
    column_names: pa.Array
    dtype: np.dtype[Any]
    absent: float  # the value that a table leaves out
    # For a matrix of nodes, each row's own column, or -1. A table leaves those out, and .npy gets files of names.
    diagonal: Array | None = None
    twins: Array | None = None  # if a node has several columns: for each column, the one that `diagonal` names

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_names), len(self.column_names)

    @property
    def dense_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def table(self, entries: Entries) -> pa.Table:
        rows = pa.DictionaryArray.from_arrays(entries.rows, self.row_names, safe=False)
        columns = pa.DictionaryArray.from_arrays(entries.columns, self.column_names, safe=False)
        return pa.table([rows, columns, entries.values.astype(self.dtype, copy=False)], names=self.columns)


class MatrixResult(Result):
    """A matrix, which is also a table of its entries."""

    _endings = MATRIX_ENDINGS

    def __init__(
        self, form: MatrixForm, stripes: Pieces, whole: Array | None = None, size: OutputSize | None = None
    ) -> None:
        types = (form.row_names.type, form.column_names.type, pa.from_numpy_dtype(form.dtype))
        super().__init__(pa.schema(zip(form.columns, types, strict=True)), stripes)
        self._form, self._whole = form, whole
        self._size = size or OutputSize(matrix_bytes=form.dense_bytes)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._form.shape

    @property
    def nodes(self) -> list[Any]:
        """The names of the rows."""
        return list(self._form.row_names.to_pylist())

    @property
    def columns(self) -> list[Any]:
        """The names of the columns."""
        return list(self._form.column_names.to_pylist())

    @overload
    def to_numpy(self, root: None = None) -> Array: ...
    @overload
    def to_numpy(self, root: int) -> Array | None: ...
    def to_numpy(self, root: int | None = None) -> Array | None:
        """The matrix, as an array. It is read-only if the budget has no room for a copy.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
        """
        with self._job.running("to_numpy"), statistics.phase("gather"):
            if self._whole is not None:
                has_room = 2 * self._whole.nbytes <= budget()
                return answer(self._whole.copy() if has_room else read_only(self._whole), root and checked_root(root))
            require("the whole matrix", each=self._form.dense_bytes, remedy="write() in place of to_numpy()")
            matrix = np.empty(self.shape if world().rank == checked_root(root) else (0, 0), self._form.dtype)
            self._gather(matrix, root or 0)
            return answer(matrix, root)

    @overload
    def to_scipy(self, root: None = None) -> "scipy.sparse.csr_array": ...
    @overload
    def to_scipy(self, root: int) -> "scipy.sparse.csr_array | None": ...
    def to_scipy(self, root: int | None = None) -> "scipy.sparse.csr_array | None":
        """The entries that its table has, as a sparse matrix.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
        """
        import scipy.sparse

        with self._job.running("to_scipy"), statistics.phase("gather"):
            entries = Entries.join(
                [part for wave in self._pieces.stream(self._entries, checked_root(root)) for part in wave]
            )
            return answer(scipy.sparse.csr_array((entries.values, (entries.rows, entries.columns)), self.shape), root)

    def _gather(self, matrix: Array, root: int) -> None:
        for wave in self._pieces.stream(lambda stripe: stripe, root):
            for stripe in wave:
                matrix[stripe.rows] = self._dense(stripe)

    def _dense(self, stripe: Stripe) -> Array:
        if isinstance(stripe.cells, np.ndarray):
            return stripe.cells
        block = np.full((stripe.rows.stop - stripe.rows.start, self.shape[1]), self._form.absent, self._form.dtype)
        block[stripe.cells.rows - stripe.rows.start, stripe.cells.columns] = stripe.cells.values
        return block

    def _entries(self, stripe: Stripe) -> Entries:
        diagonal, twins = self._form.diagonal, self._form.twins
        if isinstance(stripe.cells, Entries):
            cells = stripe.cells
            present = cells.values != self._form.absent
            if diagonal is not None:
                present &= (cells.columns if twins is None else twins[cells.columns]) != diagonal[cells.rows]
            return cells if present.all() else cells.take(present)
        present = stripe.cells != self._form.absent
        if diagonal is not None and twins is not None:
            present &= twins != diagonal[stripe.rows, None]
        elif diagonal is not None:
            own = np.flatnonzero(diagonal[stripe.rows] >= 0)
            present[own, diagonal[stripe.rows][own]] = False
        return marked_entries(stripe.cells, stripe.rows.start, present)

    def _table(self, piece: Stripe) -> pa.Table:
        return self._form.table(self._entries(piece))

    def _open(self, files: ExitStack, path: str, ending: str) -> BinaryIO:
        file, form = super()._open(files, path, ending), self._form
        check_room(path, self._size)
        if ending in (".npy", ".mtx") and form.diagonal is not None:
            is_square = form.row_names.equals(form.column_names)
            _list_names(files, names_path(path), self.nodes, "node" if is_square else "row")
            if not is_square:
                _list_names(files, columns_path(path), self.columns, "column")
        return file

    def _writer(self, ending: str, verbatim: bool) -> Writer:
        if ending == ".npy":
            return Writer(self._npy_stripe, self._append_npy)
        if ending == ".mtx":
            return Writer(self._market_lines, self._append_market)
        return super()._writer(ending, verbatim)

    def _npy_header(self) -> bytes:
        header = io.BytesIO()
        description = {"descr": self._form.dtype.str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(header, description)
        return header.getvalue()

    def _npy_cells(self, stripe: Stripe) -> Iterator[memoryview]:
        for part in _short_stripes(stripe, self.shape[1]):
            yield np.ascontiguousarray(self._dense(part), self._form.dtype).reshape(-1).view(np.uint8).data

    def _npy_stripe(self, stripe: Stripe) -> Encoded | Stripe:
        """A sparse one is filled in only as it is written."""
        return Encoded(next(self._npy_cells(stripe))) if isinstance(stripe.cells, np.ndarray) else stripe

    def _append_npy(self, file: Sink, stripes: Iterable[Encoded | Stripe]) -> None:
        file.write(self._npy_header())
        for stripe in stripes:
            for data in [stripe.data] if isinstance(stripe, Encoded) else self._npy_cells(stripe):
                file.write(data)

    def _market_lines(self, stripe: Stripe) -> Encoded:
        entries = self._entries(stripe)
        table = pa.table([entries.rows + 1, entries.columns + 1, entries.values], names=self._form.columns)
        return Encoded(delimited_lines(table, " ", verbatim=True)[0], len(entries))

    def _append_market(self, file: Sink, pieces: Iterable[Encoded]) -> None:
        """The count comes first but is known last, so it gets a field of fixed width."""
        header = f"%%MatrixMarket matrix coordinate real general\n{self.shape[0]} {self.shape[1]} "
        file.write(f"{header}{0:<20}\n".encode())
        total = 0
        for piece in pieces:
            file.write(piece.data)
            total += piece.about
        file.seek(len(header))
        file.write(str(total).encode())


def _short_stripes(stripe: Stripe, width: int) -> Iterator[Stripe]:
    """A sparse stripe may stand for far more cells than fit in memory."""
    if isinstance(stripe.cells, np.ndarray):
        yield stripe
        return
    for span in spans(stripe.rows.stop - stripe.rows.start, max(1, PIECE_BYTES // (8 * max(width, 1)))):
        rows = slice(stripe.rows.start + span.start, stripe.rows.start + span.stop)
        yield Stripe(rows, stripe.cells.take(slice(*np.searchsorted(stripe.cells.rows, [rows.start, rows.stop]))))


def _list_names(files: ExitStack, path: str, nodes: list[Any], what: str) -> None:
    names = list(map(str, nodes))
    if odd := next((name for name in names if "\n" in name or "\r" in name), None):
        raise InputError(f"the name {odd!r} holds a line break, so it cannot be listed; write .parquet instead")
    files.enter_context(whole_file(path)).write("".join(f"{name}\n" for name in names).encode())
    note(f"the names of the {plural(len(names), what)} are in {path}")
