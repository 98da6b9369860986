"""Deterministic samples of a scene's pixels that are cheap to read."""

from collections.abc import Callable

import numpy as np

from fieldlink.cube.core.layer import PixelGrid
from fieldlink.cube.preprocessing.pixels import Pixels

_PATCH_SIZE = 256
_POINTS_PER_SIDE = 64
_MIN_USABLE_PIXELS = 500
SMALL_SCENE_PIXELS = 2**19
"""Up to this many pixels, a scene is sampled uniformly rather than in patches."""


def make_lattice(grid: PixelGrid, patches_per_side: int) -> Pixels:
    """Return about 4,000 pixels; in a large scene, from patches, so as to read few blocks."""
    if grid.shape[0] * grid.shape[1] <= SMALL_SCENE_PIXELS:
        axes = (subsample_evenly(np.arange(size), _POINTS_PER_SIDE) for size in grid.shape)
    else:
        axes = (np.unique(_get_patch_indices(size, patches_per_side)) for size in grid.shape)
    return _make_meshgrid(grid, *axes)


def make_patches(grid: PixelGrid, patches_per_side: int) -> list[Pixels]:
    """Return the equally sized patches of a large scene's lattice."""
    patch_rows, patch_columns = (_get_patch_indices(size, patches_per_side) for size in grid.shape)
    return [_make_meshgrid(grid, rows, columns) for rows in patch_rows for columns in patch_columns]


def _get_patch_indices(size: int, patches_per_side: int) -> list[np.ndarray]:
    side = min(size, _PATCH_SIZE)
    centres = ((np.arange(patches_per_side) + 0.5) * size / patches_per_side).astype(int)
    starts = centres // _PATCH_SIZE * _PATCH_SIZE
    points = subsample_evenly(np.arange(side), _POINTS_PER_SIDE // patches_per_side)
    return [min(start, size - side) + points for start in starts]


def _make_meshgrid(grid: PixelGrid, rows: np.ndarray, columns: np.ndarray) -> Pixels:
    return Pixels(grid, np.repeat(rows, len(columns)), np.tile(columns, len(rows)))


def subsample_evenly(items: np.ndarray, count: int) -> np.ndarray:
    if len(items) <= count:
        return items
    return items[((np.arange(count) + 0.5) * len(items) / count).astype(int)]


def sample_pixels(
    grid: PixelGrid, read: Callable[[Pixels], tuple[np.ndarray, np.ndarray]], patches_per_side: int
) -> np.ndarray:
    """Return usable pixels along the last axis. `read` returns values and a mask of usable ones.

    If the lattice has too few, the scene is searched patch by patch until there are enough.
    """
    lattice = make_lattice(grid, patches_per_side)
    values, usable = read(lattice)
    if usable.sum() >= _MIN_USABLE_PIXELS or len(lattice) == grid.shape[0] * grid.shape[1]:
        return values[..., usable]
    samples, sample_count = [], 0
    patch_rows, patch_columns = (-(-size // _PATCH_SIZE) for size in grid.shape)
    patch_quota = max(_MIN_USABLE_PIXELS // 2, 4000 // (patch_rows * patch_columns))
    # Multiples of the golden ratio visit the patches in a scattered order.
    for patch in np.argsort(np.arange(patch_rows * patch_columns) * 0.6180339887498949 % 1):
        rows, columns = (
            np.arange(index * _PATCH_SIZE, min((index + 1) * _PATCH_SIZE, size))
            for index, size in zip(divmod(patch, patch_columns), grid.shape, strict=True)
        )
        values, usable = read(Pixels(grid, rows, columns, is_window=True))
        indices = subsample_evenly(np.flatnonzero(usable), patch_quota)
        samples.append(values[..., indices])
        sample_count += len(indices)
        if sample_count >= 4 * _MIN_USABLE_PIXELS:
            break
    return np.concatenate(samples, axis=-1)
