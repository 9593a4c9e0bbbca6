"""Tables, trips, nearest sources and routes on road networks, beside SciPy, pandana and NetworKit."""

import os
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy.sparse import csgraph

import mapfold as mf
from benchmarks.harness import DATA, one_core, race, ratio, row, seconds, table, timed
from benchmarks.paths import public_graph
from benchmarks.streets import streets

#: SciPy searches from so many of the sources, and its time is scaled.
SAMPLE = 16


def networks(sizes=(250_000, 10**6)):
    for name in ("rome99.gr", "cal.cedge") if DATA.is_dir() else ():
        yield name, public_graph(name)
    for nodes in sizes:
        yield f"{nodes:,} nodes", streets(nodes)
        yield f"{nodes:,} nodes, main roads", streets(nodes, True)


def places(matrix, count):
    return np.random.default_rng(count).permutation(matrix.shape[0])[: 2 * count].reshape(2, -1)


def beside_scipy(matrix, count, ours, wanted):
    """Mapfold's time and the ratio. `wanted` picks from SciPy's rows the start of Mapfold's answer."""
    sample = places(matrix, count)[0][: SAMPLE if matrix.shape[0] > 10**5 else count]

    def agree(results):
        expected = wanted(results["SciPy"])
        np.testing.assert_allclose(results["Mapfold"][: len(expected)], expected, rtol=1e-12)

    times = race({"SciPy": partial(csgraph.dijkstra, matrix, indices=sample), "Mapfold": ours}, agree)
    return f"{seconds(times['Mapfold'])}, {ratio(times['SciPy'] * count / len(sample) / times['Mapfold'])}"


def square(matrix, count):
    sources, targets = places(matrix, count)
    ours = lambda: mf.distances(matrix, sources=sources, targets=targets).to_numpy()  # noqa: E731
    return beside_scipy(matrix, count, ours, lambda rows: rows[:, targets])


def trips(matrix, count=1000):
    sources, targets = places(matrix, count)
    ours = lambda: np.array(mf.distances(matrix, pairs={"from": sources, "to": targets}).to_arrow()["distance"])  # noqa: E731
    return beside_scipy(matrix, count, ours, lambda rows: rows[np.arange(len(rows)), targets[: len(rows)]])


def nearest(matrix):
    sources = places(matrix, 200)[0]

    def agree(results):
        assert np.array_equal(results["Mapfold"]["distance"], (found := results["SciPy"][0])[found < np.inf])

    calls = {
        "SciPy": partial(csgraph.dijkstra, matrix, indices=sources, min_only=True, return_predecessors=True),
        "Mapfold": lambda: mf.distances(matrix, sources=sources, nearest=1).to_arrow(),
    }
    times = race(calls, agree)
    return f"{seconds(times['Mapfold'])}, {ratio(times['SciPy'] / times['Mapfold'])}"


def tables():
    """Mapfold's time from a SciPy matrix, preparation included, and how many times as fast as SciPy that is."""
    table("Network", "1,000 x 1,000", "1,000 trips", "250 x 250", "The nearest of 200, for every node")
    for name, matrix in networks():
        row(name, square(matrix, 1000), trips(matrix), square(matrix, 250), nearest(matrix))


def to_every_node(matrix, sources):
    return mf.distances(matrix, sources=sources).to_numpy()


def few_sources():
    """The same, for the distances from so many sources to every node."""
    counts = (1, 4, 12, 30, 100)
    table("Network", *counts)
    for name, matrix in networks():
        calls = {count: partial(to_every_node, matrix, places(matrix, count)[0]) for count in counts}
        row(name, *(beside_scipy(matrix, n, calls[n], lambda rows: rows).split(", ")[1] for n in counts))


def routes():
    """On a Graph that has served a route before. A short one is of about ten edges, and the long ones are at random."""
    import networkit

    networkit.setNumberOfThreads(1)
    table("Network", "Short: NetworKit", "Mapfold", "Ratio", "Long: NetworKit", "Mapfold", "Ratio")
    for name, matrix in networks():
        edges, graph, (starts, ends) = matrix.tocoo(), mf.read_graph(matrix), places(matrix, 20)
        peer = networkit.Graph(matrix.shape[0], True, True)
        peer.addEdges((edges.data, tuple(own.astype(np.int64) for own in edges.coords)))
        hops = csgraph.dijkstra(matrix, indices=starts, unweighted=True, limit=10)
        cells = []
        for goals in (np.where(hops < np.inf, hops, 0).argmax(axis=1), ends):
            pairs = list(zip(starts.tolist(), goals.tolist(), strict=True))

            def theirs(pairs=pairs, peer=peer):
                searches = (networkit.distance.BidirectionalDijkstra(peer, *pair, True).run() for pair in pairs)
                return [(search.getPath(), search.getDistance())[1] for search in searches]

            def ours(pairs=pairs, graph=graph):
                return [mf.route(graph, *pair).to_arrow()["distance"] for pair in pairs]

            def agree(results):
                found = [own[-1].as_py() if len(own) else np.finfo(float).max for own in results["Mapfold"]]
                np.testing.assert_allclose(found, results["NetworKit"], rtol=1e-12)

            times = race({"NetworKit": theirs, "Mapfold": ours}, agree)
            cells += [
                *(seconds(own / len(pairs)) for own in times.values()),
                ratio(times["NetworKit"] / times["Mapfold"]),
            ]
        row(name, *cells)


@contextmanager
def silenced():
    """pandana reports from C++."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(kept, 1)
            os.close(kept)


def beside_pandana(count=5000, sample=10):
    """5,000 x 5,000, each in one run. pandana answers ten of the rows, and that part of its time is scaled."""
    import pandana
    import pandas as pd

    table("Network", "pandana: preparation", "Its table", "Mapfold, in all", "Ratio")
    for name, matrix in list(networks([40_000]))[1:]:  # it takes too long on the larger ones
        edges, (sources, targets), nodes = matrix.tocoo(), places(matrix, count), pd.Series(np.zeros(matrix.shape[0]))
        scale = 1000 if edges.data.max() < 1 else 1  # it keeps three decimals
        lengths = pd.DataFrame({"length": edges.data * scale})
        with one_core(), silenced():
            build = partial(pandana.Network, nodes, nodes, *map(pd.Series, edges.coords), lengths, twoway=False)
            preparing, network = timed(build)
            ends = np.repeat(sources[:sample], count), np.tile(targets, sample)
            asking, theirs = timed(partial(network.shortest_path_lengths, *ends))
            spent, ours = timed(lambda m=matrix, s=sources, t=targets: mf.distances(m, sources=s, targets=t).to_numpy())
        expected = ours[:sample].ravel() * scale
        np.testing.assert_allclose(np.array(theirs)[expected < np.inf], expected[expected < np.inf], rtol=1e-3)
        asking *= count / sample
        row(name, seconds(preparing), seconds(asking), seconds(spent), ratio((preparing + asking) / spent))


BENCHMARKS = (tables, few_sources, routes, beside_pandana)
