"""Rasterize points and polygons. Coordinates are (column, row), with pixel corners at integers."""

import numpy as np
import shapely

from fieldlink.survey.rasterize.run_length import RunLengthMask, expand_ranges, pack_keys

# Coordinates are rounded to this fraction of a pixel, so that rasterizing a point on a pixel's
# border or centre is independent of the rounding error of a file format or a reprojection.
_SUBPIXEL_STEPS = 256
_COVERAGE_LINES_PER_ROW = 8


def snap_subpixel(coordinates: np.ndarray) -> np.ndarray:
    return np.round(coordinates * _SUBPIXEL_STEPS) / _SUBPIXEL_STEPS


def rasterize_points(points: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the pixel key of each point on the grid. The owner is the index into `points`."""
    coordinates, owner = shapely.get_coordinates(points, return_index=True)
    col, row = np.floor(snap_subpixel(coordinates)).T
    on_grid = (row >= 0) & (row < shape[0]) & (col >= 0) & (col < shape[1])
    return pack_keys(owner[on_grid], row[on_grid], col[on_grid])


def rasterize_polygons(polygons: np.ndarray, shape: tuple[int, int]) -> RunLengthMask:
    """Return the pixels whose centres each polygon contains."""
    owner, row, left, right = _compute_spans(polygons, shape, lines_per_row=1)
    start, stop = (pack_keys(owner, row, np.ceil(x - 0.5)) for x in (left, right))
    return RunLengthMask(start, stop).merge_runs()


def compute_coverage(polygons: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys of the pixels that each polygon intersects, and their coverage."""
    owner, row, left, right = _compute_spans(polygons, shape, _COVERAGE_LINES_PER_ROW)
    span, col = expand_ranges(np.floor(left).astype(np.int64), np.ceil(right).astype(np.int64))
    length = np.minimum(right[span], col + 1) - np.maximum(left[span], col)
    keys, pixel = np.unique(pack_keys(owner[span], row[span], col), return_inverse=True)
    return keys, np.bincount(pixel, length) / _COVERAGE_LINES_PER_ROW


def _compute_spans(
    polygons: np.ndarray, shape: tuple[int, int], lines_per_row: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Intersect evenly spaced scan lines with `polygons`, and return (owner, row, left, right)."""
    parts, part_owner = shapely.get_parts(polygons, return_index=True)
    rings, ring_part = shapely.get_rings(parts, return_index=True)
    coordinates, ring = shapely.get_coordinates(rings, return_index=True)
    x, y = (snap_subpixel(coordinates) * (1, lines_per_row)).T

    # Each edge is oriented downwards, so that a ring's orientation cannot change the rounding.
    edge = np.flatnonzero(ring[1:] == ring[:-1])
    is_upward = y[edge] > y[edge + 1]
    top, bottom = edge + is_upward, edge + ~is_upward
    next_line = np.ceil(y - 0.5).clip(0, shape[0] * lines_per_row).astype(np.int64)
    edge_indices, line = expand_ranges(next_line[top], next_line[bottom])
    top, bottom = top[edge_indices], bottom[edge_indices]
    crossing = x[top] + (line + 0.5 - y[top]) * (x[bottom] - x[top]) / (y[bottom] - y[top])

    owner = part_owner[ring_part[ring[top]]]
    order = np.lexsort((crossing, owner * shape[0] * lines_per_row + line))
    entries, exits = order[::2], order[1::2]
    crossing = crossing.clip(0, shape[1])
    return owner[entries], line[entries] // lines_per_row, crossing[entries], crossing[exits]
