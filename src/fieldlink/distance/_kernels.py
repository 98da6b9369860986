"""Compiled DTW kernels: one series against ``LANES`` others at once, one in each SIMD lane.

The single series gives the rows of the DTW table and the lanes its columns. Row ``i`` may use the
columns ``limits[i, 0] <= j < limits[i, 1]``; both are non-decreasing. ``penalty[i, j]`` is added
to each cell's cost, unless the table is empty. Callers check all shapes.
"""

import numpy as np

from fieldlink import _vectors
from fieldlink._jit import compile_kernel, compile_subroutine
from fieldlink._vectors import LANES, broadcast_item, load_lanes, splat_scalar, store_lanes
from fieldlink.distance.base import Arrays

type Array = np.ndarray
type Moves = Array | None

# A cell's entries in ``moves``, each with one bit per lane.
UP_BELOW_DIAGONAL, LEFT_IS_MINIMUM, ON_PATH = range(3)


@compile_subroutine
def _compute_dtw(
    x: Array, n_bands: int, lanes: Array, limits: Array, penalty: Array, row: Array, moves: Moves
) -> None:
    """Write the squared distances from ``x`` to the lanes into the last vector of ``row``.

    ``row`` is the one row of the table that is kept: vector ``j + 1`` holds column ``j``.
    ``moves`` records each cell's best predecessor, for ``_backtrack_paths``.
    """
    infinity = splat_scalar(np.inf)
    store_lanes(row, 0, splat_scalar(0.0))
    n_initialized = 0
    for i in range(len(x)):
        first, stop = limits[i, 0], limits[i, 1]
        while n_initialized < stop:
            n_initialized += 1
            store_lanes(row, n_initialized * LANES, infinity)
        diagonal = load_lanes(row, first * LANES)
        left = infinity
        store_lanes(row, first * LANES, left)
        for j in range(first, stop):
            penalty_index = i * penalty.shape[1] + j
            cost = broadcast_item(penalty, penalty_index) if penalty.size else splat_scalar(0.0)
            for band in range(n_bands):
                values = load_lanes(lanes, (j * n_bands + band) * LANES)
                x_value = broadcast_item(x, i * n_bands + band)
                cost = _vectors.add_squared_difference(cost, values, x_value)
            up = load_lanes(row, (j + 1) * LANES)
            best_above = _vectors.select_min(diagonal, up)
            if moves is not None:
                moves[i, j - first, UP_BELOW_DIAGONAL] = _vectors.pack_mask(up < diagonal)
                moves[i, j - first, LEFT_IS_MINIMUM] = _vectors.pack_mask(left < best_above)
            left = cost + _vectors.select_min(best_above, left)
            store_lanes(row, (j + 1) * LANES, left)
            diagonal = up


@compile_subroutine
def _backtrack_paths(moves: Array, limits: Array, n_lanes: int) -> None:
    """Mark the optimal paths of the first ``n_lanes`` lanes, backtracking them in parallel."""
    incoming = np.zeros(limits[-1, 1] + 1, np.int64)  # from the row below; laid out like ``row``
    incoming[-1] = ~(-2 << (n_lanes - 1))
    for i in range(len(limits) - 1, -1, -1):
        first, stop = limits[i, 0], limits[i, 1]
        left_mask = diagonal_mask = 0
        for j in range(stop - 1, first - 1, -1):
            on_path = incoming[j + 1] | left_mask
            moves[i, j - first, ON_PATH] = on_path
            left_mask = on_path & moves[i, j - first, LEFT_IS_MINIMUM]
            up_mask = on_path & ~left_mask & moves[i, j - first, UP_BELOW_DIAGONAL]
            incoming[j + 1] = up_mask | diagonal_mask
            diagonal_mask = on_path & ~left_mask & ~up_mask
        incoming[first] = diagonal_mask


@compile_subroutine
def _load_lanes(X: Array, indices: Array, lanes: Array) -> None:
    """Transpose ``X[indices]`` into ``lanes``.

    Reading eight rows at a time keeps them in the cache even when their length is a power of two.
    Unsigned indices avoid numba's check for negative ones.
    """
    last = len(indices) - 1
    for group in range(0, len(indices), 8):
        for item in range(X.shape[1]):
            for offset in range(8):
                series = np.uintp(indices[np.uintp(min(group + offset, last))])
                lanes[np.uintp(item * LANES + group + offset)] = X[series, item]


