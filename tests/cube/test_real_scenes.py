import pickle

import numpy as np
import pytest

from fieldlink.cube import Cube, CubeSpec, open_cube
from fieldlink.settings import ReadingSettings

FULL_WINDOW = slice(None), slice(None)
MODIS_BANDS = tuple(f"band{number}" for number in range(1, 7))
SENTINEL_BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")


@pytest.mark.parametrize(
    ("scene", "options", "step_count", "bands", "shape"),
    [
        ("fergana_ndvi", {"dates": "steps"}, 5, ("ndvi",), (112, 227)),
        ("slovenia_s2_ndvi", {}, 65, ("NDVI",), (101, 100)),
        ("matogrosso_modis_by_date", {}, 23, MODIS_BANDS, (27, 37)),
        ("flanders_s2_2019", {}, 49, SENTINEL_BANDS, (64, 64)),
    ],
)
def test_scene_is_equal_after_pickle_spec_and_xarray_round_trips(
    real_data, scene, options, step_count, bands, shape
):
    cube = Cube.open(real_data / scene, ReadingSettings(**options))
    assert (len(cube.days), cube.bands, cube.grid.shape) == (step_count, bands, shape)
    series = cube.read_window(FULL_WINDOW)
    assert series.valid.all()
    spec = CubeSpec.model_validate_json(cube.spec.model_dump_json())
    for copy in (
        pickle.loads(pickle.dumps(cube)),
        Cube.open(real_data / scene, spec=spec),
        Cube.open(open_cube(real_data / scene, **options)),
    ):
        assert (copy.grid, copy.spec) == (cube.grid, cube.spec)
        copy_series = copy.read_window(FULL_WINDOW)
        np.testing.assert_array_equal(copy_series.values, series.values)
        np.testing.assert_array_equal(copy_series.observations, series.observations)


def test_mato_grosso_layouts_give_equal_series(real_data):
    directory = real_data / "matogrosso_modis_by_band"
    settings = ReadingSettings(
        dates=directory / "timeline",
        start="2011-09-01",
        end="2012-08-31",
        bands="evi,ndvi,red,blue,nir,mir",
    )
    by_band, by_date = (
        Cube.open(directory, settings),
        Cube.open(real_data / "matogrosso_modis_by_date"),
    )
    np.testing.assert_array_equal(by_band.dates, by_date.dates)
    np.testing.assert_allclose(
        by_band.read_window(FULL_WINDOW).values, by_date.read_window(FULL_WINDOW).values, atol=1e-6
    )


def test_out_of_range_bahia_evi_is_masked(real_data):
    cube = Cube.open(real_data / "bahia_cbers", ReadingSettings(bands="EVI", despike=False))
    series = cube.read_window(FULL_WINDOW)
    assert series.valid.all()
    assert np.abs(series.values).max() <= 16_000
    assert 0 < (series.observations < 23).mean() < 0.01
