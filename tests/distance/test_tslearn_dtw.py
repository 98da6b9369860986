"""Comparisons with tslearn's public functions as the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tslearn import metrics
from tslearn.barycenters import dtw_barycenter_averaging

from fieldlink.distance import DTW, TslearnDTW, cdist, dba
from fieldlink.errors import InputError
from tests.distance.naive import make_random_walks

EQUAL_LENGTH = list(make_random_walks(70, 10, 2))
RAGGED = [x[: 7 + i % 4] for i, x in enumerate(EQUAL_LENGTH)]
parametrize_series = pytest.mark.parametrize(
    "X", [EQUAL_LENGTH, RAGGED], ids=["equal_length", "ragged"]
)
integer_series = st.lists(st.integers(0, 2), min_size=1, max_size=9)


@parametrize_series
@pytest.mark.parametrize("distance_type", [DTW, TslearnDTW])
def test_cdist_matches_tslearn(X, distance_type):
    for radius in (None, 0, 2):
        expected = [
            [metrics.dtw(x, y, "sakoe_chiba", resolve_radius(radius)) for y in X[:5]] for x in X
        ]
        assert_allclose(distance_type(radius).cdist(X, X[:5]), expected, rtol=1e-5)


@pytest.mark.parametrize("distance_type", [DTW, TslearnDTW])
@given(x=integer_series, y=integer_series, radius=st.none() | st.integers(0, 3))
def test_path_tie_breaking_matches_tslearn(distance_type, x, y, radius):
    expected_path, expected = metrics.dtw_path(x, y, "sakoe_chiba", resolve_radius(radius))
    path, value = distance_type(radius).path(x, y)
    assert_array_equal(path, expected_path)
    assert value == pytest.approx(expected)


@parametrize_series
@pytest.mark.parametrize("radius", [None, 2])
@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 70)], ids=["equal", "weighted"])
def test_dba_matches_tslearn(X, radius, weights):
    expected = dtw_barycenter_averaging(X, weights=weights, metric_params=make_band_options(radius))
    assert_allclose(dba(X, radius, weights=weights), expected, atol=1e-5)


@parametrize_series
@pytest.mark.parametrize("distance_type", [DTW, TslearnDTW])
def test_barycenters_match_tslearn(X, distance_type):
    labels, init = np.arange(70) % 3, make_random_walks(3, 8, 2, seed=1)
    centres = distance_type(radius=2).barycenters(X, labels, init, rounds=2)
    for k in range(3):
        options = {"init_barycenter": init[k], "max_iter": 2, "metric_params": make_band_options(2)}
        assert_allclose(centres[k], dtw_barycenter_averaging(X[k::3], **options), atol=1e-5)
        assert_allclose(centres[k], dba(X[k::3], 2, init=init[k], max_iter=2), atol=1e-5)


def test_itakura_band_matches_tslearn():
    X = [x[: 20 + i % 3 * 2] for i, x in enumerate(make_random_walks(9, 24, 2))]
    distance = TslearnDTW(itakura_slope=2)
    expected = metrics.cdist_dtw(X, X, "itakura", itakura_max_slope=2.0)
    assert_allclose(distance.cdist(X, X), expected, rtol=1e-5)
    assert_allclose(distance.cdist(X), expected, rtol=1e-5)
    assert (expected > cdist(X) + 0.01).any()
    with pytest.raises(InputError, match="no path between series of 20 and 4 steps"):
        distance.path(X[0], X[1][:4])


def test_tslearn_batches_fill_the_whole_matrix():
    X = np.random.default_rng(0).random((150, 6, 2), np.float32)
    expected = DTW(2).cdist(X)
    assert_allclose(TslearnDTW(2).cdist(X), expected, rtol=1e-5)
    assert_allclose(TslearnDTW(2).cdist(X, X[:3]), expected[:, :3], rtol=1e-5)


def resolve_radius(radius):
    """Replace None with a large radius, which avoids a second compilation in tslearn."""
    return 99 if radius is None else radius


def make_band_options(radius):
    return {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": resolve_radius(radius)}
