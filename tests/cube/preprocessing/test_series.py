import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldlink.errors import InputError
from tests.cube.scenes import (
    DATES,
    VALUES,
    make_dataset,
    make_values,
    open_scene,
    read_observation_counts,
    read_series,
    write_band_files,
)


@given(st.sets(st.integers(0, 200), min_size=4, max_size=12), st.integers(0, 99))
def test_gap_filling_matches_numpy_interp(offsets, seed):
    days, rng = np.array(sorted(offsets)), np.random.default_rng(seed)
    values = rng.random((len(days), 1, 3, 4), "float32")
    values[:, :, 1:][rng.random(values[:, :, 1:].shape) < 0.4] = np.nan
    source = make_dataset(values, ["ndvi"], np.datetime64("2022-10-01") + days)
    cube = open_scene(source, despike=False, min_observations=2)
    steps = (cube.dates - np.datetime64("2022-10-01")).astype(int)
    filled, counts = read_series(cube), read_observation_counts(cube)
    for row, column in np.ndindex(3, 4):
        is_observed = np.isfinite(pixel_values := values[:, 0, row, column])
        expected = (
            np.interp(steps, days[is_observed], pixel_values[is_observed])
            if is_observed.sum() >= 2
            else np.nan
        )
        np.testing.assert_allclose(filled[:, 0, row, column], expected, atol=1e-6)
        assert counts[row, column] == is_observed.sum()


def test_peak_of_three_dates_is_not_despiked():
    values = np.full((3, 1, 3, 4), 0.2, "float32")
    values[1, :, :2] = 0.8
    np.testing.assert_array_equal(
        read_series(open_scene(make_dataset(values, ["ndvi"], DATES[:3]))), values
    )


def test_despiking_removes_spike_and_keeps_step_change():
    values = make_values()
    values[2, :, 3, 3] += 5000
    values[3:, 1, 6, 6] -= 2000
    expected = values.copy()
    expected[2, :, 3, 3] -= 5000
    np.testing.assert_array_equal(read_series(open_scene(make_dataset(values))), expected)


@pytest.mark.parametrize(
    ("band", "nodata", "expected_count"),
    [("NDVI", None, 4), ("red", None, 4), ("NDVI", -2, 5), ("LAI", None, 5), ("rain", None, 5)],
)
def test_zeros_at_swath_edge_are_nodata(tmp_path, band, nodata, expected_count):
    values = VALUES[:, :1].astype("float32") / 1e4
    values[0, ..., 9:] = 0
    write_band_files(tmp_path, values=values, bands=[band], nodata=nodata)
    counts = read_observation_counts(open_scene(tmp_path, despike=False))
    assert (counts[:, :9] == 5).all()
    assert (counts[:, 9:] == expected_count).all()


def test_indices_are_computed_before_gap_filling():
    values = VALUES.astype("float32")
    values[2, 0, 0, 0] = np.nan
    red, nir = values[:, :, 0, 0].T
    ndvi = (nir - red) / (nir + red)
    filled = read_series(open_scene(make_dataset(values), indices="NDVI"))[2, 0, 0, 0]
    assert filled == pytest.approx((ndvi[1] + ndvi[3]) / 2, rel=1e-5)
    with pytest.raises(InputError, match="NDMI needs swir16"):
        open_scene(make_dataset(), indices="NDMI")
