"""The three kinds of model, on one grower: a tree, a random forest (Breiman), and gradient boosting (Friedman).

Boosting fits each tree to Newton's steps for the squared or the logistic loss, weighted by the loss's curvature.
"""

import math
from collections.abc import Callable

import numpy as np

from mapfold.data.types.inference import CATEGORY, DATE
from mapfold.jit import sums
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.job import note, plural
from mapfold.runtime.settings import settings
from mapfold.runtime.tasks import LoopState, rounds
from mapfold.runtime.threads import parallel
from mapfold.trees.bins import MISSING_BIN, between
from mapfold.trees.examples import Examples
from mapfold.trees.grower import Grower
from mapfold.trees.histograms import BinLayout, Targets
from mapfold.trees.options import BOOSTED, FOREST, FitOptions
from mapfold.trees.schema import Schema
from mapfold.trees.splitting import BITS, COLUMN, FIRST_RIGHT, LAST_LEFT, Limits, mixed
from mapfold.trees.subtrees import Nodes
from mapfold.trees.tree import LEAF, Tree

_UNWEIGHTED = np.empty(0)
#: A row is drawn k times if its random bits pass the first k of these: Poisson's distribution with a mean of 1.
_DRAWS = (np.cumsum([math.exp(-1) / math.factorial(k) for k in range(12)]) * 2**53).astype(np.uint64)
#: Where a model is sure and wrong, the curvature vanishes and Newton's step would be boundless.
_LEAST_CURVATURE, _LONGEST_STEP, _LEAST_SHARE = 1e-4, 10.0, 1e-12

#: Takes the starting scores, or else a round's trees, and returns the loss on the validation rows.
Validate = Callable[[list[float], list[Tree]], float]


def output_count(schema: Schema) -> int:
    """One number describes two classes."""
    return 1 if schema.classes is None or len(schema.classes) <= 2 else len(schema.classes)


def bin_layout(kind: str, schema: Schema, rows: int, has_weights: bool) -> BinLayout:
    weighted = has_weights or kind == FOREST or (kind == BOOSTED and schema.classes is not None)
    outputs = 1 if kind == BOOSTED else output_count(schema)
    return BinLayout.of(outputs, rows, weighted=weighted, may_pack=not has_weights)


