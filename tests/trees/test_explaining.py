"""SHAP values, the export to LightGBM, and the ways to predict."""

import io
import math
from itertools import combinations

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import mapfold

import mapfold as mf

MODELS = {
    "a tree": ("y", {}),
    "a leaf": ("y", {"max_depth": 0}),
    "a tree of classes": ("three", {}),
    "a forest": ("y", {"kind": "forest", "trees": 3, "min_leaf": 2}),
    "a forest of two classes": ("two", {"kind": "forest", "trees": 3, "min_leaf": 9}),
    "a forest of classes": ("three", {"kind": "forest", "trees": 3, "min_leaf": 9}),
    "boosted": ("y", {"kind": "boosted", "trees": 70, "min_gain": 0, "max_depth": 6, "subsample": 0.8}),
    "quantile": ("y", {"kind": "boosted", "trees": 5, "loss": "quantile", "quantile": 0.2}),
    "absolute": ("y", {"kind": "boosted", "trees": 5, "loss": "absolute"}),
    "poisson": ("count", {"kind": "boosted", "trees": 5, "loss": "poisson"}),
    "two classes": ("two", {"kind": "boosted", "trees": 5}),
    "classes": ("three", {"kind": "boosted", "trees": 5}),
}


def table(rows, seed):
    random = np.random.default_rng(seed)
    colours, codes = random.integers(0, 7, rows), random.zipf(1.1, rows) % 400
    x = pd.DataFrame({"a b": random.normal(size=rows), "a_b": random.integers(0, 3, rows), "base": random.random(rows)})
    y = x["a b"] * x["a_b"] + np.sin(codes) + np.sin(colours) + random.normal(size=rows) / 3
    x["colour"], x['code "1"\n'] = [f"k{n}" for n in colours], [f"c{n}" for n in codes]
    gaps = random.random(x.shape) < 0.08
    y += gaps[:, 1] - 2.0 * gaps[:, 3] + gaps[:, 4]
    targets = {
        "y": y,
        "count": np.floor(np.exp(y / 3)),
        "two": y > 0,
        "three": np.array(list("pqr"))[np.digitize(y, [-1, 1])],
    }
    return x.mask(gaps).astype(dict.fromkeys(x.columns[3:], "category")), targets


@pytest.mark.parametrize("name", MODELS)
def test_lightgbm_predicts_and_explains_the_export_as_mapfold_does(name):
    (target, options), (x, targets) = MODELS[name], table(4000, 0)
    model = mf.fit_tree(x, np.asarray(targets[target]), **options)
    model.export("model.txt")
    peer, new = lightgbm.Booster(model_file="model.txt"), table(300, 1)[0]
    new["colour"] = new["colour"].cat.rename_categories({"k6": "unseen"})
    coded = new.copy()
    for column, listed in zip(new.columns[3:], peer.pandas_categorical, strict=True):
        coded[column] = [
            np.nan if pd.isna(cell) else listed.index(cell) if cell in listed else len(listed) for cell in new[column]
        ]
    found = model.predict(new)[:, None] if model.classes is None else model.predict_proba(new)[:, target == "two" :]
    np.testing.assert_allclose(found, peer.predict(coded.to_numpy()).reshape(300, -1), 1e-12, 1e-12)
    is_listed = (coded.iloc[:, 3:] != list(map(len, peer.pandas_categorical))).all(axis=1)
    np.testing.assert_allclose(
        found[is_listed], peer.predict(new[is_listed]).reshape(is_listed.sum(), -1), 1e-12, 1e-12
    )
    explained = model.explain(new).to_pandas()
    assert list(explained) == [*["class"] * (target == "three"), "a b", "a_b", "base (feature)", *x.columns[3:], "base"]
    own = explained.drop(columns="class", errors="ignore").to_numpy().reshape(300, -1)
    np.testing.assert_allclose(own, peer.predict(coded.to_numpy(), pred_contrib=True), 0, 1e-9)


