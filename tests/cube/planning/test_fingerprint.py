import os

import pytest
import rasterio

from tests.cube.containers import CONTAINERS, find_largest_file
from tests.cube.scenes import (
    VALUES,
    make_dataset,
    open_scene,
    write_band_files,
)


@pytest.mark.parametrize("name", ["file_per_date", "vrt", "zarr_2", "netcdf_per_date"])
def test_fingerprint_depends_on_files_and_options(tmp_path, name):
    source, _ = CONTAINERS[name](tmp_path, VALUES)
    fingerprint = open_scene(source).compute_fingerprint()
    (tmp_path / "notes.txt").touch()
    assert open_scene(source).compute_fingerprint() == fingerprint
    assert open_scene(source, despike=False).compute_fingerprint() != fingerprint
    os.utime(tmp_path / "parts.tif" if name == "vrt" else find_largest_file(tmp_path), (1e9, 1e9))
    assert open_scene(source).compute_fingerprint() != fingerprint


def test_fingerprint_depends_on_mask_sidecar_file(tmp_path):
    image = min(write_band_files(tmp_path).glob("*.tif"))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(image, "r+") as file:
        file.write_mask(True)
    fingerprint = open_scene(tmp_path).compute_fingerprint()
    os.utime(f"{image}.msk", (1e9, 1e9))
    assert open_scene(tmp_path).compute_fingerprint() != fingerprint


def test_array_fingerprint_depends_on_values():
    changed = VALUES.copy()
    changed[0, 0, 0, 0] += 1
    fingerprints = [
        open_scene(make_dataset(values)).compute_fingerprint()
        for values in (VALUES, VALUES.copy(), changed)
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
