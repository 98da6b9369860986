"""The regions that tiles are divided into, and the part of a scene that the survey covers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from pyproj import Geod, Transformer
from scipy.spatial import KDTree

from fieldlink.survey.formats.source import get_grid_crs

_REGION_METRES = 16_000  # the season changes by a few days over this distance
_MAX_REGIONS_PER_TILE = 16  # so that a region has over 100 samples
_POOLING_METRES, _MIN_POOLING_REGIONS = 10_000, 0.6
_COVERAGE_FACTOR = 2.0  # times the 90th percentile of the distances between adjacent fields
_MIN_COVERAGE_METRES = 12_000
_MARGIN_FRACTION = 1 / 6  # of the coverage radius
_DIRECTIONS = np.exp(2j * np.pi * np.arange(16) / 16).view(float).reshape(-1, 2).T


@dataclass(frozen=True)
class RegionGrid:
    """A division of the scene into regions, each of which lies within one tile."""

    scene_shape: tuple[int, int]
    tile_shape: tuple[int, int]
    divisions: tuple[int, int]  # of a tile
    pixel_metres: tuple[float, float]

    @classmethod
    def from_grid(cls, grid: GeoBox, tile_size: int) -> Self:
        pixel_metres = measure_pixel(grid)
        tile_shape = min(grid.height, tile_size), min(grid.width, tile_size)
        lengths = np.multiply(tile_shape, pixel_metres)
        side = max(_REGION_METRES, np.sqrt(lengths.prod() / _MAX_REGIONS_PER_TILE))
        rows, cols = (lengths / side).round().clip(1, _MAX_REGIONS_PER_TILE).astype(int).tolist()
        return cls(grid.shape.yx, tile_shape, (rows, cols), pixel_metres)

    @property
    def shape(self) -> tuple[int, int]:
        rows, cols = (-(-np.multiply(self.scene_shape, self.divisions) // self.tile_shape)).tolist()
        return rows, cols

    @property
    def region_shape(self) -> tuple[float, float]:
        return self.tile_shape[0] / self.divisions[0], self.tile_shape[1] / self.divisions[1]

    @property
    def pooling_bandwidth(self) -> tuple[float, float]:
        """The standard deviation, in regions, of the kernel that pools adjacent regions."""
        region_metres = np.multiply(self.region_shape, self.pixel_metres)
        rows, cols = np.maximum(_POOLING_METRES / region_metres, _MIN_POOLING_REGIONS).tolist()
        return rows, cols

    def locate_regions(self, pixels: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the row-major index of the region of each (row, column)."""
        rows, cols = (pixels * self.divisions // self.tile_shape).T
        return rows * self.shape[1] + cols

    def convert_to_metres(self, pixels: NDArray[np.intp]) -> NDArray[np.float64]:
        return pixels * np.array(self.pixel_metres)


def measure_pixel(grid: GeoBox) -> tuple[float, float]:
    """Return the height and the width in metres of the central pixel."""
    cols, rows = grid.width / 2 + np.array([0, 0, 1]), grid.height / 2 + np.array([0, 1, 0])
    transformer = Transformer.from_crs(get_grid_crs(grid), 4326, always_xy=True)
    longitudes, latitudes = transformer.transform(*(grid.transform @ (cols, rows)))
    corners = longitudes[[0, 0]], latitudes[[0, 0]], longitudes[1:], latitudes[1:]
    height, width = Geod(ellps="WGS84").inv(*corners)[2].tolist()
    return height, width


def measure_remoteness(positions: NDArray, field_positions: NDArray) -> NDArray[np.float64]:
    """Return how far each position is from the surveyed area, which ends at 1.

    That area is the convex hull of the fields with a margin, less the gaps that are much wider
    than the spacing of the fields.
    """
    tree = KDTree(field_positions)
    spacings = tree.query(field_positions, [2])[0] if len(field_positions) > 1 else 0
    radius = max(_MIN_COVERAGE_METRES, _COVERAGE_FACTOR * float(np.percentile(spacings, 90)))
    # The hull is approximated by its extent in each direction, which also suits collinear fields.
    beyond_hull = positions @ _DIRECTIONS - (field_positions @ _DIRECTIONS).max(axis=0)
    return np.maximum(tree.query(positions)[0], beyond_hull.max(axis=1) / _MARGIN_FRACTION) / radius
