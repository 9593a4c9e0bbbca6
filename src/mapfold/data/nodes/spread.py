"""Names by number, of which each rank holds a range; and the distributed sort that gives them their numbers."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.nodes.routing import Routed, equal_bounds, fetched
from mapfold.jit.gather import taken
from mapfold.jit.hashing import TEXT, text_buffers, text_column
from mapfold.jit.text_order import text_order
from mapfold.runtime.arrays import Array, inverse, stable_order
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shared_memory import shared_concatenations
from mapfold.runtime.comm.shuffle import Shuffle
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import all_tasks

#: Of each rank's values, for choosing the ranges.
_SAMPLE = 128


class Names:
    """Rank r holds the numbers from bounds[r] up to bounds[r + 1]. Methods are collective."""

    def __init__(self, own: pa.Array, bounds: list[int] | None = None) -> None:
        self._own, self.type = own, own.type
        self.bounds = bounds or [0, *accumulate(world().allgather(len(own)))]
        self.start, self.stop = self.bounds[world().rank : world().rank + 2]
        self._whole = own if world().size == 1 else None

    @staticmethod
    def of_whole(names: pa.Array) -> "Names":
        """From an array that every rank has. Not collective."""
        bounds = equal_bounds(len(names))
        spread = Names(names[bounds[world().rank] : bounds[world().rank + 1]], bounds)
        spread._whole = names
        return spread

    @staticmethod
    def of_splits(splits: Splits[pa.Array]) -> "Names":
        """Of splits that have owners, in their order. If some hold text, all become text."""
        found = all_tasks("read", splits, lambda _, own: (len(own), own.type))
        lengths, kinds = zip(*found or [(0, TEXT)], strict=True)
        kind, starts = kinds[0] if len(set(kinds)) == 1 else TEXT, [0, *accumulate(lengths)]
        ranks, moved = world(), Shuffle[pa.Array]()
        for index in (index for index, owner in enumerate(splits.owners) if owner == ranks.rank):
            moved.add(starts[index] * ranks.size // (starts[-1] + 1), index, splits.load(index))
        parts = [part.get().cast(kind) for part in moved.finish("read")[ranks.rank]]
        return Names(pa.chunked_array(parts, kind).combine_chunks())

    @staticmethod
    def chain(parts: "Sequence[Names]") -> "Names":
        if len(parts) == 1:
            return parts[0]
        return Names.of_splits(Splits.chain([Splits.of_local([part.own]) for part in parts]))

    def __len__(self) -> int:
        return self.bounds[-1]

    @property
    def own(self) -> pa.Array:
        return self._own

    @property
    def nbytes(self) -> int:
        """On this rank."""
        return int(self._own.nbytes)

    @property
    def is_at_hand(self) -> bool:
        """Whether `take` needs no other rank."""
        return self._whole is not None

    def take(self, numbers: Array) -> pa.Array:
        return fetched(self._own, self.bounds, numbers) if self._whole is None else self._whole.take(numbers)

    def gather(self) -> None:
        """Makes `whole` available. A node holds one copy, in a file whose pages are read as they are used."""
        if self._whole is not None:
            return
        if self.type != TEXT:
            self._whole = pa.array(shared_concatenations([self.own.to_numpy()])[0])
            return
        offsets, data = text_buffers(self.own)
        before = world().total_before(int(offsets[-1] - offsets[0]))
        ends = (offsets - offsets[0] + before)[world().rank > 0 :]
        self._whole = text_column(TEXT, *shared_concatenations([ends, data[offsets[0] : offsets[-1]]]))

    @property
    def whole(self) -> pa.Array:
        """Not collective."""
        assert self._whole is not None, "gather comes first"
        return self._whole


class Counting(Names):
    """The integers from `first` on, which no rank need hold."""

    is_at_hand = True

    def __init__(self, first: int, count: int) -> None:
        super().__init__(pa.array([], pa.int64()), equal_bounds(count))
        self._first, self._whole = first, None

    @property
    def own(self) -> pa.Array:
        return self.take(np.arange(self.start, self.stop))

    def take(self, numbers: Array) -> pa.Array:
        return pa.array(numbers.astype(np.int64) + self._first)


def in_order(values: pa.Array, key: Callable[[Any], Any] | None = None) -> tuple[Names, Array]:
    """The ranks' distinct integers or texts in rising order, and the number of each of this rank's. Collective.

    This is a sample sort. A rank's values should be a random share of all.
    """
    ranks, order = world(), _order(values, key)
    ordered = taken(values, order)
    if ranks.size == 1:
        return Names(ordered), inverse(order)
    picks = (np.arange(_SAMPLE) + (ranks.rank + 0.5) / ranks.size) * len(ordered) // _SAMPLE
    samples = ranks.gather(ordered.take(np.unique(picks.astype(np.int64))[: len(ordered)]))

    def splitters() -> list[Any]:
        sample = sorted(pa.concat_arrays(samples).to_pylist(), key=key)
        return [sample[len(sample) * rank // ranks.size] for rank in range(1, ranks.size) if sample]

    same = key or (lambda value: value)
    cuts = [bisect_left(ordered, same(first), key=lambda one: same(one.as_py())) for first in ranks.on_root(splitters)]
    routed = Routed(np.repeat(np.arange(len(cuts) + 1), np.diff([0, *cuts, len(ordered)])), ordered)
    del ordered
    merged = _order(routed.arrived[0], key)
    names = Names(taken(routed.arrived.pop(), merged))
    return names, routed.back(inverse(merged) + np.int32(names.start))[inverse(order)]


def _order(values: pa.Array, key: Callable[[Any], Any] | None) -> Array:
    if key or not len(values):
        return np.argsort(np.array(list(map(key or int, values.to_pylist())), object))
    if values.type == TEXT:
        return text_order(*text_buffers(values))
    return stable_order(values.to_numpy()) if values.type == pa.int64() else np.argsort(values.to_numpy())
