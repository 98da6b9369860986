import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fieldlink.cluster._regional import dates
from fieldlink.cube.preprocessing.kernels import regularise_series


def fill_gaps(values, days, steps):
    """Return the cube's (pixel, step, band) series for (date, band, pixel) `values`."""
    filled = np.empty((len(steps), *values.shape[1:]), np.float32)
    arguments = map(np.float32, (values, days, steps, []))
    regularise_series(*arguments, 1, filled, np.empty(values.shape[2], np.uint16))
    return filled.transpose(2, 0, 1)


def make_observed(patterns, count):
    """Return `count` rows for each pattern of dates, with 5% of the observations removed."""
    observed = np.repeat(np.float32(patterns), count, axis=0)
    return observed * (np.random.default_rng(0).random(observed.shape) > 0.05)


@pytest.mark.parametrize("scale", [1, 10_000])
@pytest.mark.parametrize("gaps", [[10] * 14, [5, 20, 3, 11, 40, 7, 2] * 2], ids=["even", "uneven"])
def test_observed_steps_are_those_that_the_cube_did_not_fill(gaps, scale):
    rng, days = np.random.default_rng(0), np.cumsum(gaps)
    is_clear = rng.random((len(days), 300)) < 0.6
    values = np.where(is_clear[:, None], rng.uniform(-scale, scale, (len(days), 2, 300)), np.nan)
    assert_array_equal(dates.find_observed_steps(fill_gaps(values, days, days), days), is_clear.T)


def test_only_steps_adjacent_to_a_date_are_observed_after_resampling():
    days, steps = np.array([0, 13, 68, 100]), np.arange(0, 101, 10)
    series = fill_gaps(np.random.default_rng(0).random((4, 2, 20)), days, steps)
    expected = np.abs(steps[:, None] - days).min(axis=1) < 10
    assert_array_equal(dates.find_observed_steps(series, steps), np.tile(expected, (20, 1)))


def test_constant_band_does_not_hide_an_observation():
    series = np.random.default_rng(0).random((5, 6, 2), np.float32) * np.float32([0, 1])
    assert dates.find_observed_steps(series, np.arange(6.0)).all()


@given(st.lists(st.booleans(), min_size=2, max_size=12).filter(any).map(np.array))
def test_restricted_series_equal_the_gap_filling_of_the_cube(step_mask):
    steps = np.arange(len(step_mask))
    values = np.random.default_rng(0).random((len(steps), 2, 5), np.float32)
    expected = fill_gaps(np.where(step_mask[:, None, None], values, np.nan), steps, steps)
    actual = dates.restrict_to_steps(values.transpose(2, 0, 1), step_mask)
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("swath_count", [1, 2, 3])
def test_date_groups_are_the_swaths(swath_count):
    observed = make_observed([[1, 1] * 10, [1, 0] * 10, [0, 1] * 10][:swath_count], 100)
    groups = sorted(group.tolist() for group in dates.group_by_dates(observed))
    assert groups == np.arange(len(observed)).reshape(swath_count, -1).tolist()


def test_random_clouds_form_one_date_group():
    observed = np.float32(np.random.default_rng(0).random((1000, 24)) < 0.6)
    assert len(dates.group_by_dates(observed)) == 1


def test_small_swath_is_not_a_date_group():
    assert len(dates.group_by_dates(make_observed([[1, 1] * 10, [1, 0] * 10], [200, 10]))) == 1


@pytest.mark.parametrize(
    ("survey_counts", "expected"),
    [([30, 0], [False, True]), ([0, 30], [True, False]), ([20, 10], [False, False])],
)
def test_swath_without_fields_has_unsurveyed_dates(survey_counts, expected):
    patterns = [[1, 1] * 10, [1, 0] * 10]
    survey, scene = make_observed(patterns, survey_counts), make_observed(patterns, 100)
    assert_array_equal(dates.find_unsurveyed_dates(survey, scene), np.repeat(expected, 100))
