"""Random draws that depend on the seed, the tree and a row's number alone, and so not on the ranks."""

import math

import numpy as np

from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import mixed
from mapfold.runtime.arrays import Array
from mapfold.runtime.settings import settings


def first_key() -> int:
    """The first tree's. Each later one has the next number."""
    return int(np.random.SeedSequence(settings().seed).generate_state(1, np.uint64)[0]) >> 2


def poisson(mean: float) -> Array:
    """The limits for drawing each row so many times on average."""
    return _limits([math.exp(-mean) * mean**count / math.factorial(count) for count in range(12)])


def bernoulli(share: float) -> Array:
    return _limits([1 - share])


def _limits(chances: list[float]) -> Array:
    return (np.cumsum(chances) * 2**53).astype(np.uint64)


@lean_kernel
def draw(key: int, numbers: Array, limits: Array, counts: Array) -> None:
    """A row is drawn k times if its random bits pass the first k limits."""
    stream = np.int64(mixed(key, -1))
    for row in range(len(counts)):
        bits, count = mixed(stream, np.int64(numbers[row])) >> np.uint64(11), 0
        for limit in limits:
            count += bits > limit
        counts[row] = count
