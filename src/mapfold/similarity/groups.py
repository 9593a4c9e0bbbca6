"""Connected groups of rows. Matches shrink to a forest as they come, so the pairs are never all held."""

from collections.abc import Iterable

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world


def forest(matches: Entries) -> Entries:
    """Each row that has a match, with the first row of its group."""
    from scipy.sparse import coo_array, csgraph

    rows, ends = np.unique(np.concatenate([matches.rows, matches.columns]), return_inverse=True)
    links = coo_array((np.ones(len(matches), bool), tuple(ends.reshape(2, -1))), (len(rows), len(rows)))
    labels = csgraph.connected_components(links, directed=False)[1]
    return Entries(rows, rows[np.unique(labels, return_index=True)[1]][labels])


def first_of_groups(rows: Array, classes: Array, matches: Iterable[Entries]) -> Array:
    """For each of these rows, which are of these classes. `matches` are this rank's, between classes. Collective."""
    parts = [Entries.join([])]
    for part in matches:
        parts.append(Entries(part.rows, part.columns))
        if sum(map(len, parts[1:])) > max(len(parts[0]), 1 << 18):
            parts = [forest(Entries.join(parts))]
    with statistics.phase("collate"):
        whole = world().allreduce(forest(Entries.join(parts)), lambda left, right: forest(Entries.join([left, right])))
    # Copies join only through a match, which for rows of one input is usually that of their class with itself.
    places = np.searchsorted(whole.rows, classes)
    return np.where(np.append(whole.rows, -1)[places] == classes, np.append(whole.columns, -1)[places], rows)
