"""The built-in folds over numbers. Order never matters to them, so a rank may combine everything that it sees.

A key's state is a row of an array. A value may itself be an array, which is folded element by element.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from mapfold.jit import sums
from mapfold.jit.compiler import lean_kernel
from mapfold.mapreduce.columns.column import Column
from mapfold.runtime.arrays import Array, read_only

#: Takes the states of all elements, the element that each input goes to, and the inputs.
Step = Callable[[Array, Array, Array], None]


class Folding(Protocol):
    @property
    def start(self) -> Any:
        """What a state is at first."""

    def empty(self, keys: int) -> Array: ...

    def add(self, states: Array, numbers: Array, values: Column) -> None: ...

    def merge(self, states: Array, numbers: Array, others: Array) -> None: ...

    def finish(self, states: Array) -> Column: ...


@dataclass(frozen=True)
class Accumulator:
    shape: tuple[int, ...]  # of one value
    words: tuple[int, ...]  # of one element's state
    start: Any  # a NumPy scalar, whose type is the state's
    add_elements: Step
    merge_elements: Step
    totals: Callable[[Array], Array]

    def empty(self, keys: int) -> Array:
        return np.full((keys, *self.shape, *self.words), self.start)

    def add(self, states: Array, numbers: Array, values: Column) -> None:
        flat = values.reshape(-1) if self.shape else values
        self.add_elements(states.reshape(-1, *self.words), self._elements(numbers), flat)

    def merge(self, states: Array, numbers: Array, others: Array) -> None:
        flat = read_only(others).reshape(-1, *self.words)
        self.merge_elements(states.reshape(-1, *self.words), self._elements(numbers), flat)

    def finish(self, states: Array) -> Array:
        return self.totals(states.reshape(-1, *self.words)).reshape(len(states), *self.shape)

    def _elements(self, numbers: Array) -> Array:
        width = math.prod(self.shape)
        return (numbers[:, None] * width + np.arange(width)).ravel() if self.shape else numbers


#: Names an accumulator, so that ranks can tell each other which they used: the fold, the type and the shape.
Kind = tuple[str, str, tuple[int, ...]]
#: These ignore the values, and ONCE has no state either.
COUNT: Kind = ("count", "", ())
ONCE: Kind = ("once", "", ())


def no_values(count: int) -> Array:
    return np.empty((count, 0), np.int64)


def kind_for(fold: str, values: Column) -> Kind | None:
    """None if the values are not plain numbers."""
    if fold == "count":
        return COUNT
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or 0 in values.shape[1:]:
        return None
    family = "float" if values.dtype.kind == "f" else "integer"
    return (fold, family if fold == "sum" else values.dtype.name, values.shape[1:])


class Once:
    """Keeps each key, and nothing with it."""

    start = 0
    empty = staticmethod(no_values)

    def add(self, states: Array, numbers: Array, values: Column) -> None:
        pass

    def merge(self, states: Array, numbers: Array, others: Array) -> None:
        pass

    def finish(self, states: Array) -> Column:
        return states


def accumulator(kind: Kind) -> Accumulator:
    fold, family, shape = kind
    zero = np.int64(0)
    if fold == "count":
        return Accumulator(
            (), (), zero, lambda states, numbers, _: sums.add_ones(states, numbers), np.add.at, np.asarray
        )
    if family == "float":
        return Accumulator(shape, (sums.FLOAT_WORDS,), zero, sums.add_floats, sums.merge_floats, sums.float_totals)
    if family == "integer":
        return Accumulator(shape, (sums.INTEGER_WORDS,), zero, _add_integers, sums.merge_integers, sums.integer_totals)
    dtype = np.dtype(family)
    limits = (
        (-np.inf, np.inf)
        if dtype.kind == "f"
        else (0, 1)
        if dtype.kind == "b"
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )

    def keep_extreme(states: Array, numbers: Array, values: Array) -> None:
        """NumPy is fifteen times slower unless both have the very same dtype object, which a pickled array lacks."""
        values = values.astype(states.dtype, copy=False)
        if dtype.name in ("int64", "float64"):
            _keep_extremes(states, numbers, read_only(values), fold == "min")
            return
        with np.errstate(invalid="ignore"):
            (np.minimum if fold == "min" else np.maximum).at(states, numbers, values.view(states.dtype))

    return Accumulator(shape, (), dtype.type(limits[fold == "min"]), keep_extreme, keep_extreme, _one_spelling)


@lean_kernel
def _keep_extremes(states: Array, numbers: Array, values: Array, least: bool) -> None:
    """NaN wins."""
    for row in range(len(numbers)):
        number, value = np.uint64(numbers[row]), values[row]
        if (value < states[number] if least else value > states[number]) or value != value:
            states[number] = value


def _add_integers(states: Array, numbers: Array, values: Array) -> None:
    signed = values.dtype != np.uint64
    sums.add_integers(states, numbers, read_only(values, np.int64 if signed else np.uint64).view(np.int64), signed)


def _one_spelling(extremes: Array) -> Array:
    """Which zero or which NaN won depends on the order."""
    return (
        np.where(np.isnan(extremes), extremes.dtype.type(np.nan), extremes + 0)
        if extremes.dtype.kind == "f"
        else extremes
    )
