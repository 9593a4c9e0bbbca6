"""The one way in for matrices."""

from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.formats.arrays import dense_matrix, is_sparse, load_array, sparse_matrix
from mapfold.formats.detect import detect_format
from mapfold.formats.files import find_files, is_path, label
from mapfold.formats.libsvm import looks_like_libsvm, read_libsvm
from mapfold.formats.matrix import Matrix
from mapfold.formats.matrix_market import read_matrix_market
from mapfold.formats.read_options import ReadOptions
from mapfold.runtime import ledger
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note
from mapfold.runtime.ranks import world

_FORMATS = ("mtx", "npy", "npz", "libsvm")


def open_matrix(source: Any, options: ReadOptions, name: str, absent: float = 0, other_uses: str = "") -> Matrix:
    """Collective. `name` is for an object in memory. `absent` is 0 or, for paths, infinity."""
    with ledger.phase("read"):
        matrix = _open(source, options, name, absent, other_uses)
    note(f"{matrix.name}: a matrix of {matrix.shape[0]:,} x {matrix.shape[1]:,}")
    return matrix


def _open(source: Any, options: ReadOptions, name: str, absent: float, other_uses: str) -> Matrix:
    infinity, first = absent == np.inf, 0
    if is_path(source):
        name, files = label(source), find_files(source, options.encoding)
        format_name = detect_format(files, options, (*_FORMATS, "csv", "parquet"), "a matrix", "csv")
        if format_name == "csv" and world().on_root(lambda: looks_like_libsvm(files[0])):
            format_name = "libsvm"
        if format_name not in _FORMATS:
            problem = "is empty" if not any(file.size for file in files) else "is not a matrix"
            raise InputError(f"{name} {problem}: expected Matrix Market, .npy, .npz or libsvm{other_uses}")
        options.refuse_for(f"a matrix{other_uses}", allowed=("format", "encoding"))
        if format_name == "libsvm":
            return read_libsvm(name, files)
        if format_name == "mtx":
            source, first = read_matrix_market(files, infinity=infinity).content, 1
        else:
            source = load_array(files, format_name)
    else:
        options.refuse_for("a matrix in memory")
        labels = [str(column).lower() for column in getattr(source, "columns", ())]
        if odd := next((column for column in labels if column in ("id", "source", "from")), None):
            raise InputError(f"{name} has a column {odd!r}, which is hardly a feature; drop it{other_uses}")
    if isinstance(source, Matrix):
        return source
    if is_sparse(source):
        return sparse_matrix(name, source, infinity=infinity)
    return replace(dense_matrix(name, source, absent, infinity=infinity), first=first)
