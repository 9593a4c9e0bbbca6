import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from support import RANKS, rows

import mapfold as mf


@given(st.integers(2, 40), st.floats(0, 1), st.integers(0, 99))
def test_a_graph_has_exactly_the_edges_asked_for(nodes, density, seed):
    count = max(1, int(density * nodes * (nodes - 1)))
    edges = rows(mf.generate_graph(nodes, count, seed=seed))
    assert len(edges) == len(set(edges)) == count
    assert all(source != target and 0 <= min(source, target) <= max(source, target) < nodes for source, target in edges)


def test_degrees_are_skewed_both_ways():
    table = mf.generate_graph(4096, 40960, weighted=True).to_pandas()
    assert min(table.source.value_counts().max(), table.target.value_counts().max()) > 500
    assert 0 < table.weight.min() < table.weight.max() <= 1


@pytest.mark.parametrize("make", [lambda: mf.generate_graph(50_000, 200_000), lambda: mf.generate_table(100_000, 7)])
def test_the_seed_alone_decides(make):
    one, three, other = (RANKS[size](lambda: make().to_arrow(), seed=seed) for size, seed in ((1, 0), (3, 0), (1, 1)))
    assert one.equals(three)
    assert not one.equals(other)


def test_the_tables_signal_is_nonlinear():
    train, test = (mf.generate_table(30_000, 6, seed=seed).to_pandas() for seed in (0, 1))
    line = LinearRegression().fit(train.drop(columns="y"), train.y).score(test.drop(columns="y"), test.y)
    assert mf.fit_tree(train, "y").score(test)["r2"] > line + 0.05


def test_too_many_edges():
    with pytest.raises(mf.InputError, match="edges= must be a whole number from 1 to 6"):
        mf.generate_graph(3, 7)
