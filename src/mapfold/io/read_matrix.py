"""The one way in for matrices."""

from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.data.frames import is_column, is_frame
from mapfold.data.matrix import Matrix
from mapfold.data.read_options import ReadOptions
from mapfold.data.table import TableData
from mapfold.io.csv.layout import Expect
from mapfold.io.detect import detect_format
from mapfold.io.files import File, find_files, is_path, label
from mapfold.io.formats.arrays import dense_matrix, is_sparse, load_array, sparse_matrix
from mapfold.io.formats.libsvm import looks_like_libsvm, read_libsvm
from mapfold.io.formats.matrix_market import read_matrix_market
from mapfold.io.formats.vectors import Wanted, is_word2vec, read_vector_table, read_word2vec
from mapfold.io.read_table import TABLE_FORMATS, names_among, open_files, open_table
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note

_FORMATS = ("mtx", "npy", "npz", "libsvm")


def open_matrix(
    source: Any, options: ReadOptions, name: str, absent: float = 0, wanted: Wanted | None = None
) -> Matrix:
    """Collective. `name` is for an object in memory. `absent` is 0 or, for paths, infinity.

    With `wanted`, the rows are vectors, which may come from a table or from word2vec's text.
    """
    with statistics.phase("read"):
        if is_path(source):
            matrix = _from_files(source, options, absent, wanted)
        elif wanted and (is_frame(source) or is_column(source)):
            matrix = read_vector_table(open_table(source, options), wanted)
        else:
            _refuse_columns(wanted, "a matrix in memory")
            options.refuse_for("a matrix in memory")
            matrix = _from_array(name, source, absent, 0)
    note(f"{matrix.name}: a matrix of {matrix.shape[0]:,} x {matrix.shape[1]:,}")
    return matrix


def _from_files(source: Any, options: ReadOptions, absent: float, wanted: Wanted | None) -> Matrix:
    name, files = label(source), find_files(source, options.encoding, is_table=True)
    format_name = detect_format(files, options, (*_FORMATS, "word2vec", *TABLE_FORMATS), "a matrix", "csv")
    if format_name == "csv" and not options.format:
        format_name = world().on_root(lambda: _text_format(files[0]))
    if format_name not in _FORMATS and not wanted:
        problem = "is empty" if not any(file.size for file in files) else "is not a matrix"
        raise InputError(f"{name} {problem}: expected Matrix Market, .npy, .npz or libsvm")
    if wanted and format_name in TABLE_FORMATS:
        table = open_files(name, files, options, Expect([names_among([wanted.vector, wanted.id])]), ())
        if wanted.vector is None and wanted.id is None and not options.format:
            _refuse_edges_and_sets(table, wanted.other_uses)
        for line in table.notes:
            note(line)
        return read_vector_table(table, wanted)
    _refuse_columns(wanted, f"{name}, which is in the format {format_name}")
    options.refuse_for(f"a matrix{wanted.other_uses if wanted else ''}", allowed=("format", "encoding"))
    if format_name in ("libsvm", "word2vec"):
        return read_libsvm(name, files) if format_name == "libsvm" else read_word2vec(files)
    if format_name == "mtx":
        return _from_array(name, read_matrix_market(files, infinity=absent == np.inf).content, absent, 1)
    return _from_array(name, load_array(files, format_name), absent, 0)


def _text_format(file: File) -> str:
    return "libsvm" if looks_like_libsvm(file) else "word2vec" if is_word2vec(file) else "csv"


def _refuse_columns(wanted: Wanted | None, what: str) -> None:
    if wanted and (wanted.vector is not None or wanted.id is not None):
        raise InputError(f"{'--id' if wanted.vector is None else '--vector'} does not apply to {what}; leave it out")


def _refuse_edges_and_sets(table: TableData, other_uses: str) -> None:
    """Without a header, columns of integers more often name nodes or items."""
    if table.sample and not table.has_header and all(cell.isdecimal() for row in table.sample for cell in row[:2]):
        raise InputError(
            f"{table.name} starts its rows with whole numbers, which may be a vector's values or may be names; "
            f"for vectors give --format=csv{other_uses}"
        )


def _from_array(name: str, source: Any, absent: float, first: int) -> Matrix:
    if isinstance(source, Matrix):
        return source
    if is_sparse(source):
        return sparse_matrix(name, source, infinity=absent == np.inf)
    return replace(dense_matrix(name, source, absent, infinity=absent == np.inf), first=first)
