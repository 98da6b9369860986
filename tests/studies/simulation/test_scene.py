import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import rasterize
from rasterio.windows import Window

from fieldlink.errors import InputError
from fieldlink.studies import simulate_scene
from fieldlink.studies.simulation.landscape import (
    RandomField,
    compute_parcel_fractions,
    divide_into_parcels,
)


def read_raster(path):
    with rasterio.open(path) as file:
        return file.read()


def read_cube(scene):
    return np.stack([read_raster(path) for path in sorted(scene.cube.iterdir())])


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return simulate_scene(tmp_path_factory.mktemp("scene"), shape=(150, 300))


def test_images_are_dated_tiled_geotiffs_on_ground_truth_grid(scene):
    paths = sorted(scene.cube.iterdir())
    assert len(paths) == 24
    assert paths[4].name == "simulated_2024-03-05.tif"
    with rasterio.open(paths[0]) as image, rasterio.open(scene.truth) as truth:
        assert image.descriptions == ("RED", "NIR", "SWIR1", "GREEN", "CLOUD")
        assert (image.dtypes[0], image.nodata, image.shape) == ("int16", -9999, (150, 300))
        assert image.block_shapes[0] == (256, 256)
        assert (image.crs, image.transform) == (truth.crs, truth.transform)


def test_survey_matches_ground_truth_and_omits_one_crop(scene):
    fields = geopandas.read_file(scene.fields)
    expected = {name: 5 for name in scene.classes if name != scene.unsurveyed}
    assert fields["crop"].value_counts().to_dict() == expected
    assert fields["field_id"].is_unique
    values = [scene.classes.index(name) + 1 for name in fields["crop"]]
    with rasterio.open(scene.truth) as file:
        truth = file.read(1)
        shapes = zip(fields.geometry, values, strict=True)
        rasterized = rasterize(shapes, truth.shape, transform=file.transform)
    np.testing.assert_array_equal(truth[rasterized > 0], rasterized[rasterized > 0])
    assert set(np.unique(truth)) == set(range(1, len(scene.classes) + 1))


def test_ndvi_peaks_in_expected_months(scene):
    cube, truth = read_cube(scene).astype(float), read_raster(scene.truth)[0]
    ndvi = np.ma.array((cube[:, 1] - cube[:, 0]) / (cube[:, 1] + cube[:, 0]), mask=cube[:, -1])

    def find_peak_month(name):
        profile = ndvi[:, truth == scene.classes.index(name) + 1].mean(axis=1)
        return 1 + profile.argmax() // 2

    assert find_peak_month("winter wheat") in (5, 6)
    assert find_peak_month("sunflower") in (6, 7)
    assert find_peak_month("maize") in (7, 8)


def test_clouds_are_bright_and_match_cloud_cover(scene):
    cube = read_cube(scene)
    red, cloudy = cube[:, 0], cube[:, -1] == 1
    assert 0.1 < cloudy.mean() < 0.3
    assert red[cloudy].mean() > 3 * red[~cloudy].mean()


def test_scene_is_deterministic_for_seed(tmp_path):
    first, repeated, other = (
        read_cube(simulate_scene(tmp_path / name, (40, 30), 3, 10, 2, 0.0, seed))
        for name, seed in (("first", 1), ("repeated", 1), ("other", 2))
    )
    np.testing.assert_array_equal(first, repeated)
    assert (first != other).mean() > 0.5
    assert first.shape == (3, 11, 40, 30)
    assert not first[:, -1].any()


@given(st.integers(8, 60), st.integers(8, 60), st.integers(0, 1000))
def test_parcels_partition_scene_and_fractions_match_areas(height, width, seed):
    parcels = divide_into_parcels((height, width), 60, np.random.default_rng(seed))
    assert shapely.area(parcels).sum() == pytest.approx(height * width)
    x, y = np.random.default_rng(0).uniform(0, (width, height), (2000, 2)).T
    assert (shapely.contains_xy(parcels[:, None], x, y).sum(axis=0) == 1).all()
    indices, fractions, _ = compute_parcel_fractions(
        shapely.STRtree(parcels), Window(0, 0, width, height)
    )
    np.testing.assert_allclose(fractions.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(fractions.sum(axis=0), shapely.area(parcels[indices]), atol=2)


def test_random_field_is_independent_of_window():
    field = RandomField(20, np.random.default_rng(0))
    full = field.evaluate_window(Window(0, 0, 50, 40)).reshape(40, 50)
    part = field.evaluate_window(Window(30, 10, 20, 5)).reshape(5, 20)
    np.testing.assert_allclose(part, full[10:15, 30:], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_bands": 11}, "n_bands"),
        ({"cloud_cover": 1}, "cloud_cover"),
        ({"unsurveyed": "rice"}, "one of winter wheat"),
        ({"shape": (8, 8)}, "enlarge shape"),
    ],
)
def test_invalid_arguments_raise_before_writing(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        simulate_scene(tmp_path, **arguments)
    assert not list(tmp_path.iterdir())


def test_existing_survey_is_not_overwritten(tmp_path):
    (tmp_path / "fields.gpkg").write_text("user data")
    with pytest.raises(InputError, match=r"already contains fields\.gpkg"):
        simulate_scene(tmp_path)
    assert (tmp_path / "fields.gpkg").read_text() == "user data"
