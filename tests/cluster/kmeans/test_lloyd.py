import numpy as np
from sklearn.cluster import KMeans as Reference

from fieldlink.cluster._kmeans.agent import KMeansAgent
from fieldlink.cluster._kmeans.lloyd import Lloyd
from fieldlink.distance import DTW, Euclidean
from tests.support.clustering import make_seasonal_series

X, _ = make_seasonal_series(noise=0.5)


def fit_reference(start):
    return Reference(len(start), init=start.reshape(len(start), -1), tol=0).fit(X.reshape(200, -1))


def test_radius_zero_equals_scikit_learn():
    actual, expected = Lloyd(X, DTW(0), None).run_iterations(X[:6], 100, 0), fit_reference(X[:6])
    np.testing.assert_array_equal(actual.labels, expected.labels_)
    np.testing.assert_allclose(actual.centres.reshape(6, -1), expected.cluster_centers_, atol=1e-5)
    np.testing.assert_allclose(actual.inertia, expected.inertia_, rtol=1e-5)


def test_agent_equals_scikit_learn():
    start, end = (
        KMeansAgent(X, Euclidean(), np.random.default_rng(0), 1).fit_partition(6, max_iter)
        for max_iter in (0, 100)
    )
    np.testing.assert_array_equal(end.labels, fit_reference(start.centres).labels_)


def test_empty_cluster_is_refilled():
    start = np.concatenate([X[:3], X[:1] + 100])
    assert set(Lloyd(X, DTW(1), None).run_iterations(start, 100, 0).labels) == {0, 1, 2, 3}


def test_incremental_update_equals_full_update_under_euclidean_distance():
    expected, actual = (
        Lloyd(X, Euclidean(), None, is_incremental=is_incremental).run_iterations(X[:6], 100, 0)
        for is_incremental in (False, True)
    )
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.centres, expected.centres, atol=1e-6)
