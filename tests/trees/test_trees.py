import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.tree import DecisionTreeRegressor
from support import RANKS, data, mapfold

import mapfold as mf
from mapfold.trees.bins import MISSING_BIN, bin_values, column_edges


def fit(x, y, **options):
    x = np.array(x, float).reshape(len(y), -1)
    return mf.fit_tree(x, y, **{"task": "regression", "min_leaf": 1, **options})


def saved(model):
    model.save("model.json")
    return json.loads(Path("model.json").read_text())["trees"][0]


def naive_predictions(x, y, depth, min_leaf):
    """Tries every split, with missing values on either side."""
    best = None
    for column in x.T if depth else ():
        for value in np.unique(column[~np.isnan(column)]):
            for left in (column <= value, ~(column > value)):
                if min(left.sum(), (~left).sum()) >= min_leaf:
                    error = y[left].var() * left.sum() + y[~left].var() * (~left).sum()
                    best = (error, left) if best is None or error < best[0] else best
    predictions = np.full(len(y), y.mean())
    for side in (best[1], ~best[1]) if best else ():
        predictions[side] = naive_predictions(x[side], y[side], depth - 1, min_leaf)
    return predictions


@given(
    st.integers(1, 60), st.integers(1, 3), st.integers(0, 4), st.integers(1, 4), st.booleans(), st.integers(0, 2**32)
)
def test_a_tree_matches_a_naive_twin(run, count, width, depth, min_leaf, gaps, seed):
    random = np.random.default_rng(seed)
    x = np.where(random.random((count, width)) < 0.2 * gaps, np.nan, random.integers(0, 9, (count, width)))
    y = random.normal(size=count)
    found = run(lambda: fit(x, y, max_depth=depth, min_leaf=min_leaf).predict(x), split_bytes=200)
    np.testing.assert_allclose(found, naive_predictions(x, y, depth, min_leaf), rtol=1e-12)


@given(
    st.lists(st.floats(allow_infinity=False) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=400),
    st.integers(2, 255),
)
def test_binning_matches_a_search(values, bins):
    values = np.array(values)
    edges, binned = column_edges(values, bins), np.empty((len(values), 1), np.uint8)
    bin_values(values[:, None].copy(), edges[None], binned)
    assert binned[:, 0].tolist() == np.where(np.isnan(values), MISSING_BIN, np.searchsorted(edges, values)).tolist()
    distinct, used = (len(np.unique(array[~np.isnan(values)])) for array in (values, binned))
    assert used == distinct if distinct <= bins else used <= bins


@pytest.mark.parametrize("x", [(1e-9, 3e-9), (1700000001, 1700000002), (1.0, np.nextafter(1, 2)), (-1.7e308, 1.7e308)])
def test_close_values_are_told_apart(run, x):
    assert run(lambda: fit(x, [0, 1]).predict(np.array(x)[:, None]).tolist()) == [0, 1]


def test_missing_values_learn_their_side(run, file):
    path = file("t.csv", "x,y\n1,3\n2,3\n8,7\n9,7\nNA,3\n,3\n")
    found = run(lambda: mf.fit_tree(path, "y", task="regression", min_leaf=1, max_depth=1).predict(path).tolist())
    assert found == [3, 3, 7, 7, 3, 3]


def test_an_outlier_does_not_blur_the_other_targets():
    y = [1e-3, 2e-3, 3e-3, 4e-3, 1e30]
    assert fit(range(5), y).predict(np.arange(5)[:, None]).tolist() == y


def test_equal_gains_go_to_the_earlier_column_on_any_ranks(file):
    path = file("t.csv", "a,b,y\n" + "".join(f"{x},{x},{5 * (x > 3)}\n" for x in range(1, 9)))
    for size in (1, 2, 3, 7):
        RANKS[size](
            lambda o: mf.fit_tree(path, "y", task="regression", min_leaf=1).save(o), f"{size}.json", split_bytes=12
        )
    assert len({path.read_bytes() for path in Path().glob("*.json")}) == 1
    tree = json.loads(Path("7.json").read_text())["trees"][0]
    assert (tree["feature"], tree["threshold"][0], tree["value"]) == ([0, -1, -1], 3.5, [[25 / 8], [0], [5]])


def test_both_stopping_rules():
    x, y = range(8), [0, 0, 1, 1, 10, 10, 11, 11]  # the lower splits each cut the mean squared error by 1/8
    assert saved(fit(x, y, min_gain=0.125))["rows"] == [8, 4, 4, 2, 2, 2, 2]
    assert saved(fit(x, y, min_gain=0.126))["rows"] == saved(fit(x, y, min_leaf=3))["rows"] == [8, 4, 4]


