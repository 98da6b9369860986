"""MPCK-Means: PCK-Means that learns a metric."""

import numpy as np

from fieldlink.cluster._kmeans.lloyd import Lloyd
from fieldlink.cluster._kmeans.pckmeans import PCKMeans, PCKMeansLoop
from fieldlink.cluster._typing import Float32Array, FloatArray, Labels, Series
from fieldlink.constraints import Constraints
from fieldlink.distance import Euclidean

_MIN_SCATTER_FRACTION = 1e-3  # of a feature's total scatter; keeps a weight finite


class MPCKMeans(PCKMeans):
    """k-means that learns a diagonal metric from clusters and constraints (Bilenko et al. 2004).

    A violated must-link costs its squared length, and a violated cannot-link the difference from
    that of the farthest pair. The Euclidean distance has one weight per feature. Under warping a
    weight per date is undefined, so there is one per band, and with one band nothing is learned.

    Parameters and attributes are those of :class:`KMeans`, and:

    Parameters
    ----------
    weight : float, default=1.0
        Multiplies the penalties.

    Attributes
    ----------
    metric_weights_ : ndarray of shape (n_dates, n_bands)
        The weight of each squared difference. Their geometric mean is 1.
    """

    @property
    def metric_weights_(self) -> Float32Array:
        return np.broadcast_to(np.square(self._scale), self.series_shape_)

    def _make_loop(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Lloyd:
        return _MPCKMeansLoop(X, self.distance_, rng, constraints, self.weight)


class _MPCKMeansLoop(PCKMeansLoop):
    """Fixing the weights' product at 1 makes the paper's log-determinant a constant."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._unscaled_series = X = self.X
        self._has_date_weights = isinstance(self.distance, Euclidean)
        costs = self._compute_feature_costs(X, np.zeros(len(X), np.intp), X.mean(axis=0)[None])
        self._total_scatter = costs.sum(axis=0)
        self._is_varying = np.ptp(X, axis=0 if self._has_date_weights else (0, 1)).ravel() > 0
        self._is_varying &= self._total_scatter > 0

    def initialize_centres(self, count: int, attempt: int) -> Series:
        self._set_metric_weights(np.ones(len(self._total_scatter)))
        return super().initialize_centres(count, attempt)

    def set_penalties(self, centres: Series) -> None:
        """Do nothing: the penalties depend on the metric, not on ``centres``."""

    def update_centres(self, centres: Series, labels: Labels) -> Series:
        centres = super().update_centres(centres, labels)
        if self._is_varying.sum() < 2:
            return centres
        cost = self._compute_feature_costs(self.X, labels, centres).sum(axis=0, dtype=np.float64)
        cost += self._pair_costs[self.find_violations(labels)].sum(axis=0)
        cost = np.maximum(cost / self._weights, _MIN_SCATTER_FRACTION * self._total_scatter)
        log_costs = np.log(cost[self._is_varying])
        weights = np.ones(len(cost))
        weights[self._is_varying] = np.exp(log_costs.mean() - log_costs)
        centres /= self.scale
        self._set_metric_weights(weights)
        return centres * self.scale

    def _set_metric_weights(self, weights: FloatArray) -> None:
        self._weights = weights
        self.scale = np.sqrt(weights, dtype=np.float32).reshape(-1, self._unscaled_series.shape[2])
        X = self._unscaled_series * self.scale
        self.set_samples(X)

        # Two sweeps approximate the farthest pair.
        first = X[self.compute_distances(X[:1]).argmax(axis=0)]
        second = X[self.compute_distances(first).argmax(axis=0)]
        diameter = self._compute_feature_costs(first, np.zeros(1, np.intp), second)
        lengths = self._compute_feature_costs(X[self.pairs[:, 1]], self.pairs[:, 0], X)
        costs = np.where(self.is_must_link[:, None], lengths, diameter - lengths)
        self._pair_costs = self.weight * costs * (costs.sum(axis=1, keepdims=True) > 0)
        self.penalties = self._pair_costs.sum(axis=1, dtype=np.float64)

    def _compute_feature_costs(self, X: Series, labels: Labels, centres: Series) -> Float32Array:
        """Return each series' squared distance to its centre, with one column per weight."""
        if self._has_date_weights:
            return np.square(X - centres[labels]).reshape(len(X), centres[0].size)
        return self.distance.band_costs(X, labels, centres)
