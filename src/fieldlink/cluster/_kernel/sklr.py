"""SKLR: learn a kernel from relative comparisons, then run k-means."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar

from fieldlink._jit import compile_kernel
from fieldlink.cluster._base import ClusterCount, DistanceChoice, NeighbourClusterer, Seed
from fieldlink.cluster._kernel.kernels import MAX_SAMPLES, apply_metric, compute_kernel_features
from fieldlink.cluster._kmeans.kmeans import cluster_embedding
from fieldlink.constraints import Constraints
from fieldlink.constraints.closure import find_must_link_components, list_pairs
from fieldlink.constraints.constraint_set import validate_indices

_DISTANCE_RATIO = 2.0  # minimum d²(inlier, outlier) / d²(inlier, inlier) in a triplet
_SCALE_RANK = 100
_TRIPLETS_PER_ENDPOINT = 3
_MAX_SWEEPS = 1000
_MAX_PROJECTIONS = 200_000
_TOLERANCE = 1e-3


@dataclass(eq=False, repr=False)
class SKLR(NeighbourClusterer):
    """Semi-supervised kernel learning from relative constraints (Amid, Gionis and Ukkonen 2015).

    It learns from triplets whose third sample is the outlier. ``fit`` takes them, or derives them
    from a must-link and a cannot-link that share a sample, which sparse random pairs seldom do.
    It stores the full distance matrix, and is limited to 5,000 samples.

    Parameters
    ----------
    n_clusters : int or (int, int), optional
        As in :class:`SpecReg`.
    distance : "dtw", "euclidean", "precomputed" or Distance, default="dtw"
    n_components : int, optional
        Maximum rank of the kernel. By default ``max(20, 2 * max(n_clusters))``.
    random_state : int or RandomState, optional

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    triplets_ : ndarray of shape (n_triplets, 3)
        The input triplets, followed by the derived ones.
    embedding_ : ndarray of shape (n_samples, n_axes)
    satisfaction_ : Satisfaction
    """

    sample_limit = MAX_SAMPLES

    n_clusters: ClusterCount = None
    _: KW_ONLY
    distance: DistanceChoice = "dtw"
    n_components: int | None = None
    random_state: Seed = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
        triplets: ArrayLike | None = None,
        equidistant: ArrayLike | None = None,
    ) -> Self:
        """Cluster under the constraints that every estimator takes, and relative constraints.

        Parameters
        ----------
        triplets : array-like of shape (n_triplets, 3), optional
            Sample indices, with the outlier last.
        equidistant : array-like of shape (n_triplets, 3), optional
            Indices of three samples at equal distances.
        """
        n_samples = len(self._check_series(X, reset=True))
        constraints = Constraints.build(
            n_samples, y, groups=groups, must_link=must_link, cannot_link=cannot_link
        )
        fit = partial(self._fit, triplets=triplets, equidistant=equidistant)
        return self._run_fit(fit, X, constraints)

    def _compute_labels(
        self,
        X: NDArray[np.float32],
        constraints: Constraints,
        rng: np.random.Generator,
        triplets: ArrayLike | None = None,
        equidistant: ArrayLike | None = None,
    ) -> NDArray[np.intp]:
        counts = self._get_cluster_counts(constraints)
        rank = max(20, 2 * counts[-1]) if self.n_components is None else self.n_components
        check_scalar(rank, "n_components", Integral, min_val=1)
        triplets = validate_indices(triplets, 3, len(X), "triplets")
        equidistant = validate_indices(equidistant, 3, len(X), "equidistant")
        self.triplets_ = triplets = np.vstack([triplets, derive_triplets(constraints, rng)])
        if constraints.is_constrained.any() and not len(triplets) + len(equidistant):
            message = "SKLR has no triplets: no cannot_link pair contains a must-linked sample."
            warnings.warn(message, stacklevel=2)

        squared_distances = self.distance_.cdist(X, squared=True)
        scale_rank = min(_SCALE_RANK, len(X) - 1)
        scales = np.sqrt(np.partition(squared_distances, scale_rank, axis=1)[:, scale_rank])
        scales = np.maximum(scales, 1e-3 * np.sqrt(squared_distances.max()) or 1)
        kernel = np.exp(-squared_distances / np.outer(scales, scales))
        points = compute_kernel_features(kernel, rank, 0.99)

        # A row (i, j, k) compares the distance from i to j with that from i to k.
        equalities = [equidistant[:, columns] for columns in ([0, 1, 2], [1, 0, 2], [2, 0, 1])]
        rows = np.vstack([triplets, triplets[:, [1, 0, 2]], *equalities])
        order = rng.permutation(len(rows))
        ratios = np.where(order < 2 * len(triplets), _DISTANCE_RATIO, 1.0)
        self.embedding_ = points = apply_metric(points, learn_metric(points, rows[order], ratios))
        return cluster_embedding(lambda _: points, counts, X, self.distance_, constraints, rng)


def derive_triplets(constraints: Constraints, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return (endpoint, must-linked partner, other endpoint) rows for each cannot-link."""
    component = find_must_link_components(constraints)
    order = rng.permutation(len(component))
    order = order[np.argsort(component[order], kind="stable")]
    cannot_link = list_pairs(constraints, rng)[1]
    endpoint, outlier = np.vstack([cannot_link, cannot_link[:, ::-1]]).T[:, :, None]
    starts = component[order].searchsorted(component[endpoint])
    sizes = np.bincount(component)[component[endpoint]]
    offsets = np.arange(1, _TRIPLETS_PER_ENDPOINT + 1)
    partner = order[starts + (np.argsort(order)[endpoint] - starts + offsets) % sizes]
    is_valid = (offsets < sizes) & (component[endpoint] != component[outlier])
    return np.stack(np.broadcast_arrays(endpoint, partner, outlier), axis=2)[is_valid]


@compile_kernel
def learn_metric(points: NDArray, rows: NDArray[np.intp], ratios: NDArray) -> NDArray:
    """Project onto each violated ``ratio * d²(i, j) <= d²(i, k)``; ratio 1 means equality."""
    n_dims = points.shape[1]
    metric = np.eye(n_dims)
    for _ in range(min(_MAX_SWEEPS, max(1, _MAX_PROJECTIONS // (len(rows) + 1)))):
        converged = True
        for row in range(len(rows)):
            (i, j, k), ratio = rows[row], ratios[row]
            a, b = points[i] - points[j], points[i] - points[k]
            u, v = metric @ a, metric @ b
            p, q, s = u @ a, v @ b, u @ b
            excess, area = ratio * p - q, p * q - s * s
            if (abs(excess) if ratio == 1 else excess) <= _TOLERANCE * q or area <= 1e-6 * p * q:
                continue
            converged = False
            # Woodbury's form of adding tau (ratio aa' - bb') to the inverse.
            tau = excess / (2 * ratio * area)
            p, q = p + 1 / (ratio * tau), q - 1 / tau
            scale = 1 / (p * q - s * s)
            for m in range(n_dims):
                u_weight, v_weight = scale * (q * u[m] - s * v[m]), scale * (p * v[m] - s * u[m])
                for n in range(n_dims):
                    metric[m, n] -= u_weight * u[n] + v_weight * v[n]
        if converged:
            break
    return metric
