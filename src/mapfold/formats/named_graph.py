"""A graph from edges between names, whatever their format: its nodes are numbered and its direction is settled."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from mapfold.formats.graph import Graph, finite_edges
from mapfold.formats.matrix import Entries, Matrix
from mapfold.formats.node_numbers import NamedEdges, Numbered, number_nodes
from mapfold.formats.read_options import ReadOptions
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.memory import spare
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits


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
) -> Graph:
    """Collective. `directed` is what the source says, and `about` ends its summary. The caller sets `weighted`."""
    numbered = number_nodes(name, edges, more_nodes, ignore_case=options.ignore_case, as_written=as_written)
    if numbered.edges < declared_edges:
        raise InputError(
            f"{name} declares {declared_edges:,} edges but holds {numbered.edges:,}: it is truncated. "
            "Fetch it again or, if it was cut on purpose, remove the comment that gives its size"
        )
    if not (nodes := len(numbered.names)):
        raise InputError(f"{name} is empty: it holds no edges; check the path")
    directed, entries = _arcs(name, numbered, directed if options.directed is None else options.directed)
    arcs, notes = (
        Matrix(name, (nodes, nodes), entries.then(finite_edges)),
        [f"{name}: {plural(numbered.edges, 'edge')}{about}"],
    )
    return Graph(numbered.names, arcs, directed, False, notes=notes, ignores_case=options.ignore_case)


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
    return directed is not False, entries.then(Entries.mirrored) if directed is False else entries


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
    shares = ranks.allreduce(16 * count // (ranks.size * spare() // 4 + (1 << 20)) + 1, max)
    for share in range(shares):  # of the pairs, so many as fit
        parts = (own[_home(own, 2_147_483_629, shares) == share] for own in map(codes, entries.mine()))
        mine = np.concatenate([np.empty(0, np.int64), *parts])
        parcels = {home: mine[at] for home, at in positions_by_label(_home(mine, 2_147_483_647, ranks.size))}
        if any_both_ways(list(ranks.exchange(parcels).values())):
            return True
    return False


def _home(codes: Array, prime: int, places: int) -> Array:
    return (codes >> 1) % prime % places
