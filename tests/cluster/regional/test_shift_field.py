import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

from fieldlink.cluster._regional.shift_field import ShiftField

WINDOW = slice(0, 40), slice(0, 50)
SEEDS = st.integers(0, 2**16)


def make_field(shape=(3, 4), region_shape=(12.5, 10.0), origin=(0.0, 0.0), seed=0):
    days = np.random.default_rng(seed).uniform(-40, 40, shape).astype(np.float32)
    return ShiftField(days, 10.0, region_shape, origin)


@given(
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.tuples(st.floats(1, 30), st.floats(1, 30)),
    st.tuples(st.floats(-20, 20), st.floats(-20, 20)),
)
def test_values_are_bilinear_between_region_centres(shape, region_shape, origin):
    field = make_field(shape, region_shape, origin)
    coordinates = ((np.mgrid[WINDOW].T + 0.5 - origin) / region_shape - 0.5).T
    expected = map_coordinates(field.days, coordinates, order=1, mode="nearest")
    assert_allclose(field.evaluate_window(WINDOW), expected, atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_values_are_continuous_at_region_borders(axis):
    field = make_field()
    max_slope = np.abs(np.diff(field.days, axis=axis)).max() / field.region_shape[axis]
    assert 0 < np.abs(np.diff(field.evaluate_window(WINDOW), axis=axis)).max() < max_slope + 1e-4


def test_default_field_changes_nothing():
    series, pixels = np.arange(24, dtype=np.float32).reshape(3, 4, 2), np.ones((3, 2), np.intp)
    assert_array_equal(ShiftField().correct_series(series, pixels), series)
    assert_array_equal(ShiftField().evaluate_window(np.s_[2:5, 7:9]), np.zeros((3, 2)))


@given(st.integers(1, 12), SEEDS)
def test_corrected_series_match_linear_interpolation(step_count, seed):
    field, rng = make_field(seed=seed), np.random.default_rng(seed)
    series = rng.random((20, step_count, 2), np.float32)
    pixels, days = rng.integers(40, size=(20, 2)), field.step_days * np.arange(step_count)
    shifts = field.evaluate_window(WINDOW)[*pixels.T]
    expected = [
        np.transpose([np.interp(days + shift, days, band) for band in sample.T])
        for sample, shift in zip(series, shifts, strict=True)
    ]
    assert_allclose(field.correct_series(series, pixels), expected, atol=1e-5)


@given(st.lists(st.integers(1, 149), unique=True).map(sorted), SEEDS)
def test_corrected_block_is_independent_of_the_block_split(split_indices, seed):
    field, rng = make_field(), np.random.default_rng(seed)
    block = rng.random((9, 2, 150), np.float32)
    shifts = np.append(np.zeros(30), np.sort(rng.uniform(-25, 25, 120))).astype(np.float32)
    parts = [
        field.correct_block(block[..., indices], shifts[indices])
        for indices in np.split(np.arange(150), split_indices)
    ]
    assert_array_equal(np.concatenate(parts, 2), field.correct_block(block, shifts))


def test_translated_field_has_the_same_value_at_each_location():
    field = make_field(origin=(-2.0, 4.0))
    actual = field.translate_origin(3, 7).evaluate_window(WINDOW)
    assert_allclose(actual[:37, :43], field.evaluate_window(WINDOW)[3:, 7:], atol=1e-4)
