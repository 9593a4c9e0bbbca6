"""`kmeans`: Lloyd's algorithm, exactly.

In a round, each row takes its nearest centre, and each centre becomes the mean of its rows. A rank holds its share of
the rows, and all the centres. A round takes at most rows x clusters x width products of int8, and fewer as they settle.
"""

import numpy as np

from mapfold.results.forecast import forecast, node_table_size
from mapfold.results.further import check_further_output
from mapfold.runtime.arrays import Array
from mapfold.similarity.kmeans.means import Sums
from mapfold.similarity.kmeans.nearest import Band, Centres, safe_squares
from mapfold.similarity.kmeans.points import Points, open_vectors, read_start
from mapfold.similarity.kmeans.result import CENTRE_ENDINGS, Clusters, write_centres
from mapfold.similarity.kmeans.start import drawn_centres, too_few_rows
from mapfold.similarity.options import KMeansOptions
from mapfold.toolkit import allgather, job, note, rounds

#: With fewer for each centre, finding the gaps between the centres would add much to a round.
_ROWS_FOR_GAPS = 200


@job(KMeansOptions, method="Lloyd's algorithm")
def kmeans(options: KMeansOptions) -> Clusters:
    """Each row's `id`, its `cluster` from 0, and its Euclidean `distance` from that cluster's centre. Collective."""
    if options.centres is not None:
        check_further_output(options.centres, "--centres", [options.vectors, options.init], CENTRE_ENDINGS)
    points, count, start = _read(options)
    lloyd, centres = _Lloyd(points, count), np.zeros((count, points.matrix.shape[1]))
    for number in rounds(1 + options.iterations, {"centres": centres}):
        if number == 0:
            centres[:] = drawn_centres(points, count, options.seed or 0) if start is None else start
            continue
        lloyd.assign(centres)
        if np.array_equal(means := lloyd.means(), centres):
            note(f"settled in {number:,} round(s)")
            break
        centres[:] = means
    else:
        lloyd.assign(centres)
        if options.iterations:
            note(f"stopped after {options.iterations:,} round(s), before the centres had settled")
    clusters = Clusters(points, centres)
    note(f"{count:,} cluster(s), of inertia {clusters.inertia:.10g}")
    if options.centres is not None:
        write_centres(centres, points.matrix.column_names, options.centres)
    return clusters


def _read(options: KMeansOptions) -> tuple[Points, int, Array | None]:
    """The rows, the number of clusters, and any centres to start from."""
    matrix = open_vectors(options)
    start = None if options.init is None else read_start(options.init, options, matrix)
    count, rows = (options.clusters or 0) if start is None else len(start), matrix.shape[0]
    if count > rows:
        raise too_few_rows(matrix.name, rows, count, "row(s)")
    points = Points.of(matrix, count, start)
    forecast(node_table_size(points.names.take(np.arange(max(rows - 1024, 0), rows)), ["cluster", "distance"], rows))
    return points, count, start


class _Lloyd:
    """The rows' clusters, and their sums. Both depend only on the last centres, so a checkpoint needs neither."""

    def __init__(self, points: Points, count: int) -> None:
        self._points, self._sums = points, Sums(count, points.matrix.shape[0], points.sizes, points.digits)
        self._centres = np.full((count, points.matrix.shape[1]), np.nan)

    def assign(self, centres: Array) -> None:
        numbers = np.flatnonzero((centres != self._centres).any(axis=1))
        self._centres = centres = centres.copy()
        every = Centres.of(self._points.frame, centres, np.arange(len(centres)))
        moved = every if len(numbers) == len(centres) else Centres.of(self._points.frame, centres, numbers)
        is_worth_gaps = sum(map(len, self._points.bands.values())) > _ROWS_FOR_GAPS * len(centres)
        safe = safe_squares(centres) if is_worth_gaps else np.zeros(len(centres))

        def work(band: Band) -> None:
            before = band.rows.labels.copy()
            band.follow(every, moved, safe)
            self._sums.move(band.rows.cells, before, band.rows.labels)

        self._points.map(work)

    def means(self) -> Array:
        """As in scikit-learn, empty clusters take the rows that are farthest from their centres. Collective."""
        totals = self._sums.totals()
        if len(empty := np.flatnonzero(totals[:, -1] == 0).astype(np.int32)):
            rows, labels = self._farthest(len(empty))
            if not len(rows):
                raise too_few_rows(self._points.matrix.name, len(totals) - len(empty), len(totals))
            self._sums.move(self._points.rows(rows), labels, empty[: len(rows)], totals)
        return self._sums.means(totals, self._centres)

    def _farthest(self, count: int) -> tuple[Array, Array]:
        """Up to so many rows that are not at their centres, and their clusters. Collective."""

        def of_band(band: Band) -> list[tuple[float, int, int]]:
            _, labels, squares = band.rows
            least = np.partition(squares, -count)[-count] if count < len(squares) else 0
            rows = np.flatnonzero((squares >= least) & (squares > 0))
            rows = rows[np.argsort(-squares[rows], kind="stable")[:count]]
            return list(zip((-squares[rows]).tolist(), (band.top + rows).tolist(), labels[rows].tolist(), strict=True))

        own = sorted(row for rows in self._points.map(of_band) for row in rows)[:count]
        found = sorted(row for rows in allgather(own) for row in rows)[:count]
        return np.array([row for _, row, _ in found], np.int64), np.array([label for *_, label in found], np.int32)
