import numpy as np
import pyproj
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from fieldlink.results.legend.entries import build_legend
from fieldlink.results.raster.areas import AreaAccumulator

GRIDS = {
    "degrees": GeoBox((300, 200), Affine(0.01, 0, 10, 0, -0.01, 62), 4326),
    "mercator": GeoBox((300, 200), Affine(100, 0, 1e6, 0, -100, 8.4e6), 3857),
    "sheared": GeoBox((300, 200), Affine(250, 0, -6e6, 0, -250, 5e6), "+proj=sinu +R=6371007"),
    "feet": GeoBox((300, 200), Affine(30, 0, 6.5e6, 0, -30, 1.9e6), 2229),
}


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_hectares_match_geodesic_polygon_area(grid):
    labels = np.where(np.arange(300)[:, None] < 128, 1, np.full(200, 2))
    accumulator = AreaAccumulator(grid, build_legend(["north", "south"], 0))
    for rows in (slice(256, 300), slice(0, 256)):
        accumulator.add_block((rows, slice(0, 200)), labels[rows])

    crs = grid.crs.proj
    transformer = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    for area, part in zip(accumulator.to_records(), (grid[:128], grid[128:]), strict=True):
        outline = part.extent.segmented(abs(grid.transform.a)).geom.exterior.xy
        expected, _ = crs.get_geod().polygon_area_perimeter(*transformer.transform(*outline))
        assert area.hectares == pytest.approx(abs(expected) / 1e4, rel=1e-4)
