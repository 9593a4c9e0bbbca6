"""A graph, wherever it comes from."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from mapfold.formats.matrix import Entries, Matrix
from mapfold.formats.room import require_nodes


@dataclass(frozen=True, repr=False)
class Graph:
    """What `mf.read_graph` returns. Every rank has the names; the arcs are spread over the ranks."""

    names: pa.Array  # in node order
    arcs: Matrix  # an undirected edge is there both ways; parallel edges are not merged
    directed: bool
    weighted: bool
    no_edge: float = np.inf  # in `arcs.dense`
    notes: list[str] = field(default_factory=list)
    holds_lengths: bool = False  # whether the kind of source says that the weights are lengths
    holds_counts: bool = False  # whether it says that they count an edge's repeats, and so are no lengths
    ignores_case: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Graph {self.name}: {self.description()}>"

    @property
    def name(self) -> str:
        return self.arcs.name

    @property
    def nodes(self) -> list[int] | list[str]:
        return list(self.names.to_pylist())

    def description(self) -> str:
        direction = "directed" if self.directed else "undirected"
        return f"{len(self):,} nodes, {direction}, {'weighted' if self.weighted else 'unweighted'}"

    def identity(self) -> dict[str, str]:
        """For a checkpoint. Collective."""
        return {"the kind of graph": self.description(), "the graph": self.arcs.fingerprint()}

    def as_undirected(self) -> "Graph":
        arcs = replace(self.arcs, entries=self.arcs.entries.then(Entries.mirrored), dense=None)
        return replace(self, arcs=arcs, directed=False)

    def for_paths(self) -> "Graph":
        return self.as_unweighted() if self.holds_counts else self

    def as_unweighted(self) -> "Graph":
        entries = self.arcs.entries.then(lambda part: Entries(part.rows, part.columns))
        return replace(self, arcs=replace(self.arcs, entries=entries, dense=None), weighted=False)


def numbered_graph(arcs: Matrix, *, directed: bool, weighted: bool) -> Graph:
    """A graph whose nodes are a matrix's rows."""
    require_nodes(arcs.name, 8 * arcs.shape[0], arcs.shape[0])
    names = pa.array(np.arange(arcs.first, arcs.first + arcs.shape[0]))
    return Graph(names, replace(arcs, entries=arcs.entries.then(finite_edges)), directed, weighted)


def finite_edges(entries: Entries) -> Entries:
    """An infinite weight is no edge."""
    if entries.stated is None or entries.stated.max(initial=0) < np.inf:
        return entries
    return entries.take(entries.stated < np.inf)
