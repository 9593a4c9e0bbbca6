"""A hash table of keys, which finds the rows that have each."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mapfold.jit.integer_order import integer_order
from mapfold.mapreduce.columns.column import Column, as_objects, is_objects, storage_kind, to_arrow
from mapfold.mapreduce.columns.numbering import ObjectNumbering, numbering_for
from mapfold.runtime.arrays import Array
from mapfold.runtime.splits import spans

_ROWS_AT_ONCE = 1 << 15


class KeyIndex:
    """Keys are canonical. Threads may search at once."""

    def __init__(self, keys: Column) -> None:
        self._keys = keys if is_objects(keys) else to_arrow(keys)
        self._numbering = numbering_for(self._keys, len(keys))
        #: Of each row's key. Keys are numbered in the order of first sight.
        self.numbers = self._numbering.number(self._keys)
        self.count = self._numbering.count

    def find(self, keys: Column) -> Array:
        """The number of each key, or -1."""
        keys = keys if is_objects(keys) else to_arrow(keys)
        if storage_kind(keys) != storage_kind(self._keys):  # an integer may still equal a float
            return self._as_objects.number(as_objects(keys), adds=False)
        numbers = np.empty(len(keys), np.int64)
        for span in spans(len(keys), _ROWS_AT_ONCE):
            numbers[span] = self._numbering.number(keys[span], adds=False)
        return numbers

    def matches(self, numbers: Array, unmatched: Array | None, most: int) -> Iterator[tuple[Array | slice, Array]]:
        """Positions in `numbers`, each beside a row with that key, in lots of at most `most`.

        Those that are flagged as `unmatched` come once, beside -1.
        """
        if self.count == len(self.numbers):
            kept = numbers >= 0 if unmatched is None else (numbers >= 0) | unmatched
            if kept.all():
                yield from ((span, numbers[span]) for span in spans(len(numbers), most))
            else:
                positions = np.flatnonzero(kept)
                yield from ((positions[span], numbers[positions[span]]) for span in spans(len(positions), most))
            return
        rows, starts, sizes = self._runs
        counts = sizes[numbers] if unmatched is None else sizes[numbers] + unmatched
        ends = np.cumsum(counts)
        for span in spans(int(ends[-1]), most):
            first, last = np.searchsorted(ends, [span.start, span.stop - 1], "right")
            repeats = np.diff(np.minimum(ends[first : last + 1], span.stop), prepend=span.start)
            positions = np.repeat(np.arange(first, last + 1), repeats)
            within = np.arange(span.start, span.stop) - ends[positions] + counts[positions]
            yield positions, rows[starts[numbers[positions]] + within]

    @cached_property
    def _runs(self) -> tuple[Array, Array, Array]:
        """The rows by key, and the start and size of each key's run. A last run, for the number -1, holds -1."""
        sizes = np.bincount(self.numbers, minlength=self.count + 1)
        return np.append(integer_order(self.numbers), -1), np.cumsum(sizes) - sizes, sizes

    @cached_property
    def _as_objects(self) -> ObjectNumbering:
        (numbering := ObjectNumbering()).number(as_objects(self._keys))
        return numbering
