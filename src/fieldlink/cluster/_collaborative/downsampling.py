"""Downsample series in time and bands, to bound the cost of warping in the labeller."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from fieldlink.cluster._typing import Float32Array, Series
from fieldlink.distance import Distance

_MIN_STEPS = 23
_MAX_BANDS = 4


def compute_principal_bands(series: Series) -> Float32Array:
    """Return the leading principal axes of the bands, as columns."""
    values = series.reshape(-1, series.shape[2])
    axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T, bias=True)))[1]
    return axes[:, ::-1][:, :_MAX_BANDS].astype(np.float32)


@cache
def build_pooling_matrix(n_dates: int, n_steps: int | None = None) -> Float32Array:
    """Return the (n_steps, n_dates) matrix that averages consecutive dates."""
    n_steps = n_steps or n_dates // max(1, n_dates // _MIN_STEPS)
    is_member = np.arange(n_dates) * n_steps // n_dates == np.arange(n_steps)[:, None]
    return (is_member / is_member.sum(axis=1, keepdims=True)).astype(np.float32)


def downsample_distance(distance: Distance, pooling: Float32Array) -> Distance:
    """Return ``distance`` with its ``radius`` and ``days`` converted to pooled steps."""
    changes: dict[str, Any] = {}
    if radius := getattr(distance, "radius", None):
        changes["radius"] = max(1, round(radius * pooling.shape[0] / pooling.shape[1]))
    if days := getattr(distance, "days", None):
        changes["days"] = tuple(pooling @ np.array(days))
    return replace(distance, **changes) if len(pooling) < pooling.shape[1] else distance
