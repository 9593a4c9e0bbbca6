"""Trees with everyone's defaults on tables as people have them: from pandas frames, on one core, over seeded splits."""

import statistics
import tempfile
from functools import cache, partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, metrics

import mapfold as mf
from benchmarks.harness import DATA, one_core, race, ratio, row, seconds, table, timed

R2, AUC, ACCURACY = "R²", "AUC", "Accuracy"


def public(name, target, **reading):
    def read():
        frame = pd.read_csv(DATA / "tables" / name, **reading).rename(columns=lambda own: str(own).replace(" ", "_"))
        y = frame.pop(frame.columns[target])
        return frame.drop(columns="customerID", errors="ignore"), y

    return read


def features(rows, columns):
    """Normal columns that are correlated, and a signal of the first six with a variance of about 1."""
    random = np.random.default_rng(columns)
    x = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)) / 2
    signal = x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 2 + np.abs(x[:, 4]) - (x[:, 5] > 0.5)
    return random, pd.DataFrame(x).add_prefix("x"), (signal - signal.mean()) / signal.std()


def postcodes():
    random, x, signal = features(100_000, 8)
    codes = random.integers(0, 5000, len(x))
    y = signal + random.normal(size=5000)[codes] + random.normal(size=len(x)) / 3
    return x.assign(postcode=[f"P{code}" for code in codes]), y


def rare_positives():
    random, x, signal = features(200_000, 20)
    risk = 1.5 * signal + random.logistic(size=len(x))
    return x, risk > np.quantile(risk, 0.998)


def counts():
    random, x, signal = features(50_000, 12)
    return x, random.poisson(np.exp(signal / 2))


def many_classes():
    random, x, _ = features(20_000, 20)
    labels = random.integers(0, 50, len(x))
    return x + random.normal(size=(50, 3, 20))[labels, random.integers(0, 3, len(x))], labels


def many_columns():
    random, x, signal = features(5000, 1200)
    return x, signal + x.iloc[:, 6:46].sum(axis=1) / 30 + random.normal(size=len(x)) / 2


#: Each has what makes it, and its measure of quality.
TABLES = {
    "housing": (public("housing.csv", 8), R2),
    "winequality": (public("winequality-red.csv", -1, sep=";"), R2),
    "YearPredictionMSD": (public("YearPredictionMSD-piece.csv", 0, header=None), R2),
    "CASP": (public("CASP.csv.gz", 0), R2),
    "adult": (public("adult.data", -1, header=None, skipinitialspace=True), AUC),
    "covtype": (public("covtype-piece.csv", -1), ACCURACY),
    "telco": (public("telco.csv", -1, na_values=" "), AUC),
    "5,000 categories": (postcodes, R2),
    "0.2% positives": (rare_positives, AUC),
    "Counts": (counts, R2),
    "50 classes": (many_classes, ACCURACY),
    "1,200 columns": (many_columns, R2),
}
PUBLIC = list(TABLES)[:7]


@cache
def whole(name):
    """Text has pandas' type for categories and classes are numbered, as the peers need."""
    x, y = TABLES[name][0]()
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    return x, np.asarray(y, float) if TABLES[name][1] == R2 else np.unique(y, return_inverse=True)[1]


def split_count(name):
    """A small table's quality is noisy, and a large one's fit is slow."""
    rows = len(whole(name)[0])
    return 20 if rows < 2000 else 5 if name in PUBLIC else 3


def split(name, seed):
    """Four fifths to train on, and the rest."""
    x, y = whole(name)
    is_held = np.random.default_rng(seed).permutation(len(x)) < len(x) // 5
    return (x[~is_held], y[~is_held]), (x[is_held], y[is_held])


def quality(name, model, x, y):
    if TABLES[name][1] == AUC:
        return metrics.roc_auc_score(y, model.predict_proba(x)[:, 1])
    return model.score(x, y)


def boosters(name):
    """For counts, all have the Poisson loss."""
    if TABLES[name][1] != R2:
        makers = lightgbm.LGBMClassifier, xgboost.XGBClassifier, mf.BoostedClassifier
    else:
        makers = lightgbm.LGBMRegressor, xgboost.XGBRegressor, mf.BoostedRegressor
    own = [{"verbose": -1}, {"enable_categorical": True}, {}]
    losses = (
        [{"objective": "poisson"}, {"objective": "count:poisson"}, {"loss": "poisson"}]
        if name == "Counts"
        else [{}] * 3
    )
    models = (make(n_jobs=1, **one, **loss) for make, one, loss in zip(makers, own, losses, strict=True))
    return dict(zip(("LightGBM", "XGBoost", "Mapfold"), models, strict=True))


def fits(name, models, splits, prepared=lambda who, x: x):
    """Each model's median seconds and mean quality. A first fit to a few rows warms it."""
    found = {who: [] for who in models}
    with one_core():
        for seed in range(splits):
            (x, y), (held, truth) = split(name, seed)
            for who, model in models.items():
                if not seed:
                    model.fit(prepared(who, x[:3000]), y[:3000])
                time, _ = timed(partial(model.fit, prepared(who, x), y))
                found[who].append((time, quality(name, model, prepared(who, held), truth)))
    return {
        who: (statistics.median(t for t, _ in own), statistics.fmean(q for _, q in own)) for who, own in found.items()
    }


