"""How well a model does on labelled rows. Sums are in the form that no order changes."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.data.types.inference import NUMBER, proved_mark
from mapfold.jit import sums
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks, hold, tasks
from mapfold.trees.columns import target_values
from mapfold.trees.labelled import TARGET, LabelledSplit, read_labelled
from mapfold.trees.matching import Matched, target_of
from mapfold.trees.model_file import Contents
from mapfold.trees.predictor import Predictor
from mapfold.trees.tree import Tree

_LEAST_PROBABILITY = 1e-15

#: A split's targets and features.
Values = Splits[tuple[Array, Array]]
#: A split's rows, a band at a time: their targets, and what the model makes of them.
Outcomes = Splits[Iterable[tuple[Array, Array]]]


def labelled_values(contents: Contents, matched: Matched, target: Any) -> tuple[int, Values]:
    """The number of rows, and each split's targets and features. Collective."""
    labelled = read_labelled(matched.table, [target_of(contents, matched.table, target)], [])
    reading = replace(contents.target.reading, kind=NUMBER, decimal=proved_mark(labelled.censuses[TARGET]))

    def convert(piece: LabelledSplit) -> tuple[Array, Array]:
        return target_values(piece.beside, reading, contents.classes), matched.values(piece.rows)

    return labelled.count, labelled.pieces(matched.columns).then(convert)


def metrics(contents: Contents, rows: int, values: Values, outcome: Callable[[Array], Array]) -> dict[str, float]:
    """Collective."""
    outcomes: Outcomes = values.then(
        lambda pair: ((pair[0][band], outcome(pair[1][band])) for band in contents.bands(len(pair[0])))
    )
    if contents.classes is not None:
        right, loss = _means(rows, outcomes, 2, lambda t, shares: [shares.argmax(axis=1) == t, _losses(t, shares)])
        return {"accuracy": right, "log_loss": loss}
    outcomes = hold("score", outcomes, lambda _, bands: list(bands))
    (mean,) = _means(rows, outcomes, 1, lambda targets, _: [targets])
    squared, absolute, spread = _means(
        rows, outcomes, 3, lambda t, found: [(found[:, 0] - t) ** 2, np.abs(found[:, 0] - t), (t - mean) ** 2]
    )
    return {"rmse": math.sqrt(squared), "mae": absolute, "r2": 1 - squared / spread if spread else float(not squared)}


class Validation:
    """Held-out rows, with their scores under the trees so far. Methods are collective."""

    def __init__(self, contents: Contents, matched: Matched, target: Any) -> None:
        self._contents, self._scores = contents, dict[int, Array]()
        self._rows, splits = labelled_values(contents, matched, target)
        held = hold("read", splits, lambda _, pair: tuple(map(np.array, pair)))
        self._splits = Splits(held.owners, lambda index: (index, *held.load(index)))

    @property
    def score_bytes(self) -> int:
        return 8 * self._rows * len(self._contents.classes or [0])

    def fingerprint(self) -> str:
        return fingerprint(
            all_tasks("read", self._splits, lambda _, own: checksum(*map(np.ascontiguousarray, own[1:])))
        )

    def loss(self, base: list[float], trees: list[Tree]) -> float:
        """With these further trees: the mean squared error, or the log loss."""
        contents, predictor = replace(self._contents, base=base), Predictor.of(trees)

        def outcome(own: tuple[Any, ...]) -> Iterator[tuple[Array, Array]]:
            index, targets, features = own
            if index not in self._scores:
                self._scores[index] = contents.starting_scores(len(targets))
            for band in contents.bands(len(targets)):
                predictor.add(features[band], scores := self._scores[index][band])
                yield targets[band], contents.outcome(scores)

        def losses(targets: Array, found: Array) -> list[Array]:
            return [(found[:, 0] - targets) ** 2 if contents.classes is None else _losses(targets, found)]

        return _means(self._rows, self._splits.then(outcome), 1, losses)[0]


def _means(rows: int, outcomes: Outcomes, count: int, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
    states, lock = np.zeros((count, sums.FLOAT_WORDS), np.int64), threading.Lock()

    def add(_: int, bands: Iterable[tuple[Array, Array]]) -> None:
        for columns in (np.array(terms(*band), float) for band in bands):
            with lock:
                sums.add_floats(states, np.repeat(np.arange(count), columns.shape[1]), columns.ravel())

    tasks("score", outcomes, add)
    return list((sums.float_totals(world().allreduce(states, sums.merged_floats)) / rows).tolist())


def _losses(classes: Array, shares: Array) -> Array:
    _minus_logs(own := shares[np.arange(len(classes)), classes.astype(int)])
    return own


@lean_kernel
def _minus_logs(shares: Array) -> None:
    for row in range(len(shares)):
        shares[row] = -math.log(min(max(shares[row], _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY))
