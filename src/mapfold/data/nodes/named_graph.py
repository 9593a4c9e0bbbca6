"""A graph from edges between names, whatever their format: its nodes are numbered and its direction is settled."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from mapfold.data.graph import GraphData, finite_edges
from mapfold.data.matrix import BothWays, Entries, Matrix, each_way
from mapfold.data.nodes.numbering import NamedEdges, Numbered, number_nodes
from mapfold.data.read_options import ReadOptions
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.shuffle import shuffle
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.memory.reservations import spare
from mapfold.runtime.splits import Splits

_PRIME = 2_147_483_647


def named_graph(
    name: str,
    edges: Splits[NamedEdges],
    more_nodes: list[pa.Array],
    options: ReadOptions,
    directed: bool | None,
    about: str = "",
    declared_edges: int = 0,
    *,
    as_written: bool = False,
) -> GraphData:
    """Collective. `directed` is what the source says, and `about` ends its summary. The caller sets `weighted`."""
    numbered = number_nodes(name, edges, more_nodes, ignore_case=options.ignore_case, as_written=as_written)
    if numbered.edges < declared_edges:
        raise InputError(
            f"{name} declares {declared_edges:,} edges but holds {numbered.edges:,}: it is truncated. "
            "Fetch it again or, if it was cut on purpose, remove the comment that gives its size"
        )
    if not (nodes := len(numbered.names)):
        raise InputError(f"{name} is empty: it holds no edges")
    directed, entries = _arcs(name, numbered, directed if options.directed is None else options.directed)
    arcs, notes = (
        Matrix(name, (nodes, nodes), each_way(entries, finite_edges)),
        [f"{name}: {plural(numbered.edges, 'edge')}{about}"],
    )
    return GraphData(numbered.names, arcs, directed, False, notes=notes, ignores_case=options.ignore_case)


def _arcs(name: str, numbered: Numbered, directed: bool | None) -> tuple[bool, Splits[Entries]]:
    """Whether the graph is directed, and its arcs."""
    entries, flags = numbered.entries, numbered.both_ways
    if world().any(bool(flags)):
        mixed = world().any(not all(flag.all() for flag in flags.values()))
        return mixed, replace(entries, load=lambda index: entries.load(index).mirrored(flags[index]))
    if directed is None and not _has_pair_both_ways(entries, numbered.edges):
        raise InputError(
            f"{name} does not say whether its edges have a direction, and no pair appears both ways; "
            "give --directed or --undirected"
        )
    return directed is not False, BothWays.of_edges(entries) if directed is False else entries


def _has_pair_both_ways(entries: Splits[Entries], count: int) -> bool:
    ranks = world()

    def codes(part: Entries) -> Array:
        """Each pair as one number, with its direction in the lowest bit."""
        low, high = np.minimum(part.rows, part.columns), np.maximum(part.rows, part.columns)
        return np.asarray(low.astype(np.int64) << 32 | high.astype(np.int64) << 1 | (part.rows > part.columns))

    def any_both_ways(parts: list[Array]) -> bool:
        ordered = np.sort(np.concatenate([np.empty(0, np.int64), *parts]))
        return ranks.any(bool(((ordered[1:] ^ ordered[:-1]) == 1).any()))

    if any_both_ways([codes(part) for part in islice(entries.mine(), 1)]):  # nearly always enough to say yes
        return True
    # Each pair goes to a partition that is small enough to sort, and a rank sorts one at a time.
    each = ranks.allreduce(16 * count // (ranks.size * spare() // 4 + (1 << 20)) + 1, max)

    def cut(part: Entries) -> Iterator[tuple[int, Array]]:
        own = codes(part)
        return ((home, own[at]) for home, at in positions_by_label((own >> 1) % _PRIME % (each * ranks.size)))

    arrived = shuffle("read", entries, cut, [rank for rank in range(ranks.size) for _ in range(each)])
    mine = range(ranks.rank * each, (ranks.rank + 1) * each)
    return any(any_both_ways([part.get() for part in arrived.pop(partition, [])]) for partition in mine)
