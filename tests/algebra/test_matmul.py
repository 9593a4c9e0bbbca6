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


@pytest.mark.parametrize(("semiring", "absent"), [("plus-times", 0), ("min-plus", np.inf)])
@given(SIDES, SIDES, SIDES, st.floats(0, 1), st.booleans(), st.booleans(), st.integers(0, 2**32))
def test_products_match_numpy(run, semiring, absent, rows, depth, columns, density, sparse_a, sparse_b, seed):
    random = np.random.default_rng(seed)
    a, b = (
        np.where(random.random(s) < density, random.integers(-5, 6, s), absent)
        for s in ((rows, depth), (depth, columns))
    )
    operands = stored(a, absent) if sparse_a else a, stored(b, absent) if sparse_b else b
    expected = a @ b if semiring == "plus-times" else (a[:, :, None] + b).min(axis=1)
    np.testing.assert_array_equal(run(lambda: mf.matmul(*operands, semiring=semiring).to_numpy()), expected)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda shape, random: random.normal(size=shape), ((1100, 4200), (4200, 300))),
        (lambda shape, random: random.normal(size=shape), ((3, 9000), (9000, 2))),
        (lambda shape, random: scipy.sparse.random_array(shape, density=0.05, rng=random), ((900, 3000), (3000, 700))),
    ],
    ids=["dense", "long sum", "sparse"],
)
def test_large_float_products_are_right_and_the_same_on_any_ranks(make, shapes):
    a, b = (make(shape, np.random.default_rng(0)) for shape in shapes)
    for size, threads, memory in ((1, 1, None), (1, 2, "40M"), (2, 1, None), (4, 1, None), (7, 1, "40M")):
        RANKS[size](lambda name: mf.matmul(a, b).write(name), f"{size}{threads}.npy", threads=threads, memory=memory)
    assert len({path.read_bytes() for path in Path().iterdir()}) == 1
    expected = a @ b
    np.testing.assert_allclose(
        np.load("11.npy"), expected if isinstance(a, np.ndarray) else expected.toarray(), atol=1e-10
    )


def test_partial_results_are_combined_before_the_shuffle():
    """Every one of 2,000 outer products fills the whole result; sent one by one, they would take 80 MB."""
    a = scipy.sparse.csr_array(np.ones((50, 2000)))
    assert RANKS[4](lambda: mf.matmul(a, a.T).stats["bytes_sent"]) < 5e6


def test_repeated_entries_add_up_or_the_least_counts():
    twice = scipy.sparse.coo_array(([2.0, 3.0], ([0, 0], [0, 0])), (1, 1))
    assert mf.matmul(twice, twice).to_numpy() == 25
    assert mf.matmul(twice, twice, semiring="min-plus").to_numpy() == 4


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
