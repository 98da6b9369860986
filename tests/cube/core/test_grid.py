import numpy as np
import pytest
from affine import Affine
from pyproj import Transformer

from fieldlink.errors import InputError
from tests.cube.scenes import (
    CRS,
    DATES,
    SHAPE,
    TRANSFORM,
    VALUES,
    assert_matches_scene,
    make_dataset,
    make_values,
    open_scene,
    read_observation_counts,
    read_series,
    write_band_files,
    write_raster,
)


def test_grids_offset_by_a_micrometre_are_equal(tmp_path):
    write_band_files(tmp_path, values=VALUES[:3], dates=DATES[:3])
    shifted_transform = Affine.translation(1e-6, -1e-6) @ TRANSFORM
    write_band_files(tmp_path, values=VALUES[3:], dates=DATES[3:], transform=shifted_transform)
    assert_matches_scene(open_scene(tmp_path))


def test_coarse_band_in_another_crs_is_resampled_to_finest_grid(tmp_path):
    transformer = Transformer.from_crs(CRS, "EPSG:32632", always_xy=True)
    west, north = np.round(transformer.transform(TRANSFORM.c - 40, TRANSFORM.f + 40))
    coarse_transform = Affine(20, 0, west, 0, -20, north)
    coarse_values = make_values(band_count=1, shape=(14, 14))
    write_band_files(tmp_path, values=VALUES[:, :1], bands=["red"])
    write_band_files(
        tmp_path, values=coarse_values, bands=["nir"], transform=coarse_transform, crs="EPSG:32632"
    )
    rows, columns = np.indices(SHAPE) + 0.5
    coarse_columns, coarse_rows = np.int32(
        ~coarse_transform @ transformer.transform(*TRANSFORM @ (columns, rows))
    )
    expected = np.stack([VALUES[:, 0], coarse_values[:, 0, coarse_rows, coarse_columns]], axis=1)
    assert_matches_scene(open_scene(tmp_path), expected)


def test_coordinates_override_stale_transform():
    cube = open_scene(make_dataset().isel(y=np.s_[::2], x=np.s_[1::2]))
    assert cube.grid.affine == Affine(20, 0, 500_005, 0, -20, 5_600_005)
    np.testing.assert_array_equal(read_series(cube), VALUES[:, :, ::2, 1::2])
    with pytest.raises(InputError, match="not evenly spaced"):
        open_scene(make_dataset().isel(x=[0, 1, 2, 9]))


@pytest.mark.parametrize(
    ("crs", "expected_name"),
    [
        ("+proj=sinu +R=6371007.181", "Sinusoidal (no EPSG code)"),
        ('PROJCS["Mine",GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
         'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]],PROJECTION["Transverse_Mercator"]'
         ',PARAMETER["central_meridian",69],PARAMETER["scale_factor",0.9996],'
         'PARAMETER["false_easting",500000],UNIT["metre",1]]', "EPSG:32642"),
    ],
)  # fmt: skip
def test_non_square_pixels_in_custom_crs_are_preserved(tmp_path, crs, expected_name):
    transform = TRANSFORM @ Affine.scale(1, 1.5)
    cube = open_scene(write_band_files(tmp_path, crs=crs, transform=transform))
    assert cube.grid.affine == transform
    assert cube.build_description()["grid"].endswith(expected_name)
    np.testing.assert_array_equal(read_series(cube), VALUES)


def test_missing_crs_or_disjoint_grid_error_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"nir_2022-11-20\.tif has no CRS.*--cube-crs"):
        open_scene(write_band_files(tmp_path, crs=None))
    write_raster(write_band_files(tmp_path) / f"red_{DATES[2]}.tif", VALUES[2, 0], crs="EPSG:32633")
    with pytest.raises(InputError, match=r"red_2022-12-22\.tif: its grid does not overlap"):
        open_scene(tmp_path)


def test_granules_of_one_date_are_mosaicked(tmp_path):
    west, east = VALUES.copy(), VALUES.copy()
    west[..., 9:] = east[..., :6] = 0
    write_band_files(tmp_path, "S2A_31UES_{day:%Y%m%d}_0_L2A/{band}.tif", west)
    write_band_files(tmp_path, "S2A_31UES_{day:%Y%m%d}_1_L2A/{band}.tif", east)
    cube = open_scene(tmp_path, offset=0)
    np.testing.assert_allclose(read_series(cube), VALUES * 1e-4, rtol=1e-6)
    assert (read_observation_counts(cube) == 5).all()
