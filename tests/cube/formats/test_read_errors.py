"""Damaged and missing files."""

import os
import pickle

import numpy as np
import pytest

from fieldlink.cube import ReadError
from fieldlink.errors import InputError
from tests.cube.containers import CONTAINERS, find_largest_file
from tests.cube.scenes import (
    CRS,
    DATES,
    FULL_WINDOW,
    VALUES,
    make_dataset,
    open_scene,
    write_band_files,
)


@pytest.mark.parametrize("kept_fraction", [0, 0.1, 0.9])
@pytest.mark.parametrize(
    "name",
    [
        "file_per_date",
        "glob_of_cogs_in_dated_directories",
        "jpeg_2000",
        "vrt",
        "netcdf_per_date",
        "zarr_3_chunked_and_south_up",
    ],
)
def test_truncated_image_raises_non_retryable_error(tmp_path, name, kept_fraction):
    values = np.random.default_rng(0).integers(1, 3000, (5, 2, 40, 50), "int16")
    source, _ = CONTAINERS[name](tmp_path, values)
    file = find_largest_file(tmp_path / "cube.zarr/red" if "zarr" in name else tmp_path)
    os.truncate(file, int(kept_fraction * file.stat().st_size))
    with pytest.raises(
        InputError, match="cube.zarr" if "zarr" in name else file.name
    ) as error_info:
        open_scene(source).read(FULL_WINDOW)
    assert not isinstance(error_info.value, ReadError)


@pytest.mark.parametrize("kept_fraction", [0.001, 0.45, 0.99])
@pytest.mark.parametrize("unlimited_dims", [[], ["time"]])
def test_truncated_netcdf3_file_is_not_read_as_zeros(tmp_path, unlimited_dims, kept_fraction):
    values = np.random.default_rng(0).integers(1, 3000, (5, 2, 40, 50), "int16")
    path = tmp_path / "cube.nc"
    # SciPy writes a corrupt file if it has both a scalar variable and an unlimited dimension.
    data = make_dataset(values).drop_vars("spatial_ref")
    data.to_netcdf(path, engine="scipy", unlimited_dims=unlimited_dims)
    expected = open_scene(make_dataset(values)).read_window(FULL_WINDOW).values
    np.testing.assert_array_equal(
        open_scene(path, cube_crs=CRS).read_window(FULL_WINDOW).values, expected
    )
    os.truncate(path, int(kept_fraction * path.stat().st_size))
    with pytest.raises(InputError, match=r"cube\.nc is damaged"):
        open_scene(path, cube_crs=CRS).read(FULL_WINDOW)


def test_temporarily_missing_file_raises_retryable_error(tmp_path):
    cube, file = open_scene(write_band_files(tmp_path)), tmp_path / f"red_{DATES[1]}.tif"
    moved_path = file.rename(tmp_path / "moved")
    with pytest.raises(ReadError, match=file.name) as error_info:
        cube.read_window(FULL_WINDOW)
    assert isinstance(pickle.loads(pickle.dumps(error_info.value)), ReadError)
    moved_path.rename(file)
    np.testing.assert_array_equal(cube.read_window(FULL_WINDOW).values.ravel(), VALUES.ravel())


def test_missing_zarr_store_is_not_read_as_empty(tmp_path):
    store, _ = CONTAINERS["zarr_2"](tmp_path, VALUES)
    cube = open_scene(store)
    store.rename(tmp_path / "moved")
    with pytest.raises(ReadError, match=r"cube\.zarr"):
        cube.read_window(FULL_WINDOW)
