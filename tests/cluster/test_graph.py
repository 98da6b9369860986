import numpy as np
import pytest

from fieldlink.cluster import _graph
from fieldlink.distance import DTW, Euclidean
from tests.support.clustering import make_seasonal_series


def test_batched_search_finds_nearest_neighbours(monkeypatch):
    monkeypatch.setattr(_graph, "_BATCH_PAIRS", 1000)
    X, _ = make_seasonal_series(90)
    neighbours = _graph.search_neighbours(X, X, DTW(1), 5)
    expected = np.argsort(DTW(1).cdist(X), axis=1)[:, :5]
    np.testing.assert_array_equal(neighbours.indices, expected)


@pytest.mark.parametrize(("n", "noise"), [(100, 0.5), (400, 0.5), (400, 0.02)])
def test_eigenvectors_match_dense_solver_with_disconnected_components(n, noise):
    X, _ = make_seasonal_series(n, noise=noise)
    affinity = _graph.build_affinity_graph(_graph.search_neighbours(X, X, DTW(1), 10))
    degree = affinity.sum(axis=1)
    matrix = affinity.toarray() / np.sqrt(np.outer(degree, degree))
    vectors = _graph.compute_top_eigenvectors(affinity, 8)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-5)
    values = np.linalg.eigvalsh(matrix)[::-1][:8]
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-5)


def test_vote_selects_majority_unless_series_is_identical():
    references = np.array([0, 1, 1.2], np.float32)[:, None, None]
    X = np.array([0, 0.45], np.float32)[:, None, None]
    labels = _graph.predict_by_neighbours(X, references, np.array([5, 7, 7]), Euclidean())
    assert labels.tolist() == [5, 7]
