"""A graph, wherever it comes from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.matrix import BothWays, Entries, Matrix, each_way
from mapfold.data.needs import require_nodes
from mapfold.data.nodes.spread import Counting, Names
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import check_ranks
from mapfold.runtime.memory.reservations import keep


@dataclass(frozen=True)
class GraphData:
    """A graph that has been read. Its names and its arcs are spread over the ranks."""

    node_names: Names  # in node order
    arcs: Matrix  # an undirected edge is there both ways; parallel edges are not merged
    directed: bool
    weighted: bool
    no_edge: float = np.inf  # in `arcs.dense`
    notes: list[str] = field(default_factory=list)
    holds_lengths: bool = False  # whether the kind of source says that the weights are lengths
    holds_counts: bool = False  # whether it says that they count an edge's repeats, and so are no lengths
    holds_strengths: bool = False  # whether it says that more is closer
    ignores_case: bool = False
    is_cut: bool = False  # whether it is only the largest component of what was read

    def __len__(self) -> int:
        return len(self.node_names)

    @property
    def names(self) -> pa.Array:
        """All of them, once `node_names` has gathered them."""
        return self.node_names.whole

    @property
    def name(self) -> str:
        return self.arcs.name

    def description(self) -> str:
        direction = "directed" if self.directed else "undirected"
        return f"{len(self):,} nodes, {direction}, {'weighted' if self.weighted else 'unweighted'}"

    def identity(self) -> dict[str, str]:
        """For a checkpoint. Collective."""
        return {"the kind of graph": self.description(), "the graph": self.arcs.fingerprint()}

    def as_undirected(self) -> "GraphData":
        arcs = replace(self.arcs, entries=BothWays.of_edges(self.arcs.entries), dense=None)
        return replace(self, arcs=arcs, directed=False)

    def for_paths(self) -> "GraphData":
        """With weights that may be added up along a path."""
        if self.holds_strengths and self.weighted:
            raise InputError(f"the weights of {self.name} are strengths, which are no lengths; give --unweighted")
        return self.as_unweighted() if self.holds_counts else self

    def as_unweighted(self) -> "GraphData":
        entries = each_way(self.arcs.entries, lambda part: Entries(part.rows, part.columns))
        return replace(self, arcs=replace(self.arcs, entries=entries, dense=None), weighted=False)


class GraphSource(ABC):
    """What jobs take as a graph, while its edges stay where they are."""

    @abstractmethod
    def _as_graph(self) -> GraphData:
        """Collective."""


class Graph(GraphSource):
    """What `mf.read_graph` returns: a graph that any number of jobs can use.

    It keeps what `distances` and `route` prepare, for their later calls.
    `mapfold.toolkit.PartitionedGraph` gives its edges.
    """

    def __init__(self, data: GraphData) -> None:
        self._data, self._ranks = data, world()
        self._prepared: dict[Any, Any] = {}  # what jobs keep for later calls

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<Graph {self._data.name}: {self._data.description()}>"

    @property
    def nodes(self) -> list[Any]:
        """The names of the nodes, in node order."""
        return list(self._data.names.to_pylist())

    @property
    def directed(self) -> bool:
        """Whether its edges lead one way."""
        return self._data.directed

    @property
    def weighted(self) -> bool:
        """Whether its edges have weights."""
        return self._data.weighted

    def _as_graph(self) -> GraphData:
        check_ranks(self._ranks, "a Graph")
        return self._data


def all_names_bytes(graph: GraphData) -> float:
    """A rank's share of what `gather_names` takes. Collective."""
    return max(world().total(graph.node_names.nbytes), 8 * len(graph)) / world().node_size


def gather_names(graph: GraphData) -> None:
    """So that every rank can read `graph.names`. Collective."""
    size = all_names_bytes(graph)
    require_nodes(graph.name, size, len(graph))
    graph.node_names.gather()
    keep(f"the names of {graph.name}", size)


def numbered_graph(arcs: Matrix, *, directed: bool, weighted: bool) -> GraphData:
    """A graph whose nodes are a matrix's rows."""
    names = Counting(arcs.first, arcs.shape[0])
    return GraphData(names, replace(arcs, entries=each_way(arcs.entries, finite_edges)), directed, weighted)


def finite_edges(entries: Entries) -> Entries:
    """An infinite weight is no edge."""
    if entries.stated is None or entries.stated.max(initial=0) < np.inf:
        return entries
    return entries.take(entries.stated < np.inf)
