"""Applies a model to rows of its inputs, by the quicker of two ways. Both add the trees in order, and so agree."""

from functools import cached_property

from mapfold.runtime.arrays import Array
from mapfold.trees.models.descent import Descent
from mapfold.trees.models.model_file import Contents
from mapfold.trees.models.sweep import Sweep

_LEAST_SWEPT_ROWS = 64


class Predictor:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @cached_property
    def _descent(self) -> Descent:
        return Descent.of(self._contents.trees)

    @cached_property
    def _sweep(self) -> Sweep | None:
        return Sweep.of(self._contents.trees)

    def outcome(self, inputs: Array) -> Array:
        """A column of predictions, or one of probabilities for each class."""
        sweep = self._sweep if len(inputs) >= _LEAST_SWEPT_ROWS else None
        way = sweep or self._descent
        way.add(inputs, scores := self._contents.starting_scores(len(inputs)))
        return self._contents.outcome(scores)
