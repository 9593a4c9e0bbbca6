"""Losses, penalties, sampling, constraints, many categories and held-out rows."""

import json
from pathlib import Path
from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from support import RANKS, mapfold

import mapfold as mf
from mapfold.trees.data.holdout import Share
from mapfold.trees.growing import grower
from mapfold.trees.learning.quantiles import group_quantiles

KINDS = ["tree", "forest", "boosted"]


def mixed_table(rows, seed=0):
    random = np.random.default_rng(seed)
    x = pd.DataFrame({"a": random.random(rows), "b": np.where(random.random(rows) < 0.1, np.nan, random.random(rows))})
    colours, codes = random.integers(0, 5, rows), random.integers(0, rows // 12, rows)
    x["colour"], x["code"] = np.array(["red", "green", "blue", "grey", None])[colours], [f"c{code}" for code in codes]
    return x, 3 * x.a + np.sin(6 * x.b.fillna(0.3)) + colours % 2 + np.sin(codes) + random.normal(size=rows) / 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsample": 0.6, "max_features": 0.5, "monotone": {"a": "up"}, "validation": 0.2},
        {"loss": "quantile", "quantile": 0.8, "weight": "w", "subsample": 0.9},
        {"loss": "poisson", "target": "count", "min_gain": 0, "max_depth": 10, "min_leaf": 3},
        {"target": "class", "balanced": True},
    ],
    ids=["defaults", "sampled", "quantile", "poisson", "classes"],
)
def test_boosting_gives_one_model_depth_first_and_by_levels_on_any_ranks(options):
    x, y = mixed_table(9000)
    x = x.assign(
        y=y, w=np.arange(9000) % 4, count=np.floor(np.exp(y / 2)), **{"class": np.array(list("pqr"))[y.astype(int) % 3]}
    )
    x.to_parquet("t.parquet", row_group_size=4000)
    options = {"target": "y", "kind": "boosted", "trees": 3, **options}
    ignored = sorted({"y", "w", "count", "class"} - {options["target"], options.get("weight")})

    def main(shared_cells):
        with mock.patch.object(grower, "_SHARED_CELLS", shared_cells):
            mf.fit_tree("t.parquet", ignore=ignored, **options).save("m.json")
        return Path("m.json").read_bytes()

    alone = RANKS[1](main, 2**30, threads=2)
    assert RANKS[1](main, 0, threads=2) == alone == RANKS[4](main, 0)


@pytest.mark.parametrize(
    ("own", "theirs"),
    [({"l2": 0}, {}), ({"l2": 40}, {"reg_lambda": 40}), ({"l2": 3, "task": "classification"}, {"reg_lambda": 3})],
)
def test_steps_and_penalties_are_lightgbms(own, theirs):
    random = np.random.default_rng(0)
    x = random.integers(0, 20, (3000, 4)).astype(float)
    y = x[:, 0] * x[:, 1] / 100 + random.normal(size=3000)
    y = y > 1 if "task" in own else y
    model = mf.fit_tree(x, y, kind="boosted", trees=8, max_depth=3, min_leaf=1, min_gain=0, max_features=1, **own)
    peer = (lightgbm.LGBMClassifier if "task" in own else lightgbm.LGBMRegressor)(
        n_estimators=8, max_depth=3, min_child_samples=1, verbose=-1, n_jobs=1, **theirs
    ).fit(x, y)
    method = "predict_proba" if "task" in own else "predict"
    np.testing.assert_allclose(getattr(model, method)(x), getattr(peer, method)(x), atol=1e-5)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.floats(-1e300, 1e300), st.integers(1, 5)), min_size=1),
    st.sampled_from([0.125, 0.5, 0.75]),
)
def test_quantiles_are_numpys(rows, share):
    groups, values, weights = map(np.array, zip(*rows, strict=True))
    found = group_quantiles(groups * 1.0, 3, values, weights, share)
    for group in set(groups.tolist()):
        assert found[group] == np.quantile(
            values[groups == group].repeat(weights[groups == group]), share, method="inverted_cdf"
        )


@settings(max_examples=6)
@given(st.sampled_from([0.05, 0.3, 0.5, 0.9]), st.integers(0, 2**32))
def test_that_share_of_new_targets_lies_below_a_quantile_at_every_spread(share, seed):
    random = np.random.default_rng(seed)
    x = random.random((16_000, 2))
    y = 1000 * x[:, 0] + random.exponential(100 + 400 * x[:, 1])
    model = mf.fit_tree(x[:8000], y[:8000], kind="boosted", loss="quantile", quantile=share, trees=60)
    found, x, y = model.predict(x[8000:]), x[8000:], y[8000:]
    assert [np.mean((y < found)[half]) for half in (x[:, 1] < 0.5, x[:, 1] > 0.5)] == pytest.approx(
        [share] * 2, abs=0.04
    )
    assert model.score(x, y)["pinball_loss"] == pytest.approx(metrics.mean_pinball_loss(y, found, alpha=share))


