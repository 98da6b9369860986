"""Convenience functions that construct a `DTW` and call it."""

import numpy as np
from numpy.typing import ArrayLike

from fieldlink.distance import _validation
from fieldlink.distance._validation import LengthGroup, SeriesSet, count_series
from fieldlink.distance.measures import DTW
from fieldlink.errors import InputError

type Days = tuple[float, ...] | None


def cdist(
    X: SeriesSet,
    Y: SeriesSet | None = None,
    radius: int | None = None,
    *,
    max_days: float | None = None,
    days: Days = None,
    squared: bool = False,
) -> np.ndarray:
    """Compute DTW distances between two sets of series, or within one. See `Distance.cdist`."""
    return DTW(radius, max_days, days).cdist(X, Y, squared)


def dtw(
    x: ArrayLike,
    y: ArrayLike,
    radius: int | None = None,
    *,
    max_days: float | None = None,
    days: Days = None,
) -> float:
    """Compute the DTW distance between two series, each (time, band) or (time,). See `DTW`."""
    x, y = _validation.as_series(x, "x"), _validation.as_series(y, "y")
    _validation.check_same_bands(x=x, y=y)
    return DTW(radius, max_days, days).cdist(x[None], y[None]).item()


def dtw_path(
    x: ArrayLike,
    y: ArrayLike,
    radius: int | None = None,
    *,
    max_days: float | None = None,
    days: Days = None,
) -> tuple[np.ndarray, float]:
    """Compute the optimal alignment of two series and its distance. See `Distance.path`."""
    return DTW(radius, max_days, days).path(x, y)


def dba(
    X: SeriesSet,
    radius: int | None = None,
    *,
    max_days: float | None = None,
    days: Days = None,
    init: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    max_iter: int = 30,
    tol: float = 1e-5,
) -> np.ndarray:
    """Average series under DTW (Petitjean et al. 2011), initialized and stopped as in tslearn.

    Parameters
    ----------
    X : set of n series
    radius, max_days, days : optional
        The band; see `DTW`.
    init : array (time, band), optional
        The initial average, which also sets the result's length. By default, the unweighted
        mean of each step over the series that have it.
    weights : array (n,), optional
    max_iter : int
        Maximum number of iterations.
    tol : float
        Stop once the mean squared distance decreases by less than this.

    Returns
    -------
    float32 array (time, band)
    """
    distance, groups = DTW(radius, max_days, days), _validation.as_groups(X, "X")
    weights = _validation.as_weights(weights, count_series(groups))
    if not weights.any():
        raise InputError("X is empty or all weights are 0. Pass a series with a weight above 0.")
    init = _compute_stepwise_mean(groups) if init is None else _validation.as_series(init, "init")
    centres = init[None].copy()
    _validation.check_same_bands(X=groups[0].values, init=centres)
    labels = np.zeros(len(weights), np.uint8)
    previous_cost = np.inf
    for _ in range(max_iter):
        centres, costs = distance._run_dba_iteration(groups, labels, weights, centres)
        cost = np.average(costs, weights=weights)
        if previous_cost - cost < tol:
            break
        previous_cost = cost
    return centres[0]


def _compute_stepwise_mean(groups: list[LengthGroup]) -> np.ndarray:
    shape = max(group.values.shape[1:] for group in groups)
    sums, counts = np.zeros(shape), np.zeros((shape[0], 1))
    for _, values in groups:
        sums[: values.shape[1]] += values.sum(axis=0, dtype=np.float64)
        counts[: values.shape[1]] += len(values)
    return (sums / counts).astype(np.float32)
