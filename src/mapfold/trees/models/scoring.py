"""How well a model does on labelled rows. Sums are in the form that no order changes."""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from mapfold.data.types.inference import NUMBER, proved_mark
from mapfold.jit import sums
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold, tasks
from mapfold.trees.data.columns import feature_values, target_values
from mapfold.trees.data.labelled import TARGET, Labelled, LabelledSplit, read_labelled
from mapfold.trees.data.schema import Schema
from mapfold.trees.models.matching import Matched, target_of
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.ranking import Ranking
from mapfold.trees.options import POISSON, QUANTILE

#: With more classes, their probabilities are computed a second time and not held.
_MOST_HELD_CLASSES = 16
_OWN_METRICS = {QUANTILE: "pinball_loss", POISSON: "poisson_deviance"}


class Labels(NamedTuple):
    """Some rows."""

    targets: Array
    inputs: Array
    weights: Array


Values = Splits[Labels]
#: A split's rows, a band at a time: their targets, and what the model makes of them.
Outcomes = Splits[Iterable[tuple[Array, Array]]]


def labelled_values(contents: Contents, matched: Matched, target: Any) -> Values:
    """Collective."""
    labelled = read_labelled(matched.table, [target_of(contents, matched.table, target)], [])
    reading = replace(contents.target.reading, kind=NUMBER, decimal=proved_mark(labelled.censuses[TARGET]))

    def convert(piece: LabelledSplit) -> Labels:
        targets = target_values(piece.beside, reading, contents.classes)
        if contents.loss == POISSON and targets.min(initial=0) < 0:
            raise InputError(f"{piece.rows.place(int(targets.argmin()))}: the target is negative, so it is no count")
        return Labels(targets, contents.inputs(matched.values(piece.rows)), np.ones(len(targets)))

    return labelled.pieces(matched.columns).then(convert)


def training_values(
    contents: Contents, labelled: Labelled, schema: Schema, is_wanted: Callable[[Array], Array]
) -> Values:
    def convert(piece: LabelledSplit) -> Labels:
        rows = np.flatnonzero(is_wanted(np.arange(piece.first, piece.first + len(piece.rows))))
        targets, values = (
            target_values(piece.beside, schema.target, schema.classes),
            feature_values(piece.rows, contents.features),
        )
        weights = labelled.weights(piece)[rows] if labelled.is_weighted else np.ones(len(rows))
        return Labels(targets[rows], contents.inputs(values[rows]), weights)

    return labelled.pieces([int(feature.position or 0) - 1 for feature in contents.features]).then(convert)


def metrics(contents: Contents, values: Values, outcome: Callable[[Array], Array]) -> dict[str, float]:
    """Rows count alike. Collective."""
    outcomes: Outcomes = values.then(
        lambda own: ((own.targets[band], outcome(own.inputs[band])) for band in contents.bands(len(own.targets)))
    )
    if len(contents.classes or ()) <= _MOST_HELD_CLASSES:
        outcomes = hold("score", outcomes, lambda _, bands: list(bands))
    return _of_amounts(contents, outcomes) if contents.classes is None else _of_classes(contents, outcomes)


def _of_amounts(contents: Contents, outcomes: Outcomes) -> dict[str, float]:
    (mean,) = _means(outcomes, 1, lambda targets, _: [targets])

    def terms(targets: Array, found: Array) -> list[Array]:
        errors = found[:, 0] - targets
        return [errors**2, np.abs(errors), (targets - mean) ** 2, contents.objective.of_rows(targets, found)]

    squared, absolute, spread, own = _means(outcomes, 4, terms)
    found = {"rmse": math.sqrt(squared), "mae": absolute, "r2": 1 - squared / spread if spread else float(not squared)}
    return found | ({_OWN_METRICS[contents.loss]: own} if contents.loss in _OWN_METRICS else {})


def _of_classes(contents: Contents, outcomes: Outcomes) -> dict[str, float]:
    own = [(np.empty(0), np.empty(0))]

    def terms(labels: Array, shares: Array) -> list[Array]:
        own.append((labels, shares[np.arange(len(labels)), labels.astype(np.int64)]))
        return [shares.argmax(axis=1) == labels, contents.objective.of_rows(labels, shares)]

    right, loss = _means(outcomes, 2, terms)
    ranking = Ranking(len(contents.classes or ()), *map(np.concatenate, zip(*own, strict=True)))
    tasks("score", outcomes, lambda _, bands: list(starmap(ranking.add, bands)))
    return {"accuracy": right, "log_loss": loss, **ranking.metrics()}


def _means(outcomes: Outcomes, count: int, terms: Callable[[Array, Array], list[Array]]) -> list[float]:
    states, lock = np.zeros((count + 1, sums.FLOAT_WORDS), np.int64), threading.Lock()

    def add(_: int, bands: Iterable[tuple[Array, Array]]) -> None:
        for columns in (np.array([np.ones(len(band[0])), *terms(*band)], float) for band in bands):
            with lock:
                sums.add_floats(states, np.repeat(np.arange(count + 1), columns.shape[1]), columns.ravel())

    tasks("score", outcomes, add)
    totals = sums.float_totals(world().allreduce(states, sums.merged_floats))
    return list((totals[1:] / totals[0]).tolist())
