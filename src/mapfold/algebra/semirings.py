"""The sums and products that a matrix product can use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfold.algebra import min_plus
from mapfold.runtime.arrays import Array


@dataclass(frozen=True)
class Semiring:
    name: str
    zero: float  # what an absent entry stands for
    add: np.ufunc
    #: Whether sums are exactly the same in any order.
    any_order: bool
    #: How much of the inner dimension one dense outer product covers.
    depth: int
    #: Takes a right tile, and returns the function that multiplies a left tile by it.
    times: Callable[[Array], Callable[[Array], Any]]


def _min_plus_times(right: Array) -> Callable[[Array], Array]:
    packed = min_plus.pack(right)
    return lambda left: min_plus.product(left, packed, right.shape[1])


PLUS_TIMES = Semiring("plus-times", 0.0, np.add, False, 2048, lambda right: lambda left: left @ right)
MIN_PLUS = Semiring("min-plus", np.inf, np.minimum, True, 256, _min_plus_times)
SEMIRINGS = {semiring.name: semiring for semiring in (PLUS_TIMES, MIN_PLUS)}
