"""k-means beside scikit-learn and FAISS."""

import zlib
from functools import partial

import numpy as np

import mapfold as mf
from benchmarks.harness import DATA, SCALING, race, ratio, row, scaling, seconds, table

ROUNDS = 20


def blobs(rows, width, groups, spread=1.0):
    random = np.random.default_rng(0)
    centres = spread * random.standard_normal((groups, width), np.float32)
    return centres[random.integers(0, groups, rows)] + random.standard_normal((rows, width), np.float32)


def inputs():
    yield "200,000 x 128 about 1,000 points, into 256", blobs(200_000, 128, 1000), 256
    yield "200,000 x 128 of noise, into 256", blobs(200_000, 128, 1, 0), 256
    yield "1M x 2, into 10", blobs(10**6, 2, 10, 5), 10
    if DATA.is_dir():
        cells = np.loadtxt(DATA / "tables/CASP.csv.gz", np.float32, delimiter=",", skiprows=1)
        yield "CASP, standardised: 45,730 x 9, into 50", (cells - cells.mean(axis=0)) / cells.std(axis=0), 50


def inertia(cells, centres):
    import faiss

    return faiss.knn(cells, np.asarray(centres, np.float32), 1)[0].sum(dtype=float)


def beside_peers():
    """20 rounds from the same rows, in float32, with the last assignment. The peers round, so they drift a little."""
    import faiss
    from sklearn.cluster import KMeans

    def with_faiss(cells, start):
        job = faiss.Kmeans(cells.shape[1], len(start), niter=ROUNDS, max_points_per_centroid=len(cells))
        job.train(cells, init_centroids=start)
        job.assign(cells)
        return job.centroids

    def with_sklearn(cells, start, algorithm):
        return KMeans(len(start), init=start, max_iter=ROUNDS, tol=0, algorithm=algorithm).fit(cells).cluster_centers_

    def ours(cells, start):
        (found := mf.kmeans(cells, init=start, iterations=ROUNDS)).to_arrow()
        return found.centres

    def agree(cells, results):
        assert np.allclose([inertia(cells, own) for own in results.values()], inertia(cells, results["Mapfold"]), 1e-3)

    table("Rows", "scikit-learn, Lloyd", "scikit-learn, Elkan", "FAISS", "Mapfold", "To the fastest")
    for name, cells, clusters in inputs():
        start = cells[:: len(cells) // clusters][:clusters].copy()
        calls = {way: partial(with_sklearn, cells, start, way) for way in ("lloyd", "elkan")}
        calls |= {"FAISS": partial(with_faiss, cells, start), "Mapfold": partial(ours, cells, start)}
        *peers, own = race(calls, partial(agree, cells)).values()
        row(name, *map(seconds, [*peers, own]), ratio(min(peers) / own))


def two_cores(runs=3):
    """400,000 x 128 into 256, from k-means‖, for 20 rounds."""

    def setup(rows):
        cells = blobs(rows, 128, 1000)
        return lambda: zlib.crc32(mf.kmeans(cells, clusters=256, iterations=ROUNDS).centres)

    table(*SCALING)
    scaling("`kmeans`", partial(setup, 400_000), partial(setup, 60_000), runs=runs)


BENCHMARKS = (beside_peers, two_cores)
