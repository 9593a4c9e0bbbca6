"""The types of arrays, and a few idioms, for the jobs that import only public names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def offsets_of(degrees: Iterable[Integers]) -> Integers:
    """Of rows that come in several runs."""
    return np.cumsum(np.concatenate([[0], *degrees]))


def first_nodes(labels: Integers) -> Integers:
    """By label, from the labels of all nodes, which are numbered from 0."""
    firsts = np.full(labels.max() + 1, len(labels), np.int32)
    np.minimum.at(firsts, labels, np.arange(len(labels), dtype=np.int32))
    return firsts
