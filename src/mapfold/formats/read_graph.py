"""The one way in for graphs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.adjacency import read_adjacency
from mapfold.formats.arrays import (
    dense_matrix,
    is_sparse,
    load_array,
    off_diagonal_zeros_and_infinities,
    sparse_matrix,
)
from mapfold.formats.declared import only_file
from mapfold.formats.detect import detect_format
from mapfold.formats.dimacs import read_dimacs
from mapfold.formats.edge_columns import USUAL_HEADERS
from mapfold.formats.edge_list import read_edge_list, read_network
from mapfold.formats.files import find_files, is_path, label
from mapfold.formats.frames import is_column, is_frame
from mapfold.formats.graph import Graph, numbered_graph
from mapfold.formats.layout import Expect
from mapfold.formats.matrix import Entries, Matrix
from mapfold.formats.matrix_market import read_matrix_market
from mapfold.formats.metis import read_metis
from mapfold.formats.name_list import read_names
from mapfold.formats.networks import objects
from mapfold.formats.networks.edge_dicts import read_edge_dicts
from mapfold.formats.networks.gexf import read_gexf
from mapfold.formats.networks.gml import read_gml
from mapfold.formats.networks.graphml import read_graphml
from mapfold.formats.networks.pajek import read_pajek
from mapfold.formats.networks.sif import read_sif
from mapfold.formats.read_options import ReadOptions, read_options, separate
from mapfold.formats.read_table import TABLE_FORMATS, names_among, open_files, open_table
from mapfold.formats.room import Needs, followed_by
from mapfold.formats.table import Table
from mapfold.formats.text import require_whole
from mapfold.runtime import ledger
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job, note
from mapfold.runtime.memory import keep
from mapfold.runtime.ranks import world

#: Each is parsed whole, and takes so many times its bytes.
_NETWORKS = {
    "graphml": (read_graphml, 16),
    "gexf": (read_gexf, 16),
    "gml": (read_gml, 24),
    "pajek": (read_pajek, 80),
    "sif": (read_sif, 60),
    "networkx": (read_edge_dicts, 60),
}
_FORMATS = (*TABLE_FORMATS, *_NETWORKS, "mtx", "dimacs", "metis", "adjacency", "npy", "npz")
_ALWAYS = ("directed", "unweighted")
_FOR_NAMES = (*_ALWAYS, "nodes", "ignore_case")
_FOR_ATTRIBUTES = (*_FOR_NAMES, "weight_column", "default_weight")
_FOR_TABLES = (*_FOR_ATTRIBUTES, "source_column", "target_column", "no_edge")


def read_graph(source: Any, **options: Any) -> Graph:
    """Read a graph once, for use in any number of jobs. Collective.

    Options: directed or undirected, source_column, target_column, weight_column, unweighted, default_weight, no_edge,
    nodes, node_names, ignore_case, those of `read_table`, and the common ones.
    """
    reading, common = separate(options)
    with Job(**common).running("read_graph", locals()):
        return open_graph(source, read_options(reading), lambda nodes, arcs: 0)


def open_graph(source: Any, options: ReadOptions, needs: Needs, *, connections_only: bool = False) -> Graph:
    """Collective. With `connections_only`, the job has no use for direction or weights, so neither is asked for."""
    if connections_only:
        options = replace(options, directed=True, unweighted=options.weight_column is None)
    with ledger.phase("read"), followed_by(needs):
        graph = _from_files(source, options) if is_path(source) else _from_memory(source, options)
    keep(f"the names of {graph.name}", graph.names.nbytes)
    if options.directed is False and graph.directed:
        graph = graph.as_undirected()
    if options.unweighted and graph.weighted:
        graph = graph.as_unweighted()
    for line in [*graph.notes, f"{graph.name}: {graph.description()}"]:
        note(line)
    return graph


def _from_files(source: Any, options: ReadOptions) -> Graph:
    name, files = label(source), find_files(source, options.encoding, is_table=True)
    format_name = detect_format(files, options, _FORMATS, "a graph", "csv")
    if format_name in TABLE_FORMATS:
        table = open_files(name, files, replace(options, format=format_name), _expected(options), _FOR_TABLES)
        return read_edge_list(table, options, _more_nodes(options))
    own = {"adjacency": _FOR_NAMES, "mtx": ("no_edge",), "npy": ("no_edge",)}.get(format_name, ())
    own = (*_FOR_ATTRIBUTES, "decimal", "node_names") if format_name in _NETWORKS else own
    options.refuse_for(f"{name}, which is in the format {format_name}", allowed=(*_ALWAYS, "format", "encoding", *own))
    if format_name in _NETWORKS:
        parse, copies = _NETWORKS[format_name]
        require_whole(files, copies, remedy="a table of edges")
        network = world().on_root(lambda: parse(only_file(files, format_name), options))
        return read_network(name, network, options, _more_nodes(options))
    if format_name == "adjacency":
        return read_adjacency(name, files, options, _more_nodes(options))
    if format_name in ("dimacs", "metis"):
        return read_dimacs(files) if format_name == "dimacs" else read_metis(files)
    if format_name != "mtx":
        return _from_matrix(name, load_array(files, format_name), options)
    market = read_matrix_market(files, infinity=True)
    graph = _from_matrix(name, market.content, options, first=1)
    return replace(graph, directed=not market.symmetric, weighted=not market.pattern)


def _from_memory(source: Any, options: ReadOptions) -> Graph:
    if isinstance(source, Graph):
        options.refuse_for("a graph that is already read", allowed=_ALWAYS)
        return source
    objects.refuse_adjacency_dict(source)
    if isinstance(source, Table) or is_frame(source) or is_column(source):
        return read_edge_list(open_table(source, options, also=_FOR_TABLES), options, _more_nodes(options))
    if objects.is_networkx(source) or objects.is_igraph(source) or objects.is_edge_list(source):
        options.refuse_for("a graph or a list of edges in memory", allowed=(*_FOR_ATTRIBUTES, "node_names"))
        return read_network(objects.NAME, objects.from_object(source, options), options, _more_nodes(options))
    options.refuse_for("a matrix in memory", allowed=(*_ALWAYS, "no_edge"))
    return replace(_from_matrix("the graph", source, options), holds_lengths=True)


def _from_matrix(name: str, source: Any, options: ReadOptions, first: int = 0) -> Graph:
    if isinstance(source, np.ndarray) and source.dtype == bool and options.no_edge is None:
        options = replace(options, no_edge=0.0)
    no_edge = np.inf if options.no_edge is None else options.no_edge
    is_dense = not isinstance(source, Matrix) and not is_sparse(source)
    if is_dense:
        arcs = dense_matrix(name, source, no_edge, infinity=True)
        entries = arcs.entries.then(Entries.without_zero_diagonal)
        arcs = replace(arcs, entries=entries, first=first)
    elif options.no_edge is not None:
        raise InputError(f"--no-edge applies to dense arrays only; in {name}, every stored entry is an edge")
    else:
        arcs = source if isinstance(source, Matrix) else sparse_matrix(name, source, infinity=True)
    if arcs.shape[0] != arcs.shape[1] or not arcs.shape[0]:
        raise InputError(
            f"{name} is {arcs.shape[0]:,} x {arcs.shape[1]:,}, but a graph's matrix is square and not empty; "
            "give a list of edges as a table"
        )
    if is_dense and options.no_edge is None:
        zeros, infinities = off_diagonal_zeros_and_infinities(source)
        if zeros and not infinities:
            raise InputError(
                f"{name} has zeros off its diagonal, which may mean no edge or an edge of length zero; "
                "give --no-edge 0 for the first, or --no-edge inf for the second"
            )
    return replace(numbered_graph(arcs, directed=True, weighted=True), no_edge=no_edge)


def _expected(options: ReadOptions) -> Expect:
    asked = names_among([options.source_column, options.target_column, options.weight_column])
    return Expect([asked, *USUAL_HEADERS], edges=True)


def _more_nodes(options: ReadOptions) -> list[pa.Array]:
    return [] if options.nodes is None else read_names(options.nodes, options.encoding)
