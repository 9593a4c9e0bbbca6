"""Each left row's best few pairs, in order."""

import math

import numpy as np

from mapfold.data.matrix import Entries
from mapfold.jit.compiler import lean_kernel
from mapfold.runtime.arrays import Array, Classes, plain
from mapfold.similarity.measures import DOT, Query, offer, sort_heap

_NO_CLASSES = np.empty(0, np.int32)


def best_of(pairs: Entries, top: int, classes: Classes | None = None) -> Entries:
    """Ties go to the earlier right row. With `classes`, a right row stands for all of its class but the left one."""
    if not len(pairs):
        return pairs
    lefts, rights, first = plain(pairs.rows, np.int32), plain(pairs.columns, np.int32), int(pairs.rows.min())
    counts = np.minimum(np.bincount(lefts - first, classes.sizes.take(rights) if classes else None), top).astype(
        np.int64
    )
    starts, sizes = np.cumsum(counts) - counts, np.zeros(len(counts), np.int64)
    best = np.empty(counts.sum(), np.int32), np.empty(counts.sum(), np.int32), np.empty(counts.sum())
    members = (classes.members, classes.ends, classes.sizes) if classes else (_NO_CLASSES,) * 3
    count = _keep_best(
        Query(DOT, -math.inf, top), (lefts, rights, plain(pairs.values)), members, first, starts, sizes, best
    )
    return Entries(*best).take(slice(count))


@lean_kernel
def _keep_best(
    query: Query,
    pairs: tuple[Array, Array, Array],
    classes: tuple[Array, ...],
    first: int,
    starts: Array,
    sizes: Array,
    best: tuple[Array, Array, Array],
) -> int:
    """Each left row has a heap from its start on. They are then sorted and closed up; returns their total size."""
    (lefts, rights, values), (members, ends, counts), (rows, columns, scores) = pairs, classes, best
    for pair in range(len(lefts)):
        place, right = lefts[pair] - first, rights[pair]
        heap = columns[starts[place] :], scores[starts[place] :]
        others = members[ends[right] - counts[right] : ends[right]] if len(members) else rights[pair : pair + 1]
        for other in others[: query.top + 1]:
            if other != lefts[pair] or not len(members):
                sizes[place] = offer(query, heap[0], heap[1], sizes[place], other, values[pair])
    count = 0
    for place in range(len(starts)):
        sort_heap(columns[starts[place] :], scores[starts[place] :], sizes[place])
        for entry in range(starts[place], starts[place] + sizes[place]):
            rows[count], columns[count], scores[count] = first + place, columns[entry], scores[entry]
            count += 1
    return count
