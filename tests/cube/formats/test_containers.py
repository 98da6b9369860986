"""File formats, layouts and their metadata."""

import pickle

import numpy as np
import pytest
import rioxarray
import xarray as xr

from fieldlink.errors import InputError
from tests.cube.containers import CONTAINERS, write_zarr
from tests.cube.scenes import (
    BANDS,
    DATES,
    FULL_WINDOW,
    VALUES,
    assert_matches_scene,
    make_dataset,
    make_values,
    open_scene,
    read_observation_counts,
    write_band_files,
    write_raster,
)


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_series(tmp_path, name):
    source, options = CONTAINERS[name](tmp_path, VALUES)
    cube = pickle.loads(pickle.dumps(open_scene(source, **options)))
    assert cube.bands == BANDS
    assert_matches_scene(cube)
    window = cube.read_window((slice(3, 10), slice(6, 13))).values
    np.testing.assert_array_equal(window, VALUES[:, :, 3:10, 6:13].reshape(5, 2, -1))
    rows, columns = [11, 0, 4, 4], [2, 15, 9, 9]
    np.testing.assert_array_equal(
        cube.read_pixels(rows, columns).values, VALUES[..., rows, columns]
    )


def test_rioxarray_stack_keeps_dates_and_scale(tmp_path):
    names = [f"{day}_{band}" for day in DATES for band in BANDS]
    stack = write_raster(tmp_path / "stack.tif", VALUES, names=names, scaling=(0.5, 3))
    for source in (stack, rioxarray.open_rasterio(stack)):
        assert_matches_scene(open_scene(source), VALUES * 0.5 + 3)


@pytest.mark.parametrize("version", [2, 3])
def test_zero_fill_value_does_not_mask_clear_pixels(tmp_path, version):
    data = make_dataset()
    data["CLM"] = data.red.astype("uint8") * 0
    data["CLM"][2, 3, 4] = 1
    data["CLM"].encoding = {"_FillValue": 0}
    store, _ = write_zarr(data, tmp_path, version)
    for source in (store, xr.open_zarr(store, consolidated=False)):
        counts = read_observation_counts(open_scene(source))
        assert (counts[3, 4], (counts < 5).sum()) == (4, 1)


def test_hdf4_is_rejected_with_conversion_hint(tmp_path):
    (tmp_path / "MOD13Q1.A2023145.h12v10.061.hdf").touch()
    with pytest.raises(InputError, match=r"HDF4.*Convert"):
        open_scene(tmp_path)


def test_cdf5_is_rejected_with_conversion_hint(tmp_path):
    (tmp_path / "cube.nc").write_bytes(b"CDF\x05" + bytes(44))
    with pytest.raises(InputError, match=r"cube\.nc .* CDF-5 .*nccopy"):
        open_scene(tmp_path / "cube.nc")


def test_zarr_band_indices_follow_natural_name_order(tmp_path):
    data = make_dataset(make_values(band_count=3), ["v10", "v1", "v2"])
    data.to_zarr(tmp_path / "cube.zarr", zarr_format=2, consolidated=False)
    assert open_scene(tmp_path / "cube.zarr", bands="1,2,3").bands == ("v1", "v2", "v10")


def test_nodata_from_sidecar_file_is_masked(tmp_path):
    values = make_values(band_count=1)
    values[..., :3, :] = 7
    for image in list(write_band_files(tmp_path, values=values, bands=["ndvi"]).glob("*.tif")):
        sidecar = '<PAMDataset><Metadata><MDI key="NODATA_VALUES">7</MDI></Metadata></PAMDataset>'
        image.with_suffix(".tif.aux.xml").write_text(sidecar)
    cube = open_scene(tmp_path)
    assert (cube.read_window(FULL_WINDOW).valid == (values[0, 0] != 7).ravel()).all()
