"""Trees on a generated table of the paper's size, 500,000 x 90, from arrays in memory, binning included."""

import tempfile
import zlib
from functools import cache, partial
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import mapfold as mf
from benchmarks.harness import (
    SCALING,
    in_child,
    one_core,
    peak_megabytes,
    race,
    ratio,
    row,
    scaling,
    seconds,
    table,
    timed,
)

ROWS, COLUMNS = 500_000, 90
DEPTH_6 = {"kind": "boosted", "max_depth": 6, "min_leaf": 20, "min_gain": 0, "l2": 0, "max_features": 1, "bins": 255}
HEADINGS = ("Work", "Peer", "Its time", "Its error", "Mapfold", "Its error", "Ratio")


@cache
def arrays(rows=ROWS, seed=0):
    columns = [column.to_numpy() for column in mf.generate_table(rows, COLUMNS, seed=seed).to_arrow().columns]
    return np.column_stack(columns[:-1]), columns[-1]


def error(model):
    """The root mean squared error on held-out rows."""
    x, y = arrays(50_000, 1)
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def boosters(trees, depth, rate):
    """Both with our settings: no penalty, 255 bins, and leaves of 20 rows."""
    common = {
        "n_estimators": trees,
        "max_depth": depth,
        "learning_rate": rate,
        "reg_lambda": 0,
        "max_bin": 255,
        "n_jobs": 1,
    }
    leaves = min(2**depth, ROWS // 20)
    return {
        "LightGBM": lightgbm.LGBMRegressor(**common, num_leaves=leaves, min_child_samples=20, verbose=-1),
        "XGBoost": xgboost.XGBRegressor(**common, min_child_weight=20),
    }


def compare(work, own, raced, once=()):
    """Peers in `once` are slow, and run one time."""
    errors, calls = {}, {name: partial(model.fit, *arrays()) for name, model in raced.items()}
    calls["own"] = partial(mf.fit_tree, *arrays(), **own)
    times = race(calls, lambda models: errors.update({name: error(model) for name, model in models.items()}))
    for name, model in dict(once).items():
        with one_core():
            times[name], errors[name] = timed(partial(model.fit, *arrays()))[0], error(model)
    for name in (name for name in times if name != "own"):
        assert errors["own"] < 1.02 * errors[name], f"our error is {errors['own']}, and that of {name} {errors[name]}"
        figures = (cell for who in (name, "own") for cell in (seconds(times[who]), f"{errors[who]:.3f}"))
        row(work, name, *figures, ratio(times[name] / times["own"]))


def one_tree():
    """Depth 20 and leaves of 20 rows, one core."""
    table(*HEADINGS)
    compare(
        "One tree", {}, boosters(1, 20, 1), {"scikit-learn": DecisionTreeRegressor(max_depth=20, min_samples_leaf=20)}
    )


def boosting():
    """100 full trees of depth 6 that try all columns; and then everyone's defaults. One core."""
    table(*HEADINGS)
    peers = boosters(100, 6, 0.1)
    peers["LightGBM, quantised"] = clone(peers["LightGBM"]).set_params(use_quantized_grad=True)
    peers["CatBoost"] = catboost.CatBoostRegressor(
        100, 0.1, 6, thread_count=1, verbose=False, allow_writing_files=False
    )
    compare("Depth 6", DEPTH_6, {}, peers)
    peers = {
        "LightGBM": lightgbm.LGBMRegressor(n_jobs=1, verbose=-1),
        "XGBoost": xgboost.XGBRegressor(n_jobs=1),
        "LightGBM, quantised": lightgbm.LGBMRegressor(n_jobs=1, verbose=-1, use_quantized_grad=True),
    }
    compare("Defaults", {"kind": "boosted"}, {}, peers)


def forest():
    """20 trees of depth 20 and leaves of 20 rows, which try a third of the columns at each node, one core."""
    table(*HEADINGS)
    peer = RandomForestRegressor(20, max_depth=20, min_samples_leaf=20, max_features=1 / 3)
    compare(
        "Forest",
        {"kind": "forest", "trees": 20, "max_features": 1 / 3, "max_depth": 20, "min_leaf": 20},
        {},
        {"scikit-learn": peer},
    )


def prediction():
    """All 500,000 rows through 100 trees of depth 6, which each library fitted to 50,000 others, one core."""
    table("LightGBM", "XGBoost", "Mapfold", "Ratio to the faster")
    (x, y), fitted = arrays(), arrays(50_000, 1)
    models = {name: model.fit(*fitted) for name, model in boosters(100, 6, 0.1).items()}
    models["own"] = mf.fit_tree(*fitted, **DEPTH_6)

    def alike(predictions):
        errors = [np.std(found - y) for found in predictions.values()]
        assert max(errors) < 1.02 * min(errors), errors

    *peers, own = race({name: partial(model.predict, x) for name, model in models.items()}, alike).values()
    row(*map(seconds, [*peers, own]), ratio(min(peers) / own))


def two_cores():
    """The same three models."""

    def setup(rows, **options):
        x, y = arrays.__wrapped__(rows)
        return lambda: zlib.crc32(repr(mf.fit_tree(x, y, **options).importances()).encode())

    table(*SCALING)
    for name, options in (
        ("One tree", {}),
        ("Boosting", {"kind": "boosted"}),
        ("Forest", {"kind": "forest", "trees": 20, "max_features": 1 / 3, "max_depth": 20, "min_leaf": 20}),
    ):
        scaling(name, partial(setup, ROWS, **options), partial(setup, 10_000, **options))


def from_parquet():
    """One tree of 90 columns, from a Parquet file to a model file, two threads."""

    def measure(folder):
        mf.fit_tree(np.random.default_rng(0).random((10_000, 9)), 9).save(Path(folder, "model.json"))
        time, _ = timed(lambda: mf.fit_tree(Path(folder, "t.parquet"), "y", threads=2).save(Path(folder, "model.json")))
        return time, peak_megabytes()

    table("Rows", "Time", "Peak memory", "2 bytes a cell + 600 MB")
    for rows in (ROWS, 10 * ROWS):
        with tempfile.TemporaryDirectory() as folder:
            mf.generate_table(rows, COLUMNS).write(Path(folder, "t.parquet"))
            time, peak = in_child(partial(measure, folder))
        row(f"{rows:,}", seconds(time), f"{peak:,.0f} MB", f"{2 * rows * COLUMNS / 2**20 + 600:,.0f} MB")


BENCHMARKS = (one_tree, boosting, forest, prediction, two_cores, from_parquet)
