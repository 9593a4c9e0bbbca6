"""Dense distances, from a graph in memory to a matrix in memory."""

import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import floyd_warshall

import mapfold as mf
from benchmarks.harness import SCALING, in_child, peak_megabytes, race, ratio, row, scaling, seconds, table


def dense_graph(nodes, whole=False):
    random = np.random.default_rng(0)
    weights = (
        random.integers(1, 1001, (nodes, nodes)).astype(float) if whole else random.uniform(1, 1000, (nodes, nodes))
    )
    np.fill_diagonal(weights, 0)
    return weights


def rmat_graph(nodes, edges, weighted):
    columns = mf.generate_graph(nodes, edges, weighted=weighted).to_arrow().columns
    weights = columns[2] if weighted else np.ones(edges)
    return scipy.sparse.csr_array((np.array(weights), (np.array(columns[0]), np.array(columns[1]))), (nodes, nodes))


def solve(graph, **options):
    return mf.distances(graph, **options).to_numpy()


def agree(tolerance, results):
    for result in results.values():
        np.testing.assert_allclose(result, results["SciPy"], rtol=tolerance)


def beside_scipy():
    """Floyd-Warshall on a complete graph of 2,048 nodes, one core."""
    table("Weights", "SciPy", "Mapfold", "Ratio")
    for name, whole, dtype, tolerance in (
        ("Real, float64", False, "float64", 1e-12),
        ("Real, float32", False, "float32", 1e-5),
        ("Whole numbers to 1,000, exact float64", True, "float64", 0),
    ):
        graph = dense_graph(2048, whole)
        ours = partial(solve, graph, method="floyd-warshall", dtype=dtype)
        times = race({"SciPy": partial(floyd_warshall, graph), "Mapfold": ours}, partial(agree, tolerance))
        row(name, seconds(times["SciPy"]), seconds(times["Mapfold"]), ratio(times["SciPy"] / times["Mapfold"]))


def papers_graph():
    """An R-MAT graph of the size of the paper's largest, 1,024 nodes and 10,240 edges, one core."""
    table("Weights", "SciPy's Floyd-Warshall", "floyd-warshall", "squaring")
    for weighted in (False, True):
        graph = rmat_graph(1024, 10240, weighted)
        ours = {method: partial(solve, graph, method=method) for method in ("floyd-warshall", "squaring")}
        times = race({"SciPy": partial(floyd_warshall, graph), **ours}, partial(agree, 1e-12), runs=5)
        row("Real" if weighted else "None", *map(seconds, times.values()))


def two_cores():
    """Complete graphs with real weights; the result is gathered on rank 0."""

    def setup(nodes, method):
        graph = dense_graph(nodes)

        def call():
            matrix = mf.distances(graph, method=method).to_numpy(root=0)
            return matrix is None or zlib.crc32(matrix[::16].copy())

        return call

    table(*SCALING)
    for nodes, method in ((4096, "floyd-warshall"), (2560, "squaring")):
        scaling(f"{method}, {nodes:,} nodes", partial(setup, nodes, method), partial(setup, 300, method))


def memory():
    """Peak resident memory, from an R-MAT graph with real weights to a .npy file, two threads."""

    def peak(nodes, method):
        with tempfile.TemporaryDirectory() as folder:
            mf.distances(rmat_graph(nodes, 10 * nodes, True), method=method, threads=2).write(Path(folder, "d.npy"))
        return peak_megabytes()

    table("Work", "Matrix", "Peak", "1.5 x matrix + 400 MB")
    for nodes, method in ((8192, "floyd-warshall"), (5120, "squaring")):
        size = nodes * nodes * 8 / 2**20
        figures = (size, in_child(partial(peak, nodes, method)), 1.5 * size + 400)
        row(f"{method}, {nodes:,} nodes", *(f"{figure:.0f} MB" for figure in figures))


BENCHMARKS = (beside_scipy, papers_graph, two_cores, memory)
