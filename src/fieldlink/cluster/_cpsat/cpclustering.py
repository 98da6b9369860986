"""Declarative clustering: a criterion and hard constraints, optimised by a solver."""

import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Literal

import numpy as np
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar

from fieldlink.cluster._base import ClusterCount, DistanceChoice, NeighbourClusterer, Seed
from fieldlink.cluster._typing import Labels, Series
from fieldlink.constraints import Constraints, Unsatisfiable, closure
from fieldlink.errors import InputError

_CRITERIA = ("diameter", "split", "wcsd", "wcss")
_MAX_SUM_CRITERION_SAMPLES = 100
_DEFAULT_MAX_CLUSTERS = 8


@dataclass(eq=False, repr=False)
class CPClustering(NeighbourClusterer):
    """An exact partition under hard constraints (Dao, Duong and Vrain 2017), on OR-Tools' CP-SAT.

    It requires the ``cp`` extra, and is limited to 1,000 samples, or 100 for "wcsd" and "wcss",
    which are seldom proved optimal beyond 20.

    Parameters
    ----------
    n_clusters : int or (int, int), optional
        A number or a range. "split" favours the minimum and the other criteria the maximum, so a
        range does not estimate the number. By default from 2 to 8, or to the classes of ``y``.
    distance : "dtw", "euclidean", "precomputed" or Distance, default="dtw"
    criterion : {"diameter", "split", "wcsd", "wcss"}, default="diameter"
        Minimise the largest distance within a cluster; maximise the smallest between clusters;
        minimise the squared distances within clusters; or those divided by each cluster's size,
        which is the inertia of k-means if the distance is Euclidean.
    min_size, max_size : int, optional
        Bounds on the number of samples in a cluster.
    max_diameter, min_split : float, optional
        Bounds on the distances within and between clusters.
    density : (float, int), optional
        A radius, and the minimum number of same-cluster neighbours of each sample within it.
    time_limit : float or None, default=60
        Timeout of the search, in seconds.
    work_limit : float, optional
        A limit in the solver's work units. Unlike ``time_limit``, it is deterministic.
    random_state : int or RandomState, optional
        Ignored: the search is deterministic.

    Attributes
    ----------
    status_ : {"optimal", "feasible", "impossible", "out of time"}
        "feasible" satisfies every constraint, but the search ended before a proof of
        optimality. The last two have no partition: ``fit`` warns, and every label is -1.
    labels_ : ndarray of shape (n_samples,)
    objective_, bound_ : float
        The criterion's value, and a proved bound on its optimum; NaN without a partition.
    satisfaction_ : Satisfaction
    """

    sample_limit = 1000

    n_clusters: ClusterCount = None
    _: KW_ONLY
    distance: DistanceChoice = "dtw"
    criterion: Literal["diameter", "split", "wcsd", "wcss"] = "diameter"
    min_size: int | None = None
    max_size: int | None = None
    max_diameter: float | None = None
    min_split: float | None = None
    density: tuple[float, int] | None = None
    time_limit: float | None = 60.0
    work_limit: float | None = None
    random_state: Seed = None

    def _compute_labels(self, X: Series, constraints: Constraints, rng: Generator) -> Labels:
        from fieldlink.cluster._cpsat.cp_model import PartitionProblem, SearchBudget, SolverResult
        from fieldlink.cluster._cpsat.cp_search import evaluate_criterion, optimise_partition

        self._check_parameters(len(X))
        budget = SearchBudget(self.time_limit, self.work_limit)
        default_counts = range(2, max(_DEFAULT_MAX_CLUSTERS, constraints.n_classes) + 1)
        counts = self._get_cluster_counts(constraints, default_counts)
        distances = self.distance_.cdist(X)
        distances = np.maximum(distances, distances.T)  # a precomputed matrix may be asymmetric
        np.fill_diagonal(distances, 0)
        try:
            problem = PartitionProblem(
                distances,
                closure(constraints),
                counts,
                (self.min_size or 1, self.max_size or len(X)),
                np.inf if self.max_diameter is None else self.max_diameter,
                self.min_split or 0.0,
                self.density,
            )
        except Unsatisfiable:
            result = SolverResult("impossible")
        else:
            result = optimise_partition(problem, self.criterion, budget)

        self.status_ = result.status
        if result.labels is None:
            message = f"CPClustering has no partition (status_={self.status_!r}); labels are -1."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            self.objective_ = self.bound_ = np.nan
            return np.full(len(X), -1)
        self.objective_ = evaluate_criterion(self.criterion, distances, result.labels)
        self.bound_ = self.objective_ if self.status_ == "optimal" else result.bound
        return np.unique(result.labels, return_inverse=True)[1]

    def _check_parameters(self, n_samples: int) -> None:
        if self.criterion not in _CRITERIA:
            raise ValueError(f"criterion must be one of {_CRITERIA}; got {self.criterion!r}.")
        if self.criterion in ("wcsd", "wcss") and n_samples > _MAX_SUM_CRITERION_SAMPLES:
            raise InputError(
                f"criterion={self.criterion!r} fits at most {_MAX_SUM_CRITERION_SAMPLES} "
                f"samples, and X has {n_samples:,}. Use 'diameter', or COPKMeans."
            )
        for name in ("min_size", "max_size"):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name in ("max_diameter", "min_split", "time_limit", "work_limit"):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Real, min_val=0)
        if self.density is not None:
            if np.shape(self.density) != (2,):
                raise ValueError(f"density must be (radius, count); got {self.density!r}.")
            check_scalar(self.density[0], "density's radius", Real, min_val=0)
            check_scalar(self.density[1], "density's count", Integral, min_val=1)