@compile_kernel
def fill_distances(
    X: Array, Y: Array, grid: Arrays, out: Array, is_raster: bool, symmetric: bool, transpose: bool
) -> None:
    """Fill ``out[x, y]``, or ``out[y, x]`` if ``transpose``, with squared distances.

    ``X`` is (series, time, band). ``Y`` goes into the lanes; it is (series, time * band), or
    (time * band, series) with ``is_raster``. With ``symmetric``, they are the same series.
    """
    limits, penalty = grid
    n_columns, n_bands = limits[-1, 1], X.shape[2]
    n_items = n_columns * n_bands
    n_series = Y.shape[1] if is_raster else Y.shape[0]
    lanes, row = _vectors.allocate_lanes(n_items), _vectors.allocate_lanes(n_columns + 1)
    result = row[n_columns * LANES :]
    indices = np.arange(0 if is_raster else n_series)
    for start in range(0, n_series, LANES):
        n_lanes = min(LANES, n_series - start)
        if not is_raster:
            _load_lanes(Y, indices[start : start + n_lanes], lanes)
        elif n_lanes == LANES:
            for item in range(n_items):
                store_lanes(lanes, item * LANES, load_lanes(Y, item * n_series + start))
        else:
            for item in range(n_items):
                for lane in range(n_lanes):
                    lanes[item * LANES + lane] = Y[item, start + lane]
        for x in range(start + n_lanes if symmetric else len(X)):
            # A literal band count gets its own unrolled copy, which is faster for few bands.
            if n_bands == 1:
                _compute_dtw(X[x], 1, lanes, limits, penalty, row, None)
            elif n_bands == 2:
                _compute_dtw(X[x], 2, lanes, limits, penalty, row, None)
            else:
                _compute_dtw(X[x], n_bands, lanes, limits, penalty, row, None)
            if transpose or symmetric:
                for lane in range(n_lanes):
                    out[np.uintp(start + lane), x] = result[lane]
            if transpose:
                continue
            if n_lanes == LANES:
                store_lanes(out, x * n_series + start, load_lanes(result, 0))
            else:
                for lane in range(n_lanes):
                    out[x, np.uintp(start + lane)] = result[lane]


@compile_kernel
def accumulate_aligned(alignment: Arrays, weights: Array, totals: Arrays) -> Array:
    """Add each series' weighted values and weight to ``totals``, at its centre's aligned steps.

    ``X`` is (series, time * band), and cluster ``k`` is ``order[bounds[k] : bounds[k + 1]]``.
    Return each series' squared distance; ``moves`` retains the paths of the last batch.
    """
    centres, X, order, bounds, limits, penalty, moves = alignment
    sums, weight_sums = totals
    n_columns, n_bands = limits[-1, 1], centres.shape[2]
    lanes, row = _vectors.allocate_lanes(X.shape[1]), _vectors.allocate_lanes(n_columns + 1)
    lane_weights = _vectors.allocate_lanes(np.intp(1))
    costs = np.empty(len(X), np.float32)
    for k in range(len(centres)):
        for start in range(bounds[k], bounds[k + 1], LANES):
            members = order[start : min(start + LANES, bounds[k + 1])]
            _load_lanes(X, members, lanes)
            _compute_dtw(centres[k], n_bands, lanes, limits, penalty, row, moves)
            _backtrack_paths(moves, limits, len(members))
            for lane, member in enumerate(members):
                costs[member] = row[n_columns * LANES + lane]
                lane_weights[lane] = weights[member]
            _accumulate_paths(lanes, lane_weights, limits, moves, sums[k], weight_sums[k])
    return costs


@compile_subroutine
def _accumulate_paths(
    lanes: Array, lane_weights: Array, limits: Array, moves: Array, sums: Array, weight_sums: Array
) -> None:
    n_steps, n_bands = sums.shape
    weight, ones = load_lanes(lane_weights, 0), splat_scalar(1.0)
    for i in range(n_steps):
        first, stop = limits[i, 0], limits[i, 1]
        total = splat_scalar(0.0)
        for cell in range(stop - first):
            total = _vectors.add_product_where(total, weight, ones, moves[i, cell, ON_PATH])
        weight_sums[i] += _vectors.sum_lanes(total)
        for band in range(n_bands):
            total = splat_scalar(0.0)
            for cell in range(stop - first):
                values = load_lanes(lanes, ((first + cell) * n_bands + band) * LANES)
                total = _vectors.add_product_where(total, weight, values, moves[i, cell, ON_PATH])
            sums[i, band] += _vectors.sum_lanes(total)


@compile_kernel
def compute_band_costs(alignment: Arrays) -> Array:
    """Sum each series' squared differences from its centre along the path: (series, band)."""
    centres, X, order, bounds, limits, penalty, moves = alignment
    n_columns, n_bands = limits[-1, 1], centres.shape[2]
    lanes, row = _vectors.allocate_lanes(X.shape[1]), _vectors.allocate_lanes(n_columns + 1)
    result, zeros = _vectors.allocate_lanes(np.intp(1)), splat_scalar(0.0)
    costs = np.empty((len(X), n_bands), np.float32)
    for k in range(len(centres)):
        for start in range(bounds[k], bounds[k + 1], LANES):
            members = order[start : min(start + LANES, bounds[k + 1])]
            _load_lanes(X, members, lanes)
            _compute_dtw(centres[k], n_bands, lanes, limits, penalty, row, moves)
            _backtrack_paths(moves, limits, len(members))
            for band in range(n_bands):
                total = splat_scalar(0.0)
                for i in range(len(limits)):
                    centre_value = broadcast_item(centres[k], i * n_bands + band)
                    for j in range(limits[i, 0], limits[i, 1]):
                        values = load_lanes(lanes, (j * n_bands + band) * LANES)
                        cost = _vectors.add_squared_difference(zeros, values, centre_value)
                        on_path = moves[i, j - limits[i, 0], ON_PATH]
                        total = _vectors.add_product_where(total, cost, splat_scalar(1.0), on_path)
                store_lanes(result, 0, total)
                for lane, member in enumerate(members):
                    costs[member, band] = result[lane]
    return costs
