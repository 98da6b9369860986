"""Base class of the distances that run on the vector kernel."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import NDArray

from fieldlink._vectors import LANES
from fieldlink.distance import _kernels
from fieldlink.distance.base import Arrays, Distance


@dataclass(frozen=True)
class LaneDistance(Distance):
    """A symmetric warping distance defined by a band and a penalty on each cell."""

    @abstractmethod
    def _compute_limits(self, n_rows: int, n_columns: int) -> Arrays:
        """Return each row's start and stop column; both must be non-decreasing."""

    def _compute_penalty(self, n_bands: int) -> NDArray:
        """Return the additional cost of each cell (row, column), or an empty array for none."""
        return np.empty((0, 0))

    def _compute_squared(self, X: NDArray, Y: NDArray | None) -> NDArray:
        symmetric = Y is None
        Y = X if Y is None else Y
        out = np.empty((len(X), len(Y)), np.float32)
        # A swap scatters the writes, so it must save at least 10% of the passes.
        swap = len(Y) * ceil(len(X) / LANES) < 0.9 * (len(X) * ceil(len(Y) / LANES))
        X, Y = (Y, X) if swap else (X, Y)
        grid = _build_cost_grid(self, X.shape[1], *Y.shape[1:])
        X, Y = _as_readonly(X), _flatten_series(Y)
        _kernels.fill_distances(X, Y, grid, out, False, symmetric, swap)
        return out

    def _compute_squared_to_block(self, prototypes: NDArray, block: NDArray) -> NDArray:
        n_steps, n_bands, n_pixels = block.shape
        out = np.empty((len(prototypes), n_pixels), np.float32)
        grid = _build_cost_grid(self, prototypes.shape[1], n_steps, n_bands)
        raster = _as_readonly(block.reshape(n_steps * n_bands, n_pixels))
        _kernels.fill_distances(_as_readonly(prototypes), raster, grid, out, True, False, False)
        return out

    def _compute_path(self, x: NDArray, y: NDArray) -> tuple[NDArray, float]:
        *_, limits, _, moves = alignment = self._prepare_alignment(x[None], y[None], np.zeros(1))
        unused_totals = np.zeros((1, *x.shape)), np.zeros((1, len(x)))
        cost = _kernels.accumulate_aligned(alignment, np.ones(1), unused_totals).item()
        rows, cells = np.nonzero(moves[..., _kernels.ON_PATH])
        return np.column_stack([rows, limits[rows, 0] + cells]), cost

    def _accumulate_aligned(
        self, centres: NDArray, X: NDArray, labels: NDArray, weights: NDArray, totals: Arrays
    ) -> NDArray:
        alignment = self._prepare_alignment(centres, X, labels)
        return _kernels.accumulate_aligned(alignment, weights, totals)

    def _compute_band_costs(self, X: NDArray, labels: NDArray, centres: NDArray) -> NDArray:
        return _kernels.compute_band_costs(self._prepare_alignment(centres, X, labels))

    def _prepare_alignment(self, centres: NDArray, X: NDArray, labels: NDArray) -> Arrays:
        """Return the ``alignment`` argument of the kernels."""
        limits, penalty = _build_cost_grid(self, centres.shape[1], *X.shape[1:])
        moves = np.zeros((len(limits), np.diff(limits).max(), 3), np.int64)
        order = np.argsort(labels, kind="stable")
        bounds = np.searchsorted(labels[order], np.arange(len(centres) + 1))
        return _as_readonly(centres), _flatten_series(X), order, bounds, limits, penalty, moves


@lru_cache(maxsize=64)
def _build_cost_grid(distance: LaneDistance, n_rows: int, n_columns: int, n_bands: int) -> Arrays:
    limits = np.column_stack(distance._compute_limits(n_rows, n_columns)).clip(0, n_columns)
    penalty = np.ascontiguousarray(distance._compute_penalty(n_bands), np.float32)
    return limits.astype(np.intp), penalty


def _as_readonly(array: NDArray) -> NDArray:
    """Return a contiguous read-only view: numba would compile writable arrays separately."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def _flatten_series(X: NDArray) -> NDArray:
    return _as_readonly(X.reshape(len(X), X.shape[1] * X.shape[2]))