def test_the_absolute_loss_ignores_outliers_and_poissons_finds_rates():
    random = np.random.default_rng(0)
    x = random.integers(0, 3, (6000, 1))
    wild = np.where(random.random(6000) < 0.1, 1e9, x[:, 0])
    assert mf.fit_tree(x, wild, kind="boosted", loss="absolute").predict([[0], [2]]) == pytest.approx([0, 2], abs=1e-3)
    counts = random.poisson(np.array([0.05, 1, 30])[x[:, 0]])
    model = mf.fit_tree(x, counts, kind="boosted", loss="poisson", trees=200)
    assert model.predict([[0], [1], [2]]) == pytest.approx([counts[x[:, 0] == n].mean() for n in range(3)], rel=1e-3)
    assert model.score(x, counts)["poisson_deviance"] == pytest.approx(
        metrics.mean_poisson_deviance(counts, model.predict(x))
    )


@settings(max_examples=25)
@given(
    st.sampled_from(
        [
            {"kind": "tree"},
            {"kind": "forest", "trees": 3},
            {"kind": "boosted", "trees": 8, "min_gain": 0},
            {"kind": "boosted", "trees": 8, "loss": "absolute"},
        ]
    ),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_a_constraint_holds_along_any_line(options, classifies, seed):
    random = np.random.default_rng(seed)
    x = random.random((600, 3))
    y = x[:, 0] - x[:, 1] + np.sin(12 * x[:, 0] * x[:, 2]) / 2 + random.normal(size=600) / 3
    classifies &= "loss" not in options
    x[random.random(x.shape) < 0.1] = np.nan
    model = mf.fit_tree(x, y > 0 if classifies else y, min_leaf=3, monotone=["1=up", "2=DOWN"], **options)
    for column, sign in ((0, 1), (1, -1)):
        lines = x[:40].repeat(50, axis=0)
        lines[:, column] = np.tile(np.linspace(-0.1, 1.1, 50), 40)
        found = model.predict_proba(lines)[:, 1] if classifies else model.predict(lines)
        steps = sign * np.diff(found.reshape(40, 50))
        assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize("kind", KINDS)
def test_balancing_is_weighing_each_class_by_its_rarity(kind):
    x, y = mixed_table(1200)
    y, options = (y > 3.5).to_numpy(), {"kind": kind, "trees": None if kind == "tree" else 4, "min_leaf": 20}
    weights = np.where(y, 600 / y.sum(), 600 / (~y).sum())
    found = mf.fit_tree(x, y, balanced=True, **options).predict_proba(x)
    np.testing.assert_allclose(found, mf.fit_tree(x, y, weight=weights, **options).predict_proba(x), atol=1e-6)
    assert found[:, 1].mean() > y.mean()


def test_the_scale_of_the_weights_does_not_matter_by_default():
    (x, y), weights = mixed_table(1200), np.arange(1200) % 3 + 1.0
    heavy, light = (mf.fit_tree(x, y, kind="boosted", trees=5, weight=weights * scale) for scale in (2**20, 2**-20))
    np.testing.assert_allclose(heavy.predict(x), light.predict(x))


@pytest.mark.parametrize(("kind", "drawn"), [("boosted", 0.3), ("forest", 1 - np.exp(-0.3))])
def test_each_tree_draws_its_own_rows(kind, drawn):
    mf.fit_tree(*mixed_table(6000), kind=kind, trees=3, subsample=0.3).save("m.json")
    counts = {tree["rows"][0] for tree in json.loads(Path("m.json").read_text())["trees"]}
    assert list(counts) == pytest.approx([6000 * drawn] * 3, rel=0.07)


@pytest.mark.parametrize("kind", KINDS)
def test_thousands_of_categories_are_learned_and_meaningless_rare_ones_are_not(kind):
    random = np.random.default_rng(0)
    codes, x = random.integers(0, 1500, 30_000), pd.DataFrame({"size": random.random(30_000)})
    y = random.normal(size=1500)[codes] + 4 * x["size"] + random.normal(size=30_000) / 3
    x["postcode"], x["remark"] = [f"{code:05}" for code in codes], [f"r{n}" for n in random.integers(0, 20_000, 30_000)]
    options = {"kind": kind, **({"trees": 8, "min_leaf": 10} if kind == "forest" else {})}
    mf.fit_tree(x[:24_000], y[:24_000], **options).save("m.json")
    model = mf.load_model("m.json")
    assert model.score(x[24_000:], y[24_000:])["r2"] > 0.92  # the noise leaves 0.95
    assert model.importances()["remark"] == 0
    assert (model.predict(x.astype({"postcode": int})) == model.predict(x)).all()


def test_hundreds_of_categories_can_each_have_their_own_slope():
    random = np.random.default_rng(0)
    codes, signs = random.integers(0, 400, 12_000), random.choice([-1, 1], 12_000)
    x, y = pd.DataFrame({"code": pd.Categorical(codes), "sign": signs}), random.normal(size=400)[codes] * signs
    mf.fit_tree(x[:10_000], y[:10_000], kind="boosted").save("m.json")
    (model := mf.load_model("m.json")).export("m.txt")
    assert model.score(x[10_000:], y[10_000:])["r2"] > 0.9
    np.testing.assert_allclose(lightgbm.Booster(model_file="m.txt").predict(x), model.predict(x), atol=1e-12)


def test_an_outlier_does_not_reach_a_high_quantile():
    random = np.random.default_rng(0)
    x, y = random.random((3000, 2)), np.append(random.random(2999), 1e6)
    assert mf.fit_tree(x, y, kind="boosted", loss="quantile", quantile=0.95, trees=30).predict(x).max() < 2


def test_no_threshold_lies_on_a_value_that_float32_would_move():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 3)).round(1)
    model = mf.fit_tree(x, random.random(1000), kind="forest", trees=3)
    assert (model.predict(x) == model.predict(x.astype(np.float32))).all()