@pytest.mark.parametrize("name", ["a forest", "boosted", "classes"])
def test_a_row_alone_a_frame_and_a_job_predict_the_same_bits(name):
    (target, options), (x, targets) = MODELS[name], table(4000, 0)
    model = mf.fit_tree(x, np.asarray(targets[target]), **options)
    predict, new = model.predict_proba if model.classes else model.predict, x[:200].copy()
    new.iloc[:2, 0] = np.inf, -np.inf
    expected = predict(pl.from_pandas(new))
    assert np.array_equal(predict(new), expected)
    assert np.array_equal(predict(new.iloc[:, ::-1].assign(more=1).astype({"colour": object})), expected)
    assert np.array_equal(np.concatenate([predict(new[row : row + 1]) for row in range(200)]), expected)


@pytest.mark.parametrize("cells", [[True, False], [7, 30], [0.5, 2.0], ["7", "30"]])
def test_lightgbm_knows_the_categories_of_the_training_frame(cells):
    x = pd.DataFrame({"c": pd.Categorical(cells)})
    mf.fit_tree(x, [0.5, 4], min_leaf=1, task="regression").export("m.txt")
    assert lightgbm.Booster(model_file="m.txt").predict(x).tolist() == [0.5, 4]


def test_export_warns_only_where_lightgbm_would_treat_a_new_category_otherwise(recwarn):
    x = pd.DataFrame({"c": pd.Categorical(["a", "a", "b", None])})
    mf.fit_tree(x[:3], [0.5, 0.5, 4], min_leaf=1, task="regression").export("m.txt")
    assert not recwarn.list
    model = mf.fit_tree(x, [0.5, 0.5, 0.5, 4], min_leaf=1, task="regression")
    with pytest.warns(mf.InputWarning, match="new category in column 'c' for a missing one"):
        model.export("m.txt")
    new = pd.DataFrame({"c": pd.Categorical(["z"])})
    assert lightgbm.Booster(model_file="m.txt").predict(new) != model.predict(new)


def test_an_unlisted_category_is_announced_in_memory_too():
    model = mf.fit_tree({"c": ["a", "b"], "y": [0.5, 1.5]}, "y")
    with pytest.warns(mf.InputWarning, match="column 'c' holds categories that the model does not list"):
        model.predict(pd.DataFrame({"c": ["z"]}))


def test_shap_values_are_shapleys_where_the_features_are_independent(run):
    x = np.indices((3, 2, 4)).reshape(3, -1).T * 1.0
    y = np.random.default_rng(0).random(len(x))
    model = mf.fit_tree(x, y, min_leaf=1)

    def worth(row, known):
        return y[(x[:, known] == x[row, known]).all(axis=1)].mean()

    def shapley(row, feature):
        groups = (list(own) for size in range(3) for own in combinations({0, 1, 2} - {feature}, size))
        return sum((worth(row, [*own, feature]) - worth(row, own)) / 3 / math.comb(2, len(own)) for own in groups)

    expected = [[*(shapley(row, feature) for feature in range(3)), y.mean()] for row in range(len(x))]
    np.testing.assert_allclose(run(lambda: model.explain(x).to_pandas(), split_bytes=200), expected, atol=1e-12)


def test_the_commands_explain_export_and_cross_validate(file):
    file("t.csv", "name,size,kind\n" + "".join(f"n{n},{n % 9},{'abc'[n % 9 // 3]}\n" for n in range(90)))
    mapfold("tree", "fit", "t.csv", "--target", "kind", "-o", "m.json")
    explained = pd.read_csv(io.StringIO(mapfold("tree", "explain", "m.json", "t.csv", "--id", "name").stdout))
    assert explained[:3].values.tolist() == [
        ["n0", label, pytest.approx(share - 1 / 3), pytest.approx(1 / 3)]
        for label, share in zip("abc", (1, 0, 0), strict=True)
    ]
    mapfold("tree", "export", "m.json", "-o", "m.txt")
    assert lightgbm.Booster(model_file="m.txt").predict([[8]]).tolist() == [[0, 0, 1]]
    found = mapfold("tree", "cv", "t.csv", "--target", "kind", "--min-leaf", 1, "--folds", 3).stdout
    assert found.startswith("metric,mean,deviation\naccuracy,1,0\n")
