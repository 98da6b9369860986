from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans as Reference
from sklearn.metrics import adjusted_rand_score as ari

from fieldlink.cluster import LCVQE, COPKMeans, KMeans, MPCKMeans, PCKMeans, SeededKMeans
from fieldlink.cluster._kmeans.lloyd import Partition
from fieldlink.constraints import Constraints, Unsatisfiable
from fieldlink.distance import DTW
from tests.constraints.naive import N_SAMPLES, constraint_sets, enumerate_pairs
from tests.support.clustering import (
    make_nonconvex_task,
    make_seasonal_series,
    sample_pair_constraints,
)

X, Y = make_seasonal_series(noise=0.5)


def make_loop(estimator, X, **constraints):
    estimator.distance_ = DTW(0)
    return estimator._make_loop(
        X, Constraints.build(len(X), **constraints), np.random.default_rng(0)
    )


@pytest.mark.parametrize("estimator_class", [COPKMeans, SeededKMeans, PCKMeans, LCVQE])
def test_unconstrained_variant_equals_lloyd(estimator_class):
    expected = Reference(6, init=X[:6].reshape(6, -1), tol=0).fit_predict(X.reshape(len(X), -1))
    np.testing.assert_array_equal(
        make_loop(estimator_class(), X).run_iterations(X[:6], 100, 0).labels, expected
    )


def test_inertia_matches_centres_and_labels():
    model = KMeans(4, distance=DTW(2), random_state=0).fit(X)
    distances = DTW(2).cdist(X, model.cluster_centers_, squared=True)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-5)


@given(constraint_sets(), st.integers(1, 3))
def test_cop_fails_exactly_when_brute_force_does(constraints, count):
    must, cannot = enumerate_pairs(constraints)
    is_feasible = any(
        all(labels[i] == labels[j] for i, j in must)
        and all(labels[i] != labels[j] for i, j in cannot)
        for labels in product(range(count), repeat=N_SAMPLES)
    )
    model = COPKMeans(count, n_init=1, random_state=0)
    if is_feasible:
        assert model.fit_constrained(X[:N_SAMPLES], constraints).satisfaction_.overall in (1, None)
    else:
        with pytest.raises(Unsatisfiable):
            model.fit_constrained(X[:N_SAMPLES], constraints)


@pytest.mark.parametrize(("count", "links"), [(2, 400), (3, 700), (4, 1200), (4, 4000)])
def test_cop_satisfies_dense_random_cannot_links(count, links):
    random_labels = np.random.default_rng(1).integers(count, size=len(X))
    cannot = sample_pair_constraints(random_labels, links)["cannot_link"]
    assert COPKMeans(count, random_state=0).fit(X, cannot_link=cannot).satisfaction_.overall == 1


def test_cop_range_starts_at_first_feasible_count():
    clique = list(combinations(range(12), 2))
    assert COPKMeans(random_state=0).fit_predict(X, cannot_link=clique).max() == 11
    assert COPKMeans((2, 12), random_state=0).fit_predict(X, cannot_link=clique).max() == 11


def test_seeds_determine_labels_and_hold_keeps_mislabelled_sample():
    X, y = make_seasonal_series()
    partial_y = np.where(np.arange(len(y)) < 40, y, -1)
    partial_y[0] = 3
    np.testing.assert_array_equal(SeededKMeans(4, random_state=0).fit_predict(X, partial_y), y)
    held = SeededKMeans(4, hold=True, random_state=0).fit_predict(X, partial_y)
    np.testing.assert_array_equal(held[:40], partial_y[:40])


def test_pck_objective_matches_paper_and_is_non_increasing():
    loop = make_loop(PCKMeans(), X, must_link=[[0, 1], [1, 2]], cannot_link=[[2, 6]])
    centres = loop.initialize_centres(4, 0)
    distances = loop.compute_distances(centres)
    penalty = distances.min(axis=1).mean()
    # Closed, these constraints are violated four times by the labels 0, 1, 2 and 2.
    expected = distances[np.arange(len(Y)), Y].sum() / 2 + 4 * penalty
    assert loop.compute_objective(Partition(centres, distances, Y)) / 2 == pytest.approx(expected)

    loop = make_loop(PCKMeans(), X, **make_nonconvex_task()[2])
    centres, labels, objectives = loop.initialize_centres(3, 0), None, []
    for _ in range(10):
        labels = loop.assign_labels(loop.compute_distances(centres), labels)
        objectives.append(
            loop.compute_objective(Partition(centres, loop.compute_distances(centres), labels))
        )
        centres = loop.update_centres(centres, labels)
    assert all(after <= before * (1 + 1e-6) for before, after in pairwise(objectives))


def test_pck_weight_trades_inertia_for_satisfaction():
    unconstrained, constrained = (
        PCKMeans(2, weight=w, random_state=0).fit(X, **make_nonconvex_task()[2]) for w in (0, 5)
    )
    np.testing.assert_array_equal(unconstrained.labels_, unconstrained.predict(X))
    assert constrained.satisfaction_.overall > unconstrained.satisfaction_.overall + 0.2
    assert constrained.inertia_ > unconstrained.inertia_


def test_lcvqe_satisfies_cheap_must_link_and_shifts_centres_for_expensive_one():
    points = np.array([0, 4, 6.5, 10], np.float32)[:, None, None]
    loop = make_loop(LCVQE(), points, must_link=[[1, 2]])
    assert loop.assign_labels(loop.compute_distances(points[[0, 3]]), None).tolist() == [0, 1, 1, 1]

    loop = make_loop(LCVQE(), points, must_link=[[0, 3]])
    labels = np.array([0, 0, 1, 1])
    assert loop.update_centres(points[[0, 3]], labels).ravel() == pytest.approx(
        [9 / 2.5, 16.5 / 2.5]
    )


def test_lcvqe_satisfies_single_cannot_link():
    for pair in ([0, 4], [1, 5], [2, 10]):
        assert LCVQE(4, random_state=0).fit(X, cannot_link=[pair]).satisfaction_.overall == 1


@pytest.mark.parametrize("distance", ["dtw", "euclidean"])
def test_mpck_down_weights_noise_band(distance):
    clean, y = make_seasonal_series()
    noise = np.random.default_rng(0).normal(0, 0.8, (len(y), 11, 1))
    series, pairs = np.dstack([clean, noise, np.ones_like(noise)]), sample_pair_constraints(y, 100)
    model = MPCKMeans(4, distance=distance, random_state=0).fit(series, **pairs)
    weights = model.metric_weights_.mean(axis=0)
    assert np.isfinite(weights).all()
    assert 0 < weights[2] < weights[:2].min() / 10
    assert ari(y, model.predict(series)) > 0.95
    assert ari(y, KMeans(4, distance=distance, random_state=0).fit_predict(series)) < 0.8


def test_mpck_weights_are_inverse_to_within_cluster_scatter():
    table = X[:, :, 0]
    model = MPCKMeans(3, distance="euclidean", tol=0, random_state=0).fit(table)
    scatter = ((table - model.cluster_centers_[model.labels_, :, 0]) ** 2).sum(axis=0)
    product = model.metric_weights_[:, 0] * scatter
    np.testing.assert_allclose(product, product.mean(), rtol=1e-3)
