"""How well a model does on labelled rows. Sums are in the form that no order changes."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mapfold.runtime import sums
from mapfold.runtime.arrays import Array
from mapfold.runtime.kernels import lean_kernel
from mapfold.runtime.ranks import world
from mapfold.runtime.records import checksum
from mapfold.runtime.resume import fingerprint
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store
from mapfold.runtime.tasks import all_tasks, tasks
from mapfold.trees.columns import target_values
from mapfold.trees.labelled import Piece, read_labelled
from mapfold.trees.matching import Matched, target_of
from mapfold.trees.model_file import Contents
from mapfold.trees.predictor import Predictor
from mapfold.trees.tree import Tree

_LEAST_PROBABILITY = 1e-15

#: A split's targets, and what the model makes of its rows.
Outcomes = Splits[tuple[Array, Array]]


def labelled_values(contents: Contents, matched: Matched, target: Any) -> tuple[int, Splits[tuple[Array, Array]]]:
    """The number of rows, and each split's targets and features. Collective."""
    labelled = read_labelled(matched.table, [target_of(contents, matched.table, target)], [])

    def convert(piece: Piece) -> tuple[Array, Array]:
        return target_values(piece.beside, 0, contents.classes), matched.values(piece.rows)

    return labelled.count, labelled.pieces(matched.columns).then(convert)


def metrics(contents: Contents, rows: int, outcomes: Outcomes) -> dict[str, float]:
    """Collective."""
    if contents.classes is not None:
        right, loss = _means(rows, outcomes, 2, lambda t, shares: [shares.argmax(axis=1) == t, _losses(t, shares)])
        return {"accuracy": right, "log_loss": loss}
    store = Store()
    held = tasks("score", outcomes, lambda _, pair: store.put(pair, 16 * len(pair[0])))
    outcomes = Splits(outcomes.owners, lambda index: held[index].get())
    (mean,) = _means(rows, outcomes, 1, lambda targets, _: [targets])
    squared, absolute, spread = _means(
        rows, outcomes, 3, lambda t, found: [(found[:, 0] - t) ** 2, np.abs(found[:, 0] - t), (t - mean) ** 2]
    )
    return {"rmse": math.sqrt(squared), "mae": absolute, "r2": 1 - squared / spread if spread else float(not squared)}


class Validation:
    """Held-out rows, with their scores under the trees so far. Methods are collective."""

    def __init__(self, contents: Contents, matched: Matched, target: Any) -> None:
        self._contents, store, self._scores = contents, Store(), dict[int, Array]()
        self._rows, splits = labelled_values(contents, matched, target)
        held = tasks(
            "read", splits, lambda _, pair: store.put(tuple(map(np.array, pair)), pair[0].nbytes + pair[1].nbytes)
        )
        self._splits = Splits(splits.owners, lambda index: (index, *held[index].get()))

    def fingerprint(self) -> str:
        return fingerprint(
            all_tasks("read", self._splits, lambda _, own: checksum(*map(np.ascontiguousarray, own[1:])))
        )

    def loss(self, base: list[float], trees: list[Tree]) -> float:
        """With these further trees: the mean squared error, or the log loss."""
        contents, predictor = replace(self._contents, base=base), Predictor.of(trees)

        def outcome(own: tuple[Any, ...]) -> tuple[Array, Array]:
            index, targets, features = own
            predictor.add(features, scores := self._scores.setdefault(index, contents.starting_scores(len(targets))))
            return targets, contents.outcome(scores)

        def losses(targets: Array, found: Array) -> list[Array]:
            return [(found[:, 0] - targets) ** 2 if contents.classes is None else _losses(targets, found)]

        return _means(self._rows, self._splits.then(outcome), 1, losses)[0]


def _means(rows: int, outcomes: Outcomes, count: int, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
    states, lock = np.zeros((count, sums.FLOAT_WORDS), np.int64), threading.Lock()

    def add(_: int, pair: tuple[Array, Array]) -> None:
        columns = np.array(terms(*pair), float)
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
