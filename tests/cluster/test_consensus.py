import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score as ari

from fieldlink.cluster import Consensus
from fieldlink.cluster._consensus import cluster_by_average_linkage, compute_co_association
from fieldlink.constraints import Constraints
from tests.support.clustering import (
    make_nonconvex_task,
    make_seasonal_series,
    sample_pair_constraints,
)

RNG = np.random.default_rng(0)
MEMBERS, WEIGHTS = RNG.integers(3, size=(12, 15)), RNG.random(12)


def test_co_association_is_weighted_fraction_invariant_to_relabelling():
    expected = np.average(MEMBERS[:, :, None] == MEMBERS[:, None, :], axis=0, weights=WEIGHTS)
    np.testing.assert_allclose(compute_co_association(MEMBERS, WEIGHTS), expected)
    np.testing.assert_allclose(compute_co_association(7 - 2 * MEMBERS, WEIGHTS), expected)


def test_unconstrained_linkage_equals_average_linkage():
    co_association = compute_co_association(MEMBERS, WEIGHTS)
    reference = AgglomerativeClustering(4, metric="precomputed", linkage="average")
    [labels] = cluster_by_average_linkage(co_association, Constraints.build(15), range(4, 5))
    assert ari(labels, reference.fit_predict(1 - co_association)) == 1


def test_identical_members_return_their_partition():
    co_association = compute_co_association(MEMBERS[[0] * 12], WEIGHTS)
    assert (
        ari(
            cluster_by_average_linkage(co_association, Constraints.build(15), range(3, 4))[0],
            MEMBERS[0],
        )
        == 1
    )


def test_hard_consensus_satisfies_constraints_and_warns_of_extra_clusters():
    X, y = make_seasonal_series(noise=0.6)
    with pytest.warns(UserWarning, match="stopped the linkage"):
        model = Consensus(3, hard=True, random_state=0).fit(X, **sample_pair_constraints(y, 400))
    assert model.satisfaction_.overall == 1


def test_constraints_recover_nonconvex_classes():
    X, y, pairs = make_nonconvex_task()
    assert ari(y, Consensus(2, random_state=0).fit(X, **pairs).predict(X)) > 0.95
