"""Estimator base classes: input validation, the distance and the range of cluster counts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from fieldlink.cluster._graph import predict_by_neighbours
from fieldlink.cluster._precomputed import PrecomputedDistance
from fieldlink.cluster._typing import Labels, Series
from fieldlink.constraints import Constraints, satisfaction
from fieldlink.distance import DTW, Distance, Euclidean
from fieldlink.errors import InputError

ClusterCount = int | tuple[int, int] | None
DistanceChoice = Distance | Literal["dtw", "euclidean", "precomputed"]
Seed = int | np.random.RandomState | None


class ConstrainedClusterer(ClusterMixin, BaseEstimator, ABC):
    """Validates input and stores results; subclasses implement ``_fit`` and ``_predict``."""

    sample_limit: ClassVar[int | None] = None
    """The maximum ``n_samples`` of a method whose cost is superlinear."""
    _needs_series: ClassVar[bool] = True

    n_clusters: ClusterCount
    distance: DistanceChoice
    random_state: Seed

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Self:
        """Cluster series under constraints.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_dates, n_bands) or (n_samples, n_dates)
            Series on one calendar, with no gaps, or a table of features. With
            ``distance="precomputed"``, the distances (n_samples, n_samples).
        y : array-like of shape (n_samples,), optional
            Integer class of each sample; -1 is unlabelled.
        groups : array-like of shape (n_samples,), optional
            Integer field of each sample, or -1. The samples of a field must link.
        must_link, cannot_link : array-like of shape (n_pairs, 2), optional
            Pairs of sample indices.
        """
        n_samples = len(self._check_series(X, reset=True))
        constraints = Constraints.build(
            n_samples, y, groups=groups, must_link=must_link, cannot_link=cannot_link
        )
        return self.fit_constrained(X, constraints)

    def fit_constrained(self, X: ArrayLike, constraints: Constraints) -> Self:
        """Fit as :meth:`fit` does, with constraints that are already built."""
        return self._run_fit(self._fit, X, constraints)

    def _run_fit(self, fit: Callable[..., Labels], X: ArrayLike, constraints: Constraints) -> Self:
        series = self._check_series(X, reset=True)
        if self.sample_limit and len(series) > self.sample_limit:
            raise InputError(
                f"{type(self).__name__} fits at most {self.sample_limit:,} samples; got "
                f"n_samples={len(series):,}. Fit a subsample and predict the rest."
            )
        if len(constraints.y) != len(series):
            raise ValueError(f"X has {len(series)} samples; constraints has {len(constraints.y)}.")
        self.series_shape_: tuple[int, ...] = series.shape[1:]
        self.distance_ = resolve_distance(self.distance, series.shape[1])
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        self.labels_ = fit(series, constraints, rng)
        self.satisfaction_ = satisfaction(self.labels_, constraints)
        return self

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None, **constraints: Any) -> Labels:
        """Fit, using ``y`` unlike most clusterers, and return ``labels_``."""
        return self.fit(X, y, **constraints).labels_

    def predict(self, X: ArrayLike) -> Labels:
        """Label series on the calendar and bands of the fitted ones."""
        check_is_fitted(self)
        return self._predict(self._check_series(X, reset=False))

    @abstractmethod
    def _fit(self, X: Series, constraints: Constraints, rng: Generator) -> Labels: ...

    @abstractmethod
    def _predict(self, X: Series) -> Labels: ...

    def _check_series(self, X: ArrayLike, *, reset: bool) -> Series:
        checked = validate_data(self, X, dtype=np.float32, order="C", allow_nd=True, reset=reset)
        if checked.ndim > 3:
            raise ValueError(f"X must be (n_samples, n_dates, n_bands); got {checked.shape}.")
        series = np.atleast_3d(checked)
        if self.distance == "precomputed":
            if self._needs_series:
                raise ValueError(
                    f"{type(self).__name__} averages series, so it cannot use "
                    "distance='precomputed'. Pass the series, or use a graph or kernel method."
                )
            series = PrecomputedDistance.append_row_indices(checked, square=reset)
        if not reset and (shape := series.shape[1:]) != self.series_shape_:
            raise ValueError(f"X has (n_dates, n_bands)={shape}; expected {self.series_shape_}.")
        return series

    def _get_cluster_counts(self, constraints: Constraints, default: range | None = None) -> range:
        """Return the candidate cluster counts; by default, a class may span several clusters."""
        n_samples, n_classes = len(constraints.y), constraints.n_classes
        if self.n_clusters is None:
            default = default or range(max(2, n_classes), max(10, 3 * n_classes) + 1)
            min_count, max_count = min(default[0], n_samples), default[-1]
        else:
            min_count, max_count = np.broadcast_to(self.n_clusters, 2)
            check_scalar(min_count, "n_clusters", Integral, min_val=1)
            check_scalar(max_count, "n_clusters", Integral, min_val=min_count)
            if min_count > n_samples:
                raise ValueError(f"n_samples={n_samples} should be >= n_clusters={min_count}.")
        return range(min_count, min(max_count, n_samples) + 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.distance == "precomputed"
        return tags


class NeighbourClusterer(ConstrainedClusterer):
    """A method that needs only distances, and predicts by a nearest-neighbour vote."""

    _needs_series = False

    def _fit(
        self, X: Series, constraints: Constraints, rng: Generator, **fit_params: Any
    ) -> Labels:
        self._series = X.copy()
        return self._compute_labels(X, constraints, rng, **fit_params)

    def _predict(self, X: Series) -> Labels:
        return predict_by_neighbours(X, self._series, self.labels_, self.distance_)

    @abstractmethod
    def _compute_labels(self, X: Series, constraints: Constraints, rng: Generator) -> Labels: ...


class ResumableClusterer(ConstrainedClusterer):
    """A method that can resume its fit with additional constraints."""

    def fit_constrained(self, X: ArrayLike, constraints: Constraints) -> Self:
        super().fit_constrained(X, constraints)
        self.constraints_ = constraints
        return self

    def add_constraints(
        self,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Self:
        """Add constraints among the fitted samples, given as to :meth:`fit`, and resume.

        A new class for a sample, or a new answer for a pair, replaces the previous one.
        """
        check_is_fitted(self)
        newer = Constraints.build(
            len(self.labels_), y, groups=groups, must_link=must_link, cannot_link=cannot_link
        )
        constraints = self.constraints_.merge_newer(newer)
        self.labels_ = self._resume_fit(constraints)
        self.constraints_, self.satisfaction_ = constraints, satisfaction(self.labels_, constraints)
        return self

    @abstractmethod
    def _resume_fit(self, constraints: Constraints) -> Labels: ...


def get_default_radius(n_dates: int) -> int:
    """Return a twentieth of ``n_dates``; a larger radius matches winter crops to summer crops."""
    return max(1, round(n_dates / 20))


def resolve_distance(choice: DistanceChoice, n_dates: int) -> Distance:
    if isinstance(choice, Distance):
        return choice
    if choice == "dtw":
        return DTW(radius=get_default_radius(n_dates))
    if choice == "euclidean":
        return Euclidean()
    if choice == "precomputed":
        return PrecomputedDistance()
    raise ValueError(
        f"distance must be 'dtw', 'euclidean', 'precomputed' or a Distance; got {choice!r}."
    )
