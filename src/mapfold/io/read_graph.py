"""The one way in for graphs."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from mapfold.data.frames import is_column, is_frame
from mapfold.data.graph import Graph, GraphData, GraphSource, gather_names, numbered_graph
from mapfold.data.matrix import Entries, Matrix
from mapfold.data.needs import Needs, followed_by
from mapfold.data.read_options import GRAPH_INPUT, GraphReading, ReadOptions, with_own_options
from mapfold.io.csv.layout import Expect
from mapfold.io.detect import detect_format
from mapfold.io.edges.edge_list import read_edge_list, read_network
from mapfold.io.edges.ends import USUAL_HEADERS
from mapfold.io.files import find_files, is_path, label
from mapfold.io.formats.adjacency import read_adjacency
from mapfold.io.formats.arrays import (
    dense_matrix,
    is_sparse,
    load_array,
    off_diagonal_zeros_and_infinities,
    sparse_matrix,
)
from mapfold.io.formats.dimacs import read_dimacs
from mapfold.io.formats.matrix_market import read_matrix_market
from mapfold.io.formats.metis import read_metis
from mapfold.io.formats.size_line import only_file
from mapfold.io.largest_component import largest_component
from mapfold.io.name_list import read_names
from mapfold.io.networks import objects
from mapfold.io.networks.edge_dicts import read_edge_dicts
from mapfold.io.networks.gexf import read_gexf
from mapfold.io.networks.gml import read_gml
from mapfold.io.networks.graphml import read_graphml
from mapfold.io.networks.pajek import read_pajek
from mapfold.io.networks.sif import read_sif
from mapfold.io.read_table import TABLE_FORMATS, names_among, open_files, open_table
from mapfold.io.text import require_whole
from mapfold.runtime import statistics
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import note, running_job
from mapfold.runtime.memory.reservations import keep
from mapfold.runtime.options import Options, takes
from mapfold.runtime.splits import Local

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


class ReadGraphOptions(GraphReading, Options):
    source: Annotated[Any, GRAPH_INPUT]


@takes(ReadGraphOptions)
def read_graph(options: ReadGraphOptions) -> Graph:
    """Read a graph once, for use in any number of jobs. Collective."""
    with running_job("read_graph", options):
        return Graph(open_graph(_snapshot(options.source), ReadOptions.of(options), lambda nodes, arcs: 0))


def _snapshot(source: Any) -> Any:
    """A later change to a matrix would reach some jobs, and not those that keep what they prepared."""
    if isinstance(source, Local):
        return Local(_snapshot(source.part))
    may_change = is_sparse(source) or (type(source) is np.ndarray and source.flags.writeable)
    return source.copy() if may_change else source


def open_graph(source: Any, options: ReadOptions, needs: Needs, *, all_names: bool = True) -> GraphData:
    """Collective. With `all_names`, every rank can read every name."""
    source, options = with_own_options(source, options)
    if is_cut := options.largest_component:
        options = options.but(largest_component=False)
    with statistics.phase("read"), followed_by(needs):
        graph = _from_files(source, options) if is_path(source) else _from_memory(source, options)
        if is_cut:
            graph = largest_component(graph)
        if all_names:
            gather_names(graph)
        else:
            keep(f"the names of {graph.name}", graph.node_names.nbytes)
    if options.directed is False and graph.directed:
        graph = graph.as_undirected()
    if options.unweighted and graph.weighted:
        graph = graph.as_unweighted()
    for line in [*graph.notes, f"{graph.name}: {graph.description()}"]:
        note(line)
    return graph


def _from_files(source: Any, options: ReadOptions) -> GraphData:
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


def _from_memory(source: Any, options: ReadOptions) -> GraphData:
    if isinstance(source, GraphSource):
        options.refuse_for("a graph that is already read", allowed=_ALWAYS)
        return source._as_graph()
    objects.refuse_adjacency_dict(source)
    if is_frame(source) or is_column(source):
        return read_edge_list(open_table(source, options, also=_FOR_TABLES), options, _more_nodes(options))
    if objects.is_networkx(source) or objects.is_igraph(source) or objects.is_edge_list(source):
        options.refuse_for("a graph or a list of edges in memory", allowed=(*_FOR_ATTRIBUTES, "node_names"))
        return read_network(objects.NAME, objects.from_object(source, options), options, _more_nodes(options))
    options.refuse_for("a matrix in memory", allowed=(*_ALWAYS, "no_edge"))
    return replace(_from_matrix("the graph", source, options), holds_lengths=True)


def _from_matrix(name: str, source: Any, options: ReadOptions, first: int = 0) -> GraphData:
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
                "give --no-edge=0 for the first, or --no-edge=inf for the second"
            )
    return replace(numbered_graph(arcs, directed=True, weighted=True), no_edge=no_edge)


def _expected(options: ReadOptions) -> Expect:
    asked = names_among([options.source_column, options.target_column, options.weight_column])
    return Expect([asked, *USUAL_HEADERS], edges=True)


def _more_nodes(options: ReadOptions) -> list[pa.Array]:
    return [] if options.nodes is None else read_names(options.nodes, options.encoding)
