"""Evens out the ranks' rows. A file may have too few splits for that, as Parquet with large row groups does."""

from typing import NamedTuple

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world

#: Rows move only if some rank has so much more than its share.
_TOLERATED = 1.1


class OwnRows(NamedTuple):
    runs: list[tuple[int, int]]  # of neighbours in the table: the first one's number, and how many they are
    arrays: list[Array]  # by row

    def part(self, start: int, stop: int) -> "OwnRows":
        runs, top = [], 0
        for first, length in self.runs:
            if (low := max(start, top)) < (high := min(stop, top + length)):
                runs.append((first + low - top, high - low))
            top += length
        return OwnRows(runs, [array[start:stop] for array in self.arrays])


def levelled(own: OwnRows, counts: Array) -> list[OwnRows]:
    """The parts that this rank then has. `counts` has every rank's rows. Only a surplus moves. Collective."""
    ranks = world()
    share = -(-int(counts.sum()) // ranks.size)
    if counts.max() <= _TOLERATED * share:
        return [own]
    # The surpluses are laid end to end, and so is the room that the others have.
    first = int(np.maximum(counts[: ranks.rank] - share, 0).sum())
    room = np.cumsum([0, *np.maximum(share - counts, 0)])
    cuts = np.clip(room - first + share, share, max(counts[ranks.rank], share)).tolist()
    leaving = {rank: own.part(*cuts[rank : rank + 2]) for rank in range(ranks.size) if cuts[rank] < cuts[rank + 1]}
    return [own.part(0, share), *ranks.exchange(leaving).values()]
