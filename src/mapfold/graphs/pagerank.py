"""`pagerank`, by power iteration on shared tables, as in the Piccolo notes but with damping and dead ends.

A round is two launches. In the first, each partition pushes its nodes' ranks along their links into the `inflow` table.
In the second it settles its own nodes: rank = damping * inflow + teleport * (all that did not flow). A round takes a
step for each link, and a rank sends about 10 bytes for each node of another rank that its links reach.

Rank flows as integers, so the result does not depend on where the nodes are. That leaves placement free to follow the
number of ranks, and to change during a run.
"""

import math
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from mapfold.formats.forecast import forecast
from mapfold.formats.graph import Graph
from mapfold.formats.matrix import Entries
from mapfold.formats.name_list import read_node_weights
from mapfold.formats.read_graph import open_graph
from mapfold.formats.read_options import read_options, separate
from mapfold.formats.result import Result
from mapfold.graphs.links import UNIT, arrange
from mapfold.graphs.node_table import node_table, node_table_size
from mapfold.graphs.placement import equal_stretches, inverse, neighbourly_order
from mapfold.mapreduce.batch import Stream
from mapfold.mapreduce.keys import hash_keys
from mapfold.mapreduce.pairs import Pairs
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.errors import InputError, check_choice, check_whole
from mapfold.runtime.job import Job, note, note_method, plural
from mapfold.runtime.kernels import lean_kernel
from mapfold.runtime.memory import fits, require
from mapfold.runtime.ranks import world
from mapfold.runtime.records import checksum
from mapfold.runtime.resume import State, fingerprint, resumable
from mapfold.runtime.tasks import rounds, tasks
from mapfold.runtime.threads import releases_gil, thread_count
from mapfold.tables.launch import launch
from mapfold.tables.table import SharedTable

_TOLERANCE, _MOST_ROUNDS = 1e-10, 10_000
_PARTITION_NODES, _PARTITION_LINKS = 1 << 17, 1 << 21
#: Placing a large graph takes as long as dozens of rounds. It pays only if the graph has locality, and such a graph
#: converges slowly; so a large graph is placed after a few rounds have shown that.
_SMALL_GRAPH, _TRIAL_ROUNDS, _SLOW = 1 << 21, 8, 0.7
_NODE_BYTES, _LINK_BYTES = 64, 20


def pagerank(
    graph: Any,
    *,
    damping: float = 0.85,
    tolerance: float | None = None,
    iterations: int | None = None,
    personalize: Any = None,
    placement: str = "auto",
    **options: Any,
) -> Result:
    """Each node's PageRank, in node order, summing to 1. Collective.

    It stops when a round changes the ranks by less than `tolerance` (1e-10) in all, or else after `iterations` rounds.
    `personalize` is a file, list or dict of the nodes to teleport to, with weights if they differ. `placement` "hash"
    ignores the graph's locality, for comparison. Other keywords are those of `read_graph`.
    """
    reading, common = separate(options)
    with (job := Job(**common)).running("pagerank", locals()):
        tolerance = _checked(damping, tolerance, iterations)
        check_choice("placement", placement, ("auto", "hash"))
        network = open_graph(graph, read_options(reading), _needs)
        teleport = None if personalize is None else read_node_weights(personalize, network, reading.get("encoding"))
        note_method("power iteration")
        identity: dict[str, Any] = {
            "--damping": float(damping),
            "--tolerance": tolerance,
            "--iterations": iterations and int(iterations),
        }
        identity["--personalize"] = None if teleport is None else fingerprint(checksum(teleport))
        with resumable("pagerank", lambda: {**network.identity(), **identity}):
            ranks = _iterate(_survey(network), teleport, float(damping), tolerance, iterations, placement)
        return node_table(job, network, {"pagerank": ranks})


def _checked(damping: Any, tolerance: Any, iterations: Any) -> float | None:
    if not isinstance(damping, Real) or not 0 <= float(damping) <= 1:
        raise InputError(f"--damping must be from 0 to 1, not {damping!r}")
    if iterations is not None:
        if tolerance is not None:
            raise InputError("--tolerance and --iterations are two ways to stop; give one")
        check_whole("--iterations", iterations, 0)
        return None
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < float(tolerance) < math.inf):
        raise InputError(f"--tolerance must be above 0, not {tolerance!r}")
    return _TOLERANCE if tolerance is None else float(tolerance)


