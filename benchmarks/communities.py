"""Communities, structure, components and label spreading, beside igraph, NetworKit and SciPy.

All start from the same SciPy matrix. Mapfold's times include arranging it. The peers are timed on graphs of their own
that are built ahead, and the time that takes is given apart.
"""

import tempfile
import zlib
from functools import partial
from itertools import count

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import mapfold as mf
from benchmarks.graphs import PLANTED, graphs, of_igraph, of_networkit, planted
from benchmarks.harness import SCALING, one_core, race, ratio, row, scaling, seconds, table, timed

ALPHA, CLASSES = 0.9, 20


def column(result, name):
    return result.to_arrow()[name].to_numpy()


def runs_for(name):
    return 3 if name == PLANTED else 9


def leiden():
    """Each with its defaults, and a new seed for every run. The modularity is the median of the runs."""
    import networkit

    table("Graph", "igraph", "NetworKit", "Mapfold", "To igraph", "To NetworKit", "Modularity: the three")
    with one_core():
        mf.communities(planted(10**5, 10**6)[0], unweighted=True)
    for name, matrix in graphs():
        peer, other, seeds = of_igraph(matrix), of_networkit(matrix), count()
        found = {"igraph": [], "NetworKit": [], "Mapfold": []}
        calls = {
            "igraph": lambda peer=peer: peer.community_leiden("modularity").membership,
            "NetworKit": lambda other=other: networkit.community.ParallelLeiden(other).run().getPartition().getVector(),
            "Mapfold": lambda m=matrix, s=seeds: column(mf.communities(m, unweighted=True, seed=next(s)), "community"),
        }
        kept = {who: lambda own=found[who], call=call: own.append(call()) for who, call in calls.items()}
        times = race(kept, None, runs_for(name))
        scores = [
            np.median([peer.modularity(np.unique(labels, return_inverse=True)[1]) for labels in own])
            for own in found.values()
        ]
        assert scores[2] >= 0.995 * max(scores[:2]), scores
        gains = (ratio(times[who] / times["Mapfold"]) for who in ("igraph", "NetworKit"))
        row(name, *map(seconds, times.values()), *gains, ", ".join(f"{score:.4f}" for score in scores))


def are_equal(results):
    for values in results.values():
        assert np.allclose(values, results["Mapfold"], rtol=1e-12)


def same_parts(results):
    firsts = [np.unique(labels, return_index=True, return_inverse=True)[1:] for labels in results.values()]
    assert all(np.array_equal(own[places], firsts[0][0][firsts[0][1]]) for own, places in firsts)


def contenders(work, matrix, peer, other):
    """Each gives its answer as its library does."""
    from networkit import centrality, components

    def measured(measures, name):
        return column(mf.structure(matrix, undirected=True, measures=measures), name)

    if work == "Triangles and clustering":
        return are_equal, {
            "igraph": lambda: peer.transitivity_local_undirected(mode="zero"),
            "NetworKit": lambda: centrality.LocalClusteringCoefficient(other, True).run().scores(),
            "Mapfold": partial(measured, "triangles,clustering", "clustering"),
        }
    if work == "Core numbers":
        return are_equal, {
            "igraph": peer.coreness,
            "NetworKit": lambda: centrality.CoreDecomposition(other).run().scores(),
            "Mapfold": partial(measured, "core", "core"),
        }
    mode = work.split()[0].lower()
    search = components.StronglyConnectedComponents if mode == "strong" else components.ConnectedComponents
    return same_parts, {
        "igraph": lambda: peer.connected_components(mode).membership,
        "NetworKit": lambda: search(other).run().getPartition().getVector(),
        "SciPy": lambda: connected_components(matrix, connection=mode)[1],
        "Mapfold": lambda: column(mf.components(matrix, strong=mode == "strong"), "component"),
    }


def structure():
    """The last column counts each peer's time to build its graph from the matrix too. SciPy needs none."""
    table("Work", "Graph", "The fastest peer", "Mapfold", "Ratio", "With the peers' building")
    works = ("Triangles and clustering", "Core numbers", "Weak components"), ("Strong components",)
    rows = []
    for directed, own in enumerate(works):
        for name, connected in graphs(directed=bool(directed)):
            # igraph would remember that a graph is connected, and answer without a search.
            matrix = scipy.sparse.block_diag([connected, [[0]]], "csr")
            matrix.eliminate_zeros()
            with one_core():
                built = [timed(partial(build, matrix, bool(directed))) for build in (of_igraph, of_networkit)]
            building = {"igraph": built[0][0], "NetworKit": built[1][0], "SciPy": 0}
            for work in own:
                check, calls = contenders(work, matrix, built[0][1], built[1][1])
                ours = (times := race(calls, check, runs_for(name))).pop("Mapfold")
                best, whole = min(times, key=times.get), min(times[who] + building[who] for who in times)
                gains = ratio(times[best] / ours), ratio(whole / ours)
                rows.append((work, name, f"{best}, {seconds(times[best])}", seconds(ours), *gains))
    for cells in sorted(rows, key=lambda cells: sum(works, ()).index(cells[0])):
        row(*cells)