def test_casp_is_as_good_as_an_exact_tree():
    table = pd.read_csv(data("tables/CASP.csv.gz")).sample(frac=1, random_state=0)
    train, test, target = table[:36000], table[36000:], table.columns[0]
    model = mf.fit_tree(train, target=1)
    exact = DecisionTreeRegressor(max_depth=20, min_samples_leaf=20, random_state=0).fit(
        train.iloc[:, 1:], train[target]
    )
    truth, predictions = test[target], model.predict(test)
    assert model.score(test) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(truth, predictions),
            "mae": metrics.mean_absolute_error(truth, predictions),
            "r2": metrics.r2_score(truth, predictions),
        }
    )
    assert model.score(test)["rmse"] < 1.02 * metrics.root_mean_squared_error(truth, exact.predict(test.iloc[:, 1:]))


def test_casp_gives_the_same_bytes_on_any_ranks():
    path = data("tables/CASP.csv.gz")
    for size, threads in ((1, 1), (1, 2), (2, 1), (3, 1), (7, 1)):
        RANKS[size](lambda name: mf.fit_tree(path, "1").save(name), f"{size}{threads}.json", threads=threads)
    assert len({path.read_bytes() for path in Path().iterdir()}) == 1


def test_the_commands_match_columns_by_name(file):
    file("train.csv", "Name,Size,Age,Price\np,1,5,10.5\nq,2,5,20.5\nr,2,9,30.5\n")
    file("new.csv", "age ;id;SIZE\n9;007;2\n5;x;1\n")
    mapfold("tree", "fit", "train.csv", "--target", "price", "--ignore", "name", "--min-leaf", 1, "-o", "m.json")
    assert mapfold("tree", "predict", "m.json", "new.csv", "--id", "id").stdout == "id,prediction\n007,30.5\nx,10.5\n"
    assert mapfold("tree", "score", "m.json", "train.csv").stdout == "metric,value\nrmse,0\nmae,0\nr2,1\n"
    assert "lacks the model's column 'Price'" in mapfold("tree", "score", "m.json", "new.csv", status=2).stderr


def test_without_a_header_columns_match_by_position(file):
    model = mf.fit_tree(file("train.csv", "0.5,1,7\n1.5,2,7\n2.5,2,9\n"), 1, min_leaf=1)
    assert model.predict(file("all.csv", "0,2,9\n")).tolist() == model.predict([[2, 9]]).tolist() == [2.5]
    with pytest.raises(mf.InputError, match="cannot be matched"):
        model.predict([[2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,z\n1,2\n", "no column 'y'"),
        ("x,y\n", "empty"),
        ("x,y\n1,0.5\n2,\n", "line 3: the target .* is missing"),
        ("x,y\n1,0.5\nred,2\n", "line 3: column 'x' is 'red'.*--ignore"),
        ("x,y\n1,0.5\ninf,2\n", "line 3: column 'x' is infinite"),
        ("x,y\n1,0\n2,1\n", "--task regression"),
        ("x,x,y\n1,2,0.5\n", "both named"),
        (",x,y\n0,1,0.5\n", "--ignore 1"),
    ],
)
def test_a_table_that_cannot_be_learned(run, file, text, message):
    with pytest.raises(mf.InputError, match=message):
        run(mf.fit_tree, file("t.csv", text), "y")


VERSION_1 = {
    "format": "mapfold-model",
    "version": 1,
    "task": "regression",
    "kind": "tree",
    "classes": None,
    "base": [0],
    "target": {"name": "y", "position": 2, "type": "number"},
    "features": [{"name": "x", "position": 1, "type": "number"}],
    "width": 2,
    "settings": {"max_depth": 20, "min_leaf": 1, "min_gain": 0.0, "bins": 255, "seed": 0},
    "trees": [
        {
            "feature": [0, 0, -1, -1, -1],
            "threshold": [None, 1.5, 0.0, 0.0, 0.0],
            "missing_left": [False, True, False, False, False],
            "left": [1, 3, -1, -1, -1],
            "right": [2, 4, -1, -1, -1],
            "value": [[4.0], [1.5], [9.0], [1.0], [2.0]],
            "rows": [3, 2, 1, 1, 1],
            "gain": [37.5, 0.5, 0.0, 0.0, 0.0],
            "categories": {},
        }
    ],
}


def test_a_model_of_format_version_1_opens_whole(file):
    model = mf.load_model(file("old.json", json.dumps(VERSION_1)))
    assert model.predict({"x": [1.5, 1.6, None]}).tolist() == [1, 2, 9]
    model.save("again.json")
    assert json.loads(Path("again.json").read_text()) == VERSION_1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "upgrade Mapfold"),
        ('"left": [1, 3', '"left": [1, 0', "points to nodes"),
        ('"feature": [0, 0', '"feature": [0, 5', "points to nodes or columns"),
        ("[[4.0], ", "[", "'value' is not well formed"),
        ("}]}", "", "damaged"),
        ("mapfold-model", "other", "not a Mapfold model"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(file, old, new, message):
    with pytest.raises(mf.InputError, match=message):
        mf.load_model(file("model.json", json.dumps(VERSION_1).replace(old, new)))
