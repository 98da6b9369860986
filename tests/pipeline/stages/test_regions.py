import numpy as np
import pytest
from affine import Affine
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from odc.geo.geobox import GeoBox

from fieldlink.cube.core.tiling import get_full_window, split_window
from fieldlink.pipeline.stages.regions import RegionGrid, measure_pixel, measure_remoteness


def make_grid(shape, pixel_metres):
    return GeoBox(shape, Affine(pixel_metres, 0, 450_000, 0, -pixel_metres, 5_300_000), 32631)


@given(
    st.tuples(st.integers(1, 150), st.integers(1, 150)),
    st.integers(16, 200),
    st.sampled_from([10, 250, 1000, 5000]),
)
@example((65, 129), 64, 1000)  # the last tiles are one pixel wide
@example((1, 150), 200, 5000)
def test_regions_partition_the_scene_and_nest_in_tiles(shape, tile_size, pixel_metres):
    regions = RegionGrid.from_grid(make_grid(shape, pixel_metres), tile_size)
    pixels = np.argwhere(np.ones(shape))
    indices = regions.locate_regions(pixels)
    tiles = split_window(get_full_window(shape), tile_size).locate_tiles(pixels)
    region_tiles = np.unique([indices, tiles], axis=1)
    assert len(np.unique(region_tiles[0])) == region_tiles.shape[1]
    assert indices.max() < np.prod(regions.shape)
    # `ShiftField` locates regions through `region_shape`.
    expected = np.floor(pixels / regions.region_shape + 1e-9)
    assert_array_equal(np.transpose(np.divmod(indices, regions.shape[1])), expected)


@pytest.mark.parametrize(
    ("shape", "pixel_metres", "expected"),
    [((500, 500), 10, (1, 1)), ((64, 192), 250, (1, 3)), ((1000, 1000), 250, (4, 4))],
)
def test_region_count_depends_on_the_ground_size(shape, pixel_metres, expected):
    assert RegionGrid.from_grid(make_grid(shape, pixel_metres), 2048).shape == expected


def test_geographic_pixels_are_measured_in_metres():
    grid = GeoBox((60, 120), Affine(0.01, 0, 10, 0, -0.01, 60.3), 4326)
    assert_allclose(measure_pixel(grid), (1114, 558), rtol=0.005)
    regions = RegionGrid.from_grid(grid, 2048)
    assert regions.shape == (4, 4)
    assert_allclose(
        regions.convert_to_metres(np.array([[10, 100]])), [[11_140, 55_800]], rtol=0.005
    )


@pytest.mark.parametrize("field_count", [1, 2, 30])
def test_fields_are_in_the_surveyed_area_and_remoteness_grows_beyond_it(field_count):
    fields = np.random.default_rng(0).uniform(0, 2e4, (field_count, 2))
    assert not measure_remoteness(fields, fields).any()
    remoteness = measure_remoteness(np.array([[1e4, 5e4], [1e4, 1e5]]), fields)
    assert 1 < remoteness[0] < remoteness[1]


def test_area_between_two_distant_districts_is_not_surveyed():
    fields = np.random.default_rng(0).uniform(0, 1e4, (40, 2))
    fields[20:, 1] += 1e5
    assert measure_remoteness(np.array([[5e3, 5.5e4]]), fields)[0] > 1


@pytest.mark.parametrize(
    ("survey_metres", "scene_metres", "bounds"),
    [(1e5, 1e5, (0.8, 1)), (2e4, 1e5, (0.03, 0.06)), (1500, 3000, (0.95, 1))],
    ids=["scattered", "district", "small scene"],
)
def test_fraction_of_the_scene_in_the_surveyed_area(survey_metres, scene_metres, bounds):
    rng = np.random.default_rng(0)
    fields, positions = (
        rng.uniform(0, survey_metres, (30, 2)),
        rng.uniform(0, scene_metres, (2000, 2)),
    )
    assert bounds[0] <= np.mean(measure_remoteness(positions, fields) <= 1) <= bounds[1]
