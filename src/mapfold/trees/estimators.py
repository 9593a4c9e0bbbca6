"""The three kinds of model as scikit-learn estimators. Data frames go in as they are, with their text and dates."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mapfold.data.frames import is_frame, is_pandas
from mapfold.data.read_options import Columns
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import missing_extra
from mapfold.runtime.options import documented
from mapfold.trees.fit import fit_tree
from mapfold.trees.options import BOOSTED, FOREST, KIND_DEFAULTS, TREE, FitOptions

with missing_extra("sklearn", "The estimators"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, column_or_1d, validate_data


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _kind: ClassVar[str]
    _task: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        seed = replace(FitOptions._declared["seed"], name="random_state")
        parameters = [FitOptions._declared.get(name, seed) for name in inspect.signature(cls).parameters]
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
        targets = self._encoded(check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y"))
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, targets)
        settings = self.get_params()
        seed = settings.pop("random_state")
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31)
        self.model_ = fit_tree(X, targets, task=self._task, kind=self._kind, weight=weights, seed=seed, **settings)
        return self

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        check_is_fitted(self)
        shares = np.zeros(self.n_features_in_)
        shares[np.array(self.model_._positions) - 1] = list(map(self.model_.importances().get, self.model_.features))
        return shares

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if is_frame(X):
            X = X.reset_index(drop=True) if is_pandas(X) else X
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
        return self.model_.predict(self._checked(X, reset=False))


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
        return self.model_.predict_proba(self._checked(X, reset=False))

    def _encoded(self, y: Array) -> Array:
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        return places


@dataclass(repr=False, eq=False, kw_only=True)
class _Tree:
    """These are spelled out for scikit-learn and for editors. Their defaults, checks and meanings are `fit_tree`'s."""

    _kind: ClassVar[str] = TREE
    max_depth: int = KIND_DEFAULTS[TREE]["max_depth"]
    min_leaf: int = FitOptions.min_leaf
    min_gain: float = FitOptions.min_gain
    bins: int = FitOptions.bins
    categorical: Columns = None
    random_state: Any = 0


@dataclass(repr=False, eq=False, kw_only=True)
class _Forest(_Tree):
    _kind: ClassVar[str] = FOREST
    trees: int = KIND_DEFAULTS[FOREST]["trees"]
    max_features: float | None = None


@dataclass(repr=False, eq=False, kw_only=True)
class _Boosted(_Forest):
    _kind: ClassVar[str] = BOOSTED
    max_depth: int = KIND_DEFAULTS[BOOSTED]["max_depth"]
    learning_rate: float = KIND_DEFAULTS[BOOSTED]["learning_rate"]


class TreeRegressor(_Tree, _Regressor):
    """One regression tree."""


class TreeClassifier(_Tree, _Classifier):
    """One classification tree."""


class ForestRegressor(_Forest, _Regressor):
    """A random forest of regression trees."""


class ForestClassifier(_Forest, _Classifier):
    """A random forest of classification trees."""


class BoostedRegressor(_Boosted, _Regressor):
    """Gradient boosting with the squared loss."""


class BoostedClassifier(_Boosted, _Classifier):
    """Gradient boosting with the logistic loss."""
