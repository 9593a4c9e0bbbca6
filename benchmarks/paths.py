"""Distances and centrality on sparse graphs, from a graph in memory to a float64 result in memory."""

import tempfile
import zlib
from functools import partial
from pathlib import Path

import igraph
import networkit
import numpy as np
import rustworkx
import scipy.sparse
from scipy.sparse import csgraph

import mapfold as mf
from benchmarks.distances import rmat_graph, solve
from benchmarks.harness import DATA, SCALING, in_child, peak_megabytes, race, ratio, row, scaling, seconds, table, timed

READING = {
    "facebook_combined.txt": {"undirected": True},
    "email-Enron.txt.gz": {"undirected": True},
    "cal.cedge": {"undirected": True, "source_column": 2, "target_column": 3, "weight_column": 4},
}
PEERS = ("SciPy", "igraph", "NetworKit", "rustworkx")


def public_graph(name):
    """As a SciPy matrix, with the lightest of parallel edges."""
    graph = mf.read_graph(DATA / "graphs" / name, **READING.get(name, {}))
    parts = [graph._as_graph().arcs.entries.load(index) for index in range(len(graph._as_graph().arcs.entries))]
    rows, columns, values = (np.concatenate([getattr(p, key) for p in parts]) for key in ("rows", "columns", "values"))
    order = np.argsort(values)
    kept = order[np.unique((rows.astype(np.int64) * len(graph) + columns)[order], return_index=True)[1]]
    return scipy.sparse.csr_array((values[kept], (rows[kept], columns[kept])), (len(graph), len(graph)))


def whole_numbers(graph, most=100):
    return scipy.sparse.csr_array((np.ceil(graph.data * most), graph.indices, graph.indptr), graph.shape)


class Peers:
    """One graph in each library's own form, undirected and unweighted where it is so. Building them is not timed."""

    def __init__(self, matrix):
        self.matrix, nodes = matrix, matrix.shape[0]
        self.directed, self.weighted = bool((matrix != matrix.T).nnz), bool((matrix.data != 1).any())
        edges = (matrix if self.directed else scipy.sparse.triu(matrix)).tocoo()
        triples = list(zip(edges.row.tolist(), edges.col.tolist(), edges.data.tolist(), strict=True))
        self.igraph = igraph.Graph(nodes, [edge[:2] for edge in triples], self.directed)
        self.weights = edges.data.tolist() if self.weighted else None
        self.networkit = networkit.Graph(nodes, self.weighted, self.directed)
        for edge in triples:
            self.networkit.addEdge(*edge)
        self.rustworkx = rustworkx.PyDiGraph() if self.directed else rustworkx.PyGraph()
        self.rustworkx.add_nodes_from(range(nodes))
        self.rustworkx.add_edges_from(triples)

    def distances(self):
        """Each gives its own kind of result, and `as_matrix` is left out of its time."""
        calls = {
            "SciPy": partial(csgraph.dijkstra, self.matrix, unweighted=not self.weighted),
            "igraph": partial(self.igraph.distances, weights=self.weights),
            "NetworKit": lambda: networkit.distance.APSP(self.networkit).run().getDistances(asarray=True),
            "rustworkx": partial(rustworkx.distance_matrix, self.rustworkx, null_value=np.inf),
        }
        if self.weighted:
            calls["rustworkx"] = partial(rustworkx.all_pairs_dijkstra_path_lengths, self.rustworkx, float)
        if self.matrix.shape[0] > 20_000:  # their results, as Python objects, would not fit in memory
            del calls["igraph"], calls["rustworkx"]
        return calls

    def as_matrix(self, result, sources):
        if isinstance(result, np.ndarray | list):
            rows = np.array([result[source] for source in sources])
            return np.where(rows > 1e300, np.inf, rows)
        rows = np.full((len(sources), self.matrix.shape[0]), np.inf)
        for found, source in zip(rows, sources, strict=True):
            found[[source, *result[source].keys()]] = [0, *result[source].values()]
        return rows


