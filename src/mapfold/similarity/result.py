"""The results of `similar`: pairs of rows, or each row's group."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, overload

import numpy as np
import pyarrow as pa

from mapfold.data.graph import GraphData, GraphSource
from mapfold.data.matrix import BothWays, Entries, Matrix
from mapfold.data.nodes.names import in_node_order
from mapfold.data.nodes.routing import Routed, equal_bounds, fetched, homes_by_hash
from mapfold.data.nodes.spread import Names
from mapfold.jit.hashing import TEXT
from mapfold.jit.integer_set import IntegerSet
from mapfold.results.pieces import Pieces, banded, rows_per_piece
from mapfold.results.result import Result, answer, checked_root
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import check_ranks
from mapfold.runtime.splits import Splits
from mapfold.runtime.tasks import hold
from mapfold.similarity.measures import DOT, EUCLIDEAN, Query
from mapfold.similarity.reading.sources import Source

if TYPE_CHECKING:
    import scipy.sparse


def pair_table(sources: Sequence[Source], query: Query, pairs: Entries) -> pa.Table:
    """Collective, unless the names and texts are at hand."""
    left, right = sources[0], sources[-1]
    rights = pairs.columns - len(left.names) * (len(sources) - 1)
    columns = {"left": left.names.take(pairs.rows), "right": right.names.take(rights), **query.column(pairs.values)}
    if left.texts is not None and right.texts is not None:
        columns |= {"left_text": left.texts.take(pairs.rows), "right_text": right.texts.take(rights)}
    return pa.table(columns)


def _pair_tables(sources: Sequence[Source], query: Query, pairs: Pieces) -> Pieces:
    """Names are fetched for a wave of pieces at a time."""
    if all(own.is_at_hand for source in sources for own in (source.names, source.texts) if own is not None):
        return pairs.then(lambda own: pair_table(sources, query, own))
    return pairs.then_together(lambda own: pair_table(sources, query, own))


def group_table(sources: Sequence[Source], rows: Array, firsts: Array) -> pa.Table:
    """The two inputs may use the same ids, so each id comes with its side. Collective."""
    names = Names.chain([source.names for source in sources])
    columns = {"id": names.take(rows), "group": names.take(firsts)}
    if len(sources) > 1:
        sides, left = pa.array(["left", "right"], TEXT), len(sources[0].names)
        columns |= {"side": sides.take((rows >= left) * 1), "group_side": sides.take((firsts >= left) * 1)}
    if texts := [source.texts for source in sources if source.texts is not None]:
        columns["text"] = Names.chain(texts).take(rows)
    return pa.table(columns)


def group_result(sources: Sequence[Source], firsts: Array) -> Result:
    """`firsts` is by row, in an equal range on each rank. Collective."""
    count = sum(len(source.names) for source in sources)
    bands, own = banded(count, rows_per_piece(2))
    table = group_table(sources, rows := np.arange(own.start, own.stop), fetched(firsts, equal_bounds(count), rows))
    return Result(
        table.schema, Pieces.of(bands.then(lambda band: table[band.start - own.start : band.stop - own.start]))
    )


def refuse_repeated_ids(name: str, ids: Names, use: str) -> None:
    """Collective."""
    own, rows = Routed(homes_by_hash(ids.own), ids.own, np.arange(ids.start, ids.stop)).arrived
    counts, found = own.value_counts(), []
    if len(counts) < len(own):
        commonest = counts.field(0)[most := int(counts.field(1).to_numpy().argmax())]
        found = [(-counts.field(1)[most].as_py(), rows[own.index(commonest).as_py()], commonest.as_py())]
    if found := [entry for entries in world().allgather(found) for entry in entries]:
        repeated = min(found)[2]
        raise InputError(
            f"{name}: the id {repeated!r} is repeated, so it cannot name {use}; give each row an --id of its own"
        )


class SimilarPairs(Result, GraphSource):
    """The pairs that `similar` found.

    As a graph, they are undirected edges among all the rows, matched or not, with the similarity as their strength.
    Distances give edges of no weight.
    """

    def __init__(self, sources: Sequence[Source], query: Query, pieces: Pieces) -> None:
        super().__init__(pair_table(sources, query, Entries.join([])).schema, _pair_tables(sources, query, pieces))
        self._sources, self._query, self._pairs = sources, query, pieces

    @overload
    def to_scipy(self, root: None = None, *, distances: bool = ...) -> "scipy.sparse.csr_array": ...
    @overload
    def to_scipy(self, root: int, *, distances: bool = ...) -> "scipy.sparse.csr_array | None": ...
    def to_scipy(self, root: int | None = None, *, distances: bool = False) -> "scipy.sparse.csr_array | None":
        """A sparse matrix with a row for each row of the input, in its order. For one input it is symmetric.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            distances: Hold 1 - similarity or the distance, with the zeros stored and the nearest first, as
                scikit-learn's metric="precomputed" expects.
        """
        import scipy.sparse

        with self._job.running("to_scipy"), statistics.phase("gather"):
            if distances and self._query.measure == DOT:
                raise InputError("dot products are not bounded by 1, so they make no distances; use cosine")
            pairs = Entries.join([p for wave in self._pairs.stream(lambda p: p, checked_root(root)) for p in wave])
            is_similarity = self._query.measure != EUCLIDEAN
            rows, columns = (len(self._sources[side].names) for side in (0, -1))
            if len(self._sources) > 1:
                pairs = Entries(pairs.rows, pairs.columns - np.int32(rows), pairs.values)
            else:
                own = np.arange(rows * distances, dtype=np.int32)
                pairs = Entries.join([pairs.mirrored(), Entries(own, own, np.full(len(own), float(is_similarity)))])
            pairs = pairs.take(np.unique(pairs.rows.astype(np.int64) << 31 | pairs.columns, return_index=True)[1])
            pairs = pairs.take(np.lexsort((-pairs.values, pairs.rows))) if distances else pairs
            offsets = np.searchsorted(pairs.rows, np.arange(rows + 1)).astype(np.int32 if len(pairs) < 2**31 else int)
            values = is_similarity - pairs.values if distances or not is_similarity else pairs.values
            return answer(scipy.sparse.csr_array((values, pairs.columns, offsets), (rows, columns)), root)

    def _as_graph(self) -> GraphData:
        check_ranks(self._job.ranks, "a result")
        ids = Names.chain([source.names for source in self._sources])
        refuse_repeated_ids("the rows of similar", ids, "a node")
        mixed = Routed(homes_by_hash(ids.own), ids.own)  # since the sort needs random shares
        names, nodes = in_node_order(mixed.arrived[0], ignore_case=False, as_written=True)
        nodes, found = mixed.back(nodes), self._pairs.fetch(slice(0, self._pairs.count))
        ends = [] if world().size == 1 else [np.union1d(pairs.rows, pairs.columns) for pairs in found.mine()]
        rows = IntegerSet(ends, sum(map(len, ends)), len(ids)) if world().size > 1 else None
        nodes = nodes if rows is None else fetched(nodes, ids.bounds, rows.members)
        homes = Splits.of(range(len(found))).dealt()

        def cut(pairs: Entries) -> Iterator[tuple[int, Entries]]:
            """Each of two rows may be among the other's best, so such twins must meet."""
            one, other = (nodes[own if rows is None else rows.places(own)] for own in (pairs.rows, pairs.columns))
            edges = Entries(np.minimum(one, other), np.maximum(one, other), pairs.values)
            return edges.by_label(edges.rows.astype(np.int64) * len(homes) // len(names))

        arrived = shuffle("read", found, cut, homes.owners)
        edges = hold("read", homes, lambda _, home: Entries.of_stored(arrived.pop(home, [])).sorted(np.maximum))
        if not (weighted := self._query.measure != EUCLIDEAN):
            edges = edges.then(lambda own: Entries(own.rows, own.columns))
        arcs = Matrix("the similar pairs", (len(names), len(names)), BothWays.of_edges(edges))
        return GraphData(names, arcs, directed=False, weighted=weighted, holds_strengths=weighted)
