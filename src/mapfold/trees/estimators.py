"""The three kinds of model as scikit-learn estimators. Data frames go in as they are, with their text and dates."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from mapfold.data.frames import is_frame, is_pandas
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import InputError, check_choice, check_whole, missing_extra
from mapfold.runtime.options import Declared, Option, documented
from mapfold.trees.fit import fit_tree
from mapfold.trees.options import BOOSTED, FOREST, FOREST_SHARE, KIND_DEFAULTS, NO_LIMIT, SQUARED, TREE, FitOptions

with missing_extra("sklearn", "The estimators"):
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, column_or_1d, validate_data


#: The parameters that are spelled as in scikit-learn.
_MEANINGS = {
    "max_depth": "The most splits above a leaf, or None for no limit.",
    "max_features": 'The columns to try at each node: a count, a share as a float, "sqrt", "log2", or None for all.',
    "categorical": "What to treat as categories: names, positions from 0, or a boolean for each column.",
    "monotone": 'A dict from names or positions from 0 to "up" or "down"; or 1, -1 or 0 for each column.',
    "validation": "Boost until the loss stops falling on this share of the rows, such as 0.2.",
    "random_state": "The seed for random draws.",
    "n_jobs": "The threads. With -1, as many as Mapfold would take.",
}


def _described(name: str) -> Declared:
    if name not in _MEANINGS:
        return FitOptions._declared[name]
    return replace(FitOptions._declared["seed"], name=name, option=Option(_MEANINGS[name]))


def _share(given: Any, columns: int) -> Any:
    if isinstance(given, str):
        check_choice("max_features", given, ("sqrt", "log2"))
        given = max(math.isqrt(columns) if given == "sqrt" else columns.bit_length() - 1, 1)
    if isinstance(given, Integral):
        check_whole("max_features", given, 1, columns)
        return int(given) / columns
    return 1.0 if given is None else given


def _chosen(given: Any) -> list[Any]:
    columns: list[Any] = [] if given is None else [given] if isinstance(given, str | Integral) else list(given)
    is_mask = all(isinstance(column, bool | np.bool_) for column in columns)
    return list(np.flatnonzero(columns)) if is_mask else columns


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _kind: ClassVar[str]
    _task: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        parameters = [_described(name) for name in inspect.signature(cls).parameters]
        cls.__doc__ = documented(f"{cls.__doc__} Once it is fitted, `model_` is its `Model`.", parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Collective.

        Args:
            X: The features: an array, or a data frame with any numbers, text and dates.
            y: The target of each row.
            sample_weight: How much each row counts.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X = self._checked(X, reset=True)
        names = getattr(X, "column_names", getattr(X, "columns", None))
        self._labels = list(range(1, self.n_features_in_ + 1) if names is None else map(str, names))
        targets = self._encoded(check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y"))
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, targets)
        self.model_ = fit_tree(X, targets, task=self._task, kind=self._kind, weight=weights, **self._options())
        self._name_classes()
        return self

    def _name_classes(self) -> None:
        """The model was fitted to their places."""
        labels = self.classes_.tolist() if self._task == "classification" else None
        if labels and {*map(type, labels)} in ({str}, {int}, {float}, {bool}):
            self.model_._contents = replace(self.model_._contents, classes=labels)

    def _options(self) -> dict[str, Any]:
        """Those of `fit_tree`, from scikit-learn's spellings."""
        options = self.get_params()
        seed = options.pop("random_state")
        options["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        options["max_depth"] = NO_LIMIT if options["max_depth"] is None else options["max_depth"]
        options["max_features"] = _share(options["max_features"], self.n_features_in_)
        options["categorical"] = [self._position(own, "categorical") for own in _chosen(options["categorical"])]
        monotone = options["monotone"]
        if isinstance(monotone, Mapping | np.ndarray) or not all(isinstance(own, str) for own in monotone or ()):
            pairs = monotone.items() if isinstance(monotone, Mapping) else enumerate(monotone)
            options["monotone"] = {self._position(column, "monotone"): way for column, way in pairs if way}
        if isinstance(validation := options.get("validation"), tuple):
            raise InputError("an estimator's validation is a share of the rows; for other rows, use fit_tree")
        del options["n_jobs"]
        return options | {"threads": self._threads(), "keep_identifiers": True, "validation": validation}

    def _position(self, column: Any, parameter: str) -> Any:
        """A name that looks like a position would win over that, so the name is given."""
        if not isinstance(column, Integral):
            return column
        if not -self.n_features_in_ <= int(column) < self.n_features_in_:
            raise InputError(f"{parameter} names the column {column}, but X has {self.n_features_in_}, counted from 0")
        return self._labels[int(column)]

    def _threads(self) -> int | None:
        return None if self.n_jobs == -1 else effective_n_jobs(self.n_jobs)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        return np.array(list(map(self.model_.importances().get, self.model_.features)))

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if is_frame(X):
            X = X.reset_index(drop=True) if is_pandas(X) and reset else X
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")

    def _encoded(self, y: Array) -> Array:
        return y.astype(np.float64)


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    _task = "regression"

    def predict(self, X: Any) -> Array:
        """A prediction for each row. Collective.

        Args:
            X: Features like those that it was fitted to.
        """
        check_is_fitted(self)
        return self.model_.predict(self._checked(X, reset=False), threads=self._threads())


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    _task = "classification"

    def predict(self, X: Any) -> Array:
        """A prediction for each row. Collective.

        Args:
            X: Features like those that it was fitted to.
        """
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    def predict_proba(self, X: Any) -> Array:
        """The probabilities, as rows by `classes_`. Collective.

        Args:
            X: Features like those that it was fitted to.
        """
        check_is_fitted(self)
        return self.model_.predict_proba(self._checked(X, reset=False), threads=self._threads())

    def _encoded(self, y: Array) -> Array:
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        return places


@dataclass(repr=False, eq=False, kw_only=True)
class _Tree:
    """These are spelled out for scikit-learn and for editors. Their checks are `fit_tree`'s."""

    _kind: ClassVar[str] = TREE
    max_depth: int | None = KIND_DEFAULTS[TREE]["max_depth"]
    min_leaf: int | None = KIND_DEFAULTS[TREE]["min_leaf"]
    min_gain: float | None = None
    bins: int | None = None
    max_features: float | str | None = None
    categorical: Any = None
    monotone: Any = None
    random_state: Any = 0
    n_jobs: int | None = -1


@dataclass(repr=False, eq=False, kw_only=True)
class _Forest(_Tree):
    _kind: ClassVar[str] = FOREST
    max_depth: int | None = KIND_DEFAULTS[FOREST]["max_depth"]
    min_leaf: int | None = None
    trees: int | None = KIND_DEFAULTS[FOREST]["trees"]
    subsample: float = 1.0


@dataclass(repr=False, eq=False, kw_only=True)
class _Boosted(_Forest):
    _kind: ClassVar[str] = BOOSTED
    max_depth: int | None = KIND_DEFAULTS[BOOSTED]["max_depth"]
    min_leaf: int | None = KIND_DEFAULTS[BOOSTED]["min_leaf"]
    trees: int | None = None
    max_features: float | str | None = KIND_DEFAULTS[BOOSTED]["max_features"]
    learning_rate: float = KIND_DEFAULTS[BOOSTED]["learning_rate"]
    l2: float | None = None
    validation: float | None = None
    patience: int | None = None


@dataclass(repr=False, eq=False, kw_only=True)
class _Classes:
    balanced: bool = False


@dataclass(repr=False, eq=False, kw_only=True)
class _TreeOfClasses(_Classes, _Tree):
    pass


@dataclass(repr=False, eq=False, kw_only=True)
class _ForestOfAmounts(_Forest):
    max_features: float | str | None = FOREST_SHARE


@dataclass(repr=False, eq=False, kw_only=True)
class _ForestOfClasses(_Classes, _Forest):
    max_features: float | str | None = "sqrt"


@dataclass(repr=False, eq=False, kw_only=True)
class _BoostedClasses(_Classes, _Boosted):
    pass


@dataclass(repr=False, eq=False, kw_only=True)
class _BoostedAmounts(_Boosted):
    loss: str = SQUARED
    quantile: float | None = None


class TreeRegressor(_Tree, _Regressor):
    """One regression tree."""


class TreeClassifier(_TreeOfClasses, _Classifier):
    """One classification tree."""


class ForestRegressor(_ForestOfAmounts, _Regressor):
    """A random forest of regression trees."""


class ForestClassifier(_ForestOfClasses, _Classifier):
    """A random forest of classification trees."""


class BoostedRegressor(_BoostedAmounts, _Regressor):
    """Gradient boosting for amounts."""


class BoostedClassifier(_BoostedClasses, _Classifier):
    """Gradient boosting with the logistic loss."""