def compare(name, ours, peers, digest, tolerance):
    """One run of each peer finds the fastest, which then races. `digest` makes a result comparable."""
    expected = digest("Mapfold", ours())

    def checked_time(peer):
        time, result = timed(peers[peer])
        np.testing.assert_allclose(digest(peer, result), expected, rtol=tolerance, atol=tolerance, err_msg=peer)
        return time

    with mf.options(threads=1):
        once = {peer: checked_time(peer) for peer in peers}
    best = min(once, key=once.get)
    times = once | race({best: peers[best], "Mapfold": ours}, None)
    cells = (seconds(times[peer]) if peer in times else "-" for peer in (*PEERS, "Mapfold"))
    row(name, *cells, ratio(times[best] / times["Mapfold"]))


def distances():
    """All distances, one core. Results are compared on 256 seeded sources."""
    table("Graph", *PEERS, "Mapfold", "Ratio to the fastest")
    rmat = rmat_graph(8192, 81920, True)
    for name, matrix in (
        *((name, public_graph(name)) for name in ("facebook_combined.txt", "wiki-Vote.txt", "PGPgiantcompo.graph")),
        ("R-MAT, real weights", rmat),
        ("R-MAT, whole numbers to 100", whole_numbers(rmat)),
        *((name, public_graph(name)) for name in ("rome99.gr", "cal.cedge")),
    ):
        peers, sources = Peers(matrix), np.random.default_rng(0).choice(matrix.shape[0], 256).tolist()
        compare(name, partial(solve, matrix), peers.distances(), lambda _, r: peers.as_matrix(r, sources), 1e-12)  # noqa: B023


def scores(matrix, measures):
    result = mf.centrality(matrix, measures=measures).to_arrow()
    return np.array([result[measure] for measure in measures])


def closeness():
    """Harmonic centrality and closeness of email-Enron, one core. Each is timed alone."""
    table("Measure", *PEERS, "Mapfold", "Ratio to the fastest")
    peers = Peers(matrix := public_graph("email-Enron.txt.gz"))
    _, labels = csgraph.connected_components(matrix)
    reached_share = (np.bincount(labels)[labels] - 1) / (len(labels) - 1)
    generalized = networkit.centrality.ClosenessVariant.GENERALIZED
    harmonic = {
        "igraph": partial(peers.igraph.harmonic_centrality, normalized=False),
        "NetworKit": lambda: networkit.centrality.HarmonicCloseness(peers.networkit, False).run().scores(),
    }
    close = {
        "igraph": lambda: peers.igraph.closeness() * reached_share,
        "NetworKit": lambda: networkit.centrality.Closeness(peers.networkit, True, generalized).run().scores(),
        "rustworkx": lambda: list(rustworkx.closeness_centrality(peers.rustworkx).values()),
    }
    for measure, calls in (("harmonic", harmonic), ("closeness", close)):
        compare(measure, partial(scores, matrix, [measure]), calls, lambda _, result: np.ravel(result), 1e-9)


def betweenness():
    """The betweenness of nodes, one core. On the roads only igraph ties lengths that differ by rounding."""
    table("Graph", *PEERS, "Mapfold", "Ratio to the fastest")
    for name in ("facebook_combined.txt", "PGPgiantcompo.graph", "rome99.gr", "cal.cedge"):
        peers = Peers(matrix := public_graph(name))
        calls = {"igraph": partial(peers.igraph.betweenness, weights=peers.weights)}
        if not peers.weighted:
            calls["NetworKit"] = lambda p=peers: networkit.centrality.Betweenness(p.networkit).run().scores()
            calls["rustworkx"] = lambda p=peers: list(rustworkx.betweenness_centrality(p.rustworkx, False).values())

        def digest(peer, result, directed=peers.directed):  # a matrix is directed, and NetworKit too counts both ways
            return np.ravel(result) / (2 if peer in ("Mapfold", "NetworKit") and not directed else 1)

        compare(name, partial(scores, matrix, ["betweenness"]), calls, digest, 1e-9)


