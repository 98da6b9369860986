import numpy as np
import pytest
from numpy.testing import assert_allclose

from fieldlink.cluster._regional.alignment import SeasonReference
from fieldlink.cluster._regional.dates import restrict_to_steps
from tests.support.parcels import compute_ndvi

DAYS = np.arange(0.0, 360, 10)
PEAK_DAYS = np.array([110, 170, 250])


def make_region(peak_days, seed=1):
    """Return 40 series for each of `peak_days`, and their clusters."""
    rng, clusters = np.random.default_rng(seed), np.arange(len(peak_days)).repeat(40)
    series = rng.normal(compute_ndvi(DAYS, np.take(peak_days, clusters), rng), 0.02)
    return series[..., None].astype(np.float32), clusters


@pytest.fixture(scope="module")
def reference():
    series, _ = make_region(PEAK_DAYS, seed=0)
    observed = np.ones(series.shape[:2], np.float32)
    return SeasonReference.from_series(series, observed, np.eye(1, dtype=np.float32), DAYS)


def estimate_shift(reference, series, clusters):
    costs = reference.compute_costs(series, clusters)[None, None]
    return reference.select_shifts(costs, np.float32([[len(series)]]), (0.0, 0.0)).item()


@pytest.mark.parametrize("expected", [-35, -12, 0, 17, 45])
@pytest.mark.parametrize("date_stride", [1, 2, 3])
def test_shift_is_recovered_with_and_without_missing_dates(reference, expected, date_stride):
    series, clusters = make_region(PEAK_DAYS + expected)
    series = restrict_to_steps(series, np.arange(len(DAYS)) % date_stride == 0)
    actual = estimate_shift(reference, series, clusters)
    assert actual == pytest.approx(expected, abs=3 + date_stride)


@pytest.mark.parametrize("expected", [0, 25])
def test_unmatched_cluster_does_not_change_the_shift(reference, expected):
    series, clusters = make_region(np.append(PEAK_DAYS, [40, 40]) + expected)
    series[clusters > 2] *= 2
    assert estimate_shift(reference, series, clusters) == pytest.approx(expected, abs=4)


def test_class_proportions_do_not_cause_a_shift(reference):
    series, clusters = make_region(PEAK_DAYS[[0, 2, 2, 2, 2, 2]])
    assert estimate_shift(reference, series, clusters) == pytest.approx(0, abs=4)


def test_region_without_samples_takes_the_shift_of_adjacent_regions_only(reference):
    series, clusters = make_region(PEAK_DAYS + 20)
    counts = np.float32([[1, 0, 1, 0, 0, 0, 0, 0, 0]])
    costs = counts[..., None] * reference.compute_costs(series, clusters)
    shifts = reference.select_shifts(costs, counts * len(series), (1.0, 1.0))[0]
    assert_allclose(shifts[:3], 20, atol=4)
    assert shifts[-1] == 0


def test_region_of_one_crop_gives_no_evidence_of_a_shift(reference):
    series, clusters = make_region([205, 205, 205])  # which is 170 or 250, shifted
    assert estimate_shift(reference, series, clusters) == 0
