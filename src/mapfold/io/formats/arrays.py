"""Matrices from NumPy arrays and SciPy sparse matrices, in memory or in .npy and .npz files."""

import zipfile
import zlib
from typing import Any

import numpy as np

from mapfold.data.frames import as_numbers
from mapfold.data.matrix import Entries, Matrix, check_side, dense_entries
from mapfold.data.needs import job_needs
from mapfold.data.types.numbers import check_values
from mapfold.io.files import File
from mapfold.io.formats.size_line import only_file
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array, read_only
from mapfold.runtime.comm.consistency import check_same
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import check_at_end
from mapfold.runtime.memory.mapped import watch
from mapfold.runtime.memory.reservations import keep, require
from mapfold.runtime.splits import Local, Splits, row_spans, unwrap
from mapfold.runtime.tasks import tasks

#: Of a mapped file, since a finer sample would map most of it.
_SAMPLED_ROWS = 16


def is_sparse(source: Any) -> bool:
    return hasattr(unwrap(source)[0], "tocoo")


def load_array(files: list[File], format_name: str) -> Any:
    """A NumPy array, mapped so that the ranks of a node share it, or a SciPy sparse matrix."""
    file = only_file(files, f".{format_name}")
    try:
        with file.open_seekable() as stream:
            if format_name == "npy":
                check_at_end(file.refuse_change)  # a mapped file is read for as long as the job runs
                return np.load(stream) if file.compression else watch(np.load(file.location, mmap_mode="r"))
            import scipy.sparse

            _require_room(file.path, stream)
            matrix = scipy.sparse.load_npz(stream)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return matrix
    except InputError:
        raise
    except (ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        writer = "numpy.save" if format_name == "npy" else "scipy.sparse.save_npz"
        raise InputError(f"{file.path} is empty, truncated or not from {writer} ({error}); save it again") from None


def _require_room(path: str, stream: Any) -> None:
    """Every rank loads the whole of a .npz file, and converts it."""
    sizes = {member.filename: member.file_size for member in zipfile.ZipFile(stream).infolist()}
    stream.seek(0)
    size, entries = 3 * sum(sizes.values()), max(sizes.values(), default=0) / 4
    later = size + job_needs(sizes.get("indptr.npy", 0) / 4 or entries, entries)
    require(f"the matrix in {path}", each=size, later=2 * later)
    keep(f"the matrix in {path}", size / 2)


def sparse_matrix(name: str, source: Any, *, infinity: bool) -> Matrix:
    """Collective. Stored zeros and repeats stay entries. The parts of `mf.local` are stacked."""
    part, as_splits = unwrap(source)
    if part.ndim != 2 or part.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a two-dimensional matrix of real numbers, not {part.dtype} {part.shape}")
    top, shape = _stacked(name, source, part.shape)
    stored = part if part.format in ("csr", "csc") else part.tocoo(copy=part.format == "bsr")
    if part.format == "bsr":
        stored.eliminate_zeros()  # they only pad its blocks
    if not isinstance(source, Local):
        check_same((stored.col if stored.format == "coo" else stored.indices, stored.data), name)

    def load(span: slice) -> Entries:
        if stored.format == "coo":
            rows, columns = stored.row[span], stored.col[span]
        else:
            _list_rows(read_only(stored.indptr), span.start, outer := np.empty(span.stop - span.start, np.int32))
            rows, columns = (outer, stored.indices[span]) if stored.format == "csr" else (stored.indices[span], outer)
        rows = rows.astype(np.int32, copy=False) + np.int32(top) if top else rows.astype(np.int32, copy=False)
        return Entries(rows, columns.astype(np.int32, copy=False), stored.data[span].astype(np.float64, copy=False))

    def check(_: int, span: slice) -> None:
        def place(entry: int) -> str:
            entries = load(span)
            return _cell(name, entries.rows[entry], entries.columns[entry])

        check_values(stored.data[span], place, "the value", infinity=infinity)

    spans = as_splits(row_spans(stored.nnz, 16 * stored.nnz))
    tasks("read", spans, check)
    return Matrix(name, shape, spans.then(load))


def dense_matrix(name: str, source: Any, absent: float, *, infinity: bool) -> Matrix:
    """Collective. Cells equal to `absent` are not entries. The parts of `mf.local` are stacked."""
    part, as_splits = unwrap(source)
    array = as_numbers(part, name)
    top, shape = _stacked(name, source, array.shape)
    if not isinstance(source, Local):
        check_same(array[:: len(array) // _SAMPLED_ROWS + 1] if isinstance(part, np.memmap) else array, name)

    def check(_: int, span: slice) -> None:
        def place(cell: int) -> str:
            return _cell(name, top + span.start + cell // shape[1], cell % shape[1])

        check_values(array[span].ravel(), place, "the value", infinity=infinity)

    def load(span: slice) -> Entries:
        return dense_entries(array[span], top + span.start, absent)

    spans: Splits[slice] = as_splits(row_spans(len(array), 8 * array.size))
    if array.dtype.kind == "f":
        tasks("read", spans, check)
    return Matrix(name, shape, spans.then(load), dense=None if isinstance(source, Local) else array)


def off_diagonal_zeros_and_infinities(source: Any) -> tuple[int, int]:
    """Collective."""
    array: Array = as_numbers(unwrap(source)[0], "the graph")
    top = _stacked("the graph", source, array.shape)[0]
    counts = np.zeros(2, np.int64)
    for span in row_spans(len(array), 8 * array.size):
        block = array[span]
        counts[0] += np.count_nonzero(block == 0) - np.count_nonzero(block.diagonal(top + span.start) == 0)
        counts[1] += np.count_nonzero(block == np.inf) - np.count_nonzero(block.diagonal(top + span.start) == np.inf)
    zeros, infinities = world().allreduce(counts, np.add) if isinstance(source, Local) else counts
    return int(zeros), int(infinities)


@lean_kernel
def _list_rows(offsets: Array, start: int, rows: Array) -> None:
    """Of the entries from `start` on. Marking where rows begin, and adding the marks up, needs no branch."""
    row, high = 0, len(offsets) - 1
    while high - row > 1:
        middle = (row + high) // 2
        row, high = (middle, high) if offsets[middle] <= start else (row, middle)
    for entry in range(len(rows)):
        rows[entry] = 0
    later = row + 1
    while offsets[later] < start + len(rows):
        rows[np.uint64(offsets[later] - start)] += 1
        later += 1
    for entry in range(len(rows)):
        row += rows[entry]
        rows[entry] = row


def _stacked(name: str, source: Any, shape: tuple[int, ...]) -> tuple[int, tuple[int, int]]:
    """This rank's first row, and the shape of the whole."""
    shapes = world().allgather(shape) if isinstance(source, Local) else [shape]
    if len({columns for _, columns in shapes}) > 1:
        raise InputError(f"the ranks' parts of {name} have different numbers of columns; make them alike")
    whole = (sum(rows for rows, _ in shapes), shape[1])
    check_side(max(whole), name)
    return sum(rows for rows, _ in shapes[: world().rank if isinstance(source, Local) else 0]), whole


def _cell(name: str, row: int, column: int) -> str:
    return f"{name}, row {row:,}, column {column:,} (from 0)"
