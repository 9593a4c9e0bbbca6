"""The graphs of the benchmarks of communities and structure, each as the two ends of its distinct edges."""

from functools import cache

import numpy as np
import scipy.sparse

import mapfold as mf
from benchmarks.harness import DATA

PLANTED = "Planted groups, 10M edges"
_REAL = {
    "facebook_combined.txt": {"undirected": True},
    "wiki-Vote.txt": {},
    "email-Enron.txt.gz": {},
    "cal.cedge": {"undirected": True, "source_column": 2, "target_column": 3},
    "PGPgiantcompo.graph": {},
}


@cache
def planted(nodes=10**6, edges=10**7):
    """Groups of 20 to 500 nodes, whose numbers are shuffled. A quarter of the edges lead out of their group.

    Returns the matrix, which has each edge one way, and each node's group.
    """
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(20, 501, nodes // 20)]).clip(max=nodes)
    groups, names = np.searchsorted(starts, np.arange(nodes), "right") - 1, random.permutation(nodes)
    activity = np.minimum(random.pareto(2.5, nodes) + 1, 20)
    one = random.choice(nodes, int(1.15 * edges), p=activity / activity.sum())
    near = random.integers(starts[groups[one]], starts[groups[one] + 1])
    other = np.where(random.random(len(one)) < 0.75, near, random.integers(0, nodes, len(one)))
    firsts = np.unique(np.minimum(one, other) * nodes + np.maximum(one, other), return_index=True)[1]
    kept = random.permutation(firsts[one[firsts] != other[firsts]])[:edges]
    ends = names[one[kept]].astype(np.int32), names[other[kept]].astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(kept)), ends), (nodes, nodes)), groups[np.argsort(names)]


def real(name, directed):
    """Its matrix, without loops. Unless it is `directed`, that has each edge one way."""
    graph = mf.toolkit.PartitionedGraph(mf.read_graph(DATA / "graphs" / name, unweighted=True, **_REAL[name]))
    sources = np.concatenate([np.repeat(graph.nodes[part.nodes], np.diff(part.offsets)) for part in graph.parts])
    ends = np.column_stack([sources, np.concatenate([part.neighbours for part in graph.parts])])
    ends = np.unique(ends if directed else np.sort(ends), axis=0)
    ends = ends[ends[:, 0] != ends[:, 1]]
    return scipy.sparse.csr_array((np.ones(len(ends)), ends.T), (graph.size, graph.size))


def graphs(directed=False):
    for name in _REAL if DATA.is_dir() else ():
        yield name, real(name, directed)
    yield PLANTED, planted()[0]


def of_igraph(matrix, directed=False):
    import igraph

    return igraph.Graph(matrix.shape[0], np.column_stack(matrix.tocoo().coords), directed=directed)


def of_networkit(matrix, directed=False):
    import networkit

    networkit.setNumberOfThreads(1)
    graph = networkit.Graph(matrix.shape[0], directed=directed)
    graph.addEdges(tuple(ends.astype(np.int64) for ends in matrix.tocoo().coords))
    return graph
