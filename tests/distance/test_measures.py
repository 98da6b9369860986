"""Values against a textbook DTW, and the properties of each distance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist as scipy_cdist

from fieldlink.distance import DTW, TWDTW, Euclidean, cdist, dtw
from tests.distance import naive
from tests.distance.naive import make_random_walks

lengths = st.integers(1, 12)
band_counts = st.integers(1, 6)
radii = st.none() | st.integers(0, 13)
seeds = st.integers(0, 1000)
calendars = st.lists(st.integers(0, 90), min_size=1, max_size=12).map(np.cumsum)


def test_dtw_matches_known_values():
    assert dtw([1, 2, 3], [1, 2, 2, 3]) == 0
    assert dtw([1, 2, 3], [2, 2, 5]) == pytest.approx(5**0.5)
    assert dtw([0, 0, 1], [0, 1, 1]) == 0
    assert dtw([0, 0, 1], [0, 1, 1], radius=0) == 1
    assert dtw([0, 0, 0], [0, 0, 1]) == 1
    assert dtw([0, 0, 0], [0, 1, 1]) == pytest.approx(2**0.5)


@given(lengths, lengths, band_counts, radii, seeds)
def test_radius_band_matches_naive_dtw(n, m, n_bands, radius, seed):
    x, y = make_random_walks(1, n, n_bands, seed)[0], make_random_walks(1, m, n_bands, seed + 1)[0]
    expected = naive.compute_dtw(x, y, naive.make_radius_predicate(radius, n, m))
    assert dtw(x, y, radius) == pytest.approx(expected, rel=1e-5)


@given(calendars, st.integers(0, 120), band_counts, seeds)
def test_max_days_band_matches_naive_dtw(days, max_days, n_bands, seed):
    x, y = make_random_walks(2, len(days), n_bands, seed)
    expected = naive.compute_dtw(x, y, lambda i, j: abs(days[i] - days[j]) <= max_days)
    assert dtw(x, y, max_days=max_days, days=days) == pytest.approx(expected, rel=1e-5)


@given(calendars, st.floats(0, 9), st.floats(0, 0.5), st.floats(0, 99), band_counts, seeds)
def test_twdtw_matches_naive_dtw(days, weight, steepness, midpoint, n_bands, seed):
    X = make_random_walks(2, len(days), n_bands, seed)
    penalty = naive.make_time_penalty(days, weight, steepness, midpoint)
    for band, is_allowed in [
        ({}, lambda i, j: True),
        ({"radius": 1}, lambda i, j: abs(i - j) <= 1),
        ({"max_days": 60}, lambda i, j: abs(days[i] - days[j]) <= 60),
    ]:
        value = TWDTW(days, weight, steepness, midpoint, **band).cdist(X)[0, 1]
        assert value == pytest.approx(naive.compute_dtw(*X, is_allowed, penalty), rel=1e-5)


def test_twdtw_equals_dtw_at_zero_weight_and_increases_with_weight():
    X, days = make_random_walks(20, 12, 3), np.arange(12) * 30
    matrices = np.array([TWDTW(days, weight).cdist(X) for weight in (0, 1, 3, 10)])
    assert_array_equal(matrices[0], cdist(X))
    assert (np.diff(matrices, axis=0) >= 0).all()
    assert (np.diff(matrices, axis=0).max(axis=(1, 2)) > 0).all()
    assert_array_equal(TWDTW(days).cdist(X), matrices[2])  # the default is the number of bands


def test_twdtw_gap_is_modulo_one_year():
    X = np.array([[0, 0, 9], [0, 9, 9]])
    assert TWDTW((0, 365.25, 730.5)).cdist(X)[0, 1] == 0
    assert TWDTW((0, 180, 360)).cdist(X)[0, 1] > 1


def test_euclidean_is_radius_zero():
    X, Y = make_random_walks(70, 9, 3), make_random_walks(5, 9, 3, seed=1)
    matrix = Euclidean().cdist(X, Y)
    assert_allclose(matrix, scipy_cdist(X.reshape(70, -1), Y.reshape(5, -1)), rtol=1e-5)
    assert_array_equal(matrix, cdist(X, Y, radius=0))


def test_distance_is_non_increasing_in_radius():
    X = make_random_walks(20, 12, 2)
    matrices = [cdist(X, radius=radius) for radius in (0, 1, 2, 5, 10**30, None)]
    assert (np.diff(matrices, axis=0) <= 0).all()


def test_300_bands_match_naive_dtw():
    x, y = make_random_walks(2, 7, 300)
    assert dtw(x, y) == pytest.approx(naive.compute_dtw(x, y), rel=1e-5)


@pytest.mark.parametrize("n_bands", [1, 2, 5])
def test_pair_distance_is_bit_identical_at_any_batch_position(distance, n_bands):
    X = make_random_walks(150, 9, n_bands)
    matrix = distance.cdist(X, X, squared=True)
    assert matrix.dtype == np.float32
    assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()
    assert_array_equal(distance.cdist(X, squared=True), matrix)
    assert_array_equal(distance.cdist(X), np.sqrt(matrix))
    assert_array_equal(distance.cdist(X[7:], X[:3], squared=True), matrix[7:, :3])
    assert_array_equal(distance.cdist(X[:3], X[7:], squared=True), matrix[:3, 7:])
    for n_pixels in (1, 64, 139):
        block = X[11 : 11 + n_pixels].transpose(1, 2, 0).copy()
        assert_array_equal(distance.to_prototypes(block, X[:5]), matrix[:5, 11 : 11 + n_pixels])
    assert distance.path(X[3], X[99])[1] == np.sqrt(matrix[3, 99])


@given(st.lists(st.integers(1, 5), min_size=1, max_size=8), radii)
def test_ragged_lists_match_pairwise_dtw(sizes, radius):
    X = [make_random_walks(1, size, 2, seed)[0] for seed, size in enumerate(sizes)]
    expected = np.float32([[dtw(x, y, radius) for y in X] for x in X])
    assert_array_equal(cdist(X, radius=radius), expected)
    assert_array_equal(cdist(X, X[:2], radius=radius), expected[:, :2])


def test_prototype_length_may_differ_from_block_length():
    X, prototypes = make_random_walks(70, 9, 2), make_random_walks(3, 6, 2, seed=1)
    matrix = DTW(1).to_prototypes(X.transpose(1, 2, 0), prototypes)
    assert_array_equal(matrix, cdist(prototypes, X, radius=1, squared=True))


def test_path_joins_both_endpoints_and_has_the_returned_cost():
    x, y = make_random_walks(1, 300, 2)[0], make_random_walks(1, 280, 2, seed=1)[0]
    path, value = DTW(radius=9).path(x, y)
    assert path[[0, -1]].tolist() == [[0, 0], [299, 279]]
    assert {tuple(step) for step in np.diff(path, axis=0)} == {(0, 1), (1, 0), (1, 1)}
    assert np.linalg.norm(x[path[:, 0]] - y[path[:, 1]]) == pytest.approx(value, rel=1e-5)
