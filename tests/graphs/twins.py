"""Graphs for the tests of paths, and plain ways to their answers."""

import networkx as nx
import numpy as np
import scipy.sparse
from hypothesis import strategies as st
from support import data

import mapfold as mf

#: The public graphs without a negative cycle, with what their files leave open.
PUBLIC = {
    "facebook_combined.txt": {"undirected": True},
    "wiki-Vote.txt": {},
    "ca-GrQc.txt": {},
    "email-Enron.txt.gz": {},
    "cal.cedge": {"undirected": True, "source_column": 2, "target_column": 3, "weight_column": 4},
    "rome99.gr": {},
    "Lederberg.mtx": {},
    "zenios.mtx": {},
    "chesapeake.mtx": {},
    "out.opsahl-powergrid": {},
    "foodweb-baydry.konect": {},
    "asoiaf-all-edges.csv": {},
    "PGPgiantcompo.graph": {},
    "lesmis.graph": {},
}


def public_graph(name):
    """As Mapfold reads it, and as a SciPy matrix with the lightest of parallel edges and no loops."""
    graph = mf.read_graph(data(f"graphs/{name}"), **PUBLIC[name])
    lightest = {}
    for part in map(graph._as_graph().arcs.entries.load, range(len(graph._as_graph().arcs.entries))):
        for *ends, length in zip(part.rows.tolist(), part.columns.tolist(), part.values.tolist(), strict=True):
            if ends[0] != ends[1]:
                lightest[tuple(ends)] = min(length, lightest.get(tuple(ends), np.inf))
    return graph, scipy.sparse.csr_array((list(lightest.values()), np.array(list(lightest)).T), (len(graph),) * 2)


def naive(lengths):
    best = lengths.copy()
    np.fill_diagonal(best, np.minimum(best.diagonal(), 0))
    for k in range(len(best)):
        best = np.minimum(best, best[:, k, None] + best[k])
    return best


def random_graph(nodes, degree, weights, seed):
    random = np.random.default_rng(seed)
    shape, heights = (nodes, nodes), random.integers(0, 50, nodes)
    lengths = {
        "real": random.random(shape),
        "hops": np.full(shape, 0.25),
        "small": random.integers(0, 9, shape),
        "few": random.integers(1, 4, shape),
        "near 16 bits": random.integers(3000, 4000, shape),
        "past 32 bits": random.integers(2**27, 2**28, shape),
        "negative": random.integers(0, 9, shape) + heights[:, None] - heights,  # so no cycle is negative
    }[weights]
    return np.where(random.random(shape) < degree / nodes, lengths, np.inf)


def as_sparse(lengths):
    edges = np.nonzero(lengths < np.inf)
    return scipy.sparse.coo_array((lengths[edges], edges), lengths.shape)


def public_network(name):
    """As Mapfold reads it, and in NetworkX with its nodes' numbers and with parallel weights added."""
    graph = mf.read_graph(data(f"graphs/{name}"), **PUBLIC[name])
    network, arcs = nx.empty_graph(len(graph), nx.DiGraph), graph._as_graph().arcs.entries
    for part in map(arcs.load, range(len(arcs))):
        for *ends, weight in zip(part.rows.tolist(), part.columns.tolist(), part.values.tolist(), strict=True):
            earlier = network.get_edge_data(*ends, {"weight": 0})["weight"]
            network.add_edge(*ends, weight=earlier + weight if graph.weighted else 1)
    return graph, network


def column(result, name):
    return result.to_arrow()[name].to_pylist()


def firsts(parts, size):
    """For each node, the least of its part."""
    labels = np.arange(size)
    for part in map(list, parts):
        labels[part] = min(part)
    return labels.tolist()


@st.composite
def small_graphs(draw, weights=(1,)):
    """Matrices with loops, repeats and lone nodes."""
    size = draw(st.integers(1, 12))
    node = st.integers(0, size - 1)
    edges = np.array(draw(st.lists(st.tuples(node, node, st.sampled_from(weights)), max_size=40))).reshape(-1, 3)
    return scipy.sparse.coo_array((edges[:, 2], edges[:, :2].T.astype(int)), (size, size))
