from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS, data, mapfold

import mapfold as mf

SIDES = st.integers(1, 25)


def stored(array, absent):
    rows, columns = np.nonzero(array != absent)
    return scipy.sparse.coo_array((array[rows, columns], (rows, columns)), array.shape)


def lengthened(a, b):
    """With so long an inner dimension that the product takes two phases."""
    a, b = scipy.sparse.coo_array(a), scipy.sparse.coo_array(b)
    a.resize(a.shape[0], 10**7)
    b.resize(10**7, b.shape[1])
    return a, b


@pytest.mark.parametrize(("semiring", "absent"), [("plus-times", 0), ("min-plus", np.inf)])
@given(SIDES, SIDES, SIDES, st.floats(0, 1), st.booleans(), st.booleans(), st.integers(0, 2**32))
def test_products_match_numpy(run, semiring, absent, rows, depth, columns, density, sparse_a, sparse_b, seed):
    random = np.random.default_rng(seed)
    a, b = (
        np.where(random.random(s) < density, random.integers(-5, 6, s), absent)
        for s in ((rows, depth), (depth, columns))
    )
    operands = stored(a, absent) if sparse_a else a, stored(b, absent) if sparse_b else b
    if sparse_a and sparse_b and seed % 2:
        operands = lengthened(*operands)
    expected = a @ b if semiring == "plus-times" else (a[:, :, None] + b).min(axis=1)
    np.testing.assert_array_equal(run(lambda: mf.matmul(*operands, semiring=semiring).to_numpy()), expected)


@pytest.mark.parametrize(
    ("shapes", "method"),
    [
        (((1100, 4200), (4200, 300)), "outer products of dense tiles"),
        (((3, 9000), (9000, 2)), "outer products of dense tiles"),
        (((900, 3000), (3000, 700)), "outer products of sparse tiles"),
        (((900, 3000), (3000, 700)), "sparse rows"),
    ],
)
def test_large_float_products_are_right_and_the_same_on_any_ranks(shapes, method):
    random = np.random.default_rng(0)
    a, b = (
        random.normal(size=shape) if "dense" in method else scipy.sparse.random_array(shape, density=0.05, rng=random)
        for shape in shapes
    )
    expected = a @ b if "dense" in method else (a @ b).toarray()
    a, b = lengthened(a, b) if "sparse tiles" in method else (a, b)

    def main(name):
        product = mf.matmul(a, b)
        product.write(name)
        return product.stats["method"]

    for size, threads, memory in ((1, 1, None), (1, 2, "40M"), (2, 1, None), (4, 1, None), (7, 1, "40M")):
        assert RANKS[size](main, f"{size}{threads}.npy", threads=threads, memory=memory) == method
    assert len({path.read_bytes() for path in Path().iterdir()}) == 1
    np.testing.assert_allclose(np.load("11.npy"), expected, atol=1e-10)


def test_partial_results_are_combined_before_the_shuffle():
    """Every one of 2,000 outer products fills the whole result; sent one by one, they would take 80 MB."""
    a, b = lengthened(np.ones((50, 2000)), np.ones((2000, 50)))
    assert RANKS[4](lambda: mf.matmul(a, b).stats["bytes_sent"]) < 5e6


@pytest.mark.parametrize("operands", [lambda a, b: (a, b), lengthened], ids=["by rows", "in two phases"])
def test_repeated_entries_add_up_or_the_least_counts(operands):
    twice = scipy.sparse.coo_array(([2.0, 3.0], ([0, 0], [0, 0])), (1, 1))
    assert mf.matmul(*operands(twice, twice)).to_numpy() == 25
    assert mf.matmul(*operands(twice, twice), semiring="min-plus").to_numpy() == 4


def test_the_command_on_a_public_matrix():
    path = data("graphs/west0067.mtx")
    mapfold("matmul", path, path, "-o", "square.mtx", "--ranks", 2)
    matrix = scipy.io.mmread(path)
    np.testing.assert_allclose(scipy.io.mmread("square.mtx").toarray(), (matrix @ matrix).toarray(), atol=1e-14)
    assert mapfold("matmul", path, path).stdout.startswith("row,column,value\n1,1,")


@pytest.mark.parametrize(
    ("b", "message"),
    [(np.ones((3, 2)), "2 columns but .* 3 rows"), (np.array([[1], [np.nan]]), "row 1, column 0 .* NaN")],
)
def test_wrong_operands(run, b, message):
    with pytest.raises(mf.InputError, match=message):
        run(lambda: mf.matmul(np.ones((2, 2)), b))
