"""How well probabilities rank the rows: the area under the ROC curve, and average precision.

Every rank gets each row's probability of its own class. Each other probability is then placed among those.
"""

import math
import threading

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import require


class Ranking:
    """Each class is ranked against the rest. Of two, only the second is. Methods are collective unless they say so."""

    def __init__(self, classes: int, labels: Array, shares: Array) -> None:
        """`shares` has each of this rank's rows' probability of its own class."""
        self._classes = [1] if classes == 2 else list(range(classes))
        is_wanted = labels >= self._classes[0]
        require("the ranking of the rows", each=64 * world().total(int(np.count_nonzero(is_wanted))))
        labels, shares = map(
            np.concatenate, zip(*world().allgather((labels[is_wanted], shares[is_wanted])), strict=True)
        )
        order = np.lexsort((shares, labels))
        self._positives, self._bounds = shares[order], np.searchsorted(labels[order], np.arange(classes + 1)).tolist()
        #: By class, how many negatives lie above so many of its positives; and how many lie above or at so many.
        self._places, self._lock = np.zeros((2, len(shares) + classes), np.int64), threading.Lock()

    def add(self, labels: Array, shares: Array) -> None:
        """Some rows, with the probabilities of all classes. From any thread, and not collective."""
        for label in self._classes:
            start, stop = self._bounds[label : label + 2]
            negatives = np.sort(shares[labels != label, label])
            for own, side in zip(self._places, ("left", "right"), strict=True):
                places = np.searchsorted(self._positives[start:stop], negatives, side)  # type: ignore[call-overload]
                with self._lock:
                    np.add.at(own, places + (start + label), 1)

    def metrics(self) -> dict[str, float]:
        """NaN where the rows are all of one class."""
        places, areas, precision = world().allreduce(self._places, np.add), [], math.nan
        for label in self._classes:
            start, stop = self._bounds[label : label + 2]
            below, not_above = own = places[:, start + label : stop + label + 1]
            if start == stop or not (negatives := int(below.sum())):
                continue
            beaten = math.fsum((own * np.arange(stop - start, -1, -1.0)).ravel()) / 2
            areas.append(beaten / (stop - start) / negatives)
            positives = self._positives[start:stop]
            hits, misses = len(positives) - np.searchsorted(positives, positives), negatives - np.cumsum(not_above)[:-1]
            precision = math.fsum(hits / (hits + misses)) / len(positives)
        found = {"auc": math.fsum(areas) / len(areas) if areas else math.nan}
        return found | ({"average_precision": precision} if self._classes == [1] else {})
