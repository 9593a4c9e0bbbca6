"""The vectors of `kmeans`, in bands that stay on their ranks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mapfold.algebra.integer_product import MOST_WIDTH
from mapfold.data.matrix import Matrix
from mapfold.data.nodes.spread import Names
from mapfold.data.read_options import ReadOptions
from mapfold.io.files import is_path
from mapfold.io.formats.vectors import Wanted
from mapfold.io.read_matrix import open_matrix
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.dot_tile import host_units
from mapfold.runtime.arrays import Array, plain, read_only
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, tasks
from mapfold.runtime.threads import parallel, thread_count
from mapfold.similarity.kmeans.nearest import Band
from mapfold.similarity.measures import EUCLIDEAN
from mapfold.similarity.options import KMeansOptions
from mapfold.similarity.reading.sources import from_matrix
from mapfold.similarity.reading.vectors import DOT_RANGE, dense_bands
from mapfold.similarity.search.dense_bounds import Frame, length_for

R = TypeVar("R")

_ROW_BYTES, _SAMPLE_ROWS = 96, 256
#: For each value of a centre: on a rank, with the candidates of the start, and on each thread.
_CENTRE_BYTES, _SUM_BYTES = 160, 24


@dataclass(frozen=True)
class Points:
    matrix: Matrix
    names: Names
    bands: dict[int, Band]  # this rank's
    owners: list[int]  # of all bands
    frame: Frame
    sizes: Array  # by column, the least above 0 and the largest
    digits: int  # of the floats

    @staticmethod
    def of(matrix: Matrix, clusters: int, start: Array | None) -> "Points":
        """Collective."""
        source, (count, width) = from_matrix(matrix), matrix.shape
        splits, cell_bytes = dense_bands(source)
        require(
            f"{count:,} vectors and {clusters:,} centres",
            divided=count * (_ROW_BYTES + (cell_bytes + 1) * width),
            each=clusters * width * (_CENTRE_BYTES + _SUM_BYTES * thread_count()),
        )
        own = tasks("read", splits := splits.dealt(), lambda _, band: (band[0], read_only(band[1])))
        held = Splits(splits.owners, own.__getitem__)
        identify(lambda: {"the input": fingerprint(all_tasks("read", held, lambda _, band: checksum(band[1])))})
        _, largest = sizes = _sizes([cells for _, cells in own.values()], width)
        frame = _frame([cells for _, cells in own.values()], largest if start is None else _widened(largest, start))
        bands = tasks("map", held, lambda _, band: Band(frame, *band))
        return Points(matrix, source.names, bands, list(splits.owners), frame, sizes, 24 if cell_bytes == 4 else 53)

    def map(self, work: Callable[[Band], R]) -> list[R]:
        """On this rank's bands, in order."""
        return parallel(work, self.bands.values())

    def rows(self, numbers: Array) -> Array:
        """In float64, on every rank. Collective."""
        found = []
        for band in self.bands.values():
            places = np.flatnonzero((numbers >= band.top) & (numbers < band.top + len(band)))
            found.append((places, band.rows.cells[numbers[places] - band.top]))
        cells = np.empty((len(numbers), self.matrix.shape[1]))
        for places, own in (one for parts in world().allgather(found) for one in parts):
            cells[places] = own
        return cells


def open_vectors(options: KMeansOptions) -> Matrix:
    """Collective."""
    wanted = Wanted("", options.vector, options.id)
    matrix = open_matrix(options.vectors, ReadOptions.of(options), "the matrix", wanted=wanted)
    if not all(matrix.shape):
        raise InputError(f"{matrix.name} is empty: it holds no values; check the input")
    return matrix


def read_start(given: Any, options: KMeansOptions, vectors: Matrix) -> Array:
    """The centres of `--init`, on every rank. Collective."""
    reading = ReadOptions(encoding=options.encoding if is_path(given) else None)
    matrix = open_matrix(given, reading, "the matrix of --init", wanted=Wanted("", like=vectors.column_names))
    if matrix.first_index is not None and matrix.shape[1] < vectors.shape[1]:
        matrix = replace(matrix, shape=(matrix.shape[0], vectors.shape[1]))
    count, width = matrix.shape
    if width != vectors.shape[1] or not count or count != (options.clusters or count):
        raise InputError(
            f"--init has {count:,} centre(s) of {width:,} value(s), but the job needs {options.clusters or 'some'} "
            f"of {vectors.shape[1]:,}; give one centre a row, and no other column"
        )
    bands = all_tasks("read", dense_bands(from_matrix(matrix))[0], lambda _, band: band[1])
    centres = plain(np.concatenate(bands), np.float64)
    identify(lambda: {"--init": fingerprint(checksum(centres))})
    return centres


def _sizes(bands: list[Array], width: int) -> Array:
    """Collective."""

    def of_band(cells: Array) -> Array:
        _note_sizes(cells, least := np.full(width, np.inf, cells.dtype), largest := np.zeros(width, cells.dtype))
        return np.array([-least, largest])

    extremes = np.max([np.full((2, width), [[-np.inf], [0]]), *parallel(of_band, bands)], axis=0)
    return np.abs(world().allreduce(extremes, np.maximum))


def _widened(largest: Array, start: Array) -> Array:
    return np.maximum(largest, np.abs(start).max(axis=0))


def _frame(bands: list[Array], largest: Array) -> Frame:
    """No centre leaves the box that holds the rows and the start."""
    if (most := largest.max()) and not DOT_RANGE[0] <= most <= DOT_RANGE[1]:
        raise InputError(f"the largest value is {most:g}, but kmeans takes sizes from 1e-70 to 1e70; scale the values")
    width, length = len(largest), length_for(float(largest @ largest))
    step = max(sum(map(len, bands)) // _SAMPLE_ROWS, 1)
    sample = np.concatenate([np.zeros((0 if bands else 1, width)), *(cells[::step] for cells in bands)])
    unit = next(iter(host_units()), None) if width <= MOST_WIDTH else None
    return Frame(EUCLIDEAN, length, np.sort(sample, axis=0)[len(sample) // 2] / length, width, unit)


@lean_kernel
def _note_sizes(cells: Array, least: Array, largest: Array) -> None:
    for row in range(len(cells)):
        values = cells[row]
        for column in range(len(least)):
            size = abs(values[column])
            least[column] = size if (size < least[column]) & (size > 0) else least[column]
            largest[column] = size if size > largest[column] else largest[column]
