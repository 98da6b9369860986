"""Measures of the utility of a constraint set, after Davidson, Wagstaff and Basu (2006)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fieldlink.constraints.closure import list_pairs
from fieldlink.constraints.constraint_set import Constraints, Pairs
from fieldlink.constraints.satisfaction import satisfaction
from fieldlink.distance import Distance

_MAX_SEGMENTS = 1000  # for each constraint type; larger sets are subsampled
_OVERLAP_TOLERANCE = 1e-5  # exceeds float32 rounding, so adjacent segments do not overlap


def informativeness(
    estimator: Any, X: ArrayLike, constraints: Constraints, *, repeats: int = 5, seed: int = 0
) -> float | None:
    """Return the fraction of constraints that ``estimator`` violates when fitted without them.

    It is averaged over ``repeats`` random states, and is ``None`` without constraints.
    """
    from sklearn.base import clone

    estimator, violation_rates = clone(estimator), []
    for random_state in range(seed, seed + repeats):
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=random_state)
        satisfied_fraction = satisfaction(estimator.fit_predict(X), constraints).overall
        if satisfied_fraction is None:
            return None
        violation_rates.append(1 - satisfied_fraction)
    return float(np.mean(violation_rates))


def coherence(
    X: ArrayLike, constraints: Constraints, distance: Distance, *, seed: int = 0
) -> float | None:
    """Return the fraction of (must-link, cannot-link) pairs that are coherent.

    Two constraints are coherent if neither, projected on the line of the other, overlaps it.
    The projection is computed from distances alone: exact for the Euclidean distance, and an
    analogy under DTW. Constraints of length 0 are ignored. ``None`` if either type is absent.
    """
    rng = np.random.default_rng(seed)
    segments = [rng.permutation(pairs)[:_MAX_SEGMENTS] for pairs in list_pairs(constraints, rng)]
    if not all(map(len, segments)):
        return None
    samples, endpoints = np.unique(np.vstack(segments), return_inverse=True)
    squared_distances = distance.cdist(np.asarray(X)[samples], squared=True)
    segments = np.split(endpoints, [len(segments[0])])
    must_link, cannot_link = (pairs[squared_distances[*pairs.T] > 0] for pairs in segments)
    overlaps = _compute_overlaps(must_link, cannot_link, squared_distances)
    overlaps |= _compute_overlaps(cannot_link, must_link, squared_distances).T
    return float(1 - overlaps.mean()) if overlaps.size else None


def _compute_overlaps(segments: Pairs, projected: Pairs, squared_distances: NDArray) -> NDArray:
    """Test whether the projection of ``projected`` (columns) overlaps each segment (rows)."""
    start, end = segments.T[:, :, None, None]
    difference = squared_distances[start, projected] - squared_distances[end, projected]
    position = 0.5 + difference / (2 * squared_distances[start, end])
    low, high = position.min(axis=2), position.max(axis=2)
    return (high > _OVERLAP_TOLERANCE) & (low < 1 - _OVERLAP_TOLERANCE)
