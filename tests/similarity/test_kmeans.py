"""k-means, against Lloyd's algorithm written plainly and against scikit-learn."""

from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from support import RANKS, data, mapfold, rows

import mapfold as mf
from benchmarks.kmeans import blobs
from mapfold.jit.dot_tile import host_units
from mapfold.similarity.kmeans import points


def columns(result):
    table = result.to_arrow()
    return table["cluster"].to_numpy(), table["distance"].to_numpy()


@given(
    st.sampled_from([1, 3, 9, 40]),
    st.integers(1, 30),
    st.sampled_from(["normal", "grid", "far", "outlier", "tiny"]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 4),
    st.integers(0, 99),
)
def test_each_row_has_the_first_of_its_nearest_centres(width, clusters, kind, dtype, iterations, seed):
    random = np.random.default_rng(seed)
    cells = random.integers(-40 // width - 1, 40, (600, width)) if kind == "grid" else random.normal(size=(600, width))
    cells = (cells * (1e-20 if kind == "tiny" else 1) + 1e4 * (kind == "far")).astype(dtype)
    cells[0] *= 1e9 if kind == "outlier" else 1
    found = mf.kmeans(cells, clusters=clusters, iterations=iterations, seed=seed, split_bytes=5000)
    squares = np.square(cells[:, None].astype(float) - found.centres).sum(axis=2)
    labels, distances = columns(found)
    assert np.allclose(distances**2, squares.min(axis=1), 1e-13, 0)
    assert np.allclose(squares[np.arange(600), labels], squares.min(axis=1), 1e-13, 0)
    if kind == "grid" and not iterations:  # where all is exact
        assert np.array_equal(labels, squares.argmin(axis=1))


@pytest.mark.parametrize("unit", [*host_units(), None], ids=lambda unit: unit.name if unit else "plain")
def test_every_unit_takes_scikit_learns_steps(unit):
    cells = blobs(3000, 21, 9).astype(float)
    peer = KMeans(14, init=cells[:14], tol=0).fit(cells)
    with mock.patch.object(points, "host_units", lambda: [unit] if unit else []):
        found = mf.kmeans(cells, init=cells[:14])
    assert np.array_equal(columns(found)[0], peer.labels_)
    assert np.allclose(found.centres, peer.cluster_centers_, 0, 1e-12)
    assert found.inertia == pytest.approx(peer.inertia_)


@pytest.mark.parametrize("iterations", [1, 300])
def test_a_public_table_and_an_empty_cluster(run, iterations):
    path = data("tables/winequality-red.csv")
    cells = np.loadtxt(path, delimiter=";", skiprows=1)
    start = np.vstack([cells[::250], np.full(12, 1e4)])
    peer = KMeans(len(start), init=start, tol=0, max_iter=iterations).fit(cells)
    labels, _ = run(lambda: columns(mf.kmeans(path, init=start, iterations=iterations)), split_bytes=9000)
    assert np.array_equal(labels, peer.labels_)


def test_the_start_is_as_good_as_kmeans_plus_plus_and_the_same_on_any_ranks():
    cells = blobs(8000, 10, 30, 3)

    def main(seed=0):
        found = mf.kmeans(cells, clusters=30, seed=seed, split_bytes=30_000)
        return found.inertia, found.centres.tobytes(), found.to_arrow()

    assert RANKS[3](main, threads=2) == RANKS[7](main) == main() != main(1)
    theirs = [KMeans(30, random_state=seed).fit(cells).inertia_ for seed in range(7)]
    assert np.mean([main(seed)[0] for seed in range(7)]) < 1.05 * np.mean(theirs)


def test_a_mean_is_exact_where_floats_would_cancel():
    cells = np.array([[1e9 + 0.1], [3e-7], [-1e9]])
    mean = sum(map(Fraction, cells[:, 0])) / 3
    assert mf.kmeans(cells, clusters=1).centres[0, 0] == pytest.approx(float(mean), rel=3e-16)


def test_a_huge_value_costs_the_others_no_digits(run):
    centres = run(lambda: mf.kmeans(np.array([[9.97e36, 0], [1, 0], [1.1, 0], [3, 0], [3.3, 0]]), clusters=3).centres)
    assert sorted(centres[:, 0]) == pytest.approx([1.05, 3.15, 9.97e36], rel=3e-16)


REPEATS = np.repeat([[0.1, 0.7], [0.3, -0.0], [0.3, 0.0], [1e-3, 5.0]], 50, axis=0)


def test_as_many_clusters_as_distinct_rows(run):
    assert run(lambda: mf.kmeans(REPEATS, clusters=3).inertia) == 0


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (REPEATS, {"clusters": 4}, "only 3 distinct row.*too few for 4"),
        (REPEATS, {"init": np.arange(10.0).reshape(5, 2)}, "only 3 distinct row.*too few for 5"),
        (REPEATS, {"clusters": 10**12}, "only 200 row"),
        (REPEATS, {"init": np.ones((2, 3))}, "2 centre.* of 3 value"),
        (REPEATS, {"init": np.eye(2), "clusters": 3}, "needs 3 of 2"),
        (REPEATS, {}, "give clusters="),
        (np.array([[1, 2], [np.nan, 3]]), {"clusters": 1}, "row 1, column 0 .* NaN"),
        (np.array([[1e200], [0]]), {"clusters": 1}, "scale the values"),
        (np.empty((0, 3)), {"clusters": 1}, "empty"),
    ],
)
def test_refusals(run, cells, options, message):
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.kmeans(cells, **options))


def test_every_form_of_vectors_gives_the_same_clusters(run):
    cells = np.maximum(blobs(90, 4, 3, 4).astype(float), 0)
    lists = pa.table({"name": [f"r{row}" for row in range(90)], "embedding": cells.tolist()})
    expected = rows(mf.kmeans(cells, clusters=3))
    assert run(lambda: rows(mf.kmeans(scipy.sparse.csr_array(cells), clusters=3))) == expected
    named = run(lambda: rows(mf.kmeans(lists, vector="embedding", id="name", clusters=3)))
    assert named == [(f"r{row}", *rest) for row, *rest in expected]


@pytest.mark.parametrize("name", ["centres.csv", "centres.npy", "centres.parquet"])
def test_saved_centres_assign_the_rows_again(file, name):
    path = file("rows.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in blobs(60, 2, 3)))
    first = mf.kmeans(path, clusters=4, centres=name)
    assert mf.kmeans(path, init=name, iterations=0).to_arrow() == first.to_arrow()
    with pytest.raises(mf.InputError, match="also reads it"):
        mf.kmeans(path, init=name, centres=name)


def test_the_command_reports_the_sizes():
    mapfold("kmeans", data("similarity/karate.emb"), "--clusters", 2, "--report", "report.html", "-o", "out.csv")
    assert "The largest clusters" in Path("report.html").read_text()
