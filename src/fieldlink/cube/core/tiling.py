"""Division of a grid into tiles, and of tiles into blocks that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.typing import NDArray
from odc.geo.roi import roi_shape

from fieldlink.cube.core.layer import Window

MAX_BLOCK_BYTES = 500_000_000
_MAX_BLOCK_PIXELS = 2**20
_RASTER_TILE_SIDE = 256  # of the internal tiles of the output rasters
_SMALL_SCENE_PIXELS = 2**23  # a smaller scene has smaller tiles, to occupy every worker
_MAX_STRIP_WIDTH = 16_384


@dataclass(frozen=True)
class Tiling:
    """A lazy, row-major sequence of the tiles of `window`."""

    window: Window
    tile_shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self._get_offsets(0)) * len(self._get_offsets(1))

    def __getitem__(self, tile_index: int) -> Window:
        row_index, column_index = divmod(tile_index, len(self._get_offsets(1)))
        return self._get_slice(0, row_index), self._get_slice(1, column_index)

    def __iter__(self) -> Iterator[Window]:
        return map(self.__getitem__, range(len(self)))

    def locate_tiles(self, pixel_indices: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the index of the tile that contains each (row, column) of `pixel_indices`."""
        origin = [axis.start for axis in self.window]
        row_indices, column_indices = ((pixel_indices - origin) // self.tile_shape).T
        return row_indices * len(self._get_offsets(1)) + column_indices

    def get_neighbours(self, tile_index: int) -> list[int]:
        """Return `tile_index` and the indices of the adjacent tiles, in row-major order."""
        row_count, column_count = len(self._get_offsets(0)), len(self._get_offsets(1))
        row_index, column_index = divmod(tile_index, column_count)
        rows = range(max(0, row_index - 1), min(row_count, row_index + 2))
        columns = range(max(0, column_index - 1), min(column_count, column_index + 2))
        return [row * column_count + column for row in rows for column in columns]

    def _get_offsets(self, axis: int) -> range:
        return range(self.window[axis].start, self.window[axis].stop, self.tile_shape[axis])

    def _get_slice(self, axis: int, index: int) -> slice:
        start = self._get_offsets(axis)[index]
        return slice(start, min(start + self.tile_shape[axis], self.window[axis].stop))


def get_full_window(shape: tuple[int, int]) -> Window:
    return slice(0, shape[0]), slice(0, shape[1])


def split_window(window: Window, side: int) -> Tiling:
    """Divide `window` into tiles of at most `side` by `side` pixels."""
    return Tiling(window, (side, side))


def plan_label_tiles(shape: tuple[int, int], chunk_shape: tuple[int, int]) -> Tiling:
    """Divide a grid into labelling tasks, independently of the workers that may resume them."""
    (height, width), window = shape, get_full_window(shape)
    if chunk_shape[1] >= width > 2 * _RASTER_TILE_SIDE:
        return Tiling(window, (_RASTER_TILE_SIDE, _MAX_STRIP_WIDTH))
    is_small = height * width < _SMALL_SCENE_PIXELS
    return split_window(window, (2 if is_small else 4) * _RASTER_TILE_SIDE)


def plan_blocks(
    window: Window, chunk_shape: tuple[int, int], bytes_per_pixel: int, max_block_bytes: int
) -> Tiling:
    """Divide `window` into blocks of at most `max_block_bytes` that split few chunks."""
    max_pixels = min(_MAX_BLOCK_PIXELS, max(1, max_block_bytes // bytes_per_pixel))
    side = _floor_power_of_two(isqrt(max_pixels))
    width = min(roi_shape(window)[1], max(chunk_shape[1], side), max(side, max_pixels // 16))
    return Tiling(window, (_floor_power_of_two(max_pixels // width), width))


def _floor_power_of_two(value: int) -> int:
    return 1 << (value.bit_length() - 1)


def format_window(window: Window) -> str:
    rows, cols = window
    return f"rows {rows.start} to {rows.stop - 1} and columns {cols.start} to {cols.stop - 1}"
