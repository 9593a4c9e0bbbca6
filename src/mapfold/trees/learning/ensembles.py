"""One tree, and a random forest (Breiman). Their leaves hold mean targets, or the shares of the classes."""

import math
from collections.abc import Callable

import numpy as np

from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.tasks import LoopState, rounds
from mapfold.runtime.threads import parallel
from mapfold.trees.data.examples import Examples
from mapfold.trees.growing.grower import Grower
from mapfold.trees.growing.histograms import BinLayout, Targets
from mapfold.trees.growing.nodes import Nodes
from mapfold.trees.growing.splitting import Limits
from mapfold.trees.learning.draws import draw, first_key, poisson
from mapfold.trees.learning.finishing import Inputs
from mapfold.trees.options import FOREST, FOREST_SHARE, Learning


def output_count(classes: int) -> int:
    """One number describes two classes."""
    return classes if classes > 2 else 1


def tried_columns(share: float, columns: int) -> int:
    return max(int(columns * share + 1e-9), 1)


def bin_layout(learning: Learning, classes: int, rows: int, is_weighted: bool) -> BinLayout:
    weighted = is_weighted or learning.kind == FOREST
    return BinLayout.of(output_count(classes), rows, weighted=weighted, may_pack=not is_weighted)


def averaged_trees(examples: Examples, inputs: Inputs, classes: int, learning: Learning) -> list[Nodes]:
    """`classes` is 0 for regression. Collective."""
    width, gain_scale = len(inputs.edges), 2 if classes == 2 else 1  # one output has half of the Gini impurity
    if learning.kind == FOREST and classes and not learning.max_features:
        tried = math.isqrt(width)
    else:
        tried = tried_columns(learning.max_features or (FOREST_SHARE if learning.kind == FOREST else 1), width)
    least_gain = (learning.min_gain or 0) * examples.total_weight() / gain_scale
    limits = Limits(learning.max_depth, learning.min_leaf, least_gain, tried)
    layout = bin_layout(learning, classes, examples.total_rows, examples.is_weighted)
    grower = Grower(examples, inputs.columns, layout, limits, learning.trees)
    if learning.kind == FOREST:
        grown = _forest(grower, examples, learning)
    else:
        grown = [grower.grow(Targets(examples.targets, examples.weights), first_key(), resumable=True).nodes]
    for number, nodes in enumerate(grown):
        inputs.constrain(nodes)
        values = np.hstack([1 - nodes.values, nodes.values])[:, :classes] if classes in (1, 2) else nodes.values
        grown[number] = nodes._replace(values=values, gains=nodes.gains * gain_scale)
    return grown


def _forest(grower: Grower, examples: Examples, learning: Learning) -> list[Nodes]:
    grown, weights, limits = list[Nodes](), np.empty(len(examples)), poisson(learning.subsample)
    given, first = examples.row_weights(), first_key()
    for number in rounds("trees", learning.trees, saved_trees(grown, lambda: None)):
        key = first + number
        parallel(lambda own: draw(key, examples.numbers[own], limits, weights[own]), grower.segments)  # noqa: B023
        weights *= given
        # Too few rows to split are better averaged than drawn from.
        if world().total(int(np.count_nonzero(weights))) < 2 * learning.min_leaf:
            weights[:] = given
        grown.append(grower.grow(Targets(examples.targets, weights), key).nodes)
    return grown


def saved_trees(grown: list[Nodes], replay: Callable[[], None]) -> LoopState:
    def load(saved: list[tuple[Array, ...]]) -> None:
        grown.extend(Nodes(*nodes) for nodes in saved)
        replay()

    return LoopState.of_value("trees", lambda: list(map(tuple, grown)), load)