def known_labels(size):
    """One node in a hundred, or two for each class."""
    nodes = np.random.default_rng(0).choice(size, max(size // 100, 2 * CLASSES), replace=False)
    return {"node": nodes, "label": np.arange(len(nodes)) % CLASSES}


def spread_in_scipy(matrix, known, is_accelerated):
    """It stops by Mapfold's rule, which it tests in every tenth round."""
    both = (matrix + matrix.T).tocsr()
    scales = scipy.sparse.diags_array(1 / np.sqrt(np.maximum(both.sum(axis=1), 1)))
    step, given = (ALPHA * scales @ both @ scales).tocsr(), (known["node"], known["label"])
    (scores, earlier), weight = np.zeros((2, both.shape[0], CLASSES)), 1.0
    for number in range(10**5):
        new = step @ scores
        new[given] += 1 - ALPHA
        if number % 10 == 9 and (np.abs(new - scores).sum(axis=1) <= 1e-8 * (1 - ALPHA) * new.sum(axis=1)).all():
            with np.errstate(invalid="ignore"):
                return new.max(axis=1) / new.sum(axis=1)
        if is_accelerated and number:
            weight = 1 / (1 - ALPHA**2 * (weight / 4 if number > 1 else 1 / 2))
            new -= earlier
            new *= weight
            new += earlier
        scores, earlier = new, scores
    raise AssertionError("it did not settle")


def spread():
    """20 classes, and 1% of the nodes labelled. On the largest graph each runs once, but for the plain iteration."""

    def agree(results):
        for confidences in results.values():
            assert np.allclose(confidences, results["Mapfold"], atol=1e-6, equal_nan=True)

    table("Graph", "SciPy, plain", "SciPy, Chebyshev's", "Mapfold", "To the plain", "To Chebyshev's")
    for name, matrix in graphs():
        known = known_labels(matrix.shape[0])
        calls = {
            "plain": partial(spread_in_scipy, matrix, known, False),
            "Chebyshev": partial(spread_in_scipy, matrix, known, True),
            "Mapfold": lambda m=matrix, known=known: column(mf.spread(m, labels=known, unweighted=True), "confidence"),
        }
        if name == PLANTED:
            with one_core():
                found = {who: timed(calls[who]) for who in ("Chebyshev", "Mapfold")}
            agree({who: own[1] for who, own in found.items()})
            times = {who: own[0] for who, own in found.items()}
        else:
            times = race(calls, agree)
        gains = (ratio(times[who] / times["Mapfold"]) if who in times else "-" for who in ("plain", "Chebyshev"))
        row(name, *(seconds(times[who]) if who in times else "-" for who in calls), *gains)


JOBS = {
    "`communities`": lambda matrix: column(mf.communities(matrix, unweighted=True), "community"),
    "`structure`": lambda matrix: column(mf.structure(matrix, undirected=True), "clustering"),
    "`components --strong`": lambda matrix: column(mf.components(matrix, strong=True), "component"),
    "`spread --alpha 0.3`": lambda matrix: column(
        mf.spread(matrix, labels=known_labels(matrix.shape[0]), alpha=0.3, unweighted=True), "confidence"
    ),
}


def two_cores(jobs=JOBS, runs=3):
    """The graph with planted groups, from a SciPy matrix."""

    def setup(job, path):
        matrix = scipy.sparse.load_npz(path)
        return lambda: zlib.crc32(JOBS[job](matrix))

    table(*SCALING)
    with tempfile.TemporaryDirectory() as folder:
        scipy.sparse.save_npz(large := f"{folder}/large.npz", planted()[0], compressed=False)
        scipy.sparse.save_npz(small := f"{folder}/small.npz", planted(50_000, 600_000)[0], compressed=False)
        for job in jobs:
            scaling(job, partial(setup, job, large), partial(setup, job, small), runs=runs)


BENCHMARKS = (leiden, structure, spread, two_cores)
