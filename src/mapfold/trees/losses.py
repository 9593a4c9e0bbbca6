"""What boosting lowers: each loss's slope and curvature at a row's scores, its value, and what the scores predict."""

import math
from typing import NamedTuple

import numpy as np

from mapfold.jit.compiler import helper, lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.trees.options import ABSOLUTE, LOSSES, POISSON, QUANTILE, SQUARED

LOGISTIC = "logistic"
_NAMES = (*LOSSES, LOGISTIC)
_SQUARED, _POISSON, _LOGISTIC = map(_NAMES.index, (SQUARED, POISSON, LOGISTIC))
#: Where a model is sure and wrong, the curvature vanishes and Newton's step would be boundless.
_LEAST_CURVATURE, _LEAST_PROBABILITY, _LARGEST_LOG = 1e-4, 1e-15, 340.0
_LN_2, _LOG2_E, _STRIP = math.log(2), 1 / math.log(2), 256


class Loss(NamedTuple):
    code: int
    quantile: float

    @staticmethod
    def of(name: str, quantile: float | None = None) -> "Loss":
        return Loss(_NAMES.index(name), 0.5 if quantile is None else quantile)

    @property
    def name(self) -> str:
        return _NAMES[self.code]

    @property
    def is_curved(self) -> bool:
        """Otherwise a row's curvature is its weight."""
        return self.name in (POISSON, LOGISTIC)

    @property
    def takes_quantiles(self) -> bool:
        """Whether a leaf's value is a quantile of its rows' residuals, and not Newton's step."""
        return self.name in (ABSOLUTE, QUANTILE)

    def predicted(self, scores: Array) -> Array:
        """From rows of scores. One score stands for two classes, and gives two probabilities."""
        if not self.is_curved:
            return scores
        is_odds = self.name == LOGISTIC and scores.shape[1] == 1
        _inverse_link(self, np.ascontiguousarray(scores), found := np.empty((len(scores), scores.shape[1] + is_odds)))
        return found

    def of_rows(self, targets: Array, predicted: Array) -> Array:
        """The squared or absolute error, the pinball loss, the deviance or the log loss."""
        _row_losses(
            self, np.ascontiguousarray(targets), np.ascontiguousarray(predicted), losses := np.empty(len(targets))
        )
        return 2 * losses if self.name == ABSOLUTE else losses


@lean_kernel
def descend(
    loss: Loss, scores: Array, targets: Array, weights: Array, start: int, stop: int, slopes: Array, curvatures: Array
) -> None:
    """By output and row: how steeply the loss falls, and its curvature if there is room for that. Both are weighted."""
    own, truths, outputs = scores[0, start:stop], targets[start:stop], len(scores)
    slope, curvature = slopes[0, start:stop], curvatures[0, start:stop]
    if outputs > 1:
        for top in range(start, stop, _STRIP):
            _descend_softmax(scores, targets, top, min(top + _STRIP, stop), slopes, curvatures)
    elif loss.code == _LOGISTIC:
        for row in range(len(own)):
            share = 1 / (1 + _exp(-own[row]))
            slope[row], curvature[row] = truths[row] - share, max(share * (1 - share), _LEAST_CURVATURE)
    elif loss.code == _POISSON:
        for row in range(len(own)):
            mean = _exp(own[row])
            slope[row], curvature[row] = truths[row] - mean, mean
    else:
        for row in range(len(own)):
            slope[row] = truths[row] - own[row]
        if loss.code != _SQUARED:
            for row in range(len(own)):
                slope[row] = loss.quantile if slope[row] > 0 else loss.quantile - 1 if slope[row] < 0 else 0.0
        for row in range(len(curvature)):
            curvature[row] = 1.0
    if not len(weights):
        return
    for output in range(outputs):
        slope, curvature, given = slopes[output, start:stop], curvatures[output, start:stop], weights[start:stop]
        for row in range(len(given)):
            slope[row], curvature[row] = slope[row] * given[row], curvature[row] * given[row]


@lean_kernel
def _descend_softmax(scores: Array, targets: Array, start: int, stop: int, slopes: Array, curvatures: Array) -> None:
    """The first two outputs' curvatures serve as room, and so are filled in last."""
    outputs, labels, total, top = len(scores), targets[start:stop], curvatures[0, start:stop], curvatures[1, start:stop]
    for row in range(len(labels)):
        top[row], total[row] = -np.inf, 0.0
    for output in range(outputs):
        own = scores[output, start:stop]
        for row in range(len(labels)):
            top[row] = own[row] if own[row] > top[row] else top[row]
    for output in range(outputs):
        own, slope = scores[output, start:stop], slopes[output, start:stop]
        for row in range(len(labels)):
            slope[row] = _exp(own[row] - top[row])
            total[row] += slope[row]
    factor = outputs / (outputs - 1)
    for output in range(outputs - 1, -1, -1):
        slope, curvature = slopes[output, start:stop], curvatures[output, start:stop]
        for row in range(len(labels)):
            share = slope[row] / total[row]
            slope[row] = (1.0 if labels[row] == output else 0.0) - share
            curvature[row] = max(share * (1 - share) * factor, _LEAST_CURVATURE)


@helper
def _exp(power: float) -> float:
    """To eight digits, which is enough for a slope. Unlike the library's, it can be vectorised."""
    power = _LARGEST_LOG if power > _LARGEST_LOG else -_LARGEST_LOG if power < -_LARGEST_LOG else power
    twos = np.rint(power * _LOG2_E)
    rest = power - twos * _LN_2
    square = rest * rest
    series = (1 + rest) + square * (1 / 2 + rest * (1 / 6))
    series += square * square * ((1 / 24 + rest * (1 / 120)) + square * (1 / 720 + rest * (1 / 5040)))
    return float(series * np.int64(np.int64(twos) + 1023 << 52).view(np.float64))


@lean_kernel
def _inverse_link(loss: Loss, scores: Array, found: Array) -> None:
    """NumPy's exponential could round by a row's place in the array."""
    first = found.shape[1] - scores.shape[1]
    for row in range(len(scores)):
        if loss.code == _POISSON:
            found[row, 0] = math.exp(min(scores[row, 0], _LARGEST_LOG))
            continue
        found[row, 0], top, total = 0.0, -np.inf, 0.0
        for output in range(scores.shape[1]):
            found[row, first + output] = scores[row, output]
        for output in range(found.shape[1]):
            top = max(top, found[row, output])
        for output in range(found.shape[1]):
            found[row, output] = 1.0 if found[row, output] == top else math.exp(found[row, output] - top)
            total += found[row, output]
        for output in range(found.shape[1]):
            found[row, output] /= total


@lean_kernel
def _row_losses(loss: Loss, targets: Array, predicted: Array, losses: Array) -> None:
    for row in range(len(targets)):
        target, found = targets[row], predicted[row, 0]
        if loss.code == _SQUARED:
            losses[row] = (target - found) ** 2
        elif loss.code == _LOGISTIC:
            losses[row] = -math.log(min(max(predicted[row, int(target)], _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY))
        elif loss.code == _POISSON:
            losses[row] = 2 * (found - target + (target * math.log(target / found) if target > 0 else 0.0))
        else:
            losses[row] = max(loss.quantile * (target - found), (loss.quantile - 1) * (target - found))
