import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cube.containers import write_zarr
from tests.cube.scenes import (
    DATES,
    make_dataset,
    open_scene,
    read_observation_counts,
    write_band_files,
)


@pytest.fixture(scope="module")
def large_scene(tmp_path_factory):
    values = np.random.default_rng(0).integers(1, 3000, (3, 1, 400, 600), "int16")
    directory = tmp_path_factory.mktemp("large")
    write_band_files(directory, values=values, bands=["red"], dates=DATES[:3], tiled=True)
    return open_scene(directory, despike=False), values


@given(st.lists(st.tuples(st.integers(0, 399), st.integers(0, 599)), min_size=1, max_size=40))
def test_read_pixels_returns_values_across_blocks(large_scene, pixel_indices):
    cube, values = large_scene
    rows, columns = np.transpose(pixel_indices)
    np.testing.assert_array_equal(
        cube.read_pixels(rows, columns).values, values[..., rows, columns]
    )


def test_large_scene_is_searched_if_sampled_patches_are_empty():
    values = np.full((3, 1, 600, 1100), np.nan, "float32")
    values[..., 590:, :40] = 0.5
    assert (
        read_observation_counts(open_scene(make_dataset(values, ["ndvi"], DATES[:3]))).sum()
        == 3 * 400
    )
    values[:2] = 0.5
    cube = open_scene(make_dataset(values, ["ndvi"], DATES[:3]))
    assert cube.build_description()["clear observations"].startswith("67%")
    clear_counts = cube.read_raw((slice(0, 10), slice(0, 10))).count_clear_pixels(np.arange(100))
    assert dict(zip(cube.image_days, clear_counts, strict=True)) == dict(
        zip(DATES, [100, 100, 0], strict=False)
    )


def test_chunk_shape_matches_storage_layout(large_scene, tmp_path):
    assert large_scene[0].chunk_shape == (256, 256)
    assert open_scene(write_band_files(tmp_path / "strips", blockysize=3)).chunk_shape == (3, 16)
    assert open_scene(tmp_path / "strips", resolution=5).chunk_shape == (6, 32)
    assert open_scene(write_zarr(make_dataset().chunk(y=7, x=9), tmp_path)[0]).chunk_shape == (7, 9)
