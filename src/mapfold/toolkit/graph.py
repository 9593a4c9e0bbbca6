"""A graph whose nodes are divided among the ranks, for jobs that work in rounds on values by node.

A rank holds the edges that leave its own nodes, and sees the nodes that those reach (`ghosts.py`).
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.data.graph import all_names_bytes, gather_names
from mapfold.data.matrix import BothWays, Entries
from mapfold.data.read_options import ColumnName, ReadOptions, with_own_options
from mapfold.io.name_list import read_node_weights
from mapfold.io.node_labels import read_node_labels
from mapfold.io.read_graph import open_graph
from mapfold.mapreduce.columns.column import compacted
from mapfold.mapreduce.columns.fields import as_column
from mapfold.results.forecast import forecast, is_forecast_wanted, node_table_size
from mapfold.results.pieces import Pieces, rows_per_piece
from mapfold.results.result import Result
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.flags import flag
from mapfold.runtime.job import check_ranks, collective, refuse_in_task
from mapfold.runtime.memory.reservations import hold
from mapfold.runtime.splits import Splits
from mapfold.runtime.threads import parallel
from mapfold.tables.dense_updates import Overflows, Updates, dense_accumulator
from mapfold.toolkit.adjacency import Adjacency, arrange, joined
from mapfold.toolkit.ghosts import all_nodes, reached
from mapfold.toolkit.locality import locality_order
from mapfold.toolkit.ownership import ByNode, Listed, Order, Scattered
from mapfold.toolkit.survey import survey

R = TypeVar("R")

_DIRECTIONS = {"out": None, "both": False, "either": True}
_NODE_BYTES, _EDGE_BYTES, _WEIGHT_BYTES, _GHOST_BYTES = 32, 4, 8, 32
#: Sums of int64 cannot wrap while the ranks' largest, in these units, add up to less than `_SAFE_UNITS`.
_UNIT_BITS, _SAFE_UNITS = 24, 1 << 39


class _Owner:
    """The memory of a graph is charged for as long as it, or a rearranged copy, holds this."""


class PartitionedGraph:
    """Reads a graph, and divides its nodes and their edges among the ranks. Making one is collective.

    A node's number is its place in node order. Which rank owns a node depends on the ranks, so a job gives the same
    result on any ranks only if it goes by nodes' numbers, and not by their places in a rank's arrays.

    Args:
        source: The job's `GraphOptions`, or what `mf.read_graph` gave, or any graph that needs no options to read.
        edges: "out" gives each node the edges that leave it. "both" ignores direction, and gives an edge to both its
            ends. "either" ignores direction too, and gives it to at least one.
        weighted: False ignores the weights, so that the user is not asked about them. They may not be negative.
        placement: "range" gives a rank a range of nodes, and "hash" scatters them.
        replicated: For a job that keeps a value for every node on every rank. All nodes are then visible, in node
            order, so `part.neighbours` are their numbers.
        loops: False leaves out the edges from a node to itself.
        repeats: False counts a repeated edge once, if there are no weights. Where direction is ignored, it also counts
            each edge once if the input lists them all both ways.
        node_bytes: What the job will hold for each node, for the memory check.
        edge_bytes: What it will hold for each edge. That counts twice if there are weights.
        ghost_bytes: What it will hold for each node of another rank that its edges reach.
        gathered_bytes: What one rank may later need for each edge of the whole graph. Only the budget that a refusal
            advises allows for it.

    Attributes:
        size: The number of nodes in the whole graph.
        edge_count: The number of edges in all partitions.
        directed: Whether the edges lead one way.
        weighted: Whether the input has weights.
        weight_range: The least and the greatest weight.
        nodes: The numbers of this rank's own nodes. An array "by own node" has a value for each.
        visible: The numbers of those, and then of the other nodes that their edges reach; if replicated, of all nodes.
        own: Where the own nodes lie among the visible ones, as a slice.
        parts: This rank's edges, as an `Adjacency` for each of its partitions.
    """

    parts: list[Adjacency]

    def __init__(
        self,
        source: Any,
        *,
        edges: Literal["out", "both", "either"] = "out",
        weighted: bool = True,
        placement: Literal["range", "hash"] = "range",
        replicated: bool = False,
        loops: bool = True,
        repeats: bool = True,
        node_bytes: float = 32,
        edge_bytes: float = 0,
        ghost_bytes: float = 0,
        gathered_bytes: float = 0,
    ) -> None:
        with collective("PartitionedGraph"):
            check_choice("edges", edges, ("out", "both", "either"))
            check_choice("placement", placement, ("range", "hash"))
            if replicated and placement != "range":
                raise InputError("a replicated graph keeps its nodes in their order; leave placement= out")
            self._is_replicated, self._loops, self._repeats = replicated, loops, repeats
            source, reading = with_own_options(source, ReadOptions(directed=_DIRECTIONS[edges]))
            if not weighted and reading.weight_column is None:
                reading = reading.but(unweighted=True)
            self._node_bytes, self._edge_bytes, self._ghost_bytes = node_bytes, edge_bytes, ghost_bytes
            self._gathered_bytes, self._owner = gathered_bytes, _Owner()
            self._encoding = reading.encoding
            graph = open_graph(source, reading, self._needs, all_names=False)
            self._ranks = world()
            identify(graph.identity)
            self._graph = graph if weighted else graph.as_unweighted()
            self.size, self.weighted = len(graph), self._graph.weighted
            self.directed = graph.directed and edges == "out"
            arcs = self._graph.arcs.entries
            self._survey(arcs.edges if edges == "either" and isinstance(arcs, BothWays) else arcs)
            self._arrange(Scattered(self.size) if placement == "hash" else Order())

    def map(self, function: Callable[[Adjacency], R]) -> list[R]:
        """Call function(part) for each of this rank's partitions, on its threads. Returns their answers.

        Args:
            function: It may write to the `part.nodes` of an array by own node.
        """
        statistics.count("tasks_run", len(self.parts))
        return parallel(function, self.parts)

    def degrees(self) -> Array:
        """The number of edges of each own node."""
        return np.concatenate([np.diff(part.offsets) for part in self.parts])

    def joined(self) -> Adjacency:
        """All of this rank's edges as one partition, for a kernel that follows them from node to node.

        `parts` then share its memory.
        """
        if len(self.parts) == 1:
            return self.parts[0]
        whole, self.parts = joined(self.parts)
        return whole

    def pull(self, values: Array) -> Array:
        """A new array with the value of each visible node, which `part.neighbours` indexes. Collective.

        Args:
            values: An array by own node.
        """
        self._check("pull", values)
        seen = np.empty((len(self.visible), *values.shape[1:]), values.dtype)
        seen[self.own] = values
        self._ghosts.refresh(seen)
        return seen

    def refresh(self, seen: Array) -> None:
        """As `pull`, in place, which spares a loop the copies. Collective.

        Args:
            seen: An array by visible node. The values of other ranks' nodes become those that their owners have.
        """
        self._check("refresh")
        if len(seen) != len(self.visible):
            raise InputError(
                f"refresh takes a value for each of {len(self.visible):,} visible nodes, not {len(seen):,}"
            )
        self._ghosts.refresh(seen)

    def push(
        self,
        messages: Callable[[Adjacency], tuple[Array, Array]],
        how: Literal["sum", "min", "max"],
        dtype: npt.DTypeLike,
    ) -> Array:
        """Send values to nodes, and combine each node's exactly. Returns an array by own node. Collective.

        Args:
            messages: Called as by `map`. It returns the receivers, as indices like those in `part.neighbours`, and a
                number for each. Threads gain most if the receivers are in rising order.
            how: A node that gets nothing has 0 for "sum", and otherwise the far end of the type's range.
            dtype: The type of the numbers. Sums are int64 or float64.
        """
        self._check("push")
        check_choice("how", how, ("sum", "min", "max"))
        kind, overflows = np.dtype(dtype), Overflows()
        if how == "sum":
            kind = np.dtype(np.float64 if kind.kind == "f" else np.int64)
        combine = dense_accumulator(how, (), kind, overflows, self.visible)
        assert combine is not None
        totals = Updates(combine, len(self.visible))

        def send(part: Adjacency) -> None:
            receivers, values = map(np.asarray, messages(part))
            if not receivers.size and not values.size:
                return
            if receivers.shape != values.shape or not _are_below(receivers, len(self.visible)):
                raise InputError("push takes indices into graph.visible, and one number for each")
            totals.add(receivers, values.astype(kind, casting="same_kind", copy=False))

        self.map(send)
        received: dict[int, Array] = {}
        outgoing = ((rank, totals.states[span]) for rank, span in self._ghosts.spans.items())
        units = _units(totals.states, overflows) if how == "sum" and kind == np.int64 else 0
        may_wrap = world().deliver(outgoing, received.__setitem__, number=units) >= _SAFE_UNITS
        for rank, states in received.items():
            combine.merge(totals.states, self._ghosts.indices_for(rank), states)
        if may_wrap:
            overflows.settle()
        return combine.finish(totals.states[self.own])

    def fetch(self, values: Array, nodes: Array) -> Array:
        """The values of any nodes, such as those that a label points to. Collective.

        Args:
            values: An array by own node.
            nodes: The numbers of the nodes that this rank wants.
        """
        self._check("fetch", values)
        return self._ownership.fetch(values, self._numbers(nodes))

    def by_node(self, values: Array) -> ByNode:
        """Marks an array for the state of `rounds`, which restores it in place.

        Args:
            values: An array by own node. Change it in place.
        """
        self._check("by_node", values)
        return ByNode(self._ownership, values)

    def names(self, nodes: Array) -> pa.Array:
        """The names that the input gives to these nodes. Collective.

        Args:
            nodes: Their numbers.
        """
        self._check("names")
        return self._graph.node_names.take(self._numbers(nodes))

    def shares(self, source: Any, option: str) -> Array:
        """Each own node's share of the weights that a user has given to some nodes. The shares add up to 1. Collective.

        Args:
            source: A file or a list of names, which weigh 1 each, or a file or a dict of names and weights.
            option: The keyword that took it, for messages.
        """
        self._check("shares")
        gather_names(self._graph)
        nodes, shares = read_node_weights(source, self._graph, self._encoding, flag(option))
        identify(lambda: {flag(option): fingerprint(checksum(nodes, shares))})
        return self._of_own(nodes, shares, 0)

    def labels(self, source: Any, option: str, column: ColumnName | None = None) -> tuple[Array, pa.Array]:
        """The labels that a user has given to some nodes. Collective.

        Returns each own node's place among the distinct labels, or -1, and those labels in order.

        Args:
            source: A file or a table of names and labels, or a dict.
            option: The keyword that took it, for messages.
            column: That of the labels, in a table that has several others.
        """
        self._check("labels")
        gather_names(self._graph)
        nodes, classes, labels = read_node_labels(source, self._graph, self._encoding, flag(option), column)
        identify(lambda: {flag(option): fingerprint(checksum(nodes, classes))})
        return self._of_own(nodes, classes, -1), labels

    def ignore_direction(self, edge_bytes: float = 0) -> None:
        """Become what `edges="both"` would give, without reading the input again. Nodes may change owners. Collective.

        Args:
            edge_bytes: What the job will hold for each edge from now on.
        """
        self._check("ignore_direction")
        if self.directed:
            self.directed, self.parts, self._edge_bytes = False, [], edge_bytes
            self._survey(BothWays.of_edges(self._arcs))
            self._arrange(self._ownership.order)

    def by_locality(self) -> "PartitionedGraph":
        """The same graph with neighbours placed on one rank, or this one if that gains nothing. Collective.

        It takes as long as dozens of rounds. `fetch(values, other.nodes)` carries values over. It needs a label for
        every node on every rank, so a large graph stays as it is if a rank has fewer than two edges for each.
        """
        self._check("by_locality")
        if world().size == 1 or self._is_replicated:
            return self
        if (order := locality_order(self._arcs, self.size, self.edge_count)) is None:
            return self
        (placed := copy.copy(self))._arrange(Listed(order))
        return placed

    def result(self, columns: Mapping[str, Array | pa.Array]) -> Result:
        """A table of `node` and these columns, in node order. Collective.

        Args:
            columns: Arrays by own node, by name.
        """
        self._check("result")
        with collective("result"):
            columns = {name: as_column(values, f"the column {name!r}") for name, values in columns.items()}
            for name, values in columns.items():
                self._check("result", values)
                if name == "node" or getattr(values, "ndim", 1) != 1:
                    raise InputError(f"a result's columns are flat arrays, and none is named 'node'; change {name!r}")
            names, own = self._graph.node_names, [compacted(values) for values in columns.values()]
            bands = self._ownership.in_node_order(own, rows_per_piece(1 + len(columns)), names)
            kinds = (values.type if isinstance(values, pa.Array) else pa.array(values[:0]).type for values in own)
            schema = pa.schema(list(zip(["node", *columns], [names.type, *kinds], strict=True)))
            return Result(schema, Pieces.of(bands.then(lambda band: pa.Table.from_arrays(band[1], schema=schema))))

    def _of_own(self, nodes: Array, values: Array, default: float) -> Array:
        """From the values of some nodes, which are in order."""
        places = np.minimum(np.searchsorted(nodes, self.nodes), len(nodes) - 1)
        return np.where(nodes[places] == self.nodes, values[places], default)

    def _needs(self, nodes: float, arcs: float) -> float:
        divided, each = self._bytes(nodes, arcs, weighted=True)
        return divided / world().size + each + self._gathered_bytes * arcs

    def _bytes(self, nodes: float, arcs: float, *, weighted: bool) -> tuple[float, float]:
        """Those that the ranks divide, and those that each holds besides."""
        divided = _NODE_BYTES * nodes + (_EDGE_BYTES + self._edge_bytes) * arcs
        if weighted:
            divided += (_WEIGHT_BYTES + self._edge_bytes) * arcs
        if self._is_replicated:
            return divided, self._node_bytes * nodes
        ghosts = min(nodes, arcs / world().size) * (1 - 1 / world().size)
        return divided + self._node_bytes * nodes, (_GHOST_BYTES + self._ghost_bytes) * ghosts

    def _survey(self, arcs: Splits[Entries]) -> None:
        """Finds the number of edges and the range of the weights, and checks the memory."""
        graph = self._graph
        self._arcs, found = survey(arcs, may_be_mirrored=not self._repeats)
        if found.least < 0:
            source, target = graph.node_names.take(np.array(found.lightest)).to_pylist()
            raise InputError(
                f"{graph.name}: the edge from {source} to {target} has a negative weight, which this job cannot use; "
                "remove such edges, or give --unweighted"
            )
        self.edge_count = found.count
        self.weight_range: tuple[float, float] = (found.least, found.greatest)
        divided, each = self._bytes(self.size, self.edge_count, weighted=self.weight_range != (1, 1))
        what = f"the {self.size:,} nodes and {self.edge_count:,} edges of {graph.name}"
        gathered = all_names_bytes(graph) + self._gathered_bytes * self.edge_count  # `labels` and `shares` gather names
        hold(what, divided=divided, each=each, later=divided / world().size + each + gathered, owner=self._owner)
        if is_forecast_wanted():
            last = graph.node_names.take(np.arange(max(self.size - 1024, 0), self.size * (world().rank == 0)))
            forecast(node_table_size(last, ["value"], self.size))

    def _arrange(self, order: Order) -> None:
        kept = {"loops": self._loops, "repeats": self._repeats or self.weighted}
        self._ownership, self.parts = arrange(
            self._arcs, self.size, self.edge_count, order, weighted=self.weight_range != (1, 1), **kept
        )
        if not all(kept.values()):
            self.edge_count = world().total(sum(len(part.neighbours) for part in self.parts))
        with statistics.phase("arrange"):
            self._ghosts = all_nodes(self._ownership) if self._is_replicated else reached(self._ownership, self.parts)
        self.visible, self.own = self._ghosts.visible, self._ghosts.own
        self.nodes = self.visible[self.own]

    def _check(self, call: str, values: Array | pa.Array | None = None) -> None:
        refuse_in_task(call)
        check_ranks(self._ranks, "a PartitionedGraph")
        if values is not None and len(values) != len(self.nodes):
            raise InputError(
                f"{call} takes a value for each of the rank's {len(self.nodes):,} nodes, not {len(values):,}"
            )

    def _numbers(self, nodes: Any) -> Array:
        numbers = np.asarray(nodes) if np.size(nodes) else np.empty(0, np.int32)
        if not _are_below(numbers, self.size):
            raise InputError(f"the numbers of nodes are whole numbers from 0 to {self.size - 1:,}")
        return numbers


def _are_below(indices: Array, stop: int) -> bool:
    is_flat = indices.ndim == 1 and indices.dtype.kind in "iu"
    return is_flat and (not len(indices) or bool(indices.min() >= 0 and indices.max() < stop))


def _units(sums: Array, overflows: Overflows) -> int:
    if overflows:
        return _SAFE_UNITS
    return 1 + (max(int(sums.max(initial=0)), -int(sums.min(initial=0))) >> _UNIT_BITS) if world().size > 1 else 0
