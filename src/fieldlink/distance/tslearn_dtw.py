"""tslearn's DTW behind the common interface."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fieldlink.distance._validation import validate_number
from fieldlink.distance.base import Distance
from fieldlink.errors import InputError

_BATCH_SIZE = 64  # rows per call of cdist_dtw, which holds each distance as a Python float


@dataclass(frozen=True)
class TslearnDTW(Distance):
    """DTW computed by tslearn, which is imported on first use.

    Parameters
    ----------
    radius : int, optional
        Of the Sakoe-Chiba band, in steps.
    itakura_slope : float, optional
        The steepest slope of the Itakura parallelogram, instead of ``radius``. With neither,
        warping is unbounded.
    """

    radius: int | None = None
    itakura_slope: float | None = None

    def __post_init__(self) -> None:
        validate_number(self, "radius", int)
        validate_number(self, "itakura_slope", min_value=1)
        if self.radius is not None and self.itakura_slope is not None:
            raise InputError("Set either radius or itakura_slope, not both.")

    @np.errstate(over="ignore")  # the caller reports a distance that is too large for float32
    def _compute_squared(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        from tslearn.metrics import cdist_dtw

        is_symmetric = Y is None
        Y = X if Y is None else Y
        options = _build_options(self, X.shape[1], Y.shape[1])
        out = np.empty((len(X), len(Y)), np.float32)
        if not out.size:
            return out
        X, Y = X.astype(float, order="C"), Y.astype(float, order="C")
        for start in range(0, len(X), _BATCH_SIZE):
            stop = start + _BATCH_SIZE
            rows = slice(start, stop)
            if not is_symmetric:
                out[rows] = cdist_dtw(X[rows], Y, **options) ** 2
                continue
            out[rows, rows] = cdist_dtw(X[rows], **options) ** 2
            if stop < len(X):
                out[rows, stop:] = cdist_dtw(X[rows], X[stop:], **options) ** 2
                out[stop:, rows] = out[rows, stop:].T
        return out

    def _compute_path(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
        from tslearn.metrics import dtw_path

        options = _build_options(self, len(x), len(y))
        path, distance = dtw_path(x.astype(float), y.astype(float), **options)
        return np.array(path), distance**2


@lru_cache(maxsize=64)
def _build_options(distance: TslearnDTW, n_rows: int, n_columns: int) -> dict[str, Any]:
    """Return tslearn's keyword arguments for series of `n_rows` and `n_columns` steps."""
    if (slope := distance.itakura_slope) is not None:
        _check_itakura_path(slope, n_rows, n_columns)
        return {"be": "numpy", "global_constraint": "itakura", "itakura_max_slope": slope}
    # A radius that covers the whole matrix replaces None, which would be compiled separately.
    max_radius = n_rows + n_columns
    radius = max_radius if distance.radius is None else min(distance.radius, max_radius)
    return {"be": "numpy", "global_constraint": "sakoe_chiba", "sakoe_chiba_radius": radius}


def _check_itakura_path(slope: float, n_rows: int, n_columns: int) -> None:
    from tslearn.metrics import dtw_accumulated_matrix, itakura_mask

    no_path_error = InputError(
        f"itakura_slope={slope:g} leaves no path between series of {n_rows} "
        f"and {n_columns} steps. Raise itakura_slope, or use radius."
    )
    try:
        mask = itakura_mask(n_rows, n_columns, slope)
    except RuntimeWarning as error:
        raise no_path_error from error
    # tslearn detects an empty row or column, but not a disconnected band.
    costs = dtw_accumulated_matrix(np.zeros((n_rows, 1)), np.zeros((n_columns, 1)), mask)
    if np.isinf(costs[-1, -1]):
        raise no_path_error