def test_rows_that_were_not_drawn_get_the_scores_that_the_model_gives_them():
    x, y = mixed_table(400)
    model = mf.fit_tree(x.drop(columns="code"), y, kind="boosted", subsample=0.3, min_leaf=2)
    assert model.curve["training"][-1] == pytest.approx(model.score(x, y)["rmse"] ** 2)


def test_ties_and_ranks_without_rows_change_no_boosted_model():
    x = np.random.default_rng(0).permutation(np.indices([2] * 6).reshape(6, -1).T.repeat(80, axis=0))

    def main():
        tied = mf.fit_tree(x, (x[:, 0] ^ x[:, 1]) * 1.5, kind="boosted", trees=4, task="regression")
        light = mf.fit_tree(x[:4], [1, 2, 5, 7.5], kind="boosted", trees=3, min_leaf=1, weight=np.full(4, 1e-14))
        return [model.rules(tree) for model in (tied, light) for tree in (1, 2, 3)]

    assert RANKS[3](main) == main()


def test_each_fold_has_its_own_progress_in_a_checkpoint():
    x, y = mixed_table(900)
    assert mf.cross_validate(x, y, checkpoint="ck", checkpoint_every=0).to_arrow() == mf.cross_validate(x, y).to_arrow()


def test_an_estimator_learns_the_one_common_value_among_identifiers():
    y = np.arange(3000) % 15 == 0
    x = pd.DataFrame({"name": np.where(y, "unknown", [f"n{n}" for n in range(3000)])})
    assert mf.TreeClassifier().fit(x, y).score(x, y) == 1


def test_a_classifiers_model_has_its_labels():
    x, y = np.arange(60.0)[:, None], np.repeat(["10", "9", "x"], 20)
    estimator = mf.TreeClassifier().fit(x, y)
    assert estimator.predict(x).tolist() == estimator.model_.predict(x).tolist() == y.tolist()


def test_a_rare_category_can_tell_among_many_classes():
    random = np.random.default_rng(0)
    codes = random.integers(0, 600, 9000)
    table = pd.DataFrame({"code": [f"c{code}" for code in codes], "y": [f"k{code % 6}" for code in codes]})
    assert mf.fit_tree(table[:7000], "y").score(table[7000:])["accuracy"] > 0.99


@pytest.mark.parametrize("name", ["reynolds_number", "price_index", "user_id"])
def test_a_name_alone_drops_no_feature(name):
    x = pd.DataFrame({name: np.arange(1, 2000) * 7, "other": 0})
    assert mf.fit_tree(x, np.log(x[name])).score(x, np.log(x[name]))["r2"] > 0.98


def test_a_held_out_share_is_as_a_table_of_those_rows(file):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 30, (2000, 3)), columns=list("abc"))
    table["y"] = table.a * table.b / 100 + random.normal(size=2000)
    is_held = Share(0, 0.25, 2000).holds(np.arange(2000))
    table.to_csv("t.csv", index=False)
    mapfold(
        "tree",
        "fit",
        "t.csv",
        "--target",
        "y",
        "--kind",
        "boosted",
        "--learning-rate",
        0.02,
        "--validation",
        0.25,
        "-o",
        "m.json",
        "--report",
        "r.html",
    )
    model = mf.load_model("m.json")
    apart = mf.fit_tree(table[~is_held], "y", kind="boosted", learning_rate=0.02, validation=table[is_held])
    losses = model.curve["validation"]
    assert (is_held.sum(), losses) == (500, apart.curve["validation"])
    assert len(losses) == np.argmin(losses) + 31 > 131
    assert model.score(table[is_held])["rmse"] ** 2 == pytest.approx(min(losses))
    assert model.score(table[~is_held])["rmse"] ** 2 == pytest.approx(
        model.curve["training"][np.argmin(losses)], rel=0.15
    )
    assert Path("r.html").read_text().count("<polyline") == 2