def boosting(names=TABLES):
    """The median time and the mean quality over the splits."""
    table("Table", "Quality", "LightGBM", "XGBoost", "Mapfold", "Beside LightGBM's quality", "Ratio to the faster")
    gaps, ratios = [], []
    for name in names:
        first, second, own = found = fits(name, boosters(name), split_count(name)).values()
        gaps.append(own[1] - first[1])
        ratios.append(min(first[0], second[0]) / own[0])
        row(
            name,
            TABLES[name][1],
            *(f"{score:.4f} in {seconds(time)}" for time, score in found),
            f"{gaps[-1]:+.4f}",
            ratio(ratios[-1]),
        )
    row(
        "The mean; for speed, the geometric one",
        *[""] * 4,
        f"{statistics.fmean(gaps):+.4f}",
        ratio(statistics.geometric_mean(ratios)),
    )


def forests(names=TABLES):
    """scikit-learn gets each category's number. It is slow on the generated tables, so they have two splits."""

    def prepared(who, x):
        return x if who == "Mapfold" else x.assign(**{name: x[name].cat.codes for name in x.select_dtypes("category")})

    table("Table", "scikit-learn", "Mapfold", "Beside its quality", "Ratio")
    gaps = []
    for name in names:
        kind = "Regressor" if TABLES[name][1] == R2 else "Classifier"
        models = {
            "scikit-learn": getattr(ensemble, f"RandomForest{kind}")(random_state=0),
            "Mapfold": getattr(mf, f"Forest{kind}")(),
        }
        peer, own = found = fits(name, models, split_count(name) if name in PUBLIC else 2, prepared).values()
        gaps.append(own[1] - peer[1])
        row(
            name,
            *(f"{score:.4f} in {seconds(time)}" for time, score in found),
            f"{gaps[-1]:+.4f}",
            ratio(peer[0] / own[0]),
        )
    row("The mean", "", "", f"{statistics.fmean(gaps):+.4f}", "")


@cache
def fitted(name):
    with one_core():
        return {who: model.fit(*split(name, 0)[0]) for who, model in boosters(name).items()}


def repeated(name, rows):
    x = whole(name)[0]
    return x.iloc[np.random.default_rng(0).integers(0, len(x), rows)]


def exported(model):
    with tempfile.TemporaryDirectory() as folder:
        model.model_.export(path := Path(folder, "model.txt"))
        return lightgbm.Booster(model_file=path)


def prediction():
    """Each library's own model, through its estimator. Mapfold's answers are checked against LightGBM on the export."""
    table("Table", "Rows", "LightGBM", "XGBoost", "Mapfold", "Ratio to LightGBM", "To the faster")
    cases = [(name, 300_000, False) for name in ("housing", "CASP", "adult", "5,000 categories")]
    cases += [("covtype", 100_000, False), ("1,200 columns", 5000, False), ("1,200 columns", 1, False)]
    cases += [("adult", 1, False), ("CASP", 1, False), ("CASP", 1, True)]
    for name, rows, is_array in cases:
        x, repeats = repeated(name, rows), 1 if rows > 1 else 100
        method, x = "predict" if TABLES[name][1] == R2 else "predict_proba", x.to_numpy() if is_array else x
        calls = {who: getattr(model, method) for who, model in fitted(name).items()}
        if is_array:  # each library's quickest way
            peer, other, own = fitted(name).values()
            ways = (
                partial(peer.booster_.predict, num_threads=1),
                other.get_booster().inplace_predict,
                own.model_.predict,
            )
            calls = dict(zip(calls, ways, strict=True))
        expected = exported(fitted(name)["Mapfold"]).predict(x[:5000]).reshape(min(rows, 5000), -1)

        def check(found, expected=expected):
            own = found["Mapfold"][0][:5000].reshape(len(expected), -1)
            np.testing.assert_allclose(own[:, -expected.shape[1] :], expected, 1e-9, 1e-12)

        racers = {
            who: lambda call=call, x=x, repeats=repeats: [call(x) for _ in range(repeats)]
            for who, call in calls.items()
        }
        first, second, own = (time / repeats for time in race(racers, check).values())
        size = f"{rows:,}" + (", in an array, without the estimator" if is_array else "")
        row(
            name,
            size,
            *(f"{1000 * time:.3g} ms" if time < 1 else seconds(time) for time in (first, second, own)),
            ratio(first / own),
            ratio(min(first, second) / own),
        )


def explaining():
    """SHAP values of 2,000 rows, beside LightGBM's on the exported model. They agree to 1e-9."""
    table("Table", "LightGBM", "Mapfold", "Ratio")
    for name in ("housing", "adult", "covtype", "5,000 categories"):
        x, model = repeated(name, 2000), fitted(name)["Mapfold"]

        def check(found):
            own = found["own"].drop(columns="class", errors="ignore").to_numpy().reshape(found["peer"].shape)
            np.testing.assert_allclose(own, found["peer"], 0, 1e-9 * np.abs(own).max())

        calls = {
            "peer": partial(exported(model).predict, x, pred_contrib=True, num_threads=1),
            "own": lambda x=x, model=model: model.model_.explain(x).to_pandas(),
        }
        peer, own = race(calls, check).values()
        row(name, seconds(peer), seconds(own), ratio(peer / own))


BENCHMARKS = (boosting, forests, prediction, explaining)
