"""Graphs from tables of edges, with what SNAP's and KONECT's comments and Gephi's Type column declare."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.formats.edge_columns import USUAL_HEADERS, end_columns, weight_column, without_index
from mapfold.formats.graph import Graph, finite_edges
from mapfold.formats.layout import Expect
from mapfold.formats.matrix import Entries, Matrix, check_side
from mapfold.formats.names import NamedEdges, as_names, number_nodes, read_named, require_nodes
from mapfold.formats.numbers import check_values, shown
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.read_table import names_among, open_table
from mapfold.formats.table import Rows, Table
from mapfold.runtime.arrays import Array, positions_by_label
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural
from mapfold.runtime.memory import spare
from mapfold.runtime.ranks import world
from mapfold.runtime.splits import Splits

_OPTIONS = ("directed", "source_column", "target_column", "weight_column", "unweighted", "nodes")


@dataclass(frozen=True)
class _Declared:
    directed: bool | None = None
    weighted: bool | None = None
    edges: int = 0
    nodes: int = 0


def read_edge_list(source: Any, options: ReadOptions, more_nodes: list[pa.Array]) -> Graph:
    """Collective."""
    source = without_index(source)
    asked = names_among([options.source_column, options.target_column, options.weight_column])
    table = open_table(source, options, Expect([asked, *USUAL_HEADERS], edges=True), also=_OPTIONS)
    declared = _declared(table)
    ends = end_columns(table, options)
    weight = weight_column(table, options, ends, declared.weighted)
    kind = _type_column(table, ends) if options.directed is None else None
    wanted = [*ends, *(column for column in (weight, kind) if column is not None)]

    def parse(rows: Rows) -> NamedEdges:
        sources, targets = (as_names(rows.column(end), rows.place, rows.labels[end]) for end in (0, 1))
        _refuse_second_header(table, ends, rows, sources, targets)
        weights = None if weight is None else rows.floats(2)
        if weights is not None:
            check_values(weights, rows.place, f"the weight in {rows.labels[2]}", infinity=True)
        return NamedEdges(sources, targets, weights, None if kind is None else _undirected_rows(rows))

    named = read_named(table.select(wanted).then(parse))
    count = _count_edges(table, named, declared, bool(more_nodes))
    if declared.nodes:
        more_nodes = [*more_nodes, pa.array(np.arange(1, declared.nodes + 1))]
    names, entries = number_nodes(table.name, named, more_nodes)
    directed, entries = _directed(table.name, named, entries, options, declared)
    columns = f"from {table.label(ends[0])} to {table.label(ends[1])}"
    weights = "" if weight is None else f", with weights in {table.label(weight)}"
    notes = [*table.notes, f"{table.name}: {plural(count, 'edge')} {columns}{weights}"]
    arcs = Matrix(table.name, (len(names), len(names)), entries.then(finite_edges))
    return Graph(names, arcs, directed, weight is not None, notes=notes)


def _refuse_second_header(
    table: Table, ends: tuple[int, int], rows: Rows, sources: pa.Array, targets: pa.Array
) -> None:
    """As where two exports were joined."""
    if table.is_text and table.has_header and sources.type == targets.type == pa.large_string():
        repeats = pc.and_(pc.equal(sources, table.names[ends[0]]), pc.equal(targets, table.names[ends[1]]))
        if repeats.true_count:
            raise InputError(
                f"{rows.place(pc.index(repeats, True).as_py())} repeats the header; remove it or, if it is an edge, "
                "pass over the header with --skip-rows and --no-header"
            )


def _declared(table: Table) -> _Declared:
    comments = "\n".join(table.comments)
    if konect := re.match(
        r"%\s*(sym|asym|bip)\s+(\w+)[^\n]*(?:\n%\s*(\d{1,30})\s+(\d{1,30})\s+\d+\s*$)?", comments, re.M
    ):
        if konect[1] == "bip":
            raise InputError(
                f"{table.name} is a bipartite KONECT graph, whose two columns number different nodes; "
                "rename the nodes of one side and remove the first line"
            )
        nodes = int(konect[4] or 0)
        check_side(nodes, table.name)
        require_nodes(table.name, 64 * nodes, nodes, int(konect[3] or 0))
        weighted = konect[2] != "unweighted" and len(table.names) > 2
        return _Declared(konect[1] == "asym", weighted, int(konect[3] or 0), nodes)
    snap = re.search(r"^#\s*Nodes:\s*\d+\s+Edges:\s*(\d{1,30})", comments, re.M)
    return _Declared(edges=int(snap[1]) if snap else 0)


def _type_column(table: Table, ends: tuple[int, int]) -> int | None:
    """Gephi's, unless the file uses the name for something else."""
    column = table.named("type")
    if column is None or column in ends or table.numeric[column]:
        return None
    splits = table.select([column]).dealt()
    first = next(splits.part(slice(0, 1)).mine(), None)
    cells = [] if first is None else first.column(0)[:1].to_pylist()
    is_gephi = any(str(cell).lower() in ("directed", "undirected") for cell in cells)
    return column if world().any(is_gephi) else None


def _undirected_rows(rows: Rows) -> Array:
    cells = rows.column(len(rows.labels) - 1).cast(pa.large_string()).fill_null("")
    kinds = pc.index_in(pc.ascii_lower(cells), pa.array(["directed", "undirected"], pa.large_string()))
    if kinds.null_count:
        row = pc.index(kinds.is_null(), True).as_py()
        raise InputError(
            f"{rows.place(row)}: the type is {shown(cells[row].as_py())}, not Directed or Undirected; "
            "correct it, or give --directed or --undirected"
        )
    return np.asarray(kinds.to_numpy() == 1)


def _count_edges(table: Table, named: Splits[NamedEdges], declared: _Declared, has_nodes: bool) -> int:
    count = sum(world().allgather(sum(len(part.sources) for part in named.mine())))
    if count < declared.edges:
        raise InputError(
            f"{table.name} declares {declared.edges:,} edges but holds {count:,}: it is truncated. "
            "Fetch it again or, if it was cut on purpose, remove the comment that gives its size"
        )
    if not count and not has_nodes:
        raise InputError(f"{table.name} is empty: it holds no edges; check the path")
    return count


def _directed(
    name: str, named: Splits[NamedEdges], entries: Splits[Entries], options: ReadOptions, declared: _Declared
) -> tuple[bool, Splits[Entries]]:
    """Whether the graph is directed, and its arcs."""
    own = (index for index, owner in enumerate(named.owners) if owner == world().rank)
    flags = {index: flag for index in own if (flag := named.load(index).both_ways) is not None}
    if world().any(bool(flags)):
        mixed = world().any(not all(flag.all() for flag in flags.values()))
        return mixed, replace(entries, load=lambda index: entries.load(index).mirrored(flags[index]))
    directed = declared.directed if options.directed is None else options.directed
    if directed is None and not _has_pair_both_ways(entries):
        raise InputError(
            f"{name} does not say whether its edges have a direction, and no pair appears both ways; "
            "give --directed or --undirected"
        )
    return directed is not False, entries.then(Entries.mirrored) if directed is False else entries


def _has_pair_both_ways(entries: Splits[Entries]) -> bool:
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
    count = sum(ranks.allgather(sum(map(len, entries.mine()))))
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
