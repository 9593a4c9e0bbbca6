"""A graph whose nodes are divided among the ranks, for jobs that work in rounds on values by node.

A rank holds the edges that leave its own nodes. The other nodes that those edges reach are its ghosts, and the lists of
who sends which ghosts' values to whom are made once. A `pull` or a `push` then sends one value for each ghost.
"""

import copy
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.data.matrix import Entries
from mapfold.data.read_options import ReadOptions, with_own_options
from mapfold.io.name_list import read_node_weights
from mapfold.io.read_graph import open_graph
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import hashes_of
from mapfold.mapreduce.columns.column import compacted
from mapfold.mapreduce.columns.fields import as_column
from mapfold.results.forecast import forecast, node_table_size
from mapfold.results.result import Pieces, Result, rows_per_piece
from mapfold.runtime import statistics
from mapfold.runtime.arrays import Array
from mapfold.runtime.checkpoint.records import checksum
from mapfold.runtime.checkpoint.resume import fingerprint, identify
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError, check_choice
from mapfold.runtime.flags import flag
from mapfold.runtime.job import collective, refuse_in_task
from mapfold.runtime.memory.reservations import fits, require
from mapfold.runtime.threads import parallel, thread_count
from mapfold.tables.dense_updates import Overflows, Updates, dense_accumulator
from mapfold.toolkit.adjacency import Adjacency, arrange, count_labels
from mapfold.toolkit.locality import equal_ranges, locality_order
from mapfold.toolkit.ownership import ByNode, Ownership

R = TypeVar("R")