class Learner:
    """Methods are collective."""

    def __init__(self, examples: Examples, schema: Schema, options: FitOptions) -> None:
        self._examples, self._schema, self._options = examples, schema, options
        self._categories = np.array([feature.type == CATEGORY for feature in schema.features])
        self._dates = np.array([feature.type == DATE for feature in schema.features])
        # The one output of two classes has half of their Gini impurity.
        self._gain_scale = 2 if options.kind != BOOSTED and len(schema.classes or ()) == 2 else 1
        columns, is_drawn = len(schema.features), options.kind == FOREST and schema.classes is not None
        tried = math.isqrt(columns) if is_drawn and not options.max_features else columns * (options.max_features or 1)
        least_gain = options.min_gain * examples.total_weight / self._gain_scale
        limits = Limits(options.max_depth or 0, options.min_leaf, least_gain, max(int(tried + 1e-9), 1))
        layout = bin_layout(options.kind, schema, examples.total_rows, examples.weights is not None)
        self._grower = Grower(examples, self._categories, layout, limits, options.trees or 1)
        self._weights = _UNWEIGHTED if examples.weights is None else examples.weights

    def learn(self, validate: Validate | None) -> tuple[list[float], list[Tree]]:
        """What each output starts from, and the trees."""
        if self._options.kind == BOOSTED:
            return self._boosted(validate)
        if self._options.kind == FOREST:
            grown = self._forest()
        else:
            grown = [
                self._grower.grow(Targets(self._examples.targets, self._weights), self._key(0), resumable=True).nodes
            ]
        classes = len(self._schema.classes or ())
        if classes in (1, 2):
            grown = [nodes._replace(values=np.hstack([1 - nodes.values, nodes.values])[:, :classes]) for nodes in grown]
        return [0] * max(classes, 1), list(map(self._tree, grown))

    def _forest(self) -> list[Nodes]:
        examples, grown, weights = self._examples, list[Nodes](), np.empty(len(self._examples))
        for number in rounds("trees", self._options.trees or 0, _state(grown, lambda: None)):
            key = self._key(number)
            parallel(lambda span: _draw(key, span[0], _DRAWS, weights[span[1]]), examples.spans)  # noqa: B023
            weights *= 1 if examples.weights is None else examples.weights
            # Too few rows to split are better averaged than drawn from.
            if world().total(int(np.count_nonzero(weights))) < 2 * self._options.min_leaf:
                weights[:] = 1 if examples.weights is None else examples.weights
            grown.append(self._grower.grow(Targets(examples.targets, weights), key).nodes)
        return grown

    def _boosted(self, validate: Validate | None) -> tuple[list[float], list[Tree]]:
        base, grown, losses = self._base(), list[Nodes](), list[float]()
        outputs, is_logistic = len(base), self._schema.classes is not None
        scores = np.array(base)[:, None].repeat(len(self._examples), axis=1)
        steps, curvatures = np.empty_like(scores), np.empty_like(scores) if is_logistic else self._weights[None]

        def judge(done: int) -> None:
            if validate:
                losses.append(validate(base, list(map(self._tree, grown[(done - 1) * outputs : done * outputs]))))

        def replay() -> None:
            for number, nodes in enumerate(grown):
                self._grower.add_values_from_root(nodes, nodes.values[:, 0], scores[number % outputs])
            for done in range(1, len(grown) // outputs + 1):
                judge(done)

        def aim(own: slice) -> None:
            if is_logistic:
                _newton(scores, self._examples.targets, self._weights, own.start, own.stop, steps, curvatures)
            else:
                np.subtract(self._examples.targets[own], scores[0, own], out=steps[0, own])

        for number in rounds("trees", self._options.trees or 0, _state(grown, replay)):
            if losses and len(losses) - 1 - np.argmin(losses) >= (self._options.patience or 0):
                break
            parallel(aim, self._grower.segments)
            for output in range(outputs):
                tree = self._grower.grow(
                    Targets(steps[output], curvatures[output]), self._key(number * outputs + output)
                )
                values = np.clip(tree.nodes.values, -_LONGEST_STEP, _LONGEST_STEP) if is_logistic else tree.nodes.values
                grown.append(tree.nodes._replace(values=values * self._options.learning_rate))
                self._grower.add_values(tree, grown[-1].values[:, 0], scores[output])
            judge(number + 1)
        if losses:
            del grown[(int(np.argmin(losses)) + 1) * outputs :]
            note(f"the validation loss was least, at {min(losses):.6g}, after {plural(len(grown) // outputs, 'round')}")
        return base, list(map(self._tree, grown))

    def _base(self) -> list[float]:
        examples, classes = self._examples, self._schema.classes
        terms = [examples.targets] if classes is None else (examples.targets == place for place in range(len(classes)))
        totals = sums.exact_totals(term * (1.0 if examples.weights is None else examples.weights) for term in terms)
        means = [total / examples.total_weight for total in totals]
        if classes is None:
            return means
        logs = [math.log(max(share, _LEAST_SHARE)) for share in (*means, 0)]
        return [logs[1] - logs[0]] if len(classes) <= 2 else logs[:-1]

    def _key(self, number: int) -> int:
        return int(np.random.SeedSequence([settings().seed, number]).generate_state(1, np.uint64)[0]) >> 1

    def _tree(self, nodes: Nodes) -> Tree:
        """A threshold lies midway across any empty bins. One that parts missing values from all others is infinite."""
        is_inner, edges = nodes.left >= 0, self._schema.edges
        columns, last_left, first_right = (nodes.rules[:, word] for word in (COLUMN, LAST_LEFT, FIRST_RIGHT))
        thresholds = between(edges[columns, last_left], edges[columns, first_right - 1], self._dates[columns])
        thresholds[first_right == MISSING_BIN] = np.inf
        by_category = np.flatnonzero(is_inner & self._categories[columns])
        thresholds[~is_inner] = thresholds[by_category] = 0
        bits = np.unpackbits(nodes.rules[by_category, BITS:].astype("<i8").view(np.uint8), axis=1, bitorder="little")
        return Tree(
            np.where(is_inner, columns, LEAF),
            thresholds,
            nodes.rules[:, -1] < 0,  # the last bit is the missing bin's
            nodes.left,
            np.where(is_inner, nodes.left + 1, LEAF),
            nodes.values,
            nodes.rows,
            nodes.gains * self._gain_scale,
            {
                int(node): np.flatnonzero(own[:MISSING_BIN]).tolist()
                for node, own in zip(by_category, bits, strict=True)
            },
        )


def _state(grown: list[Nodes], replay: Callable[[], None]) -> LoopState:
    def load(saved: list[tuple[Array, ...]]) -> None:
        grown.extend(Nodes(*nodes) for nodes in saved)
        replay()

    return LoopState.of_value("trees", lambda: list(map(tuple, grown)), load)


@lean_kernel
def _draw(key: int, first: int, draws: Array, counts: Array) -> None:
    """How often each row is drawn, by its number in the table."""
    stream = mixed(key, -1)
    for row in range(len(counts)):
        bits, count = mixed(np.int64(stream), first + row) >> np.uint64(11), 0
        for limit in draws:
            count += bits > limit
        counts[row] = count


@lean_kernel
def _newton(
    scores: Array, classes: Array, weights: Array, start: int, stop: int, steps: Array, curvatures: Array
) -> None:
    """With one output, that is the log odds of the second class."""
    outputs = len(scores)
    for row in range(start, stop):
        top = 0.0 if outputs == 1 else -np.inf
        for output in range(outputs):
            top = max(top, scores[output, row])
        total = math.exp(-top) if outputs == 1 else 0.0
        for output in range(outputs):
            steps[output, row] = math.exp(scores[output, row] - top)
            total += steps[output, row]
        for output in range(outputs):
            share = steps[output, row] / total
            curvature = max(share * (1 - share) * outputs / max(outputs - 1, 1), _LEAST_CURVATURE)
            steps[output, row] = ((classes[row] == output + (outputs == 1)) - share) / curvature
            curvatures[output, row] = curvature * weights[row] if len(weights) else curvature
