import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.jit import sums
from mapfold.runtime.arrays import stable_order


def float_sum(*parts):
    states = np.zeros((len(parts), sums.FLOAT_WORDS), np.int64)
    for number, part in enumerate(parts):
        sums.add_floats(states, np.full(len(part), number), np.array(part, float))
    total = np.zeros((1, sums.FLOAT_WORDS), np.int64)
    sums.merge_floats(total, np.zeros(len(parts), np.int64), states)
    return sums.float_totals(total)[0]


@given(st.lists(st.floats(-1e300, 1e300) | st.floats(-10, 10), max_size=30), st.randoms(use_true_random=False))
def test_a_float_sum_is_accurate_and_the_same_in_any_order(values, random):
    total, exact = float_sum(values), sum(map(Fraction, values))
    assert abs(Fraction(total) - exact) <= math.ulp(total) + len(values) * max(map(abs, values), default=0) * 2.0**-78
    random.shuffle(values)
    cut = random.randint(0, len(values))
    assert float_sum(values[cut:], values[:cut]).tobytes() == total.tobytes()


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([0.1] * 10, 1.0),
        ([1e16, 1, -1e16], 1.0),
        ([-1e16, -1, 1e16], -1.0),
        ([5e-324] * 3, 1.5e-323),
        ([1.5e308, 1.5e308, -1.5e308], 1.5e308),
        ([1.5e308, 1.5e308], np.inf),
        ([1, -np.inf], -np.inf),
        ([np.inf, 2, -np.inf], np.nan),
        ([np.nan, 1], np.nan),
    ],
)
def test_float_sums_at_the_edges(values, total):
    np.testing.assert_equal([float_sum(values), float_sum(*([value] for value in values))], [total, total])


@given(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20))
def test_an_integer_sum_never_wraps(values):
    states = np.zeros((1, sums.INTEGER_WORDS), np.int64)
    sums.add_integers(states, np.zeros(len(values), np.int64), np.array(values, np.int64), True)
    sums.merge_integers(states, np.zeros(1, np.int64), states.copy())
    assert sums.integer_totals(states).tolist() == [2 * sum(values)]


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3), max_size=40))
def test_stable_order(keys):
    assert stable_order(np.array(keys, np.int64)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)