#: A partition's values fit the second cache.
_PARTITION_NODES, _PARTITION_EDGES = 1 << 17, 1 << 21
_NODE_BYTES, _EDGE_BYTES, _WEIGHT_BYTES = 32, 4, 8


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
            graph = open_graph(source, reading, self._needs)
            identify(graph.identity)
            self._graph = graph if weighted else graph.as_unweighted()
            self.size, self.directed, self.weighted = (
                len(graph),
                graph.directed and edges == "out",
                self._graph.weighted,
            )
            self._survey()
            self._arrange(np.argsort(hashes_of(np.arange(self.size))) if placement == "hash" else None)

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
        refuse_in_task("push")
        check_choice("how", how, ("sum", "min", "max"))
        kind, overflows = np.dtype(dtype), Overflows()
        if how == "sum":
            kind = np.dtype(np.float64 if kind.kind == "f" else np.int64)
        combine = dense_accumulator(how, (), kind, overflows)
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
        for rank, states in (
            world().exchange({rank: totals.states[span] for rank, span in self._ghosts.items()}).items()
        ):
            combine.merge(totals.states, self._wanted[rank], states)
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
        return self._graph.names.take(self._numbers(nodes))

    def shares(self, source: Any, option: str) -> Array:
        """Each own node's share of the weights that a user has given to some nodes. The shares add up to 1. Collective.

        Args:
            source: A file or a list of names, which weigh 1 each, or a file or a dict of names and weights.
            option: The keyword that took it, for messages.
        """
        shares = read_node_weights(source, self._graph, self._encoding, flag(option))
        identify(lambda: {flag(option): fingerprint(checksum(shares))})
        return shares[self.nodes]

    def by_locality(self) -> "PartitionedGraph":
        """The same graph with neighbours placed on one rank, or this one if that gains nothing. Collective.

        It takes as long as dozens of rounds. `fetch(values, other.nodes)` carries values over.
        """
        if world().size == 1 or (order := locality_order(self._graph.arcs.entries, self._work())) is None:
            return self
        (placed := copy.copy(self))._arrange(order)
        return placed

    def result(self, columns: Mapping[str, Array | pa.Array]) -> Result:
        """A table of `node` and these columns, in node order. Collective.

        Args:
            columns: Arrays by own node, by name.
        """
        with collective("result"):
            columns = {name: as_column(values, f"the column {name!r}") for name, values in columns.items()}
            for name, values in columns.items():
                self._check("result", values)
                if name == "node" or getattr(values, "ndim", 1) != 1:
                    raise InputError(f"a result's columns are flat arrays, and none is named 'node'; change {name!r}")
            names, bands = (
                self._graph.names,
                self._ownership.in_node_order(
                    [compacted(values) for values in columns.values()], rows_per_piece(1 + len(columns))
                ),
            )

            def table(band: tuple[slice, list[Any]]) -> pa.Table:
                return pa.table([names[band[0]], *band[1]], ["node", *columns])

            schema = table((slice(0), [values[:0] for values in columns.values()])).schema
            return Result(schema, Pieces.of(bands.then(table)))

    def _needs(self, nodes: float, arcs: float) -> float:
        return self._node_bytes * nodes + (_EDGE_BYTES + _WEIGHT_BYTES + 2 * self._edge_bytes) * arcs / world().size

    def _survey(self) -> None:
        """Finds the degrees and the range of the weights, and checks the memory."""
        graph, each = self._graph, self._node_bytes * self.size
        if world().any(not fits(each=each)):
            later = self._needs(self.size, sum(graph.arcs.survey(len)))
            require(f"the values of {self.size:,} nodes", each=each, later=later)
        degrees, lock = np.zeros(self.size, np.int64), threading.Lock()

        def measure(part: Entries) -> tuple[float, float]:
            with lock:
                count_labels(part.rows, degrees)
            if not len(part) or part.stated is None:
                return (1, 1) if len(part) else (np.inf, 0)
            if (least := part.stated.min()) < 0:
                ends = (graph.names[ends[part.stated.argmin()]].as_py() for ends in (part.rows, part.columns))
                raise InputError(
                    f"{graph.name}: the edge from {' to '.join(map(str, ends))} has a negative weight, which this job "
                    "cannot use; remove such edges, or give --unweighted"
                )
            return float(least), float(part.stated.max())

        lows, highs = zip(*graph.arcs.survey(measure) or [(1, 1)], strict=True)
        self._degrees = world().allreduce(degrees, np.add)
        self.edge_count = int(self._degrees.sum())
        self.weight_range: tuple[float, float] = (min(lows), max(highs)) if self.edge_count else (1, 1)
        edge_bytes = _EDGE_BYTES + self._edge_bytes
        if self.weight_range != (1, 1):
            edge_bytes += _WEIGHT_BYTES + self._edge_bytes
        require(f"the {self.edge_count:,} edges of {graph.name}", divided=edge_bytes * self.edge_count, each=each)
        forecast(node_table_size(graph.names, ["value"]))

    def _work(self) -> Array:
        return self._degrees + max(1, self.edge_count // self.size)

    def _arrange(self, order: Array | None) -> None:
        workers = world().size * world().allreduce(thread_count(), max)
        wanted = max(self.size // _PARTITION_NODES, self.edge_count // _PARTITION_EDGES, 1)
        work, degrees = (by_node if order is None else by_node[order] for by_node in (self._work(), self._degrees))
        self._ownership = Ownership(order, equal_ranges(work, workers * -(-wanted // workers)))
        self.parts = arrange(self._graph.arcs.entries, degrees, self._ownership, weighted=self.weight_range != (1, 1))
        self.nodes = self.visible = self._ownership.own_nodes()
        #: By rank: where its nodes lie among the visible ones, and the own nodes that are its ghosts.
        self._ghosts: dict[int, slice] = {}
        self._wanted: dict[int, Array] = {}
        if world().size > 1:
            self._find_ghosts()

    def _find_ghosts(self) -> None:
        """Also turns the neighbours from positions into indices of visible nodes."""
        own, indices = self._ownership.own, np.zeros(self.size, np.int32)
        parallel(lambda part: _mark(part.neighbours, indices), self.parts)
        indices[own] = 0
        ghosts = np.flatnonzero(indices > 0).astype(np.int32)
        indices[own], indices[ghosts] = np.arange(len(self.nodes)), len(self.nodes) + np.arange(len(ghosts))
        parallel(lambda part: _renumber(part.neighbours, indices), self.parts)
        self.visible = np.concatenate([self.nodes, self._ownership.nodes(ghosts)])
        cuts = np.searchsorted(ghosts, self._ownership.rank_bounds).tolist()
        runs = {rank: (start, stop) for rank, (start, stop) in enumerate(pairwise(cuts)) if start < stop}
        self._ghosts = {rank: slice(len(self.nodes) + a, len(self.nodes) + b) for rank, (a, b) in runs.items()}
        asked = world().exchange({rank: ghosts[start:stop] for rank, (start, stop) in runs.items()})
        self._wanted = {rank: positions - np.int32(own.start) for rank, positions in asked.items()}

    def _check(self, call: str, values: Array | pa.Array) -> None:
        refuse_in_task(call)
        if len(values) != len(self.nodes):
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


@lean_kernel
def _mark(nodes: Array, marks: Array) -> None:
    for node in nodes:
        marks[np.uint32(node)] = 1


@lean_kernel
def _renumber(nodes: Array, numbers: Array) -> None:
    for edge in range(len(nodes)):
        nodes[edge] = numbers[np.uint32(nodes[edge])]
