"""The three kinds of model as scikit-learn estimators. Data frames go in as they are, with their text and dates."""

from typing import Any, ClassVar, Self

import numpy as np

from mapfold.formats.frames import is_frame, is_pandas
from mapfold.runtime.arrays import Array
from mapfold.runtime.errors import missing_extra
from mapfold.trees.fit import fit_tree

with missing_extra("sklearn", "The estimators"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, column_or_1d, validate_data


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are those of `fit_tree`, with `random_state` for the seed. `model_` is the fitted Model."""

    _kind: ClassVar[str]
    _task: ClassVar[str]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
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
        check_is_fitted(self)
        shares = np.zeros(self.n_features_in_)
        shares[np.array(self.model_.positions) - 1] = list(map(self.model_.importances().get, self.model_.features))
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
        check_is_fitted(self)
        return self.model_.predict(self._checked(X, reset=False))


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    _task = "classification"

    def predict(self, X: Any) -> Array:
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.predict_proba(self._checked(X, reset=False))

    def _encoded(self, y: Array) -> Array:
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        return places


class _Tree:
    _kind = "tree"

    def __init__(
        self,
        *,
        max_depth: int = 20,
        min_leaf: int = 20,
        min_gain: float = 0.0,
        bins: int = 255,
        categorical: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.max_depth, self.min_leaf, self.min_gain, self.bins = max_depth, min_leaf, min_gain, bins
        self.categorical, self.random_state = categorical, random_state


class _Forest(_Tree):
    _kind = "forest"

    def __init__(
        self,
        *,
        trees: int = 100,
        max_features: float | None = None,
        max_depth: int = 20,
        min_leaf: int = 20,
        min_gain: float = 0.0,
        bins: int = 255,
        categorical: Any = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            max_depth=max_depth,
            min_leaf=min_leaf,
            min_gain=min_gain,
            bins=bins,
            categorical=categorical,
            random_state=random_state,
        )
        self.trees, self.max_features = trees, max_features


class _Boosted(_Tree):
    _kind = "boosted"

    def __init__(
        self,
        *,
        trees: int = 100,
        learning_rate: float = 0.1,
        max_features: float | None = None,
        max_depth: int = 6,
        min_leaf: int = 20,
        min_gain: float = 0.0,
        bins: int = 255,
        categorical: Any = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            max_depth=max_depth,
            min_leaf=min_leaf,
            min_gain=min_gain,
            bins=bins,
            categorical=categorical,
            random_state=random_state,
        )
        self.trees, self.learning_rate, self.max_features = trees, learning_rate, max_features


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
