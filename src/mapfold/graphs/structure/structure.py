"""`structure`, on the simple undirected graph: one without loops, repeated edges, direction or weights."""

import numpy as np

from mapfold import Result
from mapfold.graphs.arrays import Floats, Integers
from mapfold.graphs.options import StructureOptions
from mapfold.graphs.structure.cores import core_numbers
from mapfold.graphs.structure.triangles import triangle_counts
from mapfold.toolkit import PartitionedGraph, allreduce, exact_sum, job, note, rounds

_EDGE_BYTES = 10


@job(StructureOptions, method="forward counting and peeling")
def structure(options: StructureOptions) -> Result:
    """Each `node` with its `degree`, `triangles`, `clustering` and `core`, in node order. Collective.

    They are NetworkX's, on the graph without loops, repeats, direction or weights. A directed graph also has
    `in_degree` and `out_degree`.
    """
    wanted = list(options.measures or ())
    graph, one_way = _simple_graph(options, "degree" in wanted)
    degrees = graph.degrees()
    triangles, cores = np.zeros((2, len(degrees)), np.int64)
    counts_triangles = "triangles" in wanted or "clustering" in wanted
    for number in rounds(2, {"triangles": graph.by_node(triangles), "cores": graph.by_node(cores)}):
        if number == 0 and counts_triangles:
            triangles[:] = triangle_counts(graph, degrees)
        if number == 1 and "core" in wanted:
            cores[:] = core_numbers(graph, degrees)
    columns: dict[str, Integers | Floats] = {"degree": degrees, "triangles": triangles, "core": cores}
    note(f"{graph.edge_count // 2:,} distinct edge(s); the largest degree is {_largest(degrees):,}")
    if counts_triangles:
        columns["clustering"] = _clustering(graph, degrees, triangles)
    if "core" in wanted:
        note(f"the largest core number is {_largest(cores):,}")
    return graph.result({name: columns[name] for name in wanted} | one_way)


def _simple_graph(options: StructureOptions, has_degrees: bool) -> tuple[PartitionedGraph, dict[str, Integers]]:
    """Also the degrees by direction. Only for those does the reader need to know whether there is one."""
    may_be_directed = has_degrees and options.directed is not False
    graph = PartitionedGraph(
        options,
        edges="out" if has_degrees else "both",
        weighted=False,
        replicated=True,
        loops=False,
        repeats=False,
        node_bytes=32,
        edge_bytes=2 * _EDGE_BYTES + 4 if may_be_directed else _EDGE_BYTES,
    )
    if not graph.directed:
        return graph, {}
    incoming = graph.push(lambda part: (part.neighbours, np.ones(len(part.neighbours), np.int64)), "sum", np.int64)
    degrees = {"in_degree": graph.pull(incoming), "out_degree": graph.pull(graph.degrees())}
    graph.ignore_direction(edge_bytes=_EDGE_BYTES)
    return graph, {name: every[graph.own].copy() for name, every in degrees.items()}


def _largest(values: Integers) -> int:
    return allreduce(int(values.max(initial=0)), max)


def _clustering(graph: PartitionedGraph, degrees: Integers, triangles: Integers) -> Floats:
    """Also notes the totals."""
    pairs = degrees * (degrees - 1) // 2
    clustering, corners = triangles / np.maximum(pairs, 1), exact_sum(triangles)
    note(
        f"{corners // 3:,} triangle(s); the transitivity is {corners / max(exact_sum(pairs), 1):.6g}, "
        f"and the mean clustering {exact_sum(clustering) / graph.size:.6g}"
    )
    return clustering
