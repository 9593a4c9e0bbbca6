"""The results of `similar`: pairs of rows, or each row's group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.distinct import TEXT
from mapfold.formats.matrix import Entries
from mapfold.formats.result import Pieces, Result, answer, checked_root
from mapfold.runtime import ledger
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job
from mapfold.similarity.measures import DOT, Question
from mapfold.similarity.sources import Source


def pair_table(sources: Sequence[Source], pairs: Entries) -> pa.Table:
    left, right = sources[0], sources[-1]
    rights = pairs.columns - len(left.names) * (len(sources) - 1)
    columns = {"left": left.names.take(pairs.rows), "right": right.names.take(rights), "similarity": pairs.values}
    if left.texts is not None and right.texts is not None:
        columns |= {"left_text": left.texts.take(pairs.rows), "right_text": right.texts.take(rights)}
    return pa.table(columns)


def group_table(sources: Sequence[Source], firsts: Array) -> pa.Table:
    """The two inputs may use the same ids, so each id comes with its side."""
    kind = TEXT if len({source.names.type for source in sources}) > 1 else sources[0].names.type
    names = pa.concat_arrays([source.names.cast(kind) for source in sources])
    columns = {"id": names, "group": names.take(firsts)}
    if len(sources) > 1:
        sides = pa.array(["left", "right"], TEXT).take(np.repeat([0, 1], [len(source.names) for source in sources]))
        columns |= {"side": sides, "group_side": sides.take(firsts)}
    if sources[0].texts is not None:
        columns["text"] = pa.concat_arrays([source.texts for source in sources])
    return pa.table(columns)


class SimilarPairs(Result):
    """Its pieces are Entries."""

    def __init__(self, job: Job, sources: Sequence[Source], question: Question, pieces: Pieces) -> None:
        super().__init__(job, pair_table(sources, Entries.join([])).schema, pieces)
        self._sources, self._question = sources, question

    def to_scipy(self, root: int | None = None, *, distances: bool = False) -> Any:
        """A CSR array with a row for each row of the input, in its order. Collective.

        For one input it is symmetric, as a graph or an affinity must be. With `distances` it holds 1 - similarity, with
        the zeros stored and the nearest first, as scikit-learn's metric="precomputed" expects.
        """
        import scipy.sparse

        with self._job.running("to_scipy"), ledger.phase("gather"):
            if distances and self._question.measure == DOT:
                raise InputError("dot products are not bounded by 1, so they make no distances; use cosine")
            pairs = Entries.join([p for wave in self._pieces.stream(lambda p: p, checked_root(root)) for p in wave])
            rows, columns = (len(self._sources[side].names) for side in (0, -1))
            if len(self._sources) > 1:
                pairs = Entries(pairs.rows, pairs.columns - np.int32(rows), pairs.values)
            else:
                own = np.arange(rows * distances, dtype=np.int32)
                pairs = Entries.join([pairs.mirrored(), Entries(own, own)])
            pairs = pairs.take(np.unique(pairs.rows.astype(np.int64) << 31 | pairs.columns, return_index=True)[1])
            pairs = pairs.take(np.lexsort((-pairs.values, pairs.rows))) if distances else pairs
            offsets = np.searchsorted(pairs.rows, np.arange(rows + 1)).astype(np.int32 if len(pairs) < 2**31 else int)
            values = 1 - pairs.values if distances else pairs.values
            return answer(scipy.sparse.csr_array((values, pairs.columns, offsets), (rows, columns)), root)

    def _table(self, piece: Entries) -> pa.Table:
        return pair_table(self._sources, piece)
