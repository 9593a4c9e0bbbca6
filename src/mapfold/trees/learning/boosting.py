"""Gradient boosting (Friedman), with Newton's steps and a penalty on their size (Chen and Guestrin).

By default a tree takes the size that the data supports. Below its top levels, a split must gain some multiple of what
noise would. The multiple is steered from tree to tree towards a usual number of splits, but never below a floor. That
is close to growing the best leaves first, but needs no order among the nodes, so many ranks can share a level.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mapfold.jit import sums
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.tasks import rounds
from mapfold.runtime.threads import parallel
from mapfold.trees.data.examples import Examples
from mapfold.trees.growing.grower import Grower
from mapfold.trees.growing.histograms import BinLayout, Targets
from mapfold.trees.growing.nodes import Grown, Nodes
from mapfold.trees.growing.splitting import Limits
from mapfold.trees.learning.draws import bernoulli, draw, first_key
from mapfold.trees.learning.ensembles import output_count, saved_trees, tried_columns
from mapfold.trees.learning.finishing import Inputs
from mapfold.trees.learning.quantiles import group_quantiles, whole_weights
from mapfold.trees.losses import LOGISTIC, Loss, descend
from mapfold.trees.options import POISSON, Learning

NODE_BYTES = 170
_NOISE_FACTOR, _SURE_DEPTH, _SPLITS = 2.0, 3, 30
#: The first tree asks a split for this share of the error.
_FIRST_SHARE, _FASTEST_CHANGE = 1 / 500, 2.0
#: In rows of the mean weight.
_PENALTY = 1.0
_LONGEST_STEPS, _LEAST_SHARE = {LOGISTIC: 10.0, POISSON: 3.0}, 1e-12
#: The learning curve looks at this share of the training rows, and at so many more.
_WATCHED_SHARE, _WATCHED_ROWS = 1 / 64, 500
_STEP_DIGITS = 4

#: Takes the starting scores and a round's trees, and returns the loss on the validation rows with those added.
Validate = Callable[[list[float], list[Nodes]], float]


@dataclass
class Boosted:
    base: list[float]
    grown: list[Nodes] = field(default_factory=list)
    #: By round, the mean loss on some training rows and on any validation rows.
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


class Booster:
    """Methods are collective."""

    def __init__(self, examples: Examples, inputs: Inputs, classes: int, loss: Loss, learning: Learning) -> None:
        self._examples, self._inputs, self._loss, self._learning = examples, inputs, loss, learning
        self._classes, self._outputs, self._total = classes, output_count(classes), examples.total_weight()
        mean_weight, is_sized = self._total / examples.total_rows, learning.min_gain is None
        limits = Limits(
            learning.max_depth,
            learning.min_leaf,
            (learning.min_gain or 0) * self._total,
            tried_columns(learning.max_features or 1, len(inputs.edges)),
            _PENALTY * mean_weight if learning.l2 is None else learning.l2,
            max(_FIRST_SHARE * examples.total_rows, _NOISE_FACTOR) if is_sized else 0.0,
            _SURE_DEPTH if is_sized else 0,
        )
        self._has_curvatures = examples.is_weighted or loss.is_curved or learning.subsample < 1
        spread = world().allreduce(float(examples.weights.max(initial=mean_weight)), max) / mean_weight
        layout = BinLayout.for_slopes(examples.total_rows, weighted=self._has_curvatures, spread=spread)
        trees, splits = learning.trees * self._outputs, _SPLITS if is_sized else math.inf
        self._grower = Grower(examples, inputs.columns, layout, limits, trees, splits)
        self._limits = [limits] * self._outputs
        self._key, self._draws = first_key(), bernoulli(learning.subsample)
        self.scores = np.empty((self._outputs, len(examples)))
        self._slopes = np.empty_like(self.scores)
        self._curvatures = np.empty((self._outputs, len(examples) * self._has_curvatures))

    def boost(self, validate: Validate | None = None, *, is_saved: bool = True) -> Boosted:
        model, outputs, curve = Boosted(self._base()), self._outputs, _Curve(self._examples, self._loss)
        self.scores[:], best, size = np.array(model.base)[:, None], 0, 0

        def judge(number: int) -> None:
            nonlocal best, size
            curve.add(self.scores)
            if validate:
                latest = model.grown[number * outputs : (number + 1) * outputs]
                size += NODE_BYTES * sum(len(nodes.left) for nodes in latest)
                require("the model", each=size, remedy="fewer --trees")  # the number of rounds was not known before
                model.validation.append(validate(model.base, latest))
                best = number if model.validation[number] < model.validation[best] else best

        def replay() -> None:
            for number, nodes in enumerate(model.grown):
                self._grower.add_values(self._grower.at_root(nodes), nodes.values[:, 0], self.scores[number % outputs])
                self._limits[number % outputs] = _steered(self._limits[number % outputs], nodes)
                if number % outputs == outputs - 1:
                    judge(number // outputs)

        for number in rounds("trees", self._learning.trees, saved_trees(model.grown, replay) if is_saved else None):
            if validate and number - 1 - best >= self._learning.patience:
                break
            model.grown += self._round(number)
            judge(number)
        if validate:
            del model.grown[(best + 1) * outputs :]
        model.training = curve.means()
        return model

    def _round(self, number: int) -> list[Nodes]:
        examples, segments, weights = self._examples, self._grower.segments, self._drawn(number)

        def aim(own: slice) -> None:
            arrays = self._slopes, self._curvatures
            descend(self._loss, self.scores, examples.targets, weights, own.start, own.stop, *arrays)

        def grow(output: int) -> Nodes:
            targets = Targets(self._slopes[output], self._curvatures[output])
            grown = self._grower.grow(targets, self._key + number * self._outputs + output, self._limits[output])
            self._limits[output] = _steered(self._limits[output], grown.nodes)
            values = grown.nodes.values[:, 0]
            if self._loss.takes_quantiles:
                self._take_quantiles(grown, weights)
            self._inputs.constrain(grown.nodes)
            _shorten(values, _LONGEST_STEPS.get(self._loss.name, np.inf), self._learning.learning_rate)
            self._grower.add_values(grown, values, self.scores[output])
            return grown.nodes

        parallel(aim, segments) if len(segments) > 1 else aim(segments[0])
        if self._outputs > 1 and self._grower.is_alone:
            return parallel(grow, range(self._outputs))
        return list(map(grow, range(self._outputs)))

    def _drawn(self, number: int) -> Array:
        """The rows' weights in that round."""
        examples = self._examples
        if self._learning.subsample == 1:
            return examples.weights
        draw(self._key + number * self._outputs, examples.numbers, self._draws, weights := np.empty(len(examples)))
        weights *= examples.row_weights()
        return weights if world().any(bool(weights.any())) else examples.weights

    def _take_quantiles(self, grown: Grown, weights: Array) -> None:
        """The slopes say only on which side the targets lie. A leaf's step is as far as its quantile."""
        nodes, examples, leaves = grown.nodes, self._examples, np.zeros(len(self._examples))
        self._grower.add_values(grown, np.arange(len(nodes.left), dtype=np.float64), leaves)
        whole = whole_weights(weights, examples.total_rows) if self._has_curvatures else np.empty(0, np.int64)
        residuals, share = examples.targets - self.scores[0], self._loss.quantile
        nodes.values[:, 0] = group_quantiles(leaves, len(nodes.left), residuals, whole, share, _STEP_DIGITS)
        _average_upwards(nodes)

    def _base(self) -> list[float]:
        examples = self._examples
        if self._classes:
            shares = examples.class_weights(self._classes) / self._total
            logs = [math.log(max(share, _LEAST_SHARE)) for share in shares.tolist()]
            if self._classes > 2:
                return logs
            return [logs[1] - logs[0] if self._classes == 2 else math.log(_LEAST_SHARE)]
        if self._loss.takes_quantiles:
            whole = whole_weights(examples.weights, examples.total_rows)
            return list(
                group_quantiles(np.zeros(len(examples)), 1, examples.targets, whole, self._loss.quantile).tolist()
            )
        (total,) = sums.exact_totals([examples.targets * examples.row_weights()])
        return [math.log(total / self._total) if self._loss.name == POISSON else total / self._total]


