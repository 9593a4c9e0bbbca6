"""Lets trees tell rare categories apart without overfitting them, however many there are (after Micci-Barreca).

A few shallow trees first explain what the other columns can. Each category then gets the mean of its rows' residuals,
shrunk as far as the spread between the categories calls for, and the trees may split on the rank of that mean. A
training row gets the mean of the other folds, so its own target cannot leak. Where the categories differ no more than
chance would have them, there is no encoding. Classes are described by the bits of their numbers, with one for each.

For boosting, the common categories past the first 254 also get columns of their own, of 254 each.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.trees.data.bins import column_edges
from mapfold.trees.data.columns import OTHER, Encoding
from mapfold.trees.data.examples import ORDERED, UNORDERED, UNUSED, Columns, Examples
from mapfold.trees.data.schema import Schema
from mapfold.trees.learning.boosting import Booster
from mapfold.trees.learning.draws import first_key
from mapfold.trees.learning.finishing import Inputs
from mapfold.trees.losses import Loss
from mapfold.trees.options import BOOSTED, SQUARED, Learning

_PILOT = Learning(BOOSTED, max_depth=6, min_leaf=20, trees=6, learning_rate=0.5)
_FOLDS, _RANKS, _SAMPLE = 10, 128, 1 << 13
#: The categories' spread must pass what chance gives by so many deviations.
_SIGNIFICANT = 3.0
_COUNT, _WEIGHT, _SUM, _SQUARES, _SUMS = range(5)
#: An encoding, its rows' bins, and its kind and size as in Columns.
_Column = tuple[Encoding, Array, int, int]


def encode(
    examples: Examples, inputs: Inputs, schema: Schema, has_sets: bool
) -> tuple[Examples, Inputs, list[Encoding]]:
    """The examples and the inputs, with a further column for each encoding. Collective."""
    found = [*_ranked(examples, inputs, schema), *(_further_sets(examples, schema) if has_sets else ())]
    if not found:
        return examples, inputs, []
    encodings, bins, kinds, sizes = zip(*found, strict=True)
    columns = Columns(np.append(inputs.columns.kinds, kinds), np.append(inputs.columns.sizes, sizes))
    wider = Inputs(columns, np.vstack([inputs.edges, *[np.arange(256) + 0.5] * len(found)]))
    return examples.with_bins(np.column_stack([examples.bins, *bins])), wider, list(encodings)


def _ranked(examples: Examples, inputs: Inputs, schema: Schema) -> Iterator[_Column]:
    for bit in range(max(len(schema.classes or ()) - 1, 1).bit_length() if schema.encoded else 0):
        targets = examples.targets if schema.classes is None else (examples.targets.astype(int) >> bit & 1) * 1.0
        residuals = _residuals(replace(examples, targets=targets), inputs, list(schema.encoded))
        for place, feature in enumerate(schema.encoded):
            count = len(schema.features[feature].categories or ())
            if found := _ranks(examples, examples.codes[:, place].copy(), count, residuals):
                yield Encoding(feature, found[0]), found[1], ORDERED, _RANKS


def _further_sets(examples: Examples, schema: Schema) -> Iterator[_Column]:
    """A rank shows only a category's own effect. Sets find one that depends on other columns, too."""
    for place, (feature, common) in enumerate(schema.encoded.items()):
        for first in range(OTHER, common, OTHER):
            size, bins = min(common - first, OTHER), np.full(len(schema.features[feature].categories or ()) + 1, OTHER)
            bins[first : first + size] = np.arange(size)
            yield Encoding(feature, bins), bins.astype(np.uint8)[examples.codes[:, place]], UNORDERED, size


def _residuals(examples: Examples, inputs: Inputs, encoded: list[int]) -> Array:
    kinds = inputs.columns.kinds.copy()
    kinds[np.abs(kinds) == 1], kinds[encoded] = ORDERED, UNUSED
    others = replace(inputs, columns=inputs.columns._replace(kinds=kinds))
    (pilot := Booster(examples, others, 0, Loss.of(SQUARED), _PILOT)).boost(is_saved=False)
    return examples.targets - pilot.scores[0]


def _ranks(examples: Examples, codes: Array, count: int, residuals: Array) -> tuple[Array, Array] | None:
    """The rank of each category, and then of any other or none, whose code is -1; and each row's bin."""
    ranks, weights = world(), examples.row_weights()
    terms = weights * residuals
    heaviest, largest = ranks.allreduce(np.array([weights.max(initial=0), np.abs(terms).max(initial=0)]), np.maximum)
    if not largest:
        return None
    # Sums are of integers, which add up to the same on any ranks.
    unit, sums = 2.0 ** (62 - examples.total_rows.bit_length()), np.zeros((count + 1, _FOLDS, _SUMS), np.int64)
    _folds(first_key(), examples.numbers, folds := np.empty(len(examples), np.uint8))
    _add_up(codes, folds, weights / heaviest, terms / largest, unit, sums)
    sums = ranks.allreduce(sums, np.add)
    totals = sums.sum(axis=1)
    if (prior := _prior_weight(totals[:, _COUNT], *(totals[:, _WEIGHT:].T / unit))) is None:
        return None
    # Both are shrunk alike, so that a category lies where its training rows did.
    trust = totals[:, _WEIGHT] / (totals[:, _WEIGHT] + prior * unit)
    means, held_out = _means(totals) * trust, _means(totals[:, None] - sums) * trust[:, None]
    ends = np.cumsum(sums[..., _COUNT])
    sample = held_out.ravel()[np.searchsorted(ends, (np.arange(_SAMPLE) + 0.5) * (ends[-1] / _SAMPLE))]
    edges = column_edges(sample, None, _RANKS)
    return np.searchsorted(edges, means), np.searchsorted(edges, held_out).astype(np.uint8)[codes, folds]


def _means(sums: Array) -> Array:
    return (sums[..., _SUM] / np.maximum(sums[..., _WEIGHT], 1)).astype(np.float32)  # equal ones should stay equal


def _prior_weight(counts: Array, weights: Array, sums: Array, squares: Array) -> float | None:
    """The variance within the categories over that between them, by the method of moments."""
    is_shared = (counts > 1) & (weights > 0)
    own, pairs = weights[is_shared], 1 - 1 / counts[is_shared]
    excess = math.fsum((sums[is_shared] ** 2 - squares[is_shared]) / own)
    deviation = math.sqrt(2 * math.fsum((squares[is_shared] / own) ** 2 * pairs))
    if excess <= _SIGNIFICANT * deviation:
        return None
    between, weight = excess / math.fsum(own * pairs), math.fsum(weights)
    mean_weight = weight / int(counts.sum())
    return max(math.fsum(squares) / weight / between - mean_weight, mean_weight / 100)


@lean_kernel
def _folds(key: int, numbers: Array, folds: Array) -> None:
    stream = np.int64(mixed(key, -2))
    for row in range(len(numbers)):
        folds[row] = mixed(stream, np.int64(numbers[row])) % np.uint64(_FOLDS)


@lean_kernel
def _add_up(codes: Array, folds: Array, weights: Array, terms: Array, unit: float, sums: Array) -> None:
    for row in range(len(codes)):
        if codes[row] >= 0 and weights[row] > 0:
            own = sums[codes[row], folds[row]]
            own[_COUNT] += 1
            own[_WEIGHT] += np.int64(np.rint(weights[row] * unit))
            own[_SUM] += np.int64(np.rint(terms[row] * unit))
            own[_SQUARES] += np.int64(np.rint(terms[row] * terms[row] * unit))
