"""A graph whose nodes are divided among the ranks, for jobs that work in rounds on values by node.

A rank holds the edges that leave its own nodes. The other nodes that those edges reach are its ghosts, and the lists of
who sends which ghosts' values to whom are made once. A `pull` or a `push` then sends one value for each ghost.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.data.graph import gather_names
from mapfold.data.matrix import Entries
from mapfold.data.read_options import ReadOptions, with_own_options
from mapfold.io.name_list import read_node_weights
from mapfold.io.read_graph import open_graph
from mapfold.jit.integer_set import IntegerSet
from mapfold.mapreduce.columns.column import compacted
from mapfold.mapreduce.columns.fields import as_column
from mapfold.results.forecast import forecast, node_table_size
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
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.threads import parallel
from mapfold.tables.dense_updates import Overflows, Updates, dense_accumulator
from mapfold.toolkit.adjacency import Adjacency, arrange
from mapfold.toolkit.locality import locality_order
from mapfold.toolkit.ownership import ByNode, Listed, Order, Scattered

R = TypeVar("R")

_NODE_BYTES, _EDGE_BYTES, _WEIGHT_BYTES, _GHOST_BYTES = 32, 4, 8, 32
#: Sums of int64 cannot wrap while the ranks' largest, in these units, add up to less than `_SAFE_UNITS`.
_UNIT_BITS, _SAFE_UNITS = 24, 1 << 39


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
        node_bytes: What the job will hold for each node, for the memory check.
        edge_bytes: What it will hold for each edge. That counts twice if there are weights.

    Attributes:
        size: The number of nodes in the whole graph.
        edge_count: The number of edges in all partitions.
        directed: Whether the edges lead one way.
        weighted: Whether the input has weights.
        weight_range: The least and the greatest weight.
        nodes: The numbers of this rank's own nodes. An array "by own node" has a value for each.
        visible: The numbers of those, and then of the other nodes that their edges reach.
        parts: This rank's edges, as an `Adjacency` for each of its partitions.
    """

    def __init__(
        self,
        source: Any,
        *,
        edges: Literal["out", "both", "either"] = "out",
        weighted: bool = True,
        placement: Literal["range", "hash"] = "range",
        node_bytes: float = 32,
        edge_bytes: float = 0,
    ) -> None:
        with collective("PartitionedGraph"):
            check_choice("edges", edges, ("out", "both", "either"))
            check_choice("placement", placement, ("range", "hash"))
            source, reading = with_own_options(source, ReadOptions())
            if edges != "out":
                reading = replace(reading, directed=edges == "either")
            if not weighted and reading.weight_column is None:
                reading = replace(reading, unweighted=True)
            self._node_bytes, self._edge_bytes, self._encoding = _NODE_BYTES + node_bytes, edge_bytes, reading.encoding
            graph = open_graph(source, reading, self._needs, all_names=False)
            self._ranks = world()
            identify(graph.identity)
            self._graph = graph if weighted else graph.as_unweighted()
            self.size, self.directed, self.weighted = (
                len(graph),
                graph.directed and edges == "out",
                self._graph.weighted,
            )
            self._survey()
            self._arrange(Scattered(self.size) if placement == "hash" else Order())

    def map(self, function: Callable[[Adjacency], R]) -> list[R]:
        """Call function(part) for each of this rank's partitions, on its threads. Returns their answers.

        Args:
            function: It may write to the `part.nodes` of an array by own node.
        """
        statistics.count("tasks_run", len(self.parts))
        return parallel(function, self.parts)

    def pull(self, values: Array) -> Array:
        """A new array with the value of each visible node, which `part.neighbours` indexes. Collective.

        Args:
            values: An array by own node.
        """
        self._check("pull", values)
        ghosts = world().exchange({rank: values[own] for rank, own in self._wanted.items()})
        return np.concatenate([values, *ghosts.values()])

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
        outgoing = ((rank, totals.states[span]) for rank, span in self._ghosts.items())
        units = _units(totals.states, overflows) if how == "sum" and kind == np.int64 else 0
        may_wrap = world().deliver(outgoing, received.__setitem__, number=units) >= _SAFE_UNITS
        for rank, states in received.items():
            combine.merge(totals.states, self._wanted[rank], states)
        if may_wrap:
            overflows.settle()
        return combine.finish(totals.states[: len(self.nodes)])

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
        places = np.minimum(np.searchsorted(nodes, self.nodes), len(nodes) - 1)
        return np.where(nodes[places] == self.nodes, shares[places], 0)

    def by_locality(self) -> "PartitionedGraph":
        """The same graph with neighbours placed on one rank, or this one if that gains nothing. Collective.

        It takes as long as dozens of rounds. `fetch(values, other.nodes)` carries values over. It needs a label for
        every node on every rank, so a large graph stays as it is if a rank has fewer than two edges for each.
        """
        self._check("by_locality")
        if world().size == 1 or (order := locality_order(self._graph.arcs.entries, self.size, self.edge_count)) is None:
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
            empty = pa.table([pa.array([], names.type), *(values[:0] for values in own)], ["node", *columns])
            return Result(empty.schema, Pieces.of(bands.then(lambda band: pa.table(band[1], empty.column_names))))

    def _needs(self, nodes: float, arcs: float) -> float:
        divided = self._node_bytes * nodes + (_EDGE_BYTES + _WEIGHT_BYTES + 2 * self._edge_bytes) * arcs
        return divided / world().size + _ghost_bytes(nodes, arcs)

    def _survey(self) -> None:
        """Finds the number of edges and the range of the weights, and checks the memory."""

        def measure(part: Entries) -> tuple[int, float, float, list[int]]:
            if not len(part) or part.stated is None:
                return (len(part), 1, 1, []) if len(part) else (0, np.inf, 0, [])
            at = part.stated.argmin()
            return len(part), float(part.stated[at]), float(part.stated.max()), [part.rows[at], part.columns[at]]

        graph = self._graph
        counts, lows, highs, lightest = zip(*graph.arcs.survey(measure) or [(0, 1, 1, [])], strict=True)
        if ends := next((ends for low, ends in zip(lows, lightest, strict=True) if low < 0), None):
            source, target = graph.node_names.take(np.array(ends)).to_pylist()
            raise InputError(
                f"{graph.name}: the edge from {source} to {target} has a negative weight, which this job cannot use; "
                "remove such edges, or give --unweighted"
            )
        self.edge_count = sum(counts)
        self.weight_range: tuple[float, float] = (min(lows), max(highs)) if self.edge_count else (1, 1)
        edge_bytes = _EDGE_BYTES + self._edge_bytes
        if self.weight_range != (1, 1):
            edge_bytes += _WEIGHT_BYTES + self._edge_bytes
        require(
            f"the {self.size:,} nodes and {self.edge_count:,} edges of {graph.name}",
            divided=self._node_bytes * self.size + edge_bytes * self.edge_count,
            each=_ghost_bytes(self.size, self.edge_count),
        )
        last = graph.node_names.take(np.arange(max(self.size - 1024, 0), self.size * (world().rank == 0)))
        forecast(node_table_size(last, ["value"], self.size))

    def _arrange(self, order: Order) -> None:
        arcs, weighted = self._graph.arcs.entries, self.weight_range != (1, 1)
        self._ownership, self.parts = arrange(arcs, self.size, self.edge_count, order, weighted=weighted)
        self.nodes = self.visible = self._ownership.own_nodes()
        #: By rank: where its nodes lie among the visible ones, and the own nodes that are its ghosts.
        self._ghosts: dict[int, slice] = {}
        self._wanted: dict[int, Array] = {}
        if world().size > 1:
            with statistics.phase("arrange"):
                self._find_ghosts()

    def _find_ghosts(self) -> None:
        """Also turns the neighbours from positions into indices of visible nodes."""
        own, ends = self._ownership.own, [part.neighbours for part in self.parts]
        reached = IntegerSet(ends, sum(map(len, ends)), self.size)
        first, stop = np.searchsorted(reached.members, [own.start, own.stop])
        ghosts = np.delete(reached.members, slice(first, stop))
        indices = np.arange(len(self.nodes), len(self.nodes) + len(ghosts), dtype=np.int32)
        indices = np.concatenate([indices[:first], reached.members[first:stop] - np.int32(own.start), indices[first:]])
        parallel(lambda neighbours: indices.take(reached.places(neighbours), out=neighbours, mode="clip"), ends)
        self.visible = np.concatenate([self.nodes, self._ownership.order.nodes(ghosts)])
        cuts = np.searchsorted(ghosts, self._ownership.rank_bounds).tolist()
        runs = {rank: (start, stop) for rank, (start, stop) in enumerate(pairwise(cuts)) if start < stop}
        self._ghosts = {rank: slice(len(self.nodes) + a, len(self.nodes) + b) for rank, (a, b) in runs.items()}
        asked = world().exchange({rank: ghosts[start:stop] for rank, (start, stop) in runs.items()})
        self._wanted = {rank: positions - np.int32(own.start) for rank, positions in asked.items()}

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


def _ghost_bytes(nodes: float, arcs: float) -> float:
    return _GHOST_BYTES * min(nodes, arcs / world().size) * (1 - 1 / world().size)


def _units(sums: Array, overflows: Overflows) -> int:
    if overflows:
        return _SAFE_UNITS
    return 1 + (max(int(sums.max(initial=0)), -int(sums.min(initial=0))) >> _UNIT_BITS) if world().size > 1 else 0