def _steered(limits: Limits, last: Nodes) -> Limits:
    """For an output's next tree."""
    if not limits.noise_factor:
        return limits
    change = min(math.sqrt(len(last.left) // 2 / _SPLITS), _FASTEST_CHANGE)
    return limits._replace(noise_factor=max(limits.noise_factor * change, _NOISE_FACTOR))


class _Curve:
    def __init__(self, examples: Examples, loss: Loss) -> None:
        draw(
            0,
            examples.numbers,
            bernoulli(min(_WATCHED_SHARE + _WATCHED_ROWS / examples.total_rows, 1)),
            drawn := np.empty(len(examples)),
        )
        self._rows, self._loss, self._states = np.flatnonzero(drawn), loss, list[Array]()
        self._targets = examples.targets[self._rows]
        self._weights = examples.row_weights()[self._rows]

    def add(self, scores: Array) -> None:
        predicted = self._loss.predicted(scores.take(self._rows, axis=1).T)
        self._states.append(sums.float_state(self._loss.of_rows(self._targets, predicted) * self._weights))

    def means(self) -> list[float]:
        states = np.concatenate([sums.float_state(self._weights), *self._states])
        weight, *totals = sums.float_totals(world().allreduce(states, sums.merged_floats)).tolist()
        return [total / (weight or 1) for total in totals]


@lean_kernel
def _shorten(steps: Array, longest: float, rate: float) -> None:
    for node in range(len(steps)):
        steps[node] = min(max(steps[node], -longest), longest) * rate


@lean_kernel
def _average_upwards(nodes: Nodes) -> None:
    for node in range(len(nodes.left) - 1, -1, -1):
        left = nodes.left[node]
        if left >= 0:
            share = nodes.rows[left] / nodes.rows[node]
            nodes.values[node, 0] = share * nodes.values[left, 0] + (1 - share) * nodes.values[left + 1, 0]
