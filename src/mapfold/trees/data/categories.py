"""Lists a column's categories. The common ones come first, and have a bin each; the rare ones share one."""

import math
import operator
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import keep, require
from mapfold.runtime.tasks import tasks
from mapfold.trees.data.columns import OTHER, ModelColumn, coded_text
from mapfold.trees.data.labelled import Labelled, LabelledSplit

#: With no more categories, all are common.
_FEW_CATEGORIES = 32
#: Otherwise a common one has this share of the rows, within these bounds.
_COMMON_SHARE, _COMMON_ROWS = 1 / 2000, (10, 100)
_MOST_COMMON = 8 * OTHER
#: Rare ones are told apart if together they have this share of the rows, or so many.
_TELLING_SHARE, _TELLING_ROWS = 0.02, 2000
#: As Python objects, and with their sums by fold.
_CATEGORY_BYTES = 1000


def text_counts(texts: pa.Array, codes: Array, most: float = math.inf) -> Counter[str] | None:
    """From what `coded_text` gives. None if there are more than `most`."""
    counts = np.bincount(codes, minlength=len(texts) + 1)[:-1]
    if len(used := np.flatnonzero(counts)) > 2 * most:  # some may be the same without their blanks
        return None
    found = Counter[str]()
    for text, count in zip(texts.take(used).to_pylist(), counts[used].tolist(), strict=True):
        if text is not None:
            found[text] = found.get(text, 0) + count
    return found


def count_categories(labelled: Labelled, columns: list[int]) -> list[Counter[str]]:
    """Each column's texts and their counts, on every rank. Collective."""
    found, lock = [Counter[str]() for _ in columns], threading.Lock()

    def count(_: int, piece: LabelledSplit) -> None:
        for index, known in enumerate(found):
            own = text_counts(*coded_text(piece.rows, index))
            with lock:
                known.update(own)
        require("the categories", each=_CATEGORY_BYTES * sum(map(len, found)))

    tasks("bin", labelled.pieces(columns), count)
    counts = world().allreduce(found, lambda left, right: list(map(operator.add, left, right)))
    keep("the categories", _CATEGORY_BYTES * sum(map(len, counts)))
    return counts


def with_categories(feature: ModelColumn, counts: Mapping[str, int]) -> tuple[ModelColumn, int, bool]:
    """And how many of them are common, and whether the rare ones are worth telling apart."""
    texts = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    rows = np.array([counts[text] for text in texts])
    least = min(max(rows.sum() * _COMMON_SHARE, _COMMON_ROWS[0]), _COMMON_ROWS[1])
    common = len(rows) if len(rows) <= _FEW_CATEGORIES else min(int(np.count_nonzero(rows >= least)), _MOST_COMMON)
    binned = min(common, OTHER)
    is_telling = binned < len(rows) and rows[binned:].sum() >= min(_TELLING_SHARE * rows.sum(), _TELLING_ROWS)
    listed, has_numerals = sorted(texts[:binned]) + texts[binned:], any(map(str.isdigit, texts))
    return replace(feature, categories=listed, ignores_zeros=has_numerals or None), common, bool(is_telling)


def category_edges(common: int) -> Array:
    """As `column_edges`, for places in the list. All past the common ones, or the bins, fall into the bin OTHER."""
    edges = np.minimum(np.arange(256) + 0.5, common - 0.5)
    edges[OTHER:] = np.inf
    return edges
