"""Held-out rows, with their scores under the trees so far."""

import numpy as np

from mapfold.jit import sums
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.memory.reservations import keep
from mapfold.runtime.tasks import all_tasks, hold
from mapfold.runtime.threads import parallel
from mapfold.trees.models.descent import Descent
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.scoring import Labels, Values
from mapfold.trees.models.tree import Tree

#: With fewer rows, threads take longer to start than they save.
_SHARED_ROWS = 1 << 14


class Validation:
    """Methods are collective."""

    def __init__(self, contents: Contents, values: Values, class_weights: Array | None) -> None:
        def copied(_: int, own: Labels) -> Labels:
            factors = 1.0 if class_weights is None else class_weights[own.targets.astype(np.int64)]
            return Labels(own.targets.copy(), np.array(own.inputs), own.weights * factors)

        self._contents, self._scores, self._held = contents, dict[int, Array](), hold("read", values, copied)
        self._mine = [index for index, owner in enumerate(self._held.owners) if owner == world().rank]
        weights = [own.weights for own in self._held.mine()]
        self._rows, (self._weight,) = sum(map(len, weights)), sums.exact_totals([np.concatenate([[], *weights])])
        if not self._weight:
            raise InputError("no row is left for --validation; give a larger share")
        keep("the validation scores", 8 * self._rows * len(contents.classes or [0]))

    def fingerprint(self) -> str:
        return fingerprint(all_tasks("read", self._held, lambda _, own: checksum(*map(np.ascontiguousarray, own))))

    def loss(self, base: list[float], trees: list[Tree]) -> float:
        """The mean, with these further trees."""
        contents, descent = self._contents, Descent.of(trees)

        def total(index: int) -> Array:
            own, losses = self._held.load(index), list[Array]()
            if index not in self._scores:
                self._scores[index] = np.tile(base, (len(own.targets), 1))
            for band in contents.bands(len(own.targets)):
                descent.add(own.inputs[band], scores := self._scores[index][band])
                losses.append(contents.objective.of_rows(own.targets[band], contents.objective.predicted(scores)))
            return np.concatenate([[], *losses]) * own.weights

        terms = parallel(total, self._mine, None if self._rows > _SHARED_ROWS else 1)
        return sums.exact_totals([np.concatenate([[], *terms])])[0] / self._weight
