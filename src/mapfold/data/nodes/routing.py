"""Questions that go to the ranks that can answer them, and answers that come back in the order of the questions."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.jit.gather import taken
from mapfold.jit.hashing import TEXT, hashes_of, ranges_of
from mapfold.jit.integer_set import IntegerSet
from mapfold.runtime.arrays import Array, inverse, positions_by_label
from mapfold.runtime.comm.ranks import world

#: An array of NumPy or of Arrow.
Values = Any


def joined(parts: Sequence[Values]) -> Values:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


class Routed:
    """Each row of the columns goes to its rank in `homes`. `arrived` has the columns that came. Collective."""

    def __init__(self, homes: Array, *columns: Values) -> None:
        self.arrived = list(columns)
        if world().size > 1:
            self._asked = dict(positions_by_label(homes))
            came = world().exchange({rank: [taken(own, at) for own in columns] for rank, at in self._asked.items()})
            self._lengths = {rank: len(parts[0]) for rank, parts in came.items()}
            self.arrived = [joined([own[:0], *(part[n] for part in came.values())]) for n, own in enumerate(columns)]

    def back(self, answers: Values) -> Values:
        """From an answer for each row that arrived, one for each that was sent. Collective."""
        if world().size == 1:
            return answers
        ends = np.cumsum(list(self._lengths.values()), dtype=np.int64).tolist()
        runs = zip(self._lengths.items(), ends, strict=True)
        came = world().exchange({rank: answers[end - length : end] for (rank, length), end in runs})
        if not came:
            return answers[:0]
        return taken(joined(list(came.values())), inverse(np.concatenate(list(self._asked.values()))))


def homes_by_hash(values: pa.Array) -> Array:
    """A rank for each integer or large text."""
    if world().size == 1 or not len(values):
        return np.zeros(len(values), np.uint8)
    words = values if values.type == TEXT else values.to_numpy().astype(np.int64, copy=False)
    return ranges_of(hashes_of(words), world().size)


def homes_by_range(positions: Array, bounds: Sequence[int]) -> Array:
    return np.searchsorted(bounds, positions, "right") - 1


def equal_bounds(count: int) -> list[int]:
    return [count * rank // world().size for rank in range(world().size + 1)]


def _as_slice(rising: Array) -> Array | slice:
    return slice(int(rising[0]), int(rising[-1]) + 1) if rising[-1] - rising[0] == len(rising) - 1 else rising


def fetched(
    own: Values, bounds: Sequence[int], positions: Array, join: Callable[[list[Values]], Values] = joined
) -> Values:
    """Any elements of an array of which rank r holds bounds[r] up to bounds[r + 1]. Collective.

    A rank asks for each only once, since all of its nodes may point to the same one.
    """
    if world().size == 1:
        return taken(own, positions)
    is_rising = bool((positions[1:] > positions[:-1]).all())
    wanted = None if is_rising else IntegerSet([positions], len(positions), bounds[-1])
    asked = positions if wanted is None else wanted.members
    runs = {rank: asked[a:b] for rank, (a, b) in enumerate(pairwise(np.searchsorted(asked, bounds))) if a < b}
    questions = world().exchange({rank: _as_slice(run - bounds[rank]) for rank, run in runs.items()})
    came = world().exchange(
        {rank: own[at] if isinstance(at, slice) else taken(own, at) for rank, at in questions.items()}
    )
    answers = join(list(came.values())) if came else own[:0]
    return answers if wanted is None else taken(answers, wanted.places(positions))
