"""Exact nearest neighbours as a scikit-learn transformer, for UMAP, scanpy, t-SNE and spectral clustering."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from mapfold.runtime.arrays import Array, run_starts
from mapfold.runtime.errors import InputError, check_choice, check_whole, missing_extra
from mapfold.runtime.memory.reservations import require
from mapfold.similarity.similar import similar

with missing_extra("sklearn", "NeighborsTransformer"):
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.preprocessing import normalize
    from sklearn.utils.validation import check_is_fitted, validate_data

_DENSE_COPIES = 3
_MODES = ("distance", "connectivity")
_METRICS = ("euclidean", "l2", "minkowski", "sqeuclidean", "cosine")


@dataclass(repr=False, eq=False, kw_only=True)
class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns rows into a sparse graph of their nearest fitted rows, as scikit-learn's `KNeighborsTransformer` does.

    Args:
        mode: "distance" stores distances, and one neighbour more, since a fitted row is its own nearest.
            "connectivity" stores ones.
        n_neighbors: How many neighbours each row gets.
        metric: "euclidean" (also "l2" or "minkowski"), "sqeuclidean" or "cosine".
        n_jobs: The threads. With -1, as many as Mapfold would take.
    """

    mode: str = "distance"
    n_neighbors: int = 5
    metric: str = "euclidean"
    n_jobs: int | None = -1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows to search among.

        Args:
            X: An array, a frame of numbers or a sparse matrix.
            y: Not used.
        """
        check_choice("mode", self.mode, _MODES)
        check_choice("metric", self.metric, _METRICS)
        check_whole("n_neighbors", self.n_neighbors, 1)
        self._fitted = self._checked(X, reset=True)
        self.n_samples_fit_ = self._n_features_out = self._fitted.shape[0]
        return self

    def transform(self, X: Any) -> scipy.sparse.csr_matrix:
        """Rows by fitted rows, with the nearest first in each. Collective.

        Args:
            X: Rows like the fitted ones.
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> scipy.sparse.csr_matrix:
        """As `kneighbors`, as a sparse matrix of rows by fitted rows. Collective.

        Args:
            X: As there.
            n_neighbors: As there.
            mode: "connectivity" stores ones, and "distance" the distances.
        """
        check_choice("mode", mode, _MODES)
        distances, neighbours = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(distances.size)
        offsets = np.arange(len(distances) + 1) * distances.shape[1]
        return scipy.sparse.csr_matrix((values, neighbours.ravel(), offsets), (len(distances), self.n_samples_fit_))

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Each row's distances and neighbours, as two arrays, the nearest first. Collective.

        Args:
            X: Rows like the fitted ones. By default those, and then no row is its own neighbour.
            n_neighbors: How many, if not the transformer's.
            return_distance: With False, the neighbours alone.
        """
        check_is_fitted(self)
        rows = self._fitted if X is None else self._checked(X, reset=False)
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        check_whole("n_neighbors", count, 1)
        if (wanted := count + (X is None)) > self.n_samples_fit_:
            raise InputError(f"n_neighbors needs {wanted:,} fitted rows, but n_samples = {self.n_samples_fit_:,}")
        distances, neighbours = self._nearest(rows, wanted)
        if X is None:
            is_own = neighbours == np.arange(len(neighbours))[:, None]
            is_own[:, -1] |= ~is_own.any(axis=1)  # earlier copies came first
            distances, neighbours = distances[~is_own].reshape(-1, count), neighbours[~is_own].reshape(-1, count)
        return (distances, neighbours) if return_distance else neighbours

    def _checked(self, X: Any, *, reset: bool) -> Any:
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])

    def _nearest(self, rows: Any, count: int) -> tuple[Array, Array]:
        threads, sides = None if self.n_jobs == -1 else effective_n_jobs(self.n_jobs), [rows, self._fitted]

        def search(measure: str) -> list[Array]:
            pairs = similar(sides[0], against=sides[1], top=count, measure=measure, threads=threads).to_arrow()
            return [column.to_numpy() for column in pairs.columns]

        if self.metric == "cosine" and all(scipy.sparse.issparse(side) and side.min() >= 0 for side in sides):
            return _filled_up((rows.shape[0], count), *search("cosine"))
        if self.metric == "cosine":
            sides = [_on_the_sphere(side, number) for number, side in enumerate(sides)]
        _, neighbours, distances = (np.array(column).reshape(-1, count) for column in search("euclidean"))
        if self.metric in ("cosine", "sqeuclidean"):
            distances = distances**2 / (2 if self.metric == "cosine" else 1)
        return distances, neighbours


def _on_the_sphere(rows: Any, side: int) -> Array:
    """There half a squared distance is 1 - cosine. An empty row is at right angles to all of the other side."""
    require("the rows as dense unit vectors", each=_DENSE_COPIES * 8 * rows.shape[0] * rows.shape[1])
    rows = rows.toarray() if scipy.sparse.issparse(rows) else rows
    return np.column_stack([normalize(rows.astype(np.float64)), np.outer(~rows.any(axis=1), np.eye(2)[side])])


def _filled_up(shape: tuple[int, int], lefts: Array, rights: Array, cosines: Array) -> tuple[Array, Array]:
    """A row that shares a feature with too few gets the earliest of the others, at the distance 1."""
    distances, neighbours, starts = np.ones(shape), np.full(shape, -1), run_starts(lefts)
    places = lefts, np.arange(len(lefts)) - np.repeat(starts[:-1], np.diff(starts))
    distances[places], neighbours[places] = 1 - cosines, rights
    for row in np.flatnonzero(neighbours[:, -1] < 0):
        is_empty = neighbours[row] < 0
        neighbours[row, is_empty] = np.setdiff1d(np.arange(shape[1]), neighbours[row])[: is_empty.sum()]
    return distances, neighbours
