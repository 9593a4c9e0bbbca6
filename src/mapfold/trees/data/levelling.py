"""Evens out the ranks' rows. A file may have too few splits for that, as Parquet with large row groups does."""

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world

#: Rows move only if some rank has so much more than its share.
_TOLERATED = 1.1


def levelled(arrays: list[Array], counts: Array) -> list[Array] | None:
    """This rank's arrays by row, if they change. `counts` has every rank's rows. Only a surplus moves. Collective."""
    ranks = world()
    share = -(-int(counts.sum()) // ranks.size)
    if counts.max() <= _TOLERATED * share:
        return None
    # The surpluses are laid end to end, and so is the room that the others have.
    first = int(np.maximum(counts[: ranks.rank] - share, 0).sum())
    room = np.cumsum([0, *np.maximum(share - counts, 0)])
    cuts = np.clip(room - first + share, share, max(counts[ranks.rank], share)).tolist()
    takers = (rank for rank in range(ranks.size) if cuts[rank] < cuts[rank + 1])
    came = ranks.exchange({rank: [array[cuts[rank] : cuts[rank + 1]] for array in arrays] for rank in takers})
    return [np.concatenate([array[:share], *(part[n] for part in came.values())]) for n, array in enumerate(arrays)]
