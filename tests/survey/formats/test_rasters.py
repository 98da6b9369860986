import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr
from affine import Affine
from rasterio.warp import reproject
from shapely import box

from fieldlink.errors import InputError
from fieldlink.survey.formats import rasters
from tests.survey.helpers import GRID, assert_surveys_equal, make_features, read_on_grid

BOXES = [(0, 0, 30, 20), (30, 0, 50, 9), (60, 40, 62, 70), (80, 70, 81, 71)]
CODES = [1110, 1200, 1110, 7]
LABELS = np.zeros(GRID.shape, np.int16)
for (left, top, right, bottom), code in zip(BOXES, CODES, strict=True):
    LABELS[top:bottom, left:right] = code


@pytest.fixture(scope="module")
def expected():
    return read_on_grid(make_features([box(*corners) for corners in BOXES], crop=CODES))


@pytest.fixture
def write_raster(tmp_path):
    def write_labels(labels, transform=GRID.affine, crs="EPSG:32631", nodata=None):
        bands = labels.reshape(-1, *labels.shape[-2:])
        size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
        profile = {"transform": transform, "crs": crs, "nodata": nodata}
        with rasterio.open(
            tmp_path / "labels.tif", "w", dtype=bands.dtype, **size, **profile
        ) as file:
            file.write(bands)
        return tmp_path / "labels.tif"

    return write_labels


@pytest.mark.parametrize(
    ("labels", "pixel_transform", "nodata"),
    [
        (LABELS, Affine.identity(), None),
        (np.where(LABELS, LABELS, -9999), Affine.identity(), -9999),
        (np.where(LABELS, LABELS, np.nan), Affine.identity(), None),
        (LABELS[::-1], Affine.translation(0, 80) @ Affine.scale(1, -1), None),
        (LABELS.repeat(2, 0).repeat(2, 1), Affine.scale(0.5), None),
        (np.pad(LABELS, 30, constant_values=5), Affine.translation(-30, -30), None),
    ],
    ids=["plain", "nodata", "NaN", "south up", "finer", "larger"],
)
def test_raster_patches_match_polygons(
    write_raster, expected, monkeypatch, labels, pixel_transform, nodata
):
    monkeypatch.setattr(rasters, "_PIXELS_PER_STRIP", 700)
    assert_surveys_equal(
        read_on_grid(
            write_raster(labels, GRID.affine @ pixel_transform, nodata=nodata), label=None
        ),
        expected,
    )


def test_reprojected_raster_labels_expected_pixels(write_raster):
    warped, transform = reproject(
        LABELS, src_transform=GRID.affine, src_crs=32631, dst_crs=4326, dst_resolution=2e-5
    )
    survey = read_on_grid(write_raster(warped, transform, "EPSG:4326"))
    codes = np.array(survey.classes, dtype=int)[survey.field_class[survey.pixel_field]]
    assert len(survey.field_names) == 4
    np.testing.assert_array_equal(codes, LABELS[survey.rows, survey.cols])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_label_option_selects_variable(tmp_path, expected, suffix):
    coords = {name: axis.values for name, axis in GRID.coordinates.items()}
    variables = {"CT": (("y", "x"), LABELS), "quality": (("y", "x"), LABELS * 0 + 1)}
    dataset = xr.Dataset(variables, coords).rio.write_crs(32631)
    path = tmp_path / f"labels.{suffix}"
    (dataset.to_netcdf if suffix == "nc" else dataset.to_zarr)(path)
    assert_surveys_equal(read_on_grid(path, label="CT"), expected)
    with pytest.raises(InputError, match=r"--label the one.*'CT'"):
        read_on_grid(path)


def test_patch_name_contains_interior_pixel(write_raster):
    survey = read_on_grid(write_raster(np.stack([LABELS * 0, LABELS])), label="2")
    assert survey.field_names[-1] == "patch at row 70, column 80"


@pytest.mark.parametrize(
    ("labels", "profile", "message"),
    [
        (LABELS, {"crs": None}, "--fields-crs"),
        (LABELS, {"crs": "EPSG:32632"}, "outside the imagery.*labels.tif spans x 9"),
        (LABELS * 0, {}, "only 0 and nodata"),
        (np.linspace(0, 1, 8000).reshape(80, 100), {}, "limit of 200 classes"),
        (np.indices((80, 100)).sum(axis=0) % 2, {}, "limit of 1,000 corners"),
    ],
)
def test_invalid_raster_raises(write_raster, monkeypatch, labels, profile, message):
    monkeypatch.setattr(rasters, "MAX_RASTER_CORNERS", 1000)
    with pytest.raises(InputError, match=message):
        read_on_grid(write_raster(labels, **profile))
