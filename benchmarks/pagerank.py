"""PageRank beside igraph and NetworKit, beside the same on Pairs, and with and without placement."""

import runpy
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import mapfold as mf
from benchmarks.distances import rmat_graph
from benchmarks.harness import DATA, SCALING, in_child, peak_megabytes, race, ratio, row, scaling, seconds, table, timed
from mapfold.runtime.job import Job


def ranks_of(graph, **options):
    return np.array(mf.pagerank(graph, **options).to_arrow()["pagerank"])


def agree(results):
    for result in results.values():
        assert np.abs(np.array(result) - results["Mapfold"]).sum() < 1e-9


def beside_peers():
    """R-MAT, 1M nodes and 10M edges, to an L1 change of 1e-10, one core. The peers' graphs are built ahead."""
    import igraph
    import networkit

    networkit.setNumberOfThreads(1)
    matrix = rmat_graph(10**6, 10**7, False)
    ends = [index.astype(np.int64) for index in matrix.tocoo().coords]
    of_igraph = igraph.Graph(10**6, np.column_stack(ends), directed=True)
    of_networkit = networkit.Graph(10**6, directed=True)
    of_networkit.addEdges(tuple(ends))

    def with_networkit():
        sinks = networkit.centrality.SinkHandling.DistributeSinks
        job = networkit.centrality.PageRank(of_networkit, damp=0.85, tol=1e-10, distributeSinks=sinks)
        job.norm = networkit.centrality.Norm.L1_NORM
        return job.run().scores()

    times = race(
        {"igraph": of_igraph.pagerank, "NetworKit": with_networkit, "Mapfold": partial(ranks_of, matrix)}, agree
    )
    with tempfile.TemporaryDirectory() as folder:
        scipy.sparse.save_npz(path := f"{folder}/graph.npz", matrix, compressed=False)
        peak = in_child(lambda: (ranks_of(scipy.sparse.load_npz(path), threads=1), peak_megabytes())[1])
    table(*times, "Ratio to the faster", "Peak memory, with the matrix", "30 bytes an edge + 400 MB")
    best = min(times["igraph"], times["NetworKit"])
    row(*map(seconds, times.values()), ratio(best / times["Mapfold"]), f"{peak:.0f} MB", f"{3e8 / 2**20 + 400:.0f} MB")


def two_cores():
    """The same graph from a SciPy matrix, with enough rounds for a run of ten seconds."""

    def setup(path, rounds):
        matrix = scipy.sparse.load_npz(path)
        return lambda: zlib.crc32(ranks_of(matrix, iterations=rounds))

    with tempfile.TemporaryDirectory() as folder:
        scipy.sparse.save_npz(path := f"{folder}/graph.npz", rmat_graph(10**6, 10**7, False), compressed=False)
        table(*SCALING)
        scaling("300 rounds", partial(setup, path, 300), partial(setup, path, 1))


def on_pairs(matrix, rounds, damping=0.85):
    """Each round maps the edges to (target, share) and folds them, and every rank gets the new ranks."""
    count, (sources, targets) = matrix.shape[0], matrix.tocoo().coords
    degrees, ranks = np.maximum(np.diff(matrix.indptr), 1), np.full(count, 1 / count)
    edges = mf.Pairs.from_arrays(sources, targets)
    for _ in range(rounds):
        shares = ranks / degrees
        inflow = edges.map_batches(lambda sources, targets, shares=shares: (targets, shares[sources])).fold("sum")
        nodes, totals = map(np.array, inflow.to_arrow(sort=False).columns)
        ranks = np.full(count, (1 - damping * totals.sum()) / count)
        ranks[nodes] += damping * totals
    return ranks


def beside_pairs():
    """20 rounds on R-MAT, 262,144 nodes and 2.6M edges, on two ranks; reading and the result included."""

    def main():
        matrix, results, figures = rmat_graph(1 << 18, 10 << 18, False), {}, []
        for name, solve in (("Mapfold", partial(ranks_of, iterations=20)), ("Pairs", partial(on_pairs, rounds=20))):
            times = [timed(lambda solve=solve: solve(matrix))[0] for _ in range(4)][1:]
            with (job := Job()).running("the benchmark"):
                results[name] = solve(matrix)
            figures.append((seconds(np.median(times)), f"{job.stats['bytes_sent'] / 2**20:.0f} MB"))
        agree(results)
        return figures

    table("Written on", "Time", "Sent")
    for name, figures in zip(("The toolkit", "Pairs"), mf.run(main, ranks=2, threads=1, quiet=True), strict=True):
        row(name, *figures)


