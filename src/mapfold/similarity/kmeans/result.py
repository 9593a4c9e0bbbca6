"""The result of `kmeans`, and the file of its centres."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.results.atomic import TABLE_ENDINGS, whole_file
from mapfold.results.further import write_further_output
from mapfold.results.pieces import Pieces
from mapfold.results.result import Result
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.similarity.kmeans.points import Points
from mapfold.toolkit import exact_sum

CENTRE_ENDINGS = (*TABLE_ENDINGS, ".npy")


class Clusters(Result):
    """The rows that `kmeans` has clustered.

    Attributes:
        centres: An array with a row for each cluster.
        inertia: The sum of the rows' squared distances from their centres.
    """

    def __init__(self, points: Points, centres: Array) -> None:
        found = {index: (band.top, *band.rows[1:]) for index, band in points.bands.items()}
        names = points.names

        def table(top: int, labels: Array, squares: Array) -> pa.Table:
            ids = names.take(np.arange(top, top + len(labels)))
            return pa.table({"id": ids, "cluster": labels.astype(np.int64), "distance": np.sqrt(squares)})

        schema = table(0, np.empty(0, np.int32), np.empty(0)).schema
        super().__init__(schema, Pieces.of(Splits(points.owners, lambda index: table(*found[index]))))
        self.centres = centres
        self.inertia = float(exact_sum(np.concatenate([np.empty(0), *(own[2] for own in found.values())])))


def write_centres(centres: Array, names: list[str] | None, given: Any) -> None:
    """A row for each, and no other column, so that `--init` reads the file. Collective."""

    def save_array() -> None:
        with whole_file(os.path.expanduser(os.fspath(given))) as file:
            np.save(file, centres)

    if os.fspath(given).lower().endswith(".npy"):
        world().on_root(save_array)
    else:
        names = names or [f"x{column + 1}" for column in range(centres.shape[1])]
        write_further_output(Result.from_table(pa.table(list(centres.T), names)), given)
