"""The results of `similar`: pairs of rows, or each row's group."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, overload

import numpy as np
import pyarrow as pa

from mapfold.data.graph import GraphData, GraphSource
from mapfold.data.matrix import Entries, Matrix
from mapfold.data.nodes.names import in_node_order, joined_names
from mapfold.jit.hashing import TEXT
from mapfold.results.result import Pieces, Result, answer, checked_root
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold
from mapfold.similarity.measures import DOT, Query
from mapfold.similarity.sources import Source

if TYPE_CHECKING:
    import scipy.sparse


def pair_table(sources: Sequence[Source], pairs: Entries) -> pa.Table:
    left, right = sources[0], sources[-1]
    rights = pairs.columns - len(left.names) * (len(sources) - 1)
    columns = {"left": left.names.take(pairs.rows), "right": right.names.take(rights), "similarity": pairs.values}
    if left.texts is not None and right.texts is not None:
        columns |= {"left_text": left.texts.take(pairs.rows), "right_text": right.texts.take(rights)}
    return pa.table(columns)


def group_table(sources: Sequence[Source], firsts: Array) -> pa.Table:
    """The two inputs may use the same ids, so each id comes with its side."""
    names = joined_names([source.names for source in sources])
    columns = {"id": names, "group": names.take(firsts)}
    if len(sources) > 1:
        sides = pa.array(["left", "right"], TEXT).take(np.repeat([0, 1], [len(source.names) for source in sources]))
        columns |= {"side": sides, "group_side": sides.take(firsts)}
    if sources[0].texts is not None:
        columns["text"] = pa.concat_arrays([source.texts for source in sources])
    return pa.table(columns)


def refuse_repeated_ids(name: str, ids: pa.Array, use: str) -> None:
    counts = ids.value_counts()
    if len(counts) < len(ids):
        repeated = counts.field(0)[int(counts.field(1).to_numpy().argmax())].as_py()
        raise InputError(
            f"{name}: the id {repeated!r} is repeated, so it cannot name {use}; give each row an --id of its own"
        )


class SimilarPairs(Result, GraphSource):
    """The pairs that `similar` found.

    As a graph, they are undirected edges among all the rows, matched or not, with the similarity as their strength.
    """

    def __init__(self, sources: Sequence[Source], query: Query, pieces: Pieces) -> None:
        super().__init__(pair_table(sources, Entries.join([])).schema, pieces)
        self._sources, self._query = sources, query

    @overload
    def to_scipy(self, root: None = None, *, distances: bool = ...) -> "scipy.sparse.csr_array": ...
    @overload
    def to_scipy(self, root: int, *, distances: bool = ...) -> "scipy.sparse.csr_array | None": ...
    def to_scipy(self, root: int | None = None, *, distances: bool = False) -> "scipy.sparse.csr_array | None":
        """A sparse matrix with a row for each row of the input, in its order. For one input it is symmetric.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            distances: Hold 1 - similarity, with the zeros stored and the nearest first, as scikit-learn's
                metric="precomputed" expects.
        """
        import scipy.sparse

        with self._job.running("to_scipy"), statistics.phase("gather"):
            if distances and self._query.measure == DOT:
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

    def _as_graph(self) -> GraphData:
        ids = joined_names([source.names for source in self._sources])
        refuse_repeated_ids("the rows of similar", ids, "a node")
        names, nodes = in_node_order(ids, ignore_case=False, as_written=True)
        found = self._pieces.fetch(slice(0, self._pieces.count))
        homes = Splits.of(range(len(found))).dealt()

        def cut(pairs: Entries) -> Iterator[tuple[int, Entries]]:
            """Each of two rows may be among the other's best, so such twins must meet."""
            one, other = nodes[pairs.rows], nodes[pairs.columns]
            edges = Entries(np.minimum(one, other), np.maximum(one, other), pairs.values)
            return edges.by_label(edges.rows.astype(np.int64) * len(homes) // len(names))

        arrived = shuffle("read", found, cut, homes.owners)
        edges = hold("read", homes, lambda _, home: Entries.of_stored(arrived.pop(home, [])).sorted(np.maximum))
        arcs = Matrix("the similar pairs", (len(names), len(names)), edges.then(Entries.mirrored))
        return GraphData(names, arcs, directed=False, weighted=True, holds_strengths=True)

    def _table(self, piece: Entries) -> pa.Table:
        return pair_table(self._sources, piece)
