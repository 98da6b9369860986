from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldlink.constraints import Constraints, Unsatisfiable, closure, contradictions, satisfiable
from fieldlink.constraints.closure import list_pairs
from fieldlink.constraints.colouring import Colouring
from tests.constraints.naive import (
    N_SAMPLES,
    compute_reachability,
    constraint_sets,
    enumerate_pairs,
)


def as_set(pairs):
    return set(map(tuple, pairs))


@given(constraint_sets())
def test_closure_and_contradictions_follow_the_paths_of_must_links(constraints):
    must_link, cannot_link = enumerate_pairs(constraints)
    is_connected = compute_reachability(must_link, N_SAMPLES)
    violations = contradictions(constraints)
    assert bool(violations) == any(is_connected[pair] for pair in cannot_link)
    for pair, chain in violations:
        assert tuple(sorted(pair)) in cannot_link
        assert (chain[0], chain[-1]) == pair
        assert all(tuple(sorted(step)) in must_link for step in pairwise(chain))

    listed_pairs = list_pairs(constraints, np.random.default_rng(0), closed=True)
    if not violations:
        component = closure(constraints).component
        np.testing.assert_array_equal(component[:, None] == component, is_connected)
        pairs = list(combinations(range(N_SAMPLES), 2))
        must_link = [pair for pair in pairs if is_connected[pair]]
        cannot_link = [
            (i, j)
            for i, j in pairs
            if any(
                (is_connected[i, a] & is_connected[j, b])
                | (is_connected[i, b] & is_connected[j, a])
                for a, b in cannot_link
            )
        ]
    assert list(map(as_set, listed_pairs)) == [set(must_link), set(cannot_link)]


def test_contradiction_error_lists_the_must_link_path():
    constraints = Constraints.build(3, must_link=[[0, 1], [1, 2]], cannot_link=[[0, 2]])
    with pytest.raises(Unsatisfiable, match="0 - 1 - 2"):
        closure(constraints)


def test_large_classes_are_sampled_not_listed():
    y = np.arange(20_000) % 4
    must_link, cannot_link = list_pairs(Constraints.build(len(y), y), np.random.default_rng(0))
    assert 90_000 < len(must_link) < 110_000
    assert len(cannot_link) == 100_000
    assert not np.diff(y[must_link]).any()
    assert np.diff(y[cannot_link]).all()


@given(st.sets(st.sampled_from(list(combinations(range(6), 2)))), st.integers(1, 3))
def test_satisfiable_equals_brute_force(pairs, n_clusters):
    expected = any(
        all(labels[i] != labels[j] for i, j in pairs)
        for labels in product(range(n_clusters), repeat=6)
    )
    assert satisfiable(Constraints.build(6, cannot_link=list(pairs)), n_clusters) == expected


@pytest.mark.parametrize(("length", "expected"), [(400, True), (401, False)])
def test_cycle_is_two_colourable_only_if_even(length, expected):
    cycle = np.random.default_rng(0).permutation(length)
    constraints = Constraints.build(length, cannot_link=np.column_stack([cycle, np.roll(cycle, 1)]))
    assert satisfiable(constraints, 2) == expected


def test_two_colouring_has_minimum_cost():
    pairs = [(0, 1), (1, 2), (2, 3), (4, 5), (4, 6)]
    colouring = Colouring(closure(Constraints.build(7, cannot_link=pairs)))
    proper_colourings = [
        c for c in product(range(2), repeat=7) if all(c[i] != c[j] for i, j in pairs)
    ]
    for cost in np.random.default_rng(0).random((20, 7, 2)):
        best = min(proper_colourings, key=lambda colours: cost[np.arange(7), colours].sum())
        assert tuple(colouring.assign_colours(cost, None)) == best
