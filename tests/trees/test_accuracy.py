"""Held-out errors on the public tables, beside LightGBM's defaults and scikit-learn at equal settings."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, metrics, tree
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from support import data, mapfold

import mapfold as mf

#: The target's position, the task if the file leaves it open, and how pandas reads it.
TABLES = {
    "housing.csv": (9, None, {}),
    "winequality-red.csv": (12, "regression", {"sep": ";"}),
    "YearPredictionMSD-piece.csv": (1, None, {"header": None}),
    "CASP.csv.gz": (1, None, {}),
    "adult.data": (15, None, {"header": None, "skipinitialspace": True}),
    "covtype-piece.csv": (55, "classification", {}),
}
TREES = 20


def peer(kind, classifies):
    limits = {"max_depth": 20, "min_samples_leaf": 20, "random_state": 0}
    if kind == "tree":
        return (tree.DecisionTreeClassifier if classifies else tree.DecisionTreeRegressor)(**limits)
    if kind == "forest":
        forest = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
        return forest(TREES, max_features=0.3, **limits)
    booster = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return booster(verbose=-1, n_jobs=1)


@pytest.mark.parametrize("kind", ["tree", "forest", "boosted"])
@pytest.mark.parametrize("name", TABLES)
def test_errors_are_within_two_percent_of_the_peers(name, kind):
    """Over folds, since one small test set is noisier than that."""
    (position, task, reading), path = TABLES[name], data(f"tables/{name}")
    classifies = mf.fit_tree(path, position, task=task, max_depth=1).classes is not None
    x = pd.read_csv(path, **reading).rename(columns=str)
    y = x.pop(x.columns[position - 1])
    numbers = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    numbers = numbers if kind == "boosted" else pd.get_dummies(numbers)
    options = {"task": "classification" if classifies else "regression", "kind": kind}
    options |= {"forest": {"trees": TREES, "max_features": 0.3, "min_leaf": 20}}.get(kind, {})
    errors = np.zeros(2)
    for fold in range(6 if kind == "tree" or len(x) < 2000 else 2):
        test = np.random.default_rng(fold).random(len(x)) < 0.4
        own = mf.fit_tree(x[~test], y[~test], **options).predict(x[test])
        theirs = peer(kind, classifies).fit(numbers[~test], y[~test]).predict(numbers[test])
        errors += [np.mean(found != y[test]) if classifies else np.std(found - y[test]) for found in (own, theirs)]
    assert errors[0] < 1.02 * errors[1]


def test_adult_as_published(file):
    mapfold("tree", "fit", data("tables/adult.data"), "--target", 15, "-o", "m.json")
    refusal = mapfold("tree", "score", "m.json", data("tables/adult.test"), status=2).stderr
    assert "'<=50K.'; it knows '<=50K'" in refusal
    stripped = file("test.csv", data("tables/adult.test").read_text().replace("K.", "K"))
    model, labels = mf.load_model("m.json"), pd.read_csv(stripped, header=None, skipinitialspace=True)[14]
    scores, shares = model.score(stripped), np.clip(model.predict_proba(stripped), 1e-15, 1 - 1e-15)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, model.predict(stripped)))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(labels, shares))
    assert scores["accuracy"] >= 1 - 0.155


def test_boosting_stops_at_the_least_validation_loss(run):
    x = np.random.default_rng(0).random((900, 3))
    y = x[:, 0] + np.random.default_rng(1).normal(size=900) / 3

    def main():
        def scores(**options):
            model = mf.fit_tree(x[:600], y[:600], kind="boosted", learning_rate=0.3, **options)
            return repr(model), model.score(x[600:], y[600:])

        return scores(validation=(x[600:], y[600:]), patience=3), [scores(trees=n) for n in range(1, 12)]

    stopped, each = run(main)
    assert stopped == min(each, key=lambda pair: pair[1]["rmse"]) != each[-1]
    found = mf.fit_tree(x[:600], y[:600], kind="boosted", learning_rate=0.3, trees=1).predict(x[600:])
    measures = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    assert each[0][1] == pytest.approx({name: measure(y[600:], found) for name, measure in measures.items()})


@pytest.mark.parametrize("kind", ["Tree", "Forest", "Boosted"])
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_scikit_learn_accepts_the_estimators(kind, task):
    unlike_copies = {"check_sample_weight_equivalence_on_dense_data": "leaves and draws count rows, and not weights"}
    estimator = getattr(mf, kind + task)(**{"Tree": {}}.get(kind, {"trees": 12}))
    check_estimator(estimator, on_skip=None, expected_failed_checks=None if kind == "Tree" else unlike_copies)


def test_a_frame_with_text_goes_through_a_search():
    frame = pd.DataFrame({"colour": ["red", "green", "blue", "grey"] * 60, "size": np.arange(240) % 7})
    labels = np.where(frame.colour.str.startswith("g") ^ (frame["size"] > 3), "yes", "no")
    pipeline = make_pipeline(FunctionTransformer(), mf.TreeClassifier(min_leaf=1))
    search = GridSearchCV(pipeline, {"treeclassifier__max_depth": [1, 6]}).fit(frame, labels)
    assert (search.best_params_, search.best_score_) == ({"treeclassifier__max_depth": 6}, 1)
    assert search.best_estimator_[-1].feature_importances_.sum() == pytest.approx(1)