@dataclass(frozen=True)
class _Web:
    graph: Graph
    links: int
    work: Array  # for each node
    varied: bool  # whether the weights differ


def _needs(nodes: float, arcs: float) -> float:
    return _NODE_BYTES * nodes + 2 * _LINK_BYTES * arcs / world().size


def _survey(graph: Graph) -> _Web:
    if world().any(not fits(each=_NODE_BYTES * len(graph))):
        later = _needs(len(graph), sum(graph.arcs.survey(len)))
        require(f"the ranks of {len(graph):,} nodes", each=_NODE_BYTES * len(graph), later=later)
    degrees, lock = np.zeros(len(graph), np.int64), threading.Lock()

    def measure(_: int, part: Entries) -> tuple[float, float]:
        if len(part) and part.stated is not None and part.stated.min() < 0:
            ends = (graph.names[ends[part.stated.argmin()]].as_py() for ends in (part.rows, part.columns))
            raise InputError(
                f"{graph.name}: the edge from {' to '.join(map(str, ends))} has a negative weight, which PageRank "
                "cannot use; remove such edges, or give --unweighted"
            )
        with lock:
            np.add.at(degrees, part.rows, 1)
        return (1, 1) if part.stated is None else (part.stated.min(initial=np.inf), part.stated.max(initial=0))

    extremes = list(world().merge(tasks("read", graph.arcs.entries, measure)).values())
    least, greatest = min((low for low, _ in extremes), default=1), max((high for _, high in extremes), default=1)
    degrees = world().allreduce(degrees, np.add)
    links, varied = int(degrees.sum()), bool(least != greatest or not least)
    require(
        f"the {links:,} links of {graph.name}",
        divided=_LINK_BYTES * links * (1 + varied),
        each=_NODE_BYTES * len(graph),
    )
    forecast(node_table_size(graph, ["pagerank"]))
    return _Web(graph, links, degrees + max(1, links // len(graph)), varied)


def _iterate(
    web: _Web, teleport: Array | None, damping: float, tolerance: float | None, iterations: int | None, placement: str
) -> Array:
    count = len(web.graph)
    may_place = placement == "auto" and world().size > 1
    order = np.argsort(hash_keys(np.arange(count))) if placement == "hash" else None
    if may_place and web.links <= _SMALL_GRAPH:
        order, may_place = neighbourly_order(web.graph.arcs.entries, web.work), False
    walk = _Walk(web, order, teleport)
    walk.start(np.full(count, 1 / count) if teleport is None else teleport)

    def save() -> list[tuple[str, Array]]:
        return [("ranks", walk.ranks_by_node())] * (world().rank == 0)

    def load(saved: Mapping[str, Any]) -> None:
        walk.start(saved["ranks"])

    changes: list[float] = []
    limit = _enough_rounds(damping, tolerance) if tolerance else int(iterations or 0)
    for number in rounds("rounds", limit, State("ranks", save, load)):
        changes.append(walk.step(damping))
        if tolerance and changes[-1] < tolerance:
            note(f"converged in {plural(number + 1, 'round')}")
            return walk.ranks_by_node()
        is_slow = len(changes) == _TRIAL_ROUNDS and changes[-1] > _SLOW * changes[-2]
        if may_place and is_slow and (order := neighbourly_order(web.graph.arcs.entries, web.work)) is not None:
            ranks = walk.ranks_by_node()
            walk.links.clear()
            (walk := _Walk(web, order, teleport)).start(ranks)
    if tolerance:
        raise InputError(
            f"PageRank did not settle to a change below {tolerance:g} in {limit:,} rounds; "
            "raise --tolerance, lower --damping, or give --iterations"
        )
    return walk.ranks_by_node()


def _enough_rounds(damping: float, tolerance: float) -> int:
    """The change shrinks by the damping each round, or more, so past this only rounding is left."""
    if damping == 1:
        return _MOST_ROUNDS
    return 10 + max(0, math.ceil((math.log(tolerance) - math.log(4)) / math.log(max(damping, 1e-9))))


class _Walk:
    """The tables, with the nodes in a given order. A key is a position in that order."""

    def __init__(self, web: _Web, order: Array | None, teleport: Array | None) -> None:
        count, size = len(web.graph), world().size
        self._order, self._count = order, count
        self._teleport = teleport if teleport is None or order is None else teleport[order]
        each = -(-max(count // _PARTITION_NODES, web.links // _PARTITION_LINKS, 1) // (size * thread_count()))
        bounds = equal_stretches(self._placed(web.work), size * thread_count() * each)
        self.ranks = SharedTable(size=bounds)
        self.inflow = self.ranks.like("sum", dtype=np.int64)
        self.links = self.ranks.like(_joined, size=None, partition_by=_itself)
        positions, starts = None if order is None else inverse(order), np.array(bounds, np.int32)

        def cut(part: Entries) -> Stream:
            rows, columns = (ends if positions is None else positions[ends] for ends in (part.rows, part.columns))
            edges = Entries(rows, columns, part.values if web.varied else None)
            if (rows[1:] >= rows[:-1]).all():  # as a CSR matrix's are
                cuts = np.searchsorted(rows, starts).tolist()
                pieces: Iterable[Any] = (
                    (p, slice(*ends)) for p, ends in enumerate(pairwise(cuts)) if ends[0] < ends[1]
                )
            else:
                pieces = positions_by_label(np.searchsorted(starts, rows, "right") - 1)
            return Stream(records=((partition, (edges.take(at),)) for partition, at in pieces))

        @releases_gil
        def build(partition: int, links: SharedTable) -> None:
            edges, own = Entries.join(list(links.get(partition, ()))), self.ranks.key_range(partition)
            edges = Entries(edges.rows - np.int32(own.start), edges.columns, edges.stated)
            links.put(partition, arrange(edges, len(own), distinct=not web.graph.weighted))

        self.links.update_from(Pairs(web.graph.arcs.entries.then(cut)))
        launch(build, self.links)

    def start(self, ranks: Array) -> None:
        placed = self._placed(ranks)

        @releases_gil
        def fill(partition: int, table: SharedTable) -> None:
            own = table.key_range(partition)
            table.put_many(own, placed[own.start : own.stop])

        launch(fill, self.ranks)

    def step(self, damping: float) -> float:
        """One round. Returns how much the ranks changed."""
        teleport = self._teleport

        @releases_gil
        def push(partition: int, links: SharedTable, ranks: SharedTable, inflow: SharedTable) -> int:
            own = links.get(partition)
            sums, total = own.push(ranks.get_many(ranks.key_range(partition)))
            inflow.update_many(own.targets, sums)
            return int(total)

        @releases_gil
        def settle(partition: int, ranks: SharedTable, inflow: SharedTable, rest: float) -> int:
            own = ranks.key_range(partition)
            new = inflow.get_many(own, 0) * (damping / UNIT)
            new += rest / self._count if teleport is None else rest * teleport[own.start : own.stop]
            ranks.put_many(own, new)
            return int(_change(new, ranks.get_many(own)))

        flowed = sum(launch(push, self.links, self.ranks, self.inflow)) / UNIT
        change = sum(launch(settle, self.ranks, self.inflow, max(1 - damping * flowed, 0))) / (UNIT / 2)
        self.inflow.clear()
        return change

    def ranks_by_node(self) -> Array:
        """On every rank."""
        placed = np.concatenate(launch(releases_gil(lambda p, table: table.get_many(table.key_range(p))), self.ranks))
        return placed if self._order is None else placed[inverse(self._order)]

    def _placed(self, by_node: Array) -> Array:
        return by_node if self._order is None else by_node[self._order]


@releases_gil
def _joined(earlier: tuple[Entries, ...], later: tuple[Entries, ...]) -> tuple[Entries, ...]:
    return earlier + later


@releases_gil
def _itself(partition: int) -> int:
    return partition


@lean_kernel
def _change(new: Array, old: Array) -> int:
    """In units of 2 / UNIT, since a change can be as large as 2."""
    total = 0
    for node in range(len(new)):
        total += int(abs(new[node] - old[node]) * (UNIT / 2))
    return total
