import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fieldlink.distance import DTW, Euclidean, TslearnDTW, dba
from fieldlink.errors import InputError
from tests.distance.naive import make_random_walks

X = make_random_walks(200, 9, 3)
LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [135, 64, 1]))
WEIGHTS = np.linspace(0.5, 2, 200)


def test_iteration_averages_along_the_paths(distance):
    sums, weight_sums = np.zeros((3, 9, 3)), np.zeros((3, 9, 1))
    for x, k, weight in zip(X, LABELS, WEIGHTS, strict=True):
        for i, j in distance.path(X[k], x)[0]:
            sums[k, i] += weight * x[j]
            weight_sums[k, i] += weight
    centres = distance.barycenters(X, LABELS, X[:3], WEIGHTS, rounds=1)
    assert centres.dtype == np.float32
    assert_allclose(centres, sums / weight_sums, atol=1e-5)


def test_cost_is_non_increasing(distance):
    costs = []
    for rounds in range(5):
        centres = distance.barycenters(X, LABELS, X[:3], WEIGHTS, rounds)
        costs.append(WEIGHTS @ distance.cdist(X, centres, squared=True)[np.arange(200), LABELS])
    assert (np.diff(costs) <= 1e-6 * costs[0]).all()
    assert costs[-1] < costs[0]


@pytest.mark.parametrize("scale", [1, 1e-60, 1e60])
def test_euclidean_barycenter_is_the_weighted_mean(scale):
    centres = Euclidean().barycenters(X, LABELS, X[:3], WEIGHTS * scale)
    for k, centre in enumerate(centres):
        assert_allclose(centre, np.average(X, 0, WEIGHTS * (k == LABELS)), atol=1e-5)


def test_empty_or_zero_weight_cluster_keeps_its_initial_centre(distance):
    init = X[:4].copy()
    centres = distance.barycenters(X, LABELS, init, weights=LABELS != 1)
    assert_array_equal(centres[[1, 3]], X[[1, 3]])
    assert (centres[0] != X[0]).any()
    assert_array_equal(init, X[:4])


def test_more_than_256_clusters_are_supported():
    series = make_random_walks(300, 5, 1)
    centres = Euclidean().barycenters(series, np.arange(300)[::-1], series)
    assert_array_equal(centres, series[::-1])


@pytest.mark.parametrize("labels", [LABELS[1:], LABELS - 1, LABELS + 1, LABELS / 2])
def test_invalid_labels_are_rejected(labels):
    with pytest.raises(InputError, match="labels must be 200 integers"):
        DTW().barycenters(X, labels, X[:3])


@pytest.mark.parametrize("weights", [WEIGHTS[1:], -WEIGHTS, WEIGHTS * np.nan, WEIGHTS * 0])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(InputError, match="weight"):
        dba(X, weights=weights)


@pytest.mark.parametrize("distance", [DTW(), DTW(2), TslearnDTW(2)])
def test_band_costs_sum_along_the_path(distance):
    X = np.random.default_rng(0).normal(size=(150, 9, 3))
    labels = np.arange(150) % 2
    costs = distance.band_costs(X, labels, X[:3])
    for cost, x, centre in zip(costs, X, X[labels], strict=True):
        rows, columns = distance.path(x, centre)[0].T
        np.testing.assert_allclose(cost, ((x[rows] - centre[columns]) ** 2).sum(axis=0), rtol=1e-4)