def test_cross_validation_is_fitting_each_fold_apart(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 9, (900, 2)), columns=list("ab"))
    table["y"] = table.a + random.normal(size=900) * 2 > 4
    folds = [Share(fold / 3, (fold + 1) / 3, 900, 1).holds(np.arange(900)) for fold in range(3)]
    scores = pd.DataFrame([mf.fit_tree(table[~held], "y").score(table[held]) for held in folds])
    found = run(lambda: mf.cross_validate(table, "y", folds=3).to_pandas(), split_bytes=3000).set_index("metric")
    assert (np.sum(folds, axis=0) == 1).all()
    assert found["mean"].to_dict() == pytest.approx(scores.mean().to_dict())
    assert found["deviation"].to_dict() == pytest.approx(scores.std().to_dict())


@pytest.mark.parametrize("classes", [2, 4, 20])
def test_auc_is_scikit_learns_with_ties(run, classes):
    random = np.random.default_rng(0)
    x = random.integers(0, 6, (1500, 1))
    y = (
        (x[:, 0] + random.integers(0, classes + 3, 1500)) // 2 % classes
        if classes < 20
        else random.integers(0, 20, 1500)
    )
    model = mf.fit_tree(x, y, task="classification")
    found, shares = run(lambda: model.score(x, y), split_bytes=2000), model.predict_proba(x)
    assert found["auc"] == pytest.approx(
        metrics.roc_auc_score(y, shares[:, 1] if classes == 2 else shares, multi_class="ovr")
    )
    assert found.get("average_precision") == (
        pytest.approx(metrics.average_precision_score(y, shares[:, 1])) if classes == 2 else None
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poisson"}, "for counts, but the target goes down to -1"),
        ({"loss": "poisson", "target": "zero"}, "not always 0"),
        ({"loss": "absolute", "target": "c"}, "for amounts, but .* holds text"),
        ({"loss": "absolute", "task": "classification"}, "not of classes"),
        ({"loss": "quantile"}, "go together"),
        ({"quantile": 0.5}, "go together"),
        ({"kind": "tree", "l2": 1}, "only with kind='boosted'"),
        ({"balanced": True}, "for a target of classes"),
        ({"monotone": "c=up"}, "no order"),
        ({"monotone": "y=up"}, "not a feature"),
        ({"monotone": "x"}, "COLUMN=up"),
        ({"monotone": "x=up", "target": "c"}, "amounts or two classes"),
        ({"validation": 20}, "between 0 and 1"),
        ({"validation": 0.01}, "no row is left"),
        ({"validation": 0.99}, "none is left to learn from"),
    ],
)
def test_an_option_that_does_not_suit_is_named(options, message):
    table = {"x": [1, 2, 3], "c": ["a", "b", "c"], "zero": [0, 0, 0], "y": [-1, 0.5, 2]}
    with pytest.raises(mf.InputError, match=message):
        mf.fit_tree(table, **{"target": "y", "kind": "boosted", **options})


def test_estimators_take_scikit_learns_spellings():
    random = np.random.default_rng(0)
    x, y = random.integers(0, 9, (300, 9)), random.random(300)

    def same(estimator, **options):
        return (estimator.fit(x, y).predict(x) == mf.fit_tree(x, y, **options).predict(x)).all()

    for given_as, share in ((1, 1 / 9), (1.0, 1), ("sqrt", 3 / 9), ("log2", 3 / 9), (None, 1)):
        assert same(mf.TreeRegressor(max_features=given_as), max_features=share)
    for second in ([1], np.arange(9) == 1, [-8]):
        assert same(mf.TreeRegressor(categorical=second), categorical=2)
    assert same(mf.TreeRegressor(monotone=[0, -1, *[0] * 7]), monotone="2=down")
    steps = np.arange(40.0)[:, None]
    assert mf.TreeRegressor(max_depth=None, min_leaf=1).fit(steps, 4 ** steps[:, 0]).predict(steps[:2]).tolist() == [
        1,
        4,
    ]
    assert [mf.ForestRegressor(trees=1, n_jobs=n).fit(x, y).model_.stats["threads"] for n in (None, 3)] == [1, 3]
    frame = pd.DataFrame({"Unnamed: 0": range(300), "name": [f"n{n}" for n in range(300)]})
    assert mf.TreeRegressor().fit(frame, y).model_.features == list(frame)
