"""The k-means estimator, and the base class of its constrained variants."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_scalar

from fieldlink.cluster._base import ClusterCount, ConstrainedClusterer, DistanceChoice, Seed
from fieldlink.cluster._kmeans.lloyd import Lloyd, cluster_points
from fieldlink.cluster._selection import select_best_labels
from fieldlink.cluster._typing import FloatArray, Labels, Series
from fieldlink.constraints import Constraints
from fieldlink.distance import Distance


@dataclass(eq=False, repr=False)
class KMeans(ConstrainedClusterer):
    """k-means under any distance, with DBA centres: the unconstrained baseline.

    Constraints only affect the choice within a range of cluster counts. Time and memory are
    linear in the number of samples.

    Parameters
    ----------
    n_clusters : int or (int, int), optional
        A number, or a range to choose from by constraint satisfaction and silhouette. By
        default, from the number of classes (at least 2) to three times that (at least 10).
    distance : "dtw", "euclidean" or Distance, default="dtw"
        "dtw" warps by up to a twentieth of the series. Use "euclidean" for a table of features.
    n_init : int, default=3
        Runs from different starts; the one with the lowest objective is kept.
    max_iter : int, default=100
        The maximum number of iterations in a run.
    tol : float, default=1e-4
        A run ends after three iterations that lower its objective by less than this fraction.
    random_state : int or RandomState, optional

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    cluster_centers_ : ndarray of shape (n_clusters, n_dates, n_bands)
        ``predict`` returns the nearest of these, and ignores the constraints.
    inertia_ : float
        The summed squared distances from the samples to their centres.
    objective_ : float
        The inertia, plus the penalties of violated constraints in the variants that have them.
    n_iter_ : int
    satisfaction_ : Satisfaction
    """

    n_clusters: ClusterCount = None
    _: KW_ONLY
    distance: DistanceChoice = "dtw"
    n_init: int = 3
    max_iter: int = 100
    tol: float = 1e-4
    random_state: Seed = None

    def _make_loop(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Lloyd:
        return Lloyd(X, self.distance_, rng)

    def _fit(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Labels:
        check_scalar(self.n_init, "n_init", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        check_scalar(self.tol, "tol", Real, min_val=0)
        counts = self._get_cluster_counts(constraints)
        loop = self._make_loop(X, constraints, rng)
        results = [
            loop.run_restarts(count, self.n_init, self.max_iter, self.tol)
            for count in loop.find_feasible_counts(counts, open_ended=self.n_clusters is None)
        ]
        candidates = [result.labels for result in results]
        labels = select_best_labels(candidates, X, self.distance_, constraints)
        best = next(result for result in results if result.labels is labels)

        used_clusters, labels = np.unique(labels, return_inverse=True)
        self._scale = best.scale
        self.cluster_centers_ = best.centres[used_clusters] / best.scale
        self.inertia_, self.objective_, self.n_iter_ = best.inertia, best.objective, best.n_iter
        return labels

    def _predict(self, X: Series) -> Labels:
        centres = self.cluster_centers_ * self._scale
        return self.distance_.cdist(X * self._scale, centres, squared=True).argmin(axis=1)


def cluster_embedding(
    embed: Callable[[int], FloatArray],
    counts: range,
    X: Series,
    distance: Distance,
    constraints: Constraints,
    rng: np.random.Generator,
) -> Labels:
    """Run k-means on the embedding for each of ``counts``, and select the best labels."""
    n_init = 10 if len(counts) == 1 else 3
    candidates = [cluster_points(embed(count), count, n_init, rng) for count in counts]
    return select_best_labels(candidates, X, distance, constraints)