def shapes():
    random = np.random.default_rng(0)

    def lattice(*sides):
        steps = [scipy.sparse.eye_array(side, k=1) for side in sides]
        for step in steps[1:]:
            steps[0] = scipy.sparse.kronsum(steps[0], step)
        return steps[0]

    def scattered(nodes, degree):
        return scipy.sparse.random_array((nodes, nodes), density=degree / nodes / 2, rng=random)

    ring = scipy.sparse.eye_array(4096, k=1) + scipy.sparse.eye_array(4096, k=-4095)
    for name, pattern in (
        ("Ring", ring),
        ("Grid", lattice(64, 64)),
        ("Cube", lattice(16, 16, 16)),
        ("Ring with shortcuts", ring + scattered(4096, 0.2)),
        ("Random, degree 8", scattered(4096, 8)),
        ("Random, degree 64", scattered(2048, 64)),
        ("Random, degree 200", scattered(2048, 200)),
        ("Dense", scattered(1536, 1536)),
    ):
        edges = scipy.sparse.csr_array(pattern)
        edges.eliminate_zeros()
        for kind, weights in (("none", np.ones), ("whole", partial(random.integers, 1, 50)), ("real", random.random)):
            edges.data = weights(edges.nnz).astype(float)
            yield name, kind, scipy.sparse.csr_array(edges.maximum(edges.T))


def choice():
    """`auto` beside each method and SciPy's own choice, on undirected graphs of 1,536 to 4,096 nodes, one core."""
    table(
        "Graph", "Weights", "Best method", "Its time", "`auto` chose", "`auto` beside the best", "SciPy beside `auto`"
    )
    for name, kind, matrix in shapes():
        methods = ["auto", "bfs" if kind == "none" else "dijkstra", "sweeps", "floyd-warshall"]
        calls = {method: partial(solve, matrix, method=method) for method in methods}
        with mf.options(threads=1):
            expected = (once := timed(partial(csgraph.shortest_path, matrix)))[1]
            first = {}
            for method, call in calls.items():
                first[method], result = timed(call)
                np.testing.assert_allclose(result, expected, rtol=1e-12)
        times = race({m: call for m, call in calls.items() if m == "auto" or first[m] < 3 * min(first.values())}, None)
        best, chosen = min(times.keys() - {"auto"}, key=times.get), mf.distances(matrix).stats["method"]
        row(
            name,
            kind,
            best,
            seconds(times[best]),
            chosen,
            ratio(times["auto"] / times[best]),
            ratio(once[0] / times["auto"]),
        )


def two_cores():
    """R-MAT with 10 edges a node and real weights, and the roads of California."""

    def searches(nodes):
        matrix = rmat_graph(nodes, 10 * nodes, True)

        def call():
            found = mf.distances(matrix, targets=range(0, nodes, 8)).to_numpy(root=0)
            return found is None or zlib.crc32(found[::16].copy())

        return call

    def all_scores(matrix):
        return lambda: zlib.crc32(scores(matrix, ["betweenness", "closeness"]))

    def written(nodes):
        matrix = rmat_graph(nodes, 10 * nodes, True)

        def call():
            with tempfile.TemporaryDirectory() as folder:
                mf.distances(matrix).write(path := Path(mf.world().broadcast(folder), "d.npy"))
                return mf.world().rank or zlib.crc32(np.load(path, "r")[::256].copy())

        return call

    table(*SCALING)
    scaling("Distances to every eighth of 24,576 nodes", partial(searches, 24576), partial(searches, 1024))
    scaling("All distances of 20,000 nodes, to `.npy`", partial(written, 20000), partial(written, 1024))
    warm_up = partial(all_scores, rmat_graph(256, 2560, True))
    scaling("Betweenness of cal.cedge", partial(all_scores, public_graph("cal.cedge")), warm_up)


def memory():
    """All distances of cal.cedge, from the file to a file, with a budget of 500M, two threads."""

    def write(name):
        with tempfile.TemporaryDirectory() as folder:
            result = mf.distances(DATA / "graphs" / "cal.cedge", **READING["cal.cedge"], memory="500M", threads=2)
            result.write(path := Path(folder, name))
            return path.stat().st_size / 2**20, result.stats["seconds"], peak_megabytes()

    table("Output", "Size", "Time", "Peak memory")
    for name in ("d.npy", "d.parquet"):
        size, time, peak = in_child(partial(write, name))
        row(Path(name).suffix, f"{size:,.0f} MB", seconds(time), f"{peak:.0f} MB")


BENCHMARKS = (distances, closeness, betweenness, choice, two_cores, memory)