def web_of_sites(pages=100_000, links=10, inside=0.9):
    """Sites of 20 to 500 pages with shuffled numbers. A link stays in its site, or else favours popular pages."""
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(20, 501, pages // 20)]).clip(max=pages)
    sources = np.repeat(np.arange(pages), links)
    site = np.searchsorted(starts, sources, "right") - 1
    near = random.integers(starts[site], starts[site + 1])
    far = random.permutation(pages)[(pages * random.random(len(sources)) ** 2).astype(int)]
    names = random.permutation(pages)
    return {"from": names[sources], "to": names[np.where(random.random(len(sources)) < inside, near, far)]}


def shuffled_roads():
    ends = np.random.default_rng(0).permutation(21048)[np.loadtxt(DATA / "graphs/cal.cedge", usecols=(1, 2), dtype=int)]
    return {"from": ends.ravel(), "to": ends[:, ::-1].ravel()}


def placement():
    """Bytes that all of 8 ranks send in one round: the difference between 20 rounds and 10, divided by ten."""

    def main(make):
        graph, sent = mf.read_graph(make(), directed=True), []
        for way in ("hash", "auto"):
            few, many = (mf.pagerank(graph, iterations=n, placement=way).stats["bytes_sent"] for n in (10, 20))
            sent.append((many - few) / 10)
        return sent

    table("Graph", "Placed by hash", "Placed by Mapfold", "Share")
    graphs = {"100,000 pages in sites, 90% of links inside": web_of_sites, "cal.cedge, shuffled": shuffled_roads}
    for name, make in list(graphs.items())[: 1 + DATA.is_dir()]:
        hashed, placed = mf.run(main, make, ranks=8, quiet=True)
        row(name, f"{hashed / 1024:,.0f} KB", f"{placed / 1024:,.0f} KB", f"{placed / hashed:.2f}")


def label_propagation():
    """examples/label_propagation.py beside igraph's, on one core. Only igraph's graph is built ahead."""
    import igraph

    job = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "label_propagation.py"))["label_propagation"]
    graphs = {"100,000 pages in sites": web_of_sites()}
    graphs["R-MAT, 2M edges"] = dict(
        zip(("from", "to"), rmat_graph(200_000, 2 * 10**6, False).tocoo().coords, strict=True)
    )
    for name in ("email-Enron.txt.gz", "facebook_combined.txt", "cal.cedge") if DATA.is_dir() else ():
        ends = np.loadtxt(DATA / "graphs" / name, usecols=(1, 2) if name == "cal.cedge" else (0, 1), dtype=int)
        graphs[name] = dict(zip(("from", "to"), np.unique(np.sort(ends), axis=0).T, strict=True))
    table("Graph", "igraph", "Mapfold", "Ratio", "Modularity: igraph, Mapfold")
    for name, edges in graphs.items():
        nodes, ends = np.unique(np.column_stack(list(edges.values())), return_inverse=True)
        peer, scores = igraph.Graph(len(nodes), ends.reshape(-1, 2)), []

        def ours(edges=edges):
            return np.unique(job(edges).to_arrow()["community"], return_inverse=True)[1]

        def are_as_good(results, peer=peer, scores=scores):
            """The method is random, so the two cannot be equal."""
            scores += map(peer.modularity, results.values())
            assert scores[1] > scores[0] - 0.1

        contenders = {"igraph": lambda peer=peer: peer.community_label_propagation().membership, "Mapfold": ours}
        times = race(contenders, are_as_good, runs=5)
        row(
            name,
            *map(seconds, times.values()),
            ratio(times["igraph"] / times["Mapfold"]),
            "{:.2f}, {:.2f}".format(*scores),
        )


BENCHMARKS = (beside_peers, two_cores, beside_pairs, placement, label_propagation)
