from itertools import combinations, product

import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

from fieldlink.cluster import CPClustering
from fieldlink.distance import DTW
from tests.support.clustering import make_seasonal_series, sample_pair_constraints

N_SAMPLES = 7


def solve_by_brute_force(distances, criterion, options, must_link, cannot_link):
    values = []
    for labels in product([0], *[range(3)] * (N_SAMPLES - 1)):
        clusters = [[i for i in range(N_SAMPLES) if labels[i] == k] for k in set(labels)]
        within = [[distances[pair] for pair in combinations(members, 2)] for members in clusters]
        across = [
            distances[i, j] for i, j in combinations(range(N_SAMPLES), 2) if labels[i] != labels[j]
        ]
        if not across:
            continue
        diameter = max(max(lengths, default=0) for lengths in within)
        sums, sizes = np.array([np.square(x).sum() for x in within]), [len(c) for c in clusters]
        radius, count = options.get("density", (0, 0))
        if (
            all(labels[i] == labels[j] for i, j in must_link)
            and all(labels[i] != labels[j] for i, j in cannot_link)
            and options.get("min_size", 1)
            <= min(sizes)
            <= max(sizes)
            <= options.get("max_size", N_SAMPLES)
            and diameter <= options.get("max_diameter", np.inf)
            and min(across) >= options.get("min_split", 0)
            and all((distances[i, c] <= radius).sum() > count for c in clusters for i in c)
        ):
            values.append(
                {
                    "diameter": diameter,
                    "split": min(across),
                    "wcsd": sums.sum(),
                    "wcss": (sums / sizes).sum(),
                }[criterion]
            )
    return (max if criterion == "split" else min)(values, default=None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("criterion", ["diameter", "split", "wcsd", "wcss"])
@pytest.mark.parametrize(
    ("seed", "options"),
    list(
        enumerate(
            [
                {},
                {"min_size": 3},
                {"max_size": 3},
                {"max_diameter": 3.3},
                {"max_diameter": 0.5},
                {"min_split": 1.5},
                {"density": (3.0, 1)},
                {"density": (3.5, 2), "max_size": 4},
            ]
        )
    ),
)
def test_objective_equals_brute_force(criterion, seed, options):
    X = np.random.default_rng(seed).normal(size=(N_SAMPLES, 4))
    pairs = {"must_link": [(0, 1)], "cannot_link": [(1, 2), (3, 4)]}
    expected = solve_by_brute_force(DTW(1).cdist(X), criterion, options, **pairs)
    model = CPClustering((2, 3), criterion=criterion, **options).fit(X, **pairs)
    if expected is None:
        assert model.status_ == "impossible"
    else:
        assert (model.status_, model.satisfaction_.overall) == ("optimal", 1)
        assert model.objective_ == pytest.approx(expected, rel=1e-5)


def test_iris_diameter_is_optimal():
    model = CPClustering(3, distance="euclidean").fit(load_iris().data)
    assert (model.status_, model.objective_) == ("optimal", pytest.approx(2.58457, abs=1e-5))


def test_optimal_split_equals_single_linkage():
    X = np.random.default_rng(0).normal(size=(40, 2))
    labels = CPClustering(4, distance="euclidean", criterion="split").fit_predict(X)
    assert ari(labels, AgglomerativeClustering(4, linkage="single").fit_predict(X)) == 1


@pytest.mark.parametrize(
    ("limits", "must_link", "status"),
    [({"time_limit": 0}, None, "out of time"), ({}, [[0, 1]], "impossible")],
)
def test_missing_partition_warns_and_sets_labels_to_minus_one(limits, must_link, status):
    X, _ = make_seasonal_series(40)
    with pytest.warns(ConvergenceWarning, match=status):
        model = CPClustering(3, **limits).fit(X, must_link=must_link, cannot_link=[[0, 1]])
    assert model.status_ == status
    assert {*model.labels_, *model.predict(X)} == {-1}


def test_low_work_limit_gives_compact_clusters():
    X, y = make_seasonal_series(300, noise=0.2)
    assert (
        ari(y, CPClustering(4, work_limit=1e-9).fit_predict(X, **sample_pair_constraints(y, 30)))
        > 0.8
    )


def test_truncated_search_is_feasible_bounded_and_deterministic():
    X, y = make_seasonal_series(40, noise=1)
    first, second = (
        CPClustering(4, criterion="wcsd", work_limit=0.03).fit(X, **sample_pair_constraints(y, 10))
        for _ in range(2)
    )
    assert (first.status_, first.satisfaction_.overall) == ("feasible", 1)
    assert first.bound_ < first.objective_
    np.testing.assert_array_equal(first.labels_, second.labels_)
