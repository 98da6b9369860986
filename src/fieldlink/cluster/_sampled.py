"""Run an expensive method on a subsample."""

import numpy as np
from sklearn.base import clone

from fieldlink.cluster._base import ConstrainedClusterer
from fieldlink.cluster._typing import IntArray, Labels, Series
from fieldlink.constraints import Constraints, SearchTimeoutError, Unsatisfiable

_ERROR_HINT = "Allow more clusters, or use a method that has soft constraints."


class SubsampledClusterer(ConstrainedClusterer):
    """Fit ``estimator`` to ``max_samples`` samples, preferring the constrained ones.

    The others are predicted, so they may violate constraints that the estimator would satisfy.
    """

    def __init__(self, estimator: ConstrainedClusterer, max_samples: int) -> None:
        self.estimator = estimator
        self.max_samples = max_samples
        self.distance, self.random_state = estimator.distance, estimator.random_state

    def _fit(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Labels:
        indices = select_subsample(constraints, self.max_samples, rng)
        selected = constraints.select_samples(indices)
        self.estimator_ = clone(self.estimator).fit_constrained(X[indices], selected)
        if self.estimator_.labels_.min() < 0:
            if self.estimator_.status_ == "impossible":
                raise Unsatisfiable(f"No partition meets the constraints. {_ERROR_HINT}")
            raise SearchTimeoutError(f"No partition found within the search limit. {_ERROR_HINT}")
        labels = self._predict(X)
        labels[indices] = self.estimator_.labels_
        return labels

    def _predict(self, X: Series) -> Labels:
        return self.estimator_.predict(X)


def select_subsample(constraints: Constraints, count: int, rng: np.random.Generator) -> IntArray:
    """Select ``count`` samples from every class, reserving a quarter for unconstrained ones."""
    order = rng.permutation(len(constraints.y))
    pairs = np.vstack([constraints.must_link, constraints.cannot_link])
    order = np.append(pairs[order[pairs[:, 0]].argsort()], order)  # keeps pairs complete
    order = order[np.sort(np.unique(order, return_index=True)[1])]
    is_constrained = constraints.is_constrained[order]
    is_preferred = is_constrained & (is_constrained.cumsum() <= count * 3 // 4)
    priority = np.where(is_preferred, 1, 2 + is_constrained)
    priority[np.unique(constraints.y[order], return_index=True)[1]] = 0
    return np.sort(order[np.argsort(priority, kind="stable")[:count]])
