"""The interface of a distance, and its input validation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fieldlink.distance import _validation
from fieldlink.distance._validation import LengthGroup, SeriesSet, count_series, make_overflow_error
from fieldlink.errors import InputError

type Arrays = tuple[NDArray, ...]


@dataclass(frozen=True)
class Distance(ABC):
    """A dissimilarity between time series, and the corresponding barycenter.

    A set of series is an array (series, time, band), an array (series, time) of one band, or a
    list of series whose lengths may differ. NaN, infinity and float32 overflow raise
    `InputError`. A pair's value never depends on the other series in the call.
    """

    def cdist(self, X: SeriesSet, Y: SeriesSet | None = None, squared: bool = False) -> NDArray:
        """Compute the distances from every series of ``X`` to every series of ``Y``.

        Parameters
        ----------
        X, Y : sets of n and m series
            Without ``Y``, the distances within ``X``, at half the work.
        squared : bool
            Omit the final square root.

        Returns
        -------
        float32 array (n, m)
        """
        rows = _validation.as_groups(X, "X")
        columns = rows if Y is None else _validation.as_groups(Y, "Y")
        _validation.check_same_bands(X=rows[0].values, Y=columns[0].values)
        if len(rows) == len(columns) == 1:
            matrix = self._compute_squared(rows[0].values, None if Y is None else columns[0].values)
        else:
            matrix = self._compute_squared_by_group(rows, columns)
        if not np.isfinite(matrix.max(initial=0)):
            i, j = np.argwhere(~np.isfinite(matrix))[0]
            raise make_overflow_error(f"from X[{i}] to {'X' if Y is None else 'Y'}[{j}]")
        return matrix if squared else np.sqrt(matrix, out=matrix)

    def path(self, x: ArrayLike, y: ArrayLike) -> tuple[NDArray, float]:
        """Compute the optimal alignment of two series, each (time, band) or (time,).

        Returns
        -------
        path : int array (length, 2)
            The matched steps of ``x`` and ``y``, first to last. Ties take the diagonal.
        distance : float
        """
        x, y = _validation.as_series(x, "x"), _validation.as_series(y, "y")
        _validation.check_same_bands(x=x, y=y)
        path, cost = self._compute_path(x, y)
        if not cost <= float(np.finfo(np.float32).max):
            raise make_overflow_error("from x to y")
        return path, float(np.sqrt(np.float32(cost)))

    def barycenters(
        self,
        X: SeriesSet,
        labels: ArrayLike,
        init: SeriesSet,
        weights: ArrayLike | None = None,
        rounds: int = 3,
    ) -> NDArray:
        """Update every cluster's centre with ``rounds`` iterations of DBA.

        Parameters
        ----------
        X : set of n series
        labels : int array (n,)
            The cluster of each series, from 0 to K - 1.
        init : array (K, time, band)
            The initial centres. That of a cluster with no member or zero weight is unchanged.
        weights : array (n,), optional
        rounds : int

        Returns
        -------
        float32 array (K, time, band)
        """
        groups, centres = _validation.as_groups(X, "X"), _validation.as_stack(init, "init").copy()
        _validation.check_same_bands(X=groups[0].values, init=centres)
        weights = _validation.as_weights(weights, count_series(groups))
        labels = _as_labels(labels, count_series(groups), len(centres))
        for _ in range(rounds):
            centres, _ = self._run_dba_iteration(groups, labels, weights, centres)
        return centres

    def band_costs(self, X: SeriesSet, labels: ArrayLike, centres: SeriesSet) -> NDArray:
        """Split each series' squared differences from its centre, along their path, by band.

        Parameters
        ----------
        X : array (n, time, band)
        labels : int array (n,)
            The centre of each series, from 0 to K - 1.
        centres : array (K, time, band)

        Returns
        -------
        float32 array (n, band)
        """
        X, centres = _validation.as_stack(X, "X"), _validation.as_stack(centres, "centres")
        _validation.check_same_bands(X=X, centres=centres)
        return self._compute_band_costs(X, _as_labels(labels, len(X), len(centres)), centres)

    def to_prototypes(self, block: NDArray, prototypes: SeriesSet) -> NDArray:
        """Compute the squared distances from prototypes to the pixels of a raster block.

        Parameters
        ----------
        block : array (time, band, pixel)
            Read in place when it is C-contiguous float32.
        prototypes : array (P, time, band)

        Returns
        -------
        float32 array (P, pixel)
        """
        prototypes = _validation.as_stack(prototypes, "prototypes")
        block = _validation.as_float32(block, "block")
        if block.ndim != 3 or not len(block) or block.shape[1] != prototypes.shape[2]:
            raise InputError(
                f"block has shape {block.shape}. Expected (time, band, pixel), "
                f"with the prototypes' {prototypes.shape[2]} band(s)."
            )
        matrix = self._compute_squared_to_block(prototypes, block)
        # A non-finite value propagates to its pixel's distances, so the block needs no scan.
        if not np.isfinite(matrix.max(initial=0)):
            _validation.check_finite(block, "block", ("step", "band", "pixel"))
            prototype, pixel = np.argwhere(~np.isfinite(matrix))[0]
            raise make_overflow_error(f"from prototype {prototype} to pixel {pixel}")
        return matrix

    def _compute_squared_by_group(self, X: list[LengthGroup], Y: list[LengthGroup]) -> NDArray:
        matrix = np.empty((count_series(X), count_series(Y)), np.float32)
        is_symmetric = X is Y
        for index, row in enumerate(X):
            for column in Y[index:] if is_symmetric else Y:
                block = self._compute_squared(row.values, None if column is row else column.values)
                matrix[row.indices[:, None], column.indices] = block
                if is_symmetric:
                    matrix[column.indices[:, None], row.indices] = block.T
        return matrix

    def _run_dba_iteration(
        self, groups: list[LengthGroup], labels: NDArray, weights: NDArray, centres: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the updated centres and each series' squared distance to its previous centre."""
        sums, weight_sums = totals = np.zeros(centres.shape), np.zeros(centres.shape[:2])
        costs = np.empty(len(labels), np.float32)
        # Normalized within each cluster, weights of any magnitude fit in float32.
        cluster_weights = np.bincount(labels, weights)[labels]
        weights = weights / np.where(cluster_weights > 0, cluster_weights, 1)
        for rows, X in groups:
            costs[rows] = self._accumulate_aligned(centres, X, labels[rows], weights[rows], totals)
        if not np.isfinite(costs).all():
            raise make_overflow_error(f"from X[{np.isfinite(costs).argmin()}] to its centre")
        divisor = weight_sums[..., None]
        return np.divide(sums, divisor, out=centres.copy(), where=divisor > 0), costs

    # The methods below take validated float32 arrays and may return non-finite values.

    def _compute_band_costs(self, X: NDArray, labels: NDArray, centres: NDArray) -> NDArray:
        costs = np.empty((len(X), X.shape[2]), np.float32)
        for cost, x, centre in zip(costs, X, centres[labels], strict=True):
            rows, columns = self._compute_path(centre, x)[0].T
            cost[:] = ((centre[rows] - x[columns]) ** 2).sum(axis=0)
        return costs

    @abstractmethod
    def _compute_squared(self, X: NDArray, Y: NDArray | None) -> NDArray:
        """Return squared distances (n, m), or those within ``X`` if ``Y`` is None."""

    def _compute_squared_to_block(self, prototypes: NDArray, block: NDArray) -> NDArray:
        """Return squared distances (P, pixel), non-finite for a pixel with a non-finite value."""
        is_finite = np.isfinite(block).all(axis=(0, 1))  # tslearn would treat NaN as padding
        matrix = np.full((len(prototypes), block.shape[2]), np.nan, np.float32)
        pixels = block.transpose(2, 0, 1)[is_finite]
        matrix[:, is_finite] = self._compute_squared(prototypes, pixels)
        return matrix

    @abstractmethod
    def _compute_path(self, x: NDArray, y: NDArray) -> tuple[NDArray, float]:
        """Return the optimal path and its squared distance."""

    @np.errstate(over="ignore")
    def _accumulate_aligned(
        self, centres: NDArray, X: NDArray, labels: NDArray, weights: NDArray, totals: Arrays
    ) -> NDArray:
        """Add each series' weighted values and its weight to the two arrays of ``totals``, at the
        aligned steps of its centre. Return each series' squared distance."""
        sums, weight_sums = totals
        costs = np.empty(len(X), np.float32)
        for index, (series, label, weight) in enumerate(zip(X, labels, weights, strict=True)):
            path, costs[index] = self._compute_path(centres[label], series)
            centre_steps, series_steps = path.T
            np.add.at(weight_sums[label], centre_steps, weight)
            np.add.at(sums[label], centre_steps, weight * series[series_steps].astype(np.float64))
        return costs


def _as_labels(values: ArrayLike, n_series: int, n_centres: int) -> NDArray:
    labels = np.asarray(values)
    if labels.shape == (n_series,) and labels.dtype.kind in "biuf":
        # The narrowest integers sort fastest.
        compact = np.nan_to_num(labels).clip(0, n_centres).astype(np.min_scalar_type(n_centres))
        if ((compact == labels) & (compact < n_centres)).all():
            return compact
    raise InputError(f"labels must be {n_series} integers in [0, {n_centres - 1}], one per series.")
